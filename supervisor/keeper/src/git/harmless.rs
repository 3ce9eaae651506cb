//! The git settings and pointers that a jail may leave for the host, because none makes git run anything.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config::Entry;
use crate::resolve::{Facts, is_beneath, resolve_from};

/// What `init`, `clone`, `checkout`, `remote`, `submodule` and `sparse-checkout` write, identity, and a few
/// switches that scripts set as a matter of course.
const ANY_VALUE: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase \
    core.precomposeunicode core.symlinks core.sharedrepository receive.denynonfastforwards \
    extensions.objectformat extensions.refstorage extensions.relativeworktrees extensions.worktreeconfig \
    user.name user.email author.name author.email committer.name committer.email \
    branch.*.merge branch.*.rebase branch.*.description branch.*.vscode-merge-base remote.*.fetch remote.*.tagopt remote.*.mirror \
    submodule.active submodule.*.active submodule.*.branch \
    core.sparsecheckout core.sparsecheckoutcone index.sparse core.autocrlf core.eol \
    init.defaultbranch pull.rebase pull.ff push.default gc.auto advice.* color.ui";
const ONLY_FALSE: &str = "commit.gpgsign tag.gpgsign";
const ADDRESSES: &str = "remote.*.url submodule.*.url branch.*.remote branch.*.pushremote";
const SCHEMES: [&str; 4] = ["https", "http", "ssh", "git"];

/// Where a config or pointer file lies.
pub struct Surroundings<'a> {
    /// The folder that holds the file.
    pub folder: &'a Path,
    /// The folders that the guard watches.
    pub guarded: &'a [PathBuf],
    /// Folders that a jail can write to and the guard does not watch.
    pub unguarded: &'a [PathBuf],
}

impl Surroundings<'_> {
    pub fn may_add(&self, entry: &Entry, trusted: &[Entry]) -> bool {
        if entry.is_one_of(ADDRESSES) {
            // A second address for one of the host's remotes would receive the user's pushes too.
            let is_the_hosts = entry.key == "url" && trusted.iter().any(|known| known.name() == entry.name());
            return !is_the_hosts && self.is_harmless_address(entry.text());
        }
        // A partial clone fetches from its remote unasked, which must not start on one of the host's repositories.
        if entry.is_one_of("remote.*.promisor remote.*.partialclonefilter extensions.partialclone") {
            return trusted.is_empty();
        }
        if entry.is_one_of("submodule.*.update") {
            return ["checkout", "rebase", "merge", "none"].contains(&entry.text());
        }
        if entry.is_one_of("core.worktree") {
            let is_submodule = self.folder.iter().any(|name| name == "modules");
            let is_ordinary = |tree: PathBuf| !tree.iter().any(|name| name == ".git");
            return is_submodule && self.inside(Path::new(entry.text())).is_some_and(is_ordinary);
        }
        entry.is_one_of(ANY_VALUE) || (entry.is_one_of(ONLY_FALSE) && entry.text() == "false")
    }

    pub fn may_remove(entry: &Entry) -> bool {
        let is_address = entry.is_one_of(ADDRESSES) && !entry.is_one_of("remote.*.url");
        is_address
            || entry.is_one_of(ANY_VALUE)
            || entry.is_one_of(ONLY_FALSE)
            || entry.is_one_of("core.worktree submodule.*.update")
    }

    fn is_harmless_address(&self, address: &str) -> bool {
        // `name::` and unknown schemes start a helper program; a dash could become an option of ssh.
        if address.contains("::")
            || address.starts_with(['-', '~'])
            || address.contains("://-")
            || address.contains(char::is_control)
        {
            return false;
        }
        match address.strip_prefix("file://").unwrap_or(address) {
            remote if remote.contains("://") => {
                SCHEMES.iter().any(|scheme| remote.starts_with(&format!("{scheme}://")))
            }
            // A push to a local repository runs that repository's hooks.
            local => [self.folder, self.folder.parent().unwrap_or(self.folder)].iter().all(|base| {
                resolve_from(base, Path::new(local)).is_some_and(|place| {
                    is_beneath(&place.real, self.guarded) || !is_beneath(&place.real, self.unguarded)
                })
            }),
        }
    }

    /// Where `path` leads from this folder, if it stays among the guarded folders and passes no link.
    fn inside(&self, path: &Path) -> Option<PathBuf> {
        let place = resolve_from(self.folder, path)?;
        (place.links.is_empty() && is_beneath(&place.real, self.guarded)).then_some(place.real)
    }

    /// For a `.git` file: whatever git accepts at a guarded place is guarded as a git folder.
    pub fn is_harmless_pointer(&self, content: &[u8]) -> bool {
        content
            .strip_prefix(b"gitdir: ")
            .and_then(path_in)
            .is_some_and(|target| self.inside(target).is_some())
    }

    /// For a `commondir` file: the one that `git worktree add` writes.
    pub fn is_harmless_commondir(&self, content: &[u8]) -> bool {
        let is_worktree = self.folder.parent().is_some_and(|parent| parent.ends_with("worktrees"));
        is_worktree
            && path_in(content) == Some(Path::new("../.."))
            && self.inside(Path::new("../..")).is_some()
    }
}

