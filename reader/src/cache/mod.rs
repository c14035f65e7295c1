//! The cache: a directory of whole files, coordinated by the kernel.
//!
//! `local` holds the index and shards, and nothing else. [`Cache`] is the only way in. One shard's way:
//!
//! 1. [`Cache::open`] loads each stream's [`index`], and notes which version of the data it has.
//! 2. [`Cache::prefetch`] is called ahead of the shard's use. It takes the shard's lock, so that one
//!    process of a node does the work, and under a limit has [`evict`] make room.
//! 3. [`fetch`] *makes* the shard: it gets it from the first tier that has it, which may be the
//!    [`peers`], then decompresses and checks it, and gives the file its name last.
//! 4. [`Cache::open_shard`] maps the file, after making it if that hasn't happened. A file that it
//!    finds on disk is first verified to be of the data that was opened, by [`index::verifier`].
//!    [`joins`] adds the shards of joined streams.
//! 5. While it is read, [`watch`] has its [`integrity`] checked.
//! 6. [`evict`] removes it when room is needed, and its next use is the furthest off.
//!
//! Samples can also come without their shard, [`by_range`]. `converting` makes a corpus that is read
//! in place look like a remote. [`among_peers`] has what this node does for the others.

mod among_peers;
mod by_range;
mod cached_shard;
mod cached_stream;
#[cfg(feature = "in-place")]
mod converting;
mod evict;
mod fetch;
mod folder;
mod index;
mod integrity;
mod joins;
#[cfg(feature = "cloud")]
mod offers;
mod peers;
mod ranges;
mod records;
mod stream;
mod watch;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;

use mds_format::{Format, Identity, ShardEntry, ShardSettings};
use mds_store::fork::PerProcess;
use mds_store::{Cancel, ErrorKind};

pub(crate) use self::by_range::{FetchMode, Ranged};
use self::cached_shard::Shards;
use self::cached_stream::CachedStream;
#[cfg(feature = "in-place")]
pub(crate) use self::converting::Converting;
use self::evict::policy::{Loss, Need};
use self::evict::{Budget, listing};
pub(crate) use self::evict::{Presence, Timetable, Totals, policy};
use self::fetch::Fetcher;
pub use self::index::IndexPin;
use self::index::Summary;
pub(crate) use self::index::{ShardTable, Sizes};
pub(crate) use self::integrity::Hashing;
use self::joins::Joins;
#[cfg(feature = "cloud")]
pub(crate) use self::offers::Offer;
use self::peers::Peers;
#[cfg(feature = "cloud")]
pub(crate) use self::peers::protocol;
pub(crate) use self::peers::{Division, Keeping};
use self::ranges::Ranges;
pub use self::stream::Stream;
pub(crate) use self::watch::Watch;
use crate::key::Key;
use crate::node::{BRIEF, Heartbeat, Lock, record};
use crate::options::DatasetOptions;
use crate::shard::OpenShard;
use crate::stats::{Counter, Meter};
use crate::{Error, Result};

/// The shards of all streams, numbered through. Those of joined streams come last, and are not counted
/// in [`Self::len`].
pub(crate) struct Cache {
    shards: Shards,
    /// The streams that are not joined to others.
    base_streams: usize,
    joins: Joins,
    fetcher: Fetcher,
    ranges: Ranges,
    peers: Option<Arc<Peers>>,
    #[cfg(feature = "cloud")]
    offers: offers::Offers,
    /// Only where there is a limit, and the data doesn't fit it.
    budget: Option<Budget>,
    meter: Arc<Meter>,
    history: PerProcess<Mutex<ShardHistory>>,
    watches: PerProcess<Mutex<Vec<Weak<watch::Watched>>>>,
}

/// What has happened to shards in this process.
#[derive(Default)]
struct ShardHistory {
    /// Why a prefetch failed, and when, for a reader that was waiting for it.
    failures: HashMap<usize, (Instant, Error)>,
    /// Shards that the user evicted, which are not to be fetched back unasked.
    evicted: HashSet<usize>,
}

