//! Turns what a client sent into a case: well formed, under a mode and a profile, with its environment scrubbed.

use std::path::{Component, Path};
use std::rc::Rc;

use execgate_keeper::Setup;
use execgate_protocol::{Class, Command, Event, FileAction, Input, Mode, Outcome, Place, Request, Status};
use execgate_screen::{MAX_SOURCE, Refusal, Script, Source, Verdict};
use sandbox_profiles::profile::HostPath;
use sandbox_profiles::{Error, Profile, Result, Step, environment};

use crate::Supervisor;
use crate::connection::Connection;
use crate::policy::Policy;
use crate::server::{PATIENCE, Peer};
use crate::sessions::SessionKey;

const MAX_RIGHTS: usize = 64;
const MAX_KEY: usize = 256;
const MAX_PATH: usize = 4096;
const MAX_ENVIRONMENT: usize = 1 << 20;

/// A request, with what has been found out about it so far.
#[derive(Clone)]
pub struct Case {
    pub request: Request,
    pub peer: Peer,
    pub key: SessionKey,
    pub mode: Mode,
    pub profile: Rc<Profile>,
    /// Before the operator's rules, which may have changed by the time of an approval.
    pub screened: Verdict,
    pub verdict: Verdict,
    /// Of the working directory and then each script file, once a decision depends on them.
    pub digests: Vec<String>,
    pub has_stdin: bool,
    /// The keeper has looked at the files for it, and so has its view ready.
    pub is_planned: bool,
    /// The profile or a grant gives it a door, whatever its rights.
    pub has_standing_door: bool,
    /// It works on the session's copy of the workspace.
    pub on_copy: bool,
    pub is_preview: bool,
    pub is_reduced: bool,
}

impl Supervisor {
    pub fn admit(&self, request: Request, peer: &Peer, policy: &Policy) -> Result<Case> {
        let mut case = Case::new(request, peer, policy)?;
        self.settle_doors(&mut case)?;
        if policy.is_reduced {
            let rights = &case.request.rights;
            let lacks = [
                (rights.has_door(), "open a door"),
                (!rights.secrets.is_empty(), "keep a secret to one command"),
                (case.on_copy, "hold changes for review"),
            ];
            if let Some((_, what)) = lacks.iter().find(|(is_asked, _)| *is_asked) {
                return Err(Error(format!("the reduced tier cannot {what}")));
            }
            (case.has_standing_door, case.is_reduced) = (false, true);
        }
        peer.pairing.iter().try_for_each(|pairing| pairing.admit(&case.request))?;
        Ok(case)
    }
}

impl Case {
    fn new(mut request: Request, peer: &Peer, policy: &Policy) -> Result<Self> {
        request.place.client = peer.client(&request.place.client).into();
        check(&request)?;
        let mode = mode_for(request.mode, peer, policy)?;
        let (name, profile) = policy.profile(request.profile.as_deref())?;
        if *name != policy.default_profile && !peer.is_operator {
            return Err(Error("only an operator may choose another profile than the policy's".into()));
        }
        // What the profile gives is not asked for. Inside the workspace a right means more: it lifts a cover.
        let Place { home, workspace, .. } = request.place.clone();
        let gives = |paths: &[HostPath], asked: &String| {
            let expand = |path: &HostPath| {
                path.0
                    .strip_prefix("~/")
                    .map_or_else(|| Path::new(&path.0).to_owned(), |rest| Path::new(&home).join(rest))
            };
            !Path::new(asked).starts_with(&workspace)
                && paths.iter().any(|path| Path::new(asked).starts_with(expand(path)))
        };
        request.rights.read.retain(|path| !gives(&profile.read, path) && !gives(&profile.write, path));
        request.rights.write.retain(|path| !gives(&profile.write, path));
        Ok(Self {
            key: SessionKey { uid: peer.uid, place: request.place.clone(), profile: name.clone() },
            mode,
            profile: profile.clone(),
            peer: peer.clone(),
            screened: Verdict::default(),
            verdict: Verdict::default(),
            digests: Vec::new(),
            has_stdin: false,
            is_planned: false,
            has_standing_door: false,
            // A client that is held to review gets no nearer the real files by asking for more questions.
            on_copy: mode == Mode::Review
                || (!peer.is_operator && mode_for(None, peer, policy)? == Mode::Review),
            is_preview: false,
            is_reduced: false,
            request,
        })
    }

