//! Planning an epoch's rows: as its history has them, and from there on for today's ranks.

use std::collections::HashSet;
use std::sync::{Arc, PoisonError};

use mds_transform::{Pack, Piece, take_front};

use super::count::{Count, EpochOrder};
use super::counting::Subject;
use super::dealing::{RowDealer, spread};
use super::epoch::CountedEpoch;
use super::{LARGE, MOST_ROWS, counting, too_many};
use crate::Result;
use crate::error::invalid;
use crate::order::EpochStart;
use crate::pipeline::source::Source;
use crate::state::{Lanes, RowPlan, Start, StoredShape};

impl CountedEpoch {
    /// The epoch after this one, whose first row is `row`.
    pub(super) fn next(
        &self,
        source: &Source,
        start: &Start,
        lanes: &Lanes,
        row: u64,
    ) -> Result<Arc<Self>> {
        let at = (self.number() + 1, row);
        if start.history.plans_of(at.0).is_empty() {
            return Self::planned(
                source,
                start,
                lanes,
                at,
                self.room_after(&source.options, lanes),
            );
        }
        Self::recorded(source, start, lanes, at)
    }

    /// An epoch as the history has it. If it has none of it, the epoch begins at `row`.
    pub fn recorded(
        source: &Source,
        start: &Start,
        lanes: &Lanes,
        at: (u64, u64),
    ) -> Result<Arc<Self>> {
        let plans = start.history.plans_of(at.0);
        if plans.is_empty() {
            return Self::planned(source, start, lanes, at, 0);
        }
        Self::or_latest(source, plans, || Self::of_plans(source, start, lanes, plans))
    }

    /// An epoch whose rows from `row` on suit today's shape, exclusions and ranks.
    pub(super) fn planned(
        source: &Source,
        start: &Start,
        lanes: &Lanes,
        (epoch, row): (u64, u64),
        room_before: usize,
    ) -> Result<Arc<Self>> {
        let shape = StoredShape(lanes.shape_at(row));
        let mut plans = Vec::from(start.history.plans_of(epoch));
        let recorded = plans.last().copied();
        // What was spread for other ranks is put together again, unless they have had some of it.
        if let Some(last) = plans.last_mut().filter(|last| last.spread[0] >= row) {
            last.spread = [0; 2];
        }
        // A state of plain batches may have been in this epoch.
        let first_sample = if lanes.origin == (epoch, row) { row } else { 0 };
        let first_sample = plans.first().map_or(first_sample, |first| first.first_sample);
        let counted_in = if lanes.crosses_epochs { lanes.origin.0 } else { epoch };
        let exclusions = start.history.exclusions.version_at(counted_in, row);
        let plan = RowPlan { epoch, row, first_sample, shape, exclusions, ..RowPlan::default() };
        let plan = RowPlan { room_before, group_size: lanes.group_size_at(row), ..plan };
        plans.push(plan);
        let mut own = Self::of_plans(source, start, lanes, &plans)?;
        let (filled, end) = if lanes.crosses_epochs {
            // Before it had `steps`, the run may have handed out rows that only fill up.
            (0, own.filled().max(row))
        } else {
            own.ending(source, row)?
        };
        let new = own.plans.len() - 1;
        own.plans[new].spread = own.spread(row, filled);
        own.plans[new].end = end;

        let is_same = |old: &RowPlan| {
            let spread = own.plans[new].spread;
            // That the last row has been handed out must stay known, or the next epoch would fill it.
            old.deals_as(&plan)
                && old.end == end
                && (row < end || !lanes.crosses_epochs)
                && (old.spread == spread || old.spread[0] < row && spread == [0; 2])
        };
        if let Some(old) = recorded.filter(is_same) {
            own.plans.pop();
            own.plans[new - 1] = RowPlan { digest: own.plans[new - 1].digest, ..old };
        }
        let plans = own.plans.clone();
        Self::or_latest(source, &plans, || Ok(own))
    }

