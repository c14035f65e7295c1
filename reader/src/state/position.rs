//! How far a rank has come in a pass.

use std::sync::{Arc, Mutex, PoisonError};

use super::{Checkpoint, Lanes, Snapshot, Start};
use crate::order::Job;

/// How far a rank has come. It is far cheaper than a [`Checkpoint`], so every batch carries one.
#[derive(Debug, Clone)]
pub struct Position {
    pass: Arc<Pass>,
    /// The rank's samples since the pass's start.
    pub(crate) taken: u64,
    /// The rank's batches since the pass's start.
    pub(crate) batches: u64,
    pub(crate) lanes: Option<Arc<Snapshot>>,
}

#[derive(Debug)]
struct Pass {
    job: Job,
    start: Start,
    /// The latest places of all lanes that were gathered during the pass.
    gathered: Mutex<Option<Arc<Snapshot>>>,
}

impl Position {
    pub(crate) fn new(job: &Job, start: &Start, taken: u64) -> Self {
        let pass = Pass { job: job.clone(), start: start.clone(), gathered: Mutex::default() };
        Self { pass: pass.into(), taken, batches: 0, lanes: None }
    }

    pub(crate) fn job(&self) -> &Job {
        &self.pass.job
    }

    /// Where its pass started.
    #[doc(hidden)]
    pub fn start(&self) -> &Start {
        &self.pass.start
    }

    /// The steps since the run's start.
    #[doc(hidden)]
    pub fn step(&self) -> u64 {
        self.start().step.unwrap_or(0) + self.batches
    }

    /// Where lanes cross epochs, the slowest one's.
    pub(crate) fn epoch(&self) -> u64 {
        let crosses_epochs = self.start().lanes.as_ref().is_some_and(|lanes| lanes.crosses_epochs);
        let places = self.lanes.iter().filter(|_| crosses_epochs).flat_map(|own| &own.places);
        places.map(|place| place.epoch).min().unwrap_or(0).max(self.start().epoch)
    }

    /// Keeps the places in a [merged](Checkpoint::merge) checkpoint of this pass. A rank that lacks
    /// its lanes in a later checkpoint then makes them again from there, and not from the beginning.
    pub fn keep_gathered(&self, merged: &Checkpoint) {
        if let Some(lanes) = merged.details.lanes.as_ref().filter(|_| !merged.lacks_lanes()) {
            *self.pass.gathered.lock().unwrap_or_else(PoisonError::into_inner) =
                Some(lanes.own.clone());
        }
    }

    /// The start of a pass that goes on from here with the same lanes.
    pub(crate) fn with_lanes(&self) -> Option<Start> {
        let (own, lanes) = self.lanes.clone().zip(self.start().lanes.clone())?;
        let gathered = self.pass.gathered.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let lanes = match gathered.filter(|gathered| gathered.rows <= own.rows) {
            Some(gathered) => Lanes { own: gathered, ..lanes },
            None => lanes,
        };
        let mut start = Start { lanes: Some(lanes.at(own)), ..self.start().clone() };
        start.step = Some(self.step());
        start.order.epoch = self.epoch();
        start.history.steps_so_far = start.step;
        Some(start)
    }

    /// Where reading goes on from here. All ranks are taken to have had as many batches as this one.
    pub fn checkpoint(&self) -> Checkpoint {
        let Pass { job, start, .. } = &*self.pass;
        if let Some(reached) = self.with_lanes() {
            return job.checkpoint(&reached, 0);
        }
        let mut checkpoint = job.checkpoint(start, job.consumed_by_all(start, self.taken));
        if start.history.has_steps {
            checkpoint.step = Some(self.step());
        }
        checkpoint
    }
}
