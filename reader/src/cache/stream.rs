use std::path::PathBuf;
use std::time::Duration;

use mds_format::{HashAlgorithm, Index};
#[cfg(feature = "in-place")]
use mds_sources::in_place::InPlace;
use mds_store::Store;
use mds_transform::Transforms;

use super::index::IndexPin;
use crate::order::{Subset, Weight};

/// One source of samples: an index and its shards.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Stream {
    /// With a `remote`, the folder that caches it. Without, the data itself, which is never deleted.
    pub local: PathBuf,
    /// What a mixture, its checkpoints and the stats call it.
    pub name: Option<String>,
    /// Where the index and shards are fetched from.
    pub remote: Option<Store>,
    /// The stream's part in each epoch.
    pub weight: Weight,
    /// The samples to read, by their ids within the stream.
    pub subset: Option<Subset>,
    /// Python's `where`: its own [`BatchOptions::filter`](crate::BatchOptions::filter).
    pub filter: Option<String>,
    /// Samples that batches leave out, by their ids as stored. This may change at a resume.
    pub exclude: Option<Vec<u64>>,
    /// Its own transforms, which run before those of the batches.
    pub transforms: Transforms,
    /// A hash from the index that each shard must match before it is read.
    pub validate_hash: Option<HashAlgorithm>,
    /// Whether compressed shards stay in the cache beside their decompressed form.
    pub keep_zip: bool,
    /// How often a shard that arrives damaged is fetched again.
    pub refetches: u32,
    /// How long another process's fetch may make no progress, before one more is started.
    pub patience: Duration,
    /// Makes a worker that opens the stream anew see just what its parent saw.
    #[doc(hidden)]
    pub pin: Option<IndexPin>,
    /// Without a `remote`, gives the raw files of compressed shards, in place of our own codecs.
    #[doc(hidden)]
    pub decompressor: Option<Store>,
    /// The shards to read, in place of those in `index.json`, which is then not looked at.
    pub index: Option<Index>,
    /// A corpus to read where it lies, in place of a `remote`. See [`Self::in_place`].
    #[cfg(feature = "in-place")]
    pub in_place: Option<InPlace>,
    /// Data sets with as many samples, whose columns are added to these by position.
    pub join: Vec<Stream>,
    /// A column that this and each of those has, and that must agree in every sample.
    pub on: Option<String>,
}

impl Stream {
    /// A data set in a folder.
    pub fn local(folder: impl Into<PathBuf>) -> Self {
        Self {
            local: folder.into(),
            name: None,
            remote: None,
            weight: Weight::Natural,
            subset: None,
            filter: None,
            exclude: None,
            transforms: Transforms::default(),
            validate_hash: None,
            keep_zip: false,
            refetches: 2,
            patience: Duration::from_secs(60),
            pin: None,
            decompressor: None,
            index: None,
            #[cfg(feature = "in-place")]
            in_place: None,
            join: Vec::new(),
            on: None,
        }
    }

    /// A data set in a store, cached in a folder.
    pub fn remote(remote: Store, cache: impl Into<PathBuf>) -> Self {
        Self { remote: Some(remote), ..Self::local(cache) }
    }

    /// A corpus in another format, whose pieces are converted as they are needed. They are cached
    /// among temporary files, unless `local` is then set.
    #[cfg(feature = "in-place")]
    pub fn in_place(source: InPlace) -> Self {
        Self { in_place: Some(source), ..Self::local("") }
    }

    pub(crate) fn is_in_place(&self) -> bool {
        #[cfg(feature = "in-place")]
        return self.in_place.is_some();
        #[cfg(not(feature = "in-place"))]
        false
    }

    /// Its remote without any secret, or else its folder.
    pub(crate) fn place(&self) -> String {
        match &self.remote {
            Some(remote) => remote.location().to_string(),
            None => self.local.display().to_string(),
        }
    }
}
