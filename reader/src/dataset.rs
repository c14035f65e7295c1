//! Streams, opened together.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mds_format::{Encoding, Identity, Index, ShardEntry, ShardSettings};
use mds_store::Cancel;
use mds_store::fork::PerProcess;

use crate::cache::{Cache, Hashing, IndexPin, ShardTable, Stream};
use crate::error::invalid;
use crate::key::Key;
use crate::node::record::{self, RankRecord};
use crate::node::{SharedMemo, StateFolder};
use crate::options::DatasetOptions;
use crate::order::memo::Context;
use crate::order::{Inventory, Mix, REDEFINED, SampleRef, StreamLabel};
use crate::shard::{OpenSet, OpenShard, Sample};
use crate::stats::{Counter, Marks, Meter, Stats};
use crate::stream_options::StreamOptions;
use crate::{Error, Result};

thread_local! {
    static COUNTS_READS: std::cell::Cell<bool> = const { std::cell::Cell::new(true) };
}

/// An open data set. Clones share it, across threads and across a fork.
#[derive(Clone)]
pub struct Dataset(Arc<Inner>);

struct Inner {
    cache: Arc<Cache>,
    #[cfg(feature = "cloud")]
    serving: Option<crate::serving::Serving>,
    mix: Arc<Mix>,
    memo: SharedMemo,
    options: DatasetOptions,
    of_streams: Arc<[StreamOptions]>,
    /// The shards that [`Dataset::get`] keeps open.
    open: PerProcess<Mutex<OpenSet>>,
    marks: PerProcess<Mutex<Marks>>,
}

impl Dataset {
    /// What [`DatasetOptions::with_ids`] calls a sample's id.
    pub const SAMPLE_ID: &str = "sample_id";
    /// What it calls the number of the sample's stream.
    pub const STREAM_ID: &str = "stream_id";

    /// Reads the streams' indexes, fetching them first where there is a remote.
    pub fn open(mut streams: Vec<Stream>, mut options: DatasetOptions) -> Result<Self> {
        if !(1..=256).contains(&options.parallel_fetches) {
            return Err(invalid!("`parallel_fetches` must be from 1 to 256"));
        }
        if options.shared_cache_limit.is_some() && options.shared_cache.is_none() {
            return Err(invalid!("`shared_cache_limit` is given, but no `shared_cache`"));
        }
        let subsets = streams.iter_mut().map(|stream| stream.subset.take()).collect();
        let of_streams: Arc<[_]> =
            streams.iter_mut().map(StreamOptions::take_from).collect::<Result<_>>()?;
        let cache = Arc::new(Cache::open(streams, &options)?);
        check_columns(&cache, &options)?;
        for ((stream, index), own) in cache.streams().zip(of_streams.iter()) {
            own.check(&stream.place(), index.samples().map(u64::from).sum())?;
        }
        let sizes = Vec::from_iter(
            cache.streams().map(|(stream, index)| (index.samples().collect(), stream.weight)),
        );
        let DatasetOptions { epoch_size, seed, .. } = options;
        let mut mix = Mix::of_subsets(&sizes, (subsets, options.subset.take()), epoch_size, seed)?;
        mix.set_identities(cache.streams().flat_map(|(_, index)| index.identities()).collect());
        mix.set_folders(folders_of_shards(&cache));
        if let Some(limit) = options.cache_limit_of_job.or(options.cache_limit) {
            mix.set_cache_limit(limit, cache.raw_bytes_of_streams());
        }
        if let Some(ids) = options.order.take() {
            if mix.has_weights() || epoch_size.is_some() {
                return Err(invalid!(
                    "`order` is the whole epoch, so it can't be combined with `epoch_size` or weights"
                ));
            }
            mix = mix.in_order(&ids)?;
        }
        let labels = labels_of(&cache)?;
        if let Some(mixture) = &options.mixture {
            mix = mix.with_mixture_of(mixture, labels)?;
        }
        let memo =
            SharedMemo(StateFolder::join(Key::of(("order", mix.shard_sizes())), &options.cancel)?);
        Ok(Self(Arc::new(Inner {
            #[cfg(feature = "cloud")]
            serving: options
                .peer_cache
                .as_ref()
                .map(|peers| crate::serving::Serving::start(&cache, peers))
                .transpose()?,
            cache,
            mix: mix.into(),
            memo,
            options,
            of_streams,
            open: PerProcess::new(),
            marks: PerProcess::new(),
        })))
    }

    /// Whether this is the process that serves its node's cache to the peers just now.
    #[cfg(feature = "cloud")]
    pub fn is_serving_peers(&self) -> bool {
        self.0.serving.as_ref().is_some_and(crate::serving::Serving::is_listening)
    }

