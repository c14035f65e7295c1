//! What the steps of counted epochs hold. Once the lengths are counted, no shard is read for that.

use std::sync::Arc;

use super::CountedEpoch;
use crate::Result;
use crate::error::invalid;
use crate::pipeline::GlobalBatch;
use crate::pipeline::source::Source;
use crate::state::{Lanes, Period, Start};

pub(crate) struct CountedSteps {
    /// With the ranks and the batch size of the period.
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

    pub fn next(&mut self) -> Result<GlobalBatch> {
        let world = self.source.job.world();
        let mut batch =
            GlobalBatch { epoch: u64::MAX, ids_by_rank: vec![Vec::new(); world.size() as usize] };
        for taken in 0..self.source.job.global_batch_size() {
            while self.row >= self.epoch.end() {
                if taken > 0 && !self.lanes.crosses_epochs {
                    return Ok(batch);
                }
                self.enter_next()?;
            }
            batch.epoch = batch.epoch.min(self.epoch.number());
            let ids = &mut batch.ids_by_rank[world.rank_at(self.row) as usize];
            ids.extend(self.epoch.ids_in(self.row, &self.source));
            if self.epoch.is_filled_by_next(self.row, &self.source.options, &self.lanes) {
                self.enter_next()?;
                ids.extend(self.epoch.ids_in_lead());
            }
            self.row += 1;
        }
        Ok(batch)
    }
}
