//! Which lane takes which of an epoch's planned rows, when lanes ask in no fixed order.
//!
//! A lane has a run of rows that follow each other, so that it transforms a long document once. When
//! no run is left, it takes half of another lane's, as in work stealing.

use std::collections::VecDeque;
use std::ops::Range;

pub(super) struct Runs {
    /// The row that comes before any other, if there is one.
    first: Option<usize>,
    /// The rows that are in no run yet.
    rest: Range<usize>,
    length: usize,
    of_lanes: Vec<Range<usize>>,
    /// All lanes that have a row, and some that have none.
    holders: VecDeque<usize>,
}

impl Runs {
    pub fn new(rows: usize, has_first: bool, lanes: usize, length: usize) -> Self {
        let first = (has_first && rows > 0).then_some(0);
        let mut own = Self {
            first,
            rest: usize::from(first.is_some())..rows,
            length: length.min(rows / lanes).max(1),
            of_lanes: Vec::new(),
            holders: (0..lanes.min(rows)).collect(),
        };
        own.of_lanes = (0..lanes).map(|_| own.next_run()).collect();
        own
    }

    fn next_run(&mut self) -> Range<usize> {
        let start = self.rest.start;
        self.rest.start = (start + self.length).min(self.rest.end);
        start..self.rest.start
    }

    /// `None` once all rows have been taken.
    pub fn take(&mut self, lane: usize) -> Option<usize> {
        if let Some(first) = self.first.take() {
            return Some(first);
        }
        while self.of_lanes[lane].is_empty() {
            let other = self.holders.pop_front()?;
            let Range { start, end } = self.of_lanes[other];
            if start < end {
                let middle = start + (end - start) / 2;
                (self.of_lanes[other], self.of_lanes[lane]) = (start..middle, middle..end);
                self.holders.extend([other, lane]);
            }
        }
        let row = self.of_lanes[lane].next();
        if self.of_lanes[lane].is_empty() {
            self.of_lanes[lane] = self.next_run();
        }
        row
    }

    /// A lane's next row, unless another takes it first.
    pub fn peek(&self, lane: usize) -> Option<usize> {
        self.of_lanes[lane].clone().next()
    }

    /// The rows that haven't been taken.
    pub fn left(&self) -> impl Iterator<Item = usize> {
        self.first
            .into_iter()
            .chain(self.of_lanes.iter().cloned().flatten())
            .chain(self.rest.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::Rng;

    #[test]
    fn each_row_is_taken_once_whichever_lanes_ask() {
        let mut rng = Rng::new(3);
        for _ in 0..300 {
            let [rows, lanes, length] = [200, 20, 30].map(|most| rng.below(most) as usize);
            let (has_first, asking) = (rng.below(2) == 0, 1 + rng.below(lanes as u64 + 1));
            let mut runs = Runs::new(rows, has_first, lanes + 1, length);
            let mut taken = Vec::new();
            while let Some(row) = runs.take(rng.below(asking) as usize) {
                taken.push(row);
                assert_eq!(taken.len() + runs.left().count(), rows);
            }
            assert!(!has_first || taken.first().is_none_or(|&row| row == 0));
            taken.sort_unstable();
            assert_eq!(taken, Vec::from_iter(0..rows));
        }
    }

    #[test]
    fn a_lane_keeps_to_its_run() {
        let mut runs = Runs::new(100, false, 4, 10);
        assert_eq!([2, 0, 2, 2, 0].map(|lane| runs.take(lane).unwrap()), [20, 0, 21, 22, 1]);
    }
}
