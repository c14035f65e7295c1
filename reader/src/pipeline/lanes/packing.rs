//! The stage that packs. It has a packer for each stream that its lane reads, so a row is of one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use mds_transform::{Document, Pack, Packer, PackerState};

use super::input::{Claimed, Input, RowNumber};
use super::row::LaneRow;
use super::stage::{Moves, Stage};
use crate::Result;
use crate::state::Place;

pub(super) struct Packing {
    /// The lane's index among the rank's.
    lane: usize,
    /// For each of the lane's tracks.
    packs: Arc<[Pack]>,
    streams: BTreeMap<usize, StreamPacker>,
}

struct StreamPacker {
    packer: Packer,
    /// Which rows the documents in the packer's window are.
    held: VecDeque<RowNumber>,
}

impl StreamPacker {
    fn new(pack: &Pack, place: &Place) -> Self {
        let state = PackerState { document: 0, offset: place.offset, taken: place.taken };
        Self { packer: Packer::new(pack, state), held: VecDeque::new() }
    }
}

impl Packing {
    pub fn new(lane: usize, packs: Arc<[Pack]>, places: &[Place]) -> Self {
        let streams = places.iter().filter_map(|own| {
            Some((own.stream as usize, StreamPacker::new(packs.get(own.stream as usize)?, own)))
        });
        Self { lane, streams: streams.collect(), packs }
    }
}

impl Stage for Packing {
    fn make(&mut self, row: u64, input: &mut Input, moves: &mut Moves) -> Result<Option<LaneRow>> {
        loop {
            let first_held = |stream| self.streams.get(&stream)?.held.front().copied();
            let stream = match input.claim_row(self.lane, row, first_held)? {
                Claimed::Stream(stream) => stream,
                Claimed::Made(made) => return Ok(Some(made)),
            };
            let track = input.track_of(self.lane, stream);
            let begin = || StreamPacker::new(&self.packs[stream], &Place::default());
            let StreamPacker { packer, held } = self.streams.entry(stream).or_insert_with(begin);

            let first_document = packer.state().document;
            // After a resume, the packer passes over those that its marks say are used up.
            let mut read_to = |end: u64| -> Result<Option<Arc<Document>>> {
                let mut last = None;
                while first_document + (held.len() as u64) < end {
                    let Some((at, item)) = input.take(track)? else { return Ok(None) };
                    held.push_back(at);
                    last = item.into_document();
                }
                Ok(last)
            };
            let packed = packer.next_row(&mut |number| read_to(number + 1))?;
            let PackerState { document, offset, taken } = packer.state();
            read_to(document)?;
            held.drain(..held.len().min((document - first_document) as usize));
            moves.note(
                stream,
                held.front().copied().unwrap_or(input.next_of(track)),
                (offset, taken),
            );

            // In a mixture, another stream takes the place of one that has just reached its cap.
            if packed.is_some() || !input.samples.counts_rows() {
                return Ok(packed.map(|packed| LaneRow::of_packed(packed, stream)));
            }
        }
    }
}
