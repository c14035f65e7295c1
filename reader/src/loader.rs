use crate::error::invalid;
use crate::node::record::RankRecord;
use crate::order::{ByStream, Job, OnMismatch, OrderSettings, WeightChange, Worker, World};
use crate::pipeline::{Driver, GlobalBatch, NextPass};
use crate::show::ShowOptions;
use crate::state::{Checkpoint, Progress};
use crate::stream_options::StreamOptions;
use crate::{BatchOptions, Batches, Dataset, Measure, Replay, Result, Samples, TokenPlan};

/// One rank's reader, which counts epochs and resumes from checkpoints.
#[derive(Debug)]
pub struct Loader {
    dataset: Dataset,
    job: Job,
    driver: Driver,
    /// Whether a checkpoint alone chose the next pass, which is then skipped if it is empty.
    is_just_resumed: bool,
}

impl Loader {
    /// A loader at the start of epoch 0. [`World::detect`] finds the world from the launcher.
    pub fn new(dataset: Dataset, settings: OrderSettings, world: World) -> Result<Self> {
        let driver = Driver::new(RankRecord::new(Progress::default())?);
        let job =
            Job::new(dataset.mix().clone(), settings, world)?.steered_by(driver.record().clone());
        Ok(Self { dataset, job, driver, is_just_resumed: false })
    }

    /// Changes a mixture's weights, also for iterators that are running. Every rank must make the same
    /// call, for a position that it has not yet read ahead to.
    pub fn set_weights(&self, weights: impl Into<ByStream>, at_sample: u64) -> Result<()> {
        self.driver.record().set_weights(&self.job, &weights.into(), at_sample)
    }

    /// Makes the next pass start so many global batches later.
    pub fn skip_steps(&mut self, steps: u64) -> Result<()> {
        self.driver.skip_steps(&self.job, steps)?;
        self.is_just_resumed &= steps == 0;
        Ok(())
    }

    /// A global batch of this run, counted from the beginning of `epoch`.
    pub fn samples_at(&self, step: u64, epoch: u64) -> Result<GlobalBatch> {
        let batch = self.replay(step, epoch, &BatchOptions::default())?.next();
        batch.unwrap_or_else(|| Err(invalid!("the run has no step {step}")))
    }

    /// The same for batches with these options, from `step` on. Lanes make all rows before it again.
    pub fn replay(&self, step: u64, epoch: u64, options: &BatchOptions) -> Result<Replay> {
        self.dataset.look_up(&self.job, &self.driver.reached()?, epoch, step, options)
    }

    /// An HTML page of what a step of batches with these options holds. It is made as by [`Self::replay`].
    pub fn show_step(
        &self,
        step: u64,
        options: &BatchOptions,
        show: &ShowOptions,
    ) -> Result<String> {
        self.dataset.show_step(&self.job, &self.driver.reached()?, (0, step), options, show)
    }

    /// An HTML page of the samples with these ids, or else of some of each stream, with what the
    /// options' transforms make of them.
    pub fn show_samples(
        &self,
        ids: Option<Vec<u64>>,
        options: &BatchOptions,
        show: &ShowOptions,
    ) -> Result<String> {
        self.dataset.show_samples(&self.job, ids, options, show)
    }

    /// The steps in each of some epochs of batches with these options, which have no `steps`. Packed or
    /// filtered ones are counted for that. `None` where they aren't.
    pub fn steps_in_epochs(
        &self,
        epochs: &[u64],
        options: &BatchOptions,
    ) -> Result<Vec<Option<u64>>> {
        self.dataset.steps_in_epochs(&self.job, &self.driver.next_pass()?, epochs, options)
    }

    /// What a packed run with these options takes from each stream, and what it loses. It covers the
    /// whole run, with any part that came before a checkpoint.
    pub fn plan(&self, options: &BatchOptions, measure: Measure) -> Result<TokenPlan> {
        self.dataset.token_plan(&self.job, &self.driver, options, measure)
    }

    /// The data set, for reading samples by id.
    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    /// The rank's settings and place.
    #[doc(hidden)]
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// The next epoch's samples, or what a checkpoint left of its own.
    pub fn next_epoch(&mut self) -> Result<Samples> {
        if self.dataset.stream_options().iter().any(StreamOptions::is_set) {
            return Err(invalid!(
                "a stream has its own `filter`, `exclude` or `transforms`, which only `batches` applies"
            ));
        }
        self.pass_an_ended_epoch(&BatchOptions::default())?;
        let record = self.driver.record();
        let start = record.progress()?.begin(&self.job);
        // If this fails, the pass stays the next.
        let samples = self.dataset.samples(&self.job, &start, Worker::ONLY)?;
        record.change(|progress| progress.begin_as(start.clone()))?;
        self.driver.leave_batches();
        self.begun(samples.notices());
        Ok(samples)
    }

