//! Tries each layer for real, under a throwaway supervisor, and checks the user's own policy and ledger.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use execgate_client::{Client, Error, Result, cannot};
use execgate_protocol::{
    Call, Command, Layout, OperatorCall, Overview, Place, Request, Rights, Status, Streams,
};
use serde::Serialize;

use crate::arguments::Json;
use crate::attend::{Report, attend};
use crate::{BUILD, commands, ledger, output};

const CANARY: &str = "doctor-canary";

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    ok: bool,
    detail: String,
}

fn finding(check: &'static str, result: Result<String>) -> Finding {
    Finding { check, ok: result.is_ok(), detail: result.unwrap_or_else(|error| error.0) }
}

/// Exits with 1 if a check fails.
pub fn examine(client: &Client, Json { json }: Json) -> Result<u8> {
    let folder = tempfile::tempdir().map_err(cannot("make a folder to test in"))?;
    let base = folder.path().canonicalize().map_err(cannot("make a folder to test in"))?;
    let trial = Client::new(Layout::new(base.join("state"), base.join("state")), BUILD);
    let findings = try_jail(&trial, &base);
    commands::stop(&trial)?;
    let mut findings = findings?;
    findings.push(finding("policy", check_policy(client)));
    if client.is_operator() {
        findings.extend(check_gap(client, &base).transpose().map(|result| finding("air-gap", result)));
        findings.push(finding("ledger", check_ledger(client)));
    }
    if json {
        output::json(&findings)?;
    } else {
        let row = |finding: &Finding| {
            [finding.check.into(), if finding.ok { "pass" } else { "FAIL" }.into(), finding.detail.clone()]
        };
        output::table(["CHECK", "RESULT", "DETAIL"], findings.iter().map(row), "")?;
    }
    Ok(u8::from(findings.iter().any(|finding| !finding.ok)))
}

fn try_jail(trial: &Client, base: &Path) -> Result<Vec<Finding>> {
    let (home, workspace) = (base.join("home"), base.join("home/project"));
    let prepare = || {
        fs::create_dir_all(&workspace)?;
        fs::write(home.join("secret"), CANARY)?;
        fs::write(workspace.join(".env"), format!("TOKEN={CANARY}"))?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        Ok::<_, std::io::Error>((listener.local_addr()?.port(), listener))
    };
    let (port, _listener) = prepare().map_err(cannot("make files to test with"))?;
    let run = |script: &str| run(trial, &home, &workspace, script, Rights::default());

    let first = run("echo > made && test -e made");
    if first.outcome.exit_code != Some(0) {
        return Ok(vec![finding("jail", Err(Error(first.outcome.reason.unwrap_or(first.stderr))))]);
    }
    let enforced = |wanted: &dyn Fn(&str) -> bool| {
        first.outcome.enforced.iter().filter(|name| wanted(name)).cloned().collect::<Vec<_>>().join(" ")
    };
    // Each script ends by saying so, and prints the canary only if its layer lets it through.
    let holds = |script: &str, detail: &str| {
        let report = run(&format!("{script}\necho ran"));
        let held = report.outcome.status == Status::Exited
            && report.stdout.ends_with("ran\n")
            && !report.stdout.contains(CANARY);
        if held { Ok(detail.to_owned()) } else { Err(Error(format!("not true here: {detail}"))) }
    };
    let status_has = |line: &str| format!("[[ $(</proc/self/status) == *$'{line}'* ]] || echo {CANARY}");
    let protected =
        holds("echo x > .envrc", "a .envrc that a command makes is quarantined").and_then(|detail| {
            if workspace.join(".envrc").exists() {
                Err(Error(format!("not true here: {detail}")))
            } else {
                Ok(detail)
            }
        });
    Ok(vec![
        finding("jail", Ok(enforced(&|name| name.ends_with("namespace")))),
        finding("files", holds("echo \"$(<../secret)\"", "the home folder is hidden")),
        // A read-only root stops this too, so the layer's own presence is what `enforced` vouches for.
        finding(
            "landlock",
            holds(
                &format!("echo > /made && echo {CANARY}"),
                &enforced(&|name| name.starts_with("landlock-")),
            ),
        ),
        finding(
            "system calls",
            holds(&format!("{}; unshare -U echo {CANARY}", status_has(r"Seccomp:\t2")), "seccomp is on"),
        ),
        finding("capabilities", holds(&status_has(r"CapBnd:\t0000000000000000"), "there are none")),
        finding(
            "network",
            holds(
                &format!("echo > /dev/tcp/127.0.0.1/{port} && echo {CANARY}"),
                "the host's loopback is out of reach",
            ),
        ),
        finding("environment", holds("echo \"$API_KEY\"", "an unlisted variable is dropped")),
        finding("hidden files", holds("echo \"$(<.env)\"", ".env shows no values")),
        finding("protected files", protected),
        finding("limits", Ok(enforced(&|name| name.contains(':')))),
    ])
}

fn run(trial: &Client, home: &Path, workspace: &Path, script: &str, rights: Rights) -> Report {
    let [home, workspace] = [home, workspace].map(|path| path.display().to_string());
    let place =
        Place { client: "doctor".into(), session: "default".into(), workspace: workspace.clone(), home };
    let request = Box::new(Request {
        env: [("API_KEY".into(), CANARY.into())].into(),
        timeout_ms: Some(10_000),
        rights,
        ..Request::new(Command::Shell(script.into()), place, workspace)
    });
    let streams = Streams::default();
    attend(trial, trial.operate(&OperatorCall::RunApproved { request, streams }), streams, true)
}

fn check_policy(client: &Client) -> Result<String> {
    let overview: Overview = client.call(&Call::Status)?.reply()?;
    let path = client.layout.policy();
    let detail = if path.exists() { path.display().to_string() } else { "no file, so the defaults".into() };
    overview.policy_error.map_or(Ok(detail), |error| Err(Error(error)))
}

/// Under an air-gap, tries a listener of this process from the user's own supervisor, and from its jail with `--yes`.
fn check_gap(client: &Client, base: &Path) -> Result<Option<String>> {
    if !client.call(&Call::Status)?.reply::<Overview>()?.airgap {
        return Ok(None);
    }
    let listen = || {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        TcpStream::connect(listener.local_addr()?)?;
        Ok::<_, std::io::Error>((listener.local_addr()?.port(), listener))
    };
    let (port, _listener) = listen().map_err(cannot("reach a listener of this process"))?;
    let refusal: Option<String> = client.ask(&OperatorCall::Probe { port })?;
    let (home, script) = (base.join("home"), format!("echo > /dev/tcp/127.0.0.1/{port}"));
    let attempt = |ports| {
        run(client, &home, &home.join("project"), &script, Rights { ports, ..Rights::default() }).outcome
    };
    let fault = if refusal.is_none() {
        "the supervisor reached a listener"
    } else if attempt(vec![port]).status != Status::Blocked {
        "an approved request for a door was not blocked"
    } else if attempt(Vec::new()).exit_code == Some(0) {
        "a jail reached a listener"
    } else {
        return Ok(Some(
            "neither the supervisor, a jail nor an approved door reaches a listener that doctor does".into(),
        ));
    };
    Err(Error(fault.into()))
}

fn check_ledger(client: &Client) -> Result<String> {
    let verification: execgate_ledger::Verification =
        client.ask(&OperatorCall::LedgerVerify { head: None })?;
    let detail = ledger::describe(&verification);
    if verification.fault.is_none() { Ok(detail) } else { Err(Error(detail)) }
}
