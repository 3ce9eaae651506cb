//! Who may use each socket, and what a bad frame does.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::{Value, json};

use crate::process::TIME_LIMIT;
use crate::requests::{assert_contains, assert_lacks, text};
use crate::user::{User, have_root};
use crate::wire::frame;
use crate::world::World;

const SOCKETS: [&str; 2] = ["run/request.sock", "run/operator.sock"];

fn opening(call: Value) -> Vec<u8> {
    frame(b'm', json!({"protocol": 1, "call": call}).to_string().as_bytes())
}

/// Sends the bytes, and returns all that comes back before the supervisor hangs up.
fn exchange(world: &World, socket: &str, bytes: &[u8]) -> String {
    let mut stream = UnixStream::connect(world.execgate_home.join(socket)).unwrap();
    stream.set_read_timeout(Some(TIME_LIMIT)).unwrap();
    stream.write_all(bytes).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&answer).into_owned()
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Takes away the file modes' protection, so that only the check of the peer is left.
pub fn open_sockets_to_everyone(world: &World) {
    for folder in world.execgate_home.join("run").ancestors().take(3) {
        set_mode(folder, 0o755);
    }
    for socket in SOCKETS {
        set_mode(&world.execgate_home.join(socket), 0o666);
    }
}

/// A world of `nobody` that calls this world's supervisor.
fn guest_of(world: &World) -> World {
    let mut guest = World::new(User::nobody());
    guest.set_env("EXECGATE_HOME", &world.execgate_home);
    guest
}

#[test]
fn bad_frames_get_an_error_and_harm_nothing() {
    let world = World::for_current_user();
    let held = world.hold(&[], "touch f");
    let supervisor = world.supervisor();
    assert_contains(&exchange(&world, SOCKETS[0], &opening(json!("status"))), "uptime_secs");
    let deep = format!("{{\"protocol\":1,\"call\":{}", "[".repeat(100_000));
    for socket in SOCKETS {
        for bytes in [
            b"GET / HTTP/1.1\r\n\r\n".to_vec(),
            b"m\xff\xff\xff\xff".to_vec(),
            frame(b'm', b""),
            frame(b'm', b"\xff\0{"),
            frame(b'm', deep.as_bytes()),
            frame(b'i', b"input before any call"),
            frame(b'm', br#"{"protocol":999,"call":"status"}"#),
            opening(json!("no_such_call")),
            opening(json!({"run": {}})),
        ] {
            assert_contains(&exchange(&world, socket, &bytes), "{\"error\":");
        }
        for cut_short in [&b""[..], b"m\0", b"m\0\0\0\x10{"] {
            assert_lacks(&exchange(&world, socket, cut_short), "reply");
        }
    }
    let _silent = SOCKETS.map(|socket| UnixStream::connect(world.execgate_home.join(socket)).unwrap());
    world.approve(&held);
    assert_eq!(world.attach(&held)["exit_code"], 0);
    assert_eq!(world.supervisor(), supervisor);
}

#[test]
fn the_request_socket_takes_no_operators_call() {
    let world = World::for_current_user();
    let approve = opening(json!({"approve": {"id": world.hold(&[], "touch f"), "always": null}}));
    assert_contains(&exchange(&world, SOCKETS[0], &approve), "{\"error\":");
    assert_eq!(world.list(&["pending"]).len(), 1);
    assert_contains(&exchange(&world, SOCKETS[1], &approve), "{\"reply\":");
    assert_eq!(world.list(&["pending"]).len(), 0);
}

#[test]
fn the_request_socket_takes_no_looser_mode() {
    let world = World::for_current_user();
    let mut wire = world.wire();
    let mut request = wire.request.clone();
    (request["command"], request["mode"]) = (json!({"shell": "touch f"}), json!("auto"));
    let run = json!({"run": {"request": request}});
    assert_contains(text(&wire.call(run.clone())["reason"]), "only an operator");
    assert!(!world.has("f"));
    wire.stream = UnixStream::connect(world.execgate_home.join(SOCKETS[1])).unwrap();
    assert_eq!(wire.call(json!({"call": run}))["status"], "exited");
    assert!(world.has("f"));
}

#[test]
fn another_user_is_refused_whatever_the_file_modes() {
    if !have_root() {
        return;
    }
    let world = World::for_current_user();
    let (held, guest) = (world.hold(&[], "touch f"), guest_of(&world));
    let calls = [
        &["run", "-c", "echo ran"][..],
        &["run", "--yes", "-c", "echo ran"],
        &["approve", &held],
        &["pending"],
    ];
    for call in calls {
        assert_eq!(guest.call(call).exited(125).stdout, "");
    }
    open_sockets_to_everyone(&world);
    for call in calls {
        assert_contains(&guest.call(call).exited(125).stderr, &format!("not for uid {}", guest.user.uid));
    }
    guest.call(&["stop"]).exited(125);
    assert_eq!(world.list(&["pending"]).len(), 1);
}

#[test]
fn a_client_does_not_trust_another_users_supervisor() {
    if !have_root() {
        return;
    }
    let (theirs, mut ours) = (World::new(User::nobody()), World::for_current_user());
    theirs.jail("true").succeeded();
    ours.set_env("EXECGATE_HOME", &theirs.execgate_home);
    assert_contains(&ours.jail("true").exited(125).stderr, &format!("served by uid {}", theirs.user.uid));
    for socket in SOCKETS {
        assert_contains(&exchange(&theirs, socket, b""), "not for uid 0");
    }
}
