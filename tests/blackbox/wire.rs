//! A client written from `docs/protocol.md` alone.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::process::TIME_LIMIT;
use crate::world::{SYSTEM_PATH, World};

pub fn frame(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &u32::try_from(body.len()).unwrap().to_be_bytes(), body].concat()
}

/// One kept connection.
pub struct Wire {
    pub stream: UnixStream,
    pub token: Option<String>,
    /// The fields of each request, besides its command.
    pub request: Value,
}

impl World {
    /// A connection with no token.
    pub fn wire(&self) -> Wire {
        let stream = UnixStream::connect(self.call(&["socket"]).succeeded().stdout.trim_end()).unwrap();
        stream.set_read_timeout(Some(TIME_LIMIT)).unwrap();
        let place =
            json!({"client": "wire", "workspace": self.workspace, "home": self.home, "session": "default"});
        Wire {
            stream,
            token: None,
            request: json!({"place": place, "cwd": self.workspace, "env": {"PATH": SYSTEM_PATH}}),
        }
    }

    /// Pairs a client, and connects as it.
    pub fn paired(&self, name: &str, options: &[&str]) -> Wire {
        let token = self.call(&[&["pair", name], options].concat()).succeeded().stdout.trim().to_owned();
        Wire { token: Some(token), ..self.wire() }
    }
}

impl Wire {
    pub fn send(&mut self, message: Value) {
        self.stream.write_all(&frame(b'm', message.to_string().as_bytes())).unwrap();
    }

    pub fn open(&mut self, call: Value) {
        self.send(json!({"protocol": 1, "token": self.token, "call": call}));
    }

    pub fn receive(&mut self) -> (u8, Vec<u8>) {
        let mut header = [0; 5];
        self.stream.read_exact(&mut header).unwrap();
        let [kind, length @ ..] = header;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut body).unwrap();
        (kind, body)
    }

    /// The last event of a call. An outcome comes by itself, with `stdout`, `stderr` and a count of `figures`.
    pub fn finish(&mut self) -> Value {
        let (mut stdout, mut stderr, mut figures) = (Vec::new(), Vec::new(), 0);
        loop {
            let mut event: Value = match self.receive() {
                (b'm', body) => serde_json::from_slice(&body).unwrap(),
                (kind, body) => {
                    figures += usize::from(kind == b'f');
                    stdout.extend(body.iter().filter(|_| kind == b'o'));
                    stderr.extend(body.iter().filter(|_| kind == b'e'));
                    continue;
                }
            };
            if let Some(done) = event.get_mut("done") {
                done["stdout"] = String::from_utf8_lossy(&stdout).into();
                done["stderr"] = String::from_utf8_lossy(&stderr).into();
                done["figures"] = figures.into();
                return done.take();
            }
            if event.get("reply").or(event.get("error")).is_some() {
                return event;
            }
        }
    }

    pub fn call(&mut self, call: Value) -> Value {
        self.open(call);
        self.finish()
    }

    /// Sends a request, with `more` fields. It waits for an answer if `more` has `wait_ms`.
    pub fn begin(&mut self, command: Value, more: Value) {
        let mut request = self.request.clone();
        let fields = request.as_object_mut().unwrap();
        fields.extend(more.as_object().unwrap().clone().into_iter().chain([("command".into(), command)]));
        let wait_ms = fields.remove("wait_ms").unwrap_or(0.into());
        self.open(json!({"run": {"request": request, "streams": {"wait_ms": wait_ms}}}));
    }

    pub fn run_with(&mut self, command: Value, more: Value) -> Value {
        self.begin(command, more);
        self.finish()
    }

    pub fn run(&mut self, command: Value) -> Value {
        self.run_with(command, json!({}))
    }

    pub fn shell(&mut self, script: &str) -> Value {
        self.run(json!({"shell": script}))
    }
}
