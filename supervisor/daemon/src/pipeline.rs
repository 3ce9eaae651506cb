//! The path of a request: identify, screen, gate, record intent, run, record outcome.

use std::rc::Rc;

use execgate_keeper::{Answer, Question};
use execgate_ledger::Kind;
use execgate_protocol::{Checked, Class, Outcome, Request, Status, Streams};
use execgate_screen::apply_rules;
use sandbox_profiles::{Error, Result};

use crate::Supervisor;
use crate::admission::{Case, mode_for};
use crate::connection::Connection;
use crate::decision::{Decision, Grounds};
use crate::execution::Execution;
use crate::gate::{Held, Waited};
use crate::record::Ticket;
use crate::screening::texts;
use crate::server::Peer;
use crate::sessions::{Lease, Session};

/// How much of each text of a refused request is recorded.
const MAX_REFUSED: usize = 1024;
const MAX_WORDS_REFUSED: usize = 12;

impl Supervisor {
    /// Follows a request, and records it even if it fails before it has a verdict.
    pub async fn take(
        self: &Rc<Self>,
        request: Request,
        streams: Streams,
        yes: bool,
        client: &Connection,
        peer: &Peer,
    ) -> Result<Outcome> {
        let start = |text: &[u8]| String::from_utf8_lossy(&text[..text.len().min(MAX_REFUSED)]).into_owned();
        let words: Vec<_> =
            request.command.texts().take(MAX_WORDS_REFUSED).map(|text| start(&text.0)).collect();
        let [name, workspace] =
            [peer.client(&request.place.client), &request.place.workspace].map(|text| start(text.as_bytes()));
        self.run(request, streams, yes, client, peer).await.inspect_err(|error| {
            self.record.refusal(serde_json::json!({
                "uid": peer.uid, "client": name, "workspace": workspace, "command": words.join(" "),
                "status": Status::Failed, "reason": start(error.0.as_bytes()),
            }))
        })
    }

    async fn run(
        self: &Rc<Self>,
        request: Request,
        streams: Streams,
        yes: bool,
        client: &Connection,
        peer: &Peer,
    ) -> Result<Outcome> {
        let policy = self.policy()?;
        let mut case = Case { has_stdin: streams.stdin, ..self.admit(request, peer, &policy)? };
        case.complete_environment(client).await?;
        let _turn = self.turn_of_key(&case, client).await?;
        if let Some(first) = self.first_with_key(&case).await? {
            return self.resume(first, streams, client, peer).await;
        }
        peer.pairing.iter().try_for_each(|pairing| pairing.spend())?;
        let session = self.session(&case.key, peer, &case.profile).await?;
        self.screen(&mut case, &session, !yes).await?;
        let decided_by = match self.decide(&mut case, &session, yes).await? {
            Decision::Run(by) => by,
            Decision::Block(by, reason) => {
                let ticket = self.record.open_request(Kind::Request, &case, None)?;
                return Ok(self.conclude(
                    &ticket,
                    &case,
                    case.outcome(&ticket.id, Status::Blocked, Some(by), Some(reason)),
                ));
            }
            Decision::Ask => {
                let held = self.hold(case, session, &policy)?;
                return self.await_answer(held, streams, client).await;
            }
        };
        let ticket = self.record.open_request(Kind::Intent, &case, Some(decided_by))?;
        Ok(self.execute(Rc::new(case), ticket, session, decided_by, streams, client).await)
    }

    pub async fn check(self: &Rc<Self>, request: Request, peer: &Peer) -> Result<Checked> {
        let mut case = self.admit(request, peer, &*self.policy()?)?;
        let session = self.session(&case.key, peer, &case.profile).await?;
        self.screen(&mut case, &session, true).await?;
        let decision = match self.decide(&mut case, &session, false).await? {
            Decision::Run(_) => "runs",
            Decision::Ask => "asks",
            Decision::Block(..) => "blocked",
        };
        let because = texts(case.verdict.parts.iter().filter(|part| part.class != Class::Read));
        Ok(Checked {
            class: case.class(),
            labels: case.verdict.labels(),
            findings: case.verdict.findings(),
            because,
            decision: decision.into(),
        })
    }

    async fn decide(&self, case: &mut Case, session: &Session, yes: bool) -> Result<Decision> {
        let families = self.grants.families(&case.key);
        match self.objection_of_the_gap(case).unwrap_or_else(|| grounds(case, &families).decide()) {
            Decision::Ask if yes => Ok(Decision::Run("yes")),
            Decision::Ask => {
                case.digests = digests(case, session).await?;
                let is_granted = grounds(case, &families).admits_exact_grant() && self.grants.has_exact(case);
                Ok(if is_granted { Decision::Run("grant") } else { Decision::Ask })
            }
            decided => Ok(decided),
        }
    }

