use execgate_egress::{Options, Order, Settings};

use crate::mocks::{Site, echo, echo_server, exchange, mirror, read_until};
use crate::rig::{HOME, Rig, assert_echoes, dial, rest};

/// `user:p@ss`
const LOGIN: &str = "Proxy-Authorization: Basic dXNlcjpwQHNz\r\n";

fn company() -> Site {
    Site::new(&[], |request, stream| match (request.contains(LOGIN), request.starts_with("CONNECT")) {
        (false, _) => stream.write_all(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n"),
        (true, true) => stream.write_all(b"HTTP/1.1 200 OK\r\n\r\nbanner").and_then(|()| echo(stream)),
        (true, false) => mirror("fetched", stream),
    })
}

fn settings(password: &str, company: &Site) -> Settings {
    let url = Some(format!("http://user:{password}@127.0.0.1:{}", company.port));
    Settings {
        https_upstream: url.clone(),
        http_upstream: url,
        direct: "x, .near.test".into(),
        roots: vec![],
    }
}

#[test]
fn names_go_upstream_with_no_lookup() {
    let company = company();
    let rig = Rig::with(settings("p%40ss", &company), Options::default());
    let mut stream = rig.tunnel("public.test", 443);
    read_until(&mut stream, "banner").unwrap();
    assert_echoes(&mut stream, b"hello");
    drop(stream);
    let closing = rig.closed();
    assert_eq!((closing.address, closing.sent, closing.received), (Some((HOME, company.port).into()), 5, 11));
    let fetch =
        |method| exchange(&mut dial(rig.port), &format!("{method} http://public.test/x HTTP/1.1\r\n\r\n"));
    assert!(fetch("GET").ends_with("fetched") && fetch("TRACE").starts_with("HTTP/1.1 403"));
    let lines: Vec<_> = company.requests().iter().map(|it| it.lines().next().unwrap().to_owned()).collect();
    assert_eq!(lines, ["CONNECT public.test:443 HTTP/1.1", "GET http://public.test/x HTTP/1.1"]);
    assert!(rig.lookups.lock().unwrap().is_empty());
}

#[test]
fn loopback_and_listed_hosts_go_direct() {
    let (company, port) = (company(), echo_server());
    let rig = Rig::with(settings("p%40ss", &company), Options::default());
    for host in ["localhost", "a.localhost", "127.0.0.1", "a.near.test"] {
        assert_echoes(&mut rig.tunnel(host, port), b"direct");
    }
    rig.refusal("127.0.0.2", port);
    assert!(company.requests().is_empty());
}

#[test]
fn a_failure_hides_the_password_and_never_goes_direct() {
    let company = company();
    let rig = Rig::with(settings("hunter2", &company), Options::default());
    let fails_with = |request, words| {
        let told = format!("{}{:?}", rest(&mut rig.send(request)), rig.closed());
        assert!(
            told.starts_with("HTTP/1.1 502") && told.contains(words) && !told.contains("hunter2"),
            "{told}"
        );
    };
    fails_with("CONNECT public.test:443 HTTP/1.1\r\n\r\n", "407");
    fails_with("GET http://public.test/ HTTP/1.1\r\n\r\n", "407");
    let broken = Settings { https_upstream: Some("ftp://user:hunter2@x".into()), ..Settings::default() };
    rig.order(Order::Configure(broken), &[]);
    fails_with("CONNECT public.test:443 HTTP/1.1\r\n\r\n", "set wrongly");
    assert!(rig.lookups.lock().unwrap().is_empty());
}
