//! The members of each step: those of one pass, or of as many epochs as `steps` needs.

use super::counted::CountedPass;
use super::fetch::Samples;
use super::group::{Group, Members, Pass};
use super::lanes::{self, LanePass};
use super::source::Source;
use crate::Result;
use crate::error::invalid;
use crate::order::{EpochStart, UNREACHED, Worker};
use crate::state::{History, Origin, Position, Start};

pub(super) struct Epochs {
    source: Source,
    /// What the epochs that haven't begun go by.
    later: EpochStart,
    pass: Box<dyn Pass>,
    /// What a user should be told.
    pub notices: Vec<String>,
}

impl Epochs {
    /// A rank's steps from `start` on.
    pub fn open(source: &Source, start: &Start, later: &EpochStart) -> Result<Self> {
        let mut notices = source.dataset().check_pass(&source.job, start)?;
        source.dataset().check_cache_fit(&source.job, start)?;
        let (start, notice) = begin(source, start, later)?;
        notices.extend(notice);
        if source.options.steps.is_some() {
            check_level(source, &start)?;
        }
        let later = start.handed_on_to(later);
        let pass = open_pass(source, start)?;
        notices.extend_from_slice(pass.notices());
        notices.dedup();
        let source = Source { has_noted_exclusions: true, ..source.clone() };
        Ok(Self { source, later, pass, notices })
    }

    /// Steps of lanes that a run has had, or will have. `start` is of its history, and has a skip to them.
    pub fn again(source: &Source, start: &Start, later: &EpochStart) -> Result<Self> {
        let mut start = start.clone();
        if let Some(mut lanes) = start.lanes.take() {
            lanes::skip(source, &mut start, &mut lanes, later)?;
            start.lanes = Some(lanes);
        }
        let pass = open_pass(source, start)?;
        let source = Source { has_noted_exclusions: true, ..source.clone() };
        Ok(Self { source, later: later.clone(), pass, notices: Vec::new() })
    }

    /// What is left of one worker's epoch.
    pub fn of_worker(source: &Source, samples: Samples) -> Self {
        let (later, notices) = (samples.reached().start().order.clone(), samples.notices().into());
        Self {
            source: source.clone(),
            later,
            pass: Box::new(PlainPass::new(source, samples, None)),
            notices,
        }
    }

    pub fn position(&self) -> &Position {
        self.pass.position()
    }

    /// How many groups are still to come, unless that depends on the samples.
    pub fn remaining(&self) -> Option<u64> {
        match self.source.options.steps {
            Some(all) => Some(all.saturating_sub(self.position().step())),
            None => self.pass.batches_left(),
        }
    }

    pub fn next_group(&mut self) -> Result<Option<Group>> {
        let group = self.gather()?;
        // A run may end in mid-epoch, and a trainer that knows its length never asks for its end.
        if group.is_none() || self.remaining() == Some(0) {
            self.source.dataset().cache().check_all_in_use(&self.source.cancel)?;
        }
        Ok(group)
    }

    fn gather(&mut self) -> Result<Option<Group>> {
        let steps = self.source.options.steps;
        while steps.is_none_or(|all| self.position().step() < all) {
            if let Some(members) = self.pass.next_members()? {
                return Ok(Some(Group { members, position: self.position().clone() }));
            }
            if steps.is_none() {
                break;
            }
            let ended = self.position();
            let next = Start {
                order: self.later.moved_to(ended.start().epoch.saturating_add(1)),
                origin: Origin::Resumed,
                step: Some(ended.step()),
                ..ended.start().moved_to(0)
            };
            let (next, _) = begin(&self.source, &next, &self.later)?;
            check_level(&self.source, &next)?;
            self.pass = open_pass(&self.source, next)?;
        }
        Ok(None)
    }
}

