use std::sync::Arc;

use crate::error::invalid;
use crate::node::record::RankRecord;
use crate::order::{
    ByStream, Checkpoint, GlobalBatch, Job, OnMismatch, OrderSettings, Progress, Start,
    WeightChange, Worker, World,
};
use crate::{BatchOptions, Batches, Dataset, Replay, Result, Samples};

/// One rank's reader, which counts epochs and resumes from checkpoints.
#[derive(Debug)]
pub struct Loader {
    dataset: Dataset,
    job: Job,
    progress: Progress,
    /// For a mixture, where its readers learn of new weights.
    updates: Option<Arc<RankRecord>>,
    /// Whether a checkpoint alone chose the next pass, which is then skipped if it is empty.
    is_just_resumed: bool,
}

impl Loader {
    /// A loader at the start of epoch 0. [`World::detect`] finds the world from the launcher.
    pub fn new(dataset: Dataset, settings: OrderSettings, world: World) -> Result<Self> {
        let job = Job::new(dataset.mix().clone(), settings, world)?;
        let progress = Progress::default();
        let mut loader = Self { dataset, job, progress, updates: None, is_just_resumed: false };
        loader.renew_updates()?;
        Ok(loader)
    }

    /// Earlier iterators keep the old one, and so the weights that they had.
    fn renew_updates(&mut self) -> Result<()> {
        if self.job.has_mixture() {
            let updates = Arc::new(RankRecord::new(self.progress.clone())?);
            self.job = self.job.clone().steered_by(updates.clone());
            self.updates = Some(updates);
        }
        Ok(())
    }

    /// Changes a mixture's weights, also for iterators that are running. Every rank must make the same
    /// call, for a position that it has not yet read ahead to.
    pub fn set_weights(&self, weights: impl Into<ByStream>, at_sample: u64) -> Result<()> {
        let updates =
            self.updates.as_ref().ok_or_else(|| invalid!("the data set has no `mixture`"))?;
        updates.set_weights(&self.job, &weights.into(), at_sample)
    }

    /// Makes the next pass start so many global batches later.
    pub fn skip_steps(&mut self, steps: u64) -> Result<()> {
        self.progress.skip_steps(&self.job, steps)?;
        self.is_just_resumed &= steps == 0;
        Ok(())
    }

    /// A global batch of this run, counted from the beginning of `epoch`.
    pub fn samples_at(&self, step: u64, epoch: u64) -> Result<GlobalBatch> {
        self.job.samples_at(self.progress.base(), epoch, step, &self.dataset.options().cancel)
    }

    /// The same for packed or bucketed batches, from `step` on. All rows before them are made again.
    pub fn replay(&self, step: u64, epoch: u64, options: &BatchOptions) -> Result<Replay> {
        self.dataset.replay(&self.job, self.progress.base(), epoch, step, options)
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
        self.begin(
            &BatchOptions::default(),
            |dataset, job, start| dataset.samples(job, start, Worker::ONLY),
            Samples::notices,
        )
    }

    /// The next epoch's batches, or with `steps` those that are left of the run. For that, it goes
    /// by the checkpoint that was [loaded](Self::resume), and without one it begins a run.
    pub fn batches(&mut self, options: &BatchOptions) -> Result<Batches> {
        self.check(options)?;
        let open =
            |dataset: &Dataset, job: &Job, start: &Start| dataset.batches(job, start, options);
        self.begin(options, open, Batches::notices)
    }

    /// Like [`Self::batches`], with the arrays on a GPU. See [`gpu::open`](crate::gpu::open).
    #[cfg(feature = "cuda")]
    pub fn device_batches(
        &mut self,
        options: &BatchOptions,
        gpu: &std::sync::Arc<cudarc::driver::CudaContext>,
    ) -> Result<Batches<crate::gpu::DeviceArray>> {
        self.check(options)?;
        let open = |dataset: &Dataset, job: &Job, start: &Start| {
            dataset.device_batches(job, start, options, gpu)
        };
        self.begin(options, open, Batches::notices)
    }

    fn check(&self, options: &BatchOptions) -> Result<()> {
        options.steps.map_or(Ok(()), |_| self.progress.check_for_steps())
    }

    /// Opens the next pass. If that fails, it stays the next.
    fn begin<T>(
        &mut self,
        options: &BatchOptions,
        open: impl FnOnce(&Dataset, &Job, &Start) -> Result<T>,
        notices: fn(&T) -> &[String],
    ) -> Result<T> {
        let mut progress = self.progress.clone();
        let mut start = progress.begin();
        if self.is_just_resumed && self.is_at_an_end(&start, options)? {
            start = progress.begin();
        }
        let pass = open(&self.dataset, &self.job, &start)?;
        self.progress = progress;
        self.is_just_resumed = false;
        notices(&pass).iter().for_each(|notice| log::warn!("{notice}"));
        Ok(pass)
    }

    /// Whether no rank would get a batch from `start` on. All ranks come to the same answer.
    fn is_at_an_end(&self, start: &Start, options: &BatchOptions) -> Result<bool> {
        if options.steps.is_some() {
            // Such a pass goes on into the next epoch by itself.
            return Ok(false);
        }
        match &start.lanes {
            None => self.job.is_used_up(start, options.drop_last),
            // These are refused when the pass is opened.
            Some(_) if start.step.is_some() || !options.has_lanes() => Ok(false),
            // A rank can't tell whether the others' lanes have ended.
            Some(_) if options.pack.is_some() && self.job.world().size() > 1 => Ok(false),
            // Only packing tells whether the last documents would fill a batch.
            Some(_) if options.pack.is_some() && options.drop_last => {
                Ok(self.dataset.batches(&self.job, start, options)?.next().is_none())
            }
            Some(lanes) if options.pack.is_some() => Ok(lanes.have_ended(start.epoch())),
            Some(lanes) => {
                let ranks = self.job.world().size();
                let left = self.job.as_of(start)?.epoch_size().saturating_sub(lanes.rows);
                let fewest = if options.drop_last { self.job.batch_size() } else { 1 };
                Ok(left.div_ceil(ranks) < fewest)
            }
        }
    }

    /// Makes the next epoch `epoch`. A loaded checkpoint that has batches left still applies.
    pub fn set_epoch(&mut self, epoch: u64) {
        self.is_just_resumed = false;
        if let Some(notice) = self.progress.set_epoch(&self.job, epoch) {
            log::warn!("{notice}");
        }
    }

    /// Changes the weights from the next epoch on.
    pub fn reweigh(&mut self, change: WeightChange) {
        self.progress.reweigh(&self.job, change);
    }

    /// Makes the next epoch go on from a checkpoint of [`Samples::checkpoint`], or of Python's.
    /// For packed batches on another cluster, [merge](Checkpoint::merge) those of all ranks.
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
        let notice = self.progress.load_with(&self.job, checkpoint, on_mismatch)?;
        if let Some(notice) = notice {
            log::warn!("{notice}");
        }
        self.is_just_resumed = true;
        self.renew_updates()
    }
}