    /// A token can be revoked, or expire, while its request is screened or waits.
    pub fn check_pairing(&self) -> Result<()> {
        self.peer.pairing.iter().try_for_each(|pairing| pairing.check())
    }

    /// Asks the client for the variables that the profile passes besides the default ones.
    pub async fn complete_environment(&mut self, client: &Connection) -> Result<()> {
        if self.profile.env.is_empty() {
            return Ok(());
        }
        let step = "get the profile's variables from the client";
        client.send(&Event::NeedEnv(self.profile.env.clone())).await.step(step)?;
        let (_, body) = tokio::time::timeout(PATIENCE, client.receive()).await.step(step)?.step(step)?;
        let Input::Env(more) = serde_json::from_slice(&body).step(step)? else {
            return Err("it sent something else").step(step);
        };
        self.request.env.extend(more);
        check(&self.request)
    }

    /// Whether the variable `name` may reach the jail, whatever the client chose to send.
    pub fn passes(&self, name: &str) -> bool {
        environment::is_default(name) || environment::allows(&self.profile.env, name)
    }

    /// What its idempotency key is known by in the ledger. Each client has keys of its own.
    pub fn key_name(&self) -> Option<Vec<u8>> {
        let key = self.request.key.as_ref()?;
        Some(format!("{}\0{}\0{key}", self.peer.uid, self.request.place.client).into_bytes())
    }

    pub fn script(&self) -> Script {
        let text = |text: &execgate_protocol::Text| String::from_utf8_lossy(&text.0).into_owned();
        let source = match &self.request.command {
            Command::Shell(script) => Source::Shell(text(script)),
            Command::Argv(argv) => Source::Argv(argv.iter().map(text).collect()),
            Command::Python { code, .. } | Command::Snippet { code, .. } => Source::Python(text(code)),
            // Judged as the program that does the same, so that the same labels and rules apply.
            Command::File(file) => {
                let program = match file.action {
                    FileAction::Read { .. } => "cat",
                    FileAction::List => "ls",
                    FileAction::Write { .. } | FileAction::Patch { .. } => "tee",
                };
                let path = text(&file.path);
                Source::Argv(vec![
                    program.into(),
                    if path.starts_with('-') { format!("./{path}") } else { path },
                ])
            }
        };
        let Place { workspace, home, .. } = self.request.place.clone();
        Script { source, workspace, home, cwd: self.request.cwd.clone() }
    }

    /// A request for rights is never a plain read.
    pub fn class(&self) -> Class {
        self.verdict.class().max(if self.request.rights.is_empty() { Class::Read } else { Class::Act })
    }

    pub fn has_door(&self) -> bool {
        self.request.rights.has_door() || (self.has_standing_door && self.class() != Class::Read)
    }

    pub fn setup(&self) -> Setup {
        let variables = self
            .request
            .env
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), String::from_utf8(value.0.clone()).ok()?)));
        let mut variables: std::collections::BTreeMap<_, _> =
            variables.filter(|(name, value)| name == "PATH" || value.starts_with('/')).collect();
        variables.entry("PATH".into()).or_insert_with(|| crate::spawn::DEFAULT_PATH.into());
        let view = self.class() == Class::Read && !self.is_preview;
        Setup {
            view,
            rights: self.request.rights.clone(),
            has_standing_door: self.has_standing_door && !view,
            on_copy: self.on_copy,
            is_preview: self.is_preview,
            variables,
        }
    }

    pub fn outcome(
        &self,
        id: &str,
        status: Status,
        decided_by: Option<&str>,
        reason: Option<String>,
    ) -> Outcome {
        Outcome {
            id: Some(id.into()),
            class: Some(self.class()),
            labels: self.verdict.labels(),
            decided_by: decided_by.map(String::from),
            ..Outcome::new(status, reason)
        }
    }
}

