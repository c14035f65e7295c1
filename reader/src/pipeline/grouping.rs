//! Choosing the rows of a batch that has one shape, or a budget. This is arithmetic on sizes alone.
//!
//! Each batch begins with the row that has waited longest, so no rare shape or length is left behind.
//! It is filled with the rows of that shape that are nearest in length, from a window that slides along
//! the order. So there is no window's end at which batches come out short, and a state is just the
//! first row that waits, and a mark for each later one that has been taken.

use std::collections::{BTreeSet, HashSet, VecDeque};

use super::options::{BatchOptions, Ragged};
use crate::Result;
use crate::error::invalid;

/// The marks in one number. JSON holds such numbers exactly.
const MARKS_IN_WORD: usize = 48;

/// With `drop_last`, so many short batches in a row mean that none will be full.
const MOST_DROPPED: usize = 100_000;

/// When a batch is full.
#[derive(Debug, Clone, Copy)]
enum Limit {
    Rows(u64),
    /// Each row counts as the longest one, rounded up to a multiple.
    Padded {
        budget: u64,
        multiple_of: u64,
    },
    /// Each row counts as its own length.
    Flat {
        budget: u64,
    },
}

/// A row's shape and length.
pub(crate) type Size = (u32, u64);

/// A row's sample, and its number among that sample's. It is the same in each epoch.
pub(crate) type Source = (u64, u64);

/// Makes batches of rows that are numbered from 0.
pub(crate) struct Grouper {
    limit: Limit,
    /// The rows, or under a budget the lengths, that the window spans.
    reach: u64,
    drops_short: bool,
    /// The number of the window's first row.
    first: u64,
    /// What each of its rows counts for, and its size and source unless it has been taken.
    window: VecDeque<(u64, Option<(Size, Source)>)>,
    span: u64,
    waiting: BTreeSet<(Size, u64)>,
    /// After a resume, whether each of the rows that are still to be read has been taken.
    marks: VecDeque<bool>,
}

impl Grouper {
    /// `size` is a batch's budget if the options have one, and otherwise its rows. `marks` are those of a [state](Self::marks).
    pub fn new(options: &BatchOptions, size: u64, marks: &[u64]) -> Self {
        let bucket = options.bucket.as_ref();
        let by = bucket.and_then(|own| own.by.as_ref()).and_then(|by| options.ragged.get(by));
        let (size, budget) = (size.max(1), options.budget().map(|_| size));
        let limit = match (budget, by) {
            (None, _) => Limit::Rows(size),
            (Some(budget), Some(Ragged::Flat { .. })) => Limit::Flat { budget },
            (Some(budget), _) => Limit::Padded { budget, multiple_of: options.bucket_multiple() },
        };
        let bits = |&word: &u64| (0..MARKS_IN_WORD).map(move |bit| word >> bit & 1 == 1);
        let mut marks = VecDeque::from_iter(marks.iter().flat_map(bits));
        while marks.pop_back_if(|is_taken| !*is_taken).is_some() {}
        Self {
            limit,
            reach: size * bucket.map_or(1, |own| own.window as u64),
            drops_short: options.drop_last && budget.is_none(),
            first: 0,
            window: VecDeque::new(),
            span: 0,
            waiting: BTreeSet::new(),
            marks,
        }
    }

    /// The first row that hasn't been taken.
    pub fn first(&self) -> u64 {
        self.first
    }

    /// A bit for each row from the first on, set if it has been taken.
    pub fn marks(&self) -> Vec<u64> {
        let all = self.window.iter().map(|(_, size)| size.is_none());
        let mut words = Vec::new();
        for (at, _) in all.chain(self.marks.iter().copied()).enumerate().filter(|own| own.1) {
            words.resize(at / MARKS_IN_WORD + 1, 0);
            words[at / MARKS_IN_WORD] |= 1 << (at % MARKS_IN_WORD);
        }
        words
    }

    /// The numbers of the next batch's rows, in order. `read` gives the next row's size and source, `Some(None)` for
    /// a row that is left out, and `None` at the end.
    pub fn next_batch(
        &mut self,
        mut read: impl FnMut() -> Result<Option<Option<(Size, Source)>>>,
    ) -> Result<Option<Vec<u64>>> {
        for _ in 0..MOST_DROPPED {
            while (self.span < self.reach || !self.marks.is_empty())
                && let Some(size) = read()?
            {
                self.push(size);
            }
            let Some(&(_, Some((size, _)))) = self.window.front() else { return Ok(None) };
            let mut batch = Vec::new();
            for (size, number) in self.nearest((size, self.first)) {
                self.waiting.remove(&(size, number));
                self.window[(number - self.first) as usize].1 = None;
                batch.push(number);
            }
            self.slide();
            if !self.drops_short || !self.has_room(batch.len() as u64 + 1, 0, 0) {
                batch.sort_unstable();
                return Ok(Some(batch));
            }
        }
        Err(invalid!(
            "no shape fills a batch within the `bucket`'s window, so `drop_last` leaves none: raise the window"
        ))
    }

    fn push(&mut self, size: Option<(Size, Source)>) {
        let weight = match (self.limit, size) {
            (Limit::Rows(_), _) | (_, None) => 1,
            (_, Some(((_, length), _))) => length.max(1),
        };
        let is_taken = self.marks.pop_front().unwrap_or(false);
        let size = size.filter(|_| !is_taken);
        self.waiting.extend(size.map(|(size, _)| (size, self.first + self.window.len() as u64)));
        self.window.push_back((weight, size));
        self.span += weight;
        self.slide();
    }

