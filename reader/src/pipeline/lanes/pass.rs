//! Cutting the rank's batches from its lanes' rows.

use super::replay;
use super::row::LaneRow;
use super::rows::Rows;
use super::setup::too_far;
use crate::Result;
use crate::order::LaneShare;
use crate::pipeline::group::{Members, Pass};
use crate::pipeline::source::Source;
use crate::state::{Lanes, Position, Start};

pub(crate) struct LanePass {
    rows: Rows,
    /// The global rows so far.
    done: u64,
    /// The row before which the pass ends, unless it ends with its lanes or never.
    end: Option<u64>,
    /// How many of the latest rows were missing, since their lanes had ended.
    missing_in_a_row: usize,
    drop_last: bool,
    position: Position,
}

impl LanePass {
    /// `start` is what [`begin`](super::begin) gave.
    pub fn open(source: &Source, mut start: Start, lanes: Lanes) -> Result<Self> {
        let share = LaneShare::of(source.job.world(), lanes.count);
        let skip = start.skip.take();
        let mut pass = Self {
            rows: replay::rows_of(source, &start, &lanes, share)?,
            done: lanes.rows,
            end: lanes
                .has_plain_epochs()
                .then(|| source.job.end_of_rows(&start, lanes.count, lanes.rows, source.ranks))
                .transpose()?,
            missing_in_a_row: 0,
            drop_last: source.options.drop_last,
            position: Position::new(&source.job, &start, 0),
        };
        if let Some(skip) = skip {
            for skipped in 0..skip.steps {
                pass.next_members()?.ok_or_else(|| too_far(skip.steps, skipped))?;
            }
            let kind = start.history.period_of(start.step.unwrap_or(0))?.0.kind;
            start.begin(&source.job, (start.epoch, pass.done), kind, false);
            pass.position = Position::new(&source.job, &start, 0);
        }
        pass.position.lanes = Some(pass.rows.state(pass.done)?.into());
        Ok(pass)
    }
}

impl Pass for LanePass {
    fn next_members(&mut self) -> Result<Option<Members>> {
        let job = self.position.job();
        let (world, size) = (job.world(), job.batch_size() as usize);
        let share = self.rows.share;
        let mut step_end = self.done + job.global_batch_size();
        let mut next = share.next_row(self.done);
        let mut rows = Vec::with_capacity(size);
        // Where lanes have ended, the batch is filled from the next step's rows.
        while (next < step_end || rows.len() < size)
            && self.end.is_none_or(|end| next < end)
            && self.missing_in_a_row < share.len()
        {
            let row = match self.rows.make(next)? {
                None if self.end.is_some() => self.rows.make_again(next)?,
                row => row,
            };
            self.missing_in_a_row = if row.is_none() { self.missing_in_a_row + 1 } else { 0 };
            // With fewer lanes than ranks, the others are other ranks' rows.
            rows.extend(
                row.filter(|_| next % world.size() == world.place()).map(|row| (next, row)),
            );
            step_end = step_end.max(next + 1);
            next += share.stride;
        }
        if rows.len() < if self.drop_last { size } else { 1 } {
            return Ok(None);
        }
        self.done = step_end;
        self.position.batches += 1;
        self.position.lanes = Some(self.rows.state(self.done)?.into());
        Ok(Some(Members::Rows(LaneRow::ungrouped(rows))))
    }

    fn position(&self) -> &Position {
        &self.position
    }

    fn notices(&self) -> &[String] {
        self.rows.notices()
    }

    fn batches_left(&self) -> Option<u64> {
        Some(self.position.job().batches_among(self.done..self.end?, self.drop_last))
    }
}