/// The mode that `peer` gets. Only an operator can loosen the policy's, and a pairing's mode is an operator's
/// word. A policy of `none` stops every paired client.
pub fn mode_for(asked: Option<Mode>, peer: &Peer, policy: &Policy) -> Result<Mode> {
    let paired = peer.pairing.as_ref().and_then(|pairing| pairing.info.ceiling.mode);
    let paired = paired.filter(|_| policy.mode != Mode::None);
    let usual = paired.unwrap_or(policy.mode);
    match asked {
        Some(mode) if mode > usual && !peer.is_operator => {
            let whose = if paired.is_some() { "this client's" } else { "the policy's" };
            Err(Error(format!("only an operator may ask for a looser mode than {whose}")))
        }
        _ => Ok(asked.unwrap_or(usual)),
    }
}

pub fn size_of_source(command: &Command) -> usize {
    let contents = if let Command::File(file) = command { file.contents() } else { Vec::new() };
    command.texts().chain(contents).map(|text| text.0.len()).sum()
}

fn check_path(what: &str, path: &str) -> Result<()> {
    let is_plain =
        Path::new(path).components().all(|part| matches!(part, Component::RootDir | Component::Normal(_)));
    if !path.starts_with('/') || !is_plain || path.contains('\0') || path.len() > MAX_PATH {
        return Err(Error(format!("{what} must be an absolute path without `..`")));
    }
    Ok(())
}

pub fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty()
        || name.len() > 128
        || !name.chars().all(|c| c.is_alphanumeric() || "._-:@/".contains(c))
    {
        return Err(Error(format!("a {what}'s name is 1 to 128 letters, digits and ._-:@/")));
    }
    Ok(())
}

pub fn check_place(place: &Place) -> Result<()> {
    check_name("session", &place.session).and(check_name("client", &place.client))?;
    check_path("the workspace", &place.workspace).and(check_path("the home folder", &place.home))
}

fn check(request: &Request) -> Result<()> {
    let Request { command, place, cwd, env, rights, .. } = request;
    check_place(place)?;
    check_path("the working directory", cwd)?;
    rights.read.iter().chain(&rights.write).try_for_each(|path| check_path("a right", path))?;
    let bytes = size_of_source(command);
    let namespace = if let Command::Snippet { namespace, .. } = command { namespace.as_ref() } else { None };
    namespace.iter().try_for_each(|name| check_name("namespace", name))?;
    let fault = if bytes > MAX_SOURCE && matches!(command, Command::File(_)) {
        "a file's change is limited to 1 MiB; make it in parts".into()
    } else if namespace.is_some() && !rights.is_empty() {
        "a namespace would keep its rights, so it gets none. Ask for them in a snippet with no namespace"
            .into()
    } else if request.terminal.is_some() && matches!(command, Command::Snippet { .. } | Command::File(_)) {
        "only a script or a program can have a terminal".into()
    } else if request.key.as_ref().is_some_and(|key| !(1..=MAX_KEY).contains(&key.len())) {
        format!("a key has 1 to {MAX_KEY} bytes")
    } else if bytes > MAX_SOURCE {
        Refusal::TooLarge { bytes }.to_string()
    } else if command.texts().next().is_none() {
        "there is no program to run".into()
    } else if command.texts().chain(env.values()).any(|text| text.0.contains(&0)) {
        "the command holds a NUL byte, which no program can be given. If it is a file, save it as UTF-8"
            .into()
    } else if env.keys().any(|name| name.is_empty() || name.contains(['=', '\0'])) {
        "a variable's name is empty, or holds `=` or a NUL byte".into()
    } else if env.iter().map(|(name, value)| name.len() + value.0.len()).sum::<usize>() > MAX_ENVIRONMENT {
        "the environment is over 1 MiB".into()
    } else if !Path::new(cwd).starts_with(&place.workspace) {
        format!("the working directory {cwd} is outside the workspace")
    } else if rights.each().count() > MAX_RIGHTS {
        format!("a request may ask for at most {MAX_RIGHTS} rights")
    } else if request.background && request.terminal.is_some() {
        "a background job cannot have a terminal".into()
    } else {
        return Ok(());
    };
    Err(Error(fault))
}
