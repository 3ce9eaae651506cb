//! Hidden files: a jail sees what git already holds of one or, failing that, its names without their values.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use sandbox_profiles::Result;

use super::Guard;
use super::covers::Kind;
use super::rules::Alias;
use crate::resolve::{Facts, read_exactly};
use crate::stage::MASKS;

/// A larger file shows as empty, unless git holds it.
const MAX_READ: u64 = 4 << 20;

#[derive(Default)]
pub struct Hidden {
    /// Each hidden file, as it was when its mask was last decided.
    pub files: BTreeMap<PathBuf, Option<Facts>>,
    /// Those whose mask is yet to be decided.
    pub stale: BTreeSet<PathBuf>,
    masks: u64,
}

/// Runs git in the read-only view: given a repository and the lines for `cat-file --batch`, its output.
pub type AskGit<'a> = &'a mut dyn FnMut(&Path, Vec<u8>) -> Result<Vec<u8>>;

impl Guard {
    /// A file that a running command may have made stays as it is until the next request starts.
    pub(super) fn note_hidden(&mut self, path: &Path, facts: &Facts, is_the_hosts: bool) {
        if self.hidden.files.entry(path.to_owned()).or_default().as_ref() == Some(facts) {
            return;
        }
        self.hidden.stale.insert(path.to_owned());
        if is_the_hosts || self.covers.get(path).is_some() {
            self.mask_for_now(path, facts);
        }
    }

    /// Covers the file before anything is asked of git, which runs under the jail's own config.
    fn mask_for_now(&mut self, path: &Path, facts: &Facts) {
        match (facts.kind, self.covers.get(path).map(|cover| cover.kind.clone())) {
            (FileType::RegularFile, Some(mask @ Kind::Masked(_))) => self.covers.set(path, mask, facts),
            (FileType::RegularFile, _) => self.mask(path, facts, &names_in(path)),
            (FileType::Symlink, _) => {
                self.covers.set(path, Kind::Protected, facts);
                self.follow(path, Alias::Hidden, path);
            }
            // Secret managers serve a .env as a FIFO.
            _ => self.covers.set(path, Kind::Private, facts),
        }
        self.follow_other_names(path, facts, Alias::Hidden);
        self.anchor(path);
    }

    /// Shows `content` at `path`. An existing mask is rewritten where it lies, so the file is never bare.
    fn mask(&mut self, path: &Path, facts: &Facts, content: &[u8]) {
        let mask = match self.covers.get(path).map(|cover| &cover.kind) {
            Some(Kind::Masked(mask)) => mask.clone(),
            _ => loop {
                self.hidden.masks += 1;
                let mask = Path::new(MASKS).join(self.hidden.masks.to_string());
                if !mask.exists() {
                    break mask;
                }
            },
        };
        let write = || -> io::Result<()> {
            if fs::read(&mask).ok().as_deref() != Some(content) {
                let file = File::options().write(true).create(true).truncate(false).open(&mask)?;
                file.write_all_at(content, 0)?;
                file.set_len(content.len() as u64)?;
            }
            fs::set_permissions(&mask, Permissions::from_mode(facts.mode & 0o777 | 0o400))
        };
        if let Err(error) = write() {
            self.fault = Some(format!("cannot mask {}: {error}", path.display()));
        }
        self.covers.set(path, Kind::Masked(mask), facts);
    }

    /// Covers every hidden file that is new or has changed.
    pub fn mask_changed(&mut self) {
        // A bare file can change through a descriptor that is never closed, which raises no event.
        let is_bare = |path: &&PathBuf| self.covers.get(path).is_none();
        let doubtful: Vec<_> =
            self.hidden.files.keys().filter(is_bare).chain(&self.hidden.stale).cloned().collect();
        for path in doubtful {
            if let Some(facts) = Facts::exactly(&path).filter(|facts| facts.kind != FileType::Directory) {
                self.note_hidden(&path, &facts, true);
            }
        }
    }

    /// Whether `refine_masks` has anything to ask git.
    pub fn needs_git(&self) -> bool {
        self.refinable().any(|path| self.repository_of(path).is_some())
    }

    fn refinable(&self) -> impl Iterator<Item = &PathBuf> {
        let is_as_decided = |path: &Path| {
            self.hidden.files.get(path).is_some_and(|seen| seen.is_some() && *seen == Facts::exactly(path))
        };
        self.hidden.stale.iter().filter(move |path| self.covers.get(path).is_some() || is_as_decided(path))
    }

