//! The files in a cache, as the eviction policy sees them.

use std::fs::{File, FileTimes, TryLockError};
use std::path::Path;
use std::time::SystemTime;

use mds_store::fork::Uninherited;
use nix::libc;

use super::Cache;
use super::budget::Budget;
use super::policy::{Balance, Forms, Held, Loss, Shelf, precedence};
use super::readers::Readers;
use crate::stats::Counter;

pub(super) struct OnDisk<'a> {
    cache: &'a Cache,
    readers: &'a Readers,
    held: Vec<Held>,
    /// The shard that room is being made for, and the bytes of all that are on their way.
    arriving: (Option<usize>, u64),
    budget: &'a Budget,
    /// What becomes of shards that the remote isn't known to have yet.
    unconfirmed: Unconfirmed,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unconfirmed {
    /// They may be chosen, and the remote is then asked.
    AreCandidates,
    AreKept,
}

impl<'a> OnDisk<'a> {
    pub fn new(
        cache: &'a Cache,
        readers: &'a Readers,
        cached: Vec<(usize, Forms)>,
        arriving: (Option<usize>, u64),
        budget: &'a Budget,
        unconfirmed: Unconfirmed,
    ) -> Self {
        let mut held = Vec::from_iter(cached.into_iter().map(|(shard, bytes)| {
            let (source, number) = cache.locate(shard);
            Held {
                shard,
                bytes: source.evictable(number, bytes),
                distance: readers.distance(shard),
            }
        }));
        held.sort_by_cached_key(|it| {
            let (source, number) = cache.locate(it.shard);
            precedence(it.distance, || last_use(&source.raw_path(number)), it.shard)
        });
        Self { cache, readers, held, arriving, budget, unconfirmed }
    }

    /// Removes a shard's files, the raw one first, unless a reader has opened it since it was chosen.
    pub fn remove(&self, shard: usize, loss: Loss) {
        let (source, number) = self.cache.locate(shard);
        let path = source.raw_path(number);
        let Probe::Free(_keeps_readers_out) = probe(&path) else { return };
        match source.remove(number, loss) {
            Ok(()) => log::debug!("evicted {}", path.display()),
            Err(error) => log::debug!("a shard couldn't be evicted: {error}"),
        }
        self.cache.meter.add(Counter::Evictions, 1);
    }
}

impl Shelf for OnDisk<'_> {
    fn in_order(&self) -> impl Iterator<Item = Held> {
        self.held.iter().copied()
    }

    /// A mapped file can be unlinked, but its space would stay in use.
    fn is_pinned(&self, shard: usize, loss: Loss) -> bool {
        let (source, number) = self.cache.locate(shard);
        let is_candidate = self.unconfirmed == Unconfirmed::AreCandidates;
        self.arriving.0 == Some(shard)
            || matches!(probe(&source.raw_path(number)), Probe::InUse)
            || !source.is_known_replaceable(number, loss).unwrap_or(is_candidate)
    }

    fn balance(&self) -> Balance {
        let mut is_wanted = self.readers.planned(self.cache.len());
        self.held.iter().for_each(|it| is_wanted[it.shard] = true);
        let wanted = (0..self.cache.len()).filter(|&shard| is_wanted[shard]);
        let zips = wanted.map(|shard| self.cache.footprint(shard).zip).fold(0, u64::saturating_add);
        Balance {
            room: self.budget.limit.saturating_sub(self.cache.index_bytes()),
            zips,
            working_set: self.cache.working_set(self.readers),
            raw: self.held.iter().map(|it| it.bytes.raw).fold(self.arriving.1, u64::saturating_add),
            largest: self.budget.largest,
        }
    }
}

enum Probe {
    InUse,
    /// No reader has the shard open, and none can tell until this is dropped.
    Free(Option<Uninherited<File>>),
}

fn probe(raw: &Path) -> Probe {
    // NFS grants an exclusive lock only on a file that is open for writing.
    let open = || File::options().read(true).write(true).open(raw).or_else(|_| File::open(raw));
    let Ok(file) = Uninherited::open(open) else { return Probe::Free(None) };
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Probe::InUse,
        Err(TryLockError::Error(cause)) if cause.raw_os_error() == Some(libc::EBADF) => {
            Probe::InUse
        }
        // Any other error says that the file system has no locks, so no reader has one either.
        _ => Probe::Free(Some(file)),
    }
}

pub(super) fn last_use(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|stat| stat.accessed()).ok()
}

/// Many file systems don't keep access times by themselves.
pub(super) fn note_use(path: &Path) {
    let _ = File::open(path)
        .and_then(|file| file.set_times(FileTimes::new().set_accessed(SystemTime::now())));
}