    pub async fn await_answer(
        self: &Rc<Self>,
        held: Rc<Held>,
        streams: Streams,
        client: &Connection,
    ) -> Result<Outcome> {
        if let Waited::Over(outcome) = self.wait_at_gate(&held, streams.wait_ms, client).await? {
            return Ok(outcome);
        }
        let (case, ticket) = (held.case.clone(), held.ticket.clone());
        let launch = async {
            // First, so that the keeper is never handed a profile that the policy has replaced.
            if let Some(objection) = self.policy_objection(&case)? {
                return Ok(Err(objection));
            }
            let session = self.session(&case.key, &case.peer, &case.profile).await?;
            if let Some(name) = changed_file(&case, &session).await? {
                return Ok(Err(("screen", format!("{name} has changed since the card was made. Ask again"))));
            }
            self.record.add(Kind::Intent, &ticket, &serde_json::json!({ "decided_by": "operator" }))?;
            Ok::<_, Error>(Ok(session))
        };
        let refused = match launch.await {
            Ok(Ok(session)) => {
                return Ok(self.execute(case, ticket, session, "operator", streams, client).await);
            }
            Ok(Err((by, reason))) => case.outcome(&ticket.id, Status::Blocked, Some(by), Some(reason)),
            Err(error) => case.outcome(&ticket.id, Status::Failed, Some("operator"), Some(error.0)),
        };
        Ok(self.conclude(&ticket, &case, refused))
    }

    /// Why the policy as it is now does not let an approval stand, if it does not.
    pub fn policy_objection(&self, case: &Case) -> Result<Option<(&'static str, String)>> {
        let policy = self.policy()?;
        let mut verdict = case.screened.clone();
        apply_rules(&mut verdict, &policy.rules, &case.script().source);
        let mode = mode_for(case.request.mode, &case.peer, &policy)
            .or_else(|_| mode_for(None, &case.peer, &policy))?;
        let decide = || (Grounds { mode, verdict: &verdict, ..grounds(case, &[]) }).decide();
        if let Decision::Block(by, reason) = self.objection_of_the_gap(case).unwrap_or_else(decide) {
            return Ok(Some((by, reason)));
        }
        let is_same_profile = policy.is_reduced == case.is_reduced
            && policy
                .profile(case.request.profile.as_deref())
                .is_ok_and(|(_, profile)| *profile == case.profile);
        Ok((!is_same_profile)
            .then(|| ("rule", "the profile has changed since the card was made. Ask again".into())))
    }

    /// Runs a request whose intent has been written, and records how it ended.
    async fn execute(
        self: &Rc<Self>,
        case: Rc<Case>,
        ticket: Ticket,
        session: Lease,
        by: &'static str,
        streams: Streams,
        client: &Connection,
    ) -> Outcome {
        let start = async {
            // A plain read changes nothing, so it need not wait for the disk.
            if case.class() != Class::Read {
                self.record.sync().await?;
            }
            case.check_pairing()?;
            self.reviews.note(&case)?;
            Execution::start(self, case.clone(), ticket.clone(), session, by, streams).await
        };
        let mut execution = match start.await {
            Ok(execution) => execution,
            Err(error) => {
                return self.conclude(
                    &ticket,
                    &case,
                    case.outcome(&ticket.id, Status::Failed, Some(by), Some(error.0)),
                );
            }
        };
        if case.request.background {
            return self.start_job(execution);
        }
        let outcome = execution.relay(client, self.recalled(&case.peer)).await;
        let outcome = self.conclude_with(&ticket, &case, outcome, execution.output.take_kept());
        if execution.has_processes {
            self.keep_job(execution, &outcome);
        }
        outcome
    }

    pub fn conclude(&self, ticket: &Ticket, case: &Case, outcome: Outcome) -> Outcome {
        self.conclude_with(ticket, case, outcome, Vec::new())
    }

    /// Records an outcome with its kept output. If that fails it is tried again, and the caller still learns it.
    pub fn conclude_with(
        &self,
        ticket: &Ticket,
        case: &Case,
        mut outcome: Outcome,
        output: Vec<u8>,
    ) -> Outcome {
        if let Err(error) = self.record.close_request(ticket, case, &outcome, output) {
            tracing::error!(ticket.id, "{error}");
            outcome.hints.push(execgate_protocol::Hint::new(
                "ledger",
                format!("The outcome is not recorded yet: {error}"),
            ));
        }
        self.changed.send_replace(());
        outcome
    }
}

pub fn grounds<'a>(case: &'a Case, families: &'a [String]) -> Grounds<'a> {
    Grounds {
        mode: case.mode,
        verdict: &case.verdict,
        asks_for_rights: !case.request.rights.is_empty(),
        families,
    }
}

async fn digests(case: &Case, session: &Session) -> Result<Vec<String>> {
    let files = [&case.request.cwd].into_iter().chain(&case.verdict.script_files).cloned().collect();
    match session.ask(Question::Digests { files, setup: case.setup() }).await? {
        Answer::Digests(digests) => Ok(digests),
        other => Err(Error(format!("the keeper answered {other:?}"))),
    }
}

/// The folder or script file that is no longer what the card was made from.
async fn changed_file<'a>(case: &'a Case, session: &Session) -> Result<Option<&'a String>> {
    let names = [&case.request.cwd].into_iter().chain(&case.verdict.script_files);
    let now = digests(case, session).await?;
    Ok(names.zip(now.iter().zip(&case.digests)).find(|(_, (now, then))| now != then).map(|(name, _)| name))
}
