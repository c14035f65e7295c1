//! Making a rank's planned rows, and cutting its batches from them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use mds_transform::{PackedRow, Piece};
use smallvec::SmallVec;

use super::feed::Feed;
use super::rows::{add_pieces, make_row};
use super::{CountedEpoch, enter_next};
use crate::Result;
use crate::error::invalid;
use crate::order::Due;
use crate::pipeline::fetch::ListSamples;
use crate::pipeline::group::{Members, Pass};
use crate::pipeline::lanes::LaneRow;
use crate::pipeline::pool::Pool;
use crate::pipeline::source::Source;
use crate::pipeline::transformer::Item;
use crate::state::{Lanes, Position, Snapshot, Start};

pub(crate) struct CountedPass {
    source: Source,
    lanes: Lanes,
    pool: Option<Arc<Pool>>,
    rows: RowsOfEpoch,
    /// The global rows so far.
    done: u64,
    position: Position,
}

/// The rank's rows of one epoch, from some row on.
struct RowsOfEpoch {
    epoch: Arc<CountedEpoch>,
    feed: Feed,
    /// For each sample that is still to be read, the rank's pieces of it.
    uses: std::vec::IntoIter<u32>,
    /// The samples that have been read, each with its pieces that are still to come.
    held: HashMap<u32, (SmallVec<[Item; 1]>, u32)>,
    /// The samples of the order that `stats` has been told about.
    told: u64,
}

impl CountedPass {
    /// `start` is what [`begin`](crate::pipeline::lanes::begin) gave.
    pub fn open(source: &Source, mut start: Start, lanes: Lanes) -> Result<Self> {
        start.skip = None;
        let mut epoch = CountedEpoch::recorded(source, &start, &lanes, (start.epoch, lanes.rows))?;
        let has_ended = |epoch: &CountedEpoch| {
            lanes.rows > epoch.end()
                || lanes.rows == epoch.end() && epoch.room_after(&source.options, &lanes) > 0
        };
        while lanes.crosses_epochs && has_ended(&epoch) {
            epoch = enter_next(source, &mut start, &lanes, &epoch)?;
        }
        let pool = Pool::for_lanes(&source.transformer, source.threads, &source.cancel)?;
        let mut position = Position::new(&source.job, &start, 0);
        position.lanes = Some(Snapshot { rows: lanes.rows, ..Snapshot::default() }.into());
        Ok(Self {
            rows: RowsOfEpoch::start(source, epoch, (lanes.rows, false), pool.clone())?,
            source: source.clone(),
            done: lanes.rows,
            lanes,
            pool,
            position,
        })
    }
}

impl CountedPass {
    /// `takes_lead` is for the rank that has the last row of the epoch that ends.
    fn enter_next(&mut self, row: u64, takes_lead: bool) -> Result<()> {
        let Self { source, lanes, .. } = self;
        self.rows.finish(source)?;
        let mut start = self.position.start().clone();
        let epoch = enter_next(source, &mut start, lanes, &self.rows.epoch)?;
        self.rows = RowsOfEpoch::start(source, epoch, (row, takes_lead), self.pool.clone())?;
        let batches = self.position.batches;
        self.position = Position::new(&source.job, &start, 0);
        self.position.batches = batches;
        Ok(())
    }

    /// Comes to a global row, and makes it if it is this rank's.
    fn pass(&mut self, row: u64) -> Result<Option<LaneRow>> {
        while row >= self.rows.epoch.end() {
            self.enter_next(row, false)?;
        }
        let world = self.source.job.world();
        let is_own = row % world.size() == world.place();
        if !self.rows.epoch.is_filled_by_next(row, &self.source.options, &self.lanes) {
            return is_own.then(|| self.rows.make(&self.source, row)).transpose();
        }
        let mut packed = PackedRow::default();
        let ending = self.rows.epoch.clone();
        if is_own {
            self.rows.add(&self.source, ending.pieces_of(row, &self.source).0, &mut packed)?;
        }
        // All ranks do so at this row, so that their states agree.
        self.enter_next(row + 1, is_own)?;
        let begun = self.rows.epoch.clone();
        if is_own {
            self.rows.add(&self.source, &begun.lead, &mut packed)?;
        }
        Ok(is_own.then(|| LaneRow::of_packed(packed, 0)))
    }
}

