//! The operator's standing answers. Those with an expiry are saved, encrypted, in `grants.json`.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use execgate_ledger::{Keys, hex};
use execgate_protocol::{Always, Card, GrantInfo, GrantKind, Lasts, Request, RightKind, escape, now_ms};
use sandbox_profiles::{Error, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::admission::Case;
use crate::gate::bound_files;
use crate::record::random_letters;
use crate::saved::{self, Sealed};
use crate::sessions::SessionKey;

const FORMAT: u32 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    #[serde(flatten)]
    pub info: GrantInfo,
    uid: u32,
    client: String,
    profile: String,
    /// The fingerprint of the one request, or the families.
    covers: Vec<String>,
}

/// Format 1 was not encrypted.
#[derive(Deserialize)]
struct Clear {
    grants: Vec<Grant>,
}

impl Grant {
    fn is_live(&self) -> bool {
        self.info.expires_ms.is_none_or(|expires| now_ms() < expires)
    }

    fn is_of_session(&self, key: &SessionKey) -> bool {
        self.info.session.as_ref() == Some(&key.place.session) && self.client == key.place.client
    }

    fn applies_in(&self, key: &SessionKey) -> bool {
        let is_here =
            self.uid == key.uid && self.info.workspace == key.place.workspace && self.profile == key.profile;
        is_here && self.is_live() && (self.info.session.is_none() || self.is_of_session(key))
    }
}

/// These differ from one window to the next, and choose nothing that runs.
const TERMINAL_VARIABLES: [&str; 4] = ["TERM", "COLORTERM", "COLUMNS", "LINES"];

/// Binds the command, its folder, environment and rights, and the content of the script files that it names.
fn fingerprint(case: &Case) -> String {
    let Request { command, cwd, rights, env, .. } = &case.request;
    let env: Vec<_> = env
        .iter()
        .filter(|(name, _)| case.passes(name) && !TERMINAL_VARIABLES.contains(&name.as_str()))
        .collect();
    let bound = (command, cwd, env, &rights.read, &rights.write, case.digests.get(1..));
    let mut hasher = Sha256::new_with_prefix(serde_json::to_vec(&bound).expect("a request is plain data"));
    for (kind, name) in rights.each().filter(|(kind, _)| !matches!(kind, RightKind::Read | RightKind::Write))
    {
        hasher.update(format!("\0{kind}\0{name}"));
    }
    if case.on_copy {
        hasher.update("\0on the copy");
    }
    hex(&hasher.finalize())
}

pub fn word_exact(case: &Case, command: &str, folder: &str) -> String {
    let mut wording = format!("{command} in {folder}");
    if case.on_copy {
        wording += ", on a copy";
    }
    let (rights, files) = (case.request.rights.worded(), bound_files(case));
    if !rights.is_empty() {
        wording += &format!(", with the right to {}", rights.join(" and to "));
    }
    if !files.is_empty() {
        wording += &format!(", until {} changes", files.join(" or "));
    }
    wording
}

pub fn word_hosts(case: &Case, workspace: &str) -> String {
    format!("any command in {workspace} to {}", case.request.rights.worded().join(" and to "))
}

pub fn word_families(families: &[String], workspace: &str) -> String {
    format!("`{}` with any harmless arguments, in {workspace}", families.join("`, `"))
}

