//! What each call does. Only `server.rs` decides which of them a socket takes.

use std::rc::Rc;
use std::time::Duration;

use execgate_keeper::Question;
use execgate_ledger::Kind;
use execgate_protocol::frame;
use execgate_protocol::{
    Board, Call, Event, Filtering, LOOKUP_VARIABLES, OperatorCall, Outcome, Overview, Status, Welcome,
};
use sandbox_profiles::{Error, Result, Step, environment};
use serde::Serialize;
use serde_json::json;

use crate::connection::Connection;
use crate::server::Peer;
use crate::{Supervisor, output, policy_file};

/// The console is redrawn at most this often.
const BOARD_PACE: Duration = Duration::from_millis(30);

fn reply(value: impl Serialize) -> Result<Event> {
    serde_json::to_value(value).map(Event::Reply).step("encode the reply")
}

fn done(outcome: Result<Outcome>) -> Result<Event> {
    Ok(Event::Done(Box::new(outcome.unwrap_or_else(|error| Outcome::new(Status::Failed, Some(error.0))))))
}

impl Supervisor {
    pub async fn answer(
        self: &Rc<Self>,
        call: OperatorCall,
        client: &Connection,
        peer: &Peer,
    ) -> Result<Event> {
        match call {
            OperatorCall::Call(call) => self.answer_anyone(call, client, peer).await,
            OperatorCall::RunApproved { request, streams } => {
                done(self.take(*request, streams, true, client, peer).await)
            }
            OperatorCall::Pending => {
                reply(self.gate.waiting().iter().map(|held| held.card_for_operator()).collect::<Vec<_>>())
            }
            OperatorCall::Card { id } => reply(self.waiting_card(&id)?.card_for_operator()),
            OperatorCall::Preview { id } => reply(self.preview(&id, client).await?),
            OperatorCall::Reviews => reply(self.reviews.list()),
            OperatorCall::Diff { review, detail } => reply(self.diff(&review, detail).await?),
            OperatorCall::Settle { review, settlement } => {
                reply(self.settle(&review, settlement, peer).await?)
            }
            OperatorCall::Approve { id, always } => reply(self.approve(&id, always, peer)?),
            OperatorCall::Deny { id, reason } => reply(self.deny(&id, reason, peer)?),
            OperatorCall::Publish { id, port, inner_port } => {
                if self
                    .jobs
                    .find(&id, peer)?
                    .processes
                    .borrow()
                    .as_ref()
                    .is_some_and(|(case, ..)| case.is_reduced)
                {
                    return Err(Error(
                        "the reduced tier cannot publish a port, as its jobs have none".into(),
                    ));
                }
                reply(self.publish(&id, port, inner_port, peer).await?)
            }
            OperatorCall::Probe { port } => reply(self.probe(port)?),
            OperatorCall::Grants => reply(self.grants.list()),
            OperatorCall::Revoke { id } => reply(
                self.grants.revoke(&id, |grant| self.record.act(Kind::Grant, "revoked", peer.uid, grant))?,
            ),
            OperatorCall::Pair { name, ceiling, replace } => {
                reply(self.pair(name, ceiling, replace, peer).await?)
            }
            OperatorCall::Clients => reply(self.clients.list()),
            OperatorCall::Unpair { name } => reply(self.unpair(&name, peer).await?),
            OperatorCall::Quarantine { place } => {
                let passages = self.passages.list(&place.workspace);
                reply(
                    [self.ask_about_quarantine(place, || Question::Quarantine, peer).await?, passages]
                        .concat(),
                )
            }
            OperatorCall::Release { place, id } => {
                let items = match self.passages.release(&place.workspace, &id)? {
                    Some(passage) => vec![passage],
                    None => self.ask_about_quarantine(place, || Question::Release(id.clone()), peer).await?,
                };
                items
                    .iter()
                    .try_for_each(|item| self.record.act(Kind::Quarantine, "released", peer.uid, item))?;
                reply(items)
            }
            OperatorCall::SecretSet { name, value, hosts } => {
                reply(self.set_secret(name, value, hosts, peer)?)
            }
            OperatorCall::Secrets => reply(self.secrets.list()),
            OperatorCall::SecretRemove { name } => reply(self.remove_secret(&name, peer)?),
            OperatorCall::LedgerList { limit, filter, after } => {
                reply(self.list_ledger(limit, filter, after, client).await?)
            }
            OperatorCall::LedgerShow { id } => reply(self.show_ledger(id).await?),
            OperatorCall::LedgerVerify { head } => reply(self.verify_ledger(head, client).await?),
            OperatorCall::LedgerExport => reply(self.export_ledger(client, peer).await?),
            OperatorCall::LedgerHead => reply(self.record.head().await?.to_string()),
            OperatorCall::LedgerKey => reply(self.keys.public()),
            OperatorCall::LedgerPrune { before_ms } => {
                reply(self.prune_ledger(before_ms, client, peer).await?)
            }
            OperatorCall::Watch => self.watch(client).await,
        }
    }

