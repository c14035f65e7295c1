//! Packing documents of which only the lengths are at hand.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use smallvec::{SmallVec, smallvec};

use super::subset_sum::SubsetSum;
use super::{PackMethod, RowShape};

/// A row is filled from so many documents, whose lengths are spread over its room.
const CANDIDATES: usize = 32;

const FIRST: Piece = Piece { sample: 0, row: 0, start: 0, end: 0 };

/// Some tokens of one of a sample's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Piece {
    /// The sample's place in the order.
    pub sample: u32,
    /// Among the rows that its transforms give.
    pub row: u32,
    /// The first token.
    pub start: u32,
    /// The token after the last.
    pub end: u32,
}

impl Piece {
    /// How many there are.
    pub fn tokens(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// Takes off so many tokens at the front, or all that there are.
    fn split_off(&mut self, tokens: usize) -> Self {
        let start = self.start;
        self.start += tokens.min(self.tokens()) as u32;
        Self { start, end: self.start, ..*self }
    }
}

/// The pieces of one row.
pub type PlannedRow = SmallVec<[Piece; 1]>;

/// Rows that have each token once. `best_fit` chooses among `window` documents at a time.
pub fn plan_rows(
    documents: &[Piece],
    shape: RowShape,
    method: PackMethod,
    window: usize,
) -> Vec<PlannedRow> {
    if method == PackMethod::Concat {
        return concatenated(documents, shape);
    }
    let mut rows = Vec::new();
    let mut windows = documents.chunks(window).peekable();
    let mut carried = PlannedRow::new();
    let mut search = SubsetSum::default();
    while let Some(window) = windows.next() {
        let mut left = BTreeSet::new();
        let mut filled = Vec::new();
        for mut document in carried.drain(..).chain(window.iter().copied()) {
            while document.tokens() >= shape.length {
                let whole = document.split_off(shape.length);
                filled.push((whole, smallvec![whole]));
            }
            if document.tokens() > 0 {
                left.insert((shape.room_for(document.tokens()), Reverse(document)));
            }
        }
        let mut packed = fit(left, shape, &mut search);
        if windows.peek().is_some() {
            carried = packed.pop().map(|(_, row)| row).unwrap_or_default();
        }
        filled.append(&mut packed);
        // Otherwise each window would go from long documents to short ones.
        filled.sort_unstable_by_key(|&(longest, _)| longest);
        rows.extend(filled.into_iter().map(|(_, row)| row));
    }
    rows
}

/// Takes as many of the documents' first tokens off them as fit some room.
pub fn take_front(documents: &mut [Piece], shape: RowShape, mut room: usize) -> PlannedRow {
    let mut row = PlannedRow::new();
    for document in documents.iter_mut().filter(|own| own.tokens() > 0) {
        if room == 0 {
            break;
        }
        let piece = document.split_off(room);
        room = room.saturating_sub(shape.room_for(piece.tokens()));
        row.push(piece);
    }
    row
}

fn concatenated(documents: &[Piece], shape: RowShape) -> Vec<PlannedRow> {
    let mut rows = Vec::<PlannedRow>::new();
    let mut room = 0;
    for mut document in documents.iter().copied() {
        while document.tokens() > 0 {
            if rows.last().is_none_or(|row| room == 0 || shape.pieces_after(row.len()) == 0) {
                rows.push(PlannedRow::new());
                room = shape.length;
            }
            let piece = document.split_off(room);
            rows.last_mut().into_iter().for_each(|row| row.push(piece));
            room -= shape.room_for(piece.tokens());
        }
    }
    rows
}

/// By the room that they take, and among equal ones with the earliest last.
type ByLength = BTreeSet<(usize, Reverse<Piece>)>;

/// Rows that hold these documents, each with its longest.
///
/// Filling each row to the brim uses up the short documents, and can leave only such as don't go
/// together. Then it is better to let the longest ones go in pairs that leave some room.
fn fit(documents: ByLength, shape: RowShape, search: &mut SubsetSum) -> Vec<(Piece, PlannedRow)> {
    let length = shape.length;
    let tokens: usize = documents.iter().map(|(tokens, _)| tokens).sum();
    let mut best = fit_with_slack(documents.clone(), shape, 0, search);
    for percent in [2, 4, 6, 8, 11, 15] {
        if best.len() * 99 <= tokens.div_ceil(length) * 100 {
            break;
        }
        let rows = fit_with_slack(documents.clone(), shape, length * percent / 100, search);
        if rows.len() < best.len() {
            best = rows;
        }
    }
    best
}

/// Two documents are a row if they leave less room than `slack`.
fn fit_with_slack(
    mut left: ByLength,
    shape: RowShape,
    slack: usize,
    search: &mut SubsetSum,
) -> Vec<(Piece, PlannedRow)> {
    let mut rows = Vec::new();
    while let Some((tokens, Reverse(longest))) = left.pop_last() {
        let most = shape.pieces_after(1);
        let room = shape.length - tokens;
        let partner = left.range(..=(room, Reverse(FIRST))).next_back().copied();
        let mut row = match partner.filter(|(tokens, _)| most > 0 && room - tokens < slack) {
            Some(partner) => left.take(&partner).into_iter().map(|(_, it)| it.0).collect(),
            None => fill_up(room, most, &mut left, search),
        };
        row.push(longest);
        row.sort_unstable();
        rows.push((longest, row));
    }
    rows
}

/// Takes at most `most` documents that fill some room best. Long ones are preferred, since short ones fit anywhere.
fn fill_up(
    mut room: usize,
    most: usize,
    left: &mut ByLength,
    search: &mut SubsetSum,
) -> PlannedRow {
    let mut row = PlannedRow::new();
    loop {
        search.reset(room);
        let mut candidates = Vec::with_capacity(CANDIDATES);
        for share in (1..=CANDIDATES).rev() {
            let longest = ((room * share).div_ceil(CANDIDATES), Reverse(FIRST));
            // Below the last candidate, so that none comes twice.
            let below = candidates.last().map_or(longest, |&last| longest.min(last));
            let Some(&found) = left.range(..below).next_back().filter(|_| !search.is_full()) else {
                break;
            };
            search.add(found.0);
            candidates.push(found);
        }
        if candidates.is_empty() || row.len() == most {
            return row;
        }
        // Where lengths are alike, the candidates are few, but one may have an exact complement.
        for at in 0..candidates.len() {
            let longest = (room - candidates[at].0, Reverse(FIRST));
            let found = left.range(..=longest).next_back().filter(|it| !candidates.contains(it));
            if let Some(&found) = found.filter(|_| !search.is_full()) {
                search.add(found.0);
                candidates.push(found);
            }
        }
        let chosen = candidates.into_iter().zip(search.best()).filter(|&(_, is_chosen)| is_chosen);
        for (found, _) in chosen.take(most - row.len()) {
            left.remove(&found);
            room -= found.0;
            row.push(found.1.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn documents(lengths: impl Iterator<Item = u32>) -> Vec<Piece> {
        (0..).zip(lengths).map(|(sample, end)| Piece { sample, row: 0, start: 0, end }).collect()
    }

    #[test]
    fn each_token_comes_once_and_best_fit_cuts_only_what_is_too_long() {
        let mut dice = fastrand::Rng::with_seed(1);
        for case in 0..300 {
            let multiple_of = if dice.bool() { 1 } else { dice.usize(2..9) };
            let max_pieces = dice.bool().then(|| dice.usize(1..8));
            let (length, window) =
                (dice.usize(1..130).next_multiple_of(multiple_of), dice.usize(1..60));
            let shape = RowShape { length, multiple_of, max_pieces };
            let lengths = (0..dice.usize(..150)).map(|_| dice.u32(..[3, 40, 300][case % 3]));
            let all = documents(lengths);
            let method = PackMethod::ALL[case % 2];
            let rows = plan_rows(&all, shape, method, window);
            let taken = |row: &PlannedRow| {
                row.iter().map(|it| it.tokens().next_multiple_of(multiple_of)).sum::<usize>()
            };
            assert!(rows.iter().all(|row| (1..=length).contains(&taken(row))));
            assert!(rows.iter().all(|row| max_pieces.is_none_or(|most| row.len() <= most)));
            let is_full = |row: &PlannedRow| taken(row) == length || Some(row.len()) == max_pieces;
            let is_concat = method == PackMethod::Concat;
            assert!(!is_concat || rows.iter().rev().skip(1).all(is_full));
            let mut pieces = Vec::from_iter(rows.into_iter().flatten());
            pieces.sort_unstable();
            let mut done = vec![0; all.len()];
            for piece in pieces {
                let whole = all[piece.sample as usize];
                assert_eq!(
                    std::mem::replace(&mut done[piece.sample as usize], piece.end),
                    piece.start
                );
                assert!(is_concat || whole.tokens() > length || piece == whole);
            }
            assert!(done.into_iter().eq(all.iter().map(|whole| whole.end)));
        }
    }

    #[test]
    fn best_fit_fills_rows_where_the_lengths_allow() {
        let mut dice = fastrand::Rng::with_seed(1);
        let mut log_normal = |median: f64, spread: f64| {
            let normal: f64 = (0..12).map(|_| dice.f64() - 0.5).sum();
            ((median * (spread * normal).exp()) as u32).min(2048)
        };
        let mut cases = Vec::from(
            [(30.0, 1.0), (300.0, 0.7), (500.0, 0.3), (600.0, 1.0)]
                .map(|(median, spread)| documents((0..20_000).map(|_| log_normal(median, spread)))),
        );
        cases.extend(
            [1..2048, 400..1000].map(|own| documents((0..20_000).map(|_| dice.u32(own.clone())))),
        );
        let fills = Vec::from_iter(cases.iter().map(|all| {
            let rows = plan_rows(all, RowShape::of_length(2048), PackMethod::BestFit, 4096).len();
            all.iter().map(Piece::tokens).sum::<usize>() as f64 / (rows * 2048) as f64
        }));
        assert!(fills.iter().all(|&fill| fill > 0.98), "{fills:?}");
    }
}
