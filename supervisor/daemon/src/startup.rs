//! Becomes the one supervisor of a layout.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use execgate_ledger::Keys;
use execgate_protocol::{Layout, Socket};
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit};
use sandbox_profiles::{Error, Result, Step, sys};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::service::Service;
use crate::sessions::Sessions;
use crate::{Supervisor, grants, lifetime, passages, policy_file, record, saved, secrets, server};

/// How long an earlier supervisor may take to finish stopping.
const HANDOVER: Duration = Duration::from_secs(15);
const MAX_LOG: u64 = 1 << 20;
const OPEN_FILES: u64 = 1 << 16;

pub fn start_logging() {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
}

/// A detached supervisor tells its starter how it went on stdout, which it then closes. The system's is
/// given the `names` of its user and of its operators' group.
pub fn serve(layout: Layout, build: &'static str, detached: bool, names: &[OsString]) -> ExitCode {
    let served = leave_starter_behind(detached)
        .step("detach from the starter")
        .and_then(|()| {
            names
                .first_chunk()
                .map(|[user, group]| Service::find(&user.to_string_lossy(), &group.to_string_lossy()))
                .transpose()
        })
        .and_then(|service| run(layout, build, detached, service));
    let Err(error) = served else { return ExitCode::SUCCESS };
    let _ =
        if detached { write!(io::stdout(), "{error}") } else { writeln!(io::stderr(), "execgate: {error}") };
    ExitCode::from(125)
}

/// The starter has cleared the environment, but for what names a company's proxy.
fn leave_starter_behind(detached: bool) -> io::Result<()> {
    sys::close_inherited(&[])?;
    sys::reset_signals();
    sys::ignore_write_signals();
    rustix::process::umask(Mode::from(0o077));
    std::env::set_current_dir("/")?;
    if detached {
        rustix::process::setsid()?;
    }
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.unwrap_or(OPEN_FILES).min(OPEN_FILES));
    Ok(rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

fn run(layout: Layout, build: &'static str, detached: bool, service: Option<Service>) -> Result<()> {
    service.map_or_else(|| make_folders(&layout), |_| Service::make_folders(&layout))?;
    let _lock = take_lock(&layout)?;
    service.iter().try_for_each(|service| service.claim_folders(&layout))?;
    if detached {
        log_to(&layout.log()).step(format_args!("open {}", layout.log().display()))?;
    }
    start_logging();
    if let Err(error) = execgate_keeper::cgroups::take_delegation() {
        tracing::debug!("cgroup v2 is not delegated: {error}");
    }
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().step("start the runtime")?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let stop_signal = lifetime::stop_signal().step("listen for signals")?;
        let (reload, sessions) =
            (signal(SignalKind::hangup()).step("listen for signals")?, Sessions::new(service.is_some()));
        let listen = || {
            let one = |socket| {
                bind(&layout, socket, service)
                    .step(format_args!("listen on {}", layout.socket(socket).display()))
            };
            Ok::<_, Error>([
                (Socket::Operator, one(Socket::Operator)?),
                (Socket::Request, one(Socket::Request)?),
            ])
        };
        // Clients trust the system's sockets because root made them. From here on, only the launcher has privileges.
        let early = service.map(|_| listen()).transpose()?;
        service
            .iter()
            .try_for_each(|service| sandbox_profiles::helpers::become_service(service.uid, service.gid))?;
        let supervisor = open(&layout, build, service, sessions)?;
        for (socket, listener) in early.map_or_else(listen, Ok)? {
            tokio::task::spawn_local(server::accept(supervisor.clone(), listener, socket));
        }
        tokio::task::spawn_local(supervisor.clone().reload_on(reload));
        tokio::task::spawn_local(supervisor.clone().publish_heads());
        tokio::task::spawn_local(supervisor.clone().recover_reviews());
        tracing::info!(pid = std::process::id(), build, system = service.is_some(), "listening");
        if detached {
            File::open("/dev/null")
                .and_then(|null| Ok(rustix::stdio::dup2_stdout(null)?))
                .step("release the starter")?;
        }
        lifetime::live(&supervisor, stop_signal, detached).await;
        if supervisor.has_lost_launcher.get() { Err(Error("the launcher was killed".into())) } else { Ok(()) }
    })
}

