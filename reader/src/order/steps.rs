//! Looking steps up, and skipping them, in any order whose batches aren't packed.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use mds_store::Cancel;
use serde::Serialize;

use super::lanes::UNREACHED;
use super::memo::Context;
use super::{Job, MixtureWalk, Plan, SampleRef, Start, Walk, Worker, World};
use crate::error::invalid;
use crate::{Error, Result};

/// The samples of one step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GlobalBatch {
    /// The epoch. Packed rows may be of several, and then this is the earliest.
    pub epoch: u64,
    /// For each rank, with replicas counted once, its samples' ids. In packed rows, each piece's.
    pub ids_by_rank: Vec<Vec<u64>>,
}

/// One time that a sample comes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Appearance {
    /// Counted from the first epoch that was searched.
    pub step: u64,
    /// The epoch.
    pub epoch: u64,
    /// The rank, with replicas counted once.
    pub rank: u64,
}

/// All ranks' ways through one epoch.
struct AllRanks<'a> {
    job: &'a Job,
    start: Start,
    context: Context<'a>,
    plan: Arc<Plan>,
    /// One for each list of turns. Only `device_per_stream` has several.
    walks: BTreeMap<u64, Walk>,
    mixture_walk: Option<MixtureWalk>,
}

impl<'a> AllRanks<'a> {
    fn new(job: &'a Job, start: Start, cancel: &'a Cancel) -> Result<Self> {
        let context = Context { memo: None, cancel };
        let plan = job.plan_with(&start, context)?;
        Ok(Self { job, start, context, plan, walks: BTreeMap::new(), mixture_walk: None })
    }

    /// Each rank's samples. The steps must not fall.
    fn at(&mut self, step: u64) -> Result<Vec<Vec<SampleRef>>> {
        let world = self.job.world;
        if let Some(mixed) = &self.plan.mixed {
            // In the order of positions, since a mixture is slow to go back.
            let walk =
                self.mixture_walk.get_or_insert_with(|| MixtureWalk::new(mixed.order.clone()));
            let mut by_rank = vec![Vec::new(); world.size() as usize];
            let first = mixed.positions.start + step * self.job.global_batch_size();
            for (place, position) in
                (0..self.job.global_batch_size()).zip(first..mixed.positions.end)
            {
                by_rank[world.rank_at(place) as usize].push(walk.sample_at(position)?.sample);
            }
            return Ok(by_rank);
        }
        let of_rank = |rank| {
            let layout = &self.plan.layout;
            let walk = match self.walks.entry(layout.source_node(rank)) {
                Entry::Occupied(walk) => walk.into_mut(),
                Entry::Vacant(room) => {
                    let plan = match *room.key() == layout.source_node(world.rank) {
                        true => self.plan.clone(),
                        false => {
                            let of_rank =
                                Job { world: World { rank, ..world }, ..self.job.clone() };
                            of_rank.plan_with(&self.start, self.context)?
                        }
                    };
                    room.insert(Walk::new(plan, Worker::ONLY))
                }
            };
            Ok(walk.slots((rank, step), self.context)?.into_iter().flatten().collect())
        };
        (0..world.size()).map(of_rank).collect()
    }
}

/// A run's global batches, from one step on and through any epochs. It has no end.
pub struct Steps<'a> {
    job: &'a Job,
    run: &'a Start,
    cancel: &'a Cancel,
    epoch: u64,
    /// The next one, counted from the beginning of `epoch`.
    step: u64,
    ranks: Option<AllRanks<'a>>,
}

impl Steps<'_> {
    fn read_next(&mut self) -> Result<GlobalBatch> {
        self.run.check_plain()?;
        let ranks = match self.ranks.take().filter(|ranks| self.step < ranks.plan.steps()) {
            Some(ranks) => ranks,
            None => {
                let beginning = self.run.beginning_of(self.epoch);
                let (start, step) = self.job.locate_step(&beginning, self.run, self.step)?;
                self.epoch = start.epoch;
                self.step = step;
                AllRanks::new(self.job, start, self.cancel)?
            }
        };
        let by_rank = self.ranks.insert(ranks).at(self.step)?;
        self.step += 1;
        let inventory = self.job.mix.inventory();
        let ids_of = |samples: Vec<SampleRef>| {
            samples.into_iter().map(|sample| inventory.id_of(sample)).collect()
        };
        Ok(GlobalBatch {
            epoch: self.epoch,
            ids_by_rank: by_rank.into_iter().map(ids_of).collect(),
        })
    }
}

impl Iterator for Steps<'_> {
    type Item = Result<GlobalBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.read_next())
    }
}

