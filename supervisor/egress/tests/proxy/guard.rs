use std::time::{Duration, Instant};

use execgate_egress::{Entrance, Notice, is_public, own_ports};

use crate::mocks::echo_server;
use crate::rig::{DOOR, HOME, Rig, assert_echoes, dial, rest};

#[test]
fn addresses_are_classified() {
    let closed =
        "0.0.0.0 0.1.2.3 10.0.0.0 10.255.255.255 100.64.0.0 100.100.100.200 100.127.255.255 127.0.0.1
        127.255.0.1 168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1
        192.168.0.1 198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
        :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 ::ffff:8.8.8.8 ::ffff:0:10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1
        100::1 2001::1 2001:1ff::1 2001:db8::1 2002:7f00:1:: 2600::5efe:10.0.0.1 3fff::1 4000::1 fc00::1
        fd00:ec2::254 fe80::1 fec0::1 ff02::1";
    let public = "1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0
        168.63.129.17 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.1 192.169.0.0 198.17.255.255 198.20.0.0
        223.255.255.255 2001:200::1 2001:db9::1 2003::1 2606:4700::1111";
    for (list, expected) in [(closed, false), (public, true)] {
        for address in list.split_whitespace() {
            assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
        }
    }
}

#[test]
fn a_refused_name_is_never_looked_up() {
    let (rig, port) = (Rig::new(), echo_server());
    let answer = rig.refusal("unlisted.test", port);
    assert!(
        answer.contains("It is not listed.")
            && answer.contains(&format!("--allow-host unlisted.test:{port}"))
    );
    assert_eq!(rig.closed().refusal, None);
    rig.tunnel("localhost", port);
    rig.tunnel("a.test", port);
    assert_eq!(*rig.lookups.lock().unwrap(), ["a.test"]);
}

#[test]
fn a_name_gains_nothing_by_its_answer() {
    let (rig, port) = (Rig::new(), echo_server());
    rig.refusal("public.test", port);
    assert_eq!(rig.closed().refusal.unwrap().right, Some(format!("--allow-port {port}")));
    let mut stream = rig.tunnel("a.test", port);
    *rig.answer.lock().unwrap() = vec!["::ffff:127.0.0.2".parse().unwrap()];
    assert_echoes(&mut stream, b"still the checked address");
    assert!(rig.refusal("a.test", port).contains(&format!("--allow-host 127.0.0.2:{port}")));
    assert_eq!(rig.lookups.lock().unwrap().len(), 3);
}

#[test]
fn the_next_checked_address_is_tried() {
    let (rig, port) = (Rig::new(), echo_server());
    *rig.answer.lock().unwrap() = vec![[127, 0, 0, 2].into(), [127, 0, 0, 3].into(), HOME];
    rig.tunnel("a.test", port);
    assert_eq!(rig.closed().address, Some((HOME, port).into()));
    rig.answer.lock().unwrap().pop();
    assert!(rest(&mut rig.connect("a.test", port)).starts_with("HTTP/1.1 502"));
    assert!(rig.closed().failure.unwrap().starts_with("Cannot connect to a.test"));
}

#[test]
fn a_claimed_port_is_refused_even_if_granted() {
    let (rig, port) = (Rig::new(), echo_server());
    rig.tunnel("a.test", port);
    rig.closed();
    let _claim = own_ports::claim(port).unwrap();
    for host in ["a.test", "public.test", "localhost", "127.0.0.1", "[::ffff:127.0.0.1]"] {
        assert!(rig.refusal(host, port).contains("execgate's own"));
        assert_eq!(rig.closed().refusal.unwrap().right, None);
    }
    assert_eq!(rest(&mut dial(rig.open(DOOR, Entrance::Port(port)))), "");
    assert!(rig.closed().refusal.is_some());
}

#[test]
fn odd_spellings_are_malformed() {
    let (rig, port) = (Rig::new(), echo_server());
    for host in ["2130706433", "0x7f.1", "127.1", "0177.0.0.1", "user:hunter2@a.test", "a..test"] {
        assert!(rest(&mut rig.connect(host, port)).starts_with("HTTP/1.1 400"), "{host}");
        assert!(matches!(rig.next(), Notice::Malformed { asked, .. } if !asked.contains("hunter2")));
    }
    assert!(rig.lookups.lock().unwrap().is_empty());
}

#[test]
fn a_flood_of_refusals_is_paced() {
    let (rig, start) = (Rig::new(), Instant::now());
    for _ in 0..125 {
        rig.refusal("unlisted.test", 1);
    }
    assert!(start.elapsed() > Duration::from_secs(2));
    assert_echoes(&mut rig.tunnel("a.test", echo_server()), b"slowed, not shut");
}
