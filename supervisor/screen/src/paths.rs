//! Path arithmetic that needs no file system.

use std::rc::Rc;

use crate::arg::HOLE;

const SYSTEM_FOLDERS: [&str; 6] =
    ["/bin", "/usr/bin", "/usr/local/bin", "/sbin", "/usr/sbin", "/usr/local/sbin"];

pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The name of a program that is given bare, or by a path into a system folder.
pub(crate) fn system_program(word: &str) -> Option<&str> {
    match word.rsplit_once('/') {
        None => Some(word),
        Some((folder, name)) => SYSTEM_FOLDERS.contains(&folder).then_some(name),
    }
}

pub(crate) fn join(folder: &str, path: &str) -> String {
    if path.starts_with('/') { path.into() } else { [folder.trim_end_matches('/'), "/", path].concat() }
}

/// Drops `.`, `..` and doubled slashes, as if no folder were a link.
pub(crate) fn normalize(path: &str) -> String {
    let mut normal = String::with_capacity(path.len());
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." if !base_name(&normal).contains(HOLE) => normal.truncate(normal.rfind('/').unwrap_or(0)),
            _ => normal.extend(["/", name]),
        }
    }
    if normal.is_empty() { "/".into() } else { normal }
}

/// Whether `path` is `folder` or lies beneath it. Both are normalized.
pub(crate) fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder.trim_end_matches('/'))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// `text` as a shell pattern that matches only itself.
pub(crate) fn escape_pattern(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    for next in text.chars() {
        if matches!(next, '*' | '?' | '[' | ']' | '\\') {
            pattern.push('\\');
        }
        pattern.push(next);
    }
    pattern
}

/// Matches `text` against a pattern whose only special character is `*`.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(text) = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail)) else { return false };
    middle.split('*').try_fold(text, |text, piece| Some(text.split_once(piece)?.1)).is_some()
}

/// The working directories that the shell may be in. A `cd` can fail, so there may be several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Folders(Rc<[String]>);

impl Folders {
    const MOST: usize = 8;
    const LONGEST: usize = 1024;

    pub fn new(folders: impl IntoIterator<Item = String>) -> Self {
        let bounded = |folder: String| if folder.len() > Self::LONGEST { format!("/{HOLE}") } else { folder };
        let mut folders: Vec<_> = folders.into_iter().map(bounded).collect();
        folders.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        folders.dedup();
        // The shortest are kept, as those are the ones that labels care about.
        if folders.len() > Self::MOST {
            folders.truncate(Self::MOST - 1);
            folders.push(format!("/{HOLE}"));
        }
        Self(folders.into())
    }

    pub fn unknown() -> Self {
        Self::new([format!("/{HOLE}")])
    }

    pub fn union(&self, other: &Self) -> Self {
        if Rc::ptr_eq(&self.0, &other.0) || other.iter().all(|folder| self.0.contains(folder)) {
            self.clone()
        } else {
            Self::new(self.iter().chain(other.iter()).cloned())
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &String> {
        self.0.iter()
    }

    pub fn size(&self) -> usize {
        self.iter().map(String::len).sum()
    }

    pub fn only(&self) -> Option<&str> {
        if let [folder] = &*self.0 { Some(folder) } else { None }
    }

    /// The normalized paths that `path` may stand for.
    pub fn resolve<'a>(&'a self, path: &'a str) -> impl Iterator<Item = String> {
        let count = if path.starts_with('/') { 1 } else { Self::MOST };
        self.iter().take(count).map(move |folder| normalize(&join(folder, path)))
    }
}
