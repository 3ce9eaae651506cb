//! Seeded, random file operations. The same seed does the same to the same tree.

use std::fs::{self, File, Permissions};
use std::io::{Result, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::fixture::tree;

#[derive(Clone)]
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn text(&mut self) -> String {
        let lines = ["one\n", "two\n", "three\n", "four\r\n", "\n", "-- five\n", "six\rseven\n", "end"];
        let most = self.pick(&[2, 4, 30]);
        (0..self.below(most)).map(|_| self.pick(&lines)).collect()
    }

    /// An overlay parts the names of a real file when one is written, so a starting tree has no hard links.
    pub fn fill(&mut self, top: &Path) {
        (0..16).for_each(|_| self.operate(top, 4));
    }

    pub fn change(&mut self, top: &Path, count: usize) {
        (0..count).for_each(|_| self.operate(top, 14));
    }

    fn operate(&mut self, top: &Path, kinds: usize) {
        let all: Vec<_> = tree(top).into_keys().map(|path| top.join(path)).collect();
        let is_folder = |path: &&PathBuf| path.symlink_metadata().unwrap().is_dir();
        let folders: Vec<_> = all.iter().filter(is_folder).cloned().chain([top.into()]).collect();
        let fresh = self.pick(&folders).join(self.pick(&["a", "b", "c d", "é\"\n"]));
        let old = if all.is_empty() { fresh.clone() } else { self.pick(&all) };
        let is_file = old.symlink_metadata().is_ok_and(|it| it.is_file());
        let (text, mode) = (self.text(), self.pick(&[0o755, 0o700, 0o644, 0]));
        // Some fail, such as making a folder that is there. They fail alike in both trees.
        let _ = match self.below(kinds) {
            0 | 1 if !fresh.is_symlink() => fs::write(fresh, text),
            2 => fs::create_dir(fresh),
            3 if text.len() % 2 == 0 => fs::create_dir(fresh),
            3 => symlink(self.pick(&["x", "../y", "no\nwhere"]), fresh),
            4 if is_file => {
                File::options().append(true).open(old).and_then(|mut it| it.write_all(text.as_bytes()))
            }
            5 if is_file => {
                File::options().write(true).open(old).and_then(|it| it.set_len(it.metadata()?.len() / 2))
            }
            6 if !old.is_symlink() => fs::set_permissions(old, Permissions::from_mode(mode)),
            7 if is_file => fs::hard_link(old, fresh),
            8 => remove(&old),
            9 | 10 if !fresh.starts_with(&old) => rename(&old, &fresh),
            11 => {
                remove(&old).and_then(|()| fs::create_dir(&old)).and_then(|()| fs::write(old.join("a"), text))
            }
            12 => remove(&old).and_then(|()| fs::write(old, text)),
            13 if is_file => fs::write(old, text),
            _ => Ok(()),
        };
    }
}

fn remove(path: &Path) -> Result<()> {
    fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))
}

/// An overlay does not rename a real folder, so that is moved file by file.
fn rename(from: &Path, to: &Path) -> Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == std::io::ErrorKind::CrossesDevices => {
            let _ = fs::remove_dir(to);
            fs::create_dir(to)?;
            for entry in fs::read_dir(from)?.collect::<Result<Vec<_>>>()? {
                rename(&entry.path(), &to.join(entry.file_name()))?;
            }
            fs::set_permissions(to, from.metadata()?.permissions())?;
            fs::remove_dir(from)
        }
        other => other,
    }
}