impl Pass for CountedPass {
    fn next_members(&mut self) -> Result<Option<Members>> {
        let mut step_end = self.done + self.source.job.global_batch_size();
        if !self.lanes.crosses_epochs {
            step_end = step_end.min(self.rows.epoch.end());
        }
        let mut rows = Vec::with_capacity(self.source.job.batch_size() as usize);
        for row in self.done..step_end {
            rows.extend(self.pass(row)?.map(|made| (row, made)));
        }
        let source = &self.source;
        if rows.is_empty() {
            return self.rows.finish(source).map(|()| None);
        }
        self.rows.tell_stats(source, step_end);
        self.done = step_end;
        self.position.batches += 1;
        self.position.lanes = Some(Snapshot { rows: step_end, ..Snapshot::default() }.into());
        Ok(Some(Members::Rows(LaneRow::ungrouped(rows))))
    }

    fn position(&self) -> &Position {
        &self.position
    }

    fn notices(&self) -> &[String] {
        &[]
    }

    fn batches_left(&self) -> Option<u64> {
        let rows = self.done..self.rows.epoch.end();
        (!self.lanes.crosses_epochs).then(|| self.source.job.batches_among(rows, false))
    }
}

impl RowsOfEpoch {
    fn start(
        source: &Source,
        epoch: Arc<CountedEpoch>,
        (first, takes_lead): (u64, bool),
        pool: Option<Arc<Pool>>,
    ) -> Result<Self> {
        let (job, world) = (&source.job, source.job.world());
        let mut numbers = HashMap::new();
        let (mut list, mut uses) = (Vec::new(), Vec::<u32>::new());
        let rows = (first..epoch.end()).filter(|row| row % world.size() == world.place());
        let lead = takes_lead.then_some(&epoch.lead[..]);
        for pieces in lead.into_iter().chain(rows.map(|row| epoch.pieces_of(row, source).0)) {
            for piece in pieces {
                let number = *numbers.entry(piece.sample).or_insert_with(|| {
                    let (place, sample) = epoch.order[piece.sample as usize];
                    // As the cache takes steps: each has a batch's number of samples.
                    let step = list.len() as u64 / source.batch_size;
                    list.push(Due { sample, step, place, epochs: 0.0 });
                    uses.push(0);
                    uses.len() - 1
                });
                uses[number] += 1;
            }
        }
        let at = (source.dataset(), job, &epoch.start);
        let columns = source.transformer.columns.as_deref();
        let samples = ListSamples::start(at, list.into_iter(), columns, source.cancel.clone())?;
        Ok(Self {
            feed: Feed::new(source, samples, pool),
            told: samples_before(&epoch, first),
            uses: uses.into_iter(),
            held: HashMap::new(),
            epoch,
        })
    }

    fn make(&mut self, source: &Source, row: u64) -> Result<LaneRow> {
        make_row(&self.epoch.clone(), source, row, |piece| self.take(source, piece))
    }

    fn add(&mut self, source: &Source, pieces: &[Piece], packed: &mut PackedRow) -> Result<()> {
        add_pieces(pieces, packed, |piece| self.take(source, piece))
    }

    fn take(&mut self, source: &Source, piece: &Piece) -> Result<Item> {
        let mut held = match self.held.entry(piece.sample) {
            Entry::Occupied(held) => held,
            Entry::Vacant(unread) => {
                let made =
                    self.feed.next()?.ok_or_else(|| invalid!("a planned sample is missing"))?;
                let epoch = &self.epoch;
                epoch.count.check(epoch.in_count(piece.sample), &made, &source.transformer)?;
                unread.insert_entry((made.outcome.rows, self.uses.next().unwrap_or(1)))
            }
        };
        held.get_mut().1 -= 1;
        Ok(match held.get() {
            (_, 0) => held.remove().0.swap_remove(piece.row as usize),
            (items, _) => items[piece.row as usize].clone(),
        })
    }

    /// Lets the reader end, and counts the last samples that gave no row.
    fn finish(&mut self, source: &Source) -> Result<()> {
        self.tell_stats(source, u64::MAX);
        self.feed.next().map(drop)
    }

    /// A sample that gives no row is never read. So ranks take turns to count those, as the rows go by.
    fn tell_stats(&mut self, source: &Source, row: u64) {
        let (epoch, world) = (&self.epoch, source.job.world());
        let before = samples_before(epoch, row);
        for sample in (self.told..before).filter(|sample| sample % world.size() == world.place()) {
            for cause in epoch.count.causes(epoch.in_count(sample as u32)) {
                source.transformer.count_dropped(epoch.id_of(sample as u32), cause);
            }
        }
        self.told = before.max(self.told);
    }
}

/// About the samples of the order that the rows before this one have.
fn samples_before(epoch: &CountedEpoch, row: u64) -> u64 {
    let (all, first) = (epoch.order.len() as u64, epoch.plans[0].first_sample);
    let rows = (epoch.rows.len() as u64).max(1);
    first + all.saturating_sub(first) * row.saturating_sub(epoch.first_row()).min(rows) / rows
}
