//! Asking a store whether it still holds the data set that was opened.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use mds_format::{INDEX_NAME, Index};
use mds_store::fork::PerProcess;
use mds_store::{Cancel, Download, ErrorKind, Extent, Store};

use super::baseline::{Age, Baseline, FileVersion, LastShard};
use crate::cache::index::table::ShardTable;
use crate::error::invalid;
use crate::{Error, Result};

/// Detects a rewrite of a stream's store, which is its remote, or else its own folder.
pub(super) struct ChangeDetector {
    pub store: Store,
    index: Arc<ShardTable>,
    memory: PerProcess<Mutex<Memory>>,
}

/// What this process has seen of each stored file.
#[derive(Default)]
struct Memory {
    accepted: HashMap<Box<str>, FileVersion>,
    /// Those that were missing or damaged, which someone may mend.
    faulty: HashSet<Box<str>>,
}

/// Reads a store's index.
pub(super) fn fetch_index(store: &Store, cancel: &Cancel) -> Result<(Index, FileVersion)> {
    let place = store.location().join(INDEX_NAME);
    let Download { mut body, revision } =
        store.fetch(INDEX_NAME, Extent::Whole(None), Arc::new(()), cancel)?;
    let mut json = Vec::new();
    body.read_to_end(&mut json).map_err(|cause| mds_store::Error::from_io(&place, cause))?;
    let index = Index::from_json(&json).map_err(|cause| Error::damaged(&place, cause))?;
    Ok((index, FileVersion::of(&revision)))
}

impl ChangeDetector {
    pub fn new(store: Store, index: Arc<ShardTable>) -> Self {
        Self { store, index, memory: PerProcess::new() }
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.get_or_default().lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A folder can be swapped for an older one, so its times alone prove nothing.
    fn is_folder(&self) -> bool {
        self.store.location().as_path().is_some()
    }

    fn last_shard_name(&self) -> &str {
        self.index.len().checked_sub(1).map_or("", |last| &self.index.entry(last).stored().basename)
    }

    pub fn has_hashes(&self) -> bool {
        self.index.summary.has_hashes
    }

    /// A stored file's version, or `None` if it isn't there.
    pub fn look_at(&self, name: &str, cancel: &Cancel) -> Result<Option<FileVersion>> {
        match self.store.revision(name, cancel) {
            Ok(revision) => Ok(Some(FileVersion::of(&revision))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Completes the baseline of a store whose index has just been read.
    pub fn take_baseline(
        &self,
        opened_at: SystemTime,
        index: FileVersion,
        cancel: &Cancel,
    ) -> Result<Baseline> {
        if index.tells_nothing() && !self.has_hashes() {
            log::info!(
                "{} has no hashes, and its store tells no versions or times, so a rewrite of it would go unseen",
                self.store.location()
            );
        }
        let is_worth_a_request = self.is_folder()
            || !(index.tells_nothing()
                || Baseline::is_settled(index, opened_at)
                || self.has_hashes());
        let looked = is_worth_a_request.then(|| self.look_at(self.last_shard_name(), cancel));
        let last_shard = match looked {
            Some(Ok(Some(version))) => LastShard::Seen(version),
            Some(Ok(None)) => LastShard::Absent,
            Some(Err(error)) if error.is_store(ErrorKind::Cancelled) => return Err(error),
            // S3 says so of a missing file, to those who may not list the bucket.
            Some(Err(error)) if error.is_store(ErrorKind::Denied) => LastShard::Absent,
            // Without it, no shard that is stored after the opening is accepted.
            Some(Err(_)) | None => LastShard::NotLookedAt,
        };
        Ok(Baseline::new(opened_at, index, last_shard))
    }

    /// The version by which a stored file has passed [`Self::check`].
    pub fn accepted(&self, name: &str) -> Option<FileVersion> {
        self.memory().accepted.get(name).copied()
    }

    /// Notes that a stored file was missing or damaged.
    pub fn note_faulty(&self, name: &str) {
        let mut memory = self.memory();
        memory.accepted.remove(name);
        memory.faulty.insert(name.into());
    }

    pub fn is_faulty(&self, name: &str) -> bool {
        self.memory().faulty.contains(name)
    }

    /// Whether a shard's time alone shows that it was there at the opening.
    pub fn is_plainly_old(&self, baseline: &Baseline, shard: FileVersion) -> bool {
        !self.is_folder() && baseline.age_of(shard) == Age::Older
    }

    /// Fails unless a stored file belongs to the data set that was opened.
    pub fn check(
        &self,
        baseline: &Baseline,
        name: &str,
        shard: FileVersion,
        cancel: &Cancel,
    ) -> Result<()> {
        let earlier = self.accepted(name);
        let was_faulty = self.is_faulty(name);
        let age = baseline.age_of(shard);
        match earlier.and_then(|earlier| earlier.has_content_of(shard)) {
            Some(true) => return Ok(()),
            Some(false) => return Err(self.changed(format!("{name} has another version now"))),
            None if age == Age::Newer && !was_faulty => {
                return Err(self.changed(format!("{name} was written afterwards")));
            }
            None if self.is_plainly_old(baseline, shard) => {}
            None => self.check_others(baseline, name, shard, cancel)?,
        }
        self.memory().accepted.insert(name.into(), shard);
        Ok(())
    }

    /// A rewrite that reaches a shard has begun with the index, or ends with the last shard.
    fn check_others(
        &self,
        baseline: &Baseline,
        name: &str,
        shard: FileVersion,
        cancel: &Cancel,
    ) -> Result<()> {
        let age = baseline.age_of(shard);
        let last = self.last_shard_name();
        if let LastShard::Seen(then) = baseline.last_shard
            && !self.is_faulty(last)
        {
            let now = if name == last { Some(shard) } else { self.look_at(last, cancel)? };
            match now.map(|now| now.has_content_of(then)) {
                Some(Some(false)) => return Err(self.changed(format!("{last} was written again"))),
                Some(Some(true)) if age == Age::Older => return Ok(()),
                None if age == Age::Newer => return Err(self.changed(format!("{last} is gone"))),
                _ => {}
            }
        }
        let Some(then) = baseline.index.filter(|index| !index.tells_nothing()) else {
            return Ok(());
        };
        match self.look_at(INDEX_NAME, cancel)? {
            Some(now) if now == then => Ok(()),
            Some(_) if self.has_grown(&fetch_index(&self.store, cancel)?.0) => Ok(()),
            Some(_) => Err(self.changed("its index was written again")),
            None if age == Age::Older => Ok(()),
            None => Err(self.changed("its index is gone")),
        }
    }

    /// Whether shards or hashes were added, and nothing else has changed.
    fn has_grown(&self, now: &Index) -> bool {
        let ours = self.index.whole();
        now.begins_with(ours) && now != ours
    }

    pub fn changed(&self, evidence: impl std::fmt::Display) -> Error {
        invalid!(
            "{} has changed since the data set was opened ({evidence}), and its old and new samples must not be mixed. Open it again",
            self.store.location()
        )
    }
}
