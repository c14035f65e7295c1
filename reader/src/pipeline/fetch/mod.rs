//! The fetch stage: an order's places become samples, of shards that were fetched ahead.
//!
//! [`Samples`] is one worker's pass, [`LaneSamples`] serves lanes, and [`ListSamples`] a counted epoch.
//! All use the one [`reader`].

mod by_id;
mod cache_fit;
mod checking;
mod excerpts;
mod fetch_mode;
mod lanes;
mod list;
mod next_epoch;
mod paging;
mod prefetch;
mod read_ahead;
mod reader;
mod reading;
mod seeded;
mod stopper;
mod supply;

use mds_store::fork::ForkLocal;

pub(crate) use self::by_id::SamplesById;
pub(crate) use self::lanes::{Fetched, LaneSamples, SampleNumber};
pub(crate) use self::list::ListSamples;
pub(crate) use self::paging::{reads_parts, touch, touch_samples};
pub(crate) use self::prefetch::{due_by_rates, steps_ahead};
use self::reader::Reader;
use self::reading::Reading;
pub(crate) use self::seeded::Seeded;
pub use self::stopper::Stopper;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::order::{Due, EpochStart, Job, Plan, PlanTracks, Worker};
use crate::shard::Sample;
use crate::state::{Checkpoint, Origin, Position, Start};
use crate::stats::Counter;
use crate::{Error, Result};

/// A worker's samples for one epoch, in order. After an error there are no more.
pub struct Samples {
    dataset: Dataset,
    position: Position,
    stopper: Stopper,
    notices: Vec<String>,
    /// Gone after the end or an error.
    reader: ForkLocal<Box<Reader<PlanTracks>>>,
    has_told_of_fork: bool,
}

impl Dataset {
    /// The samples that one worker of a rank reads, from `start` to the end of that epoch.
    ///
    /// [`Loader`](crate::Loader) is simpler, where a rank has only one reader.
    #[doc(hidden)]
    pub fn samples(&self, job: &Job, start: &Start, worker: Worker) -> Result<Samples> {
        self.samples_after(job, start, worker, 0)
    }

    /// Like [`Self::samples`], without the first `skipped`, which are neither fetched nor read.
    #[doc(hidden)]
    pub fn samples_after(
        &self,
        job: &Job,
        start: &Start,
        worker: Worker,
        skipped: u64,
    ) -> Result<Samples> {
        self.samples_until(Stopper::default(), job, start, worker, skipped)
    }

    /// Refuses a job of another data set, and a start of another order. Gives notices for the user.
    pub(crate) fn check_pass(&self, job: &Job, start: &EpochStart) -> Result<Vec<String>> {
        if !std::ptr::eq(job.mix.inventory(), self.inventory()) {
            return Err(invalid!("the job was made for another data set"));
        }
        self.meter().set_ranks(job.world().size());
        Ok(Vec::from_iter(job.check_start(start)?))
    }

    pub(crate) fn samples_until(
        &self,
        stopper: Stopper,
        job: &Job,
        start: &Start,
        worker: Worker,
        skipped: u64,
    ) -> Result<Samples> {
        let mut notices = self.check_pass(job, start)?;
        start.check_plain()?;
        job.check_unpacked()?;
        self.check_cache_fit(job, start)?;
        let cancel = stopper.or(self.options().cancel.clone());
        self.meter().begin();
        let reading = Reading { dataset: self, job, start, worker };
        let plan = reading.plan(&cancel)?;
        notices.extend_from_slice(plan.notices());
        warn_of_gap(job, start, &plan);
        let work_out = || {
            PlanTracks::of_worker(job, plan.clone(), worker, skipped, self.order_context(&cancel))
        };
        let order = self.meter().time(Counter::WaitOrder, work_out)?;
        let reader = reading.of_plan(&plan, (order, 1), cancel);
        Ok(Samples {
            dataset: self.clone(),
            position: Position::new(job, start, skipped),
            stopper,
            notices,
            reader: ForkLocal::new(reader),
            has_told_of_fork: false,
        })
    }
}

/// A look at the first sample would otherwise pass over a whole epoch of a mixture, unseen.
fn warn_of_gap(job: &Job, start: &Start, plan: &Plan) {
    if let Some((origin, claimed)) = plan.origin().zip(job.claimed())
        && start.origin == Origin::Incremented
        && claimed < origin
    {
        log::warn!(
            "the mixture goes on at position {origin}, and leaves out the rest of the last iteration, which stopped before {claimed}. To go on where it stopped, load its state"
        );
    }
}

impl Samples {
    /// What a user should be told about this epoch, such as that samples are repeated.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// How many samples have been handed out, or skipped.
    pub fn taken(&self) -> u64 {
        self.position.taken
    }

    /// The position after the samples taken so far, for a rank's only reader. All ranks are taken
    /// to have had as many.
    pub fn checkpoint(&self) -> Checkpoint {
        self.position.checkpoint()
    }

    /// Whether the sample that was handed out last only fills up a batch. See
    /// [`Evaluation::Pad`](crate::order::Evaluation::Pad).
    pub fn is_latest_padding(&self) -> bool {
        self.reader.get().is_some_and(|reader| reader.latest_place == Due::PADDING)
    }

    pub(crate) fn reached(&self) -> &Position {
        &self.position
    }

    pub(crate) fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    pub(crate) fn stopper(&self) -> &Stopper {
        &self.stopper
    }

    /// The next sample, if it can be had at once: with no lock, and no system call. Otherwise, and
    /// at the end, call `next`.
    #[inline]
    #[doc(hidden)]
    pub fn next_if_ready(&mut self) -> Option<Sample> {
        let sample = self.reader.get_mut()?.next_if_ready(0)?;
        self.position.taken += 1;
        Some(sample)
    }

    /// Like `next`, with the sample's seed.
    pub(crate) fn next_seeded(&mut self) -> Result<Option<Seeded>> {
        let Some(sample) = self.next().transpose()? else { return Ok(None) };
        let start = self.position.start();
        let seed_of_run = self.position.job().seed_of_run(start);
        let reader = self.reader.get().ok_or_else(Error::forked_iterator)?;
        Ok(Some(reader.seeded(sample, seed_of_run, (start.epoch(), reader.latest_place))))
    }

    /// From now on samples are taken a batch at a time, perhaps for only some columns.
    pub(crate) fn serve_batches(&mut self, columns: Option<&[String]>) {
        if let Some(reader) = self.reader.get_mut() {
            reader.serve_batches(columns);
        }
    }

    #[cold]
    fn next_slowly(&mut self) -> Option<Result<Sample>> {
        if self.reader.is_inherited() && !std::mem::replace(&mut self.has_told_of_fork, true) {
            return Some(Err(Error::forked_iterator()));
        }
        // Taken out meanwhile, so that the end, an error and a panic all leave none.
        let mut reader = self.reader.take()?;
        let Some(sample) = reader.next(0).transpose() else {
            return reader.finish().err().map(Err);
        };
        if sample.is_ok() {
            self.reader = ForkLocal::new(reader);
            self.position.taken += 1;
        }
        Some(sample)
    }
}

impl Iterator for Samples {
    type Item = Result<Sample>;

    #[inline]
    fn next(&mut self) -> Option<Result<Sample>> {
        self.next_if_ready().map(Ok).or_else(|| self.next_slowly())
    }
}
