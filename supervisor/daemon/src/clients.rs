//! Paired clients. `clients.json` holds each one's ceiling and the hash of its token.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use execgate_ledger::{Kind, hex};
use execgate_protocol::{Ceiling, ClientInfo, Paired, Request, Status, format_duration, format_time, now_ms};
use sandbox_profiles::{Error, Result, Step};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use crate::record::random_letters;
use crate::server::Peer;
use crate::{Supervisor, admission, saved};

const FORMAT: u32 = 1;
pub const REVOKED: &str = "its client's token was revoked";
/// The names under which execgate's own tools ask when they have no token.
const UNPAIRED: [&str; 4] = ["cli", "mcp", "python", "doctor"];

#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    clients: Vec<SavedClient>,
}

#[derive(Serialize, Deserialize)]
struct SavedClient {
    #[serde(flatten)]
    info: ClientInfo,
    token_sha256: String,
}

pub struct Pairing {
    pub info: ClientInfo,
    token_sha256: String,
    is_revoked: watch::Sender<bool>,
    /// When the budget's period began, and the requests since.
    spent: Cell<(u64, u64)>,
    /// Holds `spent` as two big-endian numbers, so that a restart does not refill the budget.
    tally: PathBuf,
}

impl Pairing {
    fn new(SavedClient { info, token_sha256 }: SavedClient, state: &Path) -> Rc<Self> {
        let tally = state.join(format!("budget-{:.16}", token_sha256));
        let number =
            fs::read(&tally).ok().and_then(|bytes| bytes.try_into().ok()).map_or(0, u128::from_be_bytes);
        let spent = Cell::new(((number >> 64) as u64, number as u64));
        Rc::new(Self { info, token_sha256, is_revoked: watch::Sender::new(false), spent, tally })
    }

    pub async fn revoked(&self) {
        let _ = self.is_revoked.subscribe().wait_for(|is_revoked| *is_revoked).await;
    }

