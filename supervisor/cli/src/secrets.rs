//! `execgate secret`. A value is never an argument, where other users and the shell's history would see it.

use std::io::{BufRead, Read};

use clap::Subcommand;
use execgate_client::{Client, Result, cannot};
use execgate_protocol::{OperatorCall, SecretInfo, Text, format_time};
use rustix::stdio::{stderr, stdin};

use crate::arguments::Json;
use crate::{listings, output, terminal};

/// Above the supervisor's limit, which then refuses it.
const MAX_READ: u64 = 128 << 10;

#[derive(Subcommand)]
pub enum Action {
    /// Store a value from stdin, or from a hidden prompt
    Set {
        name: String,
        /// Let only the proxy have it, which sends it to this host; a command gets a stand-in
        #[arg(long, value_name = "HOST[:PORT]")]
        host: Vec<String>,
    },
    /// List the names
    List(Json),
    /// Forget a value
    Remove { name: String },
}

pub fn perform(client: &Client, action: Action) -> Result<()> {
    let (verb, call) = match action {
        Action::Set { name, host: hosts } => {
            ("stored", OperatorCall::SecretSet { value: read_value(&name)?, name, hosts })
        }
        Action::Remove { name } => ("removed", OperatorCall::SecretRemove { name }),
        Action::List(json) => {
            let row = |info: SecretInfo| [info.name, format_time(info.set_ms), info.hosts.join(", ")];
            return listings::list(
                client.ask(&OperatorCall::Secrets)?,
                json,
                ["NAME", "SET", "ONLY FOR"],
                row,
            );
        }
    };
    output::line(&format!("{verb} {}", client.ask::<SecretInfo>(&call)?.name))
}

/// Without a byte order mark, or the line break that `echo` and editors add.
fn read_value(name: &str) -> Result<Text> {
    let mut value = Vec::new();
    if rustix::termios::isatty(stdin()) {
        value = prompt(name)?;
    } else {
        std::io::stdin().take(MAX_READ).read_to_end(&mut value).map_err(cannot("read the value"))?;
    }
    let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&value);
    Ok(Text(value.strip_suffix(b"\r\n").or(value.strip_suffix(b"\n")).unwrap_or(value).into()))
}

/// The terminal is raw meanwhile, so that Ctrl-C cannot leave its echo off and a long line is not cut.
fn prompt(name: &str) -> Result<Vec<u8>> {
    let _signals = terminal::pass_through()?;
    output::write(stderr(), format!("Value of {}: ", execgate_protocol::escape::line(name)).as_bytes())?;
    let (mut input, mut value) = (std::io::stdin().lock(), Vec::new());
    let fault = loop {
        let mut key = [0];
        match input.read_exact(&mut key).map(|()| key[0]) {
            Ok(b'\r' | b'\n') if has_more(&mut input) => {
                break Some("it has several lines. Give it on stdin");
            }
            Ok(b'\r' | b'\n') => break None,
            Ok(3 | 4) | Err(_) => break Some("it was cancelled"),
            Ok(8 | 127) => while value.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {},
            Ok(21) => value.clear(),
            Ok(byte) => value.push(byte),
        }
    };
    // The rest of a paste must not reach the shell.
    let _ = rustix::termios::tcflush(stdin(), rustix::termios::QueueSelector::IFlush);
    terminal::restore();
    output::write(stderr(), b"\n")?;
    fault.map_or(Ok(value), |fault| Err(cannot("read the value")(fault)))
}

fn has_more(input: &mut impl BufRead) -> bool {
    let mut mode = rustix::termios::tcgetattr(stdin()).ok();
    let waits_briefly = mode.as_mut().is_some_and(|mode| {
        mode.special_codes[rustix::termios::SpecialCodeIndex::VMIN] = 0;
        mode.special_codes[rustix::termios::SpecialCodeIndex::VTIME] = 1;
        rustix::termios::tcsetattr(stdin(), rustix::termios::OptionalActions::Now, mode).is_ok()
    });
    waits_briefly && input.fill_buf().is_ok_and(|rest| !rest.trim_ascii().is_empty())
}