    fn or_latest(
        source: &Source,
        plans: &[RowPlan],
        make: impl FnOnce() -> Result<Self>,
    ) -> Result<Arc<Self>> {
        let latest = || source.counted.epoch.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(same) = latest().clone().filter(|own| own.plans == plans) {
            return Ok(same);
        }
        let own = Arc::new(make()?);
        *latest() = Some(own.clone());
        Ok(own)
    }

    /// Packs the epoch as its first plan says, and what is left of it as each later one does.
    fn of_plans(source: &Source, start: &Start, lanes: &Lanes, plans: &[RowPlan]) -> Result<Self> {
        let (job, dataset) = (&source.job, source.dataset());
        let of_epoch = start.epoch_start(job, plans[0].epoch)?;
        if job.mix_at(&of_epoch)?.epoch_size() > MOST_ROWS {
            return Err(too_many());
        }
        let context = dataset.order_context(&source.cancel);
        let order = Arc::new(job.order_of_lanes(&of_epoch, lanes.count, context)?);
        let count = count_for(source, (start, &of_epoch), &order, plans[0])?;
        let (rows, lead, unbucketed) = Default::default();
        let mut own = Self {
            dataset: dataset.clone(),
            start: of_epoch,
            order,
            count,
            plans: Vec::new(),
            rows,
            lead,
            unbucketed,
        };
        for &plan in plans {
            let is_new = own.plans.last().is_none_or(|last| !last.deals_as(&plan));
            if is_new && !own.plans.is_empty() {
                own.count = count_for(source, (start, &own.start), &own.order, plan)?;
            }
            let digest = own.digest(source);
            own.plans.push(RowPlan { digest, ..plan });
            if ![0, digest].contains(&plan.digest) && !start.is_lenient {
                return Err(invalid!(
                    "the samples of epoch {} give other lengths than they gave the run: a transform or the data has changed, or a function keeps state. To repeat and miss some of them, give the data set `on_mismatch=\"warn\"`",
                    plan.epoch
                ));
            }
            if is_new {
                own.pack_from(source, lanes, plan)?;
            }
            own.spread(plan.spread[0], plan.spread[1]);
        }
        Ok(own)
    }

    /// Makes the rows from a plan's first on, of all that the earlier ones don't have.
    fn pack_from(&mut self, source: &Source, lanes: &Lanes, plan: RowPlan) -> Result<()> {
        let kept = self.rows.len().min((plan.row - self.first_row()) as usize);
        let rest = self.rows.split_off(kept);
        if source.options.groups() {
            return self.group_from(&source.options, plan);
        }
        let made = self.lead.iter().chain(self.rows.iter().flatten());
        let begun = HashSet::<_>::from_iter(made.map(|it| (it.sample, it.row)));
        let mut documents = Vec::new();
        for piece in rest.into_iter().flatten().filter(|it| begun.contains(&(it.sample, it.row))) {
            let length = self.lengths(piece.sample).get(piece.row as usize);
            documents.extend(
                length.map(|&it| Piece { end: piece.end.min(it).max(piece.start), ..piece }),
            );
        }
        for sample in plan.first_sample.min(MOST_ROWS) as u32..self.order.len() as u32 {
            let rows = (0..).zip(self.lengths(sample));
            let rows = rows.filter(|&(row, _)| begun.is_empty() || !begun.contains(&(sample, row)));
            documents.extend(rows.map(|(row, &end)| Piece { sample, row, start: 0, end }));
        }
        let is_large = self.order.len() as u64 >= LARGE * lanes.count;
        let parts = if is_large { source.job.parts_of_lanes(&self.start, lanes.count) } else { 1 };
        let packing = plan.shape.0.zip(source.options.pack.as_ref().map(Pack::method));
        let dealing = RowDealer { lanes: lanes.count as usize, parts: parts as usize, packing };
        let mut documents = dealing.joined(documents)?;
        if let Some(shape) = plan.shape.0 {
            self.lead.extend(take_front(&mut documents, shape, plan.room_before));
        }
        let mut rows = dealing.rows_of(documents, plan.row);
        if let Some(bucket) = &source.options.bucket {
            self.unbucketed.extend(rows.iter().filter(|_| packing.is_none()).map(|row| row[0].end));
            let seed = source.job.seed_of_run(&self.start).wrapping_add(plan.epoch);
            dealing.bucket(&mut rows, bucket.window, seed);
        }
        self.rows.append(&mut rows);
        Ok(())
    }

