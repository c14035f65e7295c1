//! What a run's steps held, or will hold.
//!
//! The history tells each step's size, cluster and position. Plain steps then follow from the order
//! alone. Those of lanes are made again by the same stages, for all ranks at once.

pub(super) mod rows;

use mds_store::Cancel;
use serde::Serialize;

use super::counted::{self, CountedSteps};
use super::driver::NextPass;
use super::epochs::{self, Epochs};
use super::fetch::{Seeded, Stopper};
use super::group::Members;
use super::lanes::{Content, LaneRow};
use super::options::BatchOptions;
use super::source::Source;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::order::{Due, EpochStart, Job, RankWalks, World};
use crate::state::{Lanes, Origin, Period, Skip, Start};
use crate::{Error, Result};

/// The samples of one step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GlobalBatch {
    /// The epoch. Lanes may be in several, and then this is the earliest.
    pub epoch: u64,
    /// For each rank, with replicas counted once, its samples' ids. In packed rows, each piece's.
    pub ids_by_rank: Vec<Vec<u64>>,
}

/// One time that a sample comes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Appearance {
    /// Counted from where the search began.
    pub step: u64,
    /// The epoch.
    pub epoch: u64,
    /// The rank, with replicas counted once.
    pub rank: u64,
}

/// A run's global batches, from one step on and through any epochs.
pub struct Replay {
    source: Source,
    /// How far the run has come, with all its history.
    reached: Start,
    later: EpochStart,
    /// The next step.
    step: u64,
    /// What gives it, and the step before which that ends.
    reading: Option<(Reading, u64)>,
}

enum Reading {
    /// With the step at which the pass begins.
    Plain(Box<RankWalks>, u64),
    /// One for all ranks' rows, or one for each rank's.
    Lanes(Vec<Epochs>, World),
    Counted(Box<CountedSteps>),
}

impl Dataset {
    /// A run's steps from `step` on. That counts from the beginning of `epoch`, or with 0 from the run's.
    ///
    /// With lanes, all rows before it are made again, and so their shards read: from the latest places
    /// of all lanes that the run has and that aren't later, or else from its beginning.
    #[doc(hidden)]
    pub fn look_up(
        &self,
        job: &Job,
        run: &NextPass,
        epoch: u64,
        step: u64,
        options: &BatchOptions,
    ) -> Result<Replay> {
        let mut start = run.start.clone();
        let mut options = options.with_streams_of(self, &start);
        let is_new = start.origin_before_skip() != Origin::Resumed && start.lanes.is_none();
        if options.has_lanes() && is_new && start.skip.is_none() {
            start = Start { history: Default::default(), ..start.moved_to(epoch) };
        }
        let has_steps = match &start.lanes {
            Some(lanes) => lanes.crosses_epochs || lanes.is_one_to_one,
            None if options.has_lanes() => {
                let source = Source::new((self, job, &start), &options, Stopper::default())?;
                !job.settings().is_evaluation() && is_meant_with_steps(&source, &start)?
            }
            None => start.history.has_steps,
        };
        options.steps = options.steps.or(has_steps.then_some(0)).map(|_| u64::MAX);
        options.drop_last |= start.history.periods.last().is_some_and(|last| last.kind.drop_last);
        options.threads = options.threads.or(Some(mds_store::cores()));
        let (source, start) =
            Source::new((self, job, &start), &options, Stopper::default())?.aside(&start)?;
        self.check_pass(job, &start)?;
        let later = EpochStart { mixture: start.mixture.clone(), ..run.later.clone() };
        let (reached, _) = epochs::begin(&source, &start, &later)?;
        let later = reached.handed_on_to(&later);

        let first = reached.history.periods.first().filter(|first| first.step == 0);
        let base = if epoch == 0 || first.is_some_and(|it| (it.epoch, it.position) == (epoch, 0)) {
            0
        } else {
            reached.history.step_at(epoch, 0).ok_or_else(|| {
            invalid!("it isn't known at which step epoch {epoch} begins: count steps from the run's start")
        })?
        };
        Ok(Replay { source, reached, later, step: base.saturating_add(step), reading: None })
    }
}

