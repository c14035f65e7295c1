//! Some of a run's lanes, which make their rows in turn and know where they are.

use std::sync::Arc;

use super::bucket::Bucket;
use super::groups::Groups;
use super::input::Input;
use super::packing::Packing;
use super::row::{Content, LaneRow};
use super::stage::{Moves, PassOn, Stage};
use crate::Result;
use crate::order::{BatchingMethod, LaneShare};
use crate::pipeline::fetch::LaneSamples;
use crate::pipeline::source::Source;
use crate::pipeline::transformer::Transformer;
use crate::state::{Lanes, Marks, Place, Snapshot, Start};

pub(super) struct Rows {
    pub share: LaneShare,
    input: Input,
    stages: Vec<Box<dyn Stage>>,
    /// Where the lanes are after the rows so far, but for its `rows` and `reach`.
    places: Snapshot,
    moves: Moves,
    /// What they began with.
    run: Arc<(Source, Start, Lanes)>,
    /// At this row they begin anew, as the run did when it resumed with other options.
    next_change: u64,
    /// The first row of a bucket's window from which further samples are excluded, and what knows them.
    late_exclusions: Option<(u64, Arc<Transformer>)>,
}

impl Rows {
    /// `places` has just these lanes.
    pub fn start(
        source: &Source,
        start: &Start,
        lanes: &Lanes,
        share: LaneShare,
        places: Snapshot,
    ) -> Result<Self> {
        let run = Arc::new((source.clone(), start.clone(), lanes.clone()));
        let next_change = lanes.next_change(start, places.rows);
        let mut changes = start.history.exclusions.positions_in(lanes.epoch_in(start));
        let late =
            changes.find(|row| (lanes.window_start(places.rows) + 1..next_change).contains(row));
        let late_exclusions =
            late.map(|row| (row, source.at_row(start, lanes, next_change).transformer));
        let source = &source.at_row(start, lanes, places.rows);
        let Source { transformer, job, options, cancel, .. } = source;
        let dataset = &transformer.dataset;
        let at = (lanes, share, &places);
        let samples = LaneSamples::start(
            (dataset, job, start),
            at,
            transformer.columns.as_deref(),
            cancel.clone(),
        )?;
        let input = Input::new(&run, source, samples, (share, &places))?;

        let streams = start.members(transformer.recipes.len());
        let of_track = |stream: &Option<usize>| transformer.pack_of(stream.unwrap_or(0)).cloned();
        let packs: Option<Arc<[_]>> = streams.iter().map(of_track).collect();
        let grouping = options.groups().then(|| Arc::new(options.clone()));
        let stage_of = |(index, &(lane, given)): (usize, &(u64, u64))| -> Box<dyn Stage> {
            if let Some(options) = grouping.clone() {
                let size = lanes.group_size_at(places.rows);
                return Box::new(Groups::new(index, options, size, places.marks_of(lane)));
            }
            let inner: Box<dyn Stage> = match &packs {
                Some(packs) => Box::new(Packing::new(index, packs.clone(), places.places_of(lane))),
                None => Box::new(PassOn { lane: index }),
            };
            if options.bucket.is_none() {
                return inner;
            }
            let epoch = input.next_of(input.track_of(index, 0)).number.epoch;
            let keeps_streams = job.settings().batching_method != BatchingMethod::Random;
            Box::new(Bucket::new(
                inner,
                lanes,
                (epoch, given),
                job.seed_of_run(start),
                keeps_streams,
            ))
        };
        let stages = places.lanes.iter().enumerate().map(stage_of).collect();
        let moves = Moves::default();
        Ok(Self { share, input, stages, places, moves, run, next_change, late_exclusions })
    }

    pub fn notices(&self) -> &[String] {
        &self.input.samples.notices
    }

    /// Makes a global row, which must be its lane's next. `None` once that has ended.
    pub fn make(&mut self, row: u64) -> Result<Option<LaneRow>> {
        while row >= self.next_change {
            let (run, places) = (self.run.clone(), self.snapshot(self.next_change));
            *self = Self::start(&run.0, &run.1, &run.2, self.share, places)?;
        }
        let index = self.share.index_of(row);
        let moves = &mut self.moves;
        moves.given = 0;
        let made = self.stages[index].make(row, &mut self.input, moves)?;
        let lane = row % self.share.count;
        moves.places.drain(..).for_each(|place| self.places.move_to(Place { lane, ..place }));
        for Marks(_, stream, words) in moves.marks.drain(..) {
            self.places.set_marks(Marks(lane, stream, words));
        }
        self.places.lanes[index].1 = moves.given;
        self.input.look_ahead(index, moves.streams_read.drain(..), row + self.share.count);
        match &self.late_exclusions {
            Some((first, transformer)) if row >= *first => {
                made.map(|made| without_excluded(transformer, made, row)).transpose()
            }
            _ => Ok(made),
        }
    }

    /// A repeat in the place of a row whose lane has ended.
    pub fn make_again(&mut self, row: u64) -> Result<Option<LaneRow>> {
        Ok(self.input.take_again(self.share.index_of(row))?.and_then(LaneRow::of_item))
    }

    /// Where the lanes are, once all their rows before this one have been made.
    pub fn snapshot(&self, rows: u64) -> Snapshot {
        Snapshot { rows, reach: self.input.reach.clone(), ..self.places.clone() }
    }

    /// The same with the counted streams' places, as a state needs it.
    pub fn state(&mut self, rows: u64) -> Result<Snapshot> {
        let (mut snapshot, saved) = (self.snapshot(rows), &self.run.2.own);
        if rows > saved.rows {
            self.input.add_counted(&mut snapshot)?;
        } else {
            snapshot.counted.clone_from(&saved.counted);
        }
        for own in &saved.counted {
            snapshot.reach_at_least(own.member, saved.reach.get(own.member).copied().unwrap_or(0));
        }
        Ok(snapshot)
    }

    pub fn is_dropped(&self, stream: u64) -> bool {
        self.input.samples.is_dropped(stream as usize)
    }
}

/// A bucket's window must be made as it was when it began, or its other rows would change places.
fn without_excluded(transformer: &Transformer, mut made: LaneRow, row: u64) -> Result<LaneRow> {
    match &mut made.content {
        Content::Packed(packed) => packed.leave_out(|id| transformer.is_excluded(id)),
        Content::Sample { id, .. } if transformer.is_excluded(*id) => {
            return Ok(LaneRow::of_item(transformer.row_in_place_of(*id, row)?).unwrap_or(made));
        }
        _ => {}
    }
    Ok(made)
}
