//! Streams, opened together.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mds_format::{Encoding, Index, ShardEntry, ShardSettings};
use mds_store::Cancel;
use mds_store::fork::PerProcess;

use crate::cache::{Cache, DEFAULT_FETCHES, OpenSet, OpenShard};
use crate::error::invalid;
use crate::key::Key;
use crate::node::{SharedMemo, StateFolder};
use crate::order::{Mix, OrderSettings, SampleRef, Subset};
use crate::stats::{Counter, Marks};
use crate::{Error, IndexPin, RankRecord, Result, Sample, Stats, Stream};

/// How to open a data set.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DatasetOptions {
    /// Samples in an epoch, over all ranks. Unless set, it follows from the streams.
    pub epoch_size: Option<u64>,
    /// Decides which streams get the samples that rounding their proportions leaves over. For
    /// upstream's order, make it the shuffle seed.
    pub seed: u64,
    /// The most bytes that the caches of all streams may take together.
    pub cache_limit: Option<u64>,
    /// Whether a shard that must go loses its raw form first, and keeps its compressed one.
    pub compressed_cache: bool,
    /// A folder that all nodes see. Each shard is then fetched from the remote once, for them all.
    pub shared_cache: Option<PathBuf>,
    /// The most bytes in that folder.
    pub shared_cache_limit: Option<u64>,
    /// How many shards a node fetches at once, from 1 to 256. Each reader fetches at least one.
    pub parallel_fetches: u64,
    /// Whether iteration counts samples and times page faults, for [`Dataset::stats`].
    pub counts_samples: bool,
    /// How many samples ahead of each reader to fetch. Unless set, that follows the measured rates.
    pub predownload: Option<u64>,
    /// The columns to read, which every shard must have. Batches and Python leave the others alone.
    pub columns: Option<Vec<String>>,
    /// The samples to read. Ids then count these alone, and other shards are never fetched.
    pub subset: Option<Subset>,
    /// Whether to accept `pkl` columns, which run code when Python reads them.
    pub allow_unsafe_types: bool,
    /// Stops any call on this data set, or on its iterators, that waits or works for long.
    pub cancel: Cancel,
}

impl Default for DatasetOptions {
    fn default() -> Self {
        Self {
            epoch_size: None,
            seed: OrderSettings::default().shuffle_seed,
            cache_limit: None,
            compressed_cache: false,
            shared_cache: None,
            shared_cache_limit: None,
            parallel_fetches: DEFAULT_FETCHES,
            counts_samples: true,
            predownload: None,
            columns: None,
            subset: None,
            allow_unsafe_types: false,
            cancel: Cancel::never(),
        }
    }
}

/// An open data set. Clones share it, across threads and across a fork.
#[derive(Clone)]
pub struct Dataset(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub cache: Arc<Cache>,
    pub mix: Arc<Mix>,
    pub memo: SharedMemo,
    pub options: DatasetOptions,
    /// The shards that [`Dataset::get`] keeps open.
    open: PerProcess<Mutex<OpenSet>>,
    marks: PerProcess<Mutex<Marks>>,
}

impl Dataset {
    /// Reads the streams' indexes, fetching them first where there is a remote.
    pub fn open(streams: Vec<Stream>, mut options: DatasetOptions) -> Result<Self> {
        if !(1..=256).contains(&options.parallel_fetches) {
            return Err(invalid!("`parallel_fetches` must be from 1 to 256"));
        }
        if options.shared_cache_limit.is_some() && options.shared_cache.is_none() {
            return Err(invalid!("`shared_cache_limit` is given, but no `shared_cache`"));
        }
        let cache = Cache::open(streams, &options)?;
        check_columns(&cache, &options)?;
        let sizes = cache.sources.iter().map(|source| {
            (source.index.shards.iter().map(|entry| entry.samples).collect(), source.stream.weight)
        });
        let (sizes, epoch_size, seed) = (Vec::from_iter(sizes), options.epoch_size, options.seed);
        let mut mix = match options.subset.take() {
            Some(subset) => Mix::of_subset(&sizes, subset, epoch_size, seed)?,
            None => Mix::new(&sizes, epoch_size, seed)?,
        };
        mix.set_folders(folders_of_shards(&cache));
        let memo =
            SharedMemo(StateFolder::join(Key::of(("order", mix.shard_sizes())), &options.cancel)?);
        Ok(Self(Arc::new(Inner {
            cache: cache.into(),
            mix: mix.into(),
            memo,
            options,
            open: PerProcess::new(),
            marks: PerProcess::new(),
        })))
    }

