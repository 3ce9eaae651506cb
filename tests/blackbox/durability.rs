//! The ledger under repeated kills, and on a full disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::process::{Launch, TIME_LIMIT, wait_until};
use crate::requests::{AWAIT_RELEASE, assert_contains, assert_fields, text};
use crate::user::have_root;
use crate::wire::Wire;
use crate::world::World;

const KILLS: usize = 200;
const CLIENTS: usize = 4;

/// The messages that reached a client before its supervisor died.
fn last_messages(mut wire: Wire) -> Vec<Value> {
    let (mut bytes, mut messages) = (Vec::new(), Vec::new());
    // A request that was never read ends in a reset.
    let _ = wire.stream.read_to_end(&mut bytes);
    let mut rest = &bytes[..];
    while let Some(([kind, length @ ..], after)) = rest.split_first_chunk::<5>()
        && let Some((body, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        messages.extend((*kind == b'm').then(|| serde_json::from_slice::<Value>(body).unwrap()));
        rest = after;
    }
    messages
}

/// Most requests leave an effect. The others are plain reads and cards.
fn begin(wire: &mut Wire, number: usize) {
    let script =
        if number.is_multiple_of(5) { format!("echo {number}") } else { format!("echo {number} >> effects") };
    let mode = if number.is_multiple_of(11) { "ask" } else { "auto" };
    wire.begin(json!({"shell": script}), json!({"key": number.to_string(), "mode": mode}));
}

#[test]
fn two_hundred_kills_under_load_lose_nothing_and_repeat_nothing() {
    let world = World::for_current_user();
    world.policy("mode = 'auto'");
    let (socket, request) = (world.call(&["socket"]).succeeded().stdout, world.wire().request);
    world.stop();
    let connect = || {
        let stream = UnixStream::connect(socket.trim_end()).unwrap();
        stream.set_read_timeout(Some(TIME_LIMIT)).unwrap();
        Wire { stream, token: None, request: request.clone() }
    };
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[6; 32]);
    let mut below = |limit: usize| random.next_u32() as usize % limit;
    let (mut told, mut sent, mut pace) = (Vec::new(), 0, Duration::ZERO);
    for _ in 0..KILLS {
        let mut server = world.serve(&mut world.execgate(&["serve"]));
        // One client repeats a request of the last round.
        let again = (sent > 0).then(|| sent - below(CLIENTS));
        let numbers = (sent + 1..=sent + CLIENTS).chain(again);
        let mut clients: Vec<_> = numbers.map(|number| (number, connect())).collect();
        sent += CLIENTS;
        let start = Instant::now();
        clients.iter_mut().for_each(|(number, wire)| begin(wire, *number));
        // The kill comes right after an answer, or within the time that the last answer took. So it meets
        // every stage on a machine of any speed.
        if below(2) == 0 {
            let (number, mut wire) = clients.remove(below(CLIENTS));
            told.push((number, wire.finish()));
            pace = start.elapsed();
        } else {
            std::thread::sleep(pace.mul_f64(below(1000) as f64 / 1000.0));
        }
        server.signal(Signal::KILL);
        server.finish().exited(-9);
        for (number, wire) in clients {
            for mut message in last_messages(wire) {
                let news = ["started", "done"].map(|name| message[name].take());
                told.extend(news.into_iter().filter(|news| !news.is_null()).map(|news| (number, news)));
            }
        }
    }

    world.call(&["ledger", "verify"]).succeeded();
    let mut rows = BTreeMap::new();
    for row in
        world.list(&["ledger", "list", "--limit", "10000"]).into_iter().filter(|row| row["kind"] == "request")
    {
        assert!(["exited", "unknown", "cancelled"].contains(&text(&row["status"])), "{row}");
        assert_eq!(rows.insert(text(&row["key"]).parse::<usize>().unwrap(), row), None);
    }
    for (number, news) in &told {
        let row = rows.get(number).unwrap_or_else(|| panic!("request {number} is lost: {news}"));
        assert_eq!(row["id"], news["id"], "{news}");
        if news["status"].as_str().is_some_and(|status| status != "needs_approval") {
            assert_fields(row, json!({"status": news["status"]}));
        }
    }
    let mut effects = BTreeSet::new();
    for number in world.read("effects").unwrap().lines().map(|line| line.parse::<usize>().unwrap()) {
        assert!(effects.insert(number), "request {number} ran twice");
        let row = rows.get(&number).unwrap_or_else(|| panic!("request {number} ran with no intent"));
        assert_ne!(row["status"], "cancelled", "{row}");
    }
    let with = |status: &str| rows.iter().filter(|(_, row)| row["status"] == status).collect::<Vec<_>>();
    assert!(with("exited").iter().all(|(number, _)| number.is_multiple_of(5) || effects.contains(number)));
    let counts = ["exited", "unknown", "cancelled"].map(|status| with(status).len());
    println!("of {sent} requests, {counts:?} exited, are unknown and were cancelled");
    assert!(
        counts.iter().all(|count| *count > 0) && rows.len() < sent,
        "the kills missed a stage: {counts:?}"
    );
}

