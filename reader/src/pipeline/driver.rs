//! The one driver of epochs, for Rust's `Loader` and for Python: where a rank's next pass starts.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::batches::{Batches, HandedOut};
use super::options::BatchOptions;
use crate::Result;
use crate::node::record::RankRecord;
use crate::order::{EpochStart, Job, OnMismatch, WeightChange};
use crate::state::{Checkpoint, Position, Progress, Start};

/// A rank's way through its passes.
///
/// The record has what the rank's workers must see too. Beside it, this follows the latest batches
/// whose position no count of samples tells: those with lanes or `steps`.
#[derive(Debug)]
pub struct Driver {
    record: Arc<RankRecord>,
    followed: Mutex<Followed>,
}

#[derive(Debug, Clone, Default)]
struct Followed {
    /// Gone once any other pass has begun.
    latest: Option<HandedOut>,
    /// The latest with `steps`. A look at the data in between doesn't end its run.
    run: Option<HandedOut>,
}

/// Where a pass of batches starts.
#[derive(Debug, Clone, Default)]
pub struct NextPass {
    pub(crate) start: Start,
    /// What the epochs that haven't begun go by.
    pub(crate) later: EpochStart,
}

impl NextPass {
    fn of(progress: &Progress, start: &Start) -> Self {
        Self { start: start.clone(), later: progress.newest().order.moved_to(0) }
    }

    /// The start itself.
    pub fn start(&self) -> &Start {
        &self.start
    }
}

impl From<Start> for NextPass {
    fn from(start: Start) -> Self {
        Self { later: start.order.moved_to(0), start }
    }
}

impl Driver {
    /// One that goes on from a record's progress.
    pub fn new(record: RankRecord) -> Self {
        Self { record: record.into(), followed: Mutex::default() }
    }

    /// What the rank shares with its workers.
    pub fn record(&self) -> &Arc<RankRecord> {
        &self.record
    }

    fn followed(&self) -> MutexGuard<'_, Followed> {
        self.followed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens the next pass of batches. If that fails, it stays the next.
    ///
    /// With `steps`, it goes on where the latest such pass stopped. A worker passes the start that it
    /// has [joined](RankRecord::join).
    pub fn batches<A>(
        &self,
        job: &Job,
        options: &BatchOptions,
        joined: Option<Start>,
        open: impl FnOnce(&NextPass) -> Result<Batches<A>>,
    ) -> Result<Batches<A>> {
        let is_run = options.steps.is_some() && !job.settings().is_evaluation();
        let Followed { latest, run } = self.followed().clone();
        let run = run.filter(|_| is_run);
        let mut next = match (&joined, &run) {
            (Some(_), Some(run)) => job.resume_point(&run.position().checkpoint())?.into(),
            (Some(start), None) => Start { has_begun: false, ..start.clone() }.into(),
            (None, _) => {
                run.iter().try_for_each(|_| self.go_back_to_run(job))?;
                let progress = self.record.progress()?;
                NextPass::of(&progress, progress.next())
            }
        };
        if let Some(latest) = latest.filter(|_| next.start.step.is_none()) {
            next.start.history.steps_so_far = Some(latest.position().step());
        }
        let mut batches = open(&next)?;
        if joined.is_none() {
            self.record.change(|progress| progress.begin_as(batches.position().start().clone()))?;
        }
        if let Some(steps) =
            options.steps.filter(|_| run.is_some() && batches.remaining() == Some(0))
        {
            batches
                .tell(format!("the run has had all its {steps} steps. `set_epoch` begins another"));
        }
        let mut followed = self.followed();
        followed.latest = batches.needs_positions().then(|| batches.handed_out());
        if is_run {
            followed.run = followed.latest.clone();
        }
        Ok(batches)
    }

    /// Notes that a pass without batches is about to begin.
    pub fn leave_batches(&self) {
        self.followed().latest = None;
    }

    /// Notes that the next pass goes on from a state, and not from any batches.
    pub fn leave_run(&self) {
        *self.followed() = Followed::default();
    }

    /// Makes the next pass go on where the run with `steps` has stopped, if there is one.
    fn go_back_to_run(&self, job: &Job) -> Result<()> {
        let Some(run) = self.followed().run.clone() else { return Ok(()) };
        self.load(job, &run.position().checkpoint(), OnMismatch::Defer).map(drop)
    }

    /// Makes the next pass go on from a checkpoint. Gives a notice for the user.
    pub fn load(
        &self,
        job: &Job,
        checkpoint: &Checkpoint,
        on_mismatch: OnMismatch,
    ) -> Result<Option<String>> {
        let notice = self.record.load(job, checkpoint, on_mismatch)?;
        self.leave_run();
        Ok(notice)
    }

    /// See [`Progress::set_epoch`]. This ends a run with `steps`.
    pub fn set_epoch(&self, job: &Job, epoch: u64) -> Result<Option<String>> {
        let ended = std::mem::take(&mut *self.followed()).latest;
        self.record.change(|progress| {
            ended.iter().for_each(|ended| progress.note_steps(ended.position().step()));
            progress.set_epoch(job, epoch)
        })
    }

    /// Makes the next pass start so many global batches later.
    pub fn skip_steps(&self, job: &Job, steps: u64) -> Result<()> {
        self.go_back_to_run(job)?;
        self.leave_batches();
        self.record.change(|progress| progress.skip_steps(job, steps))?
    }

    /// Changes the weights from the first epoch that hasn't begun. Batches with `steps` may have been
    /// gathered into that one, so they are [outdated](HandedOut::is_outdated).
    pub fn reweigh(&self, job: &Job, change: WeightChange) -> Result<()> {
        let run = self.followed().run.clone();
        self.go_back_to_run(job)?;
        run.iter().for_each(HandedOut::outdate);
        self.record.change(|progress| progress.reweigh(job, change))
    }

    /// The position after the latest batch, if only that batch can tell it.
    pub fn checkpoint_of_batches(&self) -> Option<Checkpoint> {
        self.followed().latest.clone().map(|latest| latest.position().checkpoint())
    }

    /// Where the next pass without `steps` would start.
    pub fn next_pass(&self) -> Result<NextPass> {
        let progress = self.record.progress()?;
        Ok(NextPass::of(&progress, progress.next()))
    }

    /// How far the run has come, with its history, for looking up its steps.
    pub fn reached(&self) -> Result<NextPass> {
        let Followed { latest, run } = self.followed().clone();
        if let Some(batches) = latest.or(run) {
            return self.reached_at(&batches.position());
        }
        let progress = self.record.progress()?;
        Ok(NextPass::of(&progress, progress.base()))
    }

    /// The same as of some batches' position, whatever has been read since.
    pub fn reached_at(&self, at: &Position) -> Result<NextPass> {
        let start = at.with_lanes().unwrap_or_else(|| at.start().clone());
        Ok(NextPass::of(&self.record.progress()?, &start))
    }
}
