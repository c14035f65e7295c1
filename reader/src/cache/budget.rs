//! Keeping the cache within its limit, across all processes that share it.

use std::cmp::Reverse;
use std::fs::{self, File, FileTimes, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use mds_store::Cancel;

use super::Cache;
use super::readers::{Claim, Readers};
use crate::Result;
use crate::error::invalid;
use crate::key::Key;
use crate::node::{BRIEF, Lock, StateFolder};

pub(crate) struct Budget {
    pub limit: u64,
    pub state: Arc<StateFolder>,
}

/// How urgent a request for room is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// A reader is waiting. Any shard that isn't open may go, and failing that the limit is exceeded.
    Now,
    /// The shard is needed this many samples from now. Only shards needed well after it may go.
    Ahead(u64),
}

/// Exists while open shards hold the cache above its limit.
const EXCEEDED: &str = "exceeded";

impl Budget {
    /// A budget, unless all the data fits the limit.
    pub(super) fn new(cache: &Cache, limit: u64, cancel: &Cancel) -> Result<Option<Self>> {
        let made = (0..cache.len())
            .map(|shard| cache.locate(shard))
            .filter(|(source, shard)| source.can_be_made(*shard));
        let both_forms = made.map(|(source, shard)| {
            let entry = source.entry(shard);
            entry
                .parts()
                .flat_map(|part| part.files())
                .map(|file| file.bytes)
                .fold(0, u64::saturating_add)
        });
        let (largest, total) = both_forms.fold((0, 0u64), |(largest, total), bytes| {
            (bytes.max(largest), total.saturating_add(bytes))
        });
        let indexes = cache.index_bytes();
        if limit <= indexes {
            return Err(invalid!(
                "Minimum cache usage ({indexes} bytes, for the index) is larger than the cache limit ({limit} bytes): raise `cache_limit`"
            ));
        }
        if limit / 4 < largest {
            return Err(invalid!(
                "Cache limit ({limit} bytes) is too low. Increase the `cache_limit` to at least four times the largest shard, which takes {largest} bytes"
            ));
        }
        if indexes.saturating_add(total) <= limit {
            return Ok(None);
        }
        let folders: Vec<_> = cache.sources.iter().map(|source| &source.folder.local).collect();
        Ok(Some(Self {
            limit,
            state: StateFolder::join(Key::of(("budget", folders)), cancel)?.into(),
        }))
    }

    pub fn is_exceeded(&self) -> bool {
        self.state.read(EXCEEDED).is_some()
    }

    /// Among shards that no reader has plans for, the one opened longest ago goes first.
    pub(super) fn note_use(&self, path: &Path) {
        let _ = File::open(path)
            .and_then(|file| file.set_times(FileTimes::new().set_accessed(SystemTime::now())));
    }

    /// Makes room for `bytes`, which then count as used until the claim is dropped.
    pub(super) fn admit(
        &self,
        cache: &Cache,
        bytes: u64,
        need: Need,
        cancel: &Cancel,
    ) -> Result<Option<Claim>> {
        let _lock = Lock::wait(self.state.lock_key("admit"), BRIEF, cancel)?;
        // Claims are read before files, so a shard that arrives meanwhile counts twice, not never.
        let arriving: u64 =
            Claim::all::<1>(&self.state, "arriving").iter().map(|[bytes]| bytes).sum();
        let cached = cache.cached();
        let used =
            cache.index_bytes() + arriving + cached.iter().map(|(_, bytes)| bytes).sum::<u64>();
        let mut excess = (used + bytes).saturating_sub(self.limit);

        if excess > 0 {
            let readers = Readers::look(&self.state);
            let (mut victims, mut is_thrashing) = (Vec::new(), false);
            for (shard, size, distance) in in_order_of_eviction(cache, &readers, cached, need) {
                let (source, number) = cache.locate(shard);
                let files = source.evictable_files(number);
                // A mapped file can be unlinked, but its space would stay in use.
                let raw = files.first().and_then(|raw| File::open(raw).ok());
                if files.is_empty()
                    || raw
                        .is_some_and(|raw| matches!(raw.try_lock(), Err(TryLockError::WouldBlock)))
                {
                    continue;
                }
                victims.push(files);
                is_thrashing |= distance == 0;
                excess = excess.saturating_sub(size);
                if excess == 0 {
                    break;
                }
            }
            if excess > 0 && need != Need::Now {
                return Ok(None);
            }
            for files in victims {
                remove_unless_open(&files);
            }
            if bytes > 0 && (is_thrashing || excess > 0) {
                self.warn_of_thrashing(cache, &readers);
            }
        }
        if excess > 0 {
            self.state.write(EXCEEDED, b"");
        } else {
            self.state.remove(EXCEEDED);
        }
        Ok((bytes > 0).then(|| Claim::stake(&self.state, "arriving", &[bytes])))
    }

    fn warn_of_thrashing(&self, cache: &Cache, readers: &Readers) {
        if self.state.read("warned").is_some() {
            return;
        }
        let size = |shard: usize| {
            let (source, number) = cache.locate(shard);
            if source.can_be_made(number) { source.bytes_to_make(number) } else { 0 }
        };
        let needed = cache.index_bytes() + readers.working_set(cache.len(), size);
        if needed > self.limit && self.state.write("warned", b"") {
            log::warn!(
                "`cache_limit` is {} bytes, but the shards that are in use at one time take up to {needed}, so some are fetched again and again: raise it to that, or lower `shuffle_block_size`",
                self.limit
            );
        }
    }
}

/// The shards that may make way, each with its size and the distance to its next use.
fn in_order_of_eviction(
    cache: &Cache,
    readers: &Readers,
    cached: Vec<(usize, u64)>,
    need: Need,
) -> Vec<(usize, u64, u64)> {
    let may_go = |distance: u64| match need {
        Need::Now => true,
        // Fetching early at the cost of a shard that is needed soon after gains no time, and adds a fetch.
        Need::Ahead(ahead) => distance > ahead.saturating_mul(3),
    };
    let mut shards: Vec<_> =
        cached.into_iter().map(|(shard, size)| (shard, size, readers.distance(shard))).collect();
    shards.retain(|&(_, _, distance)| may_go(distance));
    shards.sort_by_cached_key(|&(shard, _, distance)| {
        let (source, number) = cache.locate(shard);
        let is_tied = distance == 0 || distance == u64::MAX;
        (Reverse(distance), is_tied.then(|| last_use(&source.raw_path(number))), shard)
    });
    shards
}

pub(super) fn last_use(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|stat| stat.accessed()).ok()
}

/// Removes a shard's files, the raw one first, unless a reader has opened it since it was chosen.
fn remove_unless_open(files: &[std::path::PathBuf]) {
    let raw = files.first().and_then(|raw| File::open(raw).ok());
    if !raw.as_ref().is_some_and(|raw| matches!(raw.try_lock(), Err(TryLockError::WouldBlock))) {
        files.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}
