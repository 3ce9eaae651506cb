//! The web console's server, spoken to as a browser would and as one would not. `python/test_web.py` has the page.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{ChildStdin, Stdio};

use serde_json::{Value, json};

use crate::process::{Launch, Running, TIME_LIMIT, wait_for, wait_until};
use crate::requests::{assert_contains, assert_fields, assert_lacks, text};
use crate::world::World;

struct Web {
    server: Running,
    keyboard: ChildStdin,
    authority: String,
    token: String,
}

struct Reply {
    status: u16,
    head: String,
    body: String,
}

impl Reply {
    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

impl Web {
    /// A console that is signed in to.
    fn start(world: &World) -> Self {
        let mut server = world.execgate(&["web"]).stdin(Stdio::piped()).start();
        wait_until("the link", || server.stdout().ends_with('\n'));
        let authority = server.stdout().split('/').nth(2).unwrap().into();
        let mut web = Self { keyboard: server.take_stdin(), server, authority, token: String::new() };
        web.token = text(&web.sign_in(&web.link()).json()["token"]).into();
        web
    }

    fn link(&self) -> String {
        self.server.stdout().rsplit_once("/#link=").unwrap().1.trim().into()
    }

    fn press_enter(&mut self) -> String {
        let before = self.server.stdout();
        self.keyboard.write_all(b"\n").unwrap();
        wait_until("a new link", || self.server.stdout() != before && self.server.stdout().ends_with('\n'));
        self.link()
    }

