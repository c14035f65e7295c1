//! Setting up the reading of one epoch: its shards' supply, and the work on the epoch after it.

use std::sync::Arc;

use mds_store::Cancel;

use super::next_epoch::{NextEpoch, Preparation};
use super::prefetch::Steps;
use super::supply::Supply;
use crate::cache::Timetable;
use crate::dataset::Dataset;
use crate::order::{Job, Plan, Start, Worker};

pub(super) struct Reading<'a> {
    pub dataset: &'a Dataset,
    pub job: &'a Job,
    pub start: &'a Start,
    pub plan: &'a Plan,
    pub worker: Worker,
}

impl Reading<'_> {
    /// `steps` has the reader's step, or those of its slowest lane and its fastest.
    pub fn begin(self, steps: &[u64], cancel: Cancel) -> (Supply, NextEpoch) {
        let Self { dataset, job, start, plan, worker } = self;
        let samples_per_step = job.batch_size() * job.ranks_on_node;
        let timetable = Timetable { uses: plan.uses(), samples_per_step };
        let register = |&step: &u64| dataset.cache().register_reader(&timetable, step);
        let presences = Vec::from_iter(steps.iter().filter_map(register).map(Arc::new));
        let next_epoch = NextEpoch::schedule(Preparation {
            dataset: dataset.clone(),
            job: job.clone(),
            start: start.moved_to(start.epoch().saturating_add(1)),
            worker,
            steps: plan.steps(),
            reader: (!presences.is_empty()).then(|| (presences.clone(), timetable.clone())),
        });
        let steps = Steps { slowest: steps[0], fastest: steps[steps.len() - 1] };
        let supply =
            Supply::start(dataset, job, worker.count, &timetable, steps, presences, cancel);
        (supply, next_epoch)
    }
}
