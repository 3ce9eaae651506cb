use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use execgate_egress::{Entrance, Notice, Options, Order, Permit, Settings};

use crate::mocks::{echo, echo_server, read_head, read_until, server, tls_client};
use crate::rig::{DOOR, HOME, Rig, assert_echoes, dial, rest};

#[test]
fn a_large_tunnel_is_exact_and_keeps_a_half_close() {
    let rig = Rig::new();
    let port = server(|mut stream| echo(&mut stream).and_then(|()| stream.write_all(b"bye")));
    let data: Vec<u8> = (0..8u32 << 20).map(|index| (index % 251) as u8).collect();
    let (stream, mut back) = (rig.tunnel("a.test", port), vec![]);
    thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(&data).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap());
        (&stream).read_to_end(&mut back).unwrap();
    });
    assert!(back == [&data[..], b"bye"].concat());
    let closing = rig.closed();
    assert_eq!((closing.sent, closing.received), (8 << 20, (8 << 20) + 3));
    assert_eq!(closing.address, Some((HOME, port).into()));
}

#[test]
fn a_server_can_speak_first_and_finish_first() {
    let rig = Rig::new();
    let port = server(|mut stream| {
        stream.write_all(b"banner")?;
        stream.shutdown(Shutdown::Write)?;
        stream.read_to_end(&mut vec![]).map(drop)
    });
    for host in ["a.test", "api.test"] {
        let mut stream = rig.tunnel(host, port);
        assert_eq!(rest(&mut stream), "banner");
        stream.write_all(b"late").unwrap();
        drop(stream);
        assert_eq!(rig.closed().sent, 4);
    }
}

#[test]
fn bytes_sent_along_with_an_old_connect_arrive() {
    let rig = Rig::new();
    let mut stream = rig.send(&format!("CONNECT a.test:{} HTTP/1.0\r\n\r\nGET / early", echo_server()));
    assert!(read_head(&mut stream).unwrap().contains(" 200 "));
    assert_eq!(read_until(&mut stream, "early").unwrap(), "GET / early");
}

fn socks(rig: &Rig, command: u8, address: &[u8], port: u16) -> (u8, TcpStream) {
    let (mut stream, mut replies) = (dial(rig.port), [0; 12]);
    stream.write_all(&[&[5, 1, 0, 5, command, 0], address, &port.to_be_bytes()].concat()).unwrap();
    stream.read_exact(&mut replies).unwrap();
    (replies[3], stream)
}

#[test]
fn socks_opens_and_refuses() {
    let (rig, port) = (Rig::new(), echo_server());
    for address in
        [&b"\x03\x06a.test"[..], &[1, 127, 0, 0, 1], b"\x04\0\0\0\0\0\0\0\0\0\0\xff\xff\x7f\0\0\x01"]
    {
        let (0, mut stream) = socks(&rig, 1, address, port) else { panic!("refused") };
        assert_echoes(&mut stream, b"hello");
        drop(stream);
        assert_eq!(rig.closed().received, 5);
    }
    assert_eq!(socks(&rig, 1, b"\x03\x0dunlisted.test", port).0, 2);
    assert_eq!(rig.closed().address, None);
    for (command, address, reply) in [(1, &b"\x03\x05127.1"[..], 2), (3, b"\x03\x06a.test", 7)] {
        assert_eq!(socks(&rig, command, address, port).0, reply);
        assert!(matches!(rig.next(), Notice::Malformed { door: DOOR, .. }));
    }
}

#[test]
fn a_port_is_relayed_with_no_lookup_and_no_check() {
    let (rig, port) = (Rig::new(), echo_server());
    assert_echoes(&mut dial(rig.open(DOOR, Entrance::Port(port))), &hello("other.test"));
    assert_eq!(rig.wants().1, format!("localhost:{port}"));
    assert!(rig.lookups.lock().unwrap().is_empty());
}

fn hello(name: &str) -> Vec<u8> {
    let mut hello = vec![];
    tls_client(name, "").write_tls(&mut hello).unwrap();
    hello
}

fn in_small_records(hello: &[u8]) -> Vec<u8> {
    hello[5..].chunks(9).flat_map(|part| [&[0x16, 3, 1, 0, part.len() as u8], part].concat()).collect()
}

