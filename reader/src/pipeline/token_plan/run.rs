//! The run that a plan is of: its lanes, the shapes of its rows, and which rows each step has.

use std::cmp::Reverse;
use std::sync::Arc;

use mds_transform::{Pack, RowShape};

use crate::Result;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::order::{Clock, EpochStart, Job, MixtureOrder};
use crate::pipeline::driver::Driver;
use crate::pipeline::epochs;
use crate::pipeline::fetch::Stopper;
use crate::pipeline::options::BatchOptions;
use crate::pipeline::source::Source;
use crate::state::{Lanes, Start};

pub(super) struct Run {
    pub source: Source,
    pub start: Start,
    pub lanes: Lanes,
    /// Its positions are rows.
    pub clock: Clock,
    /// Each stream's, with its defaults.
    pub packs: Vec<Pack>,
    /// All that its rows have had, from the longest to the shortest.
    pub shapes: Vec<RowShape>,
    pub mixture: Option<Arc<MixtureOrder>>,
    /// Without a mixture, the samples that each stream gives to an epoch.
    pub chosen: Vec<f64>,
    pub notices: Vec<String>,
    /// For each stream.
    counted: Vec<bool>,
    steps: Option<u64>,
}

/// What one of a stream's samples gives, on average.
#[derive(Clone, Copy)]
pub(super) struct Supply {
    pub tokens: f64,
    pub rows: f64,
}

impl Run {
    /// Begins the run as `batches` would, but aside, and without a count.
    pub fn foresee(
        dataset: &Dataset,
        job: &Job,
        driver: &Driver,
        options: &BatchOptions,
    ) -> Result<Self> {
        let Some(pack) = &options.pack else {
            return Err(invalid!("a plan is of the tokens in packed rows, so it needs `pack`"));
        };
        let steps = options.steps;
        let mut options = options.clone();
        options.steps = steps.or(job.has_mixture().then_some(u64::MAX));
        options.threads = options.threads.or(Some(mds_store::cores()));
        let next = if options.steps.is_some() { driver.reached()? } else { driver.next_pass()? };
        let source = Source::new((dataset, job, &next.start), &options, Stopper::default())?;
        let (mut source, start) = source.aside(&next.start)?;
        source.is_foreseen = true;
        let later = EpochStart { mixture: start.mixture.clone(), ..next.later.clone() };
        let (start, notice) = epochs::begin(&source, &start, &later)?;
        let mut lanes = start.lanes.clone().ok_or_else(|| invalid!("the run has no lanes"))?;

        let clock = if lanes.crosses_epochs {
            start.clock(&source.job)?
        } else {
            // The epoch is told from its beginning, as it would be with today's rows.
            lanes.shapes.clear();
            lanes.origin.1 = 0;
            Clock::new(job.global_batch_size())
        };
        let mut shapes = vec![pack.shape()];
        for shape in lanes.shapes.iter().filter_map(|(_, shape)| shape.0) {
            shapes.extend((!shapes.contains(&shape)).then_some(shape));
        }
        shapes.sort_by_key(|shape| Reverse(shape.length));
        let streams = 0..dataset.mix().shares().len();
        let pack_of = |stream| source.transformer.pack_of(stream).unwrap_or(pack).clone();
        let mixture = job.has_mixture().then(|| source.job.mixture_order_at(&start)).transpose()?;
        let mix = if job.has_mixture() { job.mix.clone() } else { job.mix_at(&start)? };
        let mut counted = vec![lanes.is_counted; streams.len()];
        for (stream, how) in start.members(streams.len()).into_iter().zip(&lanes.streams) {
            stream.into_iter().for_each(|stream| counted[stream] = how.is_counted);
        }
        let mut notices = Vec::from_iter(notice);
        let exclusions = &start.history.exclusions;
        if exclusions.version_at(lanes.origin.0, lanes.origin.1) < exclusions.latest() {
            notices.push("`exclude` has changed during the run, but its past is told with today's. So those streams' epochs and ends are off by what the difference gave".into());
        }
        if start.members(streams.len()).contains(&None) {
            notices.push("the run has had streams that it has dropped since. What they gave isn't among these figures".into());
        }
        Ok(Self {
            counted,
            packs: streams.map(pack_of).collect(),
            chosen: mix.shares().iter().map(|share| share.choose as f64).collect(),
            notices,
            source,
            start,
            lanes,
            shapes,
            mixture,
            steps,
            clock,
        })
    }

    pub fn name_of(&self, stream: usize) -> String {
        let named = self.source.dataset().cache().streams().nth(stream);
        named.and_then(|(own, _)| own.name.clone()).unwrap_or_else(|| stream.to_string())
    }

    pub fn samples_of(&self, stream: usize) -> f64 {
        self.source.dataset().mix().shares()[stream].samples as f64
    }

    pub fn is_counted(&self, stream: usize) -> bool {
        self.counted[stream]
    }

    /// Whether it is one epoch, and so has no `steps`.
    pub fn is_one_epoch(&self) -> bool {
        !self.lanes.crosses_epochs
    }

    /// The place of today's among the shapes.
    pub fn latest_shape(&self) -> usize {
        self.shape_at(u64::MAX).0
    }

    /// The place of a row's shape, and the row to which that holds.
    pub fn shape_at(&self, row: u64) -> (usize, u64) {
        let shape = self.lanes.shape_at(row).unwrap_or(self.packs[0].shape());
        let next = self.lanes.shapes.iter().map(|&(first, _)| first).find(|&first| first > row);
        (self.shapes.iter().position(|&own| own == shape).unwrap_or(0), next.unwrap_or(u64::MAX))
    }

    /// The steps that it is meant to have.
    pub fn steps_for(&self, supplies: &[Supply], notices: &mut Vec<String>) -> u64 {
        if let Some(steps) = self.steps {
            return steps;
        }
        let options = &self.source.options;
        let has_mixture = self.mixture.is_some();
        let samples =
            |stream| if has_mixture { self.samples_of(stream) } else { self.chosen[stream] };
        let rows = supplies.iter().enumerate().map(|(stream, own)| samples(stream) * own.rows);
        // Rounding mustn't make a whole number of rows one more.
        let rows = (rows.sum::<f64>() - 1e-6).ceil().max(1.0);
        let steps = rows / self.source.job.global_batch_size() as f64;
        if has_mixture {
            notices.push("a packed mixture needs `steps`. This plan is of as many tokens as all streams have".into());
        }
        options.epoch_steps.unwrap_or(if options.drop_last { steps } else { steps.ceil() } as u64)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.source.stopper.stop();
    }
}
