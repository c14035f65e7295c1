//! Cutting the rank's batches from its lanes' rows, each with the state after it.

use std::sync::Arc;

use mds_store::Cancel;
use mds_transform::OrderedQueue;

use super::lane::{LaneRow, Reached};
use super::table::Made;
use crate::Result;
use crate::error::invalid;
use crate::order::{LaneShare, Lanes, Position};
use crate::pipeline::group::{Group, Members};

/// When there are no more batches.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    /// Before the global row with this number.
    AtRow(u64),
    /// Once all of the rank's lanes have ended.
    WithLanes,
}

impl Ending {
    /// A row that no run reaches, and that a few can be added to.
    pub const NEVER: u64 = 1 << 62;

    pub fn row(self) -> u64 {
        match self {
            Self::AtRow(row) => row,
            Self::WithLanes => Self::NEVER,
        }
    }
}

pub(super) struct Cutter {
    queue: OrderedQueue<Result<Vec<Made>>>,
    arrived: std::vec::IntoIter<Made>,
    /// As of the rows that were taken from the queue.
    lanes: Lanes,
    position: Position,
    ending: Ending,
    /// How many of the latest rows were missing, since their lanes had ended.
    missing_in_a_row: usize,
    drop_last: bool,
    cancel: Cancel,
}

impl Cutter {
    pub fn new(
        queue: OrderedQueue<Result<Vec<Made>>>,
        lanes: Lanes,
        position: Position,
        ending: Ending,
        drop_last: bool,
        cancel: Cancel,
    ) -> Self {
        let arrived = Vec::new().into_iter();
        Self { queue, arrived, lanes, position, ending, missing_in_a_row: 0, drop_last, cancel }
    }

    pub fn position(&self) -> Position {
        let mut position = self.position.clone();
        position.lanes = Some(Arc::new(self.lanes.clone()));
        position
    }

    /// How many groups are still to come, unless that depends on the documents' lengths.
    pub fn groups_left(&self) -> Option<u64> {
        let end = Some(self.ending.row()).filter(|&row| row < Ending::NEVER)?;
        let job = self.position.job();
        let world = job.world();
        let own_rows_before = |row: u64| row.saturating_sub(world.place()).div_ceil(world.size());
        let rows = own_rows_before(end).saturating_sub(own_rows_before(self.lanes.rows));
        Some(if self.drop_last { rows / job.batch_size() } else { rows.div_ceil(job.batch_size()) })
    }

    /// Makes so many batches and drops them. They don't count among the run's steps.
    pub fn skip(&mut self, steps: u64) -> Result<()> {
        let step = self.position.step;
        for skipped in 0..steps {
            if self.next_group()?.is_none() {
                return Err(invalid!(
                    "{steps} steps can't be skipped, since the epoch ends after {skipped}. With `steps`, packed and bucketed batches go on into the next"
                ));
            }
        }
        self.position.step = step;
        Ok(())
    }

    pub fn next_group(&mut self) -> Result<Option<Group>> {
        let job = self.position.job();
        let world = job.world();
        let size = job.batch_size() as usize;
        let share = LaneShare::of(world, self.lanes.count);
        let mut end = self.lanes.rows + job.global_batch_size();
        let mut next = share.next_row(self.lanes.rows);
        let mut rows = Vec::with_capacity(size);
        // Where lanes have ended, the batch is filled from the next step's rows.
        while (next < end || rows.len() < size)
            && next < self.ending.row()
            && self.missing_in_a_row < share.len()
            && let Some(made) = self.receive()?
        {
            let row = made.row?;
            match made.reached {
                Reached::InOrder(place) => self.lanes.places[share.index_of(made.number)] = place,
                Reached::InStreams(places) => {
                    places.into_iter().for_each(|place| self.lanes.move_in_stream(place));
                }
            }
            self.missing_in_a_row = if row.is_none() { self.missing_in_a_row + 1 } else { 0 };
            // With fewer lanes than ranks, the others are other ranks' rows.
            rows.extend(row.filter(|_| made.number % world.size() == world.place()));
            end = end.max(next + 1);
            next += share.stride;
        }
        self.lanes.rows = end;
        self.position.step = self.position.step.map(|step| step + 1);
        let fewest = if self.drop_last { size } else { 1 };
        Ok((rows.len() >= fewest)
            .then(|| Group { members: members_of(rows), position: self.position() }))
    }

    fn receive(&mut self) -> Result<Option<Made>> {
        while self.arrived.len() == 0 {
            let Some(stretch) = self.queue.next(&self.cancel)? else { return Ok(None) };
            self.arrived = stretch?.into_iter();
        }
        Ok(self.arrived.next())
    }
}

fn members_of(rows: Vec<LaneRow>) -> Members {
    let mut packed = Vec::new();
    let mut bucketed = Vec::new();
    for row in rows {
        match row {
            LaneRow::Packed(row) => packed.push(row),
            LaneRow::Bucketed(row) => bucketed.push(row),
        }
    }
    if packed.is_empty() { Members::Bucketed(bucketed) } else { Members::Packed(packed) }
}
