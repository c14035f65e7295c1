//! Which shards a reader takes only single samples of.

use mds_sources::stored::{REQUEST_BYTES, RangedShard};

use crate::cache::Timetable;
use crate::dataset::Dataset;
use crate::order::{Job, SampleRef, Use};

/// The most samples that a reader by ranges looks at ahead.
pub(super) const SAMPLES_AHEAD: usize = 1024;

#[derive(Clone)]
pub(super) struct Thinness {
    dataset: Dataset,
    /// The readers on the node.
    pub readers: u64,
    is_shuffled: bool,
}

impl Thinness {
    /// For one of a rank's `workers`.
    pub fn new(dataset: &Dataset, job: &Job, workers: u64) -> Self {
        Self {
            dataset: dataset.clone(),
            readers: job.ranks_on_node * workers,
            is_shuffled: job.settings().shuffle,
        }
    }

    /// A timetable as evictors are to see it. They would keep room for shards that never come.
    pub fn without_thin(&self, timetable: &Timetable) -> Timetable {
        let is_whole = |span: &Use| self.of(span.shard as usize).is_none();
        Timetable { uses: timetable.uses.iter().copied().filter(is_whole).collect(), ..*timetable }
    }

    /// `None` unless a peer keeps a shard for this node, or an epoch takes so little of it that its ranges
    /// cost under half as much. Then it tells whether all its offsets are worth fetching at once.
    pub fn of(&self, shard: usize) -> Option<bool> {
        let Self { ref dataset, readers, is_shuffled } = *self;
        if dataset.cache().reads_from_peer(shard) {
            return Some(true);
        }
        let inventory = dataset.inventory();
        let chosen = inventory.shard_sizes[shard];
        let share = &dataset.mix().shares()[inventory.stream_of(SampleRef::new(shard as u32, 0))];
        // A mixture goes through all of a stream, however slowly.
        let part = if dataset.options().mixture.is_some() {
            1.0
        } else {
            (share.choose as f64 / share.samples as f64).min(1.0)
        };
        let wanted = (f64::from(chosen) * part).ceil() as u64;
        let cache = dataset.cache();
        if wanted == 0
            || 2 * wanted > cache.sizes(shard).samples.into()
            || !cache.allows_ranges(shard)
        {
            return None;
        }
        let [first, last] = [0, chosen - 1]
            .map(|index| inventory.stored_index(SampleRef::new(shard as u32, index)) as u64);
        // Only the samples that a reader looks at together are joined.
        let are_neighbours =
            last - first < 2 * wanted && (!is_shuffled || wanted <= SAMPLES_AHEAD as u64);
        let runs = if are_neighbours { wanted.div_ceil(SAMPLES_AHEAD as u64) } else { wanted };
        let entry = cache.entry(shard);
        let bytes = RangedShard::bytes_for(entry, wanted, runs);
        let keeps_offsets = 4 * u64::from(entry.samples) * readers < bytes;
        let requests = if keeps_offsets { runs } else { 2 * runs };
        (bytes + requests * REQUEST_BYTES < entry.stored().bytes / 2).then_some(keeps_offsets)
    }
}
