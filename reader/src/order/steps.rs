//! Finding a step, and its samples, in any order whose batches have no lanes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use mds_store::Cancel;

use super::lanes::UNREACHED;
use super::memo::Context;
use super::{Due, EpochStart, Job, MixtureWalk, Plan, SampleRef, Walk, Worker, World};
use crate::Result;
use crate::error::invalid;

/// All ranks' ways through one pass. No shard is read.
pub(crate) struct RankWalks {
    pub job: Job,
    pub start: EpochStart,
    plan: Arc<Plan>,
    /// One for each list of turns. Only `device_per_stream` has several.
    walks: BTreeMap<u64, Walk>,
    mixture_walk: Option<MixtureWalk>,
}

impl RankWalks {
    pub fn new(job: Job, start: EpochStart, cancel: &Cancel) -> Result<Self> {
        let plan = job.plan_with(&start, Context { memo: None, cancel })?;
        Ok(Self { job, start, plan, walks: BTreeMap::new(), mixture_walk: None })
    }

    /// Each rank's samples in one of the pass's steps. The steps must not fall.
    pub fn at(&mut self, step: u64, cancel: &Cancel) -> Result<Vec<Vec<Due>>> {
        let (world, global_batch) = (self.job.world, self.job.global_batch_size());
        let context = Context { memo: None, cancel };
        if let Some((mixed, origin)) = self.plan.mixed.as_ref().zip(self.plan.origin()) {
            // In the order of positions, since a mixture is slow to go back.
            let walk =
                self.mixture_walk.get_or_insert_with(|| MixtureWalk::new(mixed.order.clone()));
            let mut by_rank = vec![Vec::new(); world.size() as usize];
            for (slot, position) in
                (0..global_batch).zip(origin + step * global_batch..mixed.positions.end)
            {
                let (sample, place) =
                    (walk.sample_at(position)?.sample, position - mixed.positions.start);
                by_rank[world.rank_at(slot) as usize].push(Due {
                    sample,
                    step,
                    place,
                    epochs: 0.0,
                });
            }
            return Ok(by_rank);
        }
        let of_rank = |rank| {
            let layout = &self.plan.layout;
            let walk = match self.walks.entry(layout.source_node(rank)) {
                Entry::Occupied(walk) => walk.into_mut(),
                Entry::Vacant(room) if *room.key() == layout.source_node(world.rank) => {
                    room.insert(Walk::new(self.plan.clone(), Worker::ONLY))
                }
                Entry::Vacant(room) => {
                    let of_rank = Job { world: World { rank, ..world }, ..self.job.clone() };
                    room.insert(Walk::new(of_rank.plan_with(&self.start, context)?, Worker::ONLY))
                }
            };
            Ok(walk.slots((rank, step), context)?.into_iter().flatten().collect())
        };
        (0..world.size()).map(of_rank).collect()
    }

    /// The step and the rank of each time that a sample comes. But for a mixture, this walks the pass.
    pub fn appearances_of(
        &mut self,
        sample: SampleRef,
        cancel: &Cancel,
    ) -> Result<Vec<(u64, u64)>> {
        let mut found = Vec::new();
        if let Some((mixed, origin)) = self.plan.mixed.as_ref().zip(self.plan.origin()) {
            for position in mixed.order.positions_of(sample, origin..mixed.positions.end)? {
                let slot = position - origin;
                found.push((slot / self.job.global_batch_size(), self.job.world.rank_at(slot)));
            }
            return Ok(found);
        }
        for step in 0..self.plan.steps() {
            cancel.check()?;
            for (rank, dues) in (0..).zip(self.at(step, cancel)?) {
                found.extend(dues.iter().filter(|due| due.sample == sample).map(|_| (step, rank)));
            }
        }
        Ok(found)
    }
}

impl Job {
    /// The pass that has the global batch so many after `start`, and its step there. Later epochs
    /// go by `later`.
    pub(crate) fn locate_step(
        &self,
        start: &EpochStart,
        later: &EpochStart,
        mut steps: u64,
        drop_last: bool,
    ) -> Result<(EpochStart, u64)> {
        if steps >= UNREACHED || start.epoch >= UNREACHED {
            return Err(invalid!("steps and epochs must be below 2**53"));
        }
        let first_regular =
            later.mixture.as_ref().map_or(0, |history| history.first_regular_epoch());
        let first_regular = first_regular.max(start.epoch + 1);
        let mut pass = start.clone();
        loop {
            let in_pass = self.steps(&pass, drop_last)?;
            let Some(left) = steps.checked_sub(in_pass) else { return Ok((pass, steps)) };
            let is_regular = pass.epoch >= first_regular;
            if is_regular && in_pass == 0 {
                return Err(invalid!("an epoch has no batch"));
            }
            let whole_epochs = if is_regular { left / in_pass } else { 0 };
            steps = left - whole_epochs * in_pass;
            let epoch = pass.epoch + 1 + whole_epochs;
            pass = EpochStart { epoch, ..later.beginning_of(later.epoch.max(start.epoch + 1)) };
        }
    }
}
