//! One worker's pass over the data.

mod next_epoch;
mod paging;
mod reader;
mod stopper;

use std::sync::Arc;

use mds_store::Cancel;
use mds_store::fork::Process;

pub(crate) use self::paging::touch;
use self::reader::Reader;
pub use self::stopper::Stopper;
use crate::error::invalid;
use crate::order::memo::Context;
use crate::order::{Checkpoint, Job, Start, Worker};
use crate::stats::{Counter, Meter};
use crate::{Dataset, DatasetOptions, Error, Result, Sample};

/// A worker's samples for one epoch, in order. After an error there are no more.
pub struct Samples {
    pub(crate) job: Job,
    pub(crate) start: Start,
    pub(crate) options: DatasetOptions,
    pub(crate) meter: Arc<Meter>,
    pub(crate) stopper: Stopper,
    notices: Vec<String>,
    pub(crate) taken: u64,
    process: Process,
    reader: Option<Box<Reader>>,
}

impl Dataset {
    /// The samples that one worker of a rank reads, from `start` to the end of that epoch.
    ///
    /// [`Loader`](crate::Loader) is simpler, where a rank has only one reader.
    pub fn samples(&self, job: &Job, start: &Start, worker: Worker) -> Result<Samples> {
        self.samples_after(job, start, worker, 0)
    }

    /// Like [`Self::samples`], without the first `skipped`, which are neither fetched nor read.
    pub fn samples_after(
        &self,
        job: &Job,
        start: &Start,
        worker: Worker,
        skipped: u64,
    ) -> Result<Samples> {
        if !Arc::ptr_eq(&job.mix, &self.0.mix) {
            return Err(invalid!("the job was made for another data set"));
        }
        let mut notices = Vec::from_iter(job.check_start(start)?);
        let (meter, context) = (self.0.cache.meter.clone(), self.context(&self.0.options.cancel));
        meter.begin();
        let plan = meter.time(Counter::WaitOrder, || job.plan_with(start, context))?;
        notices.extend_from_slice(plan.notices());
        let stopper = Stopper::default();
        let cancel = stopper.or(self.0.options.cancel.clone());
        let options = DatasetOptions { cancel: cancel.clone(), ..self.0.options.clone() };
        let reader = Reader::start(self, job, start, plan, worker, skipped, cancel)?;
        let reader = Some(Box::new(reader));
        Ok(Samples {
            job: job.clone(),
            start: start.clone(),
            options,
            stopper,
            meter,
            notices,
            taken: skipped,
            process: Process::current(),
            reader,
        })
    }

    fn context<'a>(&'a self, cancel: &'a Cancel) -> Context<'a> {
        Context { memo: Some(&self.0.memo), cancel }
    }
}

impl Samples {
    /// What a user should be told about this epoch, such as that samples are repeated.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// How many samples have been handed out, or skipped.
    pub fn taken(&self) -> u64 {
        self.taken
    }

    /// The position after the samples taken so far, for a rank's only reader. All ranks are taken
    /// to have had as many.
    pub fn checkpoint(&self) -> Checkpoint {
        self.job.checkpoint(&self.start, self.job.consumed_by_all(&self.start, self.taken))
    }

    /// The next sample, if it can be had at once: with no lock, and no system call. Otherwise, and
    /// at the end, call `next`.
    #[inline]
    pub fn next_if_ready(&mut self) -> Option<Sample> {
        let sample = self.reader.as_mut().filter(|_| self.process.is_current())?.next_if_ready()?;
        self.taken += 1;
        Some(sample)
    }

    /// From now on samples are taken a batch at a time, perhaps for only some columns.
    pub(crate) fn serve_batches(&mut self, is_narrow: bool) {
        self.reader.iter_mut().for_each(|reader| reader.serve_batches(is_narrow));
    }

    #[cold]
    fn next_slowly(&mut self) -> Option<Result<Sample>> {
        let mut reader = self.reader.take()?;
        if !self.process.is_current() {
            std::mem::forget(reader);
            return Some(Err(Error::forked_iterator()));
        }
        let sample = reader.next().transpose()?;
        if sample.is_ok() {
            (self.reader, self.taken) = (Some(reader), self.taken + 1);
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

impl Drop for Samples {
    fn drop(&mut self) {
        // Its threads and their locks stayed with the parent.
        if !self.process.is_current() {
            std::mem::forget(self.reader.take());
        }
    }
}
