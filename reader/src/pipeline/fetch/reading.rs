//! Setting up the reading of one epoch: its shards' supply, and the work on the epoch after it.

use std::sync::Arc;

use mds_store::Cancel;

use super::fetch_mode::FetchPolicy;
use super::next_epoch::{NextEpoch, Preparation};
use super::prefetch::Steps;
use super::supply::Supply;
use crate::cache::{Presence, Timetable};
use crate::dataset::Dataset;
use crate::order::{Job, Plan, Start, Use, Worker};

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
        let timetable = timetable_of(job, plan.uses());
        let kept_for_peers = dataset.cache().share_out(plan);
        let presences = register(dataset, job, worker.count, &timetable, steps);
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
        (supply.holding(kept_for_peers), next_epoch)
    }
}

/// The supply of a mixture's reader, whose `uses` go on into the next epoch by themselves.
pub(super) fn supply_mixture(
    dataset: &Dataset,
    job: &Job,
    workers: u64,
    uses: Vec<Use>,
    step: u64,
    cancel: Cancel,
) -> Supply {
    let timetable = timetable_of(job, uses);
    let presences = register(dataset, job, workers, &timetable, &[step]);
    Supply::start(dataset, job, workers, &timetable, Steps::at(step), presences, cancel)
}

fn timetable_of(job: &Job, uses: Vec<Use>) -> Timetable {
    Timetable { uses, samples_per_step: job.batch_size() * job.ranks_on_node }
}

fn register(
    dataset: &Dataset,
    job: &Job,
    workers: u64,
    timetable: &Timetable,
    steps: &[u64],
) -> Vec<Arc<Presence>> {
    let cache = dataset.cache();
    if cache.binding_limit().is_none() {
        return Vec::new();
    }
    let timetable = FetchPolicy::new(dataset, job, workers).only_whole(timetable);
    steps.iter().filter_map(|&step| cache.register_reader(&timetable, step)).map(Arc::new).collect()
}
