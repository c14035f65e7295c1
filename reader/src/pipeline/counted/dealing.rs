//! Which of an epoch's global rows holds what. This is arithmetic on lengths alone.

use std::collections::HashMap;

use mds_transform::{PackMethod, Piece, PlannedRow, RowShape, plan_rows};

use super::{MOST_ROWS, too_many};
use crate::Result;
use crate::order::Rng;

/// `best_fit` chooses among so many documents for each lane, and at least [`SMALLEST_WINDOW`].
const WINDOW: usize = 53;
const SMALLEST_WINDOW: usize = 1024;

/// The most rows that follow each other in the order and go to one lane.
const LONGEST_RUN: f64 = 1024.0;

pub(crate) struct RowDealer {
    pub lanes: usize,
    /// Lane `l` takes the samples whose numbers equal `l` modulo this, as far as they last.
    pub parts: usize,
    pub packing: Option<(RowShape, PackMethod)>,
}

impl RowDealer {
    /// Pieces in their order, with those joined that follow each other. Too many rows are refused.
    pub fn joined(&self, mut pieces: Vec<Piece>) -> Result<Vec<Piece>> {
        pieces.sort_unstable();
        pieces.dedup_by(|next, last| {
            let goes_on = (next.sample, next.row, next.start) == (last.sample, last.row, last.end);
            last.end = if goes_on { next.end } else { last.end };
            goes_on
        });
        let tokens: u64 = pieces.iter().map(|own| own.tokens() as u64).sum();
        if self.packing.is_some_and(|(shape, _)| tokens / shape.length as u64 > MOST_ROWS) {
            return Err(too_many());
        }
        Ok(pieces)
    }

    /// The rows of one part's documents.
    pub fn planned(&self, documents: Vec<Piece>) -> Vec<PlannedRow> {
        match self.packing {
            Some((shape, method)) => {
                let window = (WINDOW * (self.lanes / self.parts)).max(SMALLEST_WINDOW);
                plan_rows(&documents, shape, method, window)
            }
            None => documents.into_iter().map(|own| [own].into()).collect(),
        }
    }

    /// The global rows from `first_row` on. Row `r` is of the lane `r % lanes`.
    pub fn rows_of(&self, documents: Vec<Piece>, first_row: u64) -> Vec<PlannedRow> {
        let lanes_of_part = self.lanes / self.parts;
        let mut parts = vec![Vec::new(); self.parts];
        documents.into_iter().for_each(|own| parts[own.sample as usize % self.parts].push(own));
        let mut parts = Vec::from_iter(parts.into_iter().map(|documents| self.planned(documents)));
        let run = self.run_for(&parts[0]);
        let turns = parts.iter().map(|rows| rows.len() / lanes_of_part).min().unwrap_or(0);
        let mut rest =
            Vec::from_iter(parts.iter_mut().flat_map(|it| it.split_off(turns * lanes_of_part)));
        rest.sort_by_key(|row| row[0].sample);

        let mut parts =
            Vec::from_iter(parts.into_iter().map(|own| in_runs(own, lanes_of_part, run)));
        let dealt = (first_row..).take(turns * self.lanes);
        let dealt = dealt.filter_map(|row| parts[(row % self.parts as u64) as usize].next());
        dealt.chain(in_runs(rest, self.lanes, run)).collect()
    }

    /// Each rank that has a piece of a sample must transform all of it. So a lane gets runs of rows, long
    /// enough that this repeats about an eighth of the work.
    pub fn run_for(&self, rows: &[PlannedRow]) -> usize {
        let mut samples = HashMap::<u32, (f64, f64, usize)>::new();
        for (number, row) in rows.iter().enumerate().take(1 << 16) {
            for piece in row {
                let (work, further_rows, latest) =
                    samples.entry(piece.sample).or_insert((0.0, 0.0, number));
                *work += if self.packing.is_some() { piece.tokens() as f64 } else { 1.0 };
                *further_rows += f64::from(std::mem::replace(latest, number) != number);
            }
        }
        // These are whole numbers, whose sums are exact in any order.
        let all: f64 = samples.values().map(|&(work, ..)| work).sum();
        let repeated: u128 =
            samples.values().map(|&(work, rows, _)| work as u128 * rows as u128).sum();
        (8.0 * repeated as f64 / all.max(1.0)).round().clamp(1.0, LONGEST_RUN) as usize
    }