#[test]
fn tls_must_name_the_tunnels_host() {
    let (rig, port) = (Rig::new(), echo_server());
    let after_alert = [&[0x15, 3, 1, 0, 2, 1, 90], &hello("b.test")[..]].concat();
    let odd_version = [&[0x16, 0, 0], &hello("b.test")[3..]].concat();
    for (host, hello, passes) in [
        ("A.test.", hello("a.test"), true),
        ("a.test", in_small_records(&hello("a.test")), true),
        ("127.0.0.1", hello("127.0.0.1"), true),
        ("a.test", b"\x16\x01\0\0\x07\0 is not TLS".to_vec(), true),
        ("a.test", hello("b.test"), false),
        ("a.test", in_small_records(&hello("b.test")), false),
        ("a.test", hello("127.0.0.1"), false),
        ("127.0.0.1", hello("a.test"), false),
        ("a.test", after_alert, false),
        ("a.test", odd_version, false),
    ] {
        let (mut stream, mut back) = (rig.tunnel(host, port), vec![]);
        for piece in [&hello[..1], &hello[1..4], &hello[4..]] {
            stream.write_all(piece).unwrap();
            thread::sleep(Duration::from_millis(5));
        }
        stream.shutdown(Shutdown::Write).unwrap();
        stream.read_to_end(&mut back).unwrap();
        let closing = rig.closed();
        assert_eq!((back == hello, closing.refusal.is_none(), closing.sent > 0), (passes, passes, passes));
    }
}

#[test]
fn an_unfinished_handshake_is_given_up() {
    let rig =
        Rig::with(Settings::default(), Options { patience: Duration::from_secs(3), ..Options::default() });
    let mut tunnel = rig.tunnel("127.0.0.1", echo_server());
    tunnel.write_all(&hello("127.0.0.1")[..20]).unwrap();
    for mut stream in ["", "GET http://a", "\x05"].map(|start| rig.send(start)) {
        assert_eq!(rest(&mut stream), "");
    }
    assert!(rig.closed().refusal.unwrap().why.contains("unfinished"));
}

#[test]
fn a_cut_and_a_closed_door_report_their_bytes() {
    let (rig, port) = (Rig::new(), echo_server());
    let mut other = dial(rig.open(DOOR + 1, Entrance::Port(port)));
    rig.wants();
    let (mut cut, mut kept) = (rig.tunnel("a.test", port), rig.tunnel("a.test", port));
    assert_echoes(&mut cut, b"one");
    rig.order(Order::Cut(rig.wants().0), &[]);
    let closing = rig.closed();
    assert_eq!((closing.sent, closing.received), (3, 3));
    assert!(cut.read(&mut [0]).is_err());

    assert_echoes(&mut kept, b"three");
    let _waiting = rig.connect("asks.test", port);
    rig.wants();
    rig.order(Order::Close(DOOR), &[]);
    let mut sent = [rig.closed().sent, rig.closed().sent];
    sent.sort();
    assert_eq!((sent, rest(&mut kept)), ([0, 5], String::new()));
    assert_echoes(&mut other, b"another door");
    assert!(rig.is_quiet());
}

#[test]
fn a_client_waits_for_its_verdict_or_leaves() {
    let (rig, port) = (Rig::new(), echo_server());
    let mut patient = rig.connect("asks.test", port);
    let (first, _) = rig.wants();
    for request in
        ["CONNECT asks.test:1 HTTP/1.1\r\n\r\nearly", "\x05\x01\0\x05\x01\0\x03\x09asks.test\0\x01"]
    {
        let leaving = rig.send(request);
        let (connection, _) = rig.wants();
        drop(leaving);
        assert!(matches!(rig.next(), Notice::Closed(closed, _) if closed == connection));
        rig.order(Order::Verdict(connection, Ok(Permit::default())), &[]);
    }
    assert!(rig.is_quiet() && rig.lookups.lock().unwrap().is_empty());
    rig.order(Order::Verdict(first, Ok(Permit { addresses: vec![HOME], credentials: vec![] })), &[]);
    assert!(read_head(&mut patient).unwrap().contains(" 200 "));
}

#[test]
fn five_hundred_are_served_at_once_and_one_too_many_waits() {
    let rig = Rig::with(Settings::default(), Options { clients_per_door: 500, ..Options::default() });
    let port = echo_server();
    let mut streams: Vec<_> = (0..500).map(|_| (rig.tunnel("a.test", port), rig.wants()).0).collect();
    let mut extra = rig.connect("a.test", port);
    for (index, stream) in streams.iter_mut().enumerate() {
        assert_echoes(stream, format!("client {index}").as_bytes());
    }
    assert!(rig.is_quiet());
    streams.pop();
    assert!(read_head(&mut extra).unwrap().contains(" 200 "));
}
