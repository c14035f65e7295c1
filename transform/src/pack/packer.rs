//! One lane's documents become rows.

use std::collections::VecDeque;
use std::sync::Arc;

use super::subset_sum::SubsetSum;
use super::{Document, Pack, PackMethod, PackedRow, RowShape};

/// `best_fit` chooses among this many documents. A mask of them is exact in any JSON parser.
const WINDOW: usize = 53;

/// Where a packer is among its documents.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PackerState {
    /// The number of the first document that has tokens left.
    pub document: u64,
    /// That document's tokens that are in earlier rows.
    pub offset: u64,
    /// A bit for that document and for each that follows, set if `best_fit` has used it up.
    pub taken: u64,
}

/// Makes rows from numbered documents.
pub struct Packer {
    shape: RowShape,
    method: PackMethod,
    state: PackerState,
    /// The documents from `state.document` on, as far as they have been read.
    window: VecDeque<Arc<Document>>,
    search: SubsetSum,
    /// About those of the latest row, so that the next one's list needn't grow.
    pieces_before: usize,
}

/// Gives the document with a number, or `None` after the last.
type Read<'a, E> = &'a mut dyn FnMut(u64) -> Result<Option<Arc<Document>>, E>;

impl Packer {
    /// Goes on from `state`.
    pub fn new(pack: &Pack, state: PackerState) -> Self {
        let window = VecDeque::new();
        Self {
            shape: pack.shape(),
            method: pack.method(),
            state,
            window,
            search: SubsetSum::default(),
            pieces_before: 0,
        }
    }

    /// Where the next row starts.
    pub fn state(&self) -> PackerState {
        self.state
    }

    /// The next row, or `None` once no token is left. `read` gives the document with a number, or
    /// `None` after the last.
    pub fn next_row<E>(&mut self, read: Read<'_, E>) -> Result<Option<PackedRow>, E> {
        let mut row = PackedRow::default();
        row.pieces.reserve(self.pieces_before);
        let mut has_chosen = false;
        let mut room = self.shape.length;
        while room > 0
            && self.shape.pieces_after(row.pieces.len()) > 0
            && let Some(first) = self.document(0, read)?
        {
            let left = first.len().saturating_sub(self.state.offset as usize);
            // One that is longer than a row must be cut anyway, so it can fill any room.
            let may_be_cut = self.method == PackMethod::Concat || first.len() > self.shape.length;
            // A row always starts with the first document, so that none waits for ever.
            if may_be_cut || row.tokens == 0 || self.has_no_choice(room, read)? {
                self.take_from_first(&first, left.min(room), &mut row);
                room -= self.shape.room_for(left.min(room));
            } else if has_chosen {
                break;
            } else {
                self.fill_up(&mut row, room, read)?;
                room = self.shape.length - row.room_taken(self.shape);
                has_chosen = true;
            }
        }
        self.pieces_before = row.pieces.len().next_multiple_of(8);
        Ok((row.tokens > 0).then_some(row))
    }

    /// The document so many after the first.
    fn document<E>(&mut self, at: usize, read: Read<'_, E>) -> Result<Option<Arc<Document>>, E> {
        while self.window.len() <= at {
            let number = self.state.document + self.window.len() as u64;
            let Some(document) = read(number)? else { return Ok(None) };
            self.window.push_back(document);
        }
        Ok(Some(self.window[at].clone()))
    }

    fn is_taken(&self, at: usize) -> bool {
        self.state.taken >> at & 1 == 1
    }

