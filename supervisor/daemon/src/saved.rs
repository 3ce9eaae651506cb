//! Small files of the supervisor's state: versioned JSON, replaced whole, and encrypted where it is private.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use execgate_ledger::Keys;
use sandbox_profiles::{Result, Step};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The file's content, or `None` if there is no file. `what` names what it holds.
pub fn read<T: DeserializeOwned>(path: &Path, what: &str, newest: u32) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Heading {
        format: u32,
    }
    let step = format!("read the {what} in {}", path.display());
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.step(&step)?,
    };
    if serde_json::from_slice(&bytes).is_ok_and(|Heading { format }| format > newest) {
        return Err("a newer execgate wrote them").step(step);
    }
    let content = serde_json::from_slice(&bytes).step(step);
    content.map(Some).map_err(|error| error.cure("Restore the file, or remove it to start with none"))
}

/// Returns once the new content is on disk. A crash leaves the old or the new.
pub fn write(path: &Path, content: &impl Serialize) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec_pretty(content)?)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().step(format_args!("save {}", path.display()))
}

/// The files that are encrypted.
pub const GRANTS: &str = "grants.json";
pub const SECRETS: &str = "secrets.json";
pub const HELD: &str = "held.json";

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u32,
    #[serde(with = "hex")]
    sealed: Vec<u8>,
}

/// Whether `state` has a file that only its data key opens.
pub fn has_sealed(state: &Path) -> bool {
    let is_sealed = |name| {
        fs::read(state.join(name)).is_ok_and(|bytes| serde_json::from_slice::<Envelope>(&bytes).is_ok())
    };
    [GRANTS, SECRETS, HELD].into_iter().any(is_sealed)
}

/// A file whose content is encrypted, and bound to its name.
pub struct Sealed {
    pub path: PathBuf,
    name: &'static str,
    format: u32,
    keys: Arc<Keys>,
}

impl Sealed {
    pub fn new(state: &Path, name: &'static str, format: u32, keys: &Arc<Keys>) -> Self {
        Self { path: state.join(name), name, format, keys: keys.clone() }
    }

    pub fn read<T: DeserializeOwned + Default>(&self, what: &str) -> Result<T> {
        let Some(Envelope { sealed, .. }) = read(&self.path, what, self.format)? else {
            return Ok(T::default());
        };
        let step = format!("read the {what} in {}", self.path.display());
        let plain =
            self.keys.unseal(self.name.as_bytes(), &sealed).ok_or("the file was changed, or has another key");
        let plain =
            plain.step(&step).map_err(|error| error.cure("Restore it, or remove it to start with none"))?;
        serde_json::from_slice(&plain).step(step)
    }

    pub fn write(&self, content: &impl Serialize) -> Result<()> {
        let plain = serde_json::to_vec(content).step("encode what is to be saved")?;
        write(
            &self.path,
            &Envelope { format: self.format, sealed: self.keys.seal(self.name.as_bytes(), &plain) },
        )
    }
}
