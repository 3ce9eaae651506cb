//! What each subcommand does. Each returns the status to exit with.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use execgate_client::{Client, Result, cannot, daemon_command};
use execgate_protocol::{
    Always, Call, Checked, Command, GrantInfo, GrantKind, Layout, OperatorCall, Overview, Socket, Streams,
    Text,
};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{PidfdFlags, Signal};
use serde_json::json;

use crate::arguments::{self, Action, Check, Context, Json, Options, Python, Run};
use crate::{BUILD, attend, doctor, ledger, listings, output, pairing, request, review, secrets, terminal};

const DEFAULT_TIMEOUT_MS: u64 = 600_000;

pub fn perform(action: Action) -> Result<u8> {
    let client = &Client::find(BUILD)?;
    match action {
        Action::Run(Run { options, script, file, argv }) => {
            let command = match (script, file) {
                (Some(script), _) => Ok(Command::Shell(script.into())),
                (None, Some(file)) => read_shell(client, &file, &options.context).map(Command::Shell),
                (None, None) => Ok(Command::Argv(argv.into_iter().map(Text::from).collect())),
            };
            return run(client, command, &options);
        }
        Action::Python(Python { options, code, mut words }) => {
            let file = code.is_none().then(|| PathBuf::from(words.remove(0)));
            // From outside the workspace, the command starts in another folder than this one.
            let is_elsewhere = options.context.place.workspace.is_some();
            let file =
                file.map(|file| std::path::absolute(&file).ok().filter(|_| is_elsewhere).unwrap_or(file));
            let code = file.as_ref().map_or_else(
                || Ok(code.unwrap_or_default().into()),
                |file| request::read_source(client, file.as_ref(), &options.context),
            );
            let (file, args) =
                (file.map(|file| file.display().to_string()), words.into_iter().map(Text::from).collect());
            return run(client, code.map(|code| Command::Python { code, file, args }), &options);
        }
        Action::Attach { id, attending, client: name } => {
            let streams = attend::streams(attending);
            let exchange = client.call(&Call::Attach { id, client: name.clone(), streams });
            return attend::conclude(
                &attend::attend(client, exchange, streams, attending.json),
                attending.json,
                &name,
            );
        }
        Action::Check(arguments) => check(client, arguments),
        Action::Approve { id, always, lasts, json } => {
            let kind = always.map(|kind| {
                if matches!(kind, arguments::GrantKind::Exact) { GrantKind::Exact } else { GrantKind::Family }
            });
            let always = kind.map(|kind| Always { kind, lasts: lasts.unwrap_or_default() });
            answered(&id, "approved", client.ask(&OperatorCall::Approve { id: id.clone(), always })?, json)
        }
        Action::Deny { id, reason, json } => {
            answered(&id, "denied", client.ask(&OperatorCall::Deny { id: id.clone(), reason })?, json)
        }
        Action::Console | Action::Web(_) | Action::Mcp(_) | Action::Setup(_) | Action::Manual(_) => {
            Err(cannot("start execgated")(daemon_command("front")?.args(std::env::args_os().skip(1)).exec()))
        }
        Action::Shim { folder, name, ceiling, binary } => {
            pairing::shim(client, &folder, name, &ceiling, binary)
        }
        Action::Preview { id, json } => review::preview(client, id, json),
        Action::Diff(options) => review::diff(client, options),
        Action::Apply(options) => review::apply(client, options),
        Action::Discard(chosen) => review::discard(client, chosen),
        Action::Undo(which) => review::undo(client, which),
        Action::Pending(json) => listings::pending(client, json),
        Action::Jobs(action) => listings::jobs(client, action),
        Action::Grants(action) => listings::grants(client, action),
        Action::Pair { name, ceiling, anywhere, json } => {
            pairing::pair(client, name, &ceiling, anywhere, json)
        }
        Action::Clients(action) => pairing::clients(client, action),
        Action::Socket => {
            client.call(&Call::Hello)?.receive()?;
            let path = client.layout.socket(Socket::Request).into_os_string().into_encoded_bytes();
            output::write(rustix::stdio::stdout(), &[&path[..], b"\n"].concat())
        }
        Action::Quarantine(action) => listings::quarantine(client, action),
        Action::Profile(action) => listings::profile(client, action),
        Action::Ledger(action) => return ledger::perform(client, action),
        Action::Secret(action) => secrets::perform(client, action),
        Action::Serve { system, user, operators } => serve(client, system.then_some([user, operators])),
        Action::Status(json) => status(client, json),
        Action::Stop(Json { json }) => {
            let stopped = stop(client)?;
            if json { output::json(&json!({ "stopped": stopped })) } else { Ok(()) }
        }
        Action::Doctor(json) => return doctor::examine(client, json),
    }?;
    Ok(0)
}

/// bash would take a byte order mark and carriage returns for parts of words.
fn read_shell(client: &Client, file: &std::path::Path, context: &Context) -> Result<Text> {
    let source = request::read_source(client, file, context)?.0;
    if source.contains(&b'\r') && !source.contains(&b'\n') {
        return Err(cannot(format_args!("use {}", file.display()))(
            "its lines end in CR alone. Save it with LF or CRLF",
        ));
    }
    let lines = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&source).split(|&byte| byte == b'\n');
    Ok(Text(lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect::<Vec<_>>().join(&b'\n')))
}

