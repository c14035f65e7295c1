use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mds_store::Cancel;

use crate::cache::{Presence, Timetable};
use crate::order::{Job, Start, Use, Walk, Worker};
use crate::{Dataset, Result};

/// Below this many samples, an epoch's order takes about a millisecond.
pub(super) const SMALL_EPOCH: u64 = 1 << 20;

/// The next epoch's order, worked out ahead of time and left in the node's memo.
pub(super) struct NextEpoch {
    pub dataset: Dataset,
    pub job: Job,
    pub start: Start,
    pub worker: Worker,
    /// Where shards are evicted: who is to follow it, after which uses, and after how many steps.
    pub evictors: Option<(Arc<Presence>, Vec<Use>, u64)>,
    pub is_abandoned: Arc<AtomicBool>,
}

impl NextEpoch {
    pub fn prepare(self) -> Result<()> {
        let is_abandoned = self.is_abandoned.clone();
        let cancel = Cancel::when(move || is_abandoned.load(Relaxed));
        let context = self.dataset.context(&cancel);
        let plan = self.job.plan_with(&self.start, context)?;
        if let Some((presence, mut uses, steps)) = self.evictors {
            uses.extend(plan.uses().into_iter().map(|it| Use {
                first: it.first + steps,
                last: it.last + steps,
                ..it
            }));
            uses.sort_unstable();
            let samples_per_step = self.job.settings.batch_size * self.job.ranks_on_node;
            presence.follow(&Timetable { uses, samples_per_step });
        }
        if self.job.mix.epoch_size() >= SMALL_EPOCH {
            Walk::new(plan, self.worker).fill(&mut Vec::new(), context)?;
        }
        Ok(())
    }
}
