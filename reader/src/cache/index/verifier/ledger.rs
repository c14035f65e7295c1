//! A note on each cached file, which says where it came from and when that was last confirmed.
//!
//! The notes are in the node's folder, since `local` holds only what upstream's does. They outlive
//! a run. A file without one is not trusted, so losing them costs only time.

use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use mds_format::FileInfo;
use serde::{Deserialize, Serialize};

use super::baseline::FileVersion;
use crate::key::Key;
use crate::node;

/// Holds the path of the cache that a ledger is of.
const CACHE_PATH: &str = "cache";

const SWEEP_EVERY: Duration = Duration::from_secs(3600);

/// Tells a file on disk from any that replaces or overwrites it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp(u64);

impl Stamp {
    pub fn of(stat: &Metadata) -> Self {
        Self(Key::of((stat.ino(), stat.len(), stat.mtime(), stat.mtime_nsec())).short())
    }
}

/// The store was seen to hold a file's bytes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Confirmation {
    #[serde(rename = "sighting")]
    pub(super) remote_version: FileVersion,
    pub(super) at: SystemTime,
    /// See [`super::Baseline::data_id`].
    pub(super) data_id: u64,
    /// Whether the file came from elsewhere, and was only compared with the store's.
    #[serde(default)]
    pub is_spot_check: bool,
}

impl Confirmation {
    /// A hash of the stored file's ETag.
    #[cfg_attr(not(feature = "cloud"), allow(dead_code))]
    pub fn etag(&self) -> Option<u64> {
        self.remote_version.etag
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Note {
    /// A hash of the store's name.
    pub store: u64,
    pub confirmation: Option<Confirmation>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    /// A hash of the file's stamp, and of what the index says of it.
    subject: u64,
    note: Note,
}

/// The notes on one cache's files.
pub(super) struct Ledger {
    cache: PathBuf,
    folder: Option<PathBuf>,
}

impl Ledger {
    pub fn of(cache: &Path) -> Self {
        let folder = node::root().map(|root| root.join("files").join(Key::of(cache).to_string()));
        Self { cache: cache.to_owned(), folder }
    }

    fn path(&self, file: &FileInfo) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(Key::of(&file.basename).to_string()))
    }

    /// The note on this very file, if there is one.
    pub fn read(&self, file: &FileInfo, stamp: Stamp) -> Option<Note> {
        let line: Line = serde_json::from_slice(&fs::read(self.path(file)?).ok()?).ok()?;
        (line.subject == Key::of((file, stamp)).short()).then_some(line.note)
    }

    pub fn write(&self, file: &FileInfo, stamp: Stamp, note: Note) {
        let line = Line { subject: Key::of((file, stamp)).short(), note };
        let (Some(path), Ok(json)) = (self.path(file), serde_json::to_vec(&line)) else { return };
        let label = path.with_file_name(CACHE_PATH);
        if !label.exists() {
            node::write_whole(&label, self.cache.as_os_str().as_bytes());
        }
        node::write_whole(&path, &json);
    }

    pub fn remove(&self, file: &FileInfo) {
        if let Some(path) = self.path(file) {
            let _ = fs::remove_file(path);
        }
    }

    /// Removes the ledgers of caches that are gone, unless that was done lately.
    pub fn sweep_others(&self) {
        let Some(all) = self.folder.as_deref().and_then(Path::parent) else { return };
        let marker = all.join("swept");
        let swept_at = marker.metadata().and_then(|stat| stat.modified());
        if swept_at.is_ok_and(|time| time + SWEEP_EVERY > SystemTime::now()) {
            return;
        }
        node::write_whole(&marker, b"");
        for ledger in fs::read_dir(all).into_iter().flatten().flatten() {
            if let Ok(cache) = fs::read(ledger.path().join(CACHE_PATH))
                && matches!(Path::new(std::ffi::OsStr::from_bytes(&cache)).try_exists(), Ok(false))
            {
                let _ = fs::remove_dir_all(ledger.path());
            }
        }
    }
}
