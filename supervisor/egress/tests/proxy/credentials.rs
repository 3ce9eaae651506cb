use std::io::Write;
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use execgate_egress::{Options, Settings};
use rustls::{ClientConnection, StreamOwned};

use crate::mocks::{Site, exchange, mirror, read_message, read_until, tls_client};
use crate::rig::{Rig, SECRET, STAND_IN, dial};

pub fn trusting(site: &Site) -> Rig {
    Rig::with(Settings { roots: site.certificate.clone().into(), ..Settings::default() }, Options::default())
}

fn open(rig: &Rig, site: &Site) -> StreamOwned<ClientConnection, TcpStream> {
    StreamOwned::new(tls_client("api.test", &rig.certificate), rig.tunnel("api.test", site.port))
}

fn get(site: &Site, path: &str, more: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: api.test:{}\r\nX-Key: Bearer {STAND_IN}\r\n{more}\r\n", site.port)
}

#[test]
fn the_host_sees_the_secret_and_the_command_its_stand_in() {
    let site = Site::new(&["api.test"], mirror);
    let rig = trusting(&site);
    let basic =
        |password| format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(format!("me:{password}")));
    let more = format!("{}Range: bytes=0-3\r\nAccept-Encoding: gzip\r\n", basic(STAND_IN));
    let mut stream = open(&rig, &site);
    for _ in 0..2 {
        let answer = exchange(&mut stream, &get(&site, &format!("/{STAND_IN}?k={STAND_IN}"), &more));
        let seen = site.requests().pop().unwrap();
        assert!(seen.starts_with(&format!("GET /{STAND_IN}?k=Real%2Fsecret%2B9 ")), "{seen}");
        assert!(seen.contains(&format!("Bearer {SECRET}")) && seen.contains(&basic(SECRET)), "{seen}");
        assert!(seen.contains("Accept-Encoding: identity") && !seen.contains("Range"), "{seen}");
        assert!(answer.contains(&basic(STAND_IN)) && answer.contains(&format!("k={STAND_IN}")), "{answer}");
        assert!(!answer.contains("secret"), "{answer}");
    }
    drop(stream);
    assert!(rig.closed().sent > 0);
}

#[test]
fn no_secret_goes_over_plain_http_or_to_another_host() {
    let (plain, secure) = (Site::new(&[], mirror), Site::new(&["api.test", "b.test"], mirror));
    let rig = trusting(&secure);
    exchange(&mut dial(rig.port), &get(&plain, &format!("http://api.test:{}/", plain.port), ""));
    exchange(&mut rig.tunnel("api.test", plain.port), &get(&plain, "/", ""));
    // Only the host's own certificate is trusted here, so this tunnel is not opened.
    let mut other =
        StreamOwned::new(tls_client("b.test", &secure.certificate), rig.tunnel("b.test", secure.port));
    exchange(&mut other, &get(&secure, "/", ""));
    let seen = [plain.requests(), secure.requests()].concat();
    assert!(seen.len() == 3 && seen.iter().all(|request| request.contains(STAND_IN)));
}

#[test]
fn a_request_for_another_host_or_protocol_is_refused() {
    let site = Site::new(&["api.test"], mirror);
    let rig = trusting(&site);
    for request in [
        get(&site, "/", "").replace("api.test", "b.test"),
        get(&site, "/", "Host: b.test\r\n"),
        get(&site, "https://b.test/", ""),
        get(&site, "/", "Connection: upgrade\r\nUpgrade: websocket\r\n"),
    ] {
        assert!(exchange(&mut open(&rig, &site), &request).starts_with("HTTP/1.1 403"));
        assert!(rig.closed().refusal.is_some());
    }
    assert!(site.requests().is_empty());
}

#[test]
fn a_host_that_is_not_verified_gets_nothing() {
    let (unknown, misnamed) = (Site::new(&["api.test"], mirror), Site::new(&["b.test"], mirror));
    let rig = trusting(&misnamed);
    for site in [unknown, misnamed] {
        assert!(exchange(&mut open(&rig, &site), &get(&site, "/", "")).starts_with("HTTP/1.1 502"));
        assert!(rig.closed().failure.unwrap().contains("certificate") && site.requests().is_empty());
    }
}

#[test]
fn a_redirect_is_passed_on_clean_and_an_unreadable_body_is_not() {
    let site = Site::new(&["api.test"], |request, stream| {
        let head = match request.split(' ').nth(1).unwrap() {
            "/gzip" => "200 OK\r\nContent-Encoding: gzip".into(),
            "/coded" => "200 OK\r\nTransfer-Encoding: gzip".into(),
            "/part" => "206 Part".into(),
            _ => format!("302 {SECRET}\r\nLocation: https://b.test/?{SECRET}"),
        };
        write!(stream, "HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{SECRET}", SECRET.len())
    });
    let rig = trusting(&site);
    for (path, status) in [("/gzip", 403), ("/coded", 403), ("/part", 403), ("/", 302)] {
        let answer = exchange(&mut open(&rig, &site), &get(&site, path, ""));
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && !answer.contains(SECRET), "{answer}");
        assert_eq!(answer.contains(&format!("b.test/?{STAND_IN}")), status == 302);
    }
    assert!(rig.lookups.lock().unwrap().iter().all(|name| name == "api.test"));
}

#[test]
fn events_flow_and_a_split_secret_is_caught() {
    let (heard, wait) = std::sync::mpsc::channel();
    let wait = std::sync::Mutex::new(wait);
    let site = Site::new(&["api.test"], move |_, stream| {
        let (start, end) = SECRET.split_at(5);
        write!(stream, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\na\r\none\n\n{start}\r\n")?;
        wait.lock().unwrap().recv().unwrap();
        write!(stream, "{:x}\r\n{end}Re\r\n0\r\nX-Trailer: {SECRET}\r\n\r\n", end.len() + 2)
    });
    let rig = trusting(&site);
    let mut stream = open(&rig, &site);
    stream.write_all(get(&site, "/", "TE: trailers\r\n").as_bytes()).unwrap();
    let mut wire = read_until(&mut stream, "one\n\n").unwrap();
    heard.send(()).unwrap();
    wire += &read_until(&mut stream, "\r\n\r\n").unwrap();
    assert!(read_message(&mut wire.as_bytes()).unwrap().ends_with(&format!("one\n\n{STAND_IN}Re")));
    assert!(!wire.contains(SECRET));
}
