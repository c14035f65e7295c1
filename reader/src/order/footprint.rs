//! How much of a node's cache a shuffle keeps in use, by arithmetic on each stream's mean shard.
//!
//! A mixture's default block size follows from this, so it reads nothing that may differ between
//! nodes: not the disk, and not which streams have a remote.

use super::gcd::gcd;
use super::{BatchingMethod, Epoch, EpochStart, Inventory, Job, Mix, ShuffleAlgo};
use crate::Result;

/// A shuffle surely fits if its shards take this share of the cache. The rest is for those that
/// are fetched ahead, and for those larger than the mean.
const FITS: f64 = 0.75;

/// A block size that we choose aims lower. At an epoch's end two windows are in use, and packed
/// lanes drift apart.
const AIM: f64 = 0.5;

/// Upstream's shuffles refuse a stream's block that is much smaller.
const LEAST_BLOCK: f64 = 4.0;

/// A cache limit, and the shards that it is to hold.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Footprint {
    pub limit: u64,
    /// The part of it that the indexes take. Only warnings count that.
    index_bytes: u64,
    streams: Vec<StreamFootprint>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct StreamFootprint {
    /// Those with a sample in the subset.
    shards: f64,
    bytes_per_shard: f64,
}

/// A shuffle whose shards in use overfill the cache.
#[derive(Debug, PartialEq)]
pub(crate) struct Overfill {
    limit: u64,
    /// About what they take on a node, with the indexes.
    bytes: u64,
    /// Settings with which they fit, as `name=value`.
    pub settings: Vec<String>,
}

impl Footprint {
    /// Takes the bytes of each stream's decompressed shards.
    pub fn new(limit: u64, inventory: &Inventory, bytes: impl Iterator<Item = u64>) -> Self {
        let streams = inventory.streams.iter().zip(bytes).map(|(shards, bytes)| {
            let sizes = &inventory.shard_sizes[shards.clone()];
            StreamFootprint {
                shards: sizes.iter().filter(|&&size| size > 0).count() as f64,
                bytes_per_shard: bytes as f64 / sizes.len() as f64,
            }
        });
        Self { limit, index_bytes: 0, streams: streams.collect() }
    }

    /// The same with the indexes, and only the streams whose shards take room in the cache.
    pub fn of_cached(&self, index_bytes: u64, is_cached: impl Fn(usize) -> bool) -> Self {
        let mut streams = self.streams.clone();
        for (_, own) in streams.iter_mut().enumerate().filter(|(stream, _)| !is_cached(*stream)) {
            own.bytes_per_shard = 0.0;
        }
        Self { index_bytes, streams, ..*self }
    }

    fn room(&self) -> u64 {
        self.limit.saturating_sub(self.index_bytes)
    }

    /// Whether so many bytes in use surely fit.
    pub(super) fn fits(&self, bytes: f64) -> bool {
        let all: f64 = self.streams.iter().map(|own| own.shards * own.bytes_per_shard).sum();
        bytes <= FITS * self.room() as f64 || all <= self.room() as f64
    }

    /// A stream's bytes on a node that reads `parts` canonical nodes, each with so many shards open.
    pub(super) fn bytes_of(&self, stream: usize, parts: u64, open: f64) -> f64 {
        let own = self.streams[stream];
        (parts as f64 * open).min(own.shards) * own.bytes_per_shard
    }

    pub(super) fn shards_of(&self, stream: usize) -> f64 {
        self.streams[stream].shards
    }

    /// Halves a block size until its shards take [`AIM`] of the cache, or as little as they can.
    ///
    /// Such coarse steps give limits that differ a little the same answer.
    pub(super) fn halve(&self, block: u64, least: u64, bytes: impl Fn(u64) -> f64) -> u64 {
        let aim = (AIM * self.room() as f64).max(bytes(least));
        let mut block = block;
        while block / 2 >= least && bytes(block) > aim {
            block /= 2;
        }
        block
    }
}

impl Job {
    /// Tells whether the pass from `start` overfills a cache, and what wouldn't.
    pub(crate) fn overfill(
        &self,
        start: &EpochStart,
        footprint: &Footprint,
    ) -> Result<Option<Overfill>> {
        if self.mix.listed.is_some() {
            return Ok(None);
        }
        let mix = if self.has_mixture() { self.mix.clone() } else { self.mix_at(start)? };
        let now = Epoch { block: self.shuffle_shape(start).1, ..self.epoch(start) };
        let bytes_in = |epoch: &Epoch| match &mix.schedule {
            Some(schedule) => self.mixture_bytes(schedule, footprint, epoch),
            None => self.upstream_bytes(&mix, footprint, epoch),
        };
        let bytes = bytes_in(&now);
        if bytes <= footprint.room() as f64 {
            return Ok(None);
        }
        let with_parts = |canonical_nodes| {
            let mut epoch = Epoch { canonical_nodes, ..now.clone() };
            if epoch.settings.shuffle_algo == ShuffleAlgo::Naive && !self.has_mixture() {
                epoch.settings.shuffle_algo = ShuffleAlgo::default();
            }
            let with_block = |block| bytes_in(&Epoch { block, ..epoch.clone() });
            let block = footprint.halve(now.block, self.least_block(&mix), with_block);
            Epoch { block, ..epoch }
        };
        let limit_for = |epoch: &Epoch| (bytes_in(epoch) / AIM).ceil() as u64;
        let fitting = Some(with_parts(now.canonical_nodes))
            .filter(|epoch| limit_for(epoch) <= footprint.room())
            .unwrap_or_else(|| with_parts(now.canonical_nodes.min(self.cluster_nodes)));
        let mut settings = changes(&now, &fitting);
        if limit_for(&fitting) > footprint.room() {
            let limit = limit_for(&fitting).saturating_add(footprint.index_bytes);
            settings.push(format!("cache_limit={limit}"));
        }
        let bytes = (bytes.round() as u64).saturating_add(footprint.index_bytes);
        Ok(Some(Overfill { limit: footprint.limit, bytes, settings }))
    }