    /// Shard sizes, and each stream's part in an epoch.
    pub fn mix(&self) -> &Arc<Mix> {
        &self.0.mix
    }

    /// The samples that the streams have.
    pub fn num_samples(&self) -> u64 {
        self.0.mix.samples()
    }

    /// Each stream's index.
    pub fn indexes(&self) -> impl Iterator<Item = &Index> {
        self.0.cache.sources.iter().map(|source| &*source.index)
    }

    /// The settings that the shards have, each at least once, and mostly no more.
    pub fn shard_settings(&self) -> impl Iterator<Item = &Arc<ShardSettings>> {
        self.indexes().flat_map(distinct_settings)
    }

    /// The columns that were chosen when it was opened, if any were.
    pub fn columns(&self) -> Option<&[String]> {
        self.0.options.columns.as_deref()
    }

    /// For each stream, what makes another process open it just as it is here.
    pub fn pins(&self) -> Vec<IndexPin> {
        self.0.cache.sources.iter().map(|source| source.pin()).collect()
    }

    /// What the index says of a shard. Shards are numbered through all streams.
    pub fn shard(&self, shard: usize) -> Result<&ShardEntry> {
        match self.0.cache.len() {
            shards if shard < shards => Ok(self.0.cache.entry(shard)),
            shards => Err(Error::OutOfRange(format!("there is no shard {shard} among {shards}"))),
        }
    }

    /// One sample, by its id. Its shard is fetched if need be.
    pub fn get(&self, id: u64) -> Result<Sample> {
        let at = self.locate(id)?;
        self.0.cache.meter.begin();
        Ok(self.hand_out(self.open_shard(at.shard())?, at, id))
    }

    /// Like [`Self::get`], but only if that needs no waiting, because the shard is open.
    pub fn get_if_ready(&self, id: u64) -> Option<Sample> {
        let at = self.0.mix.inventory.locate(id)?;
        Some(self.hand_out(self.open_set().get(at.shard())?.clone(), at, id))
    }

    fn hand_out(&self, shard: Arc<OpenShard>, at: SampleRef, id: u64) -> Sample {
        let (sample, meter) =
            (Sample::new(shard, self.0.mix.inventory.stored_index(at), id), &self.0.cache.meter);
        meter.add(Counter::Samples, 1);
        meter.add(Counter::Bytes, sample.stored_len() as u64);
        sample
    }

