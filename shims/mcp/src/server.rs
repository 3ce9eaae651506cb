//! The path of a tool call: make the request, wait with progress, and report.

use std::sync::Arc;
use std::time::Duration;

use execgate_client::{Client, Error, Result};
use execgate_protocol::{Command, Edit, FileAction, FileCommand, Request, Text};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ErrorData, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig,
};
use rmcp::{RoleServer, ServerHandler};
use tokio::time::Instant;

use crate::Options;
use crate::answer::Answer;
use crate::arguments::{self, Asked, Pickup};
use crate::attend::attend;
use crate::folder::Folder;
use crate::link::Pool;
use crate::runs::{Run, Runs, State};
use crate::tools::{self, Invocation};

const DEFAULT_TIMEOUT_MS: u64 = 600_000;
const PROGRESS_PACE: Duration = Duration::from_secs(2);

type Context = rmcp::service::RequestContext<RoleServer>;

pub struct Server {
    pub pool: Arc<Pool>,
    pub runs: Runs,
    /// A server with no workspace still starts: few clients show why one did not.
    folder: Result<Folder>,
    patience: Duration,
}

impl Server {
    pub fn new(client: Client, options: &Options) -> Self {
        Self {
            pool: Arc::new(Pool::new(client)),
            runs: Runs::default(),
            folder: Folder::new(options),
            patience: Duration::from_secs(options.patience.into()),
        }
    }

    pub fn folder(&self) -> Result<&Folder> {
        self.folder.as_ref().map_err(|error| Error(error.0.clone()))
    }

    async fn invoke(&self, invocation: Invocation, context: &Context) -> Result<Answer> {
        let text = |text: String| Text(text.into_bytes());
        let request = match invocation {
            Invocation::Jobs(jobs) => return self.jobs(jobs).await,
            Invocation::Pickup(pickup) => return self.pick_up(pickup, context).await,
            Invocation::Shell(shell) => {
                let request =
                    self.request(Command::Shell(text(shell.command)), &shell.asked, shell.timeout)?;
                let timeout_ms = request.timeout_ms.filter(|_| shell.timeout.is_some() || !shell.background);
                Request { background: shell.background, report_cwd: !shell.background, timeout_ms, ..request }
            }
            Invocation::Python(python) => {
                let namespace = python.namespace.filter(|name| !name.is_empty());
                self.request(
                    Command::Snippet { code: text(python.code), namespace },
                    &python.asked,
                    python.timeout,
                )?
            }
            Invocation::FileRead(read) => {
                let skip = read.start_line.map_or(0, |line| line.get() - 1);
                self.file(&read.path, FileAction::Read { skip, lines: read.lines }, &read.asked)?
            }
            Invocation::FileList(list) => {
                let path = list.path.as_deref().filter(|path| !path.is_empty());
                self.file(path.unwrap_or("."), FileAction::List, &list.asked)?
            }
            Invocation::FileWrite(write) => {
                self.file(&write.path, FileAction::Write { content: text(write.content) }, &write.asked)?
            }
            Invocation::FilePatch(patch) => {
                let edit = |edit: arguments::Edit| Edit {
                    old: text(edit.old),
                    new: text(edit.new),
                    all: edit.all.unwrap_or(false),
                };
                let edits = patch.edits.into_iter().map(edit).collect();
                self.file(&patch.path, FileAction::Patch { edits }, &patch.asked)?
            }
        };
        let run = self.runs.add(&request)?;
        tokio::spawn(attend(self.pool.clone(), run.clone(), request));
        self.await_run(&run, context).await
    }

    fn request(&self, command: Command, asked: &Asked, timeout: Option<f64>) -> Result<Request> {
        let folder = self.folder()?;
        let timeout_ms = Some(timeout.map_or(Ok(DEFAULT_TIMEOUT_MS), arguments::milliseconds)?);
        let request = folder.request(command)?;
        Ok(Request { rights: asked.rights(folder, &request.cwd)?, timeout_ms, ..request })
    }

