//! Which addresses belong to the internet, and which to this machine.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const CLOSED_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),        // unspecified
    ([10, 0, 0, 0], 8),       // private
    ([100, 64, 0, 0], 10),    // carrier NAT, and Alibaba's metadata
    ([127, 0, 0, 0], 8),      // loopback
    ([168, 63, 129, 16], 32), // Azure's host agent
    ([169, 254, 0, 0], 16),   // link-local, and most clouds' metadata
    ([172, 16, 0, 0], 12),    // private
    ([192, 0, 0, 0], 24),     // protocols, and Oracle's metadata
    ([192, 0, 2, 0], 24),     // documentation
    ([192, 88, 99, 0], 24),   // 6to4 relays
    ([192, 168, 0, 0], 16),   // private
    ([198, 18, 0, 0], 15),    // benchmarks
    ([198, 51, 100, 0], 24),  // documentation
    ([203, 0, 113, 0], 24),   // documentation
    ([224, 0, 0, 0], 3),      // multicast, reserved and broadcast
];

/// Outside this are the local kinds, multicast, and IPv4 in its mapped, compatible and NAT64 forms.
const GLOBAL_V6: ([u16; 2], u32) = ([0x2000, 0], 3);

const CLOSED_V6: [([u16; 2], u32); 4] = [
    ([0x2001, 0], 23),     // protocols, with Teredo
    ([0x2001, 0xdb8], 32), // documentation
    ([0x2002, 0], 16),     // 6to4
    ([0x3fff, 0], 20),     // documentation
];

/// Whether the first `bits` of two addresses of one family agree.
pub fn is_within(address: IpAddr, network: IpAddr, bits: u32) -> bool {
    bits <= match (address, network) {
        (IpAddr::V4(one), IpAddr::V4(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        (IpAddr::V6(one), IpAddr::V6(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        _ => return false,
    }
}

/// Whether it is an ordinary address of the internet. No IPv6 spelling of an IPv4 address is.
pub fn is_public(address: IpAddr) -> bool {
    let in_v4 = |(start, bits): ([u8; 4], u32)| is_within(address, Ipv4Addr::from(start).into(), bits);
    let in_v6 = |([high, low], bits): ([u16; 2], u32)| {
        is_within(address, Ipv6Addr::new(high, low, 0, 0, 0, 0, 0, 0).into(), bits)
    };
    match address {
        IpAddr::V4(_) => !CLOSED_V4.into_iter().any(in_v4),
        IpAddr::V6(address) => {
            let is_isatap = matches!(address.segments(), [_, _, _, _, 0 | 0x200, 0x5efe, _, _]);
            in_v6(GLOBAL_V6) && !CLOSED_V6.into_iter().any(in_v6) && !is_isatap
        }
    }
}

/// The addresses of this machine's interfaces, as they are now.
pub fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
        v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
    });
    Ok(addresses.collect())
}
