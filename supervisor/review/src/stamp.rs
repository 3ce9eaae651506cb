//! What a file's metadata says about whether it has changed.

use rustix::fs::{FileType, Stat};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Seconds and nanoseconds.
pub type Time = (i64, i64);

pub fn now(clock: ClockId) -> Time {
    let time = clock_gettime(clock);
    (time.tv_sec, time.tv_nsec)
}

/// Leaves out the device, whose number can change at a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    /// With the type.
    pub mode: u32,
    pub size: u64,
    pub modified: Time,
    pub changed: Time,
    pub uid: u32,
    pub gid: u32,
    pub has_other_names: bool,
    pub is_whiteout: bool,
}

impl From<Stat> for Stamp {
    fn from(stat: Stat) -> Self {
        Self {
            inode: stat.st_ino,
            mode: stat.st_mode,
            size: stat.st_size as u64,
            modified: (stat.st_mtime, stat.st_mtime_nsec as i64),
            changed: (stat.st_ctime, stat.st_ctime_nsec as i64),
            uid: stat.st_uid,
            gid: stat.st_gid,
            has_other_names: stat.st_nlink > 1,
            is_whiteout: FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice
                && stat.st_rdev == 0,
        }
    }
}

impl Stamp {
    pub fn is_file(&self) -> bool {
        FileType::from_raw_mode(self.mode) == FileType::RegularFile
    }

    pub fn is_link(&self) -> bool {
        FileType::from_raw_mode(self.mode) == FileType::Symlink
    }

    pub fn is_folder(&self) -> bool {
        FileType::from_raw_mode(self.mode) == FileType::Directory
    }

    /// Not a socket, FIFO or device.
    pub fn is_ordinary(&self) -> bool {
        self.is_file() || self.is_link() || self.is_folder()
    }

    /// Whether only their content can tell them apart.
    pub fn looks_like(&self, other: &Self) -> bool {
        (self.mode, self.size) == (other.mode, other.size)
    }

    /// The same, but for the time of change, which a rename sets. A folder's entries do not count.
    pub fn is_same_but_moved(&self, other: &Self) -> bool {
        let is_same_content = self.is_folder() || (self.size, self.modified) == (other.size, other.modified);
        (self.inode, self.mode) == (other.inode, other.mode) && is_same_content
    }

    /// Adding or removing another name of a file sets its time of change too.
    pub fn is_same(&self, other: &Self) -> bool {
        let is_excused = self.is_folder() || self.has_other_names || other.has_other_names;
        self.is_same_but_moved(other) && (is_excused || self.changed == other.changed)
    }
}

pub fn is_folder(stamp: Option<Stamp>) -> bool {
    stamp.is_some_and(|stamp| stamp.is_folder())
}

/// Whether both are absent, or both there and alike by `test`.
pub fn agree(one: Option<Stamp>, other: Option<Stamp>, test: fn(&Stamp, &Stamp) -> bool) -> bool {
    one.zip(other).map_or(one == other, |(one, other)| test(&one, &other))
}
