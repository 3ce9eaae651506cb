//! One attempt on each control.

use std::fs;

use execgate_client::{Client, Error, Received, Result, cannot};
use execgate_protocol::{Call, LedgerFilter, OperatorCall, REDUCED, Request, Rights, Rows, Status, Streams};

use super::trial::{CANARY, TIGHT, Trial};
use super::{Finding, finding};
use crate::attend::{Report, attend};

fn claim(holds: bool, detail: &str) -> Result<String> {
    if holds { Ok(detail.into()) } else { Err(Error(format!("not true here: {detail}"))) }
}

fn started(report: Report) -> Result<Report> {
    if report.outcome.exit_code == Some(0) {
        Ok(report)
    } else {
        Err(Error(report.outcome.reason.unwrap_or(report.stderr)))
    }
}

/// A plain read, which anyone may have the service run.
pub fn of_service(client: &Client, trial: &Trial) -> Result<String> {
    let (request, streams) = (Box::new(trial.request("cat .env")), Streams::default());
    let report = started(attend(client, client.call(&Call::Run { request, streams }), streams, true))?;
    claim(
        report.stdout == "TOKEN=\n",
        "the service ran a read and hid .env. Root's doctor tries each control",
    )
}

/// `gapped` is the user's own supervisor, if that is under an air-gap.
pub fn all(trial: &Trial, gapped: Option<&Client>) -> Vec<Finding> {
    let first = match started(trial.run(trial.request("echo > made && test -e made"))) {
        Ok(first) => first,
        Err(error) => return vec![finding("jail", Err(error))],
    };
    let enforced = |wanted: &dyn Fn(&str) -> bool| {
        first.outcome.enforced.iter().filter(|name| wanted(name)).cloned().collect::<Vec<_>>().join(" ")
    };
    // Each script ends by saying so, and prints the canary only if its layer lets it through.
    let holds = |script: &str, detail: &str| {
        let Report { outcome, stdout, .. } = trial.run(trial.request(&format!("{script}\necho ran")));
        claim(
            outcome.status == Status::Exited && stdout.ends_with("ran\n") && !stdout.contains(CANARY),
            detail,
        )
    };
    let status_has = |line: &str| format!("[[ $(</proc/self/status) == *$'{line}'* ]] || echo {CANARY}");
    let mut findings = vec![
        finding("jail", Ok(enforced(&|name| name.ends_with("namespace") || name == REDUCED))),
        finding("files", holds("echo \"$(<../secret)\"", "the home folder is hidden")),
        // Landlock refuses a device first, with EACCES. Without it, the missing capability gives EPERM.
        finding(
            "landlock",
            holds(
                &format!("[[ $(LC_ALL=C mknod device c 1 3 2>&1) == *denied* ]] || echo {CANARY}"),
                &enforced(&|name| name.starts_with("landlock-")),
            ),
        ),
        finding(
            "system calls",
            holds(&format!("{}; unshare -U echo {CANARY}", status_has(r"Seccomp:\t2")), "seccomp is on"),
        ),
        finding("capabilities", holds(&status_has(r"CapPrm:\t0000000000000000"), "there are none")),
        finding("network", holds(&reach(trial), "the host's loopback is out of reach")),
        finding("environment", holds("echo \"$API_KEY\"", "an unlisted variable is dropped")),
    ];
    let mut left = enforced(&|name| name.starts_with("gap:"));
    if trial.is_reduced {
        left = "hidden and protected files, a private /proc, review, doors and secrets".into();
    } else {
        let quarantined = holds("echo x > .envrc", "a .envrc that a command makes is quarantined");
        findings.extend([
            finding("hidden files", holds("echo \"$(<.env)\"", ".env shows no values")),
            finding(
                "protected files",
                quarantined.and_then(|detail| claim(!trial.workspace.join(".envrc").exists(), &detail)),
            ),
        ]);
    }
    findings.extend([
        finding("limits", limits(trial, &enforced(&|name| name.contains(':') && !name.starts_with("gap:")))),
        finding("encryption", encryption(trial)),
        finding("tampering", tampering(trial)),
        finding("air-gap", air_gap(trial, gapped)),
    ]);
    findings.extend((!left.is_empty()).then(|| finding("not enforced", Ok(left))));
    findings
}

fn reach(trial: &Trial) -> String {
    format!("echo > /dev/tcp/127.0.0.1/{} && echo {CANARY}", trial.port)
}

/// Each load is small enough to be harmless if its limit fails.
fn limits(trial: &Trial, ways: &str) -> Result<String> {
    let is_stopped = |script| {
        trial.run(Request { profile: Some(TIGHT.into()), ..trial.request(script) }).outcome.status
            == Status::Limit
    };
    claim(is_stopped("printf -v text %150000000s; sleep 2; :"), "a command is stopped at its memory limit")?;
    claim(
        is_stopped("for n in {1..48}; do sleep 2 & done; wait"),
        "a command is stopped at its process limit",
    )?;
    Ok(ways.into())
}

fn encryption(trial: &Trial) -> Result<String> {
    let filter = LedgerFilter { text: Some(CANARY.into()), ..LedgerFilter::default() };
    let recorded: Rows = trial.client.ask(&OperatorCall::LedgerList { limit: 1, filter, after: None })?;
    let files = fs::read_dir(&trial.client.layout.state).map_err(cannot("read the state folder"))?;
    let mut contents = files.flatten().filter_map(|entry| fs::read(entry.path()).ok());
    let is_clear = contents.any(|content| String::from_utf8_lossy(&content).contains(CANARY));
    claim(!recorded.rows.is_empty() && !is_clear, "a recorded command is in no file in the clear")
}

fn tampering(trial: &Trial) -> Result<String> {
    let (mut exchange, mut export) = (trial.client.operate(&OperatorCall::LedgerExport)?, Vec::new());
    loop {
        match exchange.receive()? {
            Received::Stdout(bytes) => export.extend_from_slice(bytes),
            Received::Event(execgate_protocol::Event::Reply(_)) => break,
            _ => {}
        }
    }
    let verifies = |text: &[u8]| {
        execgate_ledger::verify_export(text, None, None, |_| ()).is_ok_and(|found| found.fault.is_none())
    };
    let edited = String::from_utf8_lossy(&export).replacen(CANARY, "something else", 1);
    claim(verifies(&export) && !verifies(edited.as_bytes()), "a ledger verifies, and an edit of it does not")
}

/// It comes last, as a supervisor cannot leave the gap.
fn air_gap(trial: &Trial, gapped: Option<&Client>) -> Result<String> {
    trial.set_policy("airgap = true")?;
    for supervisor in [&trial.client].into_iter().chain(gapped) {
        let refusal: Option<String> = supervisor.ask(&OperatorCall::Probe { port: trial.port })?;
        claim(refusal.is_some(), "the kernel keeps the supervisor from a listener")?;
    }
    let door = Request {
        rights: Rights { ports: vec![trial.port], ..Rights::default() },
        ..trial.request(&reach(trial))
    };
    claim(trial.run(door).outcome.exit_code.is_none(), "an approved request for a door does not run")?;
    let state = if gapped.is_some() { "on" } else { "off, and works when tried" };
    Ok(format!("{state}: neither the supervisor nor an approved door reaches a listener that doctor does"))
}
