//! Some of a run's lanes, which make their rows in turn and know where they are.

use std::sync::Arc;

use super::bucket::Bucket;
use super::input::Input;
use super::packing::Packing;
use super::stage::{LaneRow, Moves, PassOn, Stage};
use crate::Result;
use crate::order::{BatchingMethod, LaneShare};
use crate::pipeline::fetch::LaneSamples;
use crate::pipeline::source::Source;
use crate::state::{Lanes, Place, Snapshot, Start};

pub(super) struct Rows {
    pub share: LaneShare,
    input: Input,
    stages: Vec<Box<dyn Stage>>,
    /// Where the lanes are after the rows so far, but for its `rows` and `reach`.
    places: Snapshot,
    moves: Moves,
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
        let Source { transformer, job, options, cancel, .. } = source;
        let dataset = &transformer.dataset;
        let at = (lanes, share, &places);
        let samples = LaneSamples::start(
            (dataset, job, start),
            at,
            transformer.columns.as_deref(),
            cancel.clone(),
        )?;
        let input = Input::new(source, samples, &places, share.count, start.is_lenient)?;

        let shared = Arc::new(lanes.clone());
        let stage_of = |(index, &(lane, given)): (usize, &(u64, u64))| -> Box<dyn Stage> {
            let inner: Box<dyn Stage> = match &options.pack {
                Some(pack) => {
                    Box::new(Packing::new(index, pack, shared.clone(), places.places_of(lane)))
                }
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
        Ok(Self { share, input, stages, places, moves: Moves::default() })
    }

    pub fn notices(&self) -> &[String] {
        &self.input.samples.notices
    }

    /// Makes a global row, which must be its lane's next. `None` once that has ended.
    pub fn make(&mut self, row: u64) -> Result<Option<LaneRow>> {
        let index = self.share.index_of(row);
        let moves = &mut self.moves;
        moves.given = 0;
        let made = self.stages[index].make(row, &mut self.input, moves)?;
        let lane = row % self.share.count;
        moves.places.drain(..).for_each(|place| self.places.move_to(Place { lane, ..place }));
        self.places.lanes[index].1 = moves.given;
        self.input.look_ahead(index, moves.streams_read.drain(..), row + self.share.count);
        Ok(made)
    }

    /// A repeat in the place of a row whose lane has ended.
    pub fn make_again(&mut self, row: u64) -> Result<Option<LaneRow>> {
        Ok(self.input.take_again(self.share.index_of(row))?.and_then(LaneRow::of_item))
    }

    /// Where the lanes are, once all their rows before this one have been made.
    pub fn snapshot(&self, rows: u64) -> Snapshot {
        Snapshot { rows, reach: self.input.reach.clone(), ..self.places.clone() }
    }

    pub fn is_dropped(&self, stream: u64) -> bool {
        self.input.samples.is_dropped(stream as usize)
    }
}
