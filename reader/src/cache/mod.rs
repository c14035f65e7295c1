//! The cache: a directory of whole files, coordinated by the kernel.
//!
//! `local` holds the index and shards, and nothing else. One process on a node makes each shard,
//! while the others wait or go on to another. With a limit, shards whose next use is furthest off
//! make room.

mod budget;
mod folder;
mod identity;
mod index;
mod make;
mod mapped;
pub(crate) mod memory;
mod open_set;
pub(crate) mod policy;
mod prefetch;
mod read_ahead;
mod readers;
mod sealed;
mod shared;
mod shelf;
mod source;
mod totals;
pub(crate) mod unpack;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use mds_format::{Part, ShardEntry};
use mds_store::fork::PerProcess;
use mds_store::{Cancel, ErrorKind};

use self::budget::Budget;
pub(crate) use self::identity::Opener;
pub(crate) use self::mapped::{OpenShard, forget_pages};
pub(crate) use self::open_set::OpenSet;
use self::policy::{Forms, Loss, Need};
pub(crate) use self::prefetch::{DEFAULT_FETCHES, Pace, Prefetcher, due_by_rates, steps_ahead};
pub(crate) use self::read_ahead::ReadAhead;
use self::readers::Readers;
pub(crate) use self::readers::{Presence, Timetable};
use self::shared::SharedCache;
pub(crate) use self::source::Source;
pub(crate) use self::totals::Totals;
use crate::node::{Heartbeat, Lock};
use crate::stats::{Counter, Meter};
use crate::{DatasetOptions, Error, Result, Stream, record};

/// The bytes of a shard's files.
pub(crate) fn forms_of(entry: &ShardEntry) -> Forms {
    let of_part =
        |part: Part<'_>| Forms { raw: part.raw.bytes, zip: part.zip.map_or(0, |it| it.bytes) };
    entry.parts().map(of_part).fold(Forms::default(), Forms::plus)
}

/// The shards of all streams, numbered through.
pub(crate) struct Cache {
    pub sources: Vec<Source>,
    /// Each stream's first shard, and then the number of shards.
    first_shards: Vec<usize>,
    /// Only where there is a limit, and the data doesn't fit it.
    pub budget: Option<Budget>,
    shared: Option<SharedCache>,
    pub meter: Arc<Meter>,
    notes: PerProcess<Mutex<Notes>>,
}

#[derive(Default)]
struct Notes {
    /// Why a prefetch failed, and when, for a reader that was waiting for it.
    failures: HashMap<usize, (Instant, Error)>,
    /// Shards that the user evicted, which are not to be fetched back unasked.
    evicted: HashSet<usize>,
}

/// What came of fetching a shard ahead of its use.
enum Prefetched {
    Fetched,
    NothingToDo,
    NoRoom,
}

impl Cache {
    pub fn open(streams: Vec<Stream>, options: &DatasetOptions) -> Result<Self> {
        let cancel = &options.cancel;
        let sources = streams
            .into_iter()
            .map(|stream| Source::open(stream, cancel))
            .collect::<Result<Vec<_>>>()?;
        let mut first_shards = vec![0];
        for source in &sources {
            first_shards.push(first_shards[first_shards.len() - 1] + source.index.shards.len());
        }
        let is_reopened = sources.iter().any(|source| source.stream.pin.is_some());
        let shared = options.shared_cache.as_ref();
        let shared = shared
            .map(|it| SharedCache::open(it, options.shared_cache_limit, is_reopened))
            .transpose()?;
        let meter =
            record::unnamed_file().and_then(|it| Meter::over(&it)).map_err(record::failed)?.into();
        let mut cache =
            Self { sources, first_shards, budget: None, shared, meter, notes: PerProcess::new() };
        if let Some(limit) = options.cache_limit {
            cache.budget = Budget::new(&cache, limit, options.compressed_cache, cancel)?;
        }
        let keeps_zips = cache.budget.as_ref().is_some_and(|budget| budget.keeps_zips);
        cache.sources.iter_mut().for_each(|source| source.stream.keep_zip |= keeps_zips);
        if let Some((shared, source)) = cache.shared.as_ref().zip(cache.sources.first())
            && !source.folder.state.mark("swept-shared")
        {
            shared.sweep();
        }
        cache.trim(cancel)?;
        Ok(cache)
    }

