//! A session's jails: one for each plan, kept from request to request.

use std::collections::VecDeque;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{AtFlags, CWD, FileType};
use sandbox_profiles::channel::memory_file;
use sandbox_profiles::mounts::open_path;
use sandbox_profiles::plan::Mount;
use sandbox_profiles::{Jail, Plan, Report, Result, Spawn, Step};

use crate::clean_home::CleanHome;
use crate::guard::covers::{self, Covers};
use crate::resolve::Facts;

/// Beyond the tags of requests. What a helper leaves behind belongs to no task, and is killed.
const HELPER_TAG: u64 = 1 << 62;
const HELPER_TIME: Duration = Duration::from_secs(3);
const HELPER_OUTPUT: usize = 16 << 20;
const IDLE_JAILS: usize = 4;

pub struct Kept {
    pub id: u64,
    pub jail: Jail,
    /// It was built for one request's rights, and goes when that request's processes do.
    pub has_rights: bool,
    /// It has had every cover put in once.
    is_covered: bool,
    /// The supervisor has its listeners.
    pub has_open_door: bool,
    /// Present if no other request may use the jail.
    clean_home: Option<CleanHome>,
}

/// The most recently used one is last.
#[derive(Default)]
pub struct Jails {
    pub all: Vec<Kept>,
    /// Reports that arrived while the keeper waited for a helper.
    pub deferred: VecDeque<(u64, Report)>,
    /// The jails with a door that have gone, of which the supervisor is yet to hear.
    pub closed_doors: Vec<u64>,
    started: u64,
}

impl Jails {
    pub fn find(&mut self, plan: &Plan) -> Option<u64> {
        let index = self.all.iter().rposition(|kept| kept.clean_home.is_none() && kept.jail.plan == *plan)?;
        self.all[index..].rotate_left(1);
        self.all.last().map(|kept| kept.id)
    }

    pub fn add(&mut self, jail: Jail, has_rights: bool, clean_home: Option<CleanHome>) -> u64 {
        self.started += 1;
        self.all.push(Kept {
            id: self.started,
            jail,
            has_rights,
            is_covered: false,
            has_open_door: false,
            clean_home,
        });
        self.started
    }

    pub fn get(&mut self, id: u64) -> Option<&mut Jail> {
        self.all.iter_mut().find(|kept| kept.id == id).map(|kept| &mut kept.jail)
    }

    pub fn first_pids(&self) -> Vec<i32> {
        self.all.iter().map(|kept| kept.jail.first_pid()).collect()
    }

    /// Ends the jails that are not `in_use` and not worth keeping.
    pub fn trim(&mut self, in_use: impl Fn(u64) -> bool) {
        let idle = || self.all.iter().rev().filter(|kept| !in_use(kept.id));
        let surplus = idle()
            .filter(|kept| !kept.has_rights)
            .skip(IDLE_JAILS)
            .chain(idle().filter(|kept| kept.has_rights));
        for id in surplus.map(|kept| kept.id).collect::<Vec<_>>() {
            self.remove(id);
        }
    }

    pub fn remove(&mut self, id: u64) {
        let Some(index) = self.all.iter().position(|kept| kept.id == id) else { return };
        let mut gone = self.all.remove(index);
        let (plan, made) = (gone.jail.plan.clone(), std::mem::take(&mut gone.jail.made));
        let (had_rights, clean_home) = (gone.has_rights, gone.clean_home.take());
        self.closed_doors.extend(gone.has_open_door.then_some(id));
        drop(gone);
        // An empty mount point left in the lasting home would pass for the file that a right once showed.
        for path in made.iter().rev().filter(|_| had_rights) {
            let home = |plan: &Plan| plan.mount_of(path.parent()?).map(|(_, mount)| mount.clone());
            let needs_it = |kept: &&mut Kept| {
                home(&kept.jail.plan) == home(&plan)
                    && kept.jail.plan.mounts.keys().any(|at| at.starts_with(path))
            };
            match self.all.iter_mut().find(needs_it) {
                Some(heir) => heir.jail.made.insert(0, path.clone()),
                None => drop(remove_mount_point(&plan, path)),
            }
        }
        drop(clean_home);
    }

