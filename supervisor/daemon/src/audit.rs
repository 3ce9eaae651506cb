//! The operator's calls on the ledger. Each reads on a thread of its own, so that a long one holds up no request.

use std::os::unix::net::UnixDatagram;
use std::rc::Rc;
use std::time::{Duration, Instant};

use execgate_filter::{Settings, filter_all};
use execgate_ledger::{Head, Kind, Reader, Verification};
use execgate_protocol::{Event, LedgerFilter, Rows, frame};
use sandbox_profiles::{Error, Result, Step};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::connection::Connection;
use crate::record::failure;
use crate::server::Peer;
use crate::{Supervisor, history};

const PROGRESS_PACE: Duration = Duration::from_millis(100);
const SYSLOG_PACE: Duration = Duration::from_secs(60);
/// The facility `authpriv`, at the level `info`.
const SYSLOG_PRIORITY: u8 = 86;

/// A piece of output, with the entries so far and in all.
type Pieces = mpsc::Sender<(Vec<u8>, u64, u64)>;

impl Supervisor {
    pub async fn read_ledger<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (path, keys) = (self.layout.ledger(), self.keys.clone());
        let work = move || query(&Reader::open(&path, keys).step("read the ledger")?);
        tokio::task::spawn_blocking(work).await.step("read the ledger")?
    }

    /// Passes on what `query` sends. Its channel closes if the client goes, or the supervisor stops.
    async fn stream<T: Send + 'static>(
        &self,
        client: &Connection,
        query: impl FnOnce(&Reader, Pieces) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, mut pieces) = mpsc::channel::<(Vec<u8>, u64, u64)>(2);
        let relay = async move {
            let mut shown = Instant::now();
            while let Some((piece, done, total)) = pieces.recv().await {
                client.queue_with(frame::Kind::Stdout, |body| body.extend(piece));
                if shown.elapsed() > PROGRESS_PACE {
                    shown = Instant::now();
                    client.queue(&Event::Progress(done, total));
                }
                client.flush().await.ok()?;
            }
            Some(())
        };
        let relay = async {
            tokio::select! {
                relayed = relay => relayed,
                _ = client.given_up() => None,
                () = self.stopped() => None,
            }
        };
        let (result, relayed) = tokio::join!(self.read_ledger(move |reader| query(reader, sender)), relay);
        relayed.ok_or_else(|| Error("the supervisor was stopped".into())).and(result)
    }

    /// Works while the policy is broken, too.
    fn redactor(&self) -> impl Fn(&mut Value) + Send + use<> {
        let personal = self.policy().is_ok_and(|policy| policy.output.personal_data);
        let (secrets, settings) =
            (self.secrets.finder(), Settings { keys: true, personal, ..Settings::default() });
        move |value| history::redact(value, &|text| filter_all(&secrets, settings, text))
    }

    pub async fn list_ledger(
        &self,
        limit: usize,
        filter: LedgerFilter,
        after: Option<u64>,
        client: &Connection,
    ) -> Result<Rows> {
        let (redact, mut appended) = (self.redactor(), self.record.last.subscribe());
        tokio::select! {
            biased;
            _ = appended.wait_for(|last| after.is_none_or(|after| *last > after)) => {}
            reason = client.given_up() => return Err(Error(reason.into())),
            () = self.stopped() => return Err(Error("the supervisor was stopped".into())),
        }
        let last = *self.record.last.borrow();
        let query = move |reader: &Reader, pieces: Pieces| {
            let mut rows = match after {
                Some(after) => {
                    history::rows_of(reader, reader.settled(after + 1..=last).map_err(failure)?, &filter)
                        .collect()
                }
                None => history::list(reader, &filter, limit, || !pieces.is_closed())?,
            };
            rows.iter_mut().for_each(redact);
            Ok(Rows { rows, last })
        };
        self.stream(client, query).await
    }

    pub async fn show_ledger(&self, id: String) -> Result<Value> {
        let redact = self.redactor();
        self.read_ledger(move |reader| {
            let mut row = history::show(reader, &id)?;
            redact(&mut row);
            Ok(row)
        })
        .await
    }

    pub async fn verify_ledger(&self, head: Option<String>, client: &Connection) -> Result<Verification> {
        let head: Option<Head> = head.map(|head| head.parse()).transpose().step("use that head")?;
        let _whole = self.pruning.read().await;
        self.stream(client, move |reader, pieces| {
            reader
                .verify(head, |done, total| pieces.blocking_send((Vec::new(), done, total)).is_ok())
                .map_err(failure)
        })
        .await
    }

    pub async fn export_ledger(&self, client: &Connection, operator: &Peer) -> Result<Verification> {
        let _whole = self.pruning.read().await;
        self.record.act(Kind::Export, "exported", operator.uid, &json!({ "pid": operator.pid }))?;
        self.record.sync().await?;
        self.stream(client, |reader, pieces| {
            reader
                .export(|piece, done, total| pieces.blocking_send((piece, done, total)).is_ok())
                .map_err(failure)
        })
        .await
    }

    pub async fn prune_ledger(&self, before_ms: u64, client: &Connection, operator: &Peer) -> Result<Value> {
        // Pruning would destroy the evidence.
        if let Some(fault) = self.verify_ledger(None, client).await?.fault {
            return Err(Error(format!("nothing was pruned, as entry {} is bad: {}", fault.seq, fault.what)));
        }
        let _alone = self.pruning.write().await;
        let through = self.read_ledger(move |reader| reader.last_before(before_ms).map_err(failure)).await?;
        self.record.act(
            Kind::Prune,
            "pruned",
            operator.uid,
            &json!({ "through": through, "before_ms": before_ms }),
        )?;
        let syncer = self.record.syncer.clone();
        let count =
            tokio::task::spawn_blocking(move || syncer.prune(through)).await.step("prune the ledger")?;
        self.record_policy_again()?;
        Ok(json!({ "through": through, "entries": count.map_err(failure)? }))
    }

    /// Sends the system log a head soon after each new entry, at most once a minute.
    pub async fn publish_heads(self: Rc<Self>) {
        let mut appended = self.record.last.subscribe();
        while appended.changed().await.is_ok() {
            let is_wanted = self.publish_head().await;
            tokio::time::sleep(if is_wanted { SYSLOG_PACE } else { Duration::from_secs(1) }).await;
        }
    }

    /// Returns whether the policy asks for that.
    pub async fn publish_head(&self) -> bool {
        let Some(socket) = self.policy().ok().and_then(|policy| policy.ledger.syslog.clone()) else {
            return false;
        };
        let published = self.record.head().await.and_then(|head| {
            let line = format!("<{SYSLOG_PRIORITY}>execgate[{}]: ledger head {head}", std::process::id());
            let send = |sender: UnixDatagram| {
                sender.set_nonblocking(true).and_then(|()| sender.send_to(line.as_bytes(), &socket))
            };
            UnixDatagram::unbound().and_then(send).step(format_args!("send a head to {}", socket.display()))
        });
        published.map(drop).unwrap_or_else(|error| tracing::warn!("{error}"));
        true
    }
}
