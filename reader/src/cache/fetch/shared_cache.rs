//! The shared cache: stored files in a folder that all nodes see.
//!
//! It outlives jobs, so a file is named after its content: a hash from the index, or else the
//! remote's version of it. Nothing in it is ever stale, and whatever goes wrong with it, the remote
//! serves instead.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use mds_format::{FileInfo, HashAlgorithm};
use mds_store::{Cancel, StagedFile, Store};
use xxhash_rust::xxh3::xxh3_128;

use super::checksum::{CHECKSUM_LEN, ChecksumReader, ChecksumWriter};
use crate::Result;
use crate::cache::evict::note_use;
use crate::cache::evict::policy::{self, Candidate, Contents, Forms, Loss, Need};
use crate::node::{FileLock, Heartbeat};

const EXTENSION: &str = "mds-shared";

pub(super) struct SharedCache {
    folder: PathBuf,
    limit: Option<u64>,
    /// The bytes that this process may add before it looks at the folder again.
    credit: AtomicU64,
    has_warned: AtomicBool,
}

/// One file's place in the shared cache.
pub(super) struct Slot<'a> {
    cache: &'a SharedCache,
    pub path: PathBuf,
    bytes: u64,
    /// The hash that names it.
    pub hash: Option<HashAlgorithm>,
    /// Or else the version that does.
    pub version: Option<String>,
}

impl SharedCache {
    /// A worker that opens the data set again `is_lenient`: the folder may be away for a while.
    pub fn open(folder: &Path, limit: Option<u64>, is_lenient: bool) -> Result<Self> {
        let made = fs::create_dir_all(folder)
            .or_else(|cause| if is_lenient { Ok(()) } else { Err(cause) });
        let absolute = made.and_then(|()| std::path::absolute(folder));
        let folder = absolute.map_err(|cause| mds_store::Error::at_path(folder, cause))?;
        Ok(Self { folder, limit, credit: 0.into(), has_warned: false.into() })
    }

    /// Clears what killed processes left behind.
    pub fn sweep(&self) {
        StagedFile::sweep(&self.folder);
    }

    /// A file's place, if there is a way to tell it from a later file of its name.
    pub(super) fn slot(
        &self,
        remote: &Store,
        file: &FileInfo,
        cancel: &Cancel,
    ) -> Result<Option<Slot<'_>>> {
        let hash = file.hashes.iter().find_map(|(name, _)| name.parse::<HashAlgorithm>().ok());
        let version = if hash.is_none() { remote.version(&file.basename, cancel)? } else { None };
        let place = remote.location().join(&file.basename);
        let Some(content) =
            hash.and_then(|algorithm| file.hash(algorithm.name())).or(version.as_deref())
        else {
            self.warn(format_args!(
                "{place} has no hash and no version, so a copy of it could go stale unseen"
            ));
            return Ok(None);
        };
        // Leave out the URL's credentials when a hash identifies the content.
        let address = if hash.is_some() { place.to_string() } else { place.as_str().into() };
        // Spelled out, since the name must be the same in every release.
        let FileInfo { basename, bytes, .. } = file;
        let name = xxh3_128(format!("{address}\n{basename}\n{bytes}\n{content}").as_bytes());
        let path = self.folder.join(format!("{name:032x}.{EXTENSION}"));
        Ok(Some(Slot { cache: self, path, bytes: file.bytes, hash, version }))
    }

    fn warn(&self, cause: impl std::fmt::Display) {
        let level =
            if self.has_warned.swap(true, Relaxed) { log::Level::Debug } else { log::Level::Warn };
        log::log!(level, "the shared cache {} is passed by: {cause}", self.folder.display());
    }

    /// Other nodes' plans aren't known, so the policy goes by last use.
    fn make_room(&self, bytes: u64) {
        let Some(limit) = self.limit else { return };
        if self.credit.fetch_update(Relaxed, Relaxed, |credit| credit.checked_sub(bytes)).is_ok() {
            return;
        }
        // Listing a cluster's file system is slow, so room is made for many files at once.
        let credit = limit / 256;
        self.credit.store(credit, Relaxed);
        let paths =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let ours =
            paths.filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
        let mut files = Vec::from_iter(ours.filter_map(|path| Some((path.metadata().ok()?, path))));
        files.sort_by_key(|(stat, _)| policy::precedence(u64::MAX, || stat.accessed().ok(), 0));
        let used: u64 = files.iter().map(|(stat, _)| stat.len()).sum();
        let excess = (used + bytes + credit).saturating_sub(limit);
        for &at in policy::choose(&Files(&files), excess, Need::Now, false).victims.keys() {
            let _ = fs::remove_file(&files[at].1);
        }
    }
}

struct Files<'a>(&'a [(fs::Metadata, PathBuf)]);

impl Contents for Files<'_> {
    fn in_order(&self) -> impl Iterator<Item = Candidate> {
        let sizes = self.0.iter().map(|(stat, _)| Forms { raw: 0, zip: stat.len() });
        sizes.enumerate().map(|(shard, bytes)| Candidate { shard, bytes, distance: u64::MAX })
    }

    fn is_pinned(&self, _: usize, _: Loss) -> bool {
        false
    }
}

impl Slot<'_> {
    pub fn open(&self) -> Option<ChecksumReader<File>> {
        note_use(&self.path);
        let file = File::open(&self.path).ok()?;
        // A converted shard's size isn't known ahead.
        let len = file.metadata().ok()?.len().saturating_sub(CHECKSUM_LEN);
        Some(ChecksumReader::new(file, len))
    }

    /// Waits until the file is there, or it is this node's turn to fetch it, or the node whose turn
    /// it is has made no progress for `patience`. Its progress is passed on to `heartbeat`.
    pub fn await_turn(
        &self,
        patience: Duration,
        heartbeat: &Heartbeat,
        cancel: &Cancel,
    ) -> Result<Option<FileLock>> {
        let lock_path = self.path.with_extension("lock");
        FileLock::wait_unless(lock_path, patience, heartbeat, cancel, || self.path.exists())
    }

    /// Starts a copy of a download that has this version.
    pub fn fill(&self, version: Option<&str>) -> Option<Filling<'_>> {
        let has_changed = self.version.as_deref().zip(version).is_some_and(|(a, b)| a != b);
        if has_changed || self.cache.limit.is_some_and(|limit| limit < self.bytes) {
            return None;
        }
        self.cache.make_room(self.bytes + CHECKSUM_LEN);
        let staged = StagedFile::create(&self.path).inspect_err(|error| self.cache.warn(error));
        Some(Filling { cache: self.cache, staged: Some(ChecksumWriter::new(staged.ok()?)) })
    }
}

/// A copy on its way into the shared cache. If it fails, the download goes on without it.
pub(super) struct Filling<'a> {
    cache: &'a SharedCache,
    staged: Option<ChecksumWriter<StagedFile>>,
}

impl Filling<'_> {
    pub fn publish(self) {
        let publish = |staged: ChecksumWriter<StagedFile>| -> io::Result<File> {
            let staged = staged.finish()?;
            Ok(staged.sync().and_then(|()| staged.publish())?)
        };
        if let Some(Err(error)) = self.staged.map(publish) {
            self.cache.warn(error);
        }
    }
}

impl Write for Filling<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(Err(error)) = self.staged.as_mut().map(|staged| staged.append(bytes)) {
            self.cache.warn(error);
            self.staged = None;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
