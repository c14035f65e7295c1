//! Which remote a cache folder, as a whole, is a cache of.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use mds_format::{INDEX_NAME, Index};
use mds_store::{Cancel, ErrorKind, Store};

use super::baseline::FileVersion;
use super::content::{CachedFile, Depth};
use crate::cache::folder::Folder;
use crate::error::invalid;
use crate::key::Key;
use crate::{Error, Result, node};

/// The file that names the remote for which living processes use the cache.
const IN_USE: &str = "remote";

/// What the record says of where a cache came from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum CameFrom {
    ThisRemote,
    AnotherRemote,
    /// It is a copy, or upstream's.
    Unknown,
}

/// What came of comparing a cached shard with the remote's.
pub(crate) enum SpotCheck {
    Passed,
    CouldNotBeMade(Error),
}

/// The tie between a cache and the remote that it was last checked against.
pub(crate) struct Origin<'a> {
    folder: &'a Folder,
    remote: &'a Store,
    /// The remote, without secrets, and under one name however it was spelled.
    name: String,
    /// A folder's path with its links unresolved, which is all there is while it isn't mounted.
    spelled: String,
    /// A stamp, a space, and those two names on a line each. It outlives the run.
    record: Option<PathBuf>,
}

impl<'a> Origin<'a> {
    pub fn new(folder: &'a Folder, remote: &'a Store) -> Self {
        let path = remote.location().as_path();
        let name_by = |path: Option<PathBuf>| {
            let name = path.map(|path| path.display().to_string());
            name.unwrap_or_else(|| remote.location().to_string()).trim_end_matches('/').to_owned()
        };
        let absolute = path.and_then(|path| std::path::absolute(path).ok());
        let real = path.and_then(|path| path.canonicalize().ok()).or(absolute.clone());
        let record =
            node::root().map(|root| root.join("origins").join(Key::of(&folder.local).to_string()));
        Self { folder, remote, name: name_by(real), spelled: name_by(absolute), record }
    }

    /// Holds for as long as neither the remote's index nor the cached one changes.
    fn stamp(&self, index: FileVersion) -> Option<Key> {
        let stat = self.folder.find(INDEX_NAME).metadata().ok()?;
        Some(Key::of((index, stat.ino(), stat.len(), stat.ctime(), stat.ctime_nsec())))
    }

    /// The record's stamp and names, unless it is older than the cached index, and so not of it.
    fn recorded(&self) -> Option<(String, Vec<String>)> {
        let path = self.record.as_ref()?;
        let record = path.metadata().ok()?;
        let index = self.folder.find(INDEX_NAME).metadata().ok()?;
        let index_written = mds_store::Revision::of_file(&index).modified?;
        let text = fs::read_to_string(path).ok().filter(|_| {
            record.modified().is_ok_and(|record_written| record_written >= index_written)
        })?;
        let (stamp, names) = text.split_once(' ')?;
        Some((stamp.into(), names.lines().map(String::from).collect()))
    }

    /// Whether the cache was checked against this very writing of the remote's index.
    pub fn is_checked_against(&self, index: FileVersion) -> bool {
        let stamps = self.stamp(index).zip(self.recorded());
        index.etag.is_some()
            && stamps.is_some_and(|(stamp, (recorded, names))| {
                stamp.to_string() == recorded && names.first() == Some(&self.name)
            })
    }

    pub fn record(&self, index: FileVersion) {
        if let Some((path, stamp)) = self.record.as_ref().zip(self.stamp(index)) {
            node::write_whole(path, format!("{stamp} {}\n{}", self.name, self.spelled).as_bytes());
        }
    }

    pub fn came_from(&self) -> CameFrom {
        match self.recorded() {
            None => CameFrom::Unknown,
            Some((_, names)) if names.contains(&self.name) => CameFrom::ThisRemote,
            Some(_) => CameFrom::AnotherRemote,
        }
    }

    /// The remote's name on record, which a link to a folder that isn't mounted can't tell.
    pub fn lasting_name(&self) -> String {
        let recorded = self.recorded().filter(|(_, names)| names.contains(&self.name));
        recorded.and_then(|(_, names)| names.into_iter().next()).unwrap_or(self.name.clone())
    }

    pub fn mismatch(&self, evidence: impl std::fmt::Display) -> Error {
        let recorded = self.recorded().and_then(|(_, names)| names.into_iter().next());
        let theirs = recorded.filter(|name| *name != self.name);
        invalid!(
            "Reused local directory: {} caches {} vs {}, which is asked for ({evidence}). Provide a different one. Or delete it, if nothing else needs it",
            self.folder.local.display(),
            theirs.as_deref().unwrap_or("another data set"),
            self.name
        )
    }

    pub fn note_in_use(&self) {
        self.folder.state.write(IN_USE, self.name.as_bytes());
    }

    /// A process that hasn't fetched a shard yet has left nothing to compare, but is about to.
    pub fn check_other_users(&self) -> Result<()> {
        match self.folder.state.read(IN_USE) {
            Some(theirs)
                if theirs != self.name.as_bytes() && self.folder.find(INDEX_NAME).exists() =>
            {
                Err(self.mismatch("it is in use for the other right now"))
            }
            _ => Ok(()),
        }
    }

    /// Compares the start of one cached shard with the remote's, so that a cache of other data is
    /// refused at once. Each of the others is checked when it is first read.
    pub fn check_a_shard(&self, index: &Index, cancel: &Cancel) -> Result<SpotCheck> {
        if !self.folder.holds_more_than_an_index() {
            return Ok(SpotCheck::Passed);
        }
        for entry in index.shards.iter().filter(|entry| entry.samples > 0) {
            let part = entry.data();
            for info in part.files() {
                let path = &self.folder.find(&info.basename);
                if !path.metadata().is_ok_and(|stat| stat.len() == info.bytes) {
                    continue;
                }
                let compared = File::open(path)
                    .map_err(|cause| mds_store::Error::at_path(path, cause).into())
                    .and_then(|file| {
                        let cached = CachedFile { entry, part, info, file: &file, path };
                        cached.compare(self.remote, Depth::Start, cancel)
                    });
                return match compared {
                    Ok(Some(_)) => Ok(SpotCheck::Passed),
                    Ok(None) => Err(self.mismatch(format!("{} differs", part.raw.basename))),
                    Err(error) if error.is_store(ErrorKind::Cancelled) => Err(error),
                    Err(error) => Ok(SpotCheck::CouldNotBeMade(error)),
                };
            }
        }
        Ok(SpotCheck::Passed)
    }
}
