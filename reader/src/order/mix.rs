//! The shards of all streams, and the ids of their samples.

use std::ops::Range;

use super::subset::{Chosen, Subset};
use super::weights::{Weight, weigh};
use crate::Result;
use crate::error::invalid;

/// A stream's part in each epoch.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Share {
    /// The stream's shards, among all.
    pub shards: Range<usize>,
    /// The samples that it has.
    pub samples: u64,
    /// The samples that it gives to an epoch.
    pub choose: u64,
    /// Its share of an epoch.
    pub proportion: f64,
}

/// All that an order needs to know of the data: shard sizes, and streams' shares.
#[derive(Debug, Clone, PartialEq)]
pub struct Mix {
    pub(crate) shard_sizes: Vec<u32>,
    pub(crate) shares: Vec<Share>,
    /// The id of each shard's first sample, and then the number of samples.
    first_ids: Vec<u64>,
    /// With a subset, all else here counts chosen samples alone.
    subset: Option<Choice>,
}

#[derive(Debug, Clone, PartialEq)]
struct Choice {
    chosen: Chosen,
    digest: u64,
    /// As `first_ids`, among all that are stored.
    first_stored: Vec<u64>,
}

/// A sample's shard, and its place in that shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SampleRef(pub u64);

impl SampleRef {
    pub fn new(shard: u32, index: u32) -> Self {
        Self(u64::from(shard) << 32 | u64::from(index))
    }

    pub fn shard(self) -> usize {
        (self.0 >> 32) as usize
    }

    pub fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

impl Mix {
    /// Weighs `streams`, each given as the sizes of its shards. `seed` decides which streams get
    /// the samples that rounding leaves over.
    pub fn new(streams: &[(Vec<u32>, Weight)], epoch_size: Option<u64>, seed: u64) -> Result<Self> {
        if streams.is_empty() || streams.iter().any(|(sizes, _)| sizes.iter().all(|&it| it == 0)) {
            return Err(invalid!(
                "a data set needs at least one stream, and each stream at least one sample"
            ));
        }
        Self::weighed(streams, epoch_size, seed)
    }

    /// Like [`Self::new`], for some of the samples. The weights then apply to those.
    pub fn of_subset(
        streams: &[(Vec<u32>, Weight)],
        subset: Subset,
        epoch_size: Option<u64>,
        seed: u64,
    ) -> Result<Self> {
        let first_stored =
            running_totals(streams.iter().flat_map(|(sizes, _)| sizes).map(|&it| it.into()));
        let chosen = Chosen::new(subset, first_stored[first_stored.len() - 1])?;
        let mut counts = first_stored
            .windows(2)
            .map(|ids| (chosen.count_below(ids[1]) - chosen.count_below(ids[0])) as u32);
        let streams =
            Vec::from_iter(streams.iter().map(|(sizes, weight)| {
                (Vec::from_iter(counts.by_ref().take(sizes.len())), *weight)
            }));
        for (stream, (sizes, weight)) in streams.iter().enumerate() {
            let needs_samples = matches!(weight, Weight::Choose(1..))
                || matches!(weight, Weight::Proportion(it) if *it > 0.0);
            if needs_samples && sizes.iter().all(|&it| it == 0) {
                return Err(invalid!(
                    "the subset has no sample of stream {stream}, whose weight asks for some"
                ));
            }
        }
        if streams.iter().flat_map(|(sizes, _)| sizes).all(|&it| it == 0) {
            return Err(invalid!("the subset has no samples"));
        }
        let subset = Some(Choice { digest: chosen.digest(), chosen, first_stored });
        Ok(Self { subset, ..Self::weighed(&streams, epoch_size, seed)? })
    }

    fn weighed(streams: &[(Vec<u32>, Weight)], epoch_size: Option<u64>, seed: u64) -> Result<Self> {
        let samples: Vec<u64> =
            streams.iter().map(|(sizes, _)| sizes.iter().copied().map(u64::from).sum()).collect();
        let filled = streams.iter().zip(&samples).filter(|(_, samples)| **samples > 0);
        let (weights, counts): (Vec<_>, Vec<_>) =
            filled.map(|((_, weight), samples)| (*weight, *samples)).unzip();
        let (choose, proportions) =
            weigh(&weights, &counts, epoch_size.filter(|&size| size > 0), seed)?;
        let mut parts = choose.into_iter().zip(proportions);

        let mut shard_sizes = Vec::new();
        let mut shares = Vec::new();
        for (at, (sizes, _)) in streams.iter().enumerate() {
            let shards = shard_sizes.len()..shard_sizes.len() + sizes.len();
            shard_sizes.extend(sizes);
            let (choose, proportion) =
                (samples[at] > 0).then(|| parts.next()).flatten().unwrap_or_default();
            shares.push(Share { shards, samples: samples[at], choose, proportion });
        }
        let first_ids = running_totals(shard_sizes.iter().copied().map(u64::from));
        Ok(Self { shard_sizes, shares, first_ids, subset: None })
    }

    /// Each stream's part.
    pub fn shares(&self) -> &[Share] {
        &self.shares
    }

    /// The samples in each shard.
    pub fn shard_sizes(&self) -> &[u32] {
        &self.shard_sizes
    }

    /// The samples in an epoch, over all ranks and before padding.
    pub fn epoch_size(&self) -> u64 {
        self.shares.iter().map(|share| share.choose).sum()
    }

    /// The samples that the streams have.
    pub fn samples(&self) -> u64 {
        self.first_ids[self.shard_sizes.len()]
    }

    pub(crate) fn id_of(&self, sample: SampleRef) -> u64 {
        self.first_ids[sample.shard()] + sample.index() as u64
    }

    /// A sample's place in its shard's file.
    #[inline]
    pub(crate) fn stored_index(&self, sample: SampleRef) -> usize {
        let Some(Choice { chosen, first_stored, .. }) = &self.subset else { return sample.index() };
        let ids = first_stored[sample.shard()]..first_stored[sample.shard() + 1];
        (chosen.id(self.id_of(sample), ids.clone()) - ids.start) as usize
    }

    /// The id that a sample would have without the subset.
    pub fn original_id(&self, id: u64) -> Option<u64> {
        let (sample, firsts) =
            (self.locate(id)?, self.subset.as_ref().map_or(&self.first_ids, |it| &it.first_stored));
        Some(firsts[sample.shard()] + self.stored_index(sample) as u64)
    }

    pub(super) fn subset_digest(&self) -> Option<u64> {
        self.subset.as_ref().map(|it| it.digest)
    }

    pub(crate) fn locate(&self, id: u64) -> Option<SampleRef> {
        let shard = interval_of(&self.first_ids, id);
        (id < self.samples())
            .then(|| SampleRef::new(shard as u32, (id - self.first_ids[shard]) as u32))
    }
}

/// Zero, and then the total after each item.
pub(crate) fn running_totals(sizes: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut total = 0;
    let totals = sizes.into_iter().map(|size| {
        total += size;
        total
    });
    [0].into_iter().chain(totals).collect()
}

/// The last of some rising `starts` that is at or before `position`. The first must be.
pub(crate) fn interval_of(starts: &[u64], position: u64) -> usize {
    starts.partition_point(|&start| start <= position) - 1
}
