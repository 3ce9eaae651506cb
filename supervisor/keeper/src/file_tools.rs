//! Reading, listing, writing and patching a file. This runs inside a jail, under every layer.

use std::collections::{HashMap, HashSet};
use std::ffi::{CString, OsStr};
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use execgate_filter::{Settings, filter_all};
use execgate_protocol::{Edit, FileAction, FileCommand, escape};
use memchr::memmem;
use rustix::fs::{AtFlags, Mode, OFlags, StatxAttributes, StatxFlags};
use sandbox_profiles::plan::{Mount, Plan};

const MAX_PATCHED: usize = 64 << 20;

/// Where a change does what its author expects: the host's writable paths, and `/tmp`. Anywhere else it would
/// succeed in the jail's own home or scratch space, and leave the host's file as it is.
pub fn lasting_places(plan: &Plan) -> Vec<CString> {
    let host =
        plan.mounts.iter().filter(|(_, mount)| matches!(mount, Mount::Host(_))).map(|(path, _)| &**path);
    host.chain([Path::new("/tmp")]).flat_map(|path| CString::new(path.as_os_str().as_bytes())).collect()
}

fn check_place(path: &Path, places: &[CString]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let existing = path.ancestors().find(|above| above.symlink_metadata().is_ok()).unwrap_or(&path);
    let real = existing.canonicalize()?;
    let climbs = path.strip_prefix(existing).is_ok_and(|rest| rest.iter().any(|name| name == ".."));
    if climbs || !places.iter().any(|place| real.starts_with(OsStr::from_bytes(place.as_bytes()))) {
        return Err(io::Error::other(
            "it is outside the workspace. Ask for the right to write it, or its folder",
        ));
    }
    Ok(())
}

/// Carries out a `FileCommand` given as JSON, within `lasting_places`, and returns the exit status.
pub fn perform(order: &[u8], places: &[CString]) -> i32 {
    let Ok(FileCommand { path, action }) = serde_json::from_slice(order) else { return 126 };
    let shown = escape::line(&path.spelled());
    let path = Path::new(OsStr::from_bytes(&path.0));
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let (verb, done) = match action {
        FileAction::Read { skip, lines } => ("read", read(path, skip, lines, &mut out)),
        FileAction::List => ("list", list(path, &mut out)),
        FileAction::Write { content } => (
            "write",
            check_place(path, places)
                .and_then(|()| check_spelling(path, &content.0))
                .and_then(|()| write(path, &content.0)),
        ),
        FileAction::Patch { edits } => {
            ("patch", check_place(path, places).and_then(|()| patch(path, &edits)))
        }
    };
    match done.and(out.flush()) {
        Ok(()) => 0,
        Err(error) => {
            eprintln!("cannot {verb} '{shown}': {error}");
            1
        }
    }
}

/// This process is a copy of the jail's first one, whose memory and descriptors `/proc/self` would show.
fn open(path: &Path, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let kind = file.metadata()?.file_type();
    if kind.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if !kind.is_file() || rustix::fs::fstatfs(&file)?.f_type == rustix::fs::PROC_SUPER_MAGIC {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

fn read(path: &Path, skip: u64, lines: Option<u64>, out: &mut impl Write) -> io::Result<()> {
    let mut file = BufReader::with_capacity(64 << 10, open(path, OFlags::RDONLY)?);
    for skipped in 0..skip {
        if file.skip_until(b'\n')? == 0 {
            return Err(io::Error::other(format!("it has only {skipped} lines")));
        }
    }
    let mut left = lines.unwrap_or(u64::MAX);
    while left > 0 {
        let chunk = file.fill_buf()?;
        let last = memchr::memchr_iter(b'\n', chunk).find(|_| {
            left -= 1;
            left == 0
        });
        let length = last.map_or(chunk.len(), |last| last + 1);
        if length == 0 {
            break;
        }
        out.write_all(&chunk[..length])?;
        file.consume(length);
    }
    Ok(())
}

fn list(path: &Path, out: &mut impl Write) -> io::Result<()> {
    let named =
        |entry: io::Result<fs::DirEntry>| entry.map(|entry| (entry.file_name(), entry.path().is_dir()));
    let mut entries = fs::read_dir(path)?.map(named).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    for (name, is_folder) in entries {
        // A line break in a name would pass for the start of another.
        let name = name.as_bytes().split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&br"\n"[..]);
        out.write_all(&[&name[..], if is_folder { b"/\n" } else { b"\n" }].concat())?;
    }
    Ok(())
}

/// A failure, such as a full disk, leaves the old content. A link stays a link.
fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut old = match open(path, OFlags::WRONLY) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            return fs::write(path, content);
        }
        opened => opened?,
    };
    check_markers(path, content)?;
    let (facts, real) = (old.metadata()?, path.canonicalize()?);
    let is_mounted = rustix::fs::statx(&old, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?
        .stx_attributes
        .contains(StatxAttributes::MOUNT_ROOT);
    let is_replaceable = !is_mounted
        && facts.nlink() == 1
        && (facts.uid(), facts.gid())
            == (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let draft = real.parent().filter(|_| is_replaceable).map(tempfile::NamedTempFile::new_in);
    let Some(Ok(mut draft)) = draft else {
        // Replacing it would cut its other names off or change its owner, or only the file itself is granted.
        // What is beyond the old end goes first, as only that part can lack room.
        let kept = content.len().min(facts.len() as usize);
        std::os::unix::fs::FileExt::write_all_at(&old, &content[kept..], kept as u64)
            .inspect_err(|_| _ = old.set_len(facts.len()))?;
        return old.write_all(&content[..kept]).and(old.set_len(content.len() as u64));
    };
    draft.write_all(content)?;
    draft.as_file().set_permissions(Permissions::from_mode(facts.mode() & 0o777))?;
    Ok(draft.persist(real).map(drop)?)
}

/// A model knows a file only as it was shown. A line with a marker that the file lacks stands for real text.
fn check_markers(path: &Path, content: &[u8]) -> io::Result<()> {
    for marker in [execgate_filter::MARKER, execgate_filter::HELD_MARKER] {
        let new = count_marked_lines(content, marker);
        if new.is_empty() {
            continue;
        }
        let old = read_whole(path)?;
        let old = count_marked_lines(&old, marker);
        if new.iter().any(|(line, count)| old.get(line).is_none_or(|known| count > known)) {
            return Err(io::Error::other(format!(
                "the new text holds `{marker}…]`, which would replace the real text that it stands for. \
                 Patch only the other lines of the file"
            )));
        }
    }
    Ok(())
}

fn count_marked_lines<'a>(text: &'a [u8], marker: &str) -> HashMap<&'a [u8], usize> {
    let (mut counts, finder) = (HashMap::new(), memmem::Finder::new(marker));
    for line in text.split(|&byte| byte == b'\n').filter(|line| finder.find(line).is_some()) {
        *counts.entry(line.trim_ascii_end()).or_default() += 1;
    }
    counts
}

