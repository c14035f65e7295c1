//! The files in a cache, as the eviction policy sees them.

use std::fs::{self, File, FileTimes, TryLockError};
use std::path::Path;
use std::time::SystemTime;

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
}

impl<'a> OnDisk<'a> {
    pub fn new(
        cache: &'a Cache,
        readers: &'a Readers,
        cached: Vec<(usize, Forms)>,
        arriving: (Option<usize>, u64),
        budget: &'a Budget,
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
        Self { cache, readers, held, arriving, budget }
    }

    /// Removes a shard's files, the raw one first, unless a reader has opened it since it was chosen.
    pub fn remove(&self, shard: usize, loss: Loss) {
        let (source, number) = self.cache.locate(shard);
        let files = source.evictable_files(number, loss);
        let raw = files.first().and_then(|raw| File::open(raw).ok());
        if !raw.as_ref().is_some_and(is_open) {
            files.iter().for_each(|path| drop(fs::remove_file(path)));
            self.cache.meter.add(Counter::Evictions, 1);
            log::debug!("evicted {files:?}");
        }
    }
}

impl Shelf for OnDisk<'_> {
    fn in_order(&self) -> impl Iterator<Item = Held> {
        self.held.iter().copied()
    }

    /// A mapped file can be unlinked, but its space would stay in use.
    fn is_pinned(&self, shard: usize) -> bool {
        let (source, number) = self.cache.locate(shard);
        self.arriving.0 == Some(shard)
            || File::open(source.raw_path(number)).is_ok_and(|it| is_open(&it))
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

/// Whether a reader has a shard open. If none has, none can tell until `raw` is closed.
fn is_open(raw: &File) -> bool {
    matches!(raw.try_lock(), Err(TryLockError::WouldBlock))
}

pub(super) fn last_use(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|stat| stat.accessed()).ok()
}

/// Many file systems don't keep access times by themselves.
pub(super) fn note_use(path: &Path) {
    let _ = File::open(path)
        .and_then(|file| file.set_times(FileTimes::new().set_accessed(SystemTime::now())));
}
