//! What a reader of a mixture does besides: it claims each batch, and plans its shards anew.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Result;
use crate::order::{Job, MixtureOrder, Plan, Start, UpdateWatcher};

/// How far a reader plans. Eviction takes a shard that is needed later for one that never is.
pub(super) const SHARDS_PLANNED: u64 = 4096;

pub(super) struct Steered {
    watch: UpdateWatcher,
    /// The position of step 0.
    origin: u64,
    global_batch: u64,
    first_unclaimed: u64,
    pub replanning: Replanning,
}

/// When to plan the use of shards anew.
#[derive(Default)]
pub(super) struct Replanning {
    /// At this step at the latest.
    pub due_at: u64,
    /// Whether things have changed since. Then it is due once it would cost little of the time.
    pub is_stale: bool,
    rests_until: Option<Instant>,
}

impl Replanning {
    pub fn is_due(&self, step: u64) -> bool {
        step >= self.due_at
            || self.is_stale && self.rests_until.is_none_or(|time| Instant::now() >= time)
    }

    pub fn note_done(&mut self, took: Duration, due_at: u64) {
        *self = Self { due_at, is_stale: false, rests_until: Some(Instant::now() + 20 * took) };
    }
}

impl Steered {
    /// `None` unless the plan is of a mixture.
    pub fn new(job: &Job, plan: &Plan) -> Option<Self> {
        Some(Self {
            origin: plan.origin()?,
            watch: job.watch(),
            global_batch: job.global_batch_size(),
            first_unclaimed: 0,
            replanning: Replanning::default(),
        })
    }

    fn end_of(&self, step: u64) -> u64 {
        self.origin + (step + 1) * self.global_batch
    }

    /// Whether a step's samples may be handed out without [`Self::claim`].
    #[inline]
    pub fn admits(&mut self, step: u64) -> bool {
        if step >= self.first_unclaimed
            && self.watch.claim(self.end_of(step))
            && !self.replanning.is_due(step)
        {
            self.first_unclaimed = step + 1;
        }
        step < self.first_unclaimed
    }

    /// Claims a step, and gives the order that holds from there on if it isn't this one.
    pub fn claim(&mut self, step: u64, order: &MixtureOrder) -> Result<Option<Arc<MixtureOrder>>> {
        self.first_unclaimed = step + 1;
        let changed = self.watch.follow(order, self.end_of(step))?;
        self.replanning.is_stale |= changed.is_some();
        Ok(changed)
    }
}

/// A look at the first sample would otherwise pass over a whole epoch of the schedule, unseen.
pub(super) fn warn_of_gap(job: &Job, start: &Start, plan: &Plan) {
    if let Some((origin, claimed)) = plan.origin().zip(job.claimed())
        && start.is_counted
        && claimed < origin
    {
        log::warn!(
            "the mixture goes on at position {origin}, and leaves out the rest of the last iteration, which stopped before {claimed}. To go on where it stopped, load its state"
        );
    }
}
