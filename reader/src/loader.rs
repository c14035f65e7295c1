use crate::order::{Checkpoint, Job, OrderSettings, Progress, Worker, World};
use crate::{Dataset, Result, Samples};

/// One rank's reader, which counts epochs and resumes from checkpoints.
#[derive(Debug)]
pub struct Loader {
    dataset: Dataset,
    job: Job,
    progress: Progress,
}

impl Loader {
    /// A loader at the start of epoch 0. [`World::detect`] finds the world from the launcher.
    pub fn new(dataset: Dataset, settings: OrderSettings, world: World) -> Result<Self> {
        let job = Job::new(dataset.mix().clone(), settings, world)?;
        Ok(Self { dataset, job, progress: Progress::default() })
    }

    /// The data set, for reading samples by id.
    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    /// The rank's settings and place.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// The next epoch's samples, or what a checkpoint left of its own.
    pub fn next_epoch(&mut self) -> Result<Samples> {
        let mut progress = self.progress.clone();
        let samples = self.dataset.samples(&self.job, &progress.begin(), Worker::ONLY)?;
        self.progress = progress;
        samples.notices().iter().for_each(|notice| log::warn!("{notice}"));
        Ok(samples)
    }

    /// Makes the next epoch `epoch`. See [`Progress::set_epoch`].
    pub fn set_epoch(&mut self, epoch: u64) {
        self.progress.set_epoch(&self.job, epoch).iter().for_each(|notice| log::warn!("{notice}"));
    }

    /// Makes the next epoch go on from a checkpoint of [`Samples::checkpoint`], or of Python's.
    pub fn resume(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.progress.load(&self.job, checkpoint)
    }
}
