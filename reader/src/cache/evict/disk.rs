//! The files in a cache, as the eviction policy sees them.

use std::fs::{File, FileTimes, TryLockError};
use std::path::Path;
use std::time::SystemTime;

use mds_store::fork::Uninherited;
use nix::libc;

use super::policy::{Balance, Candidate, Contents, Forms, Loss, precedence};
use super::readers::Readers;
use crate::cache::cached_shard::Shards;

pub(super) struct OnDisk<'a> {
    pub shards: &'a Shards,
    pub readers: &'a Readers,
    /// See [`in_order_of_going`].
    pub candidates: Vec<Candidate>,
    /// The shard that room is being made for.
    pub newcomer: Option<usize>,
    /// The bytes of all shards that are being fetched.
    pub on_the_way: u64,
    pub limit: u64,
    /// The bytes of the largest shard, in both forms.
    pub largest: u64,
    pub unconfirmed: Unconfirmed,
}

/// What becomes of shards that the remote isn't known to have yet.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unconfirmed {
    /// They may be chosen, and the remote is then asked.
    AreCandidates,
    AreKept,
}

/// The cached shards, by [`precedence`].
pub(super) fn in_order_of_going(
    shards: &Shards,
    readers: &Readers,
    cached: Vec<(usize, Forms)>,
) -> Vec<Candidate> {
    let mut candidates = Vec::from_iter(cached.into_iter().map(|(shard, bytes)| Candidate {
        shard,
        bytes: shards.get(shard).evictable(bytes),
        distance: readers.distance(shard),
    }));
    candidates.sort_by_cached_key(|&Candidate { shard, distance, .. }| {
        precedence(distance, || last_use(&shards.get(shard).raw_path()), shard)
    });
    candidates
}

impl OnDisk<'_> {
    /// Removes a shard's files, unless a reader has opened it since it was chosen. Tells whether it
    /// tried.
    pub fn remove(&self, number: usize, loss: Loss) -> bool {
        let shard = self.shards.get(number);
        let path = shard.raw_path();
        let Probe::Free(_keeps_readers_out) = probe(&path) else { return false };
        match shard.remove(loss) {
            Ok(()) => log::debug!("evicted {}", path.display()),
            Err(error) => log::debug!("a shard couldn't be evicted: {error}"),
        }
        true
    }

    /// The most bytes that the node's readers have in use at one time.
    pub fn working_set(&self) -> u64 {
        self.readers.working_set(self.shards.len(), |shard| self.shards.get(shard).footprint().raw)
    }
}

impl Contents for OnDisk<'_> {
    fn in_order(&self) -> impl Iterator<Item = Candidate> {
        self.candidates.iter().copied()
    }

    /// A mapped file can be unlinked, but its space would stay in use.
    fn is_pinned(&self, number: usize, loss: Loss) -> bool {
        let shard = self.shards.get(number);
        let is_candidate = self.unconfirmed == Unconfirmed::AreCandidates;
        self.newcomer == Some(number)
            || matches!(probe(&shard.raw_path()), Probe::InUse)
            || !shard.is_known_replaceable(loss).unwrap_or(is_candidate)
    }

    fn balance(&self) -> Balance {
        let mut is_wanted = self.readers.planned(self.shards.len());
        for candidate in &self.candidates {
            is_wanted[candidate.shard] = true;
        }
        let wanted = (0..self.shards.len()).filter(|&shard| is_wanted[shard]);
        let zips = wanted.map(|shard| self.shards.get(shard).footprint().zip);
        let raws = self.candidates.iter().map(|candidate| candidate.bytes.raw);
        Balance {
            room: self.limit.saturating_sub(self.shards.index_bytes()),
            zips: zips.fold(0, u64::saturating_add),
            working_set: self.working_set(),
            raw: raws.fold(self.on_the_way, u64::saturating_add),
            largest: self.largest,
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

pub(crate) fn last_use(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|stat| stat.accessed()).ok()
}

/// Many file systems don't keep access times by themselves.
pub(crate) fn note_use(path: &Path) {
    let _ = File::open(path)
        .and_then(|file| file.set_times(FileTimes::new().set_accessed(SystemTime::now())));
}