    /// Has each lane hand out each window of its rows by size, in the same shuffled order of sizes.
    pub fn bucket(&self, rows: &mut [PlannedRow], window: usize, seed: u64) {
        let size_of = |row: &PlannedRow| -> u64 {
            let power = if self.packing.is_some() { 2 } else { 1 };
            row.iter().map(|piece| (piece.tokens() as u64).pow(power)).sum()
        };
        for (number, rows) in (0..).zip(rows.chunks_mut(window * self.lanes)) {
            let mut turns_by_size = Vec::from_iter(0..window);
            Rng::new(u128::from(seed) << 64 | number).shuffle(&mut turns_by_size);
            for lane in 0..self.lanes.min(rows.len()) {
                let mut own =
                    Vec::from_iter(rows[lane..].iter_mut().step_by(self.lanes).map(std::mem::take));
                own.sort_by_key(size_of);
                let count = own.len();
                for (turn, row) in turns_by_size.iter().filter(|&&turn| turn < count).zip(own) {
                    rows[turn * self.lanes + lane] = row;
                }
            }
        }
    }
}

/// The same rows, in such an order that each lane gets `run` that followed each other.
fn in_runs(
    mut rows: Vec<PlannedRow>,
    lanes: usize,
    run: usize,
) -> impl Iterator<Item = PlannedRow> {
    let window = lanes * run;
    (0..rows.len()).map(move |at| {
        let (first, turn, lane) = (at - at % window, at % window / lanes, at % lanes);
        let size = window.min(rows.len() - first);
        std::mem::take(&mut rows[first + lane * (size / lanes) + lane.min(size % lanes) + turn])
    })
}

/// Spreads the last rows' pieces over further rows, until there are `wanted` or each is alone. Rows
/// before `first` stay. Gives the first that has changed.
pub(super) fn spread(rows: &mut Vec<PlannedRow>, first: usize, wanted: usize) -> usize {
    let mut missing = wanted.saturating_sub(rows.len());
    let mut tail = Vec::new();
    while missing > 0
        && rows.len() > first
        && let Some(row) = rows.pop()
    {
        let parts = row.len().min(missing + 1);
        missing -= parts - 1;
        let ends = |part: usize| part * row.len() / parts;
        tail.extend(
            (0..parts).rev().map(|part| PlannedRow::from(&row[ends(part)..ends(part + 1)])),
        );
    }
    let changed = rows.len();
    rows.extend(tail.into_iter().rev());
    changed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn documents(lengths: impl Iterator<Item = u32>) -> Vec<Piece> {
        (0..).zip(lengths).map(|(sample, end)| Piece { sample, row: 0, start: 0, end }).collect()
    }

    #[test]
    fn a_long_document_stays_in_few_lanes() {
        let dealing = RowDealer {
            lanes: 16,
            parts: 1,
            packing: Some((RowShape::of_length(10), PackMethod::Concat)),
        };
        let rows = dealing.rows_of(documents([500; 400].into_iter()), 0);
        let mut visits = Vec::from_iter((0..).zip(&rows).map(|(at, row)| (row[0].sample, at % 16)));
        visits.sort_unstable();
        visits.dedup();
        assert_eq!(rows.len(), 20_000);
        assert!(visits.len() < 400 * 5 / 4, "{}", visits.len());
    }

    #[test]
    fn a_lane_keeps_to_its_part_until_the_end() {
        let mut dice = Rng::new(1);
        let all = documents((0..20_000).map(|_| 1 + dice.below(89) as u32));
        let dealing = RowDealer {
            lanes: 8,
            parts: 4,
            packing: Some((RowShape::of_length(100), PackMethod::BestFit)),
        };
        let rows = dealing.rows_of(all.clone(), 3);
        let is_foreign =
            |(at, row): &(u32, &PlannedRow)| row.iter().any(|it| it.sample % 4 != at % 4);
        let first_foreign = (3..).zip(&rows).position(|own| is_foreign(&own)).unwrap();
        assert!(first_foreign > rows.len() * 97 / 100);
        let mut pieces = Vec::from_iter(rows.into_iter().flatten());
        pieces.sort_unstable();
        assert_eq!(pieces, all);
    }

    #[test]
    fn spreading_changes_as_few_rows_as_it_can() {
        let all = documents([1; 12].into_iter());
        let sizes_after = |first, wanted| {
            let mut rows = Vec::from_iter(all.chunks(4).map(PlannedRow::from));
            let changed = spread(&mut rows, first, wanted);
            assert!(rows.iter().flatten().eq(&all));
            (changed, Vec::from_iter(rows.iter().map(PlannedRow::len)))
        };
        assert_eq!(sizes_after(0, 2), (3, vec![4, 4, 4]));
        assert_eq!(sizes_after(0, 7), (1, vec![4, 2, 2, 1, 1, 1, 1]));
        assert_eq!(sizes_after(2, 99), (2, vec![4, 4, 1, 1, 1, 1]));
    }
}
