//! `execgate ledger`.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use clap::{Args, Subcommand};
use execgate_client::{Client, Error, Received, Result, cannot, options, request};
use execgate_ledger::{Head, PublicKey, Verification};
use execgate_protocol::{Event, LedgerFilter, OperatorCall, Rows, Status, escape, now_ms};
use serde::de::value::StrDeserializer;
use serde::de::{Deserialize, DeserializeOwned};
use serde_json::{Value, json};

use crate::arguments::Json;
use crate::listings::{self, COMMAND_WIDTH, plain};
use crate::output;
use crate::progress::Progress;

#[derive(Subcommand)]
pub enum Action {
    /// List the latest requests and other acts, oldest first
    List(List),
    /// Print all that is recorded of one request
    Show {
        /// A request's id, or an entry's number
        id: String,
        #[command(flatten)]
        json: Json,
    },
    /// Check the chain and its signatures, and name the first bad entry
    Verify {
        /// Check an export instead; needs no supervisor
        #[arg(long, value_name = "EXPORT")]
        file: Option<PathBuf>,
        /// The public key that the export must be signed with
        #[arg(long, requires = "file")]
        key: Option<PublicKey>,
        /// A head from earlier, which must still be part of the chain
        #[arg(long)]
        head: Option<Head>,
        #[command(flatten)]
        json: Json,
    },
    /// Print the signed head, to keep elsewhere
    Head,
    /// Print the public key
    Key,
    /// Print the whole ledger as signed JSON Lines, decrypted and not redacted
    Export,
    /// Remove the content of old entries for good; their chain stays
    Prune {
        /// A date, a time in UTC, or an age such as 90d
        #[arg(long, value_name = "TIME", value_parser = time)]
        before: u64,
        #[command(flatten)]
        json: Json,
    },
}

#[derive(Args)]
pub struct List {
    /// How many
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    /// From this date, time in UTC, or age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<u64>,
    /// Up to this one
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<u64>,
    #[arg(long, value_name = "NAME")]
    client: Option<String>,
    /// This folder, or one beneath it
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Such as denied or unknown
    #[arg(long, value_parser = status)]
    status: Option<Status>,
    /// Text in the command or the reason, in this case
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// Go on printing each row as it ends or asks; with --json, one object to a line
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    json: Json,
}

fn status(text: &str) -> std::result::Result<Status, serde::de::value::Error> {
    Status::deserialize(StrDeserializer::new(text))
}

fn time(text: &str) -> std::result::Result<u64, &'static str> {
    let exact = ["", " 00:00:00", ":00"]
        .iter()
        .find_map(|rest| humantime::parse_rfc3339_weak(&format!("{text}{rest}")).ok());
    let exact =
        exact.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).map(|since| since.as_millis() as u64);
    let ago =
        || options::seconds(text).ok().map(|seconds| now_ms().saturating_sub(seconds.saturating_mul(1000)));
    exact
        .or_else(ago)
        .ok_or("give a date (2027-01-31), a time in UTC (2027-01-31T14:00:00Z) or an age (2h, 90d)")
}

/// `verify` and `export` exit with 1 if the chain is broken.
pub fn perform(client: &Client, action: Action) -> Result<u8> {
    match action {
        Action::List(options) => list(client, options),
        Action::Show { id, json } => show(client.ask(&OperatorCall::LedgerShow { id })?, json),
        Action::Head => output::line(&client.ask::<String>(&OperatorCall::LedgerHead)?),
        Action::Key => output::line(&client.ask::<String>(&OperatorCall::LedgerKey)?),
        Action::Verify { file, key, head, json } => {
            let verification = match &file {
                Some(file) => verify_file(file, key, head)?,
                None => follow(
                    client,
                    &OperatorCall::LedgerVerify { head: head.map(|head| head.to_string()) },
                    "verifying",
                )?,
            };
            return report(&verification, file.is_none() || key.is_some() || head.is_some(), json);
        }
        Action::Export => {
            let verification: Verification = follow(client, &OperatorCall::LedgerExport, "exporting")?;
            if verification.fault.is_some() {
                output::say(&format!(
                    "the export is not whole, and is not signed: {}",
                    describe(&verification)
                ));
            }
            return Ok(u8::from(verification.fault.is_some()));
        }
        Action::Prune { before, json } => {
            let pruned: Value =
                follow(client, &OperatorCall::LedgerPrune { before_ms: before }, "verifying")?;
            match json.json {
                true => output::json(&pruned),
                false => output::line(&format!(
                    "pruned {} entries, up to entry {}",
                    pruned["entries"], pruned["through"]
                )),
            }
        }
    }
    .map(|()| 0)
}