    async fn answer_anyone(self: &Rc<Self>, call: Call, client: &Connection, peer: &Peer) -> Result<Event> {
        match call {
            Call::Hello => {
                // A client that says hello goes on to ask for filtered output.
                tokio::task::spawn_blocking(execgate_filter::warm_up);
                reply(Welcome {
                    version: env!("CARGO_PKG_VERSION").into(),
                    variables: environment::default_names()
                        .chain(LOOKUP_VARIABLES)
                        .map(String::from)
                        .collect(),
                    client: peer.pairing.as_ref().map(|pairing| pairing.info.clone()),
                    is_in_review: self
                        .policy()
                        .and_then(|policy| crate::admission::mode_for(None, peer, &policy))
                        .is_ok_and(|mode| mode == execgate_protocol::Mode::Review),
                })
            }
            Call::Status | Call::Profiles | Call::Profile { .. } if peer.pairing.is_some() => {
                Err(Error("a token shows only its own client's requests".into()))
            }
            Call::Run { request, streams } => done(self.take(*request, streams, false, client, peer).await),
            Call::Attach { id, client: name, streams } => {
                done(self.attach(&id, &name, streams, client, peer).await)
            }
            Call::Check { request } => reply(self.check(*request, peer).await?),
            Call::Jobs { all } => reply(self.jobs.list(peer, all)),
            Call::JobKill { id } => reply(self.jobs.find(&id, peer)?.kill().await),
            Call::JobLogs { id } => {
                let mut log = self.jobs.find(&id, peer)?.log.borrow().to_bytes();
                // The operator may have started it, unfiltered, under this client's name.
                if peer.pairing.is_some()
                    && let Some(settings) = output::settings(Filtering::Binary, peer, &*self.policy()?)
                {
                    log = execgate_filter::filter_all(&self.secrets.finder(), settings, &log);
                }
                client.queue_with(frame::Kind::Stdout, |body| body.extend(log));
                reply(())
            }
            Call::Profiles => {
                let policy = self.policy()?;
                let row = |name: &String| json!({ "name": name, "default": *name == policy.default_profile });
                reply(policy.profiles.keys().map(row).collect::<Vec<_>>())
            }
            Call::Profile { name } => {
                let policy = self.policy()?;
                let profile = policy.profile(name.as_deref())?.1;
                let whole = sandbox_profiles::Profile { env: profile.variables(), ..(**profile).clone() };
                reply(
                    json!({ "profile": whole, "toml": toml::to_string_pretty(&whole).step("write the profile")? }),
                )
            }
            Call::Status => {
                let policy = self.policy();
                let complaint = self.policy.complaint().map(|complaint| {
                    if peer.is_operator { complaint } else { policy_file::for_callers(policy.is_ok()) }
                });
                reply(Overview {
                    pid: std::process::id(),
                    version: format!("{} ({})", env!("CARGO_PKG_VERSION"), self.build),
                    system: self.service.is_some(),
                    reduced: policy.as_ref().is_ok_and(|policy| policy.is_reduced),
                    uptime_secs: self.started.elapsed().as_secs(),
                    mode: policy.as_ref().ok().map(|policy| policy.mode),
                    policy_error: complaint.or(policy.err()).map(|error| error.0),
                    airgap: self.network.is_gapped(),
                    sessions: self.sessions.count(peer),
                    pending: self
                        .gate
                        .waiting()
                        .iter()
                        .filter(|held| peer.sees(held.card.uid, &held.card.client))
                        .count(),
                    jobs: self.jobs.list(peer, false).len(),
                })
            }
        }
    }

    async fn watch(&self, client: &Connection) -> Result<Event> {
        let mut changes = self.changed.subscribe();
        let show = async {
            loop {
                let board = Board {
                    waiting: self.gate.queue(),
                    jobs: self.jobs.running(),
                    reviews: self.reviews.list(),
                    recent: self.record.recent(),
                };
                if client.send(&Event::Board(board)).await.is_err() {
                    return;
                }
                tokio::time::sleep(BOARD_PACE).await;
                let _ = changes.changed().await;
            }
        };
        tokio::select! {
            () = show => {}
            _ = client.given_up() => {}
            () = self.stopped() => {}
        }
        reply(())
    }
}
