//! What a lane's stages have in common, and the simplest of them.

use super::input::{Claimed, Input, RowNumber};
use super::row::LaneRow;
use crate::Result;
use crate::state::{Marks, Place};

/// What making a row has done to a lane's state.
#[derive(Default)]
pub(super) struct Moves {
    /// Its new places, in order. The lane's number is left at 0.
    pub places: Vec<Place>,
    /// Likewise, the marks that go with those.
    pub marks: Vec<Marks>,
    /// The streams that it has read.
    pub streams_read: Vec<usize>,
    /// The rows that its bucket has given of its window.
    pub given: u64,
}

impl Moves {
    pub fn note(&mut self, stream: usize, at: RowNumber, (offset, taken): (u64, u64)) {
        let RowNumber { number, row } = at;
        let (epoch, sample) = (number.epoch, number.sample);
        self.places.push(Place {
            lane: 0,
            stream: stream as u64,
            epoch,
            sample,
            row,
            offset,
            taken,
        });
        self.streams_read.push(stream);
    }
}

/// One stage of one lane.
pub(super) trait Stage: Send {
    /// Makes the global row with this number. `None` once the lane has ended.
    fn make(&mut self, row: u64, input: &mut Input, moves: &mut Moves) -> Result<Option<LaneRow>>;
}

/// Hands on each of the samples' rows as it is.
pub(super) struct PassOn {
    /// The lane's index among the rank's.
    pub lane: usize,
}

impl Stage for PassOn {
    fn make(&mut self, row: u64, input: &mut Input, moves: &mut Moves) -> Result<Option<LaneRow>> {
        loop {
            let stream = match input.claim_row(self.lane, row, |_| None)? {
                Claimed::Stream(stream) => stream,
                Claimed::Made(made) => return Ok(Some(made)),
            };
            let track = input.track_of(self.lane, stream);
            let taken = input.take(track)?;
            moves.note(stream, input.next_of(track), (0, 0));
            // In a mixture, another stream takes the place of one that has just reached its cap.
            if taken.is_some() || !input.samples.counts_rows() {
                return Ok(taken.and_then(|(_, item)| LaneRow::of_item(item)));
            }
        }
    }
}