    /// Whether all documents in the window fit the room.
    fn has_no_choice<E>(&mut self, room: usize, read: Read<'_, E>) -> Result<bool, E> {
        let mut tokens = 0;
        for at in 0..WINDOW {
            let Some(document) = self.document(at, read)? else { break };
            tokens += if self.is_taken(at) { 0 } else { self.shape.room_for(document.len()) };
            if tokens > room {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn take_from_first(&mut self, first: &Arc<Document>, tokens: usize, row: &mut PackedRow) {
        let start = self.state.offset as usize;
        row.push(first, start..start + tokens);
        self.state.offset += tokens as u64;
        if start + tokens >= first.len() {
            self.state.offset = 0;
            self.state.taken |= 1;
            self.move_on();
        }
    }

    /// Adds the whole documents that leave the least room, and of those the earliest.
    fn fill_up<E>(&mut self, row: &mut PackedRow, room: usize, read: Read<'_, E>) -> Result<(), E> {
        self.search.reset(room);
        let mut candidates = Vec::new();
        for at in 0..WINDOW {
            if self.search.is_full() {
                break;
            }
            let Some(document) = self.document(at, read)? else { break };
            if !self.is_taken(at) && document.len() <= room {
                self.search.add(self.shape.room_for(document.len()));
                candidates.push((at, document));
            }
        }
        for ((at, document), is_chosen) in candidates.into_iter().zip(self.search.best()) {
            if is_chosen && self.shape.pieces_after(row.pieces.len()) > 0 || document.is_empty() {
                row.push(&document, 0..document.len());
                self.state.taken |= 1 << at;
            }
        }
        self.move_on();
        Ok(())
    }

    /// Passes the documents at the front that are used up.
    fn move_on(&mut self) {
        let used_up = self.state.taken.trailing_ones();
        self.window.drain(..self.window.len().min(used_up as usize));
        self.state.document += u64::from(used_up);
        self.state.taken = self.state.taken.checked_shr(used_up).unwrap_or(0);
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use proptest::prelude::*;

    use super::*;
    use crate::{Cell, Numbers, Row};

    type Pieces = Vec<(u64, Range<usize>)>;

    /// Each row's pieces, and the state after it.
    fn rows(pack: &Pack, lengths: &[usize], state: PackerState) -> Vec<(Pieces, PackerState)> {
        let mut read = |number: u64| {
            let Some(&length) = lengths.get(number as usize) else { return Ok(None) };
            let mut row = Row::default();
            row.set("input_ids", Cell::Numbers(Numbers::from_slice(&vec![0u8; length])));
            Document::of(number, row, pack, |_, _| false).map(|it| Some(it.into()))
        };
        let mut packer = Packer::new(pack, state);
        let mut rows = Vec::new();
        while let Some(row) = packer.next_row(&mut read).unwrap() {
            let pieces = row.pieces.iter().map(|(document, tokens)| (document.id, tokens.clone()));
            rows.push((pieces.collect(), packer.state()));
        }
        rows
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 100,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn each_token_comes_once_and_any_state_gives_the_same_rows(
            lengths in prop::collection::vec(prop_oneof![0usize..3, 0usize..40, 0usize..300], 0..150),
            length in 8usize..130,
            method in prop::sample::select(vec![PackMethod::Concat, PackMethod::BestFit]),
            multiple_of in prop_oneof![Just(1usize), 2usize..9],
            max_pieces in prop::option::of(1usize..8),
        ) {
            let length = length.next_multiple_of(multiple_of);
            let mut pack = Pack::new(length);
            (pack.multiple_of, pack.max_pieces) = (multiple_of, max_pieces);
            pack.method = Some(method);
            let all = rows(&pack, &lengths, PackerState::default());
            let mut done = vec![0; lengths.len()];
            for (number, (pieces, state)) in all.iter().enumerate() {
                let taken: usize = pieces.iter().map(|(_, it)| it.len().next_multiple_of(multiple_of)).sum();
                let is_full = taken == length || Some(pieces.len()) == max_pieces;
                prop_assert!(taken <= length && max_pieces.is_none_or(|most| pieces.len() <= most));
                prop_assert!(is_full || method == PackMethod::BestFit || number + 1 == all.len());
                for (id, tokens) in pieces {
                    let whole = lengths[*id as usize];
                    prop_assert_eq!(std::mem::replace(&mut done[*id as usize], tokens.end), tokens.start);
                    prop_assert!(method == PackMethod::Concat || whole > length || tokens.len() == whole);
                }
                prop_assert_eq!(&rows(&pack, &lengths, *state)[..], &all[number + 1..]);
            }
            prop_assert_eq!(done, lengths);
        }
    }

    #[test]
    fn best_fit_fills_rows_with_documents_of_any_usual_size() {
        let mut dice = fastrand::Rng::with_seed(1);
        // Documents of half a row leave few small ones to fill the gaps with.
        for (median, least) in [(30.0, 0.99), (600.0, 0.99), (2000.0, 0.99), (4000.0, 0.985)] {
            let mut draw = || {
                let normal: f64 = (0..12).map(|_| dice.f64() - 0.5).sum();
                (median * normal.exp()) as usize
            };
            let lengths = Vec::from_iter((0..6_000_000 / median as usize).map(|_| draw()));
            let mut pack = Pack::new(8192);
            pack.method = Some(PackMethod::BestFit);
            let rows = rows(&pack, &lengths, PackerState::default()).len();
            let fill = lengths.iter().sum::<usize>() as f64 / (rows * 8192) as f64;
            assert!(fill > least, "{fill} for documents of about {median}");
        }
    }
}