    /// Sends what the page would, with `changed` headers in place of its own. An empty one is left out.
    fn send(&self, route: &str, changed: &[(&str, &str)], body: &str) -> Reply {
        let (origin, bearer) = (format!("http://{}", self.authority), format!("Bearer {}", self.token));
        let own = [
            ("Host", &*self.authority),
            ("Origin", &origin),
            ("Authorization", &bearer),
            ("Content-Type", "application/json"),
        ];
        let kept = own.iter().filter(|(name, _)| changed.iter().all(|(other, _)| name != other));
        let headers = kept.chain(changed).filter(|(_, value)| !value.is_empty());
        let headers: String = headers.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let length = body.len();
        let request = format!(
            "{route} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        );

        let (mut stream, mut reply) = (TcpStream::connect(&self.authority).unwrap(), Vec::new());
        stream.set_read_timeout(Some(TIME_LIMIT)).unwrap();
        // A refusal can come, and the connection be reset, before the body is read.
        let _ = (stream.write_all(request.as_bytes()), stream.read_to_end(&mut reply));
        let reply = String::from_utf8(reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() }
    }

    fn sign_in(&self, link: &str) -> Reply {
        self.send("POST /session", &[("Authorization", "")], &json!({ "link": link }).to_string())
    }

    fn ask(&self, operation: Value) -> Reply {
        self.send("POST /api", &[], &operation.to_string())
    }

    fn board(&self) -> Value {
        self.ask(json!({ "op": "board", "seen": 0 })).json()
    }
}

#[test]
fn a_host_that_is_not_loopback_is_refused() {
    let world = World::for_current_user();
    for host in ["0.0.0.0", "::", "example.com"] {
        assert_contains(&world.call(&["web", "--host", host]).exited(2).stderr, "only on loopback");
    }
}

#[test]
fn a_link_works_once_and_enter_replaces_it() {
    let world = World::for_current_user();
    let mut web = Web::start(&world);
    assert_eq!(web.sign_in(&web.link()).status, 401);
    let (replaced, link) = (web.press_enter(), web.press_enter());
    for wrong in [&replaced, "", &link[..63], &web.token] {
        assert_eq!(web.sign_in(wrong).status, 401);
    }
    let second = format!("Bearer {}", text(&web.sign_in(&link).json()["token"]));

    web.ask(json!({ "op": "grants" })).json();
    web.send("DELETE /session", &[], "").json();
    assert_eq!(web.ask(json!({ "op": "grants" })).status, 401);
    web.send("POST /api", &[("Authorization", &second)], r#"{"op": "grants"}"#).json();
}

#[test]
fn an_answer_needs_the_token_the_host_and_the_origin() {
    let world = World::for_current_user();
    let (mut web, id) = (Web::start(&world), world.hold(&[], "touch made"));
    let approve = json!({ "op": "approve", "id": id }).to_string();
    let (link, cookie) = (format!("Bearer {}", web.press_enter()), format!("token={}", web.token));
    let rebound = web.authority.replace("127.0.0.1", "example.com");
    let cases: [(&[_], _); 11] = [
        (&[("Authorization", "")], 401),
        (&[("Authorization", "Bearer ")], 401),
        (&[("Authorization", &*link)], 401),
        (&[("Authorization", ""), ("Cookie", &cookie)], 401),
        (&[("Host", &rebound)], 403),
        (&[("Host", &rebound), ("Origin", &format!("http://{rebound}"))], 403),
        (&[("Host", &web.authority), ("Host", &rebound)], 403),
        (&[("Origin", "")], 403),
        (&[("Origin", "null")], 403),
        (&[("Origin", "http://127.0.0.1:1")], 403),
        (&[("Content-Type", "text/plain")], 415),
    ];
    for (headers, status) in cases {
        assert_eq!(web.send("POST /api", headers, &approve).status, status, "{headers:?}");
    }
    let offer = json!({ "link": web.link() }).to_string();
    assert_eq!(web.send("POST /session", &[("Origin", "http://127.0.0.1:1")], &offer).status, 403);
    assert_eq!(web.send("GET /", &[("Host", &rebound), ("Origin", "")], "").status, 403);
    assert_eq!(web.send("GET /api", &[], &approve).status, 405);
    assert_eq!(world.list(&["pending"]).len(), 1);

    web.send("POST /api", &[], &approve).json();
    assert_eq!(world.attach(&id)["status"], "exited");
}

#[test]
fn every_reply_forbids_framing_and_none_shares_or_sets_a_cookie() {
    let world = World::for_current_user();
    let mut web = Web::start(&world);
    let (link, stranger) = (web.press_enter(), [("Authorization", ""), ("Origin", "")]);
    let preflight = [("Origin", "http://127.0.0.1:1"), ("Access-Control-Request-Method", "POST")];
    let replies = [
        (web.send("GET /", &stranger, ""), 200),
        (web.send("GET /main.js", &stranger, ""), 200),
        (web.send("GET /../Cargo.toml", &stranger, ""), 404),
        (web.send("OPTIONS /api", &preflight, ""), 403),
        (web.sign_in(&link), 200),
        (web.ask(json!({ "op": "jobs" })), 200),
    ];
    for (reply, status) in replies {
        assert_eq!(reply.status, status);
        for part in ["default-src 'none'", "frame-ancestors 'none'", "require-trusted-types-for", "nosniff"] {
            assert_contains(&reply.head, part);
        }
        for part in ["access-control-", "set-cookie", "unsafe-"] {
            assert_lacks(&reply.head, part);
        }
    }
}

#[test]
fn only_listed_operations_of_a_bounded_size_are_taken() {
    let world = World::for_current_user();
    let web = Web::start(&world);
    for name in ["call", "run", "run_approved", "pair", "secrets", "secret_set", "publish", "ledger_prune"] {
        assert_eq!(web.ask(json!({ "op": name })).status, 422, "{name}");
    }
    let tokenless = json!({ "op": "apply", "review": "r", "paths": [], "protected": false });
    assert_eq!(web.ask(tokenless).status, 422);
    assert_eq!(web.send("POST /api", &[], "{").status, 400);
    assert_eq!(web.sign_in(&"a".repeat(2000)).status, 413);
    assert_eq!(web.ask(json!({ "op": "card", "id": "a".repeat(2 << 20) })).status, 413);
    assert_eq!(web.ask(json!({ "op": "clients" })).json(), json!([]));
}

#[test]
fn no_jail_is_given_the_consoles_port() {
    let world = World::for_current_user();
    let web = Web::start(&world);
    let port = web.authority.rsplit_once(':').unwrap().1.to_owned();
    world.jail_with(&["--allow-port", &port], "true").exited(125);
    drop(web);
    world.jail_with(&["--allow-port", &port], "true").succeeded();
}

#[test]
fn a_settlement_takes_only_the_diff_that_was_shown_and_names_paths_by_their_bytes() {
    let world = World::for_current_user();
    let (web, review_mode) = (Web::start(&world), ["--mode", "review"]);
    world.jail_with(&review_mode, r"echo raw > $'a\e'; echo spelled > 'a\x1b'").succeeded();
    let review = wait_for("the review", || web.board()["board"]["reviews"].get(0).map(|it| it["id"].clone()));
    let show = || web.ask(json!({ "op": "diff", "review": review, "unfold": false })).json();
    let apply = |diff: &Value| {
        let (token, paths) = (&diff["token"], [&diff["changes"][0]["key"]]);
        web.ask(
            json!({ "op": "apply", "review": review, "token": token, "paths": paths, "protected": false }),
        )
    };
    let stale = show();
    assert_eq!([&stale["changes"][0]["path"], &stale["changes"][1]["path"]], [r"a\x1b"; 2]);

    world.jail_with(&review_mode, "touch later").succeeded();
    let fresh = show();
    assert_eq!(apply(&stale).status, 409);
    let discard = json!({ "op": "discard", "review": review, "token": stale["token"], "paths": [] });
    assert_eq!(web.ask(discard).status, 409);
    assert_fields(&apply(&fresh).json(), json!({ "count": 1 }));
    assert_eq!((world.read("a\x1b").as_deref(), world.has(r"a\x1b")), (Some("raw\n"), false));
}

#[test]
fn the_console_joins_the_next_supervisor_and_starts_none() {
    let world = World::for_current_user();
    let web = Web::start(&world);
    world.stop();
    wait_until("the loss", || web.board()["lost"].is_string());
    assert_contains(&web.ask(json!({ "op": "grants" })).body, "not running");
    assert_eq!(world.status()["running"], false);
    let id = world.hold(&[], "touch made");
    wait_until("the card", || web.board()["board"]["waiting"][0]["id"] == *id);
}