    pub fn uncover(&mut self, covers: &mut Covers) {
        for path in std::mem::take(&mut covers.withdrawn).iter().filter(|path| covers.get(path).is_none()) {
            self.all.iter().for_each(|kept| while covers::take_off(path, &kept.jail).is_some() {});
        }
    }

    /// Brings every jail up to date with `covers`. Returns false if a file moved before it could be covered.
    pub fn cover(&mut self, covers: &mut Covers) -> Result<bool> {
        let mut missed = Vec::new();
        for kept in &mut self.all {
            let paths: Vec<_> =
                if kept.is_covered { covers.changed.iter().collect() } else { covers.paths().collect() };
            for path in paths {
                if !covers.apply(path, &kept.jail).step(format_args!("cover {}", path.display()))? {
                    missed.push(path.clone());
                }
            }
            if !kept.jail.plan.copies.is_empty() {
                covers.apply_to_copies(&kept.jail).step("hide files in the copy")?;
            }
            kept.is_covered = true;
        }
        covers.changed = missed.into_iter().collect();
        Ok(covers.changed.is_empty())
    }

    /// The output of `git cat-file --batch` in the view `id`, where git sees no more than a command could.
    pub fn ask_git(
        &mut self,
        id: u64,
        repository: &Path,
        questions: &[u8],
        path_variable: &str,
    ) -> io::Result<Vec<u8>> {
        let words = |words: &[&[u8]]| {
            words.iter().map(|word| CString::new(*word)).collect::<std::result::Result<Vec<_>, _>>()
        };
        let folder = repository.as_os_str().as_bytes();
        let argv = words(&[
            b"git",
            b"-c",
            b"core.fsmonitor=false",
            b"-c",
            b"safe.directory=*",
            b"-C",
            folder,
            b"cat-file",
            b"--batch",
        ])?;
        let env = words(&[format!("PATH=/usr/bin:/bin:{path_variable}").as_bytes()])?;
        let spawn = Spawn {
            tag: HELPER_TAG,
            program: argv[0].clone(),
            argv,
            env,
            cwd: "/".into(),
            ..Spawn::default()
        };
        let (mut output, writer) = io::pipe()?;
        let descriptors = vec![
            memory_file(questions)?.into(),
            writer.into(),
            File::options().write(true).open("/dev/null")?.into(),
        ];
        let jail = &mut self.all.iter_mut().find(|kept| kept.id == id).ok_or(io::ErrorKind::NotFound)?.jail;
        jail.spawn(spawn, descriptors)?;
        let (deadline, mut answer, mut chunk) = (Instant::now() + HELPER_TIME, Vec::new(), [0; 16 << 10]);
        while answer.len() < HELPER_OUTPUT {
            let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()))
                .map_err(io::Error::other)?;
            let mut sources =
                [output.as_fd(), jail.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            if rustix::event::poll(&mut sources, Some(&left))? == 0 {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let [has_output, has_report] = sources.map(|source| !source.revents().is_empty());
            if has_report {
                self.deferred.push_back((id, jail.report()?));
            }
            match has_output.then(|| output.read(&mut chunk)).transpose()? {
                Some(0) => break,
                length => answer.extend_from_slice(&chunk[..length.unwrap_or(0)]),
            }
        }
        Ok(answer)
    }
}

fn remove_mount_point(plan: &Plan, path: &Path) -> Option<()> {
    let (top, Mount::Own(backing, _)) = plan.mount_of(path.parent()?)? else { return None };
    let folder = open_path(CWD, &backing.join(path.parent()?.strip_prefix(top).ok()?)).ok()?;
    let name = Path::new(path.file_name()?);
    let flags = match Facts::of(open_path(&folder, name).ok()?).ok()? {
        facts if facts.kind == FileType::Directory => AtFlags::REMOVEDIR,
        facts => (facts.size == 0 && facts.mode == 0).then_some(AtFlags::empty())?,
    };
    rustix::fs::unlinkat(&folder, name, flags).ok()
}
