//! Starting the gathering threads: each takes a batch's members in turn, and collates them on its own.

use std::sync::Arc;

use mds_transform::ordered_map;

use super::batch::Batch;
use super::batches::{Batches, Pipeline};
use super::collate::Collator;
use super::group::{Group, Members};
use super::options::{BatchOptions, OnError};
use super::sink::Sink;
use super::sink::host::HostSink;
use super::transformer::Transformer;
use super::{epochs, lanes, threads};
use crate::Result;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::order::{Job, Position, Start, Worker};
use crate::pipeline::fetch::{Samples, Seeded, Stopper};

impl Samples {
    /// The samples that are left, in batches of the order's `batch_size`.
    ///
    /// For `steps`, `pack` and `bucket`, use [`Loader::batches`](crate::Loader::batches).
    pub fn batches(self, options: &BatchOptions) -> Result<Batches> {
        options.check()?;
        gather(Beginning::Samples(Box::new(self)), options, HostSink::of(options))
    }
}

impl Dataset {
    /// A rank's batches from `start` on: to that epoch's end, or for as many `steps` as are set.
    ///
    /// [`Loader::batches`](crate::Loader::batches) also keeps count of the epochs.
    #[doc(hidden)]
    pub fn batches(&self, job: &Job, start: &Start, options: &BatchOptions) -> Result<Batches> {
        options.check()?;
        gather(Beginning::Run(self, job, start), options, HostSink::of(options))
    }

    /// One batch of chosen samples, made on this thread. It is no step of a run, so its checkpoint
    /// is that of `start`, and a transform's draws follow from the sample's id.
    #[doc(hidden)]
    pub fn batch_of(
        &self,
        job: &Job,
        start: &Start,
        ids: &[u64],
        options: &BatchOptions,
    ) -> Result<Batch> {
        options.check()?;
        if ids.is_empty() || options.has_lanes() {
            return Err(invalid!(
                "a batch by ids needs at least one, and can't be packed or bucketed"
            ));
        }
        let seeded = |&id: &u64| Ok(Seeded::new(self.get(id)?, job.seed_of_run(start), 0, id));
        let members = Members::Samples(ids.iter().map(seeded).collect::<Result<_>>()?);
        let transformer = Arc::new(Transformer::new(self, options)?);
        let collator =
            Collator { options: options.clone(), transformer, sink: HostSink::of(options) };
        collator.collate(Group { members, position: Position::new(job, start, 0) })
    }
}

/// Where batches begin.
pub(super) enum Beginning<'a> {
    /// What is left of one worker's epoch.
    Samples(Box<Samples>),
    /// All of a rank's samples, from a start on.
    Run(&'a Dataset, &'a Job, &'a Start),
}

impl Beginning<'_> {
    pub fn dataset_and_job(&self) -> (&Dataset, &Job) {
        match self {
            Self::Samples(samples) => (samples.dataset(), samples.reached().job()),
            Self::Run(dataset, job, _) => (dataset, job),
        }
    }
}

pub(super) fn gather<S: Sink>(
    beginning: Beginning<'_>,
    options: &BatchOptions,
    sink: S,
) -> Result<Batches<S::Array>> {
    options.check()?;
    let (dataset, job) = beginning.dataset_and_job();
    if options.has_lanes() && job.settings().marks_padding() {
        return Err(invalid!("`evaluation=\"pad\"` can't be combined with `pack` or `bucket`"));
    }
    let has_stand_ins = options.on_error == OnError::Skip && options.pack.is_none();
    if has_stand_ins && job.settings().is_evaluation() && !job.settings().marks_padding() {
        return Err(invalid!(
            "with `on_error=\"skip\"`, another sample takes a bad one's place and would count twice: use `evaluation=\"pad\"`, which marks it"
        ));
    }
    let transformer = Arc::new(Transformer::new(dataset, options)?);
    let transforming =
        options.threads.unwrap_or_else(|| crate::launcher::share_of_cores(job.ranks_on_node));
    let copying = options.threads.unwrap_or(2);
    let is_narrow = transformer.columns.is_some();
    let stopper = match &beginning {
        Beginning::Samples(samples) => samples.stopper().clone(),
        Beginning::Run(..) => Stopper::default(),
    };
    let groups = match beginning {
        Beginning::Samples(_) if options.has_lanes() || options.steps.is_some() => {
            return Err(invalid!(
                "`steps`, `pack` and `bucket` are for all of a rank's samples, and not for one worker's epoch"
            ));
        }
        Beginning::Samples(samples) => epochs::groups(*samples, options, is_narrow)?,
        Beginning::Run(_, job, start) if options.has_lanes() => {
            let groups = lanes::groups(&transformer, job, start, options, transforming, &stopper);
            groups.inspect_err(|_| stopper.stop())?
        }
        Beginning::Run(dataset, job, start) => {
            let samples = dataset.samples_until(stopper.clone(), job, start, Worker::ONLY, 0)?;
            let mut groups = epochs::groups(samples, options, is_narrow)?;
            if options.steps.is_none() {
                groups.count = Some(job.batches(start, options.drop_last)?);
            }
            groups
        }
    };
    // With lanes, the transforms run on the lanes' threads, and these only collate.
    let gathering = match options.has_lanes() {
        true => copying.min(transforming),
        false if transformer.has_no_transforms() => copying,
        false => transforming,
    };
    let ahead = if transformer.has_no_transforms() {
        options.prefetch
    } else {
        options.prefetch.max(gathering)
    };
    let (workers, queue) = ordered_map(groups.each, ahead);
    let pipeline = Pipeline { queue, upkeep: sink.upkeep(), timeout: options.timeout };
    let batches = Batches::new(
        &transformer.dataset,
        pipeline,
        groups.position,
        groups.count,
        groups.notices,
        stopper,
    );

    let collator = Arc::new(Collator { options: options.clone(), transformer, sink });
    threads::spawn("mds-gather", gathering, workers, move || {
        let collator = collator.clone();
        let mut failure = collator.sink.prepare_thread().err();
        move |group| match failure.take() {
            Some(error) => Err(error),
            None => collator.collate(group?),
        }
    })?;
    Ok(batches)
}
