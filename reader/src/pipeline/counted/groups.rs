//! A counted epoch's batches of one shape, or within a budget.
//!
//! Under a budget, a global row is a whole batch, as in an uncounted run. Otherwise it is one sample's
//! row, and each step has one shape, so that any ranks can share it. The rows that a short step lacks
//! are empty.

use std::collections::HashSet;

use mds_transform::{Piece, PlannedRow};

use super::epoch::CountedEpoch;
use super::{MOST_ROWS, too_many};
use crate::Result;
use crate::pipeline::grouping::Grouper;
use crate::pipeline::options::BatchOptions;
use crate::state::RowPlan;

impl CountedEpoch {
    /// Adds the rows from a plan's first on, of all that the earlier ones don't have.
    pub(super) fn group_from(&mut self, options: &BatchOptions, plan: RowPlan) -> Result<()> {
        let made =
            HashSet::<_>::from_iter(self.rows.iter().flatten().map(|it| (it.sample, it.row)));
        let mut left = Vec::new();
        for sample in plan.first_sample.min(MOST_ROWS) as u32..self.order.len() as u32 {
            for (row, &[end, shape]) in (0..).zip(self.lengths(sample).as_chunks().0) {
                if shape != 0 && !made.contains(&(sample, row)) {
                    left.push((Piece { sample, row, start: 0, end }, shape));
                }
            }
        }
        let step = options.groups_by_number().then_some(plan.group_size.min(MOST_ROWS) as usize);
        let mut grouper = Grouper::new(options, plan.group_size, &[]);
        let mut sizes = left.iter().map(|(piece, shape)| {
            Some(((*shape, piece.end.into()), (piece.sample.into(), piece.row.into())))
        });
        while let Some(batch) = grouper.next_batch(|| Ok(sizes.next()))? {
            let pieces = batch.into_iter().map(|number| left[number as usize].0);
            match step {
                Some(step) => {
                    let rows = pieces.map(|piece| PlannedRow::from([piece]));
                    self.rows.extend(rows.chain(std::iter::repeat(PlannedRow::new())).take(step));
                }
                None => self.rows.push(pieces.collect()),
            }
            if self.rows.len() as u64 > MOST_ROWS {
                return Err(too_many());
            }
        }
        Ok(())
    }

    /// What a row that a step of one shape lacks repeats, so that the step has a multiple of some rows.
    pub(super) fn repeat_in_step(&self, row: u64, multiple: u64) -> &[Piece] {
        let plan = self.plans.iter().rfind(|plan| plan.row <= row).unwrap_or(&self.plans[0]);
        let step = plan.group_size.max(1) as usize;
        let at = (row - plan.row) as usize % step;
        let rows = self.rows.get((row - self.first_row()) as usize - at..).unwrap_or_default();
        let real = rows[..step.min(rows.len())].partition_point(|own| !own.is_empty());
        match real {
            _ if at >= real.max(1).next_multiple_of(multiple as usize) => &[],
            0 => self.rows.iter().rfind(|own| !own.is_empty()).map_or(&[], |own| own),
            _ => &rows[at % real],
        }
    }
}
