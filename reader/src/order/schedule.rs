//! When a rank uses each shard, in time that follows the number of shards and not of samples.
//!
//! These are close estimates. The cache plans by them, and no sample's order depends on them.

use std::ops::Range;

use super::batching::Layout;
use super::gcd::gcd;
use super::{BatchingMethod, MixtureWalk, Plan, ShardForecast, World};

/// A stretch of steps over which a rank reads a shard. A step is one global batch, counted from
/// where the plan starts.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, bytemuck::Pod, bytemuck::Zeroable,
)]
#[repr(C)]
pub struct Use {
    /// The shard.
    pub shard: u64,
    /// The first step.
    pub first: u64,
    /// The last step.
    pub last: u64,
}

impl Use {
    /// The same use, so many steps later.
    pub(crate) fn later(self, steps: u64) -> Self {
        Self { first: self.first + steps, last: self.last + steps, ..self }
    }

    /// Stretches this use to the end of a later one. Always true, for use in `dedup_by`.
    pub(crate) fn absorb(&mut self, later: &Self) -> bool {
        self.last = self.last.max(later.last);
        true
    }
}

/// Among sorted uses, a shard's first that hasn't ended by `step`.
pub(crate) fn next_use(uses: &[Use], shard: usize, step: u64) -> Option<&Use> {
    let next =
        uses.get(uses.partition_point(|span| (span.shard, span.last) < (shard as u64, step)))?;
    (next.shard == shard as u64).then_some(next)
}

impl Plan {
    /// The rank's uses of shards, sorted by shard and then by time. A shard's uses don't overlap.
    pub fn uses(&self) -> Vec<Use> {
        self.uses_of(self.rank..self.rank + 1)
    }

    /// The same, of several ranks together.
    pub(crate) fn uses_of(&self, ranks: Range<u64>) -> Vec<Use> {
        let layout = &self.layout;
        if let Some(mixed) = &self.mixed {
            let mut uses =
                self.mixed_uses(&MixtureWalk::new(mixed.order.clone()), ranks, 0..layout.steps);
            uses.iter_mut().for_each(|span| span.last = span.last.min(layout.steps - 1));
            return uses;
        }
        let mut uses = Vec::new();
        for (stream, (sequence, grid)) in self.sequences.iter().zip(&layout.grids).enumerate() {
            let is_used = self.rows_used_by(stream, ranks.clone());
            for (shard, reach) in sequence.reaches() {
                let places = grid.canonical_spans(reach).filter(|(row, _)| is_used[*row as usize]);
                let places = places
                    .map(|(_, places)| places)
                    .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
                let steps = places.and_then(|places| layout.steps_of(stream, places));
                uses.extend(steps.map(|(first, last)| Use { shard: shard.into(), first, last }));
            }
        }
        merged(uses)
    }

    /// Which rows of a grid some ranks read.
    pub(super) fn rows_used_by(&self, stream: usize, ranks: Range<u64>) -> Vec<bool> {
        let mut is_used = vec![false; self.layout.grids[stream].rows as usize];
        for own in ranks.map(|rank| self.layout.rows_used(stream, rank)) {
            is_used.iter_mut().zip(own).for_each(|(any, own)| *any |= own);
        }
        is_used
    }

    /// The canonical nodes of a mixture that some ranks read.
    pub(super) fn canonical_nodes_of(&self, ranks: Range<u64>) -> Vec<u64> {
        let (Some(mixed), Some(origin)) = (&self.mixed, self.origin()) else { return Vec::new() };
        let Layout { nodes, ranks_per_node, .. } = self.layout;
        let period = gcd(nodes * ranks_per_node, mixed.order.nodes);
        let mut is_read = vec![false; period as usize];
        for rank in ranks {
            is_read[((origin + World { nodes, ranks_per_node, rank }.place()) % period) as usize] =
                true;
        }
        (0..mixed.order.nodes).filter(|node| is_read[(node % period) as usize]).collect()
    }

    /// Some ranks' uses in a mixture, over steps that may lie beyond the epoch.
    pub(super) fn mixed_uses(
        &self,
        walk: &MixtureWalk,
        ranks: Range<u64>,
        steps: Range<u64>,
    ) -> Vec<Use> {
        let origin = self.origin().unwrap_or(0);
        let per_step = self.layout.global_batch;
        let positions = origin + steps.start * per_step..origin + steps.end * per_step;
        let nodes = self.canonical_nodes_of(ranks);
        // Beyond a mixture's end, no shard is used.
        let Ok(draws) = walk.draws_at(&nodes, positions.start) else { return Vec::new() };
        let forecast = ShardForecast {
            order: walk.order(),
            positions,
            nodes: &nodes,
            draws: &draws,
            pace: &|_| 1.0,
        };
        merged(
            forecast
                .expected()
                .iter()
                .map(|expected| expected.in_steps(origin, per_step))
                .collect(),
        )
    }
}

