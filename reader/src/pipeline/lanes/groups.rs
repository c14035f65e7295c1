//! The stage that makes whole batches: of one shape, or within a budget. Each is one global row, so that
//! no rank needs to know another's samples. As in packing, a row is of one of a mixture's streams.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::input::{Claimed, Input, RowNumber};
use super::row::{Content, LaneRow};
use super::stage::{Moves, Stage};
use crate::Result;
use crate::pipeline::grouping::Grouper;
use crate::pipeline::options::BatchOptions;
use crate::state::Marks;

pub(super) struct Groups {
    /// The lane's index among the rank's.
    lane: usize,
    options: Arc<BatchOptions>,
    /// A batch's rows, or its budget.
    size: u64,
    streams: BTreeMap<usize, StreamGrouper>,
}

struct StreamGrouper {
    grouper: Grouper,
    /// The rows in its window. Those that have been handed on are gone.
    held: VecDeque<(RowNumber, Option<LaneRow>)>,
}

impl Groups {
    pub fn new(lane: usize, options: Arc<BatchOptions>, size: u64, marks: &[Marks]) -> Self {
        let resumed = |Marks(_, stream, words): &Marks| {
            let grouper = Grouper::new(&options, size, words);
            (*stream as usize, StreamGrouper { grouper, held: VecDeque::new() })
        };
        Self { lane, streams: marks.iter().map(resumed).collect(), options, size }
    }
}

impl Stage for Groups {
    fn make(&mut self, row: u64, input: &mut Input, moves: &mut Moves) -> Result<Option<LaneRow>> {
        loop {
            let first_held = |stream| Some(self.streams.get(&stream)?.held.front()?.0);
            let stream = match input.claim_row(self.lane, row, first_held)? {
                Claimed::Stream(stream) => stream,
                Claimed::Made(made) => return Ok(Some(made)),
            };
            let track = input.track_of(self.lane, stream);
            let StreamGrouper { grouper, held } = self.streams.entry(stream).or_insert_with(|| {
                let grouper = Grouper::new(&self.options, self.size, &[]);
                StreamGrouper { grouper, held: VecDeque::new() }
            });

            let first = grouper.first();
            let batch = grouper.next_batch(|| {
                let Some((at, item)) = input.take(track)? else { return Ok(None) };
                let (_, own) = held.push_back_mut((at, LaneRow::of_item(item)));
                Ok(Some(own.as_ref().and_then(|own| match own.content {
                    Content::Sample { id, .. } => Some(((own.shape, own.size), (id, at.row))),
                    _ => None,
                })))
            })?;
            let take = |number: u64| held[(number - first) as usize].1.take();
            let rows = batch.map(|numbers| numbers.into_iter().filter_map(take).collect());
            held.drain(..(grouper.first() - first) as usize);
            moves.note(stream, held.front().map_or(input.next_of(track), |own| own.0), (0, 0));
            moves.marks.push(Marks(0, stream as u64, grouper.marks()));

            // In a mixture, another stream takes the place of one that has just reached its cap.
            if rows.is_some() || !input.samples.counts_rows() {
                return Ok(rows.map(|rows| LaneRow::of_group(rows, stream)));
            }
        }
    }
}