    pub fn check(&self) -> Result<()> {
        match self.info.ceiling.expires_ms {
            _ if *self.is_revoked.borrow() => Err(Error(REVOKED.into())),
            Some(end) if end <= now_ms() => {
                let error = Error(format!("the token of {} expired at {}", self.info.name, format_time(end)));
                Err(error.cure("The operator can pair it again"))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a request that is above the ceiling. The keeper refuses a workspace with a link in its path.
    pub fn admit(&self, request: &Request) -> Result<()> {
        let Ceiling { workspaces, rights, .. } = &self.info.ceiling;
        let workspace = &request.place.workspace;
        let is_barred = |kind: &_| rights.as_ref().is_some_and(|kinds| !kinds.contains(kind));
        let fault = if workspaces
            .as_ref()
            .is_some_and(|tops| !tops.iter().any(|top| Path::new(workspace).starts_with(top)))
        {
            format!("may not work in {workspace}")
        } else if let Some(kind) = request.rights.each().map(|(kind, _)| kind).find(is_barred) {
            format!("may not ask for a {kind} right")
        } else {
            return Ok(());
        };
        Err(Error(format!("the client {} {fault}. {}", self.info.name, self.info.wording)))
    }

    /// Counts one request against the budget.
    pub fn spend(&self) -> Result<()> {
        let Some(budget) = self.info.ceiling.budget else { return Ok(()) };
        let (now, (start, count)) = (now_ms(), self.spent.get());
        let left = budget
            .per_secs
            .map(|period| start.saturating_add(period.saturating_mul(1000)).saturating_sub(now));
        let (start, count) = if left == Some(0) { (now, 0) } else { (start, count) };
        if count >= budget.requests {
            let cure = left.map_or("The operator can pair it again".into(), |left| {
                format!("It starts again in {}", format_duration(left.div_ceil(1000)))
            });
            return Err(
                Error(format!("the client {} has used its budget of {budget}", self.info.name)).cure(&cure)
            );
        }
        let bytes = (u128::from(start) << 64 | u128::from(count + 1)).to_be_bytes();
        let file = File::options().write(true).create(true).truncate(false).open(&self.tally);
        file.and_then(|file| file.write_all_at(&bytes, 0))
            .step(format_args!("write {}", self.tally.display()))?;
        self.spent.set((start, count + 1));
        Ok(())
    }
}

pub struct Clients {
    state: PathBuf,
    all: RefCell<Vec<Rc<Pairing>>>,
}

impl Clients {
    pub fn open(state: &Path) -> Result<Self> {
        let saved: Option<Saved> = saved::read(&state.join("clients.json"), "paired clients", FORMAT)?;
        let all = saved.into_iter().flat_map(|saved| saved.clients).map(|client| Pairing::new(client, state));
        Ok(Self { all: RefCell::new(all.collect()), state: state.into() })
    }

    /// Hashes are compared, so the time that takes says nothing of a token.
    pub fn identify(&self, token: &str) -> Result<Rc<Pairing>> {
        let hash = hex(&Sha256::digest(token.trim()));
        let pairing = self.all.borrow().iter().find(|pairing| pairing.token_sha256 == hash).cloned();
        let unknown = || {
            Error("this token is wrong, or was revoked".into()).cure("The operator can pair the client again")
        };
        pairing.ok_or_else(unknown).and_then(|pairing| pairing.check().map(|()| pairing))
    }

    pub fn list(&self) -> Vec<ClientInfo> {
        self.all.borrow().iter().map(|pairing| pairing.info.clone()).collect()
    }

    fn save(&self) -> Result<()> {
        let saved = |pairing: &Rc<Pairing>| SavedClient {
            info: pairing.info.clone(),
            token_sha256: pairing.token_sha256.clone(),
        };
        let clients = self.all.borrow().iter().map(saved).collect();
        saved::write(&self.state.join("clients.json"), &Saved { format: FORMAT, clients })
    }
}

impl Supervisor {
    pub async fn pair(
        &self,
        name: String,
        ceiling: Ceiling,
        replace: bool,
        operator: &Peer,
    ) -> Result<Paired> {
        admission::check_name("client", &name)?;
        if UNPAIRED.contains(&&*name) {
            return Err(
                Error(format!("`{name}` is the name of requests that have no token")).cure("Choose another")
            );
        }
        while self.clients.list().iter().any(|client| client.name == name) {
            if !replace {
                let cure = format!("Choose another name, or run `execgate clients revoke {name}`");
                return Err(Error(format!("{name} is paired already")).cure(&cure));
            }
            self.unpair(&name, operator).await?;
        }
        let token = format!("xg_{}", random_letters(48));
        let info = ClientInfo { name, wording: ceiling.worded(), ceiling, paired_ms: now_ms() };
        self.record.act(Kind::Pairing, "paired", operator.uid, &info)?;
        let client = SavedClient { info: info.clone(), token_sha256: hex(&Sha256::digest(&token)) };
        self.clients.all.borrow_mut().push(Pairing::new(client, &self.clients.state));
        self.clients.save().inspect_err(|_| {
            self.clients.all.borrow_mut().pop();
            let _ = self.record.act(Kind::Pairing, "revoked", operator.uid, &info);
        })?;
        Ok(Paired { client: info, token })
    }

    /// The token stops working at once, even if that cannot be recorded or saved. Returns once the client's
    /// processes are gone.
    pub async fn unpair(&self, name: &str, operator: &Peer) -> Result<ClientInfo> {
        let found = self.clients.all.borrow_mut().extract_if(.., |pairing| pairing.info.name == name).next();
        let pairing = found.ok_or_else(|| {
            Error(format!("there is no client {name}")).cure("`execgate clients list` shows those there are")
        })?;
        pairing.is_revoked.send_replace(true);
        let kept =
            self.clients.save().and(self.record.act(Kind::Pairing, "revoked", operator.uid, &pairing.info));
        let _ = fs::remove_file(&pairing.tally);
        for id in self.gate.ids(|held| held.case.key.place.client == name) {
            self.close_card(&id, Status::Cancelled, None, Some(REVOKED.into()));
        }
        self.sessions.close_client(name).await;
        kept.map(|()| pairing.info.clone())
    }
}