/// Relays a long call's output and progress, and returns its reply.
fn follow<T: DeserializeOwned>(client: &Client, call: &OperatorCall, doing: &'static str) -> Result<T> {
    let (mut exchange, mut progress) = (client.operate(call)?, Progress::new(doing));
    loop {
        match exchange.receive()? {
            Received::Stdout(bytes) => output::write(rustix::stdio::stdout(), bytes)?,
            Received::Event(Event::Progress(done, total)) => progress.show(done, total),
            Received::Event(Event::Reply(reply)) => {
                return T::deserialize(reply).map_err(cannot("understand the supervisor"));
            }
            _ => {}
        }
    }
}

fn verify_file(path: &Path, key: Option<PublicKey>, head: Option<Head>) -> Result<Verification> {
    let verify = || {
        let (file, mut progress) = (File::open(path)?, Progress::new("verifying"));
        let size = file.metadata()?.len();
        execgate_ledger::verify_export(BufReader::with_capacity(1 << 20, file), key, head, |done| {
            progress.show(done, size)
        })
    };
    verify().map_err(cannot(format_args!("verify {}", path.display())))
}

fn report(verification: &Verification, is_key_known: bool, Json { json }: Json) -> Result<u8> {
    let (mut fields, is_sound) = (json!(verification), verification.fault.is_none());
    (fields["ok"], fields["key_known"]) = (is_sound.into(), is_key_known.into());
    if json { output::json(&fields) } else { output::line(&describe(verification)) }?;
    if is_sound && !is_key_known {
        let key = verification.key;
        output::say(&format!(
            "it is signed with the key that it names itself, {key}. Give --key to prove whose it is"
        ));
    }
    Ok(u8::from(!is_sound))
}

pub fn describe(Verification { entries, head, pruned, fault, .. }: &Verification) -> String {
    match fault {
        None if *pruned > 0 => format!("ok: {entries} entries, head {head}; pruned up to entry {pruned}"),
        None => format!("ok: {entries} entries, head {head}"),
        Some(fault) => format!("entry {} is bad: {}", fault.seq, fault.what),
    }
}

fn list(client: &Client, options: List) -> Result<()> {
    let List { limit, since: since_ms, until: until_ms, client: name, workspace, status, text, follow, json } =
        options;
    let workspace = workspace.as_deref().map(request::real_path).transpose()?;
    let filter = LedgerFilter { since_ms, until_ms, client: name, workspace, status, text };
    let ask = |after| client.ask::<Rows>(&OperatorCall::LedgerList { limit, filter: filter.clone(), after });
    let mut batch = ask(None)?;
    if !follow {
        return listings::list(
            batch.rows,
            json,
            ["ID", "TIME", "CLIENT", "CLASS", "STATUS", "EXIT", "DECIDED BY", "WHAT"],
            cells,
        );
    }
    loop {
        for row in batch.rows {
            if json.json { output::json(&row) } else { output::line(&cells(row).join("  ")) }?;
        }
        batch = ask(Some(batch.last)).map_err(|error| Error(format!("cannot follow the ledger: {error}")))?;
    }
}

fn cells(row: Value) -> [String; 8] {
    let kind = plain(&row["kind"]);
    let of_act = ["wording", "path", "sha256", "through"].map(|name| &row[&kind][name]);
    let what = [&row["command"], &row[&kind]["name"]]
        .into_iter()
        .chain(of_act)
        .chain([&row["reason"]])
        .find(|what| !what.is_null());
    let what = escape::start_of(&what.map(plain).unwrap_or_default(), COMMAND_WIDTH);
    let (status, what) = match (row["act"].is_null(), row["pruned"].is_null()) {
        (_, false) => ("status", format!("({kind}, pruned)")),
        _ if kind == "connection" => ("status", connection(&row)),
        (false, _) => ("act", format!("{kind} {what}")),
        _ => ("status", what),
    };
    let [id, time, client, class, status, exit, by] =
        ["id", "time", "client", "class", status, "exit_code", "decided_by"].map(|name| plain(&row[name]));
    [id, time, client, class, status, exit, by, what]
}

fn connection(row: &Value) -> String {
    let [request, host, port, sent, received] =
        ["request", "host", "port", "sent", "received"].map(|name| plain(&row[name]));
    let ends = if row["direction"] == "out" {
        format!("{request} → {host}:{port}")
    } else {
        format!("{host} → {request}:{port}")
    };
    if sent.is_empty() { ends } else { format!("{ends}, {sent} bytes out, {received} in") }
}

fn show(mut row: Value, Json { json }: Json) -> Result<()> {
    if json {
        return output::json(&row);
    }
    let [entries, _, stdout, stderr] = ["entries", "source", "stdout", "stderr"].map(|name| row[name].take());
    listings::fields(&row)?;
    for (name, text) in [("stdout", stdout), ("stderr", stderr)] {
        plain(&text).lines().try_for_each(|line| output::line(&format!("{name:11} │ {line}")))?;
    }
    let entries = entries.as_array().into_iter().flatten();
    output::table(
        ["ENTRY", "TIME", "KIND", "HASH"],
        entries.map(|entry| ["seq", "time", "kind", "hash"].map(|name| plain(&entry[name]))),
        "",
    )
}