/// Whether arguments that have no `steps` are of a run with them, where no state tells.
fn is_meant_with_steps(source: &Source, start: &Start) -> Result<bool> {
    let options = &source.options;
    let lanes = options.pack.as_ref().and_then(|pack| pack.lanes).or(start.history.lanes);
    let lanes = lanes.unwrap_or(source.job.global_batch_size());
    let is_counted = |options| counted::is_wanted(source, options, start, lanes);
    if options.steps.is_some() || !is_counted(options)? {
        return Ok(true);
    }
    if start.history.plans.is_empty() && !is_counted(&options.clone().steps(1))? {
        return Err(invalid!(
            "this data's rows differ with `steps` and without: pass the run's `steps`, or `count=True` if it has none"
        ));
    }
    Ok(false)
}

impl Dataset {
    /// The steps in each of some epochs. Where they depend on the samples, those are counted.
    #[doc(hidden)]
    pub fn steps_in_epochs(
        &self,
        job: &Job,
        next: &NextPass,
        epochs: &[u64],
        options: &BatchOptions,
    ) -> Result<Vec<Option<u64>>> {
        let source = Source::new((self, job, &next.start), options, Stopper::default())?;
        let steps_in = |&epoch: &u64| {
            let (source, mut start) = source.aside(&next.start)?;
            if epoch != start.epoch {
                let order =
                    EpochStart { mixture: start.mixture.clone(), ..next.later.moved_to(epoch) };
                start = Start { order, ..start.moved_to(epoch) };
            }
            Ok(epochs::begin(&source, &start, &next.later)?.0.epoch_steps())
        };
        let steps = epochs.iter().map(steps_in).collect();
        source.stopper.stop();
        steps
    }
}

impl Replay {
    /// Each time that a sample comes, from the next step on and before an epoch. It needs no shard.
    #[doc(hidden)]
    pub fn appearances_of(mut self, id: u64, end_epoch: u64) -> Result<Vec<Appearance>> {
        let inventory = self.source.dataset().inventory();
        let sample = inventory.locate(id).ok_or_else(|| {
            Error::OutOfRange(format!("there is no sample {id} among {}", inventory.samples()))
        })?;
        if self.source.transformer.skips() || !self.reached.history.exclusions.is_empty() {
            return Err(invalid!(
                "this job skips or excludes samples, and others stand in for them, so give the steps to look in, as with --step 0..1000"
            ));
        }
        let (first_step, mut found) = (self.step, Vec::new());
        loop {
            let (Reading::Plain(mut walks, pass_step), end) = self.open()? else {
                return Err(invalid!(
                    "the rows of lanes have to be made again, so give the steps to look in, as with --step 0..1000"
                ));
            };
            let epoch = walks.start.epoch;
            if epoch >= end_epoch {
                break;
            }
            for (step, rank) in walks.appearances_of(sample, &self.source.cancel)? {
                let step = Some(pass_step + step).filter(|step| (self.step..end).contains(step));
                found.extend(step.map(|step| Appearance { step: step - first_step, epoch, rank }));
            }
            let has_later_period = self.reached.history.period_of(end)?.0.step == end;
            if !has_later_period
                && (epoch + 1 == end_epoch || walks.job.mixture_end(&walks.start)?.is_some())
            {
                break;
            }
            self.step = end;
        }
        found.sort_unstable();
        Ok(found)
    }

    fn open(&self) -> Result<(Reading, u64)> {
        let history = &self.reached.history;
        let (period, end) = history.period_of(self.step)?;
        if self.step < history.known_from {
            return Err(invalid!(
                "the run can be made again only from step {} on, where it went on in spite of a mismatch or from each worker's own place. Step {} needs an earlier state",
                history.known_from,
                self.step
            ));
        }
        match (period.kind.has_lanes, &self.reached.lanes) {
            (false, _) => self.open_plain(period, end),
            (true, Some(lanes)) if lanes.is_counted => {
                let steps = self.step - period.step;
                let own = CountedSteps::open(&self.source, &self.reached, lanes, period, steps)?;
                Ok((Reading::Counted(own.into()), end))
            }
            (true, Some(lanes)) => Ok((self.open_lanes(period, lanes)?, end)),
            (true, None) => Err(invalid!(
                "step {} was packed, bucketed or filtered: pass the arguments of its `batches`",
                self.step
            )),
        }
    }

