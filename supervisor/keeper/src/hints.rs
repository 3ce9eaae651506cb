//! Reads a command's complaints, and says where the jail is behind them.
//!
//! A hint rests on the plan and on what the jail itself can see. It never looks at a path that is hidden, so
//! it is the same whether or not something is there.

use std::path::{Component, Path, PathBuf};

use execgate_protocol::Hint;
use sandbox_profiles::Plan;
use sandbox_profiles::plan::{Access, Mount};

use crate::guard::covers::{Covers, Kind};
use crate::offline;
use crate::resolve::{Facts, is_beneath, resolve};
use crate::site::Site;

const MAX_HINTS: usize = 5;
const MISSING: [&str; 5] =
    ["No such file", "ENOENT", "Directory nonexistent", "no such file", "NoSuchFileException"];
const READ_ONLY: [&str; 3] = ["Read-only file system", "EROFS", "read-only file system"];
const BUSY: [&str; 3] = ["resource busy", "EBUSY", "Invalid cross-device link"];
const DENIED: [&str; 3] = ["Permission denied", "EACCES", "permission denied"];
const OFFLINE: [&str; 10] = [
    "etwork is unreachable",
    "ENETUNREACH",
    "failure in name resolution",
    "failure resolving",
    "ould not resolve host",
    "ouldn't resolve host",
    "EAI_AGAIN",
    "UnknownHostException",
    "unable to resolve host",
    "Failed to connect to",
];
const REFUSED: [&str; 4] =
    ["Operation not permitted", "Function not implemented", "family not supported", "No permissions to"];
const REFUSED_CALLS: [&str; 9] =
    ["unshare", "namespace", "mount", "chroot", "io_uring", "bpf", "keyctl", "perf_event", "family not"];
const WRITING: [&str; 6] = ["create", "touch", "writ", "mkdir", "tee:", "remove"];

fn has(text: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| text.contains(sign))
}

/// Whether the keeper could have anything to say. A command that succeeds gets a hint only about a cover.
pub fn is_worth_asking(output: &str, command: &str, failed: bool) -> bool {
    let about_failures = [&MISSING[..], &DENIED, &OFFLINE, &REFUSED];
    has(output, &BUSY)
        || has(output, &READ_ONLY)
        || (failed && (command.contains(".env") || about_failures.iter().any(|signs| has(output, signs))))
}

pub(crate) struct Scene<'a> {
    pub plan: &'a Plan,
    pub site: &'a Site,
    pub covers: &'a Covers,
    /// What a full jail does not show is refused instead.
    pub is_reduced: bool,
    pub cwd: &'a Path,
    pub command: &'a str,
}