    fn repository_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let mut folders =
            path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.rules.project[0]));
        folders.find(|folder| Facts::at(&folder.join(".git")).is_some())
    }

    /// Gives each file that was covered for now its real mask.
    pub fn refine_masks(&mut self, ask_git: AskGit) -> Result<()> {
        let mut by_repository: BTreeMap<Option<PathBuf>, Vec<PathBuf>> = BTreeMap::new();
        for path in self.refinable() {
            let repository =
                self.repository_of(path).filter(|_| !path.as_os_str().as_bytes().contains(&b'\n'));
            by_repository.entry(repository.map(PathBuf::from)).or_default().push(path.clone());
        }
        for (repository, paths) in by_repository {
            let answer =
                repository.map(|top| ask_git(&top, questions(&top, &paths))).transpose()?.unwrap_or_default();
            let mut answer = &answer[..];
            for path in paths {
                let (staged, committed) = (next_blob(&mut answer), next_blob(&mut answer));
                self.decide(&path, staged.or(committed));
            }
        }
        Ok(())
    }

    fn decide(&mut self, path: &Path, held: Option<&[u8]>) {
        self.hidden.stale.remove(path);
        let Some(facts) = Facts::exactly(path) else { return };
        self.hidden.files.insert(path.to_owned(), Some(facts));
        match held {
            _ if facts.kind != FileType::RegularFile => {}
            // With nothing to hide, the file stays bare, so that git can check out and remove it.
            Some(held)
                if read_exactly(path, MAX_READ).is_ok_and(|real| real == held)
                    && self.rules.role(path).protected.is_none() =>
            {
                self.covers.withdraw(path);
            }
            Some(held) => {
                self.mask(path, &facts, held);
                // With its repository moved away for one request, the file would look untracked in the next.
                if let Some(git) = self
                    .repository_of(path)
                    .map(|top| top.join(".git"))
                    .filter(|git| git.is_dir() && !git.is_symlink())
                {
                    self.covers.anchor(path, &git);
                }
            }
            None => self.mask(path, &facts, &names_in(path)),
        }
    }
}

fn questions(repository: &Path, paths: &[PathBuf]) -> Vec<u8> {
    let names = paths
        .iter()
        .filter_map(|path| path.strip_prefix(repository).ok())
        .map(|path| path.as_os_str().as_bytes());
    names.flat_map(|name| [b":./", name, b"\nHEAD:./", name, b"\n"].concat()).collect()
}

/// Takes one answer of `git cat-file --batch` off the front.
fn next_blob<'a>(answer: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (heading, rest) = answer.split_at(answer.iter().position(|&byte| byte == b'\n')? + 1);
    *answer = rest;
    let mut words = str::from_utf8(heading).ok()?.split_whitespace().rev();
    let (size, kind) = (words.next()?.parse::<usize>().ok()?, words.next()?);
    let (content, rest) = rest.split_at_checked(size)?;
    *answer = rest.get(1..)?;
    (kind == "blob").then_some(content)
}

fn names_in(path: &Path) -> Vec<u8> {
    let is_env_file =
        path.file_name().is_some_and(|name| name.as_bytes().windows(3).any(|part| part == b"env"));
    let content = read_exactly(path, MAX_READ).ok().filter(|_| is_env_file).unwrap_or_default();
    names_only(&String::from_utf8_lossy(&content)).into_bytes()
}

/// `NAME=` for each assignment. Comments go, and so does any line that could be part of a value.
fn names_only(text: &str) -> String {
    let (mut names, mut open_quote, mut is_continued, mut in_armour) = (String::new(), None, false, false);
    for line in text.trim_start_matches('\u{feff}').lines() {
        let is_value = open_quote.is_some() || is_continued || in_armour;
        let statement = line.trim().strip_prefix("export ").unwrap_or(line).trim();
        let assignment = statement.split_once('=').map(|(name, value)| (name.trim_end(), value.trim_start()));
        let mut rest = line;
        if let Some((name, value)) = assignment.filter(|(name, _)| !is_value && is_name(name)) {
            // Base64 ends in `=`, so a line with no value must look like a name beyond doubt.
            if !value.trim_start_matches('=').is_empty()
                || (name.contains('_') && name == name.to_uppercase())
            {
                names += &format!("{name}=\n");
            }
            open_quote = value.chars().next().filter(|c| matches!(c, '"' | '\'' | '`'));
            rest = &value[open_quote.map_or(0, char::len_utf8)..];
        }
        open_quote = open_quote
            .filter(|quote| !rest.replace("\\\\", "").replace(&format!("\\{quote}"), "").contains(*quote));
        is_continued = line.ends_with('\\');
        in_armour = (in_armour || line.contains("-----BEGIN")) && !line.contains("-----END");
    }
    names
}

fn is_name(name: &str) -> bool {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    starts_well && name.len() <= 100 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_value_or_comment_survives() {
        let text = "# OLD=secret\nexport A = secret # secret\nKEY=\"-\\\"\nsecret=secret\n\"\nB='x'\nEMPTY_ONE=\n\
            PEM=-----BEGIN KEY-----\nsecret=1\n-----END KEY-----\nsecret==\nC=a\\\nsecret=1\nhttps://x?secret=1\nD=1";
        let expected = "A=\nKEY=\nB=\nEMPTY_ONE=\nPEM=\nC=\nD=\n";
        assert_eq!(names_only(text), expected);
        assert_eq!(names_only(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), expected);
        assert_eq!(names_only("\u{feff}A=1\r\n"), "A=\n");
    }

    #[test]
    fn answers_from_git_stay_in_step() {
        let mut answer =
            &b":./a 7 missing\nabc blob 3\nx\ny\nabc tree 1\nz\nabc blob 0\n\nabc blob 9\ncut"[..];
        let blobs: Vec<_> = (0..5).map(|_| next_blob(&mut answer)).collect();
        assert_eq!(blobs, [None, Some(&b"x\ny"[..]), None, Some(&b""[..]), None]);
    }
}
