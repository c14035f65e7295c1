//! What there is: the shards of all streams, and the ids of their samples.

use std::ops::Range;

use mds_format::{Identity, ShardIdentity};
use xxhash_rust::xxh3::Xxh3Default;

use super::intervals::{interval_of, running_totals};
use super::selection::Selection;
use super::subset::Subset;
use crate::Result;
use crate::error::invalid;

pub(super) fn digest_of(numbers: impl Iterator<Item = u64>) -> u64 {
    let mut hasher = Xxh3Default::new();
    numbers.for_each(|number| hasher.update(&number.to_le_bytes()));
    hasher.digest()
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

/// It never changes while a data set is open. With a subset, it counts chosen samples alone.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Inventory {
    pub shard_sizes: Vec<u32>,
    /// Each stream's shards, among all.
    pub streams: Vec<Range<usize>>,
    /// For each shard, a hash of the subfolder that it is in. Empty if none is in one.
    pub folders: Vec<u64>,
    /// For each shard, what it holds. Empty where an order is made from sizes alone.
    pub identities: Vec<ShardIdentity>,
    /// The id of each shard's first sample, and then the number of samples.
    first_ids: Vec<u64>,
    /// The same among all that are stored. Empty without any subset.
    first_stored: Vec<u64>,
    /// Each stream's own subset. Empty if none has one.
    pub(super) of_streams: Vec<Option<Selection>>,
    /// The data set's, which chooses among what those leave.
    pub(super) overall: Option<Selection>,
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
        Self {
            shard_sizes,
            streams,
            folders: Vec::new(),
            identities: Vec::new(),
            first_ids,
            first_stored: Vec::new(),
            of_streams: Vec::new(),
            overall: None,
        }
    }

    /// The same shards, with only the samples that each stream's subset and the data set's choose.
    pub fn narrowed_to(
        mut self,
        mut of_streams: Vec<Option<Subset>>,
        mut overall: Option<Subset>,
    ) -> Result<Self> {
        if overall.is_none() && of_streams.iter().all(Option::is_none) {
            return Ok(self);
        }
        of_streams.resize(self.streams.len(), None);
        let split = overall.as_ref().and_then(Subset::split);
        match &mut of_streams[..] {
            // So a state goes on when the subset is moved to the stream, to add another.
            [only @ None] => *only = overall.take(),
            [_, _, ..] if split.is_some_and(|split| !split.across_streams) => {
                return Err(invalid!(
                    "a `Split` over several streams holds out other samples than it does of each alone, so a validation set would be trained on. Give each stream its own, as in `Stream(subset=Split(...))`, or pass `across_streams=True`"
                ));
            }
            _ => {}
        }
        let has_several = self.streams.len() > 1;
        for (stream, (subset, shards)) in of_streams.into_iter().zip(&self.streams).enumerate() {
            let sizes = &mut self.shard_sizes[shards.clone()];
            let selection = subset.map(|subset| Selection::new(subset, shards.start, sizes));
            self.of_streams.push(selection.transpose().map_err(|cause| {
                if has_several { invalid!("stream {stream}: {cause}") } else { cause }
            })?);
        }
        self.overall =
            overall.map(|subset| Selection::new(subset, 0, &mut self.shard_sizes)).transpose()?;
        let first_ids = running_totals(self.shard_sizes.iter().copied().map(u64::from));
        self.first_stored = std::mem::replace(&mut self.first_ids, first_ids);
        Ok(self)
    }

    /// That of some shards, if it is known what they hold.
    pub fn identity_of(&self, shards: impl Iterator<Item = usize>) -> Option<Identity> {
        (!self.identities.is_empty()).then(|| shards.map(|shard| self.identities[shard]).collect())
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
        if self.first_stored.is_empty() {
            return sample.index();
        }
        let selections = self.overall.iter().chain(&self.of_streams[self.stream_of(sample)]);
        selections.fold(sample.index(), |nth, selection| selection.index_in(sample.shard(), nth))
    }

    /// The id that a sample would have without any subset.
    pub fn original_id(&self, id: u64) -> Option<u64> {
        let sample = self.locate(id)?;
        let firsts = if self.has_subset() { &self.first_stored } else { &self.first_ids };
        Some(firsts[sample.shard()] + self.stored_index(sample) as u64)
    }

    /// A sample's stream, and its id among all that this stores.
    pub fn id_in_stream(&self, sample: SampleRef) -> (usize, u64) {
        let stream = self.stream_of(sample);
        let firsts = if self.has_subset() { &self.first_stored } else { &self.first_ids };
        let before = firsts[sample.shard()] - firsts[self.streams[stream].start];
        (stream, before + self.stored_index(sample) as u64)
    }

    /// The ids of a stream's samples.
    pub fn ids_of(&self, stream: usize) -> Range<u64> {
        self.first_ids[self.streams[stream].start]..self.first_ids[self.streams[stream].end]
    }

    pub fn has_subset(&self) -> bool {
        !self.first_stored.is_empty()
    }

    /// A hash of all subsets together.
    pub fn subset_digest(&self) -> Option<u64> {
        match (&self.of_streams[..], &self.overall) {
            ([Some(only)], None) => Some(only.digest),
            (own, overall) if own.iter().all(Option::is_none) => {
                overall.as_ref().map(|it| it.digest)
            }
            (own, overall) => {
                let all = own.iter().chain([overall]);
                Some(digest_of(all.map(|it| it.as_ref().map_or(0, |it| it.digest))))
            }
        }
    }

    pub fn locate(&self, id: u64) -> Option<SampleRef> {
        let shard = interval_of(&self.first_ids, id);
        (id < self.samples())
            .then(|| SampleRef::new(shard as u32, (id - self.first_ids[shard]) as u32))
    }
}
