//! One of the crowd. A request's number alone decides what it is and where it goes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::SESSIONS;
use crate::process::{TIME_LIMIT, wait_until};
use crate::requests::text;
use crate::wire::Wire;
use crate::world::World;

const SEED: u64 = 1;
const SHORT_MS: u64 = 30;
/// Longer than a test waits, so that a request which fails to end with its client is seen.
const LONG_MS: u64 = 120_000;

pub struct Client<'a> {
    world: &'a World,
    socket: &'a Path,
    wire: Wire,
    /// The last connection that it stopped reading, which stays open.
    unread: Option<Wire>,
    /// Of the requests that it saw to their end.
    pub ids: Vec<String>,
}

fn connect(socket: &Path, request: &Value) -> Wire {
    let stream = UnixStream::connect(socket).unwrap();
    // A new session may wait behind one from every other client.
    stream.set_read_timeout(Some(4 * TIME_LIMIT)).unwrap();
    Wire { stream, token: None, request: request.clone() }
}

impl<'a> Client<'a> {
    pub fn new(world: &'a World, socket: &'a Path, request: &Value) -> Self {
        let mut wire = connect(socket, request);
        wire.call("hello".into());
        Self { world, socket, wire, unread: None, ids: Vec::new() }
    }

    pub fn request(&mut self, number: usize) {
        let mut hasher = DefaultHasher::new();
        (SEED, number).hash(&mut hasher);
        let dice = hasher.finish() as usize;
        // The first requests open every session. After those, clients meet in them at random.
        let session = format!("s{}", if number < SESSIONS { number } else { dice / 100 % SESSIONS });
        self.wire.request["place"]["session"] = session.clone().into();
        let word = format!("word-{number}-");
        let sleeps = format!("echo {word}; sleep 120");
        // A debug build takes seconds to filter what `yes` prints at once, so most endless output is slower.
        let endless = match (dice >> 48) % 8 {
            0 => format!("yes {word}"),
            _ => format!("while true; do echo {word}; done"),
        };
        match dice % 100 {
            0..4 => self.run(&sleeps, SHORT_MS, "timed_out", &word),
            4..6 => self.run(&endless, SHORT_MS, "timed_out", &word),
            6..10 => {
                self.wire.begin(json!({"shell": sleeps}), json!({"timeout_ms": LONG_MS}));
                if dice & 1 << 40 == 0 || self.hears_of_start() {
                    self.wire.send("cancel".into());
                    self.check("cancelled", &word);
                }
            }
            10..13 => {
                let mut leaving = self.aside(&sleeps, LONG_MS);
                (dice & 1 << 40 == 0).then(|| leaving.receive());
            }
            13..15 => self.unread = Some(self.aside(&endless, 5 * SHORT_MS)),
            15 => {
                let options =
                    ["run", "--client", "wire", "--session", &session, "--timeout", "120", "-c", &sleeps];
                let mut client = self.world.start(&options);
                wait_until("a client's output", || !client.stdout().is_empty() || !client.is_running());
                client.is_running().then(|| client.signal(Signal::KILL));
                assert!(format!("{word}\n").starts_with(&client.stdout()));
            }
            16..30 => self.run(
                &format!("echo {word} > /tmp/{word}; cat /tmp/{word}; rm /tmp/{word}"),
                LONG_MS,
                "exited",
                &word,
            ),
            _ => self.run(&format!("echo {word}"), LONG_MS, "exited", &word),
        }
    }

    /// Sends a request on a connection of its own.
    fn aside(&self, script: &str, timeout_ms: u64) -> Wire {
        let mut wire = connect(self.socket, &self.wire.request);
        wire.begin(json!({"shell": script}), json!({"timeout_ms": timeout_ms}));
        wire
    }

    /// Returns false if the call ends first.
    fn hears_of_start(&mut self) -> bool {
        loop {
            let event: Value = serde_json::from_slice(&self.wire.receive().1).unwrap();
            if event.get("waiting").is_none() {
                assert!(event.get("started").is_some() || is_held_up(&event["done"]), "{event}");
                return event.get("started").is_some();
            }
        }
    }

    fn run(&mut self, script: &str, timeout_ms: u64, status: &str, word: &str) {
        self.wire.begin(json!({"shell": script}), json!({"timeout_ms": timeout_ms}));
        self.check(status, word);
    }

    fn check(&mut self, status: &str, word: &str) {
        let mut done = self.wire.finish();
        if is_held_up(&done) {
            return;
        }
        let stdout = done["stdout"].take();
        assert_eq!(done["status"], status, "{word}: {done}");
        let (stdout, line) = (text(&stdout), format!("{word}\n"));
        // A command that is ended may not have printed yet, or be cut in mid-line.
        let stray = stdout.split_inclusive('\n').find(|part| !line.starts_with(part));
        assert_eq!(stray, None, "{word}: {done}");
        assert!(
            status != "exited" || (stdout == line && done["exit_code"] == 0),
            "{word}: {stdout:?} {done}"
        );
        self.ids.push(text(&done["id"]).into());
    }
}

/// On a starved machine the screen runs out of time, and then asks.
fn is_held_up(done: &Value) -> bool {
    done["status"] == "needs_approval" && done["labels"] == json!(["unparsed"])
}