pub fn draft(
    case: &Case,
    card: &Card,
    families: Option<&[String]>,
    Always { kind, lasts }: Always,
) -> Result<Grant> {
    let (what, covers) = match (kind, families) {
        (GrantKind::Host, _) => (word_hosts(case, &card.workspace), case.request.rights.hosts.clone()),
        (GrantKind::Exact, _) if card.exact.is_none() => {
            return Err(Error(
                "no exact grant is on offer: an `ask` rule covers this request, or it runs code that the screen cannot see".into(),
            ));
        }
        (GrantKind::Exact, _) => {
            let command = format!("exactly `{}`", escape::start_of(&card.command, 200));
            (word_exact(case, &command, &card.cwd), vec![fingerprint(case)])
        }
        (GrantKind::Family, Some(families)) => (word_families(families, &card.workspace), families.to_vec()),
        (GrantKind::Family, None) => {
            let error = Error("no family grant is on offer: a part of this request is an interpreter, a wrapper, a redirection, a right or dangerous".into());
            return Err(error.cure("Approve it once, or with `--always exact`"));
        }
    };
    let info = GrantInfo {
        id: format!("g-{}", random_letters(6)),
        kind,
        workspace: card.workspace.clone(),
        wording: format!("Allow {what}, {lasts}."),
        session: (lasts == Lasts::Session).then(|| card.session.clone()),
        expires_ms: match lasts {
            Lasts::Session => None,
            Lasts::Seconds(seconds) => Some(now_ms().saturating_add(seconds.saturating_mul(1000))),
        },
    };
    Ok(Grant { info, uid: card.uid, client: card.client.clone(), profile: card.profile.clone(), covers })
}

pub fn are_clear(state: &Path) -> bool {
    matches!(saved::read(&state.join(saved::GRANTS), "grants", 1), Ok(Some(Clear { .. })))
}

pub struct Grants {
    file: Sealed,
    all: RefCell<Vec<Grant>>,
}

impl Grants {
    pub fn open(state: &Path, keys: &Arc<Keys>) -> Result<Self> {
        let file = Sealed::new(state, saved::GRANTS, FORMAT, keys);
        if let Ok(Some(Clear { grants })) = saved::read(&file.path, "grants", 1) {
            file.write(&grants)?;
        }
        Ok(Self { all: RefCell::new(file.read("grants")?), file })
    }

    fn covered(&self, key: &SessionKey, kind: GrantKind) -> Vec<String> {
        let all = self.all.borrow();
        all.iter()
            .filter(|grant| grant.info.kind == kind && grant.applies_in(key))
            .flat_map(|grant| grant.covers.clone())
            .collect()
    }

    pub fn families(&self, key: &SessionKey) -> Vec<String> {
        self.covered(key, GrantKind::Family)
    }

    pub fn hosts(&self, key: &SessionKey) -> Vec<String> {
        self.covered(key, GrantKind::Host)
    }

    pub fn has_exact(&self, case: &Case) -> bool {
        self.covered(&case.key, GrantKind::Exact).contains(&fingerprint(case))
    }

    pub fn list(&self) -> Vec<GrantInfo> {
        self.all.borrow().iter().filter(|grant| grant.is_live()).map(|grant| grant.info.clone()).collect()
    }

    pub fn add(&self, grant: Grant) -> Result<()> {
        self.all.borrow_mut().push(grant);
        self.save().inspect_err(|_| drop(self.all.borrow_mut().pop()))
    }

    /// The grant stops applying at once, even if it cannot be recorded or the file cannot be written.
    pub fn revoke(&self, id: &str, record: impl FnOnce(&GrantInfo) -> Result<()>) -> Result<GrantInfo> {
        let revoked = self.all.borrow_mut().extract_if(.., |grant| grant.info.id == id).next();
        let unknown =
            || Error(format!("there is no grant {id}")).cure("`execgate grants list` shows those there are");
        let info = revoked.ok_or_else(unknown)?.info;
        let saved = self.save();
        record(&info).and(saved).map(|()| info)
    }

    pub fn end_session(&self, key: &SessionKey) {
        self.all.borrow_mut().retain(|grant| !(grant.applies_in(key) && grant.is_of_session(key)));
    }

    fn save(&self) -> Result<()> {
        self.all.borrow_mut().retain(Grant::is_live);
        let grants: Vec<_> =
            self.all.borrow().iter().filter(|grant| grant.info.session.is_none()).cloned().collect();
        self.file.write(&grants)
    }
}