    /// The epoch and the position from which a period reaches the next step, and the steps to there.
    /// Each version has periods of its own, but for one that is still to come.
    fn way_to_step(&self, period: Period) -> (u64, u64, u64) {
        let reached = (self.reached.step.unwrap_or(0), self.reached.epoch);
        match self.reached.history.step_at(reached.1 + 1, 0).filter(|&next| next <= self.step) {
            Some(next)
                if period.kind.epoch_steps.is_some() && period.step <= reached.0.min(next) =>
            {
                (reached.1 + 1, 0, self.step - next)
            }
            _ => (period.epoch, period.position, self.step - period.step),
        }
    }

    fn start_of(&self, epoch: u64) -> Result<EpochStart> {
        if epoch > self.reached.epoch {
            Ok(self.later.moved_to(epoch))
        } else {
            self.reached.epoch_start(&self.source.job, epoch)
        }
    }

    fn open_plain(&self, period: Period, end: u64) -> Result<(Reading, u64)> {
        let (epoch, sample_in_epoch, steps) = self.way_to_step(period);
        let job = period.job_of(&self.source.job.with_canonical_nodes_of(&self.reached), 0);
        let has_none_left =
            epoch == period.epoch && period.kind.epoch_steps.is_some_and(|[rest, _]| rest == 0);
        let from = if has_none_left {
            self.start_of(epoch + 1)?
        } else {
            EpochStart { sample_in_epoch, ..self.start_of(epoch)? }
        };
        let drop_last = period.kind.drop_last;
        let (start, step) =
            job.locate_step(&from, &self.start_of(from.epoch + 1)?, steps, drop_last)?;
        let first_step = self.step - step;
        let end = end.min(first_step + job.steps(&start, drop_last)?);
        Ok((
            Reading::Plain(RankWalks::new(job, start, &self.source.cancel)?.into(), first_step),
            end,
        ))
    }

    fn open_lanes(&self, period: Period, lanes: &Lanes) -> Result<Reading> {
        let (epoch, rows, steps) = self.way_to_step(period);
        // A run may have gone epoch by epoch before it had `steps`.
        let crosses_epochs = lanes.crosses_epochs && epoch == lanes.origin.0;
        let is_other_pass =
            if lanes.crosses_epochs { !crosses_epochs } else { epoch != self.reached.epoch };
        let mut lanes = Lanes { rows, crosses_epochs, ..lanes.clone() };
        let mut start = self.reached.clone();
        if is_other_pass {
            lanes = Lanes { own: Default::default(), gathered: None, ..lanes };
            start.order = self.start_of(epoch)?;
        }
        let last_row = rows.saturating_add(steps.saturating_mul(period.global_batch()));
        if start.history.known_from > 0
            && !lanes.has_plain_epochs()
            && lanes.latest_with(lanes.all(), last_row).is_none()
        {
            return Err(invalid!(
                "the run went on with other data or transforms at step {}, so its rows can't be made again from its beginning: load a state of all ranks that isn't later than step {}",
                start.history.known_from,
                self.step
            ));
        }
        let job = self.source.job.with_canonical_nodes_of(&start);
        let world = period.job_of(&job, 0).world();
        // Where lanes end unevenly, each rank fills its last batches in its own way.
        let jobs = if lanes.crosses_epochs || lanes.is_one_to_one {
            vec![job.on_cluster(World::ALONE, period.global_batch())]
        } else {
            (0..world.size()).map(|rank| period.job_of(&job, rank)).collect()
        };
        let skip = Skip { steps, epoch, sample_in_epoch: 0, origin: Origin::Resumed };
        let start = Start { lanes: Some(lanes), skip: Some(skip), step: Some(self.step), ..start };
        let open = |mut job: Job| {
            let options =
                BatchOptions { drop_last: period.kind.drop_last, ..self.source.options.clone() };
            job.ranks_on_node = 1;
            let source = Source { job, options, ranks: world.size(), ..self.source.clone() };
            Epochs::again(&source, &start, &self.start_of(start.epoch + 1)?)
        };
        Ok(Reading::Lanes(jobs.into_iter().map(open).collect::<Result<_>>()?, world))
    }

    /// Goes one step on, with what `read` makes of it.
    fn advance<R>(&mut self, read: impl FnOnce(&Self, &mut Reading) -> Result<R>) -> Result<R> {
        let (mut reading, end) = match self.reading.take().filter(|(_, end)| self.step < *end) {
            Some(reading) => reading,
            None => self.open()?,
        };
        let result = read(self, &mut reading)?;
        self.reading = Some((reading, end));
        self.step += 1;
        Ok(result)
    }

