//! The samples of a rank's lanes, each of which reads at its own pace, through any number of epochs.
//!
//! Shards are fetched ahead of the fastest lane, and closed behind the slowest.

use std::collections::BTreeMap;

use mds_store::Cancel;

use super::fetch_mode::SAMPLES_AHEAD;
use super::next_epoch::NextEpoch;
use super::prefetch::Steps;
use super::reading::Reading;
use super::seeded::Seeded;
use super::supply::Supply;
use crate::Result;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::order::{Job, LanePlace, LaneShare, LaneWalk, Start, Worker};
use crate::stats::{Counter, Tally};

/// One of a lane's documents.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DocumentRef {
    pub epoch: u64,
    /// Among the lane's own in that epoch.
    pub number: u64,
}

pub(crate) struct LaneSamples {
    dataset: Dataset,
    /// See [`Job::of_lanes`].
    job: Job,
    start: Start,
    cancel: Cancel,
    /// The latest that each lane has asked for.
    reached: Vec<DocumentRef>,
    /// The epochs that some lane is in.
    epochs: BTreeMap<u64, OpenEpoch>,
    reads_since_survey: usize,
    tally: Option<Tally>,
}

struct OpenEpoch {
    walk: LaneWalk,
    supply: Supply,
    next_epoch: NextEpoch,
    steps: Steps,
}

impl LaneSamples {
    /// Starts fetching for lanes at `places`. Also gives the order's notices for the user.
    pub fn start(
        dataset: &Dataset,
        job: &Job,
        start: &Start,
        share: LaneShare,
        places: &[LanePlace],
        cancel: Cancel,
    ) -> Result<(Self, Vec<String>)> {
        let document_at =
            |place: &LanePlace| DocumentRef { epoch: place.epoch, number: place.document };
        let mut samples = Self {
            dataset: dataset.clone(),
            job: job.of_lanes(start, share),
            start: start.clone(),
            cancel,
            reached: places.iter().map(document_at).collect(),
            epochs: BTreeMap::new(),
            reads_since_survey: 0,
            tally: dataset.options().counts_samples.then(|| dataset.meter().tally()),
        };
        dataset.meter().begin();
        let first = places.iter().map(|place| place.epoch).min().unwrap_or(0);
        let (epoch, notices) = samples.open_epoch(first)?;
        samples.epochs.insert(first, epoch);
        Ok((samples, notices))
    }

    /// A document of the rank's lane with this index.
    pub fn read(&mut self, lane: usize, document: DocumentRef) -> Result<Seeded> {
        self.reached[lane] = document;
        self.reads_since_survey += 1;
        // So a survey costs one look at a lane for each read.
        if self.reads_since_survey >= self.reached.len() {
            self.survey()?;
        }
        let epoch = match self.epochs.get_mut(&document.epoch) {
            Some(epoch) => epoch,
            None => {
                let (opened, _) = self.open_epoch(document.epoch)?;
                self.epochs.entry(document.epoch).or_insert(opened)
            }
        };
        epoch.steps.fastest = epoch.steps.fastest.max(document.number);
        let context = self.dataset.order_context(&self.cancel);
        let due = epoch.walk.document(lane, document.number, epoch.steps.slowest, context)?;
        let due = due.ok_or_else(|| invalid!("a lane has no {document:?}"))?;

        let number = due.sample.shard();
        epoch.next_epoch.reach(epoch.steps.fastest);
        if epoch.supply.has_work_at(epoch.steps) || epoch.supply.get(number).is_none() {
            epoch.supply.catch_up(epoch.steps)?;
        }
        let OpenEpoch { walk, supply, steps, .. } = epoch;
        let sample = match supply.get(number) {
            Some(shard) => self.dataset.sample_in(shard.clone(), due.sample),
            None => {
                let coming = || {
                    let mut places = Vec::new();
                    for ahead in 0..(SAMPLES_AHEAD / self.reached.len()).max(1) as u64 {
                        for (lane, own) in self
                            .reached
                            .iter()
                            .enumerate()
                            .filter(|(_, own)| own.epoch == document.epoch)
                        {
                            places.extend(
                                walk.document(lane, own.number + ahead, steps.slowest, context)?
                                    .map(|due| due.sample),
                            );
                        }
                    }
                    Ok(places)
                };
                match supply.excerpt(due.sample, *steps, coming)? {
                    Some(sample) => sample,
                    None => self.dataset.sample_in(supply.open(number)?, due.sample),
                }
            }
        };
        if let Some(tally) = &mut self.tally {
            tally.count(sample.stored_len());
            if self.dataset.counts_streams() {
                tally.count_in_stream(self.dataset.inventory().stream_of(due.sample), 0.0);
            }
        }
        Ok(Seeded::new(sample, self.job.seed_of_run(&self.start), document.epoch, due.place))
    }

    /// Finds each epoch's slowest lane, and closes the epochs that all lanes have left.
    fn survey(&mut self) -> Result<()> {
        self.reads_since_survey = 0;
        let mut left = Vec::new();
        for (&number, epoch) in &mut self.epochs {
            match steps_in(number, &self.reached) {
                Some(steps) => epoch.steps = steps,
                None => left.push(number),
            }
        }
        for mut epoch in left.iter().filter_map(|number| self.epochs.remove(number)) {
            epoch.next_epoch.let_finish();
            epoch.supply.finish()?;
        }
        Ok(())
    }

    fn open_epoch(&self, number: u64) -> Result<(OpenEpoch, Vec<String>)> {
        let Self { dataset, job, cancel, .. } = self;
        let start = self.start.moved_to(number);
        let work_out_plan = || job.plan_with(&start, dataset.order_context(cancel));
        let plan = dataset.meter().time(Counter::WaitOrder, work_out_plan)?;
        let steps = steps_in(number, &self.reached).unwrap_or(Steps::at(0));
        let reading = Reading { dataset, job, start: &start, plan: &plan, worker: Worker::ONLY };
        let (supply, next_epoch) = reading.begin(&[steps.slowest, steps.fastest], cancel.clone());
        let notices = plan.notices().into();
        Ok((OpenEpoch { walk: LaneWalk::new(plan), supply, next_epoch, steps }, notices))
    }
}

/// The stretch of an epoch that lanes are still to read from, unless no lane is in it.
fn steps_in(epoch: u64, reached: &[DocumentRef]) -> Option<Steps> {
    let inside = || reached.iter().filter(|own| own.epoch == epoch).map(|own| own.number);
    let is_awaited = reached.iter().any(|own| own.epoch < epoch);
    Some(Steps { slowest: if is_awaited { 0 } else { inside().min()? }, fastest: inside().max()? })
}
