//! Telling the kernel which pages come next.

use std::sync::Arc;

use crate::Dataset;
use crate::cache::{Cache, OpenShard, ReadAhead, memory};
use crate::order::{Use, working_set};

/// The most samples that are touched at a time, and the bytes after which no more are.
const TOUCHED_AT_ONCE: (usize, usize) = (64, 1 << 20);

const PAGE: usize = 4096;

/// From this size of a sample on, leaving out a column leaves out whole reads.
const LARGE_SAMPLE: u64 = 64 << 10;

pub(super) enum Paging {
    /// Each shard whole, in huge pages.
    Shards(Option<ReadAhead>),
    /// Each sample alone, where the rest of its shard isn't wanted or couldn't stay in memory.
    Samples,
    /// Nothing ahead, where only parts of large samples are wanted.
    OnDemand,
}

impl Paging {
    pub fn choose(dataset: &Dataset, uses: &[Use], step: u64) -> Self {
        let (cache, chosen) = (&dataset.0.cache, dataset.0.mix.shard_sizes());
        let size = |shard| cache.entry(shard).raw_data.bytes;
        let (wanted, stored) =
            uses.iter().map(|it| it.shard as usize).fold((0, 0), |all, shard| {
                (all.0 + u64::from(chosen[shard]), all.1 + u64::from(cache.entry(shard).samples))
            });
        if dataset.columns().is_some() && has_large_samples(cache) {
            Self::OnDemand
        } else if wanted < stored / 16
            || working_set(uses.iter(), cache.len(), size) >= memory::size() / 2
        {
            Self::Samples
        } else {
            let mut paging = Self::Shards(ReadAhead::start(cache, uses, step));
            paging.reach(step);
            paging
        }
    }

    /// From now on, only some columns are read.
    pub fn narrow(&mut self, cache: &Arc<Cache>) {
        if has_large_samples(cache) {
            *self = Self::OnDemand;
        }
    }

    pub fn reach(&mut self, step: u64) {
        if let Self::Shards(Some(read_ahead)) = self {
            read_ahead.reach(step);
        }
    }

    pub fn prepare(&self, shard: &OpenShard) {
        if let Self::Shards(_) = self {
            shard.use_huge_pages();
        }
    }

    /// Hears of samples that will be read before long.
    pub fn announce<'a>(&self, samples: impl Iterator<Item = (&'a OpenShard, usize)>) {
        if let Self::Samples = self {
            samples.for_each(|(shard, index)| shard.ask_for(index));
        }
    }

    /// Reads a byte of each page of the first few samples, and tells how many those were. In a loop
    /// this tight their cache misses overlap, and any wait for the disk falls where it can be timed.
    pub fn touch<'a>(&self, coming: impl Iterator<Item = &'a [u8]>) -> usize {
        let (mut count, mut bytes, mut samples) = (0, 0, [&[][..]; TOUCHED_AT_ONCE.0]);
        let most = if let Self::OnDemand = self { 1 } else { usize::MAX };
        for (kept, sample) in samples.iter_mut().zip(coming) {
            *kept = &sample[..sample.len().min(most)];
            (count, bytes) = (count + 1, bytes + kept.len());
            if bytes > TOUCHED_AT_ONCE.1 {
                break;
            }
        }
        let touched = samples.iter().flat_map(|it| it.iter().step_by(PAGE).chain(it.last()));
        std::hint::black_box(touched.fold(0, |all, it| all ^ it));
        count
    }
}

fn has_large_samples(cache: &Cache) -> bool {
    let entries = || (0..cache.len()).map(|shard| cache.entry(shard));
    let samples: u64 = entries().map(|it| u64::from(it.samples)).sum();
    entries().map(|it| it.raw_data.bytes).sum::<u64>() / samples.max(1) >= LARGE_SAMPLE
}