/// What came of fetching a shard ahead of its use.
pub(crate) enum Prefetched {
    Fetched,
    NothingToDo,
    NoRoom,
}

impl Cache {
    pub fn open(streams: Vec<Stream>, options: &DatasetOptions) -> Result<Self> {
        let cancel = &options.cancel;
        let columns = options.columns.as_deref();
        let (streams, joined_streams) = joins::open_streams(streams, columns, cancel)?;
        let mut shards = Shards::new(streams);
        let joins = Joins::new(&shards, &joined_streams, columns)?;
        records::check(&shards.streams, &joined_streams, columns, cancel)?;
        let meter = record::unnamed_file().and_then(|file| Meter::over(&file));
        let meter = Arc::new(meter.map_err(record::failed)?);
        let join = |peers| Peers::new(peers, &shards, meter.clone(), cancel).map(Arc::new);
        let peers = options.peer_cache.as_ref().map(join).transpose()?;
        let fetcher = Fetcher::new(&shards.streams, options, peers.clone(), meter.clone())?;
        let budget = Budget::new(&shards, options, meter.clone())?;
        if budget.as_ref().is_some_and(Budget::keeps_zips) {
            for stream in &mut shards.streams {
                stream.settings.keep_zip = true;
            }
        }
        let ranges = Ranges::new(meter.clone());
        let base_streams = joined_streams.len();
        let cache = Self {
            #[cfg(feature = "cloud")]
            offers: offers::Offers::new(&shards),
            peers,
            shards,
            base_streams,
            joins,
            fetcher,
            ranges,
            budget,
            meter,
            history: PerProcess::new(),
            watches: PerProcess::new(),
        };
        cache.trim(cancel)?;
        Ok(cache)
    }

    pub fn len(&self) -> usize {
        self.shards.first_of(self.base_streams)
    }

    pub fn has_joins(&self) -> bool {
        self.base_streams < self.shards.streams.len()
    }