    pub fn len(&self) -> usize {
        self.first_shards[self.sources.len()]
    }

    /// A shard's stream, and its number there.
    fn locate(&self, shard: usize) -> (&Source, usize) {
        let stream = self.first_shards.partition_point(|&first| first <= shard) - 1;
        (&self.sources[stream], shard - self.first_shards[stream])
    }

    pub fn entry(&self, shard: usize) -> &ShardEntry {
        let (source, number) = self.locate(shard);
        source.entry(number)
    }

    fn footprint(&self, shard: usize) -> Forms {
        let (source, number) = self.locate(shard);
        source.footprint(number)
    }

    /// The most bytes that the node's readers have in use at one time.
    fn working_set(&self, readers: &Readers) -> u64 {
        readers.working_set(self.len(), |shard| self.footprint(shard).raw)
    }

    pub fn is_being_made(&self, shard: usize) -> bool {
        let (source, number) = self.locate(shard);
        Lock::is_held(source.lock_key(number))
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.get_or_default().lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens a shard, making it first if it is missing or damaged. Where the limit is in the way,
    /// `close_others` is called to let go of the caller's other shards.
    pub fn open_shard(
        &self,
        shard: usize,
        close_others: &mut dyn FnMut(),
        cancel: &Cancel,
    ) -> Result<OpenShard> {
        let ((source, number), asked_at) = (self.locate(shard), Instant::now());
        let (mut lock, wait, mut cause) = (None, self.meter.start_waiting(), None);
        let open = loop {
            let error = match source.open_shard(number, cancel) {
                Ok(open) => break open,
                Err(error) if source.can_be_made(number) && error.is_curable() => error,
                Err(error) => return Err(error),
            };
            cause = Some(Counter::WaitOtherRank);
            let is_missing = error.is_store(ErrorKind::NotFound);
            if lock.is_none() {
                let has_arrived = || is_missing && source.is_present(number);
                lock = Lock::wait_unless(
                    source.lock_key(number),
                    source.stream.patience,
                    cancel,
                    has_arrived,
                )?;
                continue;
            }
            if let Some((_, failure)) =
                self.notes().failures.remove(&shard).filter(|(when, _)| *when > asked_at)
            {
                return Err(failure);
            }
            cause = Some(Counter::WaitDisk);
            let heartbeat = lock.as_ref().map(Lock::heartbeat).unwrap_or_default();
            let made = self.make_now(shard, close_others, &heartbeat, cancel);
            match made {
                // The compressed file is gone too, so the damage is what the user needs to hear of.
                Err(cause)
                    if !is_missing
                        && source.stream.remote.is_none()
                        && cause.is_store(ErrorKind::NotFound) =>
                {
                    return Err(error);
                }
                Ok(_) if !is_missing => log::warn!("a damaged shard was replaced: {error}"),
                _ => {}
            }
            break made?;
        };
        drop(lock);
        self.meter.add(if cause.is_some() { Counter::Misses } else { Counter::Hits }, 1);
        match cause {
            Some(rest) => wait.end(rest),
            None => wait.blame(Counter::WaitDisk),
        }
        if let Some(budget) = &self.budget {
            shelf::note_use(&open.path);
            if budget.is_exceeded() {
                close_others();
                self.trim(cancel)?;
            }
        }
        Ok(open)
    }

    fn make_now(
        &self,
        shard: usize,
        close_others: &mut dyn FnMut(),
        heartbeat: &Heartbeat,
        cancel: &Cancel,
    ) -> Result<OpenShard> {
        let (source, number) = self.locate(shard);
        self.notes().evicted.remove(&shard);
        let Some(budget) = &self.budget else { return self.make(shard, heartbeat, cancel) };
        source.check_remote(number, cancel)?;
        let mut room = budget.admit(self, Some(shard), Need::Ahead(0), cancel)?;
        if room.is_none() {
            close_others();
            room = budget.admit(self, Some(shard), Need::Now, cancel)?;
        }
        let made = self.make(shard, heartbeat, cancel);
        drop(room);
        made
    }

    /// Makes a shard that will be needed `distance` samples from now, unless someone else is at it.
    fn prefetch(&self, shard: usize, distance: u64, cancel: &Cancel) -> Prefetched {
        let (source, number) = self.locate(shard);
        // Other faults of a shard on disk are for its reader to meet.
        let is_wanted = || {
            !source.is_present(number)
                || source.vouch_ahead(number, cancel).is_err_and(|error| error.is_curable())
        };
        let Some(lock) = is_wanted()
            .then(|| Lock::try_take(source.lock_key(number)))
            .flatten()
            .filter(|_| is_wanted())
        else {
            return Prefetched::NothingToDo;
        };
        let make = || {
            let mut _room = None;
            if let Some(budget) = &self.budget {
                source.check_remote(number, cancel)?;
                _room = budget.admit(self, Some(shard), Need::Ahead(distance), cancel)?;
                if _room.is_none() {
                    return Ok(Prefetched::NoRoom);
                }
            }
            self.make(shard, &lock.heartbeat(), cancel).map(|_| Prefetched::Fetched)
        };
        make().unwrap_or_else(|error: Error| {
            if !error.is_store(ErrorKind::Cancelled) {
                log::debug!(
                    "a prefetch failed, and is tried again when its shard is needed: {error}"
                );
                self.notes().failures.insert(shard, (Instant::now(), error));
            }
            Prefetched::NothingToDo
        })
    }

    /// A reader is done with a shard. If its file was deleted meanwhile, it is made again, as it
    /// would be under upstream, which opens the file for every sample.
    pub fn leave(&self, shard: usize, cancel: &Cancel) {
        let (source, number) = self.locate(shard);
        if source.can_be_made(number)
            && !source.is_present(number)
            && !self.notes().evicted.contains(&shard)
        {
            self.prefetch(shard, u64::MAX, cancel);
        }
    }

    /// Evicts down to the limit, as far as shards that are being read allow.
    pub fn trim(&self, cancel: &Cancel) -> Result<()> {
        self.budget
            .iter()
            .try_for_each(|budget| budget.admit(self, None, Need::Now, cancel).map(drop))
    }

    /// Removes a shard's files, if they can be made again. Readers that have it open go on.
    pub fn evict(&self, shard: usize, cancel: &Cancel) -> Result<()> {
        let (source, number) = self.locate(shard);
        self.notes().evicted.insert(shard);
        match source.ask_if_replaceable(number, Loss::All, cancel)? {
            true => source.remove(number, Loss::All),
            false => Ok(()),
        }
    }

    /// Each cached shard, with its bytes.
    fn cached(&self) -> Vec<(usize, Forms)> {
        let streams = self.sources.iter().zip(&self.first_shards);
        streams
            .flat_map(|(source, first)| {
                source.cached().into_iter().map(move |(shard, bytes)| (first + shard, bytes))
            })
            .collect()
    }

    /// The evictable shard that was opened longest ago.
    pub fn coldest(&self, cancel: &Cancel) -> Result<Option<usize>> {
        let mut shards = Vec::from_iter(self.cached().into_iter().map(|(shard, _)| shard));
        shards.sort_by_cached_key(|&shard| {
            let (source, number) = self.locate(shard);
            (shelf::last_use(&source.raw_path(number)), shard)
        });
        for shard in shards {
            let (source, number) = self.locate(shard);
            if source.ask_if_replaceable(number, Loss::All, cancel)? {
                return Ok(Some(shard));
            }
        }
        Ok(None)
    }

    fn index_bytes(&self) -> u64 {
        self.sources.iter().map(Source::index_bytes).sum()
    }

    /// The bytes that count against a limit.
    pub fn usage(&self) -> u64 {
        self.index_bytes() + self.cached().iter().map(|(_, bytes)| bytes.total()).sum::<u64>()
    }
}

#[cfg(test)]
mod tests;