    /// Shard sizes, and each stream's part in an epoch.
    #[doc(hidden)]
    pub fn mix(&self) -> &Arc<Mix> {
        &self.0.mix
    }

    pub(crate) fn cache(&self) -> &Arc<Cache> {
        &self.0.cache
    }

    pub(crate) fn meter(&self) -> &Arc<Meter> {
        self.cache().meter()
    }

    pub(crate) fn options(&self) -> &DatasetOptions {
        &self.0.options
    }

    pub(crate) fn stream_options(&self) -> &Arc<[StreamOptions]> {
        &self.0.of_streams
    }

    #[inline]
    pub(crate) fn inventory(&self) -> &Inventory {
        self.mix().inventory()
    }

    /// For working out an order together with the node's other processes.
    pub(crate) fn order_context<'a>(&'a self, cancel: &'a Cancel) -> Context<'a> {
        Context { memo: Some(&self.0.memo), cancel }
    }

    /// The sample at a place in an open shard.
    #[inline]
    pub(crate) fn sample_in(&self, shard: Arc<OpenShard>, place: SampleRef) -> Sample {
        let inventory = self.inventory();
        Sample::new(shard, inventory.stored_index(place), inventory.id_of(place))
    }

    fn cancel(&self) -> &Cancel {
        &self.options().cancel
    }

    /// The samples that the streams have.
    pub fn num_samples(&self) -> u64 {
        self.mix().samples()
    }

    /// Each stream's index. For a large one, the first call takes time and memory.
    pub fn indexes(&self) -> impl Iterator<Item = &Index> {
        self.cache().streams().map(|(_, index)| index.whole())
    }

    /// What each stream holds, and then each that is joined to those.
    pub fn identities(&self) -> Vec<Identity> {
        self.cache().identities().collect()
    }

    /// The data that it lines up with, row for row: itself, and what it was derived from.
    pub fn lineage(&self) -> Result<Vec<Identity>> {
        self.cache().lineage(self.cancel())
    }

    /// Whether it or any of its streams was opened with a subset.
    pub fn has_subset(&self) -> bool {
        self.inventory().has_subset()
    }

    /// The samples that each shard has stored, whatever the subset.
    #[doc(hidden)]
    pub fn stored_shard_sizes(&self) -> impl Iterator<Item = u32> {
        self.cache().streams().flat_map(|(_, index)| index.samples())
    }

    /// The settings that the shards have, each at least once, and mostly no more.
    pub fn shard_settings(&self) -> impl Iterator<Item = &Arc<ShardSettings>> {
        self.cache().streams().enumerate().flat_map(move |(stream, (_, index))| {
            index.settings.iter().map(move |own| self.cache().with_joined(stream, own))
        })
    }

    /// The columns that were chosen when it was opened, if any were.
    pub fn columns(&self) -> Option<&[String]> {
        self.options().columns.as_deref()
    }

    /// For each stream, and then for each that is joined to those, what makes another process open
    /// it just as it is here.
    #[doc(hidden)]
    pub fn pins(&self) -> Vec<IndexPin> {
        self.cache().pins()
    }

    /// What the index says of a shard. Shards are numbered through all streams.
    pub fn shard(&self, shard: usize) -> Result<&ShardEntry> {
        match self.cache().len() {
            shards if shard < shards => Ok(self.cache().entry(shard)),
            shards => Err(Error::OutOfRange(format!("there is no shard {shard} among {shards}"))),
        }
    }

    /// One sample, by its id. If its shard isn't here, the first few come by range, and then the shard
    /// is fetched.
    pub fn get(&self, id: u64) -> Result<Sample> {
        let at = self.locate(id)?;
        self.meter().begin();
        if let Some(sample) = self.get_if_ready(id) {
            return Ok(sample);
        }
        let index = self.inventory().stored_index(at);
        let sample = match self.cache().read_by_range(at.shard(), index as u32, self.cancel())? {
            Some(excerpt) => Sample::in_excerpt(excerpt.into(), index, id),
            None => self.sample_in(self.shard_for_read_by_id(at.shard())?, at),
        };
        Ok(self.counted(sample, at))
    }

    /// From now on no sample comes by range, so each that is handed out has its shard's file on disk.
    #[doc(hidden)]
    pub fn read_whole_shards(&self) {
        self.cache().turn_off_ranges();
    }

    /// Like [`Self::get`], but only if that needs no waiting, because the shard is open.
    #[doc(hidden)]
    pub fn get_if_ready(&self, id: u64) -> Option<Sample> {
        let at = self.inventory().locate(id)?;
        let open = self.open_set().get(at.shard())?.clone();
        open.count_read_by_id().then(|| self.counted(self.sample_in(open, at), at))
    }

    /// Whether [`Self::stats`] counts what this thread reads by id. A transform's source reads
    /// samples that the pipeline has counted already.
    #[doc(hidden)]
    pub fn count_reads_on_this_thread(is_counted: bool) {
        COUNTS_READS.set(is_counted);
    }