    /// How many of so many canonical nodes one real node reads.
    pub(super) fn parts_on_node(&self, canonical_nodes: u64) -> u64 {
        canonical_nodes / gcd(canonical_nodes, self.cluster_nodes)
    }

    fn least_block(&self, mix: &Mix) -> u64 {
        let is_shared = self.settings.batching_method != BatchingMethod::Random;
        let shares = mix.shares.iter().filter(|own| own.choose > 0 && is_shared);
        let smallest = shares.map(|own| own.proportion).fold(1.0, f64::min);
        if self.has_mixture() { 1 } else { (LEAST_BLOCK / smallest).ceil() as u64 }
    }

    /// Where streams take turns at random, the cache allows for a stream's being three standard
    /// deviations early or late. This is that range in its samples, at the epoch's middle.
    fn samples_astray(&self, mix: &Mix, stream: usize) -> f64 {
        if !self.settings.batching_method.takes_turns() {
            return 0.0;
        }
        let own = mix.shares[stream].choose as f64;
        let of_others = 1.0 - own / mix.epoch_size().max(1) as f64;
        3.0 * (own * self.global_batch_size() as f64 * of_others).sqrt()
    }

    fn upstream_bytes(&self, mix: &Mix, footprint: &Footprint, epoch: &Epoch) -> f64 {
        let settings = &epoch.settings;
        // The passes over shards that each stream gives to an epoch.
        let passes = Vec::from_iter(mix.shares.iter().enumerate().map(|(stream, share)| {
            let most =
                footprint.shards_of(stream) * share.choose.div_ceil(share.samples.max(1)) as f64;
            most.min(share.choose.div_ceil(settings.sampling_granularity) as f64)
        }));
        let all_passes: f64 = passes.iter().sum();
        let samples = mix.epoch_size().max(1) as f64;
        // The positions over which a pass is spread. Blocks vary by a quarter.
        let reach = match settings.shuffle_algo {
            _ if !settings.shuffle => 0.0,
            ShuffleAlgo::Py1e => 1.25 * epoch.block as f64,
            // Its first two overlap.
            ShuffleAlgo::Py1br => 1.5 * epoch.block as f64,
            ShuffleAlgo::Py1s | ShuffleAlgo::Py2s => 0.0,
            ShuffleAlgo::Naive => f64::INFINITY,
        };
        let in_part = samples / epoch.canonical_nodes as f64;
        let reach = if reach.is_finite() { reach.min(in_part) } else { samples };
        let parts = self.parts_on_node(epoch.canonical_nodes);
        let of_stream = |(stream, &own): (usize, &f64)| {
            let at_least = match settings.batching_method {
                BatchingMethod::Random => own / all_passes,
                _ => own.min(1.0),
            };
            let astray = self.samples_astray(mix, stream) / epoch.canonical_nodes as f64;
            let open = (own * reach / samples).max(at_least)
                + own * astray / mix.shares[stream].choose.max(1) as f64;
            footprint.bytes_of(stream, parts, open)
        };
        passes.iter().enumerate().map(of_stream).sum()
    }
}

/// The settings that make one epoch's shuffle into another's.
fn changes(now: &Epoch, wanted: &Epoch) -> Vec<String> {
    let (algo, nodes) = (wanted.settings.shuffle_algo, wanted.canonical_nodes);
    let has_other_nodes = nodes != now.canonical_nodes;
    let has_blocks =
        wanted.settings.shuffle && !matches!(algo, ShuffleAlgo::Py1s | ShuffleAlgo::Py2s);
    // The default block size follows from the canonical nodes.
    let names_block = wanted.block != now.block || has_other_nodes && has_blocks;
    [
        (algo != now.settings.shuffle_algo).then(|| format!("shuffle_algo=\"{algo}\"")),
        has_other_nodes.then(|| format!("num_canonical_nodes={nodes}")),
        names_block.then(|| format!("shuffle_block_size={}", wanted.block)),
    ]
    .into_iter()
    .flatten()
    .collect()
}

impl Overfill {
    pub fn warning(&self) -> String {
        let Self { limit, bytes, settings } = self;
        let settings = Vec::from_iter(settings.iter().map(|it| format!("`{it}`"))).join(" and ");
        format!(
            "`cache_limit` is {limit} bytes, but the shards that are in use at one time take about {bytes}, so they will be fetched again and again. They fit with {settings}. Another shuffle is another order, so change that only for a new run, or else raise the limit"
        )
    }
}
