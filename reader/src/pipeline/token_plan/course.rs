//! Following the streams through a run's rows, from one change of weights, caps or shape to the next.

use super::Stretch;
use super::overlap::shortfall;
use super::run::{Run, Supply};
use crate::order::UNREACHED;

/// Stretches that are shorter than this part of the run are joined.
const SHORTEST: u64 = 400;

pub(super) struct Course {
    pub streams: Vec<Given>,
    pub stretches: Vec<Stretch>,
    /// The tokens that the rows have room for.
    pub room: f64,
    /// A stream that has a weight, and nothing to fill a row with.
    pub without_tokens: Option<usize>,
    /// The row at which no stream is left.
    end: Option<u64>,
    /// How much of an uncounted stream's quota a lane's short documents leave it.
    part_of_quotas: f64,
}

/// What one stream has given.
#[derive(Clone, Default)]
pub(super) struct Given {
    /// In rows of each shape.
    pub samples: Vec<f64>,
    pub epochs: f64,
    /// The rows in which these happen.
    pub first_epoch_ends: Option<u64>,
    pub runs_out: Option<u64>,
}

/// How a stream is read, from some row on.
#[derive(Clone, Copy, Default)]
struct Pace {
    samples_per_row: f64,
    /// The most samples that it may give in all.
    quota: Option<f64>,
    first_epoch: f64,
}

/// The steps after which `max_epochs` ends the run. It may be any number from `wanted` on if it doesn't.
pub(super) fn last_step(run: &Run, supplies: &[Vec<Supply>], spreads: &[f64], wanted: u64) -> u64 {
    // The first lane that runs out ends the run, and does so earlier than the mean one.
    let beyond = run.clock.start_of(wanted).saturating_mul(4).min(UNREACHED);
    let mean = Course::to(run, supplies, beyond);
    if mean.end.is_none() || mean.without_tokens.is_some() {
        return wanted;
    }
    let (mut all, mut squares) = (0.0, 0.0);
    for (stream, own) in mean.streams.iter().enumerate() {
        if own.runs_out.is_some() && !run.is_counted(stream) {
            let rows = own.in_all() * supplies[run.latest_shape()][stream].rows;
            all += rows;
            squares += (rows * shortfall(spreads[stream], own.in_all(), run.lanes.count)).powi(2);
        }
    }
    let first = Course::of_lane(run, supplies, beyond, 1.0 - squares.sqrt() / all.max(1.0));
    first.end.map_or(wanted, |end| run.clock.step_at(end))
}

impl Course {
    /// The run before one of its rows. `supplies` has each shape's.
    pub fn to(run: &Run, supplies: &[Vec<Supply>], last_row: u64) -> Self {
        Self::of_lane(run, supplies, last_row, 1.0)
    }

    fn of_lane(run: &Run, supplies: &[Vec<Supply>], last_row: u64, part_of_quotas: f64) -> Self {
        let given = Given { samples: vec![0.0; run.shapes.len()], ..Given::default() };
        let mut own = Self {
            streams: vec![given; run.packs.len()],
            stretches: Vec::new(),
            room: 0.0,
            without_tokens: None,
            end: None,
            part_of_quotas,
        };
        let (mut row, mut stretch_began) = (run.lanes.origin.1, None);
        while row < last_row {
            let (shape, shape_ends) = run.shape_at(row);
            let (paces, paces_end) = own.paces_at(run, &supplies[shape], row);
            let until_caps = paces.iter().zip(&own.streams).filter_map(|(pace, given)| {
                let left = pace.quota.filter(|_| pace.samples_per_row > 0.0)? - given.in_all();
                Some(rows_for(left, pace.samples_per_row))
            });
            let rows = until_caps.fold(last_row.min(shape_ends).min(paces_end) - row, u64::min);
            if stretch_began.is_none_or(|began| row - began + rows > last_row / SHORTEST) {
                let zeros = vec![0.0; paces.len()];
                own.stretches.push(Stretch { end: 0.0, samples: zeros.clone(), tokens: zeros });
                stretch_began = Some(row);
            }
            let last = own.stretches.len() - 1;
            let stretch = &mut own.stretches[last];
            for (stream, (pace, given)) in paces.iter().zip(&mut own.streams).enumerate() {
                let samples = given.read(pace, shape, row, rows);
                stretch.samples[stream] += samples;
                stretch.tokens[stream] += samples * supplies[shape][stream].tokens;
            }
            row += rows;
            stretch.end = run.clock.steps_before(row);
            own.room += rows as f64 * run.shapes[shape].length as f64;
        }
        own.count_epochs(run);
        own
    }

    pub fn tokens(&self) -> f64 {
        self.stretches.iter().flat_map(|own| &own.tokens).sum()
    }