    fn counted(&self, sample: Sample, place: SampleRef) -> Sample {
        if !COUNTS_READS.get() {
            return sample;
        }
        self.meter().add(Counter::Samples, 1);
        if self.counts_streams() {
            self.meter().count_in_stream(self.inventory().stream_of(place));
        }
        self.meter().add(Counter::Bytes, sample.stored_len() as u64);
        sample
    }

    /// What reading has cost so far, in this process and in those forked from it.
    pub fn stats(&self) -> Stats {
        let marks = self.0.marks.get_or_default();
        let mut stats =
            self.meter().read(&mut marks.lock().unwrap_or_else(PoisonError::into_inner));
        if self.counts_streams() {
            let streams = self.cache().streams().zip(self.mix().shares()).enumerate();
            let streams = streams.map(|(number, ((stream, _), share))| {
                (stream.name.clone().unwrap_or_else(|| number.to_string()), share.samples)
            });
            stats.streams = self.meter().read_streams(streams, self.options().mixture.is_some());
        }
        stats
    }

    /// Whether each stream gets figures of its own.
    #[inline]
    pub(crate) fn counts_streams(&self) -> bool {
        self.inventory().streams.len() > 1 || self.options().mixture.is_some()
    }

    /// See [`DatasetOptions::with_ids`].
    #[doc(hidden)]
    pub fn is_with_ids(&self) -> bool {
        self.options().with_ids
    }

    /// From now on, keeps the [`Self::stats`] in a rank's record, together with all that have it.
    #[doc(hidden)]
    pub fn count_in(&self, record: &RankRecord) -> Result<()> {
        self.meter().move_to(record.file()).map_err(record::failed)
    }

    /// Makes sure that a shard is on disk, decompressed, and as its hash says.
    pub fn prepare_shard(&self, shard: usize) -> Result<()> {
        self.shard(shard)?;
        let close_others = &mut || self.open_set().close_all();
        let open = self.cache().open_shard(shard, close_others, self.cancel())?;
        self.cache().mended(shard, open, &Hashing::All, close_others, self.cancel()).map(drop)
    }

    /// Whether some thread or process on this node is fetching or decompressing a shard.
    #[doc(hidden)]
    pub fn is_being_prepared(&self, shard: usize) -> Result<bool> {
        self.shard(shard).map(|_| self.cache().is_being_made(shard))
    }

    /// Removes a shard from the cache. Files that can't be made again are left alone.
    pub fn evict_shard(&self, shard: usize) -> Result<()> {
        self.shard(shard)?;
        self.open_set().close(shard);
        self.cache().evict(shard, self.cancel())
    }

    /// Removes the cached shard that was opened longest ago.
    pub fn evict_coldest_shard(&self) -> Result<()> {
        let coldest = self.cache().coldest(self.cancel())?;
        match coldest.ok_or_else(|| invalid!("the cache holds no shard to evict"))? {
            joined if joined >= self.cache().len() => self.cache().evict(joined, self.cancel()),
            shard => self.evict_shard(shard),
        }
    }

    /// The folder that has each stream's shards. For one that is read in place, it is below `local`.
    #[doc(hidden)]
    pub fn folders(&self) -> impl Iterator<Item = &std::path::Path> {
        self.cache().streams().map(|(stream, _)| &*stream.local)
    }

    /// The bytes on disk that count against the cache limit.
    pub fn cache_usage(&self) -> u64 {
        self.cache().usage()
    }

    /// The number of the stream that has the sample with this id.
    pub fn stream_of(&self, id: u64) -> usize {
        let inventory = self.inventory();
        inventory.locate(id).map_or(0, |sample| inventory.stream_of(sample))
    }

    /// A sample's shard, and its number there.
    pub(crate) fn shard_of(&self, id: u64) -> Result<(&ShardEntry, usize)> {
        self.locate(id)
            .map(|at| (self.cache().entry(at.shard()), self.inventory().stored_index(at)))
    }

    /// A sample's id, its stream and its shard, for messages.
    pub(crate) fn describe_sample(&self, id: u64) -> String {
        let Ok((shard, index)) = self.shard_of(id) else { return format!("sample id {id}") };
        let number = self.stream_of(id);
        let stream = self.cache().streams().nth(number).map(|(stream, _)| stream.place());
        format!(
            "sample id {id}, of stream {number} ({}), number {index} in its shard {}",
            stream.unwrap_or_default(),
            shard.raw_data.basename
        )
    }

    /// Whether some stream has a column of this name.
    pub(crate) fn has_column(&self, name: &str) -> bool {
        self.shard_settings().any(|settings| settings.schema.position(name).is_some())
    }

