use std::sync::Arc;

use super::{Checkpoint, Job, Lanes, Start};

/// How far a rank has come. It is far cheaper than a [`Checkpoint`], so every batch carries one.
#[derive(Debug, Clone)]
pub struct Position {
    pass: Arc<(Job, Start)>,
    /// The rank's samples since the pass's start.
    pub(crate) taken: u64,
    /// The batches since the run's start, where they are counted.
    pub(crate) step: Option<u64>,
    pub(crate) lanes: Option<Arc<Lanes>>,
}

impl Position {
    pub(crate) fn new(job: &Job, start: &Start, taken: u64) -> Self {
        Self { pass: Arc::new((job.clone(), start.clone())), taken, step: None, lanes: None }
    }

    pub(crate) fn job(&self) -> &Job {
        &self.pass.0
    }

    pub(crate) fn start(&self) -> &Start {
        &self.pass.1
    }

    /// With `steps`, the slowest lane's.
    pub(crate) fn epoch(&self) -> u64 {
        let lanes = self.lanes.iter().filter(|_| self.step.is_some());
        let epochs = lanes.flat_map(|lanes| &lanes.places).map(|place| place.epoch);
        epochs.min().unwrap_or(self.start().epoch())
    }

    /// Where reading goes on from here. All ranks are taken to have had as many batches as this one.
    pub fn checkpoint(&self) -> Checkpoint {
        let (job, start) = &*self.pass;
        let Some(lanes) = &self.lanes else {
            let consumed = job.consumed_by_all(start, self.taken);
            return Checkpoint { step: self.step, ..job.checkpoint(start, consumed) };
        };
        let reached = Start { lanes: Some(Lanes::clone(lanes)), ..start.moved_to(self.epoch()) };
        Checkpoint { step: self.step, ..job.checkpoint_at(&reached, 0) }
    }
}
