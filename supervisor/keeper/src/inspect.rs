//! What the screen cannot know without files: where a read's paths lead, and what a script file holds.

use std::ffi::OsStr;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use execgate_screen::Needs;
use rustix::fs::{FileType, OFlags};
use sandbox_profiles::mounts::open_path;
use sandbox_profiles::profile::star_match;
use sha2::{Digest, Sha256};

use crate::planner::Planner;
use crate::resolve::{Facts, is_beneath, open_in, resolve, resolve_from};
use crate::stage::hex;

/// A pattern that needs more folder entries than this to be looked at is not worth vouching for.
const MAX_ENTRIES: usize = 100_000;
/// A larger file is known by its inode and change time instead.
const MAX_HASHED: u64 = 32 << 20;

/// Why these needs do not hold in the view whose top is `root`, if they do not.
pub fn doubt(
    needs: &Needs,
    planner: &Planner,
    root: &OwnedFd,
    path_variable: &str,
    cwd: &str,
) -> Option<String> {
    let workspace = &planner.site.workspace;
    let writable = planner.writable();
    for program in &needs.programs {
        // Looked up as the jail will, because its home can hold a folder on PATH that the host's lacks.
        let mut places =
            std::env::split_paths(path_variable).map(|entry| Path::new(cwd).join(entry).join(program));
        let found = places
            .find_map(|place| Some((Facts::of(open_in(root, &place, OFlags::PATH).ok()?).ok()?, place)));
        let is_the_hosts = found.is_none_or(|(seen, place)| {
            let on_host = resolve(&place).filter(|resolved| !resolved.depends_on(&writable));
            on_host
                .and_then(|resolved| Facts::at(&resolved.real))
                .is_some_and(|real| real.identity == seen.identity)
        });
        if !is_the_hosts {
            return Some(format!("{program} comes from a folder that commands can write to"));
        }
    }
    let mut budget = MAX_ENTRIES;
    for need in &needs.paths {
        let paths = if need.is_pattern {
            expand(&need.path, &mut budget)
        } else {
            Some(vec![PathBuf::from(&need.path)])
        };
        let Some(paths) = paths else {
            return Some(format!("{} matches too many files to check", need.path));
        };
        for path in paths {
            let resolved = resolve_from(workspace, path.strip_prefix(workspace).unwrap_or(&path));
            let Some(real) =
                resolved.map(|resolved| resolved.real).filter(|real| real.starts_with(workspace))
            else {
                return Some(format!("{} leads out of the workspace", path.display()));
            };
            if Facts::at(&real)
                .is_some_and(|facts| !matches!(facts.kind, FileType::RegularFile | FileType::Directory))
            {
                return Some(format!("{} is not a file or a folder", path.display()));
            }
        }
    }
    None
}

/// Every path that a shell pattern could match. It errs towards more: `?` and `[...]` count as `*`.
fn expand(pattern: &str, budget: &mut usize) -> Option<Vec<PathBuf>> {
    let mut paths = vec![PathBuf::from("/")];
    for name in pattern.split('/').filter(|name| !name.is_empty()) {
        let (glob, is_wild) = simplify(name);
        if !is_wild {
            paths.iter_mut().for_each(|path| path.push(OsStr::from_bytes(&glob)));
            continue;
        }
        let mut matches = Vec::new();
        for folder in &paths {
            let entries =
                std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
            // Before version 5.2, bash lets `.*` match `..`.
            for entry in entries.chain(["..".into()]) {
                *budget = budget.checked_sub(1)?;
                let is_unasked_dot_file = entry.as_bytes().starts_with(b".") && !glob.starts_with(b".");
                if !is_unasked_dot_file && star_match(&glob, entry.as_bytes()) {
                    matches.push(folder.join(entry));
                }
            }
        }
        paths = matches;
    }
    Some(paths)
}

/// One name of a pattern with only `*` left in it, and whether it had any wildcard.
fn simplify(name: &str) -> (Vec<u8>, bool) {
    let (mut glob, mut is_wild, mut bytes) = (Vec::new(), false, name.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => glob.extend(bytes.next()),
            b'*' | b'?' => {
                is_wild = true;
                glob.push(b'*');
            }
            b'[' => return ([&glob[..], b"*"].concat(), true),
            _ => glob.push(byte),
        }
    }
    (glob, is_wild)
}

/// Names what each of `files` holds in the jail whose top is `root`, or on the host if it is beneath a path
/// that is `asked` for. One of those never reads as `absent`, which the card would give away.
pub fn digests(root: &OwnedFd, files: &[String], asked: &[PathBuf]) -> rustix::io::Result<Vec<String>> {
    let host = open_path(rustix::fs::CWD, Path::new("/"))?;
    let name = |file: &String| {
        let is_asked = resolve(Path::new(file)).is_some_and(|file| is_beneath(&file.real, asked));
        if is_asked { format!("host:{}", digest(&host, file)) } else { digest(root, file) }
    };
    Ok(files.iter().map(name).collect())
}

fn digest(root: &OwnedFd, path: &str) -> String {
    let opened = open_in(root, Path::new(path), OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY);
    let Ok((facts, file)) = opened.and_then(|file| Ok((Facts::of(&file)?, file))) else {
        return "absent".into();
    };
    let mut content = Vec::new();
    match facts.kind {
        FileType::RegularFile
            if facts.size <= MAX_HASHED && file.take(MAX_HASHED).read_to_end(&mut content).is_ok() =>
        {
            format!("sha256:{}", hex(&Sha256::digest(content)))
        }
        FileType::Directory => format!("folder:{}:{}", facts.identity.inode, facts.identity.born),
        _ => format!("inode:{}:{}:{}", facts.identity.inode, facts.size, facts.changed),
    }
}
