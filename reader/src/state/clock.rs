//! A run's [`Clock`] follows from its history, and places a mixture's keys in steps and tokens.
//!
//! The keys are placed again whenever the clock may have changed: at a load, at a skip, and when a
//! pass begins, which is the first to know the rows' length.

use std::ops::Range;

use super::{Lanes, PassKind, Period, Start};
use crate::Result;
use crate::order::{Clock, EpochStart, Job, MixtureHistory, UNREACHED};

/// Turns a place in one of a run's epochs into a position on its clock.
struct Positions<'a> {
    /// A mixture that counts samples, and so runs on through its epochs.
    of_samples: Option<&'a MixtureHistory>,
    /// The global rows that a bucket reads at a time.
    window_rows: Option<u64>,
}

impl<'a> Positions<'a> {
    fn of(start: &Start, mixture: Option<&'a MixtureHistory>) -> Self {
        let bucketed = start.lanes.as_ref().filter(|lanes| lanes.window > 1);
        let window_rows = bucketed.map(|lanes| lanes.window * lanes.count);
        Self {
            of_samples: mixture
                .filter(|_| start.lanes.as_ref().is_none_or(Lanes::has_plain_epochs)),
            window_rows: window_rows.or(mixture.and_then(|mixture| mixture.window_rows)),
        }
    }

    fn of_epoch(&self, epoch: u64) -> Range<u64> {
        self.of_samples.map_or(0..UNREACHED, |mixture| mixture.positions_of(epoch))
    }

    fn at(&self, epoch: u64, place: u64) -> u64 {
        let positions = self.of_epoch(epoch);
        positions.start.saturating_add(place).min(positions.end)
    }

    /// The first position that hasn't been read, when the rows before a place are handed out.
    fn unread_at(&self, epoch: u64, place: u64, has_lanes: bool) -> u64 {
        let window = self.window_rows.filter(|_| has_lanes).unwrap_or(1);
        self.at(epoch, place.checked_next_multiple_of(window).unwrap_or(place))
    }

    /// The steps from a place to the end of its epoch, if there are epochs.
    fn steps_left(&self, epoch: u64, place: u64, size: u64, drop_last: bool) -> Option<u64> {
        let left = self.of_samples?.positions_of(epoch).end - self.at(epoch, place);
        Some(if drop_last { left / size } else { left.div_ceil(size) })
    }
}

impl Start {
    /// The steps and tokens at each position, in the run of a pass that has begun.
    ///
    /// Without a mixture, positions and tokens count from the epoch's start, unless lanes cross epochs.
    pub(crate) fn clock(&self, job: &Job) -> Result<Clock> {
        let mixture = job.has_mixture().then(|| job.mixture_at(self)).transpose()?;
        Ok(self.clock_in(&Positions::of(self, mixture.as_ref())))
    }

    fn clock_in(&self, positions: &Positions<'_>) -> Clock {
        let (own_epoch, _) = self.place();
        let is_counted = |it: &&Period| positions.of_samples.is_some() || it.epoch == own_epoch;
        let mut periods = self.history.periods.iter().filter(is_counted).peekable();
        // What lay before the history is taken to have had its first batches.
        let mut clock = Clock::new(periods.peek().map_or(1, |first| first.global_batch()));
        for period in periods {
            let Period { step, epoch, position: place, kind, .. } = *period;
            let size = period.global_batch();
            let unread = positions.unread_at(epoch, place, kind.has_lanes);
            clock.set_batch(positions.at(epoch, place), unread, step, size);
            // An epoch that began with another batch size may end with a short batch.
            if let Some(left) = positions.steps_left(epoch, place, size, kind.drop_last) {
                let end = positions.of_epoch(epoch).end;
                clock.set_batch(end, end, step.saturating_add(left), size);
            }
        }
        for &(row, shape) in self.lanes.iter().flat_map(|lanes| &lanes.shapes) {
            let length = shape.0.map_or(1, |shape| shape.length as u64);
            clock.set_length(row, positions.unread_at(own_epoch, row, true), length);
        }
        clock
    }

    /// Its epoch, and its first sample or row there, as a [`Period`] has them.
    fn place(&self) -> (u64, u64) {
        match &self.lanes {
            Some(lanes) if lanes.crosses_epochs => (lanes.origin.0, lanes.rows),
            Some(lanes) => (self.epoch, lanes.rows),
            None => (self.epoch, self.sample_in_epoch),
        }
    }

    /// The clock that the run would have, if a pass like its latest began here with a job's batches.
    fn clock_if_begun(&self, job: &Job, positions: &Positions<'_>) -> Clock {
        let (epoch, place) = self.place();
        let drop_last = self.history.periods.last().is_some_and(|last| last.kind.drop_last);
        let [rest, whole] = [place, 0]
            .map(|place| positions.steps_left(epoch, place, job.global_batch_size(), drop_last));
        let epoch_steps = rest.zip(whole).map(Into::into);
        let kind = PassKind { drop_last, has_lanes: self.lanes.is_some(), epoch_steps };
        let mut begun = self.clone();
        begun.begin(job, (epoch, place), kind, false);
        begun.clock_in(positions)
    }

    /// The clock of the run that saved this start and this history, had it gone on unchanged.
    pub(super) fn saved_clock(&self, job: &Job, saved: &MixtureHistory) -> Result<Clock> {
        if !job.needs_clock() {
            return Ok(Clock::default());
        }
        saved.check()?;
        let then = self.history.periods.last().map(|last| last.job_of(job, 0));
        Ok(self.clock_if_begun(then.as_ref().unwrap_or(job), &Positions::of(self, Some(saved))))
    }

    /// Places the mixture's keys by the job's batches, beyond all that had been read at `before`.
    ///
    /// That is this start before it was moved by a skip, or before its pass began.
    pub(crate) fn place_keys(&mut self, job: &Job, before: &Self) -> Result<()> {
        if !job.needs_clock() {
            return Ok(());
        }
        let mixture = job.mixture_at(self)?;
        let positions = Positions::of(self, Some(&mixture));
        let clock =
            if self.has_begun { self.clock(job)? } else { self.clock_if_begun(job, &positions) };
        let unread = match (&before.lanes, &self.lanes) {
            (Some(lanes), _) => positions.at(before.epoch, lanes.rows_read()),
            (None, Some(_)) if positions.of_samples.is_none() => 0,
            // Lanes make a skip in their own way.
            (None, Some(_)) => {
                let EpochStart { epoch, sample_in_epoch, .. } = before.before_skip();
                positions.at(epoch, sample_in_epoch)
            }
            (None, None) => positions.at(before.epoch, before.sample_in_epoch),
        };
        job.place_keys(&mut self.order, (&clock, positions.window_rows), unread)
    }

    /// What later epochs go by, with the keys where this pass has placed them.
    pub(crate) fn handed_on_to(&self, later: &EpochStart) -> EpochStart {
        let has_epochs = self.lanes.as_ref().is_none_or(Lanes::has_plain_epochs);
        let own = self.mixture.as_ref().filter(|_| has_epochs);
        EpochStart { mixture: own.or(later.mixture.as_ref()).cloned(), ..later.clone() }
    }
}