    /// Each stream's from a row on, and the row to which they hold unless a stream runs out.
    fn paces_at(&mut self, run: &Run, supplies: &[Supply], row: u64) -> (Vec<Pace>, u64) {
        let mut paces = vec![Pace::default(); supplies.len()];
        let Some(order) = &run.mixture else {
            let rows: f64 =
                run.chosen.iter().zip(supplies).map(|(chosen, own)| chosen * own.rows).sum();
            self.without_tokens = (rows == 0.0).then_some(0);
            for (stream, pace) in paces.iter_mut().enumerate().filter(|_| rows > 0.0) {
                let quota = run.is_one_epoch().then_some(run.chosen[stream]);
                let has_more = quota.is_none_or(|most| self.streams[stream].in_all() < most);
                let samples_per_row = f64::from(has_more) * run.chosen[stream] / rows;
                *pace = Pace { samples_per_row, quota, first_epoch: run.samples_of(stream) };
            }
            return (paces, u64::MAX);
        };
        let (shares, end) = order.shares_at(row);
        // The shares of all that get rows, and of the uncounted streams among them that have run out.
        let (mut all, mut freed) = (0.0, 0.0);
        let mut open = Vec::new();
        for (member, share) in shares.into_iter().enumerate().filter(|own| own.1 > 0) {
            let (share, quota) = (share as f64, order.quota_at(member, row));
            if quota == Some(0) {
                continue;
            }
            let Some((stream, first_epoch)) = order.stream_of_member(member) else {
                // It had its rows until it was dropped.
                all += share;
                continue;
            };
            let part = if run.is_counted(stream) { 1.0 } else { self.part_of_quotas };
            let quota = quota.map(|most| part * most as f64);
            if quota.is_some_and(|most| self.streams[stream].in_all() >= most) {
                freed += if run.is_counted(stream) { 0.0 } else { share };
            } else if supplies[stream].rows == 0.0 {
                self.without_tokens = Some(stream);
            } else {
                paces[stream] =
                    Pace { samples_per_row: 0.0, quota, first_epoch: first_epoch as f64 };
                open.push((stream, share));
                all += share;
            }
        }
        // Freed rows go to the other uncounted streams, or else to counted ones without a cap.
        let has_uncounted = open.iter().any(|own| !run.is_counted(own.0));
        let is_heir = Vec::from_iter(open.iter().map(|&(stream, _)| {
            if has_uncounted { !run.is_counted(stream) } else { paces[stream].quota.is_none() }
        }));
        let heirs: f64 = open.iter().zip(&is_heir).filter(|own| *own.1).map(|own| own.0.1).sum();
        if all == 0.0 || freed > 0.0 && heirs == 0.0 {
            self.end.get_or_insert(row);
            return (paces, u64::MAX);
        }
        for ((stream, share), is_heir) in open.into_iter().zip(is_heir) {
            let share = if is_heir { share + freed * share / heirs } else { share };
            paces[stream].samples_per_row = share / (all + freed) / supplies[stream].rows;
        }
        (paces, end)
    }

    fn count_epochs(&mut self, run: &Run) {
        for (stream, given) in self.streams.iter_mut().enumerate() {
            given.epochs = given.in_all() / run.samples_of(stream).max(1.0);
            given.runs_out = given.runs_out.filter(|_| run.mixture.is_some());
        }
        let Some(order) = &run.mixture else { return };
        for (stream, first_epoch) in
            (0..order.members()).filter_map(|it| order.stream_of_member(it))
        {
            // A stream that has grown had shorter epochs at first.
            if first_epoch as f64 != run.samples_of(stream) {
                let draws = std::iter::repeat(self.streams[stream].in_all() as u64);
                let epochs = order.epochs_in(draws).find(|own| own.0 == stream);
                self.streams[stream].epochs = epochs.map_or(0.0, |own| own.1);
            }
        }
    }
}

/// The rows that take so many samples. Rounding mustn't make a whole number of them one more.
fn rows_for(samples: f64, samples_per_row: f64) -> u64 {
    ((samples / samples_per_row - 1e-6).ceil() as u64).max(1)
}

impl Given {
    fn in_all(&self) -> f64 {
        self.samples.iter().sum()
    }

    /// Reads for some rows from `row` on, and gives the samples.
    fn read(&mut self, pace: &Pace, shape: usize, row: u64, rows: u64) -> f64 {
        if pace.samples_per_row == 0.0 {
            return 0.0;
        }
        let before = self.in_all();
        let row_with = |samples: f64| {
            let needed = rows_for(samples - before, pace.samples_per_row);
            (needed <= rows).then(|| row + needed - 1)
        };
        if pace.quota.is_none_or(|most| most >= pace.first_epoch) {
            self.first_epoch_ends = self.first_epoch_ends.or_else(|| row_with(pace.first_epoch));
        }
        self.runs_out = pace.quota.and_then(row_with);
        let samples = match pace.quota.filter(|_| self.runs_out.is_some()) {
            // A little more, so that the sum doesn't stay just below the quota.
            Some(most) => (most - before).max(0.0) + most * 1e-15,
            None => rows as f64 * pace.samples_per_row,
        };
        self.samples[shape] += samples;
        samples
    }
}
