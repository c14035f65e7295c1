//! What a forecast is asked about.

use std::ops::Range;
use std::time::Duration;

use mds_format::{Index, ShardEntry};

use crate::Result;
use crate::cache::policy::Forms;
use crate::error::invalid;
use crate::order::{Job, Mix, Mixture, OrderSettings, StreamLabel, Subset, Weight, Worker, World};

const MAX_EPOCHS: u64 = 100;
const MAX_NODES: u64 = 1 << 16;

/// A job, and the machines that it runs on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Scenario {
    /// The settings of the order.
    pub order: OrderSettings,
    /// Machines, each with a cache of its own.
    pub nodes: u64,
    /// Ranks on each.
    pub ranks_per_node: u64,
    /// DataLoader workers of each rank.
    pub workers: u64,
    /// Epochs, starting with an empty cache.
    pub epochs: u64,
    /// As in [`DatasetOptions`](crate::DatasetOptions).
    pub cache_limit: Option<u64>,
    /// As in [`DatasetOptions`](crate::DatasetOptions).
    pub compressed_cache: bool,
    /// As in [`DatasetOptions`](crate::DatasetOptions).
    pub predownload: Option<u64>,
    /// Bytes a second from the remote to one node.
    pub bandwidth: f64,
    /// From a request to its first byte.
    pub latency: Duration,
    /// The time that training on one batch takes.
    pub step_time: Duration,
    /// For a job that packs, its lanes. `batch_size` then counts the documents in a rank's batch.
    pub lanes: Option<u64>,
    /// The standard deviation of those documents' lengths, over their mean: 2 unless set.
    pub length_spread: f64,
    /// As in [`DatasetOptions`](crate::DatasetOptions).
    pub epoch_size: Option<u64>,
    /// As in [`DatasetOptions`](crate::DatasetOptions).
    pub mixture: Option<Mixture>,
    /// As in [`DatasetOptions`](crate::DatasetOptions).
    pub subset: Option<Subset>,
}

/// One of the streams that a forecast is about.
#[derive(Debug, Clone, Copy)]
pub struct PlannedStream<'a> {
    /// What a mixture calls it.
    pub name: Option<&'a str>,
    /// Its shards.
    pub index: &'a Index,
    /// Its part in each epoch.
    pub weight: Weight,
    /// The samples that are read.
    pub subset: Option<&'a Subset>,
}

/// An index whose shards each take their share of a joined stream's bytes, for a forecast.
pub fn with_joined(mut base: Index, joined: &Index) -> Result<Index> {
    let samples = base.samples();
    if joined.samples() != samples {
        return Err(invalid!(
            "a stream of {} samples can't be joined to one of {samples}",
            joined.samples()
        ));
    }
    let per_sample = |bytes: fn(&ShardEntry) -> u64| {
        joined.shards.iter().map(|entry| bytes(entry) as f64).sum::<f64>() / samples as f64
    };
    let raw = per_sample(|entry| entry.raw_data.bytes);
    let fetched = per_sample(ShardEntry::fetched_bytes);
    for entry in &mut base.shards {
        let own = f64::from(entry.samples);
        entry.source_bytes = Some(entry.fetched_bytes().saturating_add((own * fetched) as u64));
        entry.raw_data.bytes = entry.raw_data.bytes.saturating_add((own * raw) as u64);
    }
    Ok(base)
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            order: OrderSettings::default(),
            nodes: 1,
            ranks_per_node: 1,
            workers: 0,
            epochs: 2,
            cache_limit: None,
            compressed_cache: false,
            predownload: None,
            bandwidth: f64::from(1 << 30),
            latency: Duration::from_millis(50),
            step_time: Duration::from_millis(100),
            lanes: None,
            length_spread: 2.0,
            epoch_size: None,
            mixture: None,
            subset: None,
        }
    }
}

impl Scenario {
    /// Makes it a run of so many steps: just those of a mixture, or else the whole epochs that have them.
    pub fn cover(&mut self, streams: &[PlannedStream<'_>], steps: u64) -> Result<()> {
        let job = self.job(streams)?;
        let samples = steps.saturating_mul(job.global_batch_size());
        self.epochs = samples.div_ceil(job.epoch_size().max(1)).clamp(1, MAX_EPOCHS);
        if self.mixture.is_some() {
            self.epoch_size = Some(samples.div_ceil(self.epochs));
        }
        Ok(())
    }

    pub(super) fn job(&self, streams: &[PlannedStream<'_>]) -> Result<Job> {
        if !(1..=MAX_EPOCHS).contains(&self.epochs) {
            return Err(invalid!("a forecast covers 1 to {MAX_EPOCHS} epochs"));
        }
        if !(self.bandwidth >= 1.0 && self.bandwidth.is_finite()) || self.step_time.is_zero() {
            return Err(invalid!("the bandwidth and the time of a step must be above 0"));
        }
        if self.lanes == Some(0) || !(0.0..=1000.0).contains(&self.length_spread) {
            return Err(invalid!(
                "lanes must be above 0, and the spread of lengths from 0 to 1000"
            ));
        }
        Worker::new(0, self.workers.max(1))?;
        let ranks = self.nodes.saturating_mul(self.ranks_per_node);
        let world = World::new(0, ranks, self.ranks_per_node)?;
        if self.nodes > MAX_NODES {
            return Err(invalid!("a forecast covers up to {MAX_NODES} nodes"));
        }
        let sizes = streams.iter().map(|stream| {
            (stream.index.shards.iter().map(|entry| entry.samples).collect(), stream.weight)
        });
        let of_streams = streams.iter().map(|stream| stream.subset.cloned()).collect();
        let subsets = (of_streams, self.subset.clone());
        let mut mix = Mix::of_subsets(
            &Vec::from_iter(sizes),
            subsets,
            self.epoch_size,
            self.order.shuffle_seed,
        )?;
        if let Some(limit) = self.cache_limit {
            let bytes = streams.iter().map(|stream| {
                let shards = stream.index.shards.iter();
                shards.map(|entry| Forms::of(entry).raw).fold(0, u64::saturating_add)
            });
            mix.set_cache_limit(limit, bytes);
        }
        if let Some(mixture) = &self.mixture {
            let labels =
                streams.iter().map(|stream| (stream.name.map(String::from), String::new()));
            mix = mix.with_mixture_of(mixture, StreamLabel::of_all(labels)?)?;
        }
        Job::new(mix.into(), self.order.clone(), world)
    }

    /// A node's ranks, as the order numbers them.
    pub(super) fn ranks_of(&self, node: u64) -> Range<u64> {
        let ranks = self.ranks_per_node;
        let replicas = self.order.replication;
        node * ranks / replicas..((node + 1) * ranks).div_ceil(replicas)
    }
}
