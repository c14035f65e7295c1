use std::path::PathBuf;

use mds_store::Cancel;

use crate::order::{Mixture, OrderSettings, Subset};
use crate::peer_cache::PeerCache;
use crate::setters::setters;

/// Shards that a node fetches at once, unless it has more readers than that.
pub(crate) const DEFAULT_FETCHES: u64 = 6;

/// How to open a data set.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DatasetOptions {
    /// Samples in an epoch, over all ranks. Unless set, it follows from the streams.
    pub epoch_size: Option<u64>,
    /// Decides which streams get the samples that rounding their proportions leaves over. For
    /// upstream's order, make it the shuffle seed.
    pub seed: u64,
    /// The most bytes that the caches of all streams may take together. On one node, a new
    /// mixture's default shuffle is fitted to it.
    pub cache_limit: Option<u64>,
    /// For a tool that looks at a job from outside: the job's `cache_limit`, which its order goes by.
    #[doc(hidden)]
    pub cache_limit_of_job: Option<u64>,
    /// Whether a shard that must go loses its raw form first, and keeps its compressed one.
    pub compressed_cache: bool,
    /// A folder that all nodes see. Each shard is then fetched from the remote once, for them all.
    pub shared_cache: Option<PathBuf>,
    /// The most bytes in that folder.
    pub shared_cache_limit: Option<u64>,
    /// The job's nodes, to read from each other's caches before they ask the remote.
    pub peer_cache: Option<PeerCache>,
    /// How many shards a node fetches at once, from 1 to 256. Each reader fetches at least one.
    pub parallel_fetches: u64,
    /// Whether iteration counts samples and times page faults, for [`Dataset::stats`](crate::Dataset::stats).
    pub counts_samples: bool,
    /// How many samples ahead of each reader to fetch. Unless set, that follows the measured rates.
    pub predownload: Option<u64>,
    /// The columns to read, which every shard must have. Batches and Python leave the others alone.
    pub columns: Option<Vec<String>>,
    /// The samples to read, among those that the streams' own subsets leave. Ids then count these alone, and other shards are never fetched.
    pub subset: Option<Subset>,
    /// Mixes the streams by a schedule, in place of their weights and upstream's order.
    pub mixture: Option<Mixture>,
    /// Makes each epoch these ids, in this order.
    pub order: Option<Vec<u64>>,
    /// Whether batches, and samples in Python, get `sample_id` and `stream_id`.
    pub with_ids: bool,
    /// Whether to accept `pkl` columns, which run code when Python reads them.
    pub allow_unsafe_types: bool,
    /// Stops any call on this data set, or on its iterators, that waits or works for long.
    pub cancel: Cancel,
}

setters! {
    DatasetOptions {
        seed: u64,
        compressed_cache: bool,
        parallel_fetches: u64,
        counts_samples: bool,
        with_ids: bool,
        allow_unsafe_types: bool,
        cancel: Cancel,
    }
    optional {
        epoch_size: u64,
        cache_limit: u64,
        shared_cache: PathBuf,
        shared_cache_limit: u64,
        peer_cache: PeerCache,
        predownload: u64,
        columns: Vec<String>,
        subset: Subset,
        mixture: Mixture,
        order: Vec<u64>,
    }
}

impl Default for DatasetOptions {
    fn default() -> Self {
        Self {
            epoch_size: None,
            seed: OrderSettings::default().shuffle_seed,
            cache_limit: None,
            cache_limit_of_job: None,
            compressed_cache: false,
            shared_cache: None,
            shared_cache_limit: None,
            peer_cache: None,
            parallel_fetches: DEFAULT_FETCHES,
            counts_samples: true,
            predownload: None,
            columns: None,
            subset: None,
            mixture: None,
            order: None,
            with_ids: false,
            allow_unsafe_types: false,
            cancel: Cancel::never(),
        }
    }
}
