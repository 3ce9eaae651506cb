//! The working directory, which carries over between calls and stays inside the workspace.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use execgate_client::{Error, Result, request};
use execgate_protocol::{Command, ON_COPY, Outcome, Place, Request, Status};

use crate::{NAME, Options};

pub struct Folder {
    /// All that a model cannot choose.
    template: Request,
    cwd: Mutex<String>,
    /// Commands work on a copy of the workspace, whose folders this process cannot see.
    is_on_copy: AtomicBool,
}

impl Folder {
    pub fn new(options: &Options) -> Result<Self> {
        let (place, cwd) = request::locate(options.workspace.as_deref(), NAME, &options.session)?;
        let template = request::build(Command::Argv(Vec::new()), place, cwd.clone());
        Ok(Self {
            template: Request { mode: options.mode.map(Into::into), ..template },
            cwd: Mutex::new(cwd),
            is_on_copy: AtomicBool::new(false),
        })
    }

    pub fn place(&self) -> &Place {
        &self.template.place
    }

    pub fn cwd(&self) -> String {
        self.cwd.lock().unwrap().clone()
    }

    /// A request in the working directory. It is refused if that has gone: elsewhere it could do harm.
    pub fn request(&self, command: Command) -> Result<Request> {
        match self.recover() {
            Some(note) => Err(Error(format!("Nothing was run. {note}"))),
            None => Ok(Request { command, cwd: self.cwd(), ..self.template.clone() }),
        }
    }

    /// `path` with a leading `~` as a shell would read it.
    pub fn expand(&self, path: &str) -> Result<String> {
        match path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => Ok(format!("{}{rest}", self.place().home)),
            None if path.is_empty() => Err(Error("a path cannot be empty".into())),
            None => Ok(path.into()),
        }
    }

    /// Follows a request that began in `began` to where it says that it ended. Returns what the model must know.
    pub fn follow(&self, began: &str, outcome: &Outcome) -> Option<String> {
        let is_on_copy = outcome.enforced.iter().any(|layer| layer == ON_COPY);
        // After a failure the real folders decide, which leads out of one that the copy has lost.
        if outcome.status == Status::Failed || !outcome.enforced.is_empty() {
            self.is_on_copy.store(is_on_copy && outcome.status != Status::Failed, Ordering::Relaxed);
        }
        let Some(ended) = outcome.final_cwd.as_deref().filter(|ended| *ended != began) else {
            return self.recover();
        };
        let mut cwd = self.cwd.lock().unwrap();
        if *cwd != began {
            return Some(format!("Another call has moved the working directory meanwhile. It stays {cwd}."));
        }
        let inside = self.real_folder(ended);
        *cwd = inside.clone().unwrap_or_else(|| self.place().workspace.clone());
        inside.is_none().then(|| {
            format!(
                "The command did not end in a folder of the workspace. The working directory is now {cwd}."
            )
        })
    }

    /// Goes back to the top if the working directory has gone, and says so.
    fn recover(&self) -> Option<String> {
        let (mut cwd, top) = (self.cwd.lock().unwrap(), &self.place().workspace);
        if *cwd == *top || self.real_folder(&cwd).as_ref() == Some(&cwd) {
            return None;
        }
        let gone = std::mem::replace(&mut *cwd, top.clone());
        Some(format!("The folder {gone} is gone. The working directory is now {top}."))
    }

    fn real_folder(&self, path: &str) -> Option<String> {
        if self.is_on_copy.load(Ordering::Relaxed) {
            let is_plain = !Path::new(path).iter().any(|name| name == "..");
            return (is_plain && Path::new(path).starts_with(&self.place().workspace)).then(|| path.into());
        }
        let is_inside = |real: &PathBuf| real.starts_with(&self.place().workspace) && real.is_dir();
        let real = Some(Path::new(path)).filter(|path| path.is_absolute())?.canonicalize().ok();
        real.filter(is_inside)?.into_os_string().into_string().ok()
    }
}