#[test]
fn a_full_disk_stops_commands_until_there_is_room() {
    if !have_root() {
        return;
    }
    let world = World::for_current_user();
    let mount =
        "mkdir $EXECGATE_HOME && mount -t tmpfs -o size=8m,mode=700 disk $EXECGATE_HOME && touch mounted";
    let holder = world
        .command("unshare")
        .args(["--mount", "bash", "-c", &format!("{mount} && exec sleep 120")])
        .start();
    world.await_file("mounted");
    let inside = |script: &str| {
        let mut command = world.command("nsenter");
        command.args(["--mount", "--target", &holder.pid().to_string(), "bash", "-c"]);
        command
            .arg(format!("PATH=${{0%/*}}:$PATH; cd $1; {script}"))
            .args([world.binary(), world.workspace.clone()]);
        command
    };
    let call = |script: &str| inside(script).finish();
    let fill = || call("head -c 9M /dev/zero > $EXECGATE_HOME/filler").exited(1);
    let make_room = || call("rm $EXECGATE_HOME/filler").succeeded();
    let is_clear =
        |message: &str| ["ledger", "free some space"].iter().for_each(|part| assert_contains(message, part));

    let mut server = world.serve(&mut inside("exec execgate serve"));
    call("echo old-value | execgate secret set TOKEN").succeeded();
    let running =
        inside(&format!("execgate run --yes --json -c 'touch begun; {AWAIT_RELEASE}; echo late'")).start();
    world.await_file("begun");
    fill();
    for request in ["--yes -c 'touch refused'", "-c 'echo refused'", "--wait 0 -c 'touch refused'"] {
        let output = call(&format!("execgate run {request}")).exited(125);
        is_clear(&output.stderr);
        assert_eq!(output.stdout, "");
    }
    call("echo new-value | execgate secret set TOKEN").exited(125);
    world.release();
    let report = running.finish().succeeded().json();
    is_clear(&report["hints"].to_string());
    call("execgate ledger list && execgate ledger verify").succeeded();

    make_room();
    call("execgate run --yes --secret TOKEN -c 'test $TOKEN = old-value'").succeeded();
    let recorded = call(&format!("execgate ledger show --json {}", text(&report["id"]))).json();
    assert_fields(&recorded, json!({"status": "exited", "stdout": "late\n"}));

    // A supervisor that has to start on the full disk.
    call("execgate stop").succeeded();
    wait_until("the supervisor to end", || !server.is_running());
    fill();
    let refusal = call("execgate run --yes -c 'touch refused'; status=$?; execgate stop; exit $status");
    is_clear(&refusal.exited(125).stderr);
    make_room();
    call("execgate run --yes -c 'touch made' && execgate ledger verify; status=$?; execgate stop; exit $status").succeeded();
    assert!(world.has("made") && !world.has("refused"));
}

/// A kill leaves the page cache whole, so only a failing sync shows who waits for the disk.
#[test]
fn a_command_that_can_change_anything_waits_for_the_disk_and_a_read_does_not() {
    let world = World::for_current_user();
    world.jail("touch control").succeeded();
    world.stop();
    let mut strace = world.command("strace");
    strace.args(["-f", "-o", "/dev/null", "-e", "trace=fdatasync", "-e", "inject=fdatasync:error=EIO"]);
    let server = world.serve(strace.arg(world.binary()).arg("serve"));
    assert_eq!(world.call(&["run", "-c", "ls"]).succeeded().stdout, "control\n");
    wait_until("the read's own sync", || server.stderr().contains("cannot sync the ledger"));
    assert_contains(&world.jail("touch refused").exited(125).stderr, "cannot sync the ledger");
    assert!(!world.has("refused"));
    world.stop();
    server.finish();
    world.call(&["ledger", "verify"]).succeeded();
}
