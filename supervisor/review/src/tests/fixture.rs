//! A real tree, a store and the overlay of the two.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use execgate_protocol::{Detail, Diff, Settled, Settlement, Text};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use sandbox_profiles::Result;

use crate::{Held, Root, Subject};

/// Each path's mode and content.
pub type Tree = BTreeMap<PathBuf, (String, String)>;

pub fn tree(top: &Path) -> Tree {
    let (mut found, mut waiting) = (Tree::new(), vec![top.to_owned()]);
    while let Some(folder) = waiting.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let about = path.symlink_metadata().unwrap();
            let content = match () {
                () if about.is_symlink() => fs::read_link(&path).unwrap().into_os_string().into_vec(),
                () if about.is_file() => fs::read(&path).unwrap(),
                () => Vec::new(),
            };
            let entry = (format!("{:o}", about.mode()), content.escape_ascii().to_string());
            found.insert(path.strip_prefix(top).unwrap().into(), entry);
            waiting.extend(about.is_dir().then_some(path));
        }
    }
    found
}

pub fn sh(folder: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

pub fn is_protected(subject: &Subject) -> bool {
    subject.path.ends_with(".envrc") || subject.path.parent().is_some_and(|it| it.ends_with("hooks"))
}

pub fn texts(paths: &[&str]) -> Vec<Text> {
    paths.iter().map(|&path| path.into()).collect()
}

pub fn apply(paths: &[&str]) -> Settlement {
    Settlement::Apply { paths: texts(paths), token: None, protected: false }
}

pub fn discard(paths: &[&str]) -> Settlement {
    Settlement::Discard { paths: texts(paths) }
}

pub fn open(top: &Path) -> Held {
    let real = top.join("real");
    Held::open(&top.join("store"), vec![Root { path: real.clone(), lower: real }]).unwrap()
}

pub struct Fixture {
    pub held: Held,
    pub top: PathBuf,
    pub real: PathBuf,
    mounts: Vec<PathBuf>,
    _folder: tempfile::TempDir,
}

impl Fixture {
    /// In memory, where a sync costs nothing. The store has a file system of its own.
    pub fn new(setup: &str) -> Self {
        Self::with(&["real", "store"], setup)
    }

    pub fn on_disk(setup: &str) -> Self {
        Self::with(&[], setup)
    }

    fn with(in_memory: &[&str], setup: &str) -> Self {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let top = folder.path().canonicalize().unwrap();
        ["real", "store", "view"].iter().for_each(|name| fs::create_dir(top.join(name)).unwrap());
        let mounts: Vec<_> = in_memory.iter().map(|name| top.join(name)).collect();
        mounts
            .iter()
            .for_each(|at| mount("tmpfs", at, "tmpfs", MountFlags::empty(), c"size=32m,mode=755").unwrap());
        let real = top.join("real");
        if !setup.is_empty() {
            sh(&real, setup);
        }
        Self { held: open(&top), top, real, mounts, _folder: folder }
    }

    pub fn mounted<T>(&mut self, layer: usize, act: impl FnOnce(&Path, &mut Held) -> T) -> T {
        let (layer, view) = (&self.held.layers()[layer], self.top.join("view"));
        let [lower, upper, work] = [&layer.root.lower, &layer.upper, &layer.work].map(|path| path.display());
        let options =
            CString::new(format!("lowerdir={lower},upperdir={upper},workdir={work},userxattr")).unwrap();
        mount("overlay", &view, "overlay", MountFlags::empty(), &*options).unwrap();
        let outcome = act(&view, &mut self.held);
        unmount(&view, UnmountFlags::empty()).unwrap();
        outcome
    }

    pub fn command<T>(&mut self, act: impl FnOnce(&Path) -> T) -> T {
        self.held.begin().unwrap();
        let outcome = self.mounted(0, |view, _| act(view));
        self.held.settle(true).unwrap();
        outcome
    }

    pub fn session(&mut self, script: &str) -> String {
        self.command(|view| sh(view, script))
    }

    pub fn user(&self, script: &str) -> String {
        sh(&self.real, script)
    }

    pub fn view(&mut self) -> Tree {
        self.mounted(0, |view, _| tree(view))
    }

    pub fn diff(&mut self) -> Diff {
        self.held.diff(&Detail { patch: true, ..Detail::default() }, &is_protected).unwrap()
    }

    /// The summary without its totals, with single spaces.
    pub fn lines(&mut self) -> Vec<String> {
        let mut lines = self.diff().summary();
        lines.pop();
        lines.iter().map(|(_, line)| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    pub fn perform(&mut self, what: &Settlement) -> Result<Settled> {
        self.held.perform(what, &is_protected)
    }

    /// Also checks that the refusal changes nothing.
    #[track_caller]
    pub fn assert_refuses(&mut self, what: &Settlement, words: &str) {
        let before = (tree(&self.real), self.view());
        let error = self.perform(what).unwrap_err().0;
        assert!(error.contains(words), "{error}");
        assert_eq!((tree(&self.real), self.view()), before);
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        for at in self.mounts.iter().chain([&self.top.join("view")]) {
            let _ = unmount(at, UnmountFlags::DETACH);
        }
    }
}
