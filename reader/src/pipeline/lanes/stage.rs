//! What a lane's stages have in common, and the simplest of them.

use mds_transform::{PackedRow, Row};

use super::input::{Claimed, Input, RowNumber};
use crate::Result;
use crate::pipeline::transformer::Item;
use crate::state::Place;

/// One row of a batch.
pub(crate) struct LaneRow {
    pub content: Content,
    /// What a bucket sorts by: a sample's length, or the cost of attention in a packed row.
    pub size: u64,
    /// The size of the row that would have had its place, without a bucket.
    pub unbucketed_size: u64,
    /// The stream that it is of, where that is known.
    pub stream: usize,
}

pub(crate) enum Content {
    Sample {
        id: u64,
        row: Row<'static>,
        is_padding: bool,
    },
    Packed(PackedRow),
    /// A replay passed over it, since its stream has been dropped, or is counted.
    Dropped,
}

impl LaneRow {
    pub fn new(content: Content, size: u64, stream: usize) -> Self {
        Self { content, size, unbucketed_size: size, stream }
    }

    pub fn of_packed(packed: PackedRow, stream: usize) -> Self {
        let cost = packed.lengths().map(|length| (length as u64).pow(2)).sum();
        Self::new(Content::Packed(packed), cost, stream)
    }

    pub fn of_item(item: Item) -> Option<Self> {
        let Item::Row { id, row, length, stream, is_padding } = item else { return None };
        Some(Self::new(Content::Sample { id, row, is_padding }, length, stream))
    }
}

/// What making a row has done to a lane's state.
#[derive(Default)]
pub(super) struct Moves {
    /// Its new places, in order. The lane's number is left at 0.
    pub places: Vec<Place>,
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
