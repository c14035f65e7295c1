//! One counted epoch, with all its global rows.

use std::sync::{Arc, Mutex};

use mds_transform::{PackMethod, Piece, PlannedRow};

use super::count::{Count, EpochOrder};
use crate::dataset::Dataset;
use crate::order::EpochStart;
use crate::pipeline::options::BatchOptions;
use crate::pipeline::source::Source;
use crate::state::{Lanes, RowPlan};

pub(crate) struct CountedEpoch {
    pub(super) dataset: Dataset,
    pub(super) start: EpochStart,
    pub(super) order: EpochOrder,
    pub(super) count: Arc<Count>,
    /// What it follows from. There is at least one.
    pub plans: Vec<RowPlan>,
    /// From the first plan's row on. Those that only fill up are not among them.
    pub(super) rows: Vec<PlannedRow>,
    /// The pieces that fill up the last row of the epoch before.
    pub(super) lead: PlannedRow,
    /// The lengths of unpacked rows before a bucket sorted them.
    pub(super) unbucketed: Vec<u32>,
}

/// What one call of `batches` has worked out last, since a count through Python is too dear to repeat.
#[derive(Default)]
pub(crate) struct Latest {
    pub(super) epoch: Mutex<Option<Arc<CountedEpoch>>>,
}

impl CountedEpoch {
    pub fn number(&self) -> u64 {
        self.plans[0].epoch
    }

    pub fn first_row(&self) -> u64 {
        self.plans[0].row
    }

    /// The row after the last that holds something.
    pub(super) fn filled(&self) -> u64 {
        self.first_row() + self.rows.len() as u64
    }

    pub fn end(&self) -> u64 {
        self.plans[self.plans.len() - 1].end
    }

    /// The room in its last row that the next epoch fills, where documents follow each other without an end.
    pub(super) fn room_after(&self, options: &BatchOptions, lanes: &Lanes) -> usize {
        let runs_on = lanes.crosses_epochs
            && options.bucket.is_none()
            && options.pack.as_ref().is_some_and(|pack| pack.method() == PackMethod::Concat);
        let plan = self.plans[self.plans.len() - 1];
        // A plan that has no row of its own begins after that one was handed out.
        let shape = plan.shape.0.filter(|_| plan.row < plan.end);
        match shape.zip(self.rows.last()).filter(|_| runs_on && self.filled() == self.end()) {
            Some((shape, row)) if shape.max_pieces.is_none() => {
                shape.length.saturating_sub(row.iter().map(|it| shape.room_for(it.tokens())).sum())
            }
            _ => 0,
        }
    }

    pub(super) fn is_filled_by_next(
        &self,
        row: u64,
        options: &BatchOptions,
        lanes: &Lanes,
    ) -> bool {
        row + 1 == self.end() && self.room_after(options, lanes) > 0
    }

    pub(super) fn ids_in_lead(&self) -> impl Iterator<Item = u64> {
        self.lead.iter().map(|piece| self.id_of(piece.sample))
    }

    /// A global row's pieces. `None` if it only fills up.
    pub(super) fn row(&self, row: u64) -> Option<&PlannedRow> {
        self.rows.get(row.checked_sub(self.first_row())? as usize)
    }

    /// A row's pieces, and whether it only fills up. Such a row goes by the epoch's last piece. In a
    /// short step of one shape it repeats one of that step's, or has none if the ranks are even without it.
    pub(super) fn pieces_of(
        &self,
        row: u64,
        Source { job, options, .. }: &Source,
    ) -> (&[Piece], bool) {
        match self.row(row).filter(|pieces| !pieces.is_empty()) {
            Some(pieces) => (pieces, false),
            None if options.groups_by_number() => {
                let is_full = job.settings().marks_padding();
                let multiple = if is_full { job.global_batch_size() } else { job.world().size() };
                (self.repeat_in_step(row, multiple), true)
            }
            None => (self.rows.last().map_or(&[], |last| &last[..1]), true),
        }
    }

    /// The ids in a global row.
    pub fn ids_in(&self, row: u64, source: &Source) -> Vec<u64> {
        let (pieces, fills_up) = self.pieces_of(row, source);
        if fills_up && (source.options.pack.is_some() || source.job.settings().leaves_out_bad()) {
            return Vec::new();
        }
        pieces.iter().map(|piece| self.id_of(piece.sample)).collect()
    }

    pub(super) fn id_of(&self, sample: u32) -> u64 {
        self.dataset.inventory().id_of(self.order[sample as usize].1)
    }

    /// Where the count has a sample of the order.
    pub(super) fn in_count(&self, sample: u32) -> usize {
        if self.count.is_by_id { self.id_of(sample) as usize } else { sample as usize }
    }

    pub(super) fn lengths(&self, sample: u32) -> &[u32] {
        self.count.lengths(self.in_count(sample))
    }
}
