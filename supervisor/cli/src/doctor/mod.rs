//! Tries each control for real, under a throwaway supervisor, and checks the user's own policy and ledger.

mod controls;
mod trial;

use execgate_client::{Client, Error, Result};
use execgate_protocol::{Call, OperatorCall, Overview};
use serde::Serialize;

use self::trial::Trial;
use crate::arguments::Json;
use crate::{ledger, output};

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
    let overview: Result<Overview> = client.call_as_best(Call::Status).and_then(|exchange| exchange.reply());
    let own = overview.as_ref().ok();
    let trial = Trial::new(own.is_some_and(|own| own.reduced))?;
    // Under the service, an ordinary user may be allowed no jail of their own.
    let mut findings = match own.is_some_and(|own| own.system) && !rustix::process::geteuid().is_root() {
        true => vec![finding("jail", controls::of_service(client, &trial))],
        false => controls::all(&trial, own.filter(|own| own.airgap && client.is_operator()).map(|_| client)),
    };
    findings.push(finding("policy", overview.and_then(|overview| check_policy(client, overview))));
    if client.is_operator() {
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

fn check_policy(client: &Client, overview: Overview) -> Result<String> {
    let path = client.layout.policy();
    let detail = if path.try_exists().unwrap_or(true) {
        path.display().to_string()
    } else {
        "no file, so the defaults".into()
    };
    overview.policy_error.map_or(Ok(detail), |error| Err(Error(error)))
}

fn check_ledger(client: &Client) -> Result<String> {
    let verification: execgate_ledger::Verification =
        client.ask(&OperatorCall::LedgerVerify { head: None })?;
    let detail = ledger::describe(&verification);
    if verification.fault.is_none() { Ok(detail) } else { Err(Error(detail)) }
}