    /// Spreads the last pieces from row `from` on, so that the rows before `to` have some. Gives the
    /// first row that has changed and `to`, or zeros if none has.
    fn spread(&mut self, from: u64, to: u64) -> [u64; 2] {
        let (first, before) = (self.first_row(), self.rows.len());
        let [from, wanted] = [from, to].map(|row| row.saturating_sub(first) as usize);
        let changed = spread(&mut self.rows, from, wanted);
        if self.rows.len() == before { [0; 2] } else { [first + changed as u64, to] }
    }

    /// For an epoch that ends with a step, once `done` rows have been handed out: the rows that should
    /// have something to learn from, and the rows in all.
    fn ending(&self, source: &Source, done: u64) -> Result<(u64, u64)> {
        let (options, settings) = (&source.options, source.job.settings());
        let (global_batch, ranks) = (source.job.global_batch_size(), source.job.world().size());
        if self.rows.is_empty() && self.first_row() == 0 && !self.order.is_empty() {
            return Err(invalid!(
                "the epoch's {} samples give no row and no token: check `where` and `transforms`",
                self.order.len()
            ));
        }
        let left = self.filled().saturating_sub(done);
        let mut steps =
            if options.drop_last { left / global_batch } else { left.div_ceil(global_batch) };
        if let Some(wanted) = options.epoch_steps {
            let allowed = wanted.saturating_sub(done / global_batch);
            if steps > allowed {
                return Err(invalid!(
                    "epoch {} needs {} batches on each rank, so `epoch_steps` can't be {wanted}. `steps_in_epochs` tells each epoch's. A trainer fixes that number when its run begins, so shorter rows or more data need a larger one from the start",
                    self.number(),
                    done / global_batch + steps
                ));
            }
            steps = if self.rows.is_empty() { 0 } else { allowed };
        }
        let end = done + steps * global_batch;
        let one_for_each_rank = if steps == 0 { done } else { end - global_batch + ranks };
        Ok(match () {
            _ if options.pack.is_some() || options.budget().is_some() => (one_for_each_rank, end),
            _ if options.groups() => (0, end),
            _ if options.drop_last || settings.marks_padding() => (0, end),
            _ if settings.is_evaluation() && options.epoch_steps.is_none() => (0, done + left),
            _ => (0, one_for_each_rank.max(done + left.next_multiple_of(ranks))),
        })
    }

    fn digest(&self, source: &Source) -> u64 {
        // Where nothing goes by lengths, they may not have been counted.
        let has_lengths = source.options.pack.is_some() || source.options.bucket.is_some();
        self.count.digest((0..self.order.len() as u32).map(|it| self.in_count(it)), has_lengths)
    }
}

/// The count of an epoch's samples under a plan, which may be an earlier one than today's.
fn count_for(
    source: &Source,
    (run, start): (&Start, &EpochStart),
    order: &EpochOrder,
    plan: RowPlan,
) -> Result<Arc<Count>> {
    let latest = source.counted.epoch.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let basis = |plan: &RowPlan| {
        let budget = source.options.budget().map(|_| plan.group_size);
        (plan.shape.0.map(|shape| shape.length), plan.exclusions, budget)
    };
    let serves = |own: &Arc<CountedEpoch>| {
        own.plans.last().is_some_and(|last| basis(last) == basis(&plan))
            && (own.count.is_by_id || own.start == *start)
    };
    if let Some(latest) = latest.filter(serves) {
        return Ok(latest.count.clone());
    }
    let streams = 0..source.options.streams.len();
    let subject = Subject { start, round: start.epoch, order, streams };
    let source = source.as_of(run, plan.exclusions, plan.shape.0).with_budget(plan.group_size);
    counting::count(&source, &subject).map(Arc::new)
}