    /// With the exclusions of the next step, and that step's number in the pass that began at `first`.
    fn source_of_plain(&self, walks: &RankWalks, first: u64) -> (Source, u64) {
        let step = self.step - first;
        let position = walks.start.sample_in_epoch + step * walks.job.global_batch_size();
        let version = self.reached.history.exclusions.version_at(walks.start.epoch, position);
        (self.source.as_of(&self.reached, version, None), step)
    }

    fn read_ids(&self, reading: &mut Reading) -> Result<GlobalBatch> {
        fn of_rows<T>(
            (epoch, by_rank): (u64, Vec<Vec<T>>),
            ids: impl Fn(&T) -> Vec<u64>,
        ) -> GlobalBatch {
            let of_rank = |rows: &Vec<T>| rows.iter().flat_map(&ids).collect();
            GlobalBatch { epoch, ids_by_rank: by_rank.iter().map(of_rank).collect() }
        }
        Ok(match reading {
            Reading::Plain(walks, first) => {
                let (source, step) = self.source_of_plain(walks, *first);
                plain_step(&source, walks, step)?
            }
            Reading::Lanes(ranks, world) => {
                of_rows(rows_of_lanes(ranks, *world, self.step)?, |(_, row)| match &row.content {
                    Content::Sample { id, .. } => vec![*id],
                    Content::Packed(row) => row.ids().collect(),
                    Content::Group(_) | Content::Dropped => Vec::new(),
                })
            }
            Reading::Counted(steps) => of_rows(steps.next()?, |row| row.ids(steps.source())),
        })
    }
}

fn plain_step(source: &Source, walks: &mut RankWalks, step: u64) -> Result<GlobalBatch> {
    let by_rank = walks.at(step, &source.cancel)?;
    let RankWalks { job, start, .. } = walks;
    let (dataset, transformer) = (source.dataset(), &source.transformer);
    let held = |due: Due, _: &Cancel| -> Result<Option<u64>> {
        let id = dataset.inventory().id_of(due.sample);
        if !transformer.skips() {
            return Ok(Some(id));
        }
        let seeded = Seeded::new(dataset.get(id)?, job.seed_of_run(start), start.epoch, due.place);
        let row = transformer.row_or_stand_in(&seeded, None)?;
        Ok((row.loss.is_none() || !job.settings().leaves_out_bad()).then_some(row.id))
    };
    let threads = if transformer.skips() { source.threads } else { 1 };
    let of_rank = |dues| {
        Ok(mds_transform::side_by_side(dues, threads, &source.cancel, held)?
            .into_iter()
            .flatten()
            .collect())
    };
    Ok(GlobalBatch {
        epoch: start.epoch,
        ids_by_rank: by_rank.into_iter().map(of_rank).collect::<Result<_>>()?,
    })
}

/// Rows after their numbers among the global rows.
type Numbered = Vec<(u64, LaneRow)>;

/// The next step's earliest epoch, and each rank's rows.
fn rows_of_lanes(ranks: &mut [Epochs], world: World, step: u64) -> Result<(u64, Vec<Numbered>)> {
    let (mut epoch, mut by_rank) = (u64::MAX, vec![Vec::new(); world.size() as usize]);
    for epochs in ranks {
        let epoch_before = epochs.position().epoch();
        let Some(group) = epochs.next_group()? else { continue };
        epoch = epoch.min(epoch_before.max(group.position.start().epoch));
        let Members::Rows(rows) = group.members else { continue };
        let leaves_out_bad = group.position.job().settings().leaves_out_bad();
        for (number, row) in rows {
            match row.content {
                Content::Sample { is_padding: true, .. } if leaves_out_bad => {}
                Content::Dropped => {
                    return Err(invalid!(
                        "step {step}, or its bucket's window, has rows of a stream that has been dropped since: open the data set with it"
                    ));
                }
                _ => by_rank[world.rank_at(number) as usize].push((number, row)),
            }
        }
    }
    if epoch == u64::MAX {
        return Err(invalid!(
            "the epoch ends before step {step}. With `steps`, batches go on into the next"
        ));
    }
    Ok((epoch, by_rank))
}

impl Iterator for Replay {
    type Item = Result<GlobalBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.advance(Self::read_ids))
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.source.stopper.stop();
    }
}
