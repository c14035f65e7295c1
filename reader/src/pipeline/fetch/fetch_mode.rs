//! Whether a shard is fetched whole, or only the samples that are needed, by HTTP range.

use mds_sources::stored::{REQUEST_BYTES, RangedShard};

use crate::cache::{FetchMode, Timetable};
use crate::dataset::Dataset;
use crate::order::{Job, SampleRef, Use};

/// The most samples that a reader by ranges looks at ahead.
pub(super) const SAMPLES_AHEAD: usize = 1024;

/// Chooses each shard's [`FetchMode`].
#[derive(Clone)]
pub(super) struct FetchPolicy {
    dataset: Dataset,
    /// The readers on the node.
    pub readers: u64,
    /// Those of this rank.
    pub workers: u64,
    /// What the node reads of an epoch.
    node_samples: u64,
    is_shuffled: bool,
}

impl FetchPolicy {
    /// For one of a rank's `workers`.
    pub fn new(dataset: &Dataset, job: &Job, workers: u64) -> Self {
        Self {
            dataset: dataset.clone(),
            readers: job.ranks_on_node * workers,
            workers,
            node_samples: job.epoch_size() / job.world().nodes(),
            is_shuffled: job.settings().shuffle,
        }
    }

    /// The columns that the data set was opened with.
    pub fn columns(&self) -> Option<&[String]> {
        self.dataset.columns()
    }

    /// The samples that an epoch takes from a shard.
    fn wanted_of(&self, shard: usize) -> u64 {
        let inventory = self.dataset.inventory();
        let stream = inventory.stream_of(SampleRef::new(shard as u32, 0));
        let share = &self.dataset.mix().shares()[stream];
        // A mixture goes through all of a stream, however slowly.
        let part = if self.dataset.options().mixture.is_some() {
            1.0
        } else {
            (share.choose as f64 / share.samples as f64).min(1.0)
        };
        (f64::from(inventory.shard_sizes[shard]) * part).ceil() as u64
    }

    /// Whether an epoch takes most of a shard's samples.
    pub fn takes_most_of(&self, shard: usize) -> bool {
        2 * self.wanted_of(shard) > self.dataset.cache().sizes(shard).samples.into()
    }

    /// Whether this node gets most of those, from the shards that it uses.
    pub fn node_reads_most_of(&self, uses: &[Use]) -> bool {
        let mut shards = Vec::from_iter(uses.iter().map(|span| span.shard as usize));
        shards.dedup();
        2 * self.node_samples >= shards.into_iter().map(|shard| self.wanted_of(shard)).sum()
    }

    /// A timetable as evictors are to see it. They would keep room for shards that never come.
    pub fn only_whole(&self, timetable: &Timetable) -> Timetable {
        let is_whole = |span: &Use| !self.uses_ranges(span.shard as usize);
        Timetable { uses: timetable.uses.iter().copied().filter(is_whole).collect(), ..*timetable }
    }

    /// Whether a shard's samples come by range. With a join, ranges must stand for most of the bytes
    /// to fetch, since the other shards are then fetched only as their samples are asked for.
    pub fn uses_ranges(&self, shard: usize) -> bool {
        let cache = self.dataset.cache();
        let (mut by_range, mut whole) = (0.0, 0.0);
        for member in cache.and_joined(shard) {
            match self.mode_of(shard, member) {
                FetchMode::Ranges { .. } => by_range += cache.bytes_to_fetch(shard, member),
                FetchMode::Whole => whole += cache.bytes_to_fetch(shard, member),
            }
        }
        by_range > whole || cache.reads_from_peer(shard)
    }

    /// The mode of `member`, which is `shard` or is joined to it. It comes by range if a peer keeps it
    /// for this node, or if an epoch takes so little of it that its ranges cost under half as much.
    pub fn mode_of(&self, shard: usize, member: usize) -> FetchMode {
        let Self { ref dataset, readers, is_shuffled, .. } = *self;
        if dataset.cache().reads_from_peer(shard) {
            let is_at_peer = dataset.cache().is_kept_by_peer(member);
            return if is_at_peer {
                FetchMode::Ranges { keeps_offsets: true }
            } else {
                FetchMode::Whole
            };
        }
        let inventory = dataset.inventory();
        let chosen = inventory.shard_sizes[shard];
        let wanted = self.wanted_of(shard);
        let cache = dataset.cache();
        if wanted == 0 || self.takes_most_of(shard) || !cache.allows_ranges(member) {
            return FetchMode::Whole;
        }
        let [first, last] = [0, chosen - 1]
            .map(|index| inventory.stored_index(SampleRef::new(shard as u32, index)) as u64);
        // Only the samples that a reader looks at together are joined.
        let are_neighbours =
            last - first < 2 * wanted && (!is_shuffled || wanted <= SAMPLES_AHEAD as u64);
        let runs = if are_neighbours { wanted.div_ceil(SAMPLES_AHEAD as u64) } else { wanted };
        let entry = cache.entry(member);
        // Of a joined shard, only the samples that it has in common with `shard` count.
        let [wanted, runs] = [wanted, runs]
            .map(|count| (count as f64 * cache.share_in(shard, member)).ceil() as u64);
        let whole = cache.bytes_to_fetch(shard, member) as u64;
        let bytes = RangedShard::bytes_for(entry, wanted, runs);
        let keeps_offsets = 4 * u64::from(entry.samples) * readers < bytes;
        let requests = if keeps_offsets { runs } else { 2 * runs };
        if bytes + requests * REQUEST_BYTES < whole / 2 {
            FetchMode::Ranges { keeps_offsets }
        } else {
            FetchMode::Whole
        }
    }
}