    fn file(&self, path: &str, action: FileAction, asked: &Asked) -> Result<Request> {
        let path = self.folder()?.expand(path)?.as_str().into();
        self.request(Command::File(FileCommand { path, action }), asked, None)
    }

    async fn pick_up(&self, pickup: Pickup, context: &Context) -> Result<Answer> {
        let run = self.runs.find(&pickup.id).ok_or_else(|| {
            Error(format!("there is no call {} among this server's recent ones", pickup.id))
        })?;
        if pickup.offset.is_some()
            || pickup.length.is_some()
            || (pickup.stream.is_some() && run.is_finished())
        {
            return Answer::of_range(&run.state.borrow(), &pickup);
        }
        self.await_run(&run, context).await
    }

    /// Only a call that is still waiting here can cancel its request.
    async fn await_run(&self, run: &Run, context: &Context) -> Result<Answer> {
        tokio::select! {
            biased;
            () = context.ct.cancelled() => {
                run.kill().await;
                // The client drops this answer, so the working directory stays where the model last saw it.
                run.state.send_modify(|state| state.is_told = true);
                return Ok(Answer::of(&run.state.borrow(), run.room));
            }
            () = self.wait_with_progress(run, context) => {}
        }
        let (folder, mut note) = (self.folder()?, None);
        run.state.send_if_modified(|state| {
            if let Some(outcome) = state.outcome.as_ref().filter(|_| !state.is_told) {
                (note, state.is_told) = (folder.follow(&run.cwd, outcome), true);
            }
            false
        });
        Ok(Answer::of(&run.state.borrow(), run.room).with("cwd", folder.cwd()).noting(note))
    }

    /// Returns when the request has ended, or when patience has run out and there is an id to come back with.
    async fn wait_with_progress(&self, run: &Run, context: &Context) {
        let (mut changes, began) = (run.state.subscribe(), Instant::now());
        let (deadline, mut was_at_gate) = (began + self.patience, false);
        for step in 1_u32.. {
            let is_overdue = Instant::now() >= deadline;
            let next = Instant::now() + PROGRESS_PACE;
            let is_news = |state: &State| {
                state.outcome.is_some()
                    || state.is_at_gate != was_at_gate
                    || (is_overdue && state.id.is_some())
            };
            let until = if is_overdue { next } else { next.min(deadline) };
            let _ = tokio::time::timeout_at(until, changes.wait_for(is_news)).await;
            let message = {
                let state = run.state.borrow();
                if state.outcome.is_some() || (state.id.is_some() && Instant::now() >= deadline) {
                    return;
                }
                was_at_gate = state.is_at_gate;
                progress(&state)
            };
            if let Some(token) = context.meta.get_progress_token() {
                let progress = ProgressNotificationParam::new(token, step.into()).with_message(message);
                let _ = context.peer.notify_progress(progress).await;
            }
        }
    }
}

fn progress(state: &State) -> String {
    match &state.id {
        None => "starting".into(),
        Some(id) if state.is_at_gate => {
            format!("request {id} waits for the operator: `execgate approve {id}` or `execgate deny {id}`")
        }
        Some(id) => {
            format!(
                "request {id} is running, with {} bytes of output",
                state.stdout.length + state.stderr.length
            )
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("execgate", env!("CARGO_PKG_VERSION")))
            .with_instructions(tools::INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> std::result::Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: Context,
    ) -> std::result::Result<CallToolResponse, ErrorData> {
        let invocation = tools::parse(&call.name, call.arguments.unwrap_or_default())
            .ok_or_else(|| ErrorData::invalid_params(format!("there is no tool {}", call.name), None))?;
        let answer = async { self.invoke(invocation?, &context).await }.await;
        Ok(CallToolResult::from(answer.unwrap_or_else(Answer::from)).into())
    }
}