    /// The settings of a shard's samples, with what is joined to them.
    pub fn with_joined<'a>(
        &'a self,
        stream: usize,
        own: &'a Arc<ShardSettings>,
    ) -> &'a Arc<ShardSettings> {
        self.joins.settings(self.shards.first_of(stream), own)
    }

    /// A shard, and then those that are read together with it.
    pub fn and_joined(&self, shard: usize) -> impl Iterator<Item = usize> {
        [shard].into_iter().chain(self.joins.overlaps.joined_to(shard))
    }

    pub fn streams(&self) -> impl Iterator<Item = (&Stream, &ShardTable)> {
        self.shards.streams[..self.base_streams]
            .iter()
            .map(|stream| (&stream.settings, &*stream.index))
    }

    pub fn pins(&self) -> Vec<IndexPin> {
        self.shards.streams.iter().map(CachedStream::pin).collect()
    }

    pub fn has_peers(&self) -> bool {
        self.peers.is_some()
    }

    /// Each stream's, and then those of the joined ones.
    pub fn identities(&self) -> impl Iterator<Item = Identity> {
        self.shards.streams.iter().map(|stream| stream.index.summary.identity)
    }

    /// All that the streams together line up with, row for row, beginning with themselves.
    pub fn lineage(&self, cancel: &Cancel) -> Result<Vec<Identity>> {
        match &self.shards.streams[..self.base_streams] {
            [only] => Ok(records::lineage_of(only, &only.about(cancel)?)),
            all => Ok(vec![all.iter().flat_map(|stream| stream.index.identities()).collect()]),
        }
    }

    /// A name for what the streams hold, on this node. Without hashes, it changes whenever an index is
    /// written again, or a file that is the only copy of a shard.
    pub fn key_of_content(&self) -> Key {
        let written = |path: PathBuf| path.metadata().ok().map(|it| (it.len(), it.modified().ok()));
        let keys = self.shards.by_stream().map(|(stream, first)| {
            let Summary { identity, files, .. } = stream.index.summary;
            // One corpus gives other samples under other options.
            if identity.is_hashed() && !stream.settings.is_in_place() {
                return Key::of(identity);
            }
            let local = &stream.folder.local;
            let originals = (0..stream.index.len()).filter(|&shard| !stream.can_make(shard));
            let originals = originals.map(|shard| written(self.raw_path(first + shard)));
            let index = written(local.join(mds_format::INDEX_NAME));
            Key::of((identity, files, local, index, Vec::from_iter(originals)))
        });
        Key::of((self.base_streams, Vec::from_iter(keys)))
    }

    pub fn meter(&self) -> &Arc<Meter> {
        &self.meter
    }

    pub fn entry(&self, shard: usize) -> &ShardEntry {
        self.shards.get(shard).entry()
    }

    pub fn sizes(&self, shard: usize) -> Sizes {
        self.shards.get(shard).sizes()
    }

    pub fn raw_path(&self, shard: usize) -> PathBuf {
        self.shards.get(shard).raw_path()
    }

    /// Whether reading a shard needs files that are fetched or decompressed, and not the user's own.
    pub fn can_be_made(&self, shard: usize) -> bool {
        self.and_joined(shard).any(|shard| self.shards.get(shard).can_be_made())
    }

    pub fn is_being_made(&self, shard: usize) -> bool {
        Lock::is_held(self.shards.get(shard).lock_key())
    }

    /// The limit, if the data doesn't fit it.
    pub fn binding_limit(&self) -> Option<u64> {
        self.budget.as_ref().map(Budget::limit)
    }

    pub fn index_bytes(&self) -> u64 {
        self.shards.index_bytes()
    }

    /// The decompressed bytes of each stream, with those that are read of what is joined to it.
    pub fn raw_bytes_of_streams(&self) -> impl Iterator<Item = u64> {
        (0..self.base_streams).map(|stream| {
            let own = self.shards.first_of(stream)..self.shards.first_of(stream + 1);
            let joined = own.clone().flat_map(|shard| self.joins.overlaps.joined_to(shard));
            let all = own.chain(HashSet::<_>::from_iter(joined));
            all.map(|shard| self.sizes(shard).raw).fold(0, u64::saturating_add)
        })
    }

    /// Logs that the shards in use overfill the cache, unless the node has been told.
    pub fn warn_of_thrashing(&self, warning: &str) {
        self.budget.iter().for_each(|budget| budget.warn_once(evict::THRASHING, warning));
    }

    /// Shows a reader to those who evict. `None` if nothing is ever evicted.
    pub fn register_reader(&self, timetable: &Timetable, step: u64) -> Option<Presence> {
        self.budget
            .as_ref()
            .map(|budget| budget.register_reader(&self.joins.overlaps, timetable, step))
    }

    fn history(&self) -> MutexGuard<'_, ShardHistory> {
        self.history.get_or_default().lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens a shard, making it first if it is missing or damaged. Where the limit is in the way,
    /// `close_others` is called to let go of the caller's other shards.
    pub fn open_shard(
        &self,
        number: usize,
        close_others: &mut dyn FnMut(),
        cancel: &Cancel,
    ) -> Result<OpenShard> {
        let mut open = |member| {
            let open = self.open_alone(member, close_others, cancel)?;
            // A join parses all of a text shard, and then no longer has its bytes.
            if open.settings().format != Format::Mds && self.and_joined(number).nth(1).is_some() {
                self.shards.get(member).check(&open, &Hashing::All, cancel)?;
            }
            Ok(open)
        };
        self.joins.complete(number, open(number)?, open)
    }

    /// Opens a shard without those that are joined to it, and counts the hit or miss.
    fn open_alone(
        &self,
        number: usize,
        close_others: &mut dyn FnMut(),
        cancel: &Cancel,
    ) -> Result<OpenShard> {
        let wait = self.meter.start_waiting();
        let (open, cause_of_miss) = self.open_or_make(number, close_others, cancel)?;
        self.meter.add(if cause_of_miss.is_some() { Counter::Misses } else { Counter::Hits }, 1);
        match cause_of_miss {
            Some(cause) => wait.end(cause),
            None => wait.blame(Counter::WaitDisk),
        }
        if let Some(budget) = &self.budget {
            evict::note_use(open.path());
            if budget.is_exceeded() {
                close_others();
                self.trim(cancel)?;
            }
        }
        Ok(open)
    }

    /// Opens a shard, or else waits for whoever is making it, or else makes it. Also tells what the
    /// caller waited for, if the shard wasn't ready.
    fn open_or_make(
        &self,
        number: usize,
        close_others: &mut dyn FnMut(),
        cancel: &Cancel,
    ) -> Result<(OpenShard, Option<Counter>)> {
        let shard = self.shards.get(number);
        let asked_at = Instant::now();
        let mut lock = None;
        let mut cause_of_miss = None;
        // Whoever held the lock may have made the shard, so it is tried again with the lock.
        let (fault, lock) = loop {
            let fault = match shard.open(cancel) {
                Ok(open) => return Ok((open, cause_of_miss)),
                Err(error) if shard.can_be_made() && error.is_curable() => error,
                Err(error) => return Err(error),
            };
            if let Some(lock) = lock {
                break (fault, lock);
            }
            cause_of_miss = Some(Counter::WaitOtherRank);
            let has_arrived = || fault.is_store(ErrorKind::NotFound) && shard.is_present();
            lock = Lock::wait_unless(shard.lock_key(), shard.patience(), cancel, has_arrived)?;
        };
        let failure = self.history().failures.remove(&number);
        if let Some((_, failure)) = failure.filter(|(failed_at, _)| *failed_at > asked_at) {
            return Err(failure);
        }
        let made = self.make_now(number, close_others, &lock.heartbeat(), cancel);
        if !fault.is_store(ErrorKind::NotFound) {
            match &made {
                Ok(_) => log::warn!("a damaged shard was replaced: {fault}"),
                // The compressed file is gone too, so the damage is what the user needs to hear of.
                Err(cause) if shard.remote().is_none() && cause.is_store(ErrorKind::NotFound) => {
                    return Err(fault);
                }
                Err(_) => {}
            }
        }
        Ok((made?, Some(Counter::WaitDisk)))
    }

    /// Makes a shard that a reader is waiting for, so room is made whatever that evicts.
    fn make_now(
        &self,
        number: usize,
        close_others: &mut dyn FnMut(),
        heartbeat: &Heartbeat,
        cancel: &Cancel,
    ) -> Result<OpenShard> {
        let shard = self.shards.get(number);
        self.history().evicted.remove(&number);
        let mut _room = None;
        if let Some(budget) = &self.budget {
            shard.check_remote(cancel)?;
            // First evict only shards that aren't in use. Failing that, close ours and insist.
            _room = budget.admit(&self.shards, Some(number), Need::Ahead(0), cancel)?;
            if _room.is_none() {
                close_others();
                _room = budget.admit(&self.shards, Some(number), Need::Now, cancel)?;
            }
        }
        self.make(number, heartbeat, cancel)
    }

    /// The caller holds the shard's lock, and has made room for it.
    fn make(&self, number: usize, heartbeat: &Heartbeat, cancel: &Cancel) -> Result<OpenShard> {
        let shard = self.shards.get(number);
        let made = self.fetcher.make(&self.shards, number, heartbeat, cancel)?;
        // Room was made for a converted shard by an estimate.
        let excess = (made.bytes().len() as u64).saturating_sub(shard.entry().raw_data.bytes);
        if let Some(budget) = self.budget.as_ref().filter(|_| excess > 0) {
            budget.admit_excess(&self.shards, excess, cancel)?;
        }
        Ok(made)
    }

    /// Makes a shard that will be needed `distance` samples from now, unless someone else is at it.
    pub fn prefetch(&self, number: usize, distance: u64, cancel: &Cancel) -> Prefetched {
        let mut outcome = Prefetched::NothingToDo;
        for shard in self.and_joined(number).filter(|&shard| self.shards.get(shard).can_be_made()) {
            match self.prefetch_alone(shard, distance, cancel) {
                Prefetched::NoRoom => return Prefetched::NoRoom,
                Prefetched::Fetched => outcome = Prefetched::Fetched,
                Prefetched::NothingToDo => {}
            }
        }
        outcome
    }

    fn prefetch_alone(&self, number: usize, distance: u64, cancel: &Cancel) -> Prefetched {
        let shard = self.shards.get(number);
        // Other faults of a shard on disk are for its reader to meet.
        let is_wanted = || {
            !shard.is_present() || shard.verify_ahead(cancel).is_err_and(|error| error.is_curable())
        };
        let lock = is_wanted().then(|| Lock::try_take(shard.lock_key())).flatten();
        let Some(lock) = lock.filter(|_| is_wanted()) else { return Prefetched::NothingToDo };
        let make = || {
            let mut _room = None;
            if let Some(budget) = &self.budget {
                shard.check_remote(cancel)?;
                _room = budget.admit(&self.shards, Some(number), Need::Ahead(distance), cancel)?;
                if _room.is_none() {
                    return Ok(Prefetched::NoRoom);
                }
            }
            self.make(number, &lock.heartbeat(), cancel).map(|_| Prefetched::Fetched)
        };
        make().unwrap_or_else(|error: Error| {
            if !error.is_store(ErrorKind::Cancelled) {
                log::debug!(
                    "a prefetch failed, and is tried again when its shard is needed: {error}"
                );
                self.history().failures.insert(number, (Instant::now(), error));
            }
            Prefetched::NothingToDo
        })
    }

    /// Fails if a shard that was fetched ahead arrived damaged, and is still missing.
    pub fn check_prefetched(&self, number: usize) -> Result<()> {
        for member in self.and_joined(number).filter(|&it| !self.shards.get(it).is_present()) {
            if let Some((_, error @ Error::Damaged { .. })) =
                self.history().failures.remove(&member)
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// A reader is done with a shard. If its file was deleted meanwhile, it is made again, as it
    /// would be under upstream, which opens the file for every sample.
    pub fn refetch_if_deleted(&self, number: usize, cancel: &Cancel) {
        let shard = self.shards.get(number);
        if shard.can_be_made() && !shard.is_present() && !self.history().evicted.contains(&number) {
            // Whoever made the file may not have let go of it yet, and would seem to be at it again.
            drop(Lock::wait(shard.lock_key(), BRIEF, cancel));
            self.prefetch_alone(number, u64::MAX, cancel);
        }
    }

    /// Evicts down to the limit, as far as shards that are being read allow.
    fn trim(&self, cancel: &Cancel) -> Result<()> {
        if let Some(budget) = &self.budget {
            budget.admit(&self.shards, None, Need::Now, cancel)?;
        }
        Ok(())
    }

    /// To be called after closing shards, which may have held the cache above its limit.
    pub fn trim_if_exceeded(&self, cancel: &Cancel) -> Result<()> {
        if self.budget.as_ref().is_some_and(Budget::is_exceeded) {
            self.trim(cancel)
        } else {
            Ok(())
        }
    }

    /// Removes a shard's files, if they can be made again. Readers that have it open go on.
    pub fn evict(&self, number: usize, cancel: &Cancel) -> Result<()> {
        for number in self.and_joined(number) {
            let shard = self.shards.get(number);
            self.history().evicted.insert(number);
            if shard.ask_if_replaceable(Loss::All, cancel)? {
                shard.remove(Loss::All)?;
            }
        }
        Ok(())
    }

    /// The evictable shard that was opened longest ago, which may be a joined one.
    pub fn coldest(&self, cancel: &Cancel) -> Result<Option<usize>> {
        let mut cached = listing::look(&self.shards);
        cached.sort_by_cached_key(|&(number, _)| (evict::last_use(&self.raw_path(number)), number));
        for (number, _) in cached {
            if self.shards.get(number).ask_if_replaceable(Loss::All, cancel)? {
                return Ok(Some(number));
            }
        }
        Ok(None)
    }

    /// The bytes that count against a limit.
    pub fn usage(&self) -> u64 {
        let cached = listing::look(&self.shards);
        self.shards.index_bytes() + cached.iter().map(|(_, bytes)| bytes.total()).sum::<u64>()
    }
}

#[cfg(test)]
mod tests;
