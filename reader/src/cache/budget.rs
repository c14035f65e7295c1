//! Keeping the cache within its limit, across all processes that share it.

use std::collections::HashMap;
use std::sync::Arc;

use mds_store::Cancel;

use super::Cache;
use super::policy::{self, Need};
use super::readers::{Claim, Readers};
use super::shelf::OnDisk;
use crate::Result;
use crate::error::invalid;
use crate::key::Key;
use crate::node::{BRIEF, Lock, StateFolder};

pub(crate) struct Budget {
    pub limit: u64,
    pub state: Arc<StateFolder>,
    /// The bytes of the largest shard, in both forms.
    pub largest: u64,
    /// Whether shards lose their raw form first.
    pub keeps_zips: bool,
}

/// More fetches than this seldom start at one moment.
const RACING_FETCHES: u64 = 32;

/// Exists while open shards hold the cache above its limit.
const EXCEEDED: &str = "exceeded";

/// Refuses a limit that can't hold the indexes, or a few of the largest shard.
pub(crate) fn check_limit(limit: u64, indexes: u64, largest: u64) -> Result<()> {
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
    Ok(())
}

impl Budget {
    /// A budget, unless all the data fits the limit.
    pub(super) fn new(
        cache: &Cache,
        limit: u64,
        wants_zips: bool,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let made = (0..cache.len()).filter(|&shard| cache.footprint(shard).raw > 0);
        let sizes = Vec::from_iter(made.map(|shard| super::forms_of(cache.entry(shard))));
        let indexes = cache.index_bytes();
        let largest = sizes.iter().map(|it| it.total()).max().unwrap_or(0);
        check_limit(limit, indexes, largest)?;
        let fits = |bytes: fn(&policy::Forms) -> u64| {
            sizes.iter().map(bytes).fold(indexes, u64::saturating_add) <= limit
        };
        if fits(|it| it.total()) {
            return Ok(None);
        }
        if wants_zips && sizes.iter().all(|it| it.zip == 0) {
            log::warn!("`compressed_cache` does nothing, since no shard is compressed");
        }
        let folders: Vec<_> = cache.sources.iter().map(|source| &source.folder.local).collect();
        Ok(Some(Self {
            limit,
            state: StateFolder::join(Key::of(("budget", folders)), cancel)?.into(),
            largest,
            // Where all raw forms fit, compressed ones would only push them out.
            keeps_zips: wants_zips && !fits(|it| it.raw),
        }))
    }

    pub fn is_exceeded(&self) -> bool {
        self.state.read(EXCEEDED).is_some()
    }

    /// Makes room for a shard, whose bytes then count as used until the claim is dropped. Without
    /// one, this only evicts down to the limit.
    pub(super) fn admit(
        &self,
        cache: &Cache,
        shard: Option<usize>,
        need: Need,
        cancel: &Cancel,
    ) -> Result<Option<Claim>> {
        let _lock = Lock::wait(self.state.lock_key("admit"), BRIEF, cancel)?;
        // Claims are read before files, so a shard that arrives meanwhile is seen in one of them.
        let mut arriving = HashMap::<_, _>::from_iter(
            Claim::all(&self.state, "arriving")
                .into_iter()
                .map(|[shard, bytes]| (shard as usize, bytes)),
        );
        let bytes = shard.map(|it| cache.locate(it)).map_or(0, |(it, at)| it.bytes_once_made(at));
        arriving.extend(shard.map(|shard| (shard, bytes)));
        let (cached, mut used) = (cache.cached(), cache.index_bytes());
        for (shard, held) in &cached {
            used += held.total();
            arriving.entry(*shard).and_modify(|it| *it = it.saturating_sub(held.total()));
        }
        let on_the_way = arriving.values().copied().fold(0, u64::saturating_add);
        used = used.saturating_add(on_the_way);
        let is_tight =
            used.saturating_add(self.largest.saturating_mul(RACING_FETCHES)) > self.limit;
        let mut excess = 0;
        if is_tight {
            let readers = Readers::look(&self.state);
            // Fetches race. One that overtook another would only be evicted for it, unread.
            if let Some(shard) = shard.filter(|_| need != Need::Now) {
                let mut sooner = readers.needed_before(shard, cache.len());
                cached
                    .iter()
                    .filter(|(_, held)| held.raw > 0)
                    .for_each(|(it, _)| _ = sooner.remove(it));
                let missing = sooner.into_iter().filter(|it| !arriving.contains_key(it));
                used = missing.map(|it| cache.footprint(it).raw).fold(used, u64::saturating_add);
            }
            excess = used.saturating_sub(self.limit);
            let shelf = OnDisk::new(cache, &readers, cached, (shard, on_the_way), self);
            let choice = policy::choose(&shelf, excess, need, self.keeps_zips);
            excess = choice.excess;
            if excess > 0 && need != Need::Now {
                return Ok(None);
            }
            choice.victims.into_iter().for_each(|(shard, loss)| shelf.remove(shard, loss));
            if bytes > 0 && (choice.is_thrashing || excess > 0) {
                self.warn_of_thrashing(cache, &readers);
            }
        }
        if excess > 0 {
            self.state.write(EXCEEDED, b"");
        } else {
            self.state.remove(EXCEEDED);
        }
        Ok(shard.map(|shard| Claim::stake(&self.state, "arriving", &[shard as u64, bytes])))
    }

    fn warn_of_thrashing(&self, cache: &Cache, readers: &Readers) {
        if self.state.read("warned").is_some() {
            return;
        }
        let needed = cache.working_set(readers).saturating_add(cache.index_bytes());
        if needed > self.limit && self.state.write("warned", b"") {
            log::warn!(
                "`cache_limit` is {} bytes, but the shards that are in use at one time take up to {needed}, so some are fetched again and again: raise it to that, or lower `shuffle_block_size`",
                self.limit
            );
        }
    }
}
