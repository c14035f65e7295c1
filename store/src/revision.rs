//! Which writing of a file a store holds.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

/// What tells one writing of a file from another. A store leaves out what it doesn't know.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Revision {
    /// The whole file's bytes.
    pub size: Option<u64>,
    /// Changes whenever the file's content does. It may stay when the same bytes are stored again.
    pub version: Option<String>,
    /// When the file was stored, by the store's clock.
    pub modified: Option<SystemTime>,
    /// Whether a range was asked for, and the server is sending the whole file up to it.
    pub has_ignored_range: bool,
}

impl Revision {
    /// A revision of which this much is known.
    pub fn new(size: Option<u64>, version: Option<String>, modified: Option<SystemTime>) -> Self {
        Self { size, version, modified, has_ignored_range: false }
    }

    /// The revision of a file on a mounted file system.
    pub fn of_file(stat: &Metadata) -> Self {
        let version =
            format!("{}-{}-{}.{}", stat.ino(), stat.len(), stat.mtime(), stat.mtime_nsec());
        // `cp -p` and `rsync -a` backdate a new file, but can't backdate its birth. Nor was it
        // written after its inode last changed, whatever a wrong clock put in its `mtime`.
        let written = stat.modified().ok().max(stat.created().ok());
        let inode_changed = SystemTime::UNIX_EPOCH
            + Duration::new(stat.ctime().max(0) as u64, stat.ctime_nsec() as u32);
        let modified = written.map(|written| written.min(inode_changed));
        Self::new(Some(stat.len()), Some(version), modified)
    }
}

/// How much of a file to fetch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Extent {
    /// All of it. With its size, a large file can come over several connections.
    Whole(Option<u64>),
    /// At least this many bytes from its start, if it has them.
    Start(u64),
}

impl Extent {
    /// The size that the whole file is expected to have.
    pub fn expected_size(self) -> Option<u64> {
        match self {
            Self::Whole(size) => size,
            Self::Start(_) => None,
        }
    }
}
