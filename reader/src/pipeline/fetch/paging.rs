//! Telling the kernel and the processor which memory comes next.

use std::sync::Arc;

use smallvec::SmallVec;

use super::fetch_mode::FetchPolicy;
use super::read_ahead::ReadAhead;
use crate::cache::Cache;
use crate::dataset::Dataset;
use crate::order::{Use, working_set};
use crate::shard::{LARGE_SAMPLE, OpenShard, Sample, memory_size};

/// The most samples that are touched at a time, and the bytes after which no more are.
const TOUCHED_SAMPLES: usize = 64;
const TOUCHED_BYTES: usize = 1 << 20;

const PAGE: usize = 4096;
const CACHE_LINE: usize = 64;

/// Beyond this, the processor sees for itself that a sample is being read from start to end.
const WARMED_BYTES: usize = 16 << 10;

pub(super) enum Paging {
    /// Each shard whole, in huge pages.
    Shards(Option<ReadAhead>),
    /// Each sample alone, where the rest of its shard isn't wanted or couldn't stay in memory.
    Samples,
    /// Nothing ahead, where only parts of large samples are wanted.
    OnDemand,
}

impl Paging {
    pub fn choose(dataset: &Dataset, policy: &FetchPolicy, uses: &[Use], step: u64) -> Self {
        let cache = dataset.cache();
        let size = |shard| cache.sizes(shard).raw;
        let shards = || uses.iter().map(|span| span.shard as usize);
        let wanted: u64 = shards().map(|shard| u64::from(dataset.mix().shard_sizes()[shard])).sum();
        let stored: u64 = shards().map(|shard| u64::from(cache.sizes(shard).samples)).sum();
        if reads_parts(dataset, false) {
            Self::OnDemand
        } else if wanted < stored / 16
            || working_set(uses.iter(), cache.len(), size) >= memory_size() / 2
        {
            Self::Samples
        } else {
            let mut paging = Self::Shards(ReadAhead::start(cache, policy, uses, step));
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

    /// Goes by other uses. Those that have begun were read ahead already.
    pub fn follow(&mut self, cache: &Arc<Cache>, policy: &FetchPolicy, uses: &[Use], step: u64) {
        if let Self::Shards(read_ahead) = self {
            let later = Vec::from_iter(uses.iter().copied().filter(|span| span.first > step));
            *read_ahead = ReadAhead::start(cache, policy, &later, step);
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

    /// Touches the first few samples, and tells how many those were. So any wait for the disk falls
    /// where it can be timed.
    pub fn touch<'a>(&self, coming: impl Iterator<Item = &'a [u8]>) -> usize {
        let mut count = 0;
        let mut bytes = 0;
        let mut samples = [&[][..]; TOUCHED_SAMPLES];
        let most = if let Self::OnDemand = self { 1 } else { usize::MAX };
        for (kept, sample) in samples.iter_mut().zip(coming) {
            *kept = &sample[..sample.len().min(most)];
            count += 1;
            bytes += kept.len();
            if bytes > TOUCHED_BYTES {
                break;
            }
        }
        touch(&samples[..count]);
        count
    }
}

/// Whether only some columns of large samples are read, so that the rest should stay on the disk.
pub(crate) fn reads_parts(dataset: &Dataset, is_narrowed: bool) -> bool {
    (is_narrowed || dataset.columns().is_some()) && has_large_samples(dataset.cache())
}

/// Touches samples with all that is joined to them, or with `only_starts` the first page of each.
pub(crate) fn touch_samples<'a>(samples: impl Iterator<Item = &'a Sample>, only_starts: bool) {
    let most = if only_starts { 1 } else { usize::MAX };
    let parts = samples.flat_map(Sample::stored_parts).map(|own| &own[..own.len().min(most)]);
    touch(&SmallVec::<[_; TOUCHED_SAMPLES]>::from_iter(parts));
}

/// Reads a byte of each page. In a loop this tight, the cache misses overlap.
pub(crate) fn touch(stretches: &[&[u8]]) {
    let mut all = 0;
    for bytes in stretches {
        for page in bytes.chunks(PAGE) {
            all ^= page[0];
        }
        all ^= bytes.last().unwrap_or(&0);
    }
    std::hint::black_box(all);
}

/// Has the processor load the start of the next sample, while the caller works on this one.
#[inline]
pub(super) fn warm(sample: &[u8]) {
    for line in sample[..sample.len().min(WARMED_BYTES)].chunks(CACHE_LINE) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every such processor has the instruction, which is only a hint and never faults.
        #[allow(unsafe_code)]
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the same holds for this one.
        #[allow(unsafe_code)]
        unsafe {
            let address = line.as_ptr();
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let _ = line;
    }
}

fn has_large_samples(cache: &Cache) -> bool {
    let sizes = || (0..cache.len()).map(|shard| cache.sizes(shard));
    let samples: u64 = sizes().map(|own| u64::from(own.samples)).sum();
    sizes().map(|own| own.raw).sum::<u64>() / samples.max(1) >= LARGE_SAMPLE
}