/// The path in a pointer file, which git reads up to its final line ends.
pub fn path_in(mut content: &[u8]) -> Option<&Path> {
    while let [rest @ .., b'\n' | b'\r'] = content {
        content = rest;
    }
    (!content.is_empty() && !content.contains(&0)).then(|| Path::new(OsStr::from_bytes(content)))
}

/// The names whose arrival can turn a folder into a git folder.
pub const MAKES_GIT_FOLDER: [&str; 5] = ["HEAD", "objects", "refs", "commondir", "worktrees"];

/// Whether git could take config and hooks from `folder`, whatever it is called.
pub fn is_git_folder(folder: &Path) -> bool {
    looks_like_git(folder, |name| Facts::at(&folder.join(name)).is_some())
}

/// The same, if it has the entries that `has` says.
pub fn looks_like_git(folder: &Path, has: impl Fn(&str) -> bool) -> bool {
    folder.ends_with(".git")
        || (has("objects") && has("refs") && (has("HEAD") || has("worktrees")))
        || (has("commondir") && has("HEAD"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::config::parse;

    fn allows(text: &str) -> bool {
        let (guarded, unguarded) = (["/no/project".into()], ["/no/state".into()]);
        let place = Surroundings {
            folder: Path::new("/no/project/.git/modules/m"),
            guarded: &guarded,
            unguarded: &unguarded,
        };
        let trusted = parse(b"[remote \"origin\"]\nurl = https://example.invalid/a").0;
        place.may_add(&parse(text.as_bytes()).0[0], &trusted)
    }

    #[test]
    fn only_settings_that_run_nothing_are_allowed() {
        for text in [
            "[user] name = A",
            "[Branch \"a.b\"] merge = x",
            "[remote \"up\"] url = git@example.invalid:r.git",
            "[remote \"up\"] url = ../other",
            "[core] worktree = ../../../m",
            "[commit] gpgsign = false",
        ] {
            assert!(allows(text), "{text}");
        }
        for text in [
            "[core] pager = x",
            "[core] fsmonitor = x",
            "[include] path = x",
            "[alias] a = b",
            "[user \"x\"] name = A",
            "[remote \"up\"] url = ext::sh",
            "[remote \"up\"] url = x://y",
            "[remote \"up\"] uploadpack = x",
            "[remote \"origin\"] url = https://example.invalid/b",
            "[remote \"up\"] url = /no/state/home/r",
            "[branch \"a\"] remote = -oProxyCommand=x",
            "[submodule \"m\"] update = !x",
            "[core] worktree = /no",
            "[core] worktree = ../../hooks",
            "[commit] gpgsign",
        ] {
            assert!(!allows(text), "{text}");
        }
    }
}
