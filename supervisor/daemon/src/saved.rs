//! Small files of the supervisor's state: versioned JSON, replaced whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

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
