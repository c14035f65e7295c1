//! The next epoch's order, worked out ahead of time and left in the node's memo.

use std::sync::Arc;

use mds_store::Cancel;

use super::fetch_mode::FetchPolicy;
use super::stopper::Stopper;
use crate::Result;
use crate::cache::{Presence, Timetable};
use crate::dataset::Dataset;
use crate::order::{EpochStart, Job, Use, Walk, Worker};

/// Below this many samples, an epoch's order takes about a millisecond.
const SMALL_EPOCH: u64 = 1 << 20;

/// The work on the next epoch. Dropping this stops it, unless [`Self::let_finish`] was called.
#[derive(Default)]
pub(super) struct NextEpoch {
    /// The step at which to start, and the work itself.
    waiting: Option<(u64, Preparation)>,
    stopper: Option<Stopper>,
}

/// How evictors see a reader.
pub(super) type Registered = (Vec<Arc<Presence>>, Timetable);

pub(super) struct Preparation {
    pub dataset: Dataset,
    pub job: Job,
    pub start: EpochStart,
    pub worker: Worker,
    /// The steps of the epoch that is being read.
    pub steps: u64,
    /// Where shards are evicted: the reader, and its timetable, which is to get the next epoch too.
    pub reader: Option<Registered>,
}

impl NextEpoch {
    /// Eviction looks into the next epoch from the start. Otherwise it is wanted only in time.
    pub fn schedule(work: Preparation) -> Self {
        let is_small = work.job.epoch_size() < SMALL_EPOCH;
        let waiting = match (work.reader.is_some(), is_small) {
            (true, true) => {
                work.run(&Cancel::never());
                None
            }
            (true, false) => Some((0, work)),
            (false, true) => None,
            (false, false) => Some((work.steps / 2, work)),
        };
        Self { waiting, stopper: Some(Stopper::default()) }
    }

    /// Starts the work, if it is due.
    pub fn reach(&mut self, step: u64) {
        if let Some((_, work)) = self.waiting.take_if(|(due_at, _)| *due_at <= step)
            && let Some(stopper) = &self.stopper
        {
            let cancel = stopper.or(Cancel::never());
            let thread = std::thread::Builder::new().name("mds-next-epoch".into());
            let _ = thread.spawn(move || work.run(&cancel));
        }
    }

    /// This epoch was read to its end, so the next is likely to be wanted.
    pub fn let_finish(&mut self) {
        self.waiting = None;
        self.stopper = None;
    }
}

impl Drop for NextEpoch {
    fn drop(&mut self) {
        if let Some(stopper) = &self.stopper {
            stopper.stop();
        }
    }
}

impl Preparation {
    /// If this fails, the next epoch does the work itself, and reports the error.
    fn run(self, cancel: &Cancel) {
        self.try_run(cancel).unwrap_or_else(|error| log::debug!("the next epoch: {error}"));
    }

    fn try_run(self, cancel: &Cancel) -> Result<()> {
        let context = self.dataset.order_context(cancel);
        let plan = self.job.plan_with(&self.start, context)?;
        if let Some((presences, mut timetable)) = self.reader {
            timetable.uses.extend(plan.uses().into_iter().map(|span: Use| span.later(self.steps)));
            timetable.uses.sort_unstable();
            let timetable = FetchPolicy::new(&self.dataset, &self.job, self.worker.count)
                .only_whole(&timetable);
            presences.iter().for_each(|presence| presence.follow(&timetable));
        }
        if self.job.epoch_size() >= SMALL_EPOCH {
            Walk::new(plan, self.worker).fill(&mut Vec::new(), context)?;
        }
        Ok(())
    }
}
