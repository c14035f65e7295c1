//! What the steps of counted epochs hold. Once the lengths are counted, no shard is read for that.

use std::sync::Arc;

use mds_transform::Piece;

use super::CountedEpoch;
use super::rows::{add_pieces, make_row};
use crate::Result;
use crate::error::invalid;
use crate::pipeline::fetch::{Fetched, SampleNumber, SamplesById, Seeded};
use crate::pipeline::lanes::{Content, LaneRow};
use crate::pipeline::pool::transform;
use crate::pipeline::source::Source;
use crate::state::{Lanes, Period, Start};

pub(crate) struct CountedSteps {
    source: Source,
    /// How far the run has come.
    reached: Start,
    lanes: Lanes,
    epoch: Arc<CountedEpoch>,
    row: u64,
}

impl CountedSteps {
    /// From so many steps into a period on.
    pub fn open(
        source: &Source,
        reached: &Start,
        lanes: &Lanes,
        period: Period,
        mut steps: u64,
    ) -> Result<Self> {
        let mut source = source.clone();
        source.job = period.job_of(&source.job.with_canonical_nodes_of(reached), 0);
        source.options.drop_last = period.kind.drop_last;
        // A run may have gone epoch by epoch before it had `steps`.
        let lanes = Lanes { crosses_epochs: period.kind.epoch_steps.is_none(), ..lanes.clone() };
        let epoch =
            CountedEpoch::recorded(&source, reached, &lanes, (period.epoch, period.position))?;
        let mut own = Self { source, reached: reached.clone(), lanes, epoch, row: period.position };
        while !own.lanes.crosses_epochs
            && let left = own.epoch.end().saturating_sub(own.row).div_ceil(period.global_batch())
            && steps > left
        {
            steps -= left;
            own.enter_next()?;
        }
        own.row = own.row.saturating_add(steps.saturating_mul(period.global_batch()));
        Ok(own)
    }

    fn enter_next(&mut self) -> Result<()> {
        self.source.cancel.check()?;
        let first_row = if self.lanes.crosses_epochs { self.epoch.end() } else { 0 };
        let next = self.epoch.next(&self.source, &self.reached, &self.lanes, first_row)?;
        if next.end() == first_row && self.epoch.end() == self.epoch.first_row() {
            return Err(invalid!("the epochs have no step"));
        }
        self.row = if self.lanes.crosses_epochs { self.row } else { 0 };
        self.epoch = next;
        Ok(())
    }

    /// With the ranks and the batch size of the period.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The next step's earliest epoch, and each rank's rows.
    pub fn next(&mut self) -> Result<(u64, Vec<Vec<CountedRow>>)> {
        let world = self.source.job.world();
        let (mut earliest, mut by_rank) = (u64::MAX, vec![Vec::new(); world.size() as usize]);
        for taken in 0..self.source.job.global_batch_size() {
            while self.row >= self.epoch.end() {
                if taken > 0 && !self.lanes.crosses_epochs {
                    return Ok((earliest, by_rank));
                }
                self.enter_next()?;
            }
            earliest = earliest.min(self.epoch.number());
            let mut row = CountedRow { number: self.row, epoch: self.epoch.clone(), next: None };
            if self.epoch.is_filled_by_next(self.row, &self.source.options, &self.lanes) {
                self.enter_next()?;
                row.next = Some(self.epoch.clone());
            }
            by_rank[world.rank_at(self.row) as usize].push(row);
            self.row += 1;
        }
        Ok((earliest, by_rank))
    }
}

/// A global row that is planned, and not yet made.
#[derive(Clone)]
pub(crate) struct CountedRow {
    pub number: u64,
    epoch: Arc<CountedEpoch>,
    /// The epoch whose first pieces fill it up.
    next: Option<Arc<CountedEpoch>>,
}

impl CountedRow {
    pub fn ids(&self, source: &Source) -> Vec<u64> {
        let mut ids = self.epoch.ids_in(self.number, source);
        ids.extend(self.next.iter().flat_map(|next| next.ids_in_lead()));
        ids
    }

    pub fn make(&self, source: &Source, samples: &SamplesById<'_>) -> Result<LaneRow> {
        let take = |epoch: &CountedEpoch, piece: &Piece| {
            let (sample, place) =
                (samples.get(epoch.id_of(piece.sample))?, epoch.order[piece.sample as usize].0);
            let seeded =
                Seeded::new(sample, source.job.seed_of_run(&epoch.start), epoch.start.epoch, place);
            let fetched = Fetched { seeded, next: SampleNumber::default(), reach: 0 };
            let mut made = transform(&source.transformer, fetched)?;
            epoch.count.check(epoch.in_count(piece.sample), &made, &source.transformer)?;
            Ok(made.outcome.rows.swap_remove(piece.row as usize))
        };
        let mut row = make_row(&self.epoch, source, self.number, |piece| take(&self.epoch, piece))?;
        if let (Content::Packed(packed), Some(next)) = (&mut row.content, &self.next) {
            add_pieces(&next.lead, packed, |piece| take(next, piece))?;
        }
        Ok(row)
    }
}