    fn slide(&mut self) {
        while let Some((weight, _)) = self.window.pop_front_if(|(_, size)| size.is_none()) {
            self.span -= weight;
            self.first += 1;
        }
    }

    /// A row, and as many of its neighbours as fit. Over small data the window spans epochs, and
    /// the nearest would be a row's own copies, so those wait for other batches.
    fn nearest(&self, oldest: (Size, u64)) -> Vec<(Size, u64)> {
        let ((shape, own), _) = oldest;
        let is_alike = |row: &(Size, u64)| row.0.0 == shape;
        let mut shorter =
            self.waiting.range(..oldest).rev().copied().take_while(is_alike).peekable();
        let mut longer =
            self.waiting.range(oldest..).skip(1).copied().take_while(is_alike).peekable();
        let (mut batch, mut longest, mut sum) = (vec![oldest], own.max(1), own.max(1));
        let source_of = |number: u64| self.window[(number - self.first) as usize].1.map(|it| it.1);
        let mut sources = HashSet::from([source_of(oldest.1)]);
        loop {
            let distance = |&((_, length), _): &(Size, u64)| {
                let fits =
                    self.has_room(batch.len() as u64 + 1, longest.max(length), sum + length.max(1));
                fits.then_some(length.abs_diff(own))
            };
            let next = match (shorter.peek().and_then(distance), longer.peek().and_then(distance)) {
                (Some(down), Some(up)) if down < up => shorter.next(),
                (_, Some(_)) => longer.next(),
                (Some(_), None) => shorter.next(),
                (None, None) => None,
            };
            let Some(row @ ((_, length), _)) = next else { return batch };
            if !sources.insert(source_of(row.1)) {
                continue;
            }
            (longest, sum) = (longest.max(length), sum + length.max(1));
            batch.push(row);
        }
    }

    fn has_room(&self, rows: u64, longest: u64, sum: u64) -> bool {
        match self.limit {
            Limit::Rows(most) => rows <= most,
            Limit::Padded { budget, multiple_of } => {
                rows.saturating_mul(longest.next_multiple_of(multiple_of)) <= budget
            }
            Limit::Flat { budget } => sum <= budget,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::Rng;
    use crate::pipeline::options::Bucket;

    fn options(window: usize, budget: Option<u64>) -> BatchOptions {
        BatchOptions::default().bucket(Bucket { window, by: Some("x".into()), budget })
    }

    /// Each batch, with the state after it.
    fn run(
        options: &BatchOptions,
        sizes: &[Option<Size>],
        (from, marks): (u64, &[u64]),
    ) -> Vec<(Vec<u64>, u64, Vec<u64>)> {
        let mut grouper = Grouper::new(options, options.budget().unwrap_or(8), marks);
        let with_source = |(size, at): (&Option<Size>, u64)| size.map(|size| (size, (at, 0)));
        let mut rest = sizes[from as usize..].iter().zip(from..).map(with_source);
        let next = || {
            let batch = grouper.next_batch(|| Ok(rest.next())).unwrap()?;
            let batch = batch.into_iter().map(|number| from + number).collect();
            Some((batch, from + grouper.first(), grouper.marks()))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn each_row_comes_once_and_any_state_resumes() {
        let mut dice = Rng::new(1);
        for round in 0..40 {
            let budget = (round % 2 == 0).then_some(200);
            let options = options(1 + dice.below(9) as usize, budget);
            let mut size = || {
                let shape = 1 + (1 + dice.below(30)).ilog2();
                (dice.below(20) > 0).then(|| (shape, dice.below(100)))
            };
            let sizes = Vec::from_iter((0..300).map(|_| size()));
            let all = run(&options, &sizes, (0, &[]));
            for (at, (batch, first, marks)) in all.iter().enumerate() {
                assert_eq!(run(&options, &sizes, (*first, marks)), all[at + 1..]);
                let own = Vec::from_iter(batch.iter().map(|&row| sizes[row as usize].unwrap()));
                assert!(own.iter().all(|size| size.0 == own[0].0));
                let longest = own.iter().map(|size| size.1).max().unwrap();
                assert!(budget.map_or(own.len() <= 8, |it| own.len() as u64 * longest <= it));
            }
            let mut taken = Vec::from_iter(all.into_iter().flat_map(|(batch, ..)| batch));
            taken.sort_unstable();
            assert!(taken.into_iter().eq((0..300).filter(|&row| sizes[row as usize].is_some())));
        }
    }

    #[test]
    fn batches_are_full_and_have_little_padding() {
        let mut dice = Rng::new(2);
        let shapes = Vec::from_iter((0..20_000).map(|_| Some((dice.below(10) as u32, 3))));
        let batches = run(&options(50, None), &shapes, (0, &[]));
        assert!(batches.iter().filter(|(batch, ..)| batch.len() < 8).count() <= 10);

        let lengths = Vec::from_iter((0..20_000).map(|_| Some((1, 1 + dice.below(1000)))));
        let all: u64 = lengths.iter().flatten().map(|size| size.1).sum();
        let batches = run(&options(50, Some(20_000)), &lengths, (0, &[]));
        let filled = all as f64 / (batches.len() * 20_000) as f64;
        assert!(filled > 0.9, "{filled}");
    }
}
