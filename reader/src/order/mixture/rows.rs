//! A mixture whose positions count rows: which stream fills each, and a stream's own epochs.

use std::ops::Range;

use super::order::MixtureOrder;
use super::per_stream::StepSizes;
use super::permutation::derive;
use super::sampler::{CumulativeShares, POINTS, StreamSampler, stream_at};
use super::stream::StreamCursor;
use crate::error::invalid;
use crate::order::{EpochStart, Job, SampleRef};
use crate::{Error, Result};

/// Picks the streams of rows over which no share changes.
pub(crate) struct RowPicker {
    /// The row at which those end.
    pub end: u64,
    shares: CumulativeShares,
    sampler: StreamSampler,
    per_stream: Option<StepSizes>,
}

impl RowPicker {
    #[inline]
    pub fn stream_of(&self, row: u64) -> usize {
        let turn = self.per_stream.as_ref().map_or(row, |sizes| sizes.step_at(row));
        self.shares.stream_at(self.sampler.point_at(turn))
    }
}

impl MixtureOrder {
    /// The member whose documents fill a row, which is numbered over all of `lanes` lanes.
    ///
    /// `is_used_up` tells whether a member has reached its [quota](Self::quota_at), for the row's lane
    /// at least. With `per_stream` batching, all rows of a step get one member.
    pub fn stream_of_row(
        &self,
        row: u64,
        lanes: u64,
        is_used_up: impl Fn(usize) -> bool,
    ) -> Result<usize> {
        Ok(self.picker_at(row, lanes, is_used_up)?.stream_of(row))
    }

    /// The same for all rows up to the next change of weights or caps.
    pub fn picker_at(
        &self,
        row: u64,
        lanes: u64,
        is_used_up: impl Fn(usize) -> bool,
    ) -> Result<RowPicker> {
        let per_stream = self.history.per_stream.clone();
        let (positions, sampler) = match &per_stream {
            Some(sizes) => {
                self.check_no_caps(row)?;
                (Some(sizes.positions_of(sizes.step_at(row))), self.sampler)
            }
            None => (None, self.lane_sampler(lanes)),
        };
        let mut segment =
            self.history.segment_at(positions.as_ref().map_or(row, |step| step.start));
        for (member, share) in segment.shares.iter_mut().enumerate() {
            if *share > 0 && is_used_up(member) {
                *share = 0;
            }
        }
        let shares = CumulativeShares::of(&segment.shares).ok_or_else(|| ends_at(row))?;
        Ok(RowPicker {
            end: positions.map_or(segment.end, |step| step.end),
            shares,
            sampler,
            per_stream,
        })
    }

    /// A draw by weight among some members, for a row whose own has nothing left.
    pub fn substitute_at(&self, row: u64, is_allowed: impl Fn(usize) -> bool) -> Result<usize> {
        let shares = self.history.segment_at(row).shares.into_iter().enumerate();
        let shares =
            Vec::from_iter(shares.map(|(at, share)| if is_allowed(at) { share } else { 0 }));
        stream_at(&shares, derive(0, row) % POINTS).ok_or_else(|| ends_at(row))
    }

    fn lane_sampler(&self, lanes: u64) -> StreamSampler {
        let known = *self.lane_sampler.get_or_init(|| StreamSampler::interleaved(lanes));
        if known.ways() == lanes { known } else { StreamSampler::interleaved(lanes) }
    }

    /// A quota of 0 is no obstacle, since all lanes are at it from the start.
    fn check_no_caps(&self, row: u64) -> Result<()> {
        if (0..self.members()).all(|member| self.quota_at(member, row).unwrap_or(0) == 0) {
            return Ok(());
        }
        Err(invalid!(
            "with `pack`, a stream reaches its `max_epochs` inside a step, so `per_stream` batching couldn't keep a step to one stream: end the stream with a phase or `set_weights` instead, or use `random` batching"
        ))
    }

    /// The rows around this one over which a member's cap stays the same.
    pub fn cap_at(&self, member: usize, row: u64) -> Range<u64> {
        let caps = &self.history.members[member].caps;
        let later = caps.partition_point(|cap| cap.from <= row);
        caps[later - 1].from..caps.get(later).map_or(u64::MAX, |next| next.from)
    }

    /// The draws of that epoch of a member which has this one.
    pub fn draws_of_epoch_at(&self, member: usize, draw: u64) -> Range<u64> {
        self.history.members[member].epoch_of(draw).draws
    }

    /// Each of some draws, with its sample.
    pub fn samples_of_draws(
        &self,
        member: usize,
        draws: Range<u64>,
    ) -> Result<Vec<(u64, SampleRef)>> {
        let mut cursors = Vec::new();
        cursors
            .resize_with(self.nodes.min(draws.end - draws.start) as usize, StreamCursor::default);
        let sample_of = |draw: u64| {
            let cursor = &mut cursors[((draw - draws.start) % self.nodes) as usize];
            Ok((draw, self.draw(member, draw % self.nodes, draw / self.nodes, cursor)?.sample))
        };
        draws.clone().map(sample_of).collect()
    }
}

fn ends_at(row: u64) -> Error {
    invalid!(
        "the mixture ends at row {row}, where every stream that has a weight has reached its `max_epochs` or was dropped"
    )
}

impl EpochStart {
    /// For each stream that the run has had, in the order of their joining, its number among today's.
    pub(crate) fn members(&self, streams: usize) -> Vec<Option<usize>> {
        match &self.mixture {
            Some(history) => history.members.iter().map(|member| member.stream).collect(),
            None => (0..streams).map(Some).collect(),
        }
    }
}

impl Job {
    /// Whether one of a mixture's streams has `max_epochs`.
    pub(crate) fn has_cap(&self, stream: usize) -> bool {
        self.schedule().is_ok_and(|schedule| schedule.caps[stream].is_some())
    }
}