    /// The next epoch's batches, or with `steps` those that are left of the run. A run goes on from
    /// the checkpoint that was [loaded](Self::resume), or from the latest batch of an earlier call.
    pub fn batches(&mut self, options: &BatchOptions) -> Result<Batches> {
        self.open(options, |dataset, job, next| dataset.batches(job, next, options))
    }

    /// Like [`Self::batches`], with the arrays on a GPU. See [`gpu::open`](crate::gpu::open).
    #[cfg(feature = "cuda")]
    pub fn device_batches(
        &mut self,
        options: &BatchOptions,
        gpu: &std::sync::Arc<cudarc::driver::CudaContext>,
    ) -> Result<Batches<crate::gpu::DeviceArray>> {
        self.open(options, |dataset, job, next| dataset.device_batches(job, next, options, gpu))
    }

    fn open<A>(
        &mut self,
        options: &BatchOptions,
        open: impl FnOnce(&Dataset, &Job, &NextPass) -> Result<Batches<A>>,
    ) -> Result<Batches<A>> {
        self.pass_an_ended_epoch(options)?;
        let batches = self
            .driver
            .batches(&self.job, options, None, |next| open(&self.dataset, &self.job, next))?;
        self.begun(batches.notices());
        Ok(batches)
    }

    fn begun(&mut self, notices: &[String]) {
        self.is_just_resumed = false;
        notices.iter().for_each(|notice| log::warn!("{notice}"));
    }

    /// Goes on to the next epoch if a checkpoint has left no rank a batch of its own. All ranks come
    /// to the same answer.
    fn pass_an_ended_epoch(&mut self, options: &BatchOptions) -> Result<()> {
        // A pass with `steps` goes on into the next epoch by itself.
        if !self.is_just_resumed || options.steps.is_some() {
            return Ok(());
        }
        let (job, record) = (&self.job, self.driver.record());
        let start = record.progress()?.next().clone();
        let options = &options.with_streams_of(&self.dataset, &start);
        let has_ended = match &start.lanes {
            None => job.is_used_up(&start, options.drop_last)?,
            // These are refused when the pass is opened.
            Some(lanes) if lanes.crosses_epochs || !options.has_lanes() => false,
            Some(lanes) if lanes.is_one_to_one => {
                let left = job.rows_in_epoch(&start, lanes.count)?.saturating_sub(lanes.rows);
                left.div_ceil(job.world().size())
                    < if options.drop_last { job.batch_size() } else { 1 }
            }
            // A rank can't tell whether the others' lanes have ended.
            Some(_) if job.world().size() > 1 => false,
            // Only making the rows tells whether the last samples give a batch.
            Some(_) => self.dataset.batches(job, &start.clone().into(), options)?.next().is_none(),
        };
        if has_ended {
            record.change(|progress| progress.begin_as(start.clone()))?;
            self.is_just_resumed = false;
        }
        Ok(())
    }

    /// Makes the next epoch `epoch`. A loaded checkpoint that has batches left still applies.
    pub fn set_epoch(&mut self, epoch: u64) {
        self.is_just_resumed = false;
        if let Some(notice) = own(self.driver.set_epoch(&self.job, epoch)) {
            log::warn!("{notice}");
        }
    }

    /// Changes the weights from the next epoch on. Running batches with `steps` then end with an
    /// error, and the next call of [`Self::batches`] goes on where they stopped.
    pub fn reweigh(&mut self, change: WeightChange) {
        own(self.driver.reweigh(&self.job, change));
    }

    /// Makes the next epoch go on from a checkpoint of [`Samples::checkpoint`], or of Python's.
    /// With lanes, [merge](Checkpoint::merge) those of all ranks, or a rank makes its own again.
    ///
    /// After a checkpoint from an epoch's end, the next epoch comes. A loop that calls
    /// [`Self::set_epoch`] with the checkpoint's epoch first gets that one's empty rest.
    ///
    /// One of other data or settings is refused, unless [`OnMismatch::VARIABLE`] says otherwise.
    pub fn resume(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.resume_with(checkpoint, OnMismatch::from_environment()?.unwrap_or_default())
    }

    /// Like [`Self::resume`], whatever the environment says.
    pub fn resume_with(&mut self, checkpoint: &Checkpoint, on_mismatch: OnMismatch) -> Result<()> {
        // Earlier iterators keep the old record, and so the weights that they had.
        let driver = Driver::new(RankRecord::new(self.driver.record().progress()?)?);
        let job = self.job.clone().steered_by(driver.record().clone());
        if let Some(notice) = driver.load(&job, checkpoint, on_mismatch)? {
            log::warn!("{notice}");
        }
        (self.job, self.driver, self.is_just_resumed) = (job, driver, true);
        Ok(())
    }
}

/// A loader's record is memory that no other process writes to, so it fails only as allocating does.
fn own<T>(result: Result<T>) -> T {
    result.expect("the loader's own record can be read and written")
}
