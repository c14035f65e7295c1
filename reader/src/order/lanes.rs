//! Lanes: what makes packed, bucketed and filtered batches the same on any number of ranks.
//!
//! Lane `l` of `n` reads the places `l`, `l + n`, ... of each epoch's canonical order, and makes rows
//! of those samples alone. Global row `r` is the next of lane `r % n`. A rank takes the rows whose
//! number is its own place in the cluster, modulo the ranks, as it does with samples. So its lanes
//! read the shards that its node would read anyway.

use super::batching::Dealing;
use super::gcd::gcd;
use super::memo::Context;
use super::{BatchingMethod, Due, EpochStart, Job, SampleRef, Walk, Worker, World};
use crate::Result;

/// No run counts this far, and JSON holds all smaller numbers exactly.
pub(crate) const UNREACHED: u64 = 1 << 53;

/// The lanes that one of some ranks, or of some nodes, reads.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LaneShare {
    /// The number of all lanes.
    pub count: u64,
    pub first: u64,
    pub stride: u64,
}

impl LaneShare {
    pub fn of(world: World, count: u64) -> Self {
        let stride = gcd(world.size(), count);
        Self { count, first: world.place() % stride, stride }
    }

    pub fn all(count: u64) -> Self {
        Self { count, first: 0, stride: 1 }
    }

    pub fn len(self) -> usize {
        (self.count / self.stride) as usize
    }

    pub fn lanes(self) -> impl Iterator<Item = u64> {
        (self.first..self.count).step_by(self.stride as usize)
    }

    /// Which of these lanes makes a global row.
    pub fn index_of(self, row: u64) -> usize {
        (row % self.count / self.stride) as usize
    }

    /// The first global row from `row` on that one of these lanes makes.
    pub fn next_row(self, row: u64) -> u64 {
        row + (self.first + self.stride - row % self.stride) % self.stride
    }

    /// How many of the first `rows` global rows, or places of the canonical order, are a lane's.
    pub fn rows_among(self, lane: u64, rows: u64) -> u64 {
        rows.saturating_sub(lane).div_ceil(self.count)
    }
}

impl Job {
    /// The job whose step `n` has sample `n` of each of some lanes. Its shuffle is this one's.
    pub(crate) fn of_lanes(&self, start: &EpochStart, share: LaneShare) -> Self {
        let world = World { nodes: 1, ranks_per_node: share.stride, rank: share.first };
        let job = self.with_canonical_nodes_of(start).on_cluster(world, share.len() as u64);
        Self { dealing: Dealing::ToLanes, ..job }
    }

    /// An epoch's samples in the order in which lanes take turns at them, each after its place.
    pub(crate) fn order_of_lanes(
        &self,
        start: &EpochStart,
        lanes: u64,
        context: Context<'_>,
    ) -> Result<Vec<(u64, SampleRef)>> {
        let plan = self.of_lanes(start, LaneShare::all(lanes)).plan_with(start, context)?;
        let mut walk = Walk::new(plan, Worker::ONLY);
        let (mut order, mut due) = (Vec::new(), Vec::new());
        loop {
            context.cancel.check()?;
            walk.fill(&mut due, context)?;
            if due.is_empty() {
                return Ok(order);
            }
            let real = due.iter().filter(|own| own.place != Due::PADDING);
            order.extend(real.map(|own| (own.place, own.sample)));
        }
    }

    /// Into how many parts the lanes fall, such that no two read the same canonical node's shards.
    pub(crate) fn parts_of_lanes(&self, start: &EpochStart, lanes: u64) -> u64 {
        gcd(self.epoch(start).canonical_nodes, lanes)
    }

    /// The global rows of an epoch in which each sample gives one, without any that even out ranks.
    pub(crate) fn rows_in_epoch(&self, start: &EpochStart, lanes: u64) -> Result<u64> {
        let start = start.beginning_of(start.epoch);
        let is_random =
            self.settings.batching_method == BatchingMethod::Random || self.has_mixture();
        if is_random && !self.settings.marks_padding() {
            return Ok(self.mix_at(&start)?.epoch_size());
        }
        Ok(self.of_lanes(&start, LaneShare::all(lanes)).steps(&start, false)? * lanes)
    }

    /// The row before which such an epoch ends, if `ranks` share what is left after `rows`.
    pub(crate) fn end_of_rows(
        &self,
        start: &EpochStart,
        lanes: u64,
        rows: u64,
        ranks: u64,
    ) -> Result<u64> {
        let left = self.rows_in_epoch(start, lanes)?.saturating_sub(rows);
        // As in the plain order, a few repeats give all ranks equally many.
        let multiple = match &self.settings {
            settings if settings.marks_padding() => self.global_batch_size(),
            settings if settings.is_evaluation() => 1,
            _ => ranks,
        };
        Ok(rows + left.next_multiple_of(multiple))
    }

    /// The rank's batches among some global rows.
    pub(crate) fn batches_among(&self, rows: std::ops::Range<u64>, drop_last: bool) -> u64 {
        let own_before =
            |row: u64| row.saturating_sub(self.world.place()).div_ceil(self.world.size());
        let own = own_before(rows.end).saturating_sub(own_before(rows.start));
        if drop_last { own / self.batch_size() } else { own.div_ceil(self.batch_size()) }
    }
}
