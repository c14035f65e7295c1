//! A lane's samples in another order, so that each batch has samples of like length.
//!
//! Each lane sorts a window of its samples by length. All lanes then hand them out in the same
//! shuffled order of sizes, so that a global batch has each lane's shortest, say, or its tenth
//! longest. No lane needs another's lengths, and all GPUs get about equal work in each step.

use mds_transform::{PackerState, Row};

use super::documents::Documents;
use crate::Result;
use crate::order::Rng;
use crate::pipeline::fetch::Seeded;
use crate::pipeline::group::BucketedRow;
use crate::pipeline::options::BatchOptions;

pub(super) struct Bucket {
    window: u64,
    /// The padded columns, each with the length that it is cut to.
    padded: Vec<(String, usize)>,
    seed: u64,
    lanes: u64,
    /// The number of the window's first document, and how many rows it has given.
    first: u64,
    given: u64,
    /// The rest of its rows, the next one last. Empty until it is read.
    rest: Vec<BucketedRow>,
}

impl Bucket {
    pub fn new(options: &BatchOptions, first: u64, given: u64, seed: u64, lanes: u64) -> Self {
        let padded = options
            .padded()
            .map(|(name, padding)| (name.clone(), padding.max_length.unwrap_or(usize::MAX)));
        let window = options.bucket.unwrap_or(1) as u64;
        Self { window, padded: padded.collect(), seed, lanes, first, given, rest: Vec::new() }
    }

    pub fn state(&self) -> PackerState {
        PackerState { document: self.first, offset: self.given, taken: 0 }
    }

    /// The global row with this number. Once no sample is left, that is a repeat.
    pub fn take(&mut self, number: u64, documents: &Documents) -> Result<BucketedRow> {
        while self.rest.is_empty() {
            let size = self.read_window(number / self.lanes, documents)?;
            if size == 0 {
                return self.row_of(&documents.read_again()?, documents);
            }
            // Only a state of a larger window has given so many.
            if self.given >= size {
                self.first += size;
                self.given -= size;
            }
        }
        let row = self.rest.swap_remove(self.rest.len() - 1);
        self.given += 1;
        if self.rest.is_empty() {
            self.first += std::mem::take(&mut self.given);
        }
        Ok(row)
    }

    /// Gives the number of samples in the window. `turn` counts the lane's rows so far.
    fn read_window(&mut self, turn: u64, documents: &Documents) -> Result<u64> {
        let mut rows = Vec::new();
        for number in self.first..self.first + self.window {
            let Some(seeded) = documents.read(number)? else { break };
            rows.push(self.row_of(&seeded, documents)?);
        }
        let plain_lengths = Vec::from_iter(rows.iter().map(|row| row.length));
        rows.sort_by_key(|row| row.length);
        let mut by_length = Vec::from_iter(rows.into_iter().map(Some));

        // It is the same for all lanes, also where their last windows differ in size.
        let mut sizes = Vec::from_iter(0..self.window as usize);
        let window_number = turn.saturating_sub(self.given) / self.window;
        Rng::new(u128::from(self.seed) << 64 | u128::from(window_number)).shuffle(&mut sizes);
        let shuffled = sizes.into_iter().filter_map(|size| by_length.get_mut(size)?.take());
        let rows = shuffled
            .zip(&plain_lengths)
            .map(|(row, &unbucketed_length)| BucketedRow { unbucketed_length, ..row });
        self.rest = rows.skip(self.given as usize).collect();
        self.rest.reverse();
        Ok(plain_lengths.len() as u64)
    }

    fn row_of(&self, seeded: &Seeded, documents: &Documents) -> Result<BucketedRow> {
        let transformed = documents.transformer().row_or_stand_in(seeded)?;
        let id = transformed.stand_in.as_ref().unwrap_or(&seeded.sample).id();
        let length = self.length_of(&transformed.row);
        Ok(BucketedRow { id, row: transformed.row.into_owned(), length, unbucketed_length: length })
    }

    /// That of its longest padded column. What can't be padded is refused when it is collated.
    fn length_of(&self, row: &Row<'_>) -> usize {
        let lengths = self.padded.iter().filter_map(|(name, most)| {
            let numbers = row.get(name)?.numbers().ok()??;
            numbers.shape.first().map(|length| *length.min(most))
        });
        lengths.max().unwrap_or(0)
    }
}
