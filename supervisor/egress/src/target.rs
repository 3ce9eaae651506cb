//! Hosts and ports, parsed once and strictly, and the rules that allow them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What a rule with no port allows.
const WEB_PORTS: [u16; 2] = [80, 443];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Host {
    /// In lower case, with no final dot. No resolver can take it for an address.
    Name(String),
    /// An IPv4 address is never in its IPv6 form.
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

/// `HOST[:PORT]`, where the host can be `*.DOMAIN`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRule {
    host: Host,
    is_wild: bool,
    port: Option<u16>,
}

impl FromStr for Host {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let address: Ipv6Addr = inner.parse().map_err(|_| "it is not an IPv6 address")?;
            return Ok(Self::Address(address.to_canonical()));
        }
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Ok(Self::Address(address.into()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && !label.starts_with('-')
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if !name.is_ascii() {
            Err("write an international name in its xn-- form")
        } else if name.len() > 253 || !name.split('.').all(is_label) {
            Err("a name is letters, digits and hyphens between dots, with no scheme, path or user")
        } else if name.split('.').next_back().is_some_and(is_number) {
            Err("write an address as four decimal numbers")
        } else {
            Ok(Self::Name(name))
        }
    }
}

/// As `inet_aton` reads one.
fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

fn split_port(text: &str) -> Result<(&str, Option<u16>), &'static str> {
    match text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        _ if text.contains('/') => Err("give a host, with no scheme, path or range"),
        Some((host, _)) if host.contains(':') && !host.starts_with('[') => Err("put an IPv6 address in [ ]"),
        Some((host, port)) => {
            let number = port.parse().ok().filter(|_| !port.starts_with(['0', '+']));
            Ok((host, Some(number.ok_or("a port is a number from 1 to 65535")?)))
        }
        None => Ok((text, None)),
    }
}

impl Target {
    /// Parses `HOST[:PORT]`.
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self, &'static str> {
        let (host, port) = split_port(text)?;
        Ok(Self { host: host.parse()?, port: port.or(default_port).ok_or("it has no port")? })
    }

    /// Whether it can only mean the machine itself.
    pub fn is_loopback(&self) -> bool {
        match &self.host {
            Host::Name(name) => name == "localhost",
            Host::Address(address) => address.is_loopback() || address.is_unspecified(),
        }
    }

    /// The option that asks for it.
    pub fn right(&self) -> String {
        match &self.host {
            _ if self.is_loopback() => format!("--allow-port {}", self.port),
            host if WEB_PORTS.contains(&self.port) => format!("--allow-host {host}"),
            _ => format!("--allow-host {self}"),
        }
    }
}

impl FromStr for HostRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, port) = split_port(text)?;
        let domain = host.strip_prefix("*.");
        let host: Host = domain.unwrap_or(host).parse()?;
        if domain.is_some() && !matches!(&host, Host::Name(name) if name.contains('.')) {
            return Err("after *. comes a domain of at least two labels");
        }
        Ok(Self { host, is_wild: domain.is_some(), port })
    }
}

impl HostRule {
    fn allows_port(&self, port: u16) -> bool {
        self.port.map_or(WEB_PORTS.contains(&port), |own| own == port)
    }

    fn allows_host(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Name(domain), Host::Name(name)) if self.is_wild => {
                name.strip_suffix(domain).is_some_and(|start| start.ends_with('.'))
            }
            (own, _) => own == host,
        }
    }

    pub fn allows(&self, target: &Target) -> bool {
        self.allows_port(target.port) && self.allows_host(&target.host)
    }

    /// Whether it allows all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let hosts = match other.is_wild {
            true => self.is_wild && (self.host == other.host || self.allows_host(&other.host)),
            false => self.allows_host(&other.host),
        };
        hosts && other.port.map_or(self.port.is_none(), |port| self.allows_port(port))
    }

    /// The very address that it grants on `port`, if it names one.
    pub fn address_on(&self, port: u16) -> Option<IpAddr> {
        let Host::Address(address) = self.host else { return None };
        self.allows_port(port).then_some(address)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => out.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(out, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(out, "[{address}]"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", if self.is_wild { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(out, ":{port}"))
    }
}
