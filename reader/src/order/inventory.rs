//! What there is: the shards of all streams, and the ids of their samples.

use std::ops::Range;

use super::intervals::{interval_of, running_totals};
use super::subset::{Chosen, Subset};
use crate::Result;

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

/// It never changes while a data set is open. With a subset, it counts chosen samples alone.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Inventory {
    pub shard_sizes: Vec<u32>,
    /// Each stream's shards, among all.
    pub streams: Vec<Range<usize>>,
    /// For each shard, a hash of the subfolder that it is in. Empty if none is in one.
    pub folders: Vec<u64>,
    /// The id of each shard's first sample, and then the number of samples.
    first_ids: Vec<u64>,
    subset: Option<ChosenSamples>,
}

#[derive(Debug, Clone, PartialEq)]
struct ChosenSamples {
    chosen: Chosen,
    digest: u64,
    /// As `first_ids`, among all that are stored.
    first_stored: Vec<u64>,
}

/// In place of a folder's hash, for a shard whose name has [`mds_format::REDEFINED_ENDING`]. No
/// checkpoint from before that may fit it.
pub(crate) const REDEFINED: u64 = u64::MAX;

impl Inventory {
    /// Takes each stream as the sizes of its shards.
    pub fn new<'a>(sizes_by_stream: impl Iterator<Item = &'a [u32]>) -> Self {
        let mut shard_sizes = Vec::new();
        let mut streams = Vec::new();
        for sizes in sizes_by_stream {
            streams.push(shard_sizes.len()..shard_sizes.len() + sizes.len());
            shard_sizes.extend(sizes);
        }
        let first_ids = running_totals(shard_sizes.iter().copied().map(u64::from));
        Self { shard_sizes, streams, folders: Vec::new(), first_ids, subset: None }
    }

    /// The same shards, with only some of their samples.
    pub fn narrowed_to(self, subset: Subset) -> Result<Self> {
        let chosen = Chosen::new(subset, self.samples())?;
        let first_stored = self.first_ids;
        let first_ids = Vec::from_iter(first_stored.iter().map(|&id| chosen.count_below(id)));
        let shard_sizes = first_ids.windows(2).map(|ids| (ids[1] - ids[0]) as u32).collect();
        let subset = Some(ChosenSamples { digest: chosen.digest(), chosen, first_stored });
        Ok(Self { shard_sizes, first_ids, subset, ..self })
    }

    pub fn samples(&self) -> u64 {
        self.first_ids[self.shard_sizes.len()]
    }

    pub fn samples_in(&self, shards: &Range<usize>) -> u64 {
        self.first_ids[shards.end] - self.first_ids[shards.start]
    }

    #[inline]
    pub fn id_of(&self, sample: SampleRef) -> u64 {
        self.first_ids[sample.shard()] + sample.index() as u64
    }

    #[inline]
    pub fn stream_of(&self, sample: SampleRef) -> usize {
        self.streams.partition_point(|shards| shards.end <= sample.shard())
    }

    /// A hash of the subfolder that a shard is in.
    pub fn folder_of(&self, shard: usize) -> u64 {
        self.folders.get(shard).copied().unwrap_or_else(|| xxhash_rust::xxh3::xxh3_64(b""))
    }

    /// A sample's place in its shard's file.
    #[inline]
    pub fn stored_index(&self, sample: SampleRef) -> usize {
        let Some(ChosenSamples { chosen, first_stored, .. }) = &self.subset else {
            return sample.index();
        };
        let ids = first_stored[sample.shard()]..first_stored[sample.shard() + 1];
        (chosen.id(self.id_of(sample), ids.clone()) - ids.start) as usize
    }

    /// The id that a sample would have without the subset.
    pub fn original_id(&self, id: u64) -> Option<u64> {
        let sample = self.locate(id)?;
        let firsts = self.subset.as_ref().map_or(&self.first_ids, |subset| &subset.first_stored);
        Some(firsts[sample.shard()] + self.stored_index(sample) as u64)
    }

    pub fn subset_digest(&self) -> Option<u64> {
        self.subset.as_ref().map(|subset| subset.digest)
    }

    pub fn locate(&self, id: u64) -> Option<SampleRef> {
        let shard = interval_of(&self.first_ids, id);
        (id < self.samples())
            .then(|| SampleRef::new(shard as u32, (id - self.first_ids[shard]) as u32))
    }
}
