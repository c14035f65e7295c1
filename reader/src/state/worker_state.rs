//! One worker's place in one pass, which is what torchdata's `StatefulDataLoader` saves.

use serde::{Deserialize, Serialize};

use super::{Checkpoint, Progress, Start};
use crate::Result;
use crate::error::invalid;
use crate::order::{Job, OnMismatch, UNREACHED, Worker};

const VERSION: u64 = 1;

/// Unlike a [`Checkpoint`], it holds only for the same cluster, batch size and workers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerState {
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

impl WorkerState {
    /// At the beginning of a worker's pass from `start`.
    pub fn new(job: &Job, start: &Start, worker: Worker) -> Self {
        let mut after_one = job.checkpoint(start, 1);
        // That one sample is no step.
        after_one.step = None;
        Self { version: VERSION, after_one, shape: shape_of(job, worker), taken: 0, ended: false }
    }

    /// Makes the next pass of `progress` the one that this is in, but so many steps later as that was
    /// to skip. Gives a notice for the user, if resuming costs anything.
    pub fn load_into(
        &self,
        progress: &mut Progress,
        job: &Job,
        worker: Worker,
        on_mismatch: OnMismatch,
    ) -> Result<Option<String>> {
        let skip = progress.next().skip.filter(|_| progress.is_loaded());
        let notice = self.load_as_it_is(progress, job, worker, on_mismatch)?;
        if let Some(skip) = skip {
            let (moved, taken) = self.after_skip(job, progress.next(), worker, skip.steps)?;
            progress.skip_steps(job, moved)?;
            let steps_in = |samples: u64| samples.div_ceil(job.batch_size()) * worker.count;
            let start = progress.next_mut();
            start.skip.iter_mut().for_each(|own| own.steps = skip.steps);
            // The steps before the worker's place weren't those that the moved start gives.
            start.history.known_from = start.step.unwrap_or(0) + steps_in(self.taken);
            start.step = Some(start.history.known_from.saturating_sub(steps_in(taken)));
        }
        Ok(notice)
    }

    /// The samples that the worker passes over, in a pass that [`Self::load_into`] has led to.
    pub fn taken_in(&self, job: &Job, start: &Start, worker: Worker) -> Result<u64> {
        let Some(skip) = start.skip else { return Ok(self.taken) };
        let mut unskipped = Progress::default();
        self.load_as_it_is(&mut unskipped, job, worker, OnMismatch::Defer)?;
        Ok(self.after_skip(job, unskipped.next(), worker, skip.steps)?.1)
    }

    /// By how many steps a skip moves the pass's start, and what the worker has then taken.
    ///
    /// The loader asks its workers in turn, and none knows whose turn it is. So all keep their turns,
    /// and the start moves. That works unless the skip ends within a round of an epoch's end.
    fn after_skip(
        &self,
        job: &Job,
        start: &Start,
        worker: Worker,
        steps: u64,
    ) -> Result<(u64, u64)> {
        let (workers, size) = (worker.count, job.batch_size());
        let due = worker.index + self.taken.div_ceil(size) * workers + steps;
        let (pass, step) = job.locate_step(start, start, due, false)?;
        if pass.epoch == start.epoch {
            return Ok((steps, self.taken));
        }
        let steps_before_pass = due - step;
        let shift =
            (i128::from(steps) - i128::from(steps_before_pass)).rem_euclid(workers.into()) as u64;
        match step.checked_sub(worker.index + shift).filter(|_| step + 1 >= workers) {
            Some(ahead) => Ok((steps_before_pass + shift, ahead / workers * size)),
            None => Err(invalid!(
                "skipping {steps} steps ends too near the end of epoch {} for {workers} workers that each keep their own place: skip {} more",
                pass.epoch - 1,
                3 * workers
            )),
        }
    }

    fn load_as_it_is(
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
        if after_one.details.mixture.is_some() {
            return self.load_mixture_into(progress, job, worker, on_mismatch);
        }
        match progress.load_with(
            job,
            after_one,
            if *ended { OnMismatch::Raise } else { on_mismatch },
        ) {
            Ok(notice) => {
                // What its fingerprint told still holds.
                let start = &mut progress.next_mut().order;
                start.sample_in_epoch = start.sample_in_epoch.saturating_sub(1);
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
        let Some(saved) = &self.after_one.details.mixture else { return Ok(None) };
        checkpoint.sample_in_epoch = if self.ended {
            saved.length_of(checkpoint.epoch.max(0) as u64)?
        } else {
            checkpoint.sample_in_epoch.saturating_sub(1)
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
            && !loaded.next().mixture.as_ref().is_some_and(|history| history.is_same_order(saved))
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

    fn load(cursor: &WorkerState, job: &Job, worker: Worker) -> Result<Start> {
        let mut progress = Progress::default();
        cursor.load_into(&mut progress, job, worker, OnMismatch::Raise)?;
        Ok(progress.begin(job))
    }

    #[test]
    fn a_cursor_holds_for_its_own_worker_and_data() {
        let job = job_over(10);
        let cursor = WorkerState::new(&job, &Start::of_epoch(3), Worker::ONLY);
        let start = load(&cursor, &job, Worker::ONLY).unwrap();
        assert_eq!((start.epoch(), job.batches(&start, false).unwrap()), (3, 10));
        assert!(load(&cursor, &job, Worker::new(0, 2).unwrap()).is_err());
        assert!(load(&cursor, &job_over(9), Worker::ONLY).is_err());
    }

    #[test]
    fn nothing_is_left_of_an_ended_pass_over_other_data() {
        let begun = WorkerState::new(&job_over(10), &Start::of_epoch(3), Worker::ONLY);
        let job = job_over(9);
        let start =
            load(&WorkerState { ended: true, taken: 10, ..begun }, &job, Worker::ONLY).unwrap();
        assert_eq!(job.batches(&start, false).unwrap(), 0);
    }
}
