//! Calls to the supervisor, each on a thread of its own so that none holds up the screen.
//!
//! Unlike `Client::operate`, these never start a supervisor: that would undo `execgate stop`.

use std::os::unix::net::UnixStream;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use execgate_client::{Client, Error, Result, cannot};
use execgate_protocol::{Call, Detail, Event, GrantInfo, Opening, OperatorCall, PROTOCOL, Socket, frame};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::app::{Input, Order, Reading};
use crate::sheet::Sheet;

/// A socket's file appears a moment before it listens, so each change is followed by a few tries.
const PAUSES_MS: [u64; 4] = [0, 20, 200, 1000];

fn stopped() -> Error {
    Error("the supervisor is not running".into())
}

fn open(client: &Client, call: OperatorCall) -> Result<UnixStream> {
    let (stream, _) = client.connect(Socket::Operator)?.ok_or_else(stopped)?;
    // Naming no build keeps a supervisor of another one from making way.
    frame::write_message(&stream, &Opening { token: None, protocol: PROTOCOL, build: None, call })
        .map_err(|_| stopped())?;
    Ok(stream)
}

fn receive(stream: &UnixStream) -> Result<Event> {
    let mut body = Vec::new();
    frame::read(stream, &mut body).map_err(|_| stopped())?;
    match serde_json::from_slice(&body).map_err(cannot("understand the supervisor"))? {
        Event::Error(message) => Err(Error(message)),
        event => Ok(event),
    }
}

fn ask<T: DeserializeOwned>(client: &Client, call: OperatorCall) -> Result<T> {
    match receive(&open(client, call)?)? {
        Event::Reply(value) => serde_json::from_value(value).map_err(cannot("understand the supervisor")),
        _ => Err(stopped()),
    }
}

pub fn fetch(client: Client, id: String, sender: Sender<Input>) {
    thread::spawn(move || {
        let sheet = ask(&client, OperatorCall::Card { id: id.clone() }).map(Sheet::new).map(Box::new);
        let _ = sender.send(Input::Fetched(id, sheet));
    });
}

pub fn fetch_diff(client: Client, review: String, detail: Detail, sender: Sender<Input>) {
    thread::spawn(move || {
        let is_glance = detail.is_glance;
        let diff = ask(&client, OperatorCall::Diff { review: review.clone(), detail });
        let _ = sender.send(Input::Diffed(review, is_glance, diff.map(Reading::new).map(Box::new)));
    });
}

pub fn carry_out(client: Client, order: Order, sender: Sender<Input>) {
    thread::spawn(move || {
        let result = match order.clone() {
            Order::Approve { id, always } => {
                ask::<Option<GrantInfo>>(&client, OperatorCall::Approve { id, always })
            }
            Order::Deny { id, reason } => {
                ask(&client, OperatorCall::Deny { id, reason }).map(|IgnoredAny| None)
            }
            Order::Preview { id } => ask(&client, OperatorCall::Preview { id }).map(|IgnoredAny| None),
            Order::Settle { review, settlement } => {
                let settled = ask(&client, OperatorCall::Settle { review, settlement: settlement.clone() });
                return drop(sender.send(Input::Settled(settlement, settled)));
            }
            Order::Kill { id } => {
                ask(&client, OperatorCall::Call(Call::JobKill { id })).map(|IgnoredAny| None)
            }
        };
        let _ = sender.send(Input::CarriedOut(order, result));
    });
}

/// Passes on each board of this supervisor, and of every later one.
pub fn watch(client: Client, sender: Sender<Input>) {
    thread::spawn(move || {
        loop {
            // Set before the tries, so that a socket made after the last of them is not missed.
            let changes = watch_sockets(&client);
            for pause in PAUSES_MS {
                thread::sleep(Duration::from_millis(pause));
                let error = follow(&client, &sender).err().unwrap_or_else(stopped);
                if sender.send(Input::Lost(error)).is_err() {
                    return;
                }
            }
            // Without a folder to watch, the tries just go on.
            let _ = changes.and_then(|changes| changes.read_events());
        }
    });
}

fn follow(client: &Client, sender: &Sender<Input>) -> Result<()> {
    let stream = open(client, OperatorCall::Watch)?;
    while let Event::Board(board) = receive(&stream)? {
        let _ = sender.send(Input::Board(board));
    }
    Ok(())
}

fn watch_sockets(client: &Client) -> nix::Result<Inotify> {
    let changes = Inotify::init(InitFlags::IN_CLOEXEC)?;
    let kinds = AddWatchFlags::IN_CREATE
        | AddWatchFlags::IN_MOVED_TO
        | AddWatchFlags::IN_ATTRIB
        | AddWatchFlags::IN_DELETE_SELF
        | AddWatchFlags::IN_MOVE_SELF;
    changes.add_watch(&client.layout.run, kinds)?;
    Ok(changes)
}
