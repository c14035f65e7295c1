use std::sync::Arc;

use super::{Checkpoint, Job, Start};

/// How far a rank has come in one pass. It is cheap to clone, so every batch carries its own.
#[derive(Debug, Clone)]
pub(crate) struct Position {
    pass: Arc<(Job, Start)>,
    /// The rank's samples since the pass's start.
    pub taken: u64,
}

impl Position {
    pub fn new(job: &Job, start: &Start, taken: u64) -> Self {
        Self { pass: Arc::new((job.clone(), start.clone())), taken }
    }

    pub fn job(&self) -> &Job {
        &self.pass.0
    }

    pub fn start(&self) -> &Start {
        &self.pass.1
    }

    /// All ranks are taken to have had as many samples as this one.
    pub fn checkpoint(&self) -> Checkpoint {
        let consumed = self.job().consumed_by_all(self.start(), self.taken);
        self.job().checkpoint(self.start(), consumed)
    }
}