    /// Whether some stream has a column of this name that can hold no arrays. `bytes` may be `bfloat16`.
    pub(crate) fn has_text_column(&self, name: &str) -> bool {
        let mut columns = self.shard_settings().flat_map(|settings| {
            settings.schema.position(name).map(|at| settings.schema.columns()[at].clone())
        });
        columns.any(|own| !matches!(own.encoding(), Some(Encoding::Array { .. } | Encoding::Bytes)))
    }

    /// Whether one stream stores a column, itself or by a join.
    #[doc(hidden)]
    pub fn stream_has_column(&self, stream: usize, name: &str) -> bool {
        let mut all = self.cache().streams().nth(stream).into_iter().flat_map(|it| &it.1.settings);
        all.any(|own| self.cache().with_joined(stream, own).schema.position(name).is_some())
    }

    /// A sample's stream, and the id that [`Stream::exclude`] knows it by.
    pub fn id_in_stream(&self, id: u64) -> Result<(usize, u64)> {
        self.locate(id).map(|sample| self.inventory().id_in_stream(sample))
    }

    /// The id that a sample would have without any subset.
    pub fn original_id(&self, id: u64) -> Result<u64> {
        self.locate(id).map(|_| self.mix().original_id(id).unwrap_or(id))
    }

    fn locate(&self, id: u64) -> Result<SampleRef> {
        let samples = self.num_samples();
        self.inventory().locate(id).ok_or_else(|| {
            Error::OutOfRange(format!("Invalid sample index {id}: there are {samples} samples"))
        })
    }

    /// Nothing tells ahead how much of it will be read, so it is checked once enough has been.
    fn shard_for_read_by_id(&self, shard: usize) -> Result<Arc<OpenShard>> {
        let (cache, cancel) = (self.cache(), self.cancel());
        let known = self.open_set().get(shard).cloned();
        // The set isn't locked meanwhile, so other threads read on.
        let open = match known {
            Some(open) => open,
            None => cache.open_shard(shard, &mut || self.open_set().close_all(), cancel)?.into(),
        };
        if !open.count_read_by_id() {
            let hashing = Hashing::of(self.columns());
            cache
                .check(shard, &open, &hashing, cancel)
                .inspect_err(|_| drop(self.open_set().close(shard)))?;
            open.note_checked();
        }
        self.open_set().insert(shard, open.clone());
        Ok(open)
    }

    fn open_set(&self) -> MutexGuard<'_, OpenSet> {
        // Nothing tells when these shards are done with, so they may hold only part of the cache.
        let max_bytes = self.cache().binding_limit().map_or(u64::MAX, |limit| limit / 8);
        let open =
            self.0.open.get_or_init(|| Mutex::new(OpenSet::new(self.cache().len(), max_bytes)));
        open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For each shard, a hash of its subfolder that checkpoints keep. Empty if none is in one.
fn folders_of_shards(cache: &Cache) -> Vec<u64> {
    let has_subfolders = |index: &ShardTable| {
        index.summary.subfolders.iter().any(|name| !name.is_empty())
            || index.folders().contains(&REDEFINED)
    };
    if !cache.streams().any(|(_, index)| has_subfolders(index)) {
        return Vec::new();
    }
    cache.streams().flat_map(|(_, index)| index.folders()).copied().collect()
}

fn labels_of(cache: &Cache) -> Result<Vec<StreamLabel>> {
    StreamLabel::of_all(cache.streams().map(|(stream, _)| (stream.name.clone(), stream.place())))
}

fn check_columns(cache: &Cache, options: &DatasetOptions) -> Result<()> {
    let is_chosen = |name: &str| {
        options.columns.as_ref().is_none_or(|all| all.iter().any(|chosen| chosen == name))
    };
    for (number, (stream, index)) in cache.streams().enumerate() {
        let place = stream.local.display();
        for schema in index.settings.iter().map(|own| &cache.with_joined(number, own).schema) {
            if let Some(name) =
                options.columns.iter().flatten().find(|name| schema.position(name).is_none())
            {
                let names = Vec::from_iter(schema.columns().iter().map(|column| column.name()));
                return Err(invalid!("{place} has no column {name:?}, but {names:?}"));
            }
            let is_taken = |name: &&str| {
                options.with_ids && is_chosen(name) && schema.position(name).is_some()
            };
            if let Some(name) = [Dataset::SAMPLE_ID, Dataset::STREAM_ID].into_iter().find(is_taken)
            {
                return Err(invalid!(
                    "`with_ids` would hide the column {name:?} of {place}: leave that out of `columns`"
                ));
            }
            let mut read = schema
                .columns()
                .iter()
                .filter(|column| !options.allow_unsafe_types && is_chosen(column.name()));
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
        f.debug_list().entries(self.cache().streams().map(|(stream, _)| stream)).finish()
    }
}