    /// What reading has cost so far, in this process and in those forked from it.
    pub fn stats(&self) -> Stats {
        let marks = self.0.marks.get_or_default();
        self.0.cache.meter.read(&mut marks.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// From now on, keeps the [`Self::stats`] in a rank's record, together with all that have it.
    pub fn count_in(&self, record: &RankRecord) -> Result<()> {
        self.0.cache.meter.move_to(&record.file).map_err(crate::record::failed)
    }

    /// Makes sure that a shard is on disk, whole and decompressed.
    pub fn prepare_shard(&self, shard: usize) -> Result<()> {
        self.shard(shard)?;
        self.0
            .cache
            .open_shard(shard, &mut || self.open_set().close_all(), &self.0.options.cancel)
            .map(drop)
    }

    /// Whether some thread or process on this node is fetching or decompressing a shard.
    pub fn is_being_prepared(&self, shard: usize) -> Result<bool> {
        self.shard(shard).map(|_| self.0.cache.is_being_made(shard))
    }

    /// Removes a shard from the cache. Files that can't be made again are left alone.
    pub fn evict_shard(&self, shard: usize) -> Result<()> {
        self.shard(shard)?;
        self.open_set().close(shard);
        self.0.cache.evict(shard, &self.0.options.cancel)
    }

    /// Removes the cached shard that was opened longest ago.
    pub fn evict_coldest_shard(&self) -> Result<()> {
        let coldest = self.0.cache.coldest(&self.0.options.cancel)?;
        self.evict_shard(coldest.ok_or_else(|| invalid!("the cache holds no shard to evict"))?)
    }

    /// The bytes on disk that count against the cache limit.
    pub fn cache_usage(&self) -> u64 {
        self.0.cache.usage()
    }

    /// The id that a sample would have without the subset.
    pub fn original_id(&self, id: u64) -> Result<u64> {
        self.locate(id).map(|_| self.0.mix.original_id(id).unwrap_or(id))
    }

    fn locate(&self, id: u64) -> Result<SampleRef> {
        let samples = self.num_samples();
        self.0.mix.inventory.locate(id).ok_or_else(|| {
            Error::OutOfRange(format!("Invalid sample index {id}: there are {samples} samples"))
        })
    }

    fn open_shard(&self, shard: usize) -> Result<Arc<OpenShard>> {
        if let Some(open) = self.open_set().get(shard) {
            return Ok(open.clone());
        }
        // The set isn't locked meanwhile, so other threads read on.
        let open = self.0.cache.open_shard(
            shard,
            &mut || self.open_set().close_all(),
            &self.0.options.cancel,
        )?;
        let open = Arc::new(open);
        self.open_set().insert(shard, open.clone());
        Ok(open)
    }

    fn open_set(&self) -> MutexGuard<'_, OpenSet> {
        // Nothing tells when these shards are done with, so they may hold only part of the cache.
        let max_bytes = self.0.cache.budget.as_ref().map_or(u64::MAX, |budget| budget.limit / 8);
        let open = self.0.open.get_or_init(|| Mutex::new(OpenSet::new(&self.0.cache, max_bytes)));
        open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For each shard, a hash of its subfolder that checkpoints keep. Empty if none is in one.
fn folders_of_shards(cache: &Cache) -> Vec<u64> {
    let entries = || cache.sources.iter().flat_map(|source| &source.index.shards);
    if !entries().any(|entry| entry.raw_data.basename.contains('/')) {
        return Vec::new();
    }
    let folders =
        entries().map(|entry| entry.raw_data.basename.rsplit_once('/').unwrap_or_default().0);
    folders.map(|folder| xxhash_rust::xxh3::xxh3_64(folder.as_bytes())).collect()
}

/// The different settings among a stream's shards.
fn distinct_settings(index: &Index) -> impl Iterator<Item = &Arc<ShardSettings>> {
    let mut seen = HashSet::new();
    index.shards.iter().map(|entry| &entry.settings).filter(move |it| seen.insert(Arc::as_ptr(it)))
}

fn check_columns(cache: &Cache, options: &DatasetOptions) -> Result<()> {
    let is_chosen =
        |name: &str| options.columns.as_ref().is_none_or(|all| all.iter().any(|it| it == name));
    for source in &cache.sources {
        let place = source.stream.local.display();
        for schema in distinct_settings(&source.index).map(|settings| &settings.schema) {
            if let Some(name) =
                options.columns.iter().flatten().find(|it| schema.position(it).is_none())
            {
                let names = Vec::from_iter(schema.columns().iter().map(|column| column.name()));
                return Err(invalid!("{place} has no column {name:?}, but {names:?}"));
            }
            let mut read = schema
                .columns()
                .iter()
                .filter(|it| !options.allow_unsafe_types && is_chosen(it.name()));
            if let Some(column) = read.find(|column| column.encoding() == Some(&Encoding::Pickle)) {
                return Err(invalid!(
                    "Column {:?} of {place} contains an unsafe type, pkl, which can run any code. If you trust the data, set `allow_unsafe_types=True`",
                    column.name()
                ));
            }
        }
    }
    Ok(())
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.cache.sources.iter().map(|source| &source.stream)).finish()
    }
}
