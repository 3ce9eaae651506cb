//! Runs a waiting request on a throwaway copy, so that its card can show what it does.

use std::cell::RefCell;
use std::rc::Rc;

use execgate_keeper::Reviewing;
use execgate_ledger::Kind;
use execgate_protocol::{Card, Kept, Preview, Rights, Status, Streams, Text};
use sandbox_profiles::{Error, Result};
use tokio::sync::Notify;

use crate::Supervisor;
use crate::admission::Case;
use crate::connection::Connection;
use crate::execution::Execution;

const TIME_MS: u64 = 60_000;
const OUTPUT: u64 = 2 << 10;
const BY: &str = "preview";

impl Supervisor {
    /// The preview is a request of its own in the ledger.
    pub async fn preview(self: &Rc<Self>, id: &str, operator: &Connection) -> Result<Card> {
        let held = self.waiting_card(id)?;
        if held.is_connection {
            return Err(Error(format!("card {id} is for a connection, and its command is running already")));
        }
        if held.case.is_reduced {
            return Err(Error("the reduced tier cannot make a copy to preview on".into()));
        }
        if let Some((_, reason)) = self.policy_objection(&held.case)? {
            return Err(Error(reason));
        }
        let mut case =
            Case { is_preview: true, has_standing_door: false, is_planned: false, ..Case::clone(&held.case) };
        let request = &mut case.request;
        (request.rights, request.key, request.background, request.terminal) =
            (Rights::default(), None, false, None);
        request.timeout_ms = Some(request.timeout_ms.unwrap_or(TIME_MS).min(TIME_MS));

        let (case, streams) = (Rc::new(case), Streams { merge: true, ..Streams::default() });
        let session = self.session(&case.key, &case.peer, &case.profile).await?;
        let ticket = self.record.open_request(Kind::Intent, &case, Some(BY))?;
        let start = async {
            self.record.sync().await?;
            case.check_pairing()?;
            Execution::start(self, case.clone(), ticket.clone(), session.clone(), BY, streams).await
        };
        let mut execution = start.await.inspect_err(|error| {
            self.conclude(
                &ticket,
                &case,
                case.outcome(&ticket.id, Status::Failed, Some(BY), Some(error.0.clone())),
            );
        })?;
        let stop = async {
            tokio::select! {
                reason = self.recalled(&case.peer) => reason,
                reason = operator.given_up() => reason,
            }
        };
        let log = RefCell::new(Kept::new(OUTPUT));
        let notice = execution.log_into(&log, &Notify::new(), stop).await;
        let outcome = execution.outcome(notice).await;
        let outcome = self.conclude_with(&ticket, &case, outcome, execution.output.take_kept());
        let diff = session.review(&Reviewing::Preview(execution.tag)).await?;

        let ending = match (outcome.status, outcome.exit_code) {
            (Status::Exited, Some(code)) => format!("exited with {code}"),
            (status, _) => format!("ended as {status}: {}", outcome.reason.unwrap_or_default()),
        };
        let ending =
            format!("On a throwaway copy, with no network, secret, input or extra right, it {ending}");
        let output = Text(log.borrow().to_bytes()).spelled().into_owned();
        held.preview.replace(Some(Preview { ending, output, diff }));
        self.changed.send_replace(());
        Ok(held.card_for_operator())
    }
}
