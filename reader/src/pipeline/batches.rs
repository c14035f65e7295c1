//! The trainer's end of the queue of batches.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use mds_store::Cancel;
use mds_store::fork::ForkLocal;
use mds_transform::OrderedQueue;

use super::batch::Batch;
use super::sink::Upkeep;
use super::sink::host::HostArray;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::pipeline::fetch::Stopper;
use crate::state::{Checkpoint, Position};
use crate::stats::Meter;
use crate::{Error, Result};

/// The rest of an epoch or of a run, in batches. After an error there are no more.
pub struct Batches<A = HostArray> {
    /// Gone after the end or an error.
    pipeline: Option<ForkLocal<Pipeline<A>>>,
    handed_out: HandedOut,
    remaining: Option<u64>,
    notices: Vec<String>,
    cancel: Cancel,
    stopper: Stopper,
    /// Whether `is_ready` has just promised that `next` won't wait.
    is_promised: bool,
    pub(super) needs_positions: bool,
    meter: Arc<Meter>,
}

/// The position after the latest batch that a trainer has had. Any thread may ask it, also while
/// another waits for the next.
#[derive(Debug, Clone)]
pub struct HandedOut(Arc<(Mutex<Position>, AtomicBool)>);

impl HandedOut {
    /// The position.
    pub fn position(&self) -> Position {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Moves it past a batch from [`Batches::receive`].
    pub fn move_to(&self, position: Position) {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) = position;
    }

    /// Whether weights have changed since the batches began, so that they must be opened again.
    pub fn is_outdated(&self) -> bool {
        self.0.1.load(Relaxed)
    }

    pub(super) fn outdate(&self) {
        self.0.1.store(true, Relaxed);
    }
}

pub(super) struct Pipeline<A> {
    pub queue: OrderedQueue<Result<Batch<A>>>,
    pub upkeep: Option<Arc<dyn Upkeep>>,
    pub timeout: Option<Duration>,
}

impl<A> Pipeline<A> {
    fn wait_for_batch(&mut self, cancel: &Cancel) -> Result<()> {
        let began = Instant::now();
        while !self.queue.is_ready_within(Cancel::PATIENCE) {
            cancel.check()?;
            if let Some(timeout) = self.timeout.filter(|&timeout| began.elapsed() >= timeout) {
                return Err(Error::Timeout(timeout));
            }
        }
        Ok(())
    }

    fn due_upkeep(&self) -> Option<&dyn Upkeep> {
        self.upkeep.as_deref().filter(|upkeep| upkeep.is_due())
    }
}

impl<A> Batches<A> {
    pub(super) fn new(
        dataset: &Dataset,
        pipeline: Pipeline<A>,
        position: Position,
        count: Option<u64>,
        notices: Vec<String>,
        stopper: Stopper,
    ) -> Self {
        Self {
            pipeline: Some(ForkLocal::new(pipeline)),
            handed_out: HandedOut(Arc::new((position.into(), AtomicBool::new(false)))),
            remaining: count,
            notices,
            cancel: stopper.or(dataset.options().cancel.clone()),
            stopper,
            is_promised: false,
            needs_positions: false,
            meter: dataset.meter().clone(),
        }
    }

    /// Exactly how many batches are still to come, unless an error ends them early.
    ///
    /// It isn't known for packed or filtered batches without `steps`, whose number depends on the
    /// samples, nor for those of [`Samples::batches`](crate::Samples::batches).
    pub fn remaining(&self) -> Option<u64> {
        self.remaining
    }

    /// What a user should be told about these batches, such as that samples are repeated.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// What gives [`Self::checkpoint`] later.
    #[doc(hidden)]
    pub fn position(&self) -> Position {
        self.handed_out.position()
    }

    /// What tells [`Self::position`] without the batches.
    #[doc(hidden)]
    pub fn handed_out(&self) -> HandedOut {
        self.handed_out.clone()
    }

    /// Whether only a batch's own position tells how far the run has come, and no count of samples.
    #[doc(hidden)]
    pub fn needs_positions(&self) -> bool {
        self.needs_positions
    }

    pub(super) fn tell(&mut self, notice: String) {
        self.notices.push(notice);
    }

    /// The position after the batches that were handed out, whatever has been gathered ahead. It
    /// holds for a rank's only reader.
    pub fn checkpoint(&self) -> Checkpoint {
        self.position().checkpoint()
    }

    /// Keeps the lanes' places in a checkpoint that was [merged](Checkpoint::merge) from those of all
    /// ranks. A rank that lacks its own in a later one then makes them again only from there.
    pub fn keep_gathered(&self, merged: &Checkpoint) {
        self.position().keep_gathered(merged);
    }

    /// What stops the gathering from another thread. Dropping the iterator stops it too.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Whether `next` would return without waiting.
    #[doc(hidden)]
    pub fn is_ready(&mut self) -> bool {
        let pipeline = self.pipeline.as_mut().and_then(ForkLocal::get_mut);
        self.is_promised = pipeline
            .is_some_and(|pipeline| pipeline.queue.is_ready() && pipeline.due_upkeep().is_none());
        self.is_promised
    }

    /// Like `next`, but the batch counts as handed out only once the caller [says so](HandedOut::move_to).
    /// It may be empty, if all samples of an evaluation's batch were bad.
    #[doc(hidden)]
    pub fn receive(&mut self) -> Option<Result<Batch<A>>> {
        let batch = self.take_from_queue().transpose();
        if let Some(Ok(_)) = batch {
            self.remaining = self.remaining.map(|count| count.saturating_sub(1));
        } else {
            self.remaining = Some(0);
            self.stopper.stop();
            self.pipeline = None;
        }
        batch
    }

    fn take_from_queue(&mut self) -> Result<Option<Batch<A>>> {
        let Some(pipeline) = &mut self.pipeline else { return Ok(None) };
        let pipeline = pipeline.get_mut().ok_or_else(Error::forked_iterator)?;
        if self.handed_out.is_outdated() {
            return Err(invalid!(
                "the weights have changed, so these batches end here: ask for the rest anew"
            ));
        }
        if !std::mem::take(&mut self.is_promised)
            && let Some(upkeep) = pipeline.due_upkeep()
        {
            upkeep.run()?;
        }
        self.meter.set_batches_ready(pipeline.queue.begun());
        if !pipeline.queue.is_ready() {
            self.meter.time_wait_for_batch(|| pipeline.wait_for_batch(&self.cancel))?;
        }
        pipeline.queue.next(&self.cancel)?.transpose()
    }
}

impl<A> Iterator for Batches<A> {
    type Item = Result<Batch<A>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let batch = self.receive();
            let Some(Ok(own)) = &batch else { return batch };
            self.handed_out.move_to(own.position.clone());
            if own.size > 0 {
                return batch;
            }
        }
    }
}

impl<A> Drop for Batches<A> {
    fn drop(&mut self) {
        self.stopper.stop();
    }
}