/// Escapes and invisible characters were spelled out for the model, and have no marker.
fn check_spelling(path: &Path, content: &[u8]) -> io::Result<()> {
    let old = read_whole(path).unwrap_or_default();
    let shown = filter_all(&Default::default(), Settings { neutralise: true, ..Settings::default() }, &old);
    if shown == old {
        return Ok(());
    }
    let [old, new] =
        [&old[..], content].map(|text| text.split(|&byte| byte == b'\n').collect::<HashSet<_>>());
    match shown.split(|&byte| byte == b'\n').position(|line| new.contains(line) && !old.contains(line)) {
        Some(index) => Err(io::Error::other(format!(
            "line {} has escapes or invisible characters, which were not shown as they are. Patch the other lines",
            index + 1
        ))),
        None => Ok(()),
    }
}

fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    // Opened for writing too, so that a hidden or protected file fails as that, and not as a missing text.
    open(path, OFlags::RDWR)?.take(MAX_PATCHED as u64 + 1).read_to_end(&mut content)?;
    match content.len() > MAX_PATCHED {
        true => Err(io::Error::other(format!("it is over the limit of {} MiB", MAX_PATCHED >> 20))),
        false => Ok(content),
    }
}

fn patch(path: &Path, edits: &[Edit]) -> io::Result<()> {
    let mut content = read_whole(path)?;
    for (index, edit) in edits.iter().enumerate() {
        content = edited(&content, edit)
            .map_err(|fault| io::Error::other(format!("edit {}: {fault}. Nothing was changed", index + 1)))?;
    }
    write(path, &content)
}

fn edited(content: &[u8], Edit { old, new, all }: &Edit) -> Result<Vec<u8>, String> {
    // Models write LF whatever the file has.
    let breaks = memchr::memchr_iter(b'\n', content).count();
    let is_crlf = breaks > 0 && memmem::find_iter(content, b"\r\n").count() == breaks;
    let [old, new] = [&old.0, &new.0].map(|text| match is_crlf && !text.contains(&b'\r') {
        true => text.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]),
        false => text.clone(),
    });
    if old.is_empty() {
        return Err("the text to replace is empty".into());
    }
    let places: Vec<_> = memmem::find_iter(content, &old).collect();
    let first = *places.first().ok_or("the text to replace is not in the file")?;
    if !all && memmem::find(&content[first + 1..], &old).is_some() {
        return Err(
            "the text to replace is in the file more than once; give more of what surrounds it".into()
        );
    }
    if content.len().max(content.len() - places.len() * old.len() + places.len() * new.len()) > MAX_PATCHED {
        return Err(format!("the file would be over the limit of {} MiB", MAX_PATCHED >> 20));
    }
    let (mut result, mut done) = (Vec::with_capacity(content.len()), 0);
    for place in places {
        result.extend(&content[done..place]);
        result.extend(&new);
        done = place + old.len();
    }
    result.extend(&content[done..]);
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(content: &str, old: &str, new: &str, all: bool) -> Result<String, String> {
        let edit = Edit { old: old.into(), new: new.into(), all };
        edited(content.as_bytes(), &edit).map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn an_edit_is_made_only_where_it_is_certain() {
        assert_eq!(edit("a b a", "b", "c", false).unwrap(), "a c a");
        assert_eq!(edit("a b a", "a", "", true).unwrap(), " b ");
        assert_eq!(edit("a\r\nb\r\n", "a\nb", "x\ny\nz", false).unwrap(), "x\r\ny\r\nz\r\n");
        for (content, old, fault) in
            [("aaa", "aa", "more than once"), ("a", "b", "not in"), ("a", "", "empty")]
        {
            assert!(edit(content, old, "x", false).unwrap_err().contains(fault), "{content} {old}");
        }
    }
}