impl Scene<'_> {
    pub fn explain(&self, output: &str, failed: bool) -> Vec<Hint> {
        let mut hints = Vec::new();
        for line in output.lines() {
            let about_paths = words(line).into_iter().find_map(|word| {
                self.about_cover(line, word).or_else(|| self.about_place(line, word).filter(|_| failed))
            });
            // `sed -i` names only its temporary file.
            let named = || {
                words(self.command)
                    .into_iter()
                    .filter(|_| has(line, &BUSY))
                    .find_map(|word| self.about_cover(line, word))
            };
            hints.extend(about_paths.or_else(named).or_else(|| self.about_kernel(line).filter(|_| failed)));
        }
        if failed && hints.is_empty() {
            let is_masked = |path: &PathBuf| {
                let Some(Kind::Masked(mask)) = self.covers.get(path).map(|cover| &cover.kind) else {
                    return false;
                };
                let shown = std::fs::read_to_string(mask).unwrap_or_default();
                let mut names = shown.lines().filter_map(|line| Some(line.split_once('=')?.0));
                let is_named = |name: &str| {
                    output.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
                };
                self.plan.view || output.contains(".env") || names.any(is_named)
            };
            let named =
                words(self.command).into_iter().map(|word| tidy(&self.cwd.join(word))).filter(is_masked);
            hints.extend(
                named.filter(|path| !self.plan.lifted.iter().any(|(lifted, _)| lifted == path)).map(|path| {
                    let path = path.display().to_string();
                    Hint::new("hidden-file", format!("{path} is shown without its secret values."))
                        .lifted_by("--allow-read", &path)
                }),
            );
        }
        let mut distinct = Vec::new();
        for hint in hints {
            if distinct.len() < MAX_HINTS && !distinct.contains(&hint) {
                distinct.push(hint);
            }
        }
        distinct
    }

    fn about_cover(&self, line: &str, word: &str) -> Option<Hint> {
        let is_change = has(line, &READ_ONLY) || has(line, &BUSY);
        // Git names files from the top of the work tree.
        let mut places = [self.cwd, &self.site.workspace].into_iter().map(|base| tidy(&base.join(word)));
        let (path, cover) = places.find_map(|place| {
            let above = place.ancestors().find_map(|path| Some((path.to_owned(), self.covers.get(path)?)));
            let is_pin = has(line, &BUSY) && place != self.site.workspace && place != self.cwd;
            let beneath = || self.covers.paths().find(|path| is_pin && path.starts_with(&place));
            above.or_else(|| Some((place.clone(), self.covers.get(beneath()?)?)))
        })?;
        let path = path.display().to_string();
        match cover.kind {
            Kind::Protected if is_change => {
                let message =
                    format!("{path} is read-only in the jail, because the host runs what it holds.");
                Some(Hint::new("protected-file", message).lifted_by("--allow-write", &path))
            }
            Kind::Masked(_) if is_change => {
                let message = format!("{path} holds secrets, so the jail sees a read-only stand-in.");
                Some(Hint::new("hidden-file", message).lifted_by("--allow-write", &path))
            }
            Kind::Private | Kind::Sealed if is_change || has(line, &DENIED) => Some(Hint::new(
                "private-file",
                format!("{path} is closed to the jail, and no right opens it."),
            )),
            _ => None,
        }
    }

    fn about_place(&self, line: &str, word: &str) -> Option<Hint> {
        let is_read_only = has(line, &READ_ONLY);
        if !is_read_only && !has(line, if self.is_reduced { &DENIED } else { &MISSING }) {
            return None;
        }
        let path = self.destination(word);
        let shown = path.display().to_string();
        let is_home = |top: &Path| top == self.site.home.real;
        let rule = match self.plan.mount_of(&path) {
            _ if path.starts_with("/dev") || path.starts_with("/proc") || path.parent().is_none() => {
                return None;
            }
            // A word that is no path, or the name of the program that complains, falls in here too.
            Some((top, Mount::Host(Access::Read))) if is_read_only && !line.starts_with(word) => {
                match is_beneath(top, &self.plan.guarded[..1]) {
                    true if self.plan.view => {
                        return Some(Hint::new(
                            "read-only-view",
                            "This ran as a plain read, which cannot write.",
                        ));
                    }
                    true => {
                        return Some(Hint::new("read-only", "The profile makes the workspace read-only."));
                    }
                    false if word.contains('/') => "read-only",
                    false => return None,
                }
            }
            None => "outside-workspace",
            Some((top, Mount::Own(backing, _)))
                if self.could_be_the_hosts(&path, top, backing)
                    && (is_home(top) || self.command.contains(word)) =>
            {
                "outside-workspace"
            }
            _ => return None,
        };
        let message = match rule {
            "read-only" => format!("{shown} is read-only in the jail."),
            _ => format!("The jail does not show the host's {shown}, whether or not there is one."),
        };
        let hint = Hint::new(rule, message);
        if self.site.is_own(&path) {
            return Some(hint);
        }
        let name = path.file_name()?.to_string_lossy();
        let is_redirected = self
            .command
            .split('>')
            .skip(1)
            .any(|after| after.split_whitespace().next().is_some_and(|target| target.contains(&*name)));
        if !is_read_only && !is_redirected && !has(&line.replace(word, ""), &WRITING) {
            return Some(hint.lifted_by("--allow-read", &shown));
        }
        // A file that may be new needs its folder, unless that would be far too much.
        let is_known = rule == "read-only" && Facts::at(&path).is_some();
        let folder =
            path.parent().filter(|folder| !is_known && !is_home(folder) && folder.parent().is_some());
        Some(hint.lifted_by("--allow-write", &folder.unwrap_or(&path).display().to_string()))
    }

    /// In the jail's own home or `/tmp`, a name in a folder that a command made was never the host's.
    fn could_be_the_hosts(&self, path: &Path, top: &Path, backing: &Path) -> bool {
        let Some((folder, inside)) =
            path.parent().and_then(|folder| Some((folder, folder.strip_prefix(top).ok()?)))
        else {
            return false;
        };
        self.plan.mounts.keys().any(|at| at.starts_with(folder))
            || Facts::exactly(&backing.join(inside)).is_none()
    }

    /// Where `word` leads, following only the links that lie in the workspace.
    fn destination(&self, word: &str) -> PathBuf {
        let path = tidy(
            &word
                .strip_prefix("~/")
                .map_or_else(|| self.cwd.join(word), |rest| self.site.home.real.join(rest)),
        );
        let link = resolve(&path).and_then(|resolved| resolved.links.into_iter().next());
        match link.filter(|(place, _)| place.starts_with(&self.site.workspace)) {
            Some((place, target)) => {
                tidy(&place.with_file_name(target).join(path.strip_prefix(&place).unwrap_or(&path)))
            }
            None => path,
        }
    }

    fn about_kernel(&self, line: &str) -> Option<Hint> {
        if self.is_reduced && has(line, &OFFLINE) {
            return Some(Hint::new(
                "no-network",
                "The reduced tier has no sockets at all, and no right opens one.",
            ));
        }
        if has(line, &OFFLINE) && !has(line, &["localhost", "127.0.", "::1"]) {
            return Some(offline::hint(line, self.command, self.plan.door.is_some()));
        }
        let is_set_id = |word: &str| {
            word.contains("+s")
                || (word.len() == 4 && u32::from_str_radix(word, 8).is_ok_and(|mode| mode & 0o6000 != 0))
        };
        if has(line, &REFUSED)
            && has(line, &["chmod", "permissions", "mode"])
            && self.command.split_whitespace().any(is_set_id)
        {
            return Some(Hint::new("set-id", "The jail cannot make set-uid or set-gid files."));
        }
        (has(line, &REFUSED) && has(line, &REFUSED_CALLS)).then(|| {
            Hint::new(
                "system-call",
                "The jail refuses new namespaces, mounts, io_uring, bpf, keyrings and unusual sockets.",
            )
        })
    }
}

/// The pieces of a line that could be paths: what is quoted, what stands between colons, then each word.
fn words(line: &str) -> Vec<&str> {
    let is_quote = |c| matches!(c, '\'' | '"' | '‘' | '’' | '`');
    let quoted = line.split(is_quote).skip(1).step_by(2);
    let fields = line.split(": ").filter(|field| field.starts_with(['/', '.']));
    let bare = line.split(|c: char| c.is_whitespace() || is_quote(c) || "():;,<>|".contains(c));
    quoted
        .chain(fields)
        .chain(bare)
        .filter(|word| !word.is_empty() && !word.starts_with("//"))
        .take(64)
        .collect()
}

/// Removes `.` and `..` by their spelling alone.
fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, component| {
        match component {
            Component::ParentDir => drop(tidy.pop()),
            other => tidy.push(other),
        }
        tidy
    })
}
