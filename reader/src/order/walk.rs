//! A worker's way through a plan.

use std::sync::Arc;

use super::memo::Context;
use super::window::Window;
use super::{BatchingMethod, MixtureOrder, MixtureWalk, Plan, SampleRef, Use, Worker};
use crate::Result;

/// A sample, and the step whose batch it is in.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Due {
    pub sample: SampleRef,
    pub step: u64,
    /// Tells it from all others in its epoch, and is the same on any cluster.
    pub place: u64,
    /// In a mixture, how far its stream has come with it. Otherwise 0.
    pub epochs: f32,
}

impl Due {
    /// The place of a sample that only fills up a batch.
    pub const PADDING: u64 = u64::MAX;
}

/// A worker's place in a plan.
pub(crate) struct Walk {
    plan: Arc<Plan>,
    rank: u64,
    step: u64,
    workers: u64,
    /// The current window of each row of each grid.
    windows: Vec<Vec<Option<Window>>>,
    /// How many of the plan's turns have been counted, and how many of those were each stream's.
    turns_counted: u64,
    turns_per_stream: Vec<u64>,
    mixed: Option<MixtureWalk>,
}

impl Walk {
    /// Enough to spread the cost of a call, and few enough to stay in the processor's cache.
    const STRETCH: usize = 1024;

    pub fn new(plan: Arc<Plan>, worker: Worker) -> Self {
        let grids = &plan.layout.grids;
        let windows = grids.iter().map(|grid| (0..grid.rows).map(|_| None).collect()).collect();
        let turns_per_stream = vec![0; grids.len()];
        Self {
            rank: plan.rank,
            mixed: plan.mixed.as_ref().map(|mixed| MixtureWalk::new(mixed.order.clone())),
            plan,
            step: worker.index,
            workers: worker.count,
            windows,
            turns_counted: 0,
            turns_per_stream,
        }
    }

    /// Passes over some of the worker's batches, and tells the step that it has come to.
    pub fn skip(&mut self, batches: u64) -> u64 {
        self.step = self
            .step
            .saturating_add(batches.saturating_mul(self.workers))
            .min(self.plan.layout.steps);
        self.step
    }

    /// The mixture that it follows, if any.
    pub fn order(&self) -> Option<&Arc<MixtureOrder>> {
        self.mixed.as_ref().map(MixtureWalk::order)
    }

    /// Goes back to one of the steps of the latest [`Self::fill`], and on with changed weights.
    pub fn follow(&mut self, changed: Arc<MixtureOrder>, step: u64) {
        if let Some((mixed, origin)) = self.mixed.as_mut().zip(self.plan.origin()) {
            mixed.follow(changed, origin + step * self.plan.layout.global_batch);
            self.step = step;
        }
    }

    /// In a mixture, the rank's uses of about so many shards from `step` on, and the steps that
    /// those last.
    pub fn uses_ahead(&self, step: u64, shards: u64) -> (Vec<Use>, u64) {
        let Some(mixed) = &self.mixed else { return (Vec::new(), 0) };
        let ranks = self.rank..self.rank + 1;
        let nodes = self.plan.canonical_nodes_of(ranks.clone()).len();
        let steps = mixed.order().positions_in(shards, nodes) / self.plan.layout.global_batch;
        let steps = steps.max(16 * self.workers);
        (self.plan.mixed_uses(mixed, ranks, step..step + steps), steps)
    }

    /// In a mixture, about how far each stream has come at a step.
    pub fn epochs_at(&self, step: u64) -> Vec<(usize, f64)> {
        let Some((mixed, origin)) = self.mixed.as_ref().zip(self.plan.origin()) else {
            return Vec::new();
        };
        let nodes = self.plan.canonical_nodes_of(self.rank..self.rank + 1);
        let draws = mixed.draws_at(&nodes[..1], origin + step * self.plan.layout.global_batch);
        mixed.order().epochs_in(draws.into_iter().flatten().map(|draws| draws.start)).collect()
    }

    /// Replaces `out` with the worker's next batches. It is left empty only at the epoch's end.
    pub fn fill(&mut self, out: &mut Vec<Due>, context: Context<'_>) -> Result<()> {
        out.clear();
        let plan = self.plan.clone();
        if let Some((mixed, origin)) = self.mixed.as_mut().zip(plan.origin())
            && self.step < plan.layout.steps
        {
            let first = origin + self.step * plan.layout.global_batch;
            mixed.order().check_step(first..first + plan.layout.global_batch)?;
            mixed.mark();
        }
        while out.len() < Self::STRETCH && self.step < plan.layout.steps {
            let batch = self.locate_batch();
            for slot in 0..plan.layout.batch {
                if let Some(due) = self.sample_in(&plan, batch, slot, context)? {
                    out.push(due);
                }
            }
            self.step += self.workers;
        }
        Ok(())
    }

    /// What is in each slot of a rank's batch at one step. The steps of one walk must not fall.
    pub(super) fn slots(
        &mut self,
        (rank, step): (u64, u64),
        context: Context<'_>,
    ) -> Result<Vec<Option<Due>>> {
        self.rank = rank;
        self.step = step;
        let plan = self.plan.clone();
        let batch = self.locate_batch();
        (0..plan.layout.batch).map(|slot| self.sample_in(&plan, batch, slot, context)).collect()
    }

    /// The sample in one slot of a batch, unless the slot is empty.
    #[inline]
    fn sample_in(
        &mut self,
        plan: &Plan,
        batch: Option<(usize, u64)>,
        slot: u64,
        context: Context<'_>,
    ) -> Result<Option<Due>> {
        let Some((grid, number)) = batch else { return Ok(None) };
        if let Some((walk, mixed)) = self.mixed.as_mut().zip(plan.mixed.as_ref()) {
            let Some((_, spot)) = plan.layout.spot(grid, number, self.rank, slot) else {
                return Ok(None);
            };
            let drawn = walk.sample_at(mixed.positions.start + spot.position)?;
            let place = spot.position;
            return Ok(Some(Due {
                sample: drawn.sample,
                step: self.step,
                place,
                epochs: drawn.epochs,
            }));
        }
        let (grid, spot, place) = match plan.layout.spot(grid, number, self.rank, slot) {
            Some((grid, spot)) => {
                (grid, spot, spot.position * plan.sequences.len() as u64 + grid as u64)
            }
            None if plan.layout.marks_padding => {
                (grid, plan.layout.grids[grid].spot_for_padding(self.rank), Due::PADDING)
            }
            None => return Ok(None),
        };
        let window = &mut self.windows[grid][spot.row];
        loop {
            if let Some(sample) = window.as_ref().and_then(|window| window.get(spot.position)) {
                return Ok(Some(Due { sample, step: self.step, place, epochs: 0.0 }));
            }
            *window = None;
            *window = Some(plan.sequences[grid].window_at(spot.position, context)?);
        }
    }

    /// The grid of the current step's batch, and its number among that grid's batches.
    fn locate_batch(&mut self) -> Option<(usize, u64)> {
        let layout = &self.plan.layout;
        let number = layout.batch_number(self.rank, self.step);
        if layout.method == BatchingMethod::DevicePerStream && number >= layout.total_count() {
            return None;
        }
        let Some((packing, turns)) = &self.plan.turns else { return Some((0, number)) };
        let turns: &[u64] = turns;
        for earlier in self.turns_counted..number {
            self.turns_per_stream[packing.get(turns, earlier) as usize] += 1;
        }
        self.turns_counted = number;
        let stream = packing.get(turns, number) as usize;
        Some((stream, self.turns_per_stream[stream]))
    }
}
