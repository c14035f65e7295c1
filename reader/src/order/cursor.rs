//! One worker's place in one pass, which is what torchdata's `StatefulDataLoader` saves.

use serde::{Deserialize, Serialize};

use super::lanes::UNREACHED;
use super::{Checkpoint, Job, OnMismatch, Progress, Start, Worker};
use crate::Result;
use crate::error::invalid;

const VERSION: u64 = 1;

/// Unlike a [`Checkpoint`], it holds only for the same cluster, batch size and workers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cursor {
    #[serde(rename = "mds_cursor")]
    version: u64,
    /// One sample after the pass's start, since the very start of an epoch has no fingerprint.
    after_one: Checkpoint,
    shape: String,
    /// The worker's samples since the pass's start.
    pub taken: u64,
    /// Whether those were all of them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
}

impl Cursor {
    /// At the beginning of a worker's pass from `start`.
    pub fn new(job: &Job, start: &Start, worker: Worker) -> Self {
        let after_one = job.checkpoint(start, 1);
        Self { version: VERSION, after_one, shape: shape_of(job, worker), taken: 0, ended: false }
    }

    /// Makes the next pass of `progress` the one that this is in. The worker then skips what it had
    /// [taken](Self::taken). Gives a notice for the user, if resuming costs anything.
    pub fn load_into(
        &self,
        progress: &mut Progress,
        job: &Job,
        worker: Worker,
        on_mismatch: OnMismatch,
    ) -> Result<Option<String>> {
        let Self { version, after_one, shape, ended, .. } = self;
        if *version != VERSION {
            return Err(invalid!(
                "this cursor is of version {version}, so it needs a later release"
            ));
        }
        let own_shape = shape_of(job, worker);
        if *shape != own_shape {
            return Err(invalid!(
                "the cursor was saved with {shape}, and can't go on with {own_shape}: only StreamingDataLoader's state moves between those"
            ));
        }
        if progress.is_loaded() && progress.next().before_skip.is_some() {
            return Err(invalid!(
                "steps can't be skipped from a state that has each worker's own place, as torchdata's has: use a StreamingDataLoader, or pass over the batches yourself"
            ));
        }
        if after_one.mixture.is_some() {
            return self.load_mixture_into(progress, job, worker, on_mismatch);
        }
        match progress.load_with(
            job,
            after_one,
            if *ended { OnMismatch::Raise } else { on_mismatch },
        ) {
            Ok(notice) => {
                progress.rewind_loaded(1);
                Ok(notice)
            }
            // A pass that has ended has no order to protect, and nothing is left of it.
            Err(_) if *ended => {
                let at_the_end = Checkpoint { sample_in_epoch: UNREACHED, ..after_one.clone() };
                progress.load_with(job, &at_the_end, on_mismatch)
            }
            Err(error) => Err(error),
        }
    }

    /// No worker knows how far the others had come, so none can tell a mixture's past from its future.
    fn load_mixture_into(
        &self,
        progress: &mut Progress,
        job: &Job,
        worker: Worker,
        on_mismatch: OnMismatch,
    ) -> Result<Option<String>> {
        let mut checkpoint = self.after_one.clone();
        let Some(saved) = &self.after_one.mixture else { return Ok(None) };
        checkpoint.sample_in_epoch = match self.ended {
            true => saved.length_of(checkpoint.epoch.max(0) as u64)?,
            false => checkpoint.sample_in_epoch.saturating_sub(1),
        };
        // The fastest worker may be a batch ahead of this one.
        let rounds = self.taken.saturating_add(job.batch_size());
        let consumed = rounds.saturating_mul(worker.count).saturating_mul(job.world().size());
        let reached = saved
            .start_of(checkpoint.epoch.max(0) as u64)?
            .saturating_add(checkpoint.sample_in_epoch)
            .saturating_add(consumed);
        if let Some(change) = progress
            .changes
            .iter()
            .find(|change| change.at() < reached && !saved.has(change) && !self.ended)
        {
            return Err(invalid!(
                "weights were set at {}, but the loaded state has come to about {reached}",
                change.at()
            ));
        }
        let mut loaded = progress.clone();
        let notice = loaded.load_with(job, &checkpoint, on_mismatch)?;
        if !self.ended
            && !loaded.next().history.as_ref().is_some_and(|history| history.is_same_order(saved))
        {
            return Err(invalid!(
                "the state has each worker's own place, so its mixture's streams, shuffle and schedule must stay as they were. Those can change with a plain StreamingDataLoader's state, or by `set_weights`"
            ));
        }
        *progress = loaded;
        Ok(notice)
    }
}

fn shape_of(job: &Job, worker: Worker) -> String {
    let world = job.world();
    format!(
        "{} x {} ranks, batches of {} and worker {} of {}",
        world.nodes,
        world.ranks_per_node,
        job.batch_size(),
        worker.index,
        worker.count
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::{Mix, OrderSettings, Weight, World};

    fn job_over(samples: u32) -> Job {
        let mix = Mix::new(&[(vec![samples], Weight::Natural)], None, 0).unwrap();
        Job::new(mix.into(), OrderSettings::default(), World::ALONE).unwrap()
    }

    fn load(cursor: &Cursor, job: &Job, worker: Worker) -> Result<Start> {
        let mut progress = Progress::default();
        cursor.load_into(&mut progress, job, worker, OnMismatch::Raise)?;
        Ok(progress.begin())
    }

    #[test]
    fn a_cursor_holds_for_its_own_worker_and_data() {
        let job = job_over(10);
        let cursor = Cursor::new(&job, &Start::of_epoch(3), Worker::ONLY);
        let start = load(&cursor, &job, Worker::ONLY).unwrap();
        assert_eq!((start.epoch(), job.batches(&start, false).unwrap()), (3, 10));
        assert!(load(&cursor, &job, Worker::new(0, 2).unwrap()).is_err());
        assert!(load(&cursor, &job_over(9), Worker::ONLY).is_err());
    }

    #[test]
    fn nothing_is_left_of_an_ended_pass_over_other_data() {
        let begun = Cursor::new(&job_over(10), &Start::of_epoch(3), Worker::ONLY);
        let job = job_over(9);
        let start = load(&Cursor { ended: true, taken: 10, ..begun }, &job, Worker::ONLY).unwrap();
        assert_eq!(job.batches(&start, false).unwrap(), 0);
    }
}