/// The start of a pass that the history has. Also gives a notice for the user.
pub(super) fn begin(
    source: &Source,
    start: &Start,
    later: &EpochStart,
) -> Result<(Start, Option<String>)> {
    let Source { job, options, .. } = source;
    if options.pack.is_none() {
        job.check_unpacked()?;
    }
    let mut start = start.clone();
    start.history.has_steps = options.steps.is_some();
    // `steps` count from a run's start, and only a state goes on with a run.
    if start.history.has_steps && !start.has_begun && start.origin_before_skip() != Origin::Resumed
    {
        start.history =
            History { has_steps: true, lanes: start.history.lanes, ..History::default() };
        start.step = Some(0);
    }
    start.history.date = source.transformer.date.or(start.history.date);
    let (mut start, notice) = if options.has_lanes() {
        lanes::begin(source, &start, later)?
    } else {
        start.check_plain()?;
        let at = (start.epoch, start.sample_in_epoch.min(UNREACHED));
        source.note_exclusions(&mut start, at);
        (start.begun_plainly(job, options.drop_last)?, None)
    };
    // So that a state from this epoch has the weights that were set for the next.
    if start.history.has_steps
        && !start.lanes.as_ref().is_some_and(|lanes| lanes.crosses_epochs)
        && let Some(mut version) = start.new_version(job, later)?
    {
        version.first_epoch = start.epoch + 1;
        start.add_version(version);
    }
    Ok((start, notice))
}

fn open_pass(source: &Source, mut start: Start) -> Result<Box<dyn Pass>> {
    match start.lanes.clone() {
        Some(lanes) if lanes.is_counted => {
            return Ok(Box::new(CountedPass::open(source, start, lanes)?));
        }
        Some(lanes) => return Ok(Box::new(LanePass::open(source, start, lanes)?)),
        None => start.skip = None,
    }
    let Source { job, options, stopper, .. } = source;
    let samples = source.dataset().samples_until(stopper.clone(), job, &start, Worker::ONLY, 0)?;
    Ok(Box::new(PlainPass::new(source, samples, Some(job.batches(&start, options.drop_last)?))))
}

/// Ranks that end an epoch at different steps would have no position in common.
fn check_level(source: &Source, start: &Start) -> Result<()> {
    let (job, drop_last) = (&source.job, source.options.drop_last);
    let whole_epoch = start.order.moved_to(start.epoch);
    let (is_even, batches) = match &start.lanes {
        Some(lanes) if lanes.crosses_epochs => return Ok(()),
        Some(lanes) => {
            let end = job.end_of_rows(&whole_epoch, lanes.count, 0, source.ranks)?;
            (end.is_multiple_of(source.ranks), job.batches_among(0..end, drop_last))
        }
        None => (
            job.is_even(start, drop_last)? && job.is_even(&whole_epoch, drop_last)?,
            job.batches(&whole_epoch, drop_last)?,
        ),
    };
    if !is_even {
        return Err(invalid!(
            "`steps` needs epochs that give all ranks equally many batches: leave out `evaluation` and `device_per_stream`, or pass `drop_last`"
        ));
    }
    if batches == 0 {
        return Err(invalid!("`steps` can't be reached, since an epoch has no whole batch"));
    }
    Ok(())
}

/// Samples in the order's own batches.
struct PlainPass {
    samples: Samples,
    drop_last: bool,
    /// The batches in all, unless the samples are one worker's.
    batches: Option<u64>,
    position: Position,
}

impl PlainPass {
    fn new(source: &Source, mut samples: Samples, batches: Option<u64>) -> Self {
        samples.serve_batches(source.transformer.columns.as_deref());
        Self {
            position: samples.reached().clone(),
            samples,
            drop_last: source.options.drop_last,
            batches,
        }
    }
}

impl Pass for PlainPass {
    fn next_members(&mut self) -> Result<Option<Members>> {
        let size = self.position.job().batch_size() as usize;
        // Only one thread at a time is here, so growing the list would hold up the others.
        let mut samples = Vec::with_capacity(size.min(1 << 16));
        while samples.len() < size
            && let Some(seeded) = self.samples.next_seeded()?
        {
            samples.push(seeded);
        }
        if samples.len() < if self.drop_last { size } else { 1 } {
            return Ok(None);
        }
        self.position.taken = self.samples.taken();
        self.position.batches += 1;
        Ok(Some(Members::Samples(samples)))
    }

    fn position(&self) -> &Position {
        &self.position
    }

    fn notices(&self) -> &[String] {
        self.samples.notices()
    }

    fn batches_left(&self) -> Option<u64> {
        self.batches.map(|all| all.saturating_sub(self.position.batches))
    }
}
