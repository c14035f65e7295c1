//! Timing each stage of reading on this machine, to find the slowest. Nothing is left behind.

#[cfg(feature = "images")]
mod images;
mod local;
mod remote;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mds_format::{Index, ShardEntry};
use mds_store::Store;

use crate::cache::policy::Forms;
use crate::options::DEFAULT_FETCHES;
use crate::shard::OpenShard;
use crate::{Error, Result};

/// A stage that samples pass through.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Fetching from the remote, or reading a data set that is in a folder.
    Remote,
    /// Decompressing.
    Decompression,
    /// Writing to the cache, and syncing.
    DiskWrite,
    /// Reading from the cache, past the page cache.
    DiskRead,
    /// Decoding and copying samples in a shuffled order.
    Gather,
    /// Decoding images and cropping them to 224 x 224, on all cores. It needs the feature `images`.
    ImageDecoding,
}

/// What was measured.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Checkup {
    /// The median time from a request to its first byte.
    pub latency: Duration,
    /// Stored bytes a second, for each number of shards fetched at once.
    pub bandwidths: Vec<(usize, f64)>,
    /// Each stage's rate in raw bytes a second, with as many threads as a node has for it by
    /// default. A stage that the data doesn't need, or for which too little arrived, is left out.
    pub stages: Vec<(Stage, f64)>,
    /// The raw bytes of an average sample.
    pub sample_bytes: f64,
    /// Whether the data set has JPEGs that would decode faster if they were tiled.
    pub has_untiled_jpegs: bool,
}

impl Checkup {
    /// Measures a data set and the disk of any `cache` folder, which needn't exist. It takes about
    /// `time` at most. `progress` hears of each stage as it begins.
    pub fn run(
        store: &Store,
        index: &Index,
        cache: Option<&Path>,
        time: Duration,
        progress: impl Fn(Stage),
    ) -> Result<Self> {
        let shards = Vec::from_iter(index.shards.iter().filter(|entry| entry.samples > 0));
        let Some(&first) = shards.first() else {
            return Err(Error::NoData(format!("{} has no samples", store.location())));
        };
        let total =
            |bytes: fn(&ShardEntry) -> u64| shards.iter().map(|entry| bytes(entry) as f64).sum();
        let raw: f64 = total(|entry| Forms::of(entry).raw);
        let stored: f64 = total(|entry| entry.stored().bytes);
        let slice = time / 20;

        progress(Stage::Remote);
        let specimen = remote::fetch_specimen(store, first, slice * 5)?;
        let latency = remote::latency(store, &shards, slice)?.unwrap_or(specimen.latency);
        let mut bandwidths = Vec::new();
        for at_once in [1, 2, DEFAULT_FETCHES as usize, 16, 32] {
            bandwidths.push((at_once, remote::bandwidth(store, &shards, at_once, slice * 3 / 2)?));
        }
        // Where the other rounds were too short for any answer, the first fetch still had one.
        let fetched = Some(bandwidths[2].1).filter(|&rate| rate > 0.0).unwrap_or(specimen.rate);
        let mut stages = vec![(Stage::Remote, fetched * raw / stored)];

        progress(Stage::Decompression);
        let (unpacked, rate) = local::decompress(&specimen, first, slice)?;
        stages.extend(rate.map(|rate| (Stage::Decompression, rate)));
        if let Some(cache) = cache {
            progress(Stage::DiskWrite);
            let (written, read) = local::disk(cache, &specimen.bytes, slice)?;
            stages.extend([(Stage::DiskWrite, written), (Stage::DiskRead, read)]);
        }
        let sample_bytes = raw / index.samples() as f64;
        let mut checkup =
            Self { latency, bandwidths, stages, sample_bytes, has_untiled_jpegs: false };
        if let Some(unpacked) = unpacked.filter(|_| first.meta.is_none()) {
            let shard = OpenShard::from_vec(unpacked, None, Path::new(&specimen.place), first)?;
            checkup.time_samples(&Arc::new(shard), first.samples, slice / 2, progress)?;
        }
        Ok(checkup)
    }

    fn time_samples(
        &mut self,
        shard: &Arc<OpenShard>,
        samples: u32,
        time: Duration,
        progress: impl Fn(Stage),
    ) -> Result<()> {
        progress(Stage::Gather);
        self.stages.push((Stage::Gather, local::gather(shard, samples, time)?));
        #[cfg(feature = "images")]
        if let Some(images) = images::Images::of(shard, samples)? {
            progress(Stage::ImageDecoding);
            self.stages
                .push((Stage::ImageDecoding, images.samples_per_second(time)? * self.sample_bytes));
            self.has_untiled_jpegs = images.has_untiled_jpegs;
        }
        Ok(())
    }

    /// The stage that limits the others.
    pub fn slowest(&self) -> Stage {
        let slowest = self.stages.iter().min_by(|(_, one), (_, other)| one.total_cmp(other));
        slowest.map_or(Stage::Remote, |(stage, _)| *stage)
    }

    /// The number of fetches at once that beats the default by a fifth or more, if any does.
    pub fn better_fetches(&self) -> Option<usize> {
        let (_, default) =
            self.bandwidths.iter().find(|(at_once, _)| *at_once as u64 == DEFAULT_FETCHES)?;
        let (at_once, best) =
            self.bandwidths.iter().max_by(|(_, one), (_, other)| one.total_cmp(other))?;
        (*best > default * 1.2).then_some(*at_once)
    }
}