/// Opens all that is stored.
fn open(
    layout: &Layout,
    build: &'static str,
    service: Option<Service>,
    sessions: Sessions,
) -> Result<Rc<Supervisor>> {
    // The helpers start while the ledger opens.
    let screener = crate::screener::Screener::new();
    let has_been_used = || execgate_ledger::needs_keys(&layout.ledger()) || saved::has_sealed(&layout.state);
    let keys = Arc::new(Keys::open(&layout.state.join("keys"), has_been_used).map_err(record::failure)?);
    let converted = refuse_clear_files(layout)?;
    let supervisor = Rc::new(Supervisor {
        policy: policy_file::PolicyFile::new(layout.policy(), service.is_some()),
        record: record::Record::open(&layout.ledger(), &keys)?,
        grants: grants::Grants::open(&layout.state, &keys)?,
        secrets: secrets::Secrets::open(&layout.state, &keys)?,
        passages: passages::Passages::open(&layout.state, &keys)?,
        owners: crate::quarantine::Owners::open(&layout.state)?,
        pruning: Default::default(),
        turns: Default::default(),
        clients: crate::clients::Clients::open(&layout.state)?,
        reviews: crate::reviews::Reviews::open(&layout.state)?,
        gate: Default::default(),
        jobs: Default::default(),
        network: Default::default(),
        notifier: Default::default(),
        changed: watch::Sender::new(()),
        stopping: watch::Sender::new(false),
        started: Instant::now(),
        last_call: Cell::new(Instant::now()),
        keys,
        screener,
        sessions,
        layout: layout.clone(),
        service,
        has_lost_launcher: Cell::new(false),
        build,
    });
    if !converted.exists() {
        File::create(&converted).step(format_args!("make {}", converted.display()))?;
    }
    Ok(supervisor)
}

/// Files in the formats that needed no key are taken over once. Later, anyone could have written one. Returns the
/// file that marks that time as past.
fn refuse_clear_files(layout: &Layout) -> Result<PathBuf> {
    let mark = layout.state.join("keys/converted");
    if mark.exists() && (execgate_ledger::is_format_1(&layout.ledger()) || grants::are_clear(&layout.state)) {
        let error = Error(format!(
            "the ledger or the grants in {} have been replaced with an unsigned, older format",
            layout.state.display()
        ));
        return Err(error.cure(&format!("If you restored them from a backup, remove {}", mark.display())));
    }
    Ok(mark)
}

fn make_folders(layout: &Layout) -> Result<()> {
    for folder in [&layout.config, &layout.state, &layout.run] {
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            match *folder == layout.run {
                true if fs::metadata(folder)?.uid() != rustix::process::geteuid().as_raw() => {
                    Err(io::Error::other("it belongs to another user"))
                }
                true => fs::set_permissions(folder, Permissions::from_mode(0o700)),
                false => Ok(()),
            }
        };
        // The policy's folder is made only so that no jail can be the first to make it.
        match make() {
            Err(_) if *folder == layout.config && *folder != layout.state => {}
            made => made.step(format_args!("use {}", folder.display()))?,
        }
    }
    Ok(())
}

fn take_lock(layout: &Layout) -> Result<File> {
    let path = layout.lock();
    let lock = File::create(&path).step(format_args!("open {}", path.display()))?;
    let deadline = Instant::now() + HANDOVER;
    while let Err(error) = lock.try_lock() {
        let is_serving =
            layout.with_address(Socket::Operator, |address| UnixStream::connect(address)).is_ok();
        match error {
            fs::TryLockError::Error(error) => {
                return Err(error).step(format_args!("lock {}", path.display()));
            }
            _ if is_serving || Instant::now() > deadline => {
                return Err(Error(format!("another supervisor holds {}", path.display()))
                    .cure("End it with `execgate stop`"));
            }
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
    Ok(lock)
}

fn log_to(path: &Path) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|log| log.len() > MAX_LOG) {
        fs::rename(path, path.with_extension("log.old"))?;
    }
    Ok(rustix::stdio::dup2_stderr(File::options().append(true).create(true).mode(0o600).open(path)?)?)
}

/// With the lock held, a socket that is there already is a stale one.
fn bind(layout: &Layout, socket: Socket, service: Option<Service>) -> io::Result<tokio::net::UnixListener> {
    let _ = fs::remove_file(layout.socket(socket));
    let listener = layout.with_address(socket, |address| UnixListener::bind(address))?;
    let mode = service.map_or(0o600, |_| if socket == Socket::Request { 0o666 } else { 0o660 });
    std::os::unix::fs::chown(layout.socket(socket), None, service.map(|service| service.operators))?;
    fs::set_permissions(layout.socket(socket), Permissions::from_mode(mode))?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}
