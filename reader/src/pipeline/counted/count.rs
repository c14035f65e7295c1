//! Each sample's rows, and their lengths.

use std::sync::Arc;

use crate::key::Key;
use crate::order::SampleRef;
use crate::stats::Dropped;

/// An epoch's samples, each after its place.
pub(super) type EpochOrder = Arc<Vec<(u64, SampleRef)>>;

/// A sample's first word has a bit for each of these, and above them the number of its rows.
const CAUSES: [Dropped; 5] =
    [Dropped::Bad, Dropped::Where, Dropped::Transform, Dropped::Overlong, Dropped::Excluded];

pub(super) struct Count {
    /// For each sample a word, and then each of its rows' lengths.
    words: Vec<u32>,
    /// Where each sample's words begin.
    starts: Vec<u32>,
    /// Whether it is of all samples by id, and serves every epoch. Otherwise it follows one's order.
    pub is_by_id: bool,
    /// Whether `where` alone was asked, so that the lengths aren't known.
    pub lacks_lengths: bool,
    /// Under which the node keeps it.
    pub key: Option<Key>,
}

impl Count {
    pub fn new(words: Vec<u32>, key: Option<Key>, lacks_lengths: bool) -> Self {
        Self { starts: starts_in(&words), words, is_by_id: key.is_some(), lacks_lengths, key }
    }

    /// The first word of a sample with so many rows.
    pub fn first_word(rows: usize, causes: impl Iterator<Item = Dropped>) -> u32 {
        causes.fold((rows as u32) << CAUSES.len(), |word, cause| word | 1 << cause as u32)
    }

    /// The lengths of a sample's rows.
    pub fn lengths(&self, sample: usize) -> &[u32] {
        let start = self.starts[sample] as usize;
        &self.words[start + 1..][..self.words[start] as usize >> CAUSES.len()]
    }

    /// What `stats` counts of a sample.
    pub fn causes(&self, sample: usize) -> impl Iterator<Item = Dropped> {
        let word = self.words[self.starts[sample] as usize];
        CAUSES.into_iter().filter(move |&cause| word >> cause as u32 & 1 == 1)
    }
}

pub(super) fn starts_in(words: &[u32]) -> Vec<u32> {
    let (mut starts, mut start) = (Vec::new(), 0);
    while let Some(&word) = words.get(start) {
        starts.push(start as u32);
        start += 1 + (word as usize >> CAUSES.len());
    }
    starts
}
