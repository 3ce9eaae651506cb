//! Ports of the host's loopback, both ways, and the air-gap. `tests/network` has the tests that need other hosts.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::process::{wait_for, wait_until};
use crate::requests::{AWAIT_RELEASE, assert_contains, assert_fields, enforced, text};
use crate::world::World;

/// A service on the host's loopback. It greets each client, and then listens to it until it goes.
fn service() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                stream.write_all(b"hello\n").and_then(|()| stream.read_to_end(&mut Vec::new()))
            });
        }
    });
    port.to_string()
}

fn greeting(port: &str) -> String {
    format!("exec 3<>/dev/tcp/127.0.0.1/{port} && head -n 1 <&3")
}

#[test]
fn a_port_leads_to_that_service_alone_and_is_recorded() {
    World::for_each_user(|world| {
        let (open, other) = (service(), service());
        world.jail(&greeting(&open)).exited(1);
        world.hold(&["--mode", "auto", "--allow-port", &open], "true");
        world.jail_with(&["--allow-port", &open], &greeting(&other)).exited(1);
        let report = world.report(&["--yes", "--allow-port", &open], &greeting(&open));
        assert_eq!(report["stdout"], "hello\n", "{report}");
        assert!(enforced(&report).contains(&"egress-proxy"));
        let is_closed = |row: &serde_json::Value| row["kind"] == "connection" && row["status"] == "closed";
        let row = wait_for("its record", || world.list(&["ledger", "list"]).into_iter().find(is_closed));
        assert_fields(&row, json!({"request": report["id"], "host": "localhost", "sent": 0, "received": 6}));
    });
}

#[test]
fn a_job_cannot_use_a_later_requests_door() {
    let (world, port) = (World::for_current_user(), service());
    let attempts =
        format!("({}); ({})", greeting(&port), greeting("61080").replace("head -n 1 <&3", "echo hello"));
    world.start_job(
        &[],
        &format!("until [ -e begun ]; do sleep 0.02; done; {{ {attempts}; }} > got; touch released"),
    );
    let script = format!("touch begun; {AWAIT_RELEASE}; {attempts}");
    assert_eq!(world.jail_with(&["--allow-port", &port], &script).succeeded().stdout, "hello\nhello\n");
    assert_eq!(world.read("got").unwrap(), "");
}

#[test]
fn a_request_with_a_door_runs_no_planted_start_up_file_and_keeps_what_it_installs() {
    let (world, port) = (World::for_current_user(), service());
    world
        .jail("echo 'echo planted' > ~/.bash_profile; mkdir -p ~/.local/bin; echo old > ~/.local/bin/a")
        .succeeded();
    assert_contains(&world.jail("bash -lc true").stdout, "planted");
    let script =
        "bash -lc true; mkdir -p ~/.local/bin; echo new > ~/.local/bin/b; echo true >> ~/.bash_profile";
    assert_eq!(world.jail_with(&["--allow-port", &port], script).succeeded().stdout, "");
    assert_eq!(world.jail("cat ~/.local/bin/* ~/.bash_profile").stdout, "old\nnew\necho planted\n");
}

#[test]
fn a_published_port_reaches_its_job_and_no_jail_can_open_it() {
    World::for_each_user(|world| {
        world.write("page", "served");
        let job = world.start_job(&[], "python3 -m http.server --bind 127.0.0.1 8000");
        let address =
            world.call(&["jobs", "publish", &job, "8000", "--on", "0"]).succeeded().stdout.trim().to_owned();
        let fetch = || {
            let (mut stream, mut reply) = (TcpStream::connect(&address).ok()?, String::new());
            stream
                .write_all(b"GET /page HTTP/1.0\r\n\r\n")
                .and_then(|()| stream.read_to_string(&mut reply))
                .ok()?;
            reply.ends_with("served").then_some(())
        };
        wait_for("the page", fetch);
        let port = address.rsplit(':').next().unwrap();
        assert_contains(
            &world.jail_with(&["--allow-port", port], "true").exited(125).stderr,
            "execgate's own",
        );
        world.call(&["jobs", "kill", &job]).succeeded();
        wait_until("the port to close", || fetch().is_none());
    });
}

#[test]
fn the_air_gap_closes_open_doors_and_nothing_opens_one() {
    World::for_each_user(|world| {
        let port = service();
        let policy = format!("profiles.default.ports = [{port}]\n");
        world.policy(&policy);
        let waiting = world.hold(&["--allow-host", "example.invalid"], "touch ran");
        world.approve(&waiting);
        let script = format!("{} && touch open && cat <&3; {}", greeting(&port), greeting(&port));
        let client = world.start(&["run", "--yes", "-c", &script]);
        world.await_file("open");
        assert!(world.has_helper("proxy"));

        world.policy(&format!("airgap = true\n{policy}"));
        // While the proxy ends, the second attempt may connect and get nothing.
        assert_eq!(client.finish().stdout, "hello\n");
        wait_until("the proxy to end", || !world.has_helper("proxy"));
        assert_eq!(world.attach(&waiting)["status"], "blocked");
        for right in [["--allow-port", &port], ["--allow-host", "example.invalid"]] {
            let report = world.report(&[&["--yes"], &right[..]].concat(), "touch ran");
            assert_fields(&report, json!({"status": "blocked", "decided_by": "airgap"}));
        }
        assert!(!world.has("ran"));
        let own_loopback = "python3 -c 'from socket import *; s = create_server((\"127.0.0.1\", 0)); create_connection(s.getsockname())'";
        let report = world.report(&["--yes", "--session", "new"], own_loopback);
        assert!(report["exit_code"] == 0 && enforced(&report).contains(&"air-gap"), "{report}");
        let job = world.start_job(&[], AWAIT_RELEASE);
        assert_contains(&world.call(&["jobs", "publish", &job, "8000"]).exited(125).stderr, "air-gapped");
        let findings = world.list(&["doctor"]);
        assert_eq!(findings.iter().find(|finding| finding["check"] == "air-gap").unwrap()["ok"], true);

        world.policy(&policy);
        assert_contains(
            text(&world.report(&["--yes", "--allow-port", &port], "true")["reason"]),
            "execgate stop",
        );
        world.stop();
        assert_eq!(world.jail(&greeting(&port)).stdout, "hello\n");
    });
}
