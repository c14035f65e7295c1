//! Starting the gathering threads: each takes a batch's members in turn, and collates them on its own.

use std::sync::Arc;

use mds_transform::ordered_map;

use super::batch::Batch;
use super::batches::{Batches, Pipeline};
use super::chunk::Pace;
use super::collate::Collator;
use super::driver::NextPass;
use super::epochs::Epochs;
use super::fetch::{Samples, Seeded, Stopper};
use super::group::{Group, Members};
use super::lanes::LaneRow;
use super::options::BatchOptions;
use super::sink::Sink;
use super::sink::host::HostSink;
use super::source::Source;
use super::threads;
use crate::Result;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::order::Job;
use crate::state::{Position, Start};

impl Samples {
    /// The samples that are left, in batches of the order's `batch_size`.
    ///
    /// For `steps` and all that needs lanes, use [`Loader::batches`](crate::Loader::batches).
    pub fn batches(self, options: &BatchOptions) -> Result<Batches> {
        gather(Beginning::Samples(Box::new(self)), options, HostSink::of(options))
    }
}

impl Dataset {
    /// A rank's batches: to the end of the pass's epoch, or for as many `steps` as are set.
    ///
    /// [`Loader::batches`](crate::Loader::batches) also keeps count of the epochs.
    #[doc(hidden)]
    pub fn batches(&self, job: &Job, next: &NextPass, options: &BatchOptions) -> Result<Batches> {
        gather(Beginning::Rank(self, job, next), options, HostSink::of(options))
    }

    /// Those of some ids that the streams' own options keep, and for which any condition holds.
    #[doc(hidden)]
    pub fn ids_where(&self, job: &Job, ids: Vec<u64>, filter: Option<String>) -> Result<Vec<u64>> {
        let source = Source::new(
            (self, job, &Start::default()),
            &BatchOptions { filter, ..Default::default() },
            Stopper::default(),
        )?;
        let kept = |id| Ok(source.transformer.is_kept(&self.get(id)?)?.then_some(id));
        ids.into_iter().filter_map(|id| kept(id).transpose()).collect()
    }

    /// One batch with all rows of some samples, made on this thread. `None` if they give none: nothing
    /// stands in for one that is skipped. It is no step of a run, so its checkpoint is that of `start`,
    /// and a transform's draws follow from the sample's id.
    #[doc(hidden)]
    pub fn batch_of(
        &self,
        job: &Job,
        start: &Start,
        ids: &[u64],
        options: &BatchOptions,
    ) -> Result<Option<Batch>> {
        if options.pack.is_some() || options.bucket.is_some() {
            return Err(invalid!("a batch by ids can't be packed or bucketed"));
        }
        let Source { transformer, options, .. } =
            Source::new((self, job, start), options, Stopper::default())?;
        let (transformer, options) = (transformer.without_stand_ins(), &options);
        let mut rows = Vec::new();
        for &id in ids {
            let outcome = transformer
                .outcome(&Seeded::new(self.get(id)?, job.seed_of_run(start), 0, id), None)?;
            transformer.count(id, outcome.loss)?;
            rows.extend(outcome.rows.into_iter().filter_map(LaneRow::of_item).map(|row| (0, row)));
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let (transformer, sink) = (transformer.into(), HostSink::of(options));
        let collator = Collator {
            options: options.clone(),
            transformer,
            sink,
            threads: 1,
            is_counted: true,
            pace: Pace::default(),
        };
        let position = Position::new(job, &Start { lanes: None, ..start.clone() }, 0);
        collator.collate(Group { members: Members::Rows(rows), position }).map(Some)
    }
}

/// Where batches begin.
pub(super) enum Beginning<'a> {
    /// What is left of one worker's epoch.
    Samples(Box<Samples>),
    /// All of a rank's samples.
    Rank(&'a Dataset, &'a Job, &'a NextPass),
}

impl Beginning<'_> {
    pub fn dataset_and_job(&self) -> (&Dataset, &Job) {
        match self {
            Self::Samples(samples) => (samples.dataset(), samples.reached().job()),
            Self::Rank(dataset, job, _) => (dataset, job),
        }
    }
}

pub(super) fn gather<S: Sink>(
    beginning: Beginning<'_>,
    options: &BatchOptions,
    sink: S,
) -> Result<Batches<S::Array>> {
    let (stopper, start) = match &beginning {
        Beginning::Samples(samples) => (samples.stopper().clone(), samples.reached().start()),
        Beginning::Rank(_, _, next) => (Stopper::default(), &next.start),
    };
    let (dataset, job) = beginning.dataset_and_job();
    let source = Source::new((dataset, job, start), options, stopper.clone())?;
    let options = &source.options;
    let leaves_some_out = source.transformer.skips() && job.settings().leaves_out_bad();
    let mut epochs = match beginning {
        Beginning::Samples(_) if options.has_lanes() || options.steps.is_some() => {
            return Err(invalid!(
                "`steps`, `pack`, `bucket`, `where` and generators are for all of a rank's samples, and not for one worker's epoch"
            ));
        }
        Beginning::Samples(samples) => Epochs::of_worker(&source, *samples),
        Beginning::Rank(_, _, next) => {
            Epochs::open(&source, &next.start, &next.later).inspect_err(|_| stopper.stop())?
        }
    };
    let (position, count) = (epochs.position().clone(), epochs.remaining());
    let notices = std::mem::take(&mut epochs.notices);
    let groups = std::iter::from_fn(move || epochs.next_group().transpose());
    let (workers, queue) = ordered_map(groups, options.prefetch);
    let pipeline = Pipeline { queue, upkeep: sink.upkeep(), timeout: options.timeout };
    let mut batches = Batches::new(source.dataset(), pipeline, position, count, notices, stopper);
    batches.needs_positions = options.needs_positions(leaves_some_out);

    let is_just_copied = source.transformer.has_no_transforms() && !options.has_lanes();
    let threads = if is_just_copied { options.threads.unwrap_or(2) } else { source.threads };
    // Each gathering thread works on one batch. It gets helpers if there are more threads than
    // `prefetch` allows batches.
    let (gathering, threads) = (threads.min(options.prefetch), threads.div_ceil(options.prefetch));
    let Source { transformer, options, .. } = source;
    let collator = Arc::new(Collator {
        options,
        transformer,
        sink,
        threads,
        is_counted: true,
        pace: Pace::default(),
    });
    for workers in std::iter::repeat_n(workers, gathering) {
        let collator = collator.clone();
        threads::start("mds-gather", move || {
            let mut failure = collator.sink.prepare_thread().err();
            workers.run(|group| match failure.take() {
                Some(error) => Err(error),
                None => collator.collate(group?),
            });
        })?;
    }
    Ok(batches)
}
