use std::io;

use execgate_egress::{Notice, Options, Settings};

use crate::mocks::{Site, echo, exchange, mirror};
use crate::rig::{Rig, assert_echoes, dial, rest};

#[test]
fn each_new_host_on_a_kept_connection_is_asked_for() {
    let (rig, site) = (Rig::new(), Site::new(&[], mirror));
    let (mut stream, port) = (dial(rig.port), site.port);
    let mut get =
        |host: &str| exchange(&mut stream, &format!("GET http://{host}:{port}/x?y HTTP/1.1\r\n\r\n"));
    let answers = ["a.test", "a.test", "b.test", "unlisted.test"].map(&mut get);
    let seen = format!("GET /x?y HTTP/1.1\r\nHost: a.test:{port}\r\n\r\n");
    assert!(answers[1].ends_with(&seen) && answers[2].contains("Host: b.test"), "{answers:?}");
    assert!(answers[3].starts_with("HTTP/1.1 403") && site.requests().len() == 3);
    for (host, requests) in [("a.test", 2), ("b.test", 1), ("unlisted.test", 0)] {
        assert_eq!(rig.wants().1, format!("{host}:{port}"));
        let closing = rig.closed();
        assert_eq!(
            (closing.sent, closing.received),
            (requests * seen.len() as u64, requests * answers[0].len() as u64)
        );
    }
}

#[test]
fn bodies_pass_and_hop_by_hop_headers_do_not() {
    let (rig, site) = (Rig::new(), Site::new(&[], mirror));
    let hops = "Connection: x-hop\r\nX-Hop: 1\r\nProxy-Authorization: x\r\nProxy-Connection: x\r\nTE: x";
    for body in ["Content-Length: 4\r\n\r\nbody", "Transfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n"]
    {
        let request = format!("POST http://a.test:{}/ HTTP/1.1\r\nx-KEPT: 1\r\n{hops}\r\n{body}", site.port);
        exchange(&mut dial(rig.port), &request);
        let seen = site.requests().pop().unwrap();
        assert!(seen.contains("x-KEPT: 1") && seen.ends_with("\r\n\r\nbody"), "{seen}");
        assert!(!seen.contains("Hop") && !seen.contains(": x"), "{seen}");
    }
}

#[test]
fn a_host_that_closes_is_reached_again_at_the_checked_address() {
    let site = Site::new(&[], |_, stream| {
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nold").and(Err(io::Error::other("close")))
    });
    let rig = Rig::new();
    let mut stream = dial(rig.port);
    for _ in 0..2 {
        let request = format!("GET http://a.test:{}/ HTTP/1.1\r\n\r\n", site.port);
        assert!(exchange(&mut stream, &request).ends_with("old"));
        *rig.answer.lock().unwrap() = vec![[127, 0, 0, 2].into()];
    }
    assert_eq!(rig.lookups.lock().unwrap().len(), 1);
}

#[test]
fn bad_requests_reach_no_host() {
    let (rig, site) = (Rig::new(), Site::new(&[], mirror));
    let host = format!("a.test:{}", site.port);
    for (request, status) in [
        (format!("GET http://{host}/ HTTP/1.1\r\nHost: b.test:{}", site.port), 400),
        (format!("GET http://{host}/ HTTP/1.1\r\nHost: {host}\r\nHost: a.test"), 400),
        (format!("GET / HTTP/1.1\r\nHost: {host}"), 400),
        (format!("GET ftp://{host}/ HTTP/1.1"), 400),
        ("\x04 nonsense".into(), 400),
        (format!("GET http://{host}/ HTTP/1.1\r\nLong: {}", "x".repeat(100_000)), 431),
    ] {
        let answer = rest(&mut rig.send(&format!("{request}\r\n\r\n")));
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
        assert!(matches!(rig.next(), Notice::Malformed { .. }));
    }
    assert!(site.requests().is_empty());
}

#[test]
fn an_upgrade_becomes_a_relay() {
    let site = Site::new(&[], |request, stream| {
        assert!(request.contains("Upgrade: websocket"));
        write!(stream, "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")?;
        echo(stream)
    });
    let rig = Rig::new();
    let mut stream = dial(rig.port);
    let request = format!(
        "GET http://a.test:{}/ HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        site.port
    );
    assert!(exchange(&mut stream, &request).starts_with("HTTP/1.1 101"));
    assert_echoes(&mut stream, b"frames");
    drop(stream);
    assert_eq!(rig.closed().sent, site.requests()[0].len() as u64 + 6);
}

#[test]
fn an_https_url_is_fetched_with_verified_tls() {
    let site = Site::new(&["a.test"], mirror);
    let rig = Rig::with(
        Settings { roots: site.certificate.clone().into(), ..Settings::default() },
        Options::default(),
    );
    for (host, status) in [("a.test", "HTTP/1.1 200"), ("b.test", "HTTP/1.1 502")] {
        let request = format!("GET https://{host}:{}/ HTTP/1.1\r\n\r\n", site.port);
        assert!(exchange(&mut dial(rig.port), &request).starts_with(status));
    }
}
