//! Setting up a reader: its shards' supply, and the work on the epoch after it.

use std::sync::Arc;

use mds_store::Cancel;

use super::fetch_mode::FetchPolicy;
use super::next_epoch::{NextEpoch, Preparation, Registered};
use super::reader::Reader;
use super::supply::Supply;
use crate::Result;
use crate::cache::Timetable;
use crate::dataset::Dataset;
use crate::order::{
    Due, EpochStart, Job, ListTrack, Plan, PlanTracks, Steps, StreamTracks, Use, Worker,
};
use crate::stats::Counter;

pub(super) struct Reading<'a> {
    pub dataset: &'a Dataset,
    pub job: &'a Job,
    pub start: &'a EpochStart,
    pub worker: Worker,
}

impl Reading<'_> {
    pub fn plan(&self, cancel: &Cancel) -> Result<Arc<Plan>> {
        let work_out = || self.job.plan_with(self.start, self.dataset.order_context(cancel));
        self.dataset.meter().time(Counter::WaitOrder, work_out)
    }

    /// The reader of so many tracks through a plan.
    pub fn of_plan(
        self,
        plan: &Plan,
        (mut order, tracks): (PlanTracks, usize),
        cancel: Cancel,
    ) -> Box<Reader<PlanTracks>> {
        let Self { dataset, job, start, worker } = self;
        let kept_for_peers = (!job.is_aside).then(|| dataset.cache().share_out(plan)).flatten();
        let steps = order.steps();
        let supply = match order.first_uses() {
            Some(uses) => {
                self.note_epochs(order.epochs_of_streams());
                (self.supply(uses, steps, tracks, &cancel).0, NextEpoch::default())
            }
            None => {
                let (supply, reader) = self.supply(plan.uses(), steps, tracks, &cancel);
                let (dataset, job) = (dataset.clone(), job.clone());
                let start = start.moved_to(start.epoch().saturating_add(1));
                let steps = plan.steps();
                (
                    supply,
                    NextEpoch::schedule(Preparation { dataset, job, start, worker, steps, reader }),
                )
            }
        };
        Reader::new(dataset, (order, tracks), (supply.0.holding(kept_for_peers), supply.1), cancel)
    }

    pub fn of_streams(self, mut order: StreamTracks, cancel: Cancel) -> Box<Reader<StreamTracks>> {
        self.note_epochs(order.epochs_of_streams());
        let uses = order.plan_shards();
        let (lanes, canonical_nodes) = order.shape();
        let share_out = || {
            self.dataset.cache().share_out_lanes(self.job.world(), lanes, canonical_nodes, &uses)
        };
        let kept_for_peers = (!self.job.is_aside).then(share_out).flatten();
        let supply =
            self.supply(uses, Steps::at(order.step()), 1, &cancel).0.holding(kept_for_peers);
        Reader::new(self.dataset, (order, usize::MAX), (supply, NextEpoch::default()), cancel)
    }

    /// Shards have the owners among peers that the plain order gives them.
    pub fn of_list(
        self,
        list: impl Iterator<Item = Due> + Clone + Send + 'static,
        cancel: Cancel,
    ) -> Result<Box<Reader<ListTrack>>> {
        let cache = self.dataset.cache();
        let plan =
            (cache.has_peers() && !self.job.is_aside).then(|| self.plan(&cancel)).transpose()?;
        let kept_for_peers = plan.and_then(|plan| cache.share_out(&plan));
        let (order, uses) = ListTrack::new(list);
        let supply = self.supply(uses, Steps::at(0), 1, &cancel).0.holding(kept_for_peers);
        Ok(Reader::new(self.dataset, (order, 1), (supply, NextEpoch::default()), cancel))
    }

    fn note_epochs(&self, of_streams: Vec<(usize, f64)>) {
        of_streams
            .into_iter()
            .for_each(|(stream, epochs)| self.dataset.meter().set_epochs(stream, epochs));
    }

    /// Starts fetching. Where shards are evicted, this also gives how evictors see the reader: by its
    /// slowest track, and with several by its fastest too.
    fn supply(
        &self,
        uses: Vec<Use>,
        steps: Steps,
        tracks: usize,
        cancel: &Cancel,
    ) -> (Supply, Option<Registered>) {
        let Self { dataset, job, worker, .. } = *self;
        let timetable = Timetable { uses, samples_per_step: job.batch_size() * job.ranks_on_node };
        let mut presences = Vec::new();
        if dataset.cache().binding_limit().is_some() {
            let whole = FetchPolicy::new(dataset, job, worker.count).only_whole(&timetable);
            let seen_at = [steps.slowest, steps.fastest].into_iter().take(tracks);
            presences.extend(
                seen_at
                    .filter_map(|step| dataset.cache().register_reader(&whole, step))
                    .map(Arc::new),
            );
        }
        let supply = Supply::start(
            dataset,
            job,
            worker.count,
            &timetable,
            steps,
            presences.clone(),
            cancel.clone(),
        );
        (supply, (!presences.is_empty()).then_some((presences, timetable)))
    }
}