fn run(client: &Client, command: Result<Command>, options: &Options) -> Result<u8> {
    let streams = attend::streams(options.attending);
    let exchange =
        command.and_then(|command| request::build(command, &options.context)).and_then(|mut request| {
            let default = (!options.background).then_some(DEFAULT_TIMEOUT_MS);
            request.timeout_ms = options.timeout.or(default).filter(|timeout| *timeout > 0);
            request.key = options.key.clone();
            (request.background, request.terminal) = (options.background, options.tty.then(terminal::window));
            let (overrides_policy, request) =
                (request.mode.is_some() || request.profile.is_some(), Box::new(request));
            match (options.yes, overrides_policy) {
                (true, _) => client.operate(&OperatorCall::RunApproved { request, streams }),
                (false, true) => client.call_as_best(Call::Run { request, streams }),
                (false, false) => client.call(&Call::Run { request, streams }),
            }
        });
    attend::conclude(
        &attend::attend(client, exchange, streams, options.attending.json),
        options.attending.json,
        &options.context.place.client,
    )
}

/// A shell's caller cannot come back to a request, so it waits for as long as the card does. It is never asked
/// on the terminal.
pub fn act_as_shim(shim: &std::path::Path) -> Result<u8> {
    let (client, request, output) = execgate_shim::request_of(shim)?;
    let attending = arguments::Attending { wait: u32::MAX.into(), json: false };
    let streams = Streams { output, ..attend::streams(attending) };
    let exchange = client.call(&Call::Run { request: Box::new(request), streams });
    // With any token, a client has none of an operator's authority.
    let client = Client { token: client.token.or(Some(String::new())), ..client };
    attend::conclude(&attend::attend(&client, exchange, streams, false), false, "shim")
}

fn check(client: &Client, Check { context, python, text, file, json }: Check) -> Result<()> {
    let read = if python { request::read_source } else { read_shell };
    let text =
        file.map_or_else(|| Ok(text.unwrap_or_default().into()), |file| read(client, &file, &context))?;
    let command = if python {
        Command::Python { code: text, file: None, args: Vec::new() }
    } else {
        Command::Shell(text)
    };
    let checked: Checked = client
        .call_as_best(Call::Check { request: Box::new(request::build(command, &context)?) })?
        .reply()?;
    if json.json {
        return output::json(&checked);
    }
    output::line(&format!("{} ({})", checked.class.name(), checked.decision))?;
    for part in
        checked.because.iter().filter(|part| checked.findings.iter().all(|finding| finding.part != **part))
    {
        output::line(&format!("  not a plain read: {part}"))?;
    }
    for finding in &checked.findings {
        output::line(&format!("  {}: {}", finding.label, finding.reason))?;
        output::line(&format!("    {}", finding.part))?;
    }
    Ok(())
}

fn answered(id: &str, answer: &str, grant: Option<GrantInfo>, Json { json }: Json) -> Result<()> {
    if json {
        return output::json(&json!({ "id": id, "answer": answer, "grant": grant }));
    }
    output::line(&format!("{answer} {id}"))?;
    grant.map_or(Ok(()), |grant| output::line(&format!("saved grant {}: {}", grant.id, grant.wording)))
}

/// `service` names the user and the operators of the system's.
fn serve(client: &Client, service: Option<[String; 2]>) -> Result<()> {
    let system = service.is_some();
    let chosen = Layout::chosen().map_err(cannot("use EXECGATE_HOME"))?;
    let layout = match system {
        true => chosen.unwrap_or_else(Layout::for_system),
        false if client.layout == Layout::for_system() => {
            return Err(cannot("serve")("this machine has a system supervisor"));
        }
        false => client.layout.clone(),
    };
    let mut command =
        Client::new(layout, BUILD).supervisor_command(if system { "system" } else { "foreground" })?;
    Err(cannot("start the supervisor")(command.args(service.into_iter().flatten()).exec()))
}

/// Starts no supervisor.
fn status(client: &Client, Json { json }: Json) -> Result<()> {
    if client.connect(Socket::Request)?.is_none() {
        return if json { output::json(&json!({ "running": false })) } else { output::line("not running") };
    }
    let overview: Overview = client.call_as_best(Call::Status)?.reply()?;
    let mut fields = json!(overview);
    fields["running"] = true.into();
    fields["state"] = client.layout.state.display().to_string().into();
    fields["policy"] = client.layout.policy().display().to_string().into();
    if json { output::json(&fields) } else { listings::fields(&fields) }
}

/// Needs no protocol, so it ends a supervisor of any version. Returns whether there was one.
pub fn stop(client: &Client) -> Result<bool> {
    let Some((_, pid)) = client.connect(Socket::Operator)? else { return Ok(false) };
    let end = || {
        let process = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        rustix::process::pidfd_send_signal(&process, Signal::TERM)?;
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut [PollFd::new(&process, PollFlags::IN)], None))
    };
    match end() {
        Ok(_) | Err(rustix::io::Errno::SRCH) => Ok(true),
        Err(rustix::io::Errno::PERM) => Err(cannot("stop the supervisor")("only root stops the system's")),
        Err(error) => Err(cannot("stop the supervisor")(error)),
    }
}
