//! `execgate mcp` in raw JSON-RPC: bad lines, cancellation, and the loss of either side.

use std::io::Write;
use std::process::{ChildStdin, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::process::{Launch, Running, wait_for, wait_until};
use crate::requests::{AWAIT_RELEASE, assert_contains, assert_fields, text};
use crate::world::World;

struct Server {
    process: Running,
    input: ChildStdin,
}

impl Server {
    fn start(world: &World, options: &[&str]) -> Self {
        let mut process = world.execgate(&[&["mcp"], options].concat()).stdin(Stdio::piped()).start();
        let mut server = Self { input: process.take_stdin(), process };
        let client = json!({ "name": "test", "version": "1" });
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
        server.send(json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params }));
        server.reply(0);
        server.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        server
    }

    fn send(&mut self, line: impl ToString) {
        self.input.write_all((line.to_string() + "\n").as_bytes()).unwrap();
    }

    fn messages(&self) -> Vec<Value> {
        let output = self.process.stdout();
        let lines = output.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn reply(&self, id: u32) -> Value {
        wait_for(&format!("reply {id}"), || self.messages().into_iter().find(|message| message["id"] == id))
    }

    #[track_caller]
    fn fields(&self, id: u32) -> Value {
        self.reply(id)["result"]["structuredContent"].take()
    }

    fn call(&mut self, id: u32, tool: &str, arguments: Value) -> &Self {
        let params = json!({ "name": tool, "arguments": arguments });
        self.send(json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params }));
        self
    }

    fn shell(&mut self, id: u32, command: &str) -> &Self {
        self.call(id, "shell", json!({ "command": command }))
    }

    fn cancel(&mut self, id: u32) {
        self.send(
            json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } }),
        );
    }
}

fn world_in_auto() -> World {
    let world = World::for_current_user();
    world.policy("mode = 'auto'");
    world
}

#[test]
fn a_bad_line_gets_an_error_and_the_server_lives_on() {
    let world = world_in_auto();
    let mut server = Server::start(&world, &[]);
    let huge = "x".repeat(9 << 20);
    server.input.write_all(b"not json\n\xff\xfe\n[]\n\r\n").unwrap();
    server.send("[".repeat(100_000));
    server.send(r#"{"jsonrpc": "2.0", "id": 1, "method": "#);
    server.send(r#"{"jsonrpc": "2.0", "id": 2, "method": 7}"#);
    server.send(format!(r#"{{"jsonrpc":"2.0","id":3,"method":"ping","params":{{"x":"{huge}"}}}}"#));
    server.send(format!(r#"{{"method":"ping","params":{{"x":"{huge}"}},"jsonrpc":"2.0","id":4}}"#));
    server.call(5, "nothing", json!({}));
    server.send("\u{feff}{\"jsonrpc\": \"2.0\", \"id\": 6, \"method\": \"ping\"}\r");
    for (id, code) in [(1, -32700), (2, -32600), (3, -32600), (4, -32600), (5, -32602)] {
        assert_eq!(server.reply(id)["error"]["code"], code, "reply {id}");
    }
    assert_contains(text(&server.reply(4)["error"]["message"]), "8 MiB");
    assert_eq!(server.reply(6)["result"], json!({}));
    assert_eq!(server.messages().iter().filter(|message| message["id"].is_null()).count(), 4);
    assert_eq!(server.shell(7, "echo alive").fields(7)["stdout"], "alive\n");
}

#[test]
fn cancellation_kills_a_command_and_withdraws_a_card() {
    let world = world_in_auto();
    let mut server = Server::start(&world, &[]);
    server.shell(1, &format!(": > begun; {}", world.sleeper("cancelled")));
    let sleeper = world.await_sleeper("cancelled");
    assert_eq!(server.shell(2, "echo beside").fields(2)["stdout"], "beside\n");
    server.cancel(1);
    sleeper.await_end();

    server.call(3, "shell", json!({ "command": "touch made", "allow_read": [world.outside] }));
    world.first_card();
    server.cancel(3);
    wait_until("the card to go", || world.list(&["pending"]).is_empty());
    assert_eq!(server.shell(4, "ls").fields(4)["stdout"], "begun\n");
}

#[test]
fn a_job_whose_call_is_cancelled_as_it_starts_is_killed() {
    let world = world_in_auto();
    let mut server = Server::start(&world, &[]);
    world.jail("true").succeeded();
    let supervisor = world.supervisor();
    supervisor.signal(Signal::STOP);
    server.call(1, "shell", json!({ "command": "sleep 120", "background": true }));
    server.cancel(1);
    server.send(json!({ "jsonrpc": "2.0", "id": 2, "method": "ping" }));
    server.reply(2);
    supervisor.signal(Signal::CONT);
    let has_ended = |job: &Value| job["status"] == "cancelled";
    wait_until("the job to end", || world.list(&["jobs", "list", "--all"]).iter().any(has_ended));
}

#[test]
fn cancelling_an_answered_call_leaves_its_request_running() {
    let world = world_in_auto();
    let mut server = Server::start(&world, &["--patience", "0"]);
    let call = server.shell(1, &format!(": > begun; {AWAIT_RELEASE}; : > ended")).fields(1);
    assert_eq!(call["status"], "running");
    server.cancel(1);
    assert_eq!(server.call(2, "result", json!({ "id": call["id"] })).fields(2)["status"], "running");
    world.release();
    world.await_file("ended");
}

#[test]
fn closing_stdin_ends_the_server_and_its_calls_but_not_its_jobs() {
    for patience in ["0", "500"] {
        let world = world_in_auto();
        let mut server = Server::start(&world, &["--patience", patience]);
        server.call(1, "shell", json!({ "command": world.sleeper("job"), "background": true })).reply(1);
        server.shell(2, &world.sleeper("call"));
        let [job, call] = ["job", "call"].map(|name| world.await_sleeper(name));
        drop(server.input);
        server.process.finish().succeeded();
        call.await_end();
        assert!(job.is_alive());
    }
}

#[test]
fn a_lost_supervisor_is_replaced_but_a_lost_request_is_not_repeated() {
    let world = world_in_auto();
    let mut server = Server::start(&world, &[]);
    assert_eq!(server.shell(1, "true").fields(1)["exit_code"], 0);
    world.stop();
    assert_eq!(server.shell(2, "true").fields(2)["exit_code"], 0);
    world.supervisor().kill();

    server.shell(3, &format!("echo ran >> count; {}", world.sleeper("lost")));
    world.await_sleeper("lost");
    world.supervisor().kill();
    assert_eq!(server.fields(3)["status"], "unknown");
    assert_fields(&server.shell(4, "cat count").fields(4), json!({ "stdout": "ran\n" }));
}
