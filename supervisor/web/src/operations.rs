//! All that a browser can ask for. Nothing here takes a command, makes a token or touches a secret.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use execgate_client::{Error, Result, request};
use execgate_protocol::{
    Always, Call, Detail, Diff, LedgerFilter, OperatorCall, Place, Rows, Settled, Settlement, Text,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Console;
use crate::shown::{self, Key};

/// A wait for the board ends after this long, before a browser would give it up.
const LONGEST_WAIT: Duration = Duration::from_secs(25);
const MOST_ROWS: usize = 5000;
/// How far back the ledger is read for the names of workspaces.
const RECENT_ROWS: usize = 1000;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub enum Operation {
    /// Answers once the version is another than `seen`.
    Board {
        seen: u64,
    },
    Card {
        id: String,
    },
    Preview {
        id: String,
    },
    Approve {
        id: String,
        always: Option<Always>,
    },
    Deny {
        id: String,
        reason: Option<String>,
    },
    /// The totals and the token, which do not count as shown.
    Glance {
        review: String,
    },
    Diff {
        review: String,
        unfold: bool,
    },
    /// With no paths, all of it.
    Apply {
        review: String,
        token: String,
        paths: Vec<Key>,
        protected: bool,
    },
    Discard {
        review: String,
        token: String,
        paths: Vec<Key>,
    },
    Undo {
        review: String,
    },
    Jobs,
    JobOutput {
        id: String,
    },
    Kill {
        id: String,
    },
    Grants,
    Revoke {
        id: String,
    },
    Clients,
    Unpair {
        name: String,
    },
    Workspaces,
    Quarantine {
        workspace: Key,
    },
    Release {
        workspace: Key,
        id: String,
    },
    Ledger {
        limit: usize,
        filter: LedgerFilter,
    },
    LedgerRow {
        id: String,
    },
    Verify,
}

fn texts(keys: Vec<Key>) -> Vec<Text> {
    keys.into_iter().map(|key| Text(key.0)).collect()
}

fn place(workspace: &Key) -> Result<Place> {
    Ok(request::locate(Some(OsStr::from_bytes(&workspace.0).as_ref()), "web", "default")?.0)
}

impl Console {
    /// Every text in the answer is escaped.
    pub(crate) async fn carry_out(&self, operation: Operation) -> Result<Value> {
        let link = &self.link;
        let relay = async |call| link.ask(call).await.map(shown::spelled);
        match operation {
            Operation::Board { seen } => {
                let mut news = self.news.subscribe();
                let _ = tokio::time::timeout(LONGEST_WAIT, news.wait_for(|news| news.version != seen)).await;
                Ok(shown::spelled(json!(*news.borrow())))
            }
            Operation::Card { id } => link.ask(OperatorCall::Card { id }).await.map(shown::card),
            Operation::Preview { id } => link.ask(OperatorCall::Preview { id }).await.map(shown::card),
            Operation::Approve { id, always } => relay(OperatorCall::Approve { id, always }).await,
            Operation::Deny { id, reason } => relay(OperatorCall::Deny { id, reason }).await,
            Operation::Glance { review } => Ok(shown::glance(&self.glance(review).await?)),
            Operation::Diff { review, unfold } => {
                let detail = Detail { patch: true, all: unfold, ..Detail::default() };
                link.ask(OperatorCall::Diff { review, detail }).await.map(shown::diff)
            }
            Operation::Apply { review, token, paths, protected } => {
                self.settle(review, Settlement::Apply { paths: texts(paths), token: Some(token), protected })
                    .await
            }
            Operation::Discard { review, token, paths } => {
                if self.glance(review.clone()).await?.token != token {
                    return Err(Error("what is held has changed since it was shown. Look again".into()));
                }
                self.settle(review, Settlement::Discard { paths: texts(paths) }).await
            }
            Operation::Undo { review } => self.settle(review, Settlement::Undo).await,
            Operation::Jobs => relay(OperatorCall::Call(Call::Jobs { all: true })).await,
            Operation::JobOutput { id } => {
                let log = Text(link.read(OperatorCall::Call(Call::JobLogs { id })).await?);
                Ok(shown::lines(&log.spelled()))
            }
            Operation::Kill { id } => relay(OperatorCall::Call(Call::JobKill { id })).await,
            Operation::Grants => relay(OperatorCall::Grants).await,
            Operation::Revoke { id } => relay(OperatorCall::Revoke { id }).await,
            Operation::Clients => relay(OperatorCall::Clients).await,
            Operation::Unpair { name } => relay(OperatorCall::Unpair { name }).await,
            Operation::Workspaces => self.workspaces().await,
            Operation::Quarantine { workspace } => {
                relay(OperatorCall::Quarantine { place: place(&workspace)? }).await
            }
            Operation::Release { workspace, id } => {
                relay(OperatorCall::Release { place: place(&workspace)?, id }).await
            }
            Operation::Ledger { limit, filter } => {
                Ok(self.rows(limit.min(MOST_ROWS), filter).await?.map(shown::ledger_line).collect())
            }
            Operation::LedgerRow { id } => {
                link.ask(OperatorCall::LedgerShow { id }).await.map(shown::ledger_row)
            }
            Operation::Verify => relay(OperatorCall::LedgerVerify { head: None }).await,
        }
    }

    async fn glance(&self, review: String) -> Result<Diff> {
        self.link
            .ask(OperatorCall::Diff { review, detail: Detail { is_glance: true, ..Detail::default() } })
            .await
    }

    async fn settle(&self, review: String, settlement: Settlement) -> Result<Value> {
        let settled: Settled = self.link.ask(OperatorCall::Settle { review, settlement }).await?;
        Ok(json!({ "count": settled.count }))
    }

    /// Newest first.
    async fn rows(&self, limit: usize, filter: LedgerFilter) -> Result<impl Iterator<Item = Value>> {
        let Rows { rows, .. } =
            self.link.ask(OperatorCall::LedgerList { limit, filter, after: None }).await?;
        Ok(rows.into_iter().rev())
    }

    /// Those of recent requests, the latest first.
    async fn workspaces(&self) -> Result<Value> {
        let mut seen = std::collections::HashSet::new();
        let rows = self.rows(RECENT_ROWS, LedgerFilter::default()).await?;
        let folders = rows.filter_map(|row| row["workspace"].as_str().map(String::from));
        Ok(folders
            .filter(|folder| seen.insert(folder.clone()))
            .map(|folder| shown::workspace(&folder))
            .collect())
    }
}