/// Sorts uses, and joins those of one shard that touch.
pub(crate) fn merged(mut uses: Vec<Use>) -> Vec<Use> {
    uses.sort_unstable();
    uses.dedup_by(|next, kept| {
        next.shard == kept.shard && next.first <= kept.last + 1 && kept.absorb(next)
    });
    uses.shrink_to_fit();
    uses
}

impl Layout {
    /// Which rows of a grid a rank reads. Its places in the canonical order recur at a fixed
    /// stride, so they fall on the same few rows.
    fn rows_used(&self, stream: usize, rank: u64) -> Vec<bool> {
        let grid = &self.grids[stream];
        let slots = rank * self.batch..(rank + 1) * self.batch;
        let recurring = |stride: u64, firsts: &mut dyn Iterator<Item = u64>| {
            let period = gcd(stride, grid.rows) as usize;
            let mut is_hit = vec![false; period];
            firsts.for_each(|first| is_hit[first as usize % period] = true);
            is_hit.repeat(grid.rows as usize / period)
        };
        match self.method {
            BatchingMethod::DevicePerStream => (0..grid.rows)
                .map(|row| row / (grid.rows / self.nodes) == self.source_node(rank))
                .collect(),
            BatchingMethod::Stratified => {
                let start = self.count_starts[stream];
                let end = self.count_starts[stream + 1];
                let own =
                    slots.start.clamp(start, end) - start..slots.end.clamp(start, end) - start;
                recurring(self.counts[stream], &mut own.take(grid.rows as usize))
            }
            _ => {
                let ranks = grid.ranks_per_node;
                let grid_ranks = slots.start / self.grid_batch..slots.end.div_ceil(self.grid_batch);
                let mut firsts =
                    grid_ranks.map(|rank| grid.skipped + rank % ranks * grid.nodes + rank / ranks);
                recurring(grid.nodes * ranks, &mut firsts)
            }
        }
    }

    /// The first and last steps at which some places in a grid's canonical order come up, if any does.
    fn steps_of(&self, stream: usize, places: Range<u64>) -> Option<(u64, u64)> {
        let skipped = self.grids[stream].skipped;
        let first = places.start.saturating_sub(skipped);
        let last = places.end.checked_sub(skipped + 1)?;
        let (first, last) = match self.method {
            BatchingMethod::Random => (first / self.global_batch, last / self.global_batch),
            BatchingMethod::Stratified => (first / self.counts[stream], last / self.counts[stream]),
            BatchingMethod::PerStream => {
                self.among_all(stream, first / self.global_batch, last / self.global_batch)?
            }
            BatchingMethod::DevicePerStream => {
                let stride = self.batch * self.nodes;
                let (first, last) = self.among_all(stream, first / stride, last / stride)?;
                (first / self.ranks_per_node, last / self.ranks_per_node)
            }
        };
        let first = first.saturating_sub(self.skipped_batches);
        let last = last.checked_sub(self.skipped_batches)?;
        (first < self.steps).then(|| (first, last.min(self.steps - 1)))
    }

    /// Where a stream's batches `first` to `last` fall once all streams' batches are shuffled,
    /// give or take three standard deviations.
    fn among_all(&self, stream: usize, first: u64, last: u64) -> Option<(u64, u64)> {
        let own = self.counts[stream] as f64;
        let all = self.total_count() as f64;
        let estimate = |number: u64, deviations: f64| {
            let done = (number as f64 / own).min(1.0);
            all * done + deviations * all * (done * (1.0 - done) * (1.0 / own - 1.0 / all)).sqrt()
        };
        (first < self.counts[stream])
            .then(|| (estimate(first, -3.0) as u64, estimate(last + 1, 3.0) as u64))
    }
}

/// The most bytes that are in use at one step, given the number of shards and each one's size.
pub(crate) fn working_set<'a>(
    uses: impl Iterator<Item = &'a Use>,
    shards: usize,
    size: impl Fn(usize) -> u64,
) -> u64 {
    let mut changes: Vec<_> = uses
        .flat_map(|span| [(span.first, true, span.shard), (span.last + 1, false, span.shard)])
        .collect();
    changes.sort_unstable();
    let mut users = vec![0u32; shards];
    let mut bytes = 0u64;
    let mut most = 0;
    for (_, begins, shard) in changes {
        let users = &mut users[shard as usize];
        *users = if begins { *users + 1 } else { *users - 1 };
        match (begins, *users) {
            (true, 1) => bytes = bytes.saturating_add(size(shard as usize)),
            (false, 0) => bytes = bytes.saturating_sub(size(shard as usize)),
            _ => {}
        }
        most = most.max(bytes);
    }
    most
}