impl Job {
    /// A global batch, counted from the beginning of `epoch` and on through later ones, in the run
    /// that `run` is of. No shard is read.
    pub fn samples_at(
        &self,
        run: &Start,
        epoch: u64,
        step: u64,
        cancel: &Cancel,
    ) -> Result<GlobalBatch> {
        self.steps_from(run, epoch, step, cancel).read_next()
    }

    /// The same, and all later ones.
    pub fn steps_from<'a>(
        &'a self,
        run: &'a Start,
        epoch: u64,
        step: u64,
        cancel: &'a Cancel,
    ) -> Steps<'a> {
        Steps { job: self, run, cancel, epoch, step, ranks: None }
    }

    /// Each time that a sample comes in some epochs. But for a mixture, this walks through them all.
    pub fn appearances_of(
        &self,
        run: &Start,
        id: u64,
        epochs: std::ops::Range<u64>,
        cancel: &Cancel,
    ) -> Result<Vec<Appearance>> {
        run.check_plain()?;
        let sample = self.mix.inventory().locate(id).ok_or_else(|| {
            Error::OutOfRange(format!("there is no sample {id} among {}", self.mix.samples()))
        })?;
        let mut found = Vec::new();
        let mut steps_before = 0;
        for epoch in epochs {
            let start = run.beginning_of(epoch);
            if self.mix_at(&start)?.epoch_size() == 0 {
                break;
            }
            let mut ranks = AllRanks::new(self, start, cancel)?;
            let mut note =
                |step, rank| found.push(Appearance { step: steps_before + step, epoch, rank });
            if let Some(mixed) = &ranks.plan.mixed {
                for position in mixed.order.positions_of(sample, mixed.positions.clone())? {
                    let place = position - mixed.positions.start;
                    note(place / self.global_batch_size(), self.world.rank_at(place));
                }
            } else {
                for step in 0..ranks.plan.steps() {
                    cancel.check()?;
                    for (rank, samples) in (0..).zip(ranks.at(step)?) {
                        samples
                            .into_iter()
                            .filter(|&own| own == sample)
                            .for_each(|_| note(step, rank));
                    }
                }
            }
            steps_before += ranks.plan.steps();
        }
        found.sort_unstable();
        Ok(found)
    }

    /// The pass that has the global batch so many after `start`, and its step there. Later epochs
    /// go by `later`.
    fn locate_step(&self, start: &Start, later: &Start, mut steps: u64) -> Result<(Start, u64)> {
        if steps >= UNREACHED || start.epoch >= UNREACHED {
            return Err(invalid!("steps and epochs must be below 2**53"));
        }
        let first_regular =
            later.history.as_ref().map_or(0, |history| history.first_regular_epoch());
        let first_regular = first_regular.max(start.epoch + 1).max(later.epoch.saturating_add(1));
        let mut pass = start.clone();
        loop {
            let in_pass = self.layout(&pass)?.steps;
            let Some(left) = steps.checked_sub(in_pass) else { return Ok((pass, steps)) };
            // Only the epoch of `later` itself can differ from the others before it.
            let alike = match later.history.is_none()
                && pass.epoch > start.epoch
                && pass.epoch < later.epoch
            {
                true => later.epoch - pass.epoch - 1,
                false if pass.epoch >= first_regular => u64::MAX,
                false => 0,
            };
            if alike > 0 && in_pass == 0 {
                return Err(invalid!("an epoch has no batch"));
            }
            let whole_epochs = alike.min(left / in_pass.max(1));
            steps = left - whole_epochs * in_pass;
            pass = later.beginning_of(pass.epoch + 1 + whole_epochs);
        }
    }

    /// The start so many global batches after another. Later epochs go by `later`.
    pub(super) fn skip(&self, start: &Start, later: &Start, steps: u64) -> Result<Start> {
        let mut for_lanes = start.for_lanes().clone();
        for_lanes.steps_to_skip = for_lanes.steps_to_skip.saturating_add(steps);
        if start.lanes.is_some() {
            return Ok(for_lanes);
        }
        self.check_start(start)?;
        let (mut pass, step) = self.locate_step(start, later, steps)?;
        let is_trusted = pass.sample_in_epoch > 0 && pass.fingerprint.is_none();
        pass.sample_in_epoch += step * self.global_batch_size();
        if !is_trusted && !self.has_mixture() {
            pass.fingerprint = self.checkpoint_at(&pass, pass.sample_in_epoch).fingerprint;
        }
        let moved = pass.sample_in_epoch.wrapping_sub(start.sample_in_epoch) as i64;
        Ok(Start {
            is_resumed: true,
            is_counted: false,
            step: Some(self.steps_before(start)?),
            skipped_samples: start.skipped_samples.saturating_add(moved),
            before_skip: Some(for_lanes.into()),
            ..pass
        })
    }
}
