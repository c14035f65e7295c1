//! Each sample's rows, and their lengths.

use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::kept;
use crate::Result;
use crate::key::Key;
use crate::order::SampleRef;
use crate::pipeline::pool::Transformed;
use crate::pipeline::transformer::{Item, Transformer};
use crate::stats::Dropped;

/// An epoch's samples, each after its place.
pub(super) type EpochOrder = Arc<Vec<(u64, SampleRef)>>;

/// A sample's first word has a bit for each of these, and above them the number of its rows.
const CAUSES: [Dropped; 5] =
    [Dropped::Bad, Dropped::Where, Dropped::Transform, Dropped::Overlong, Dropped::Excluded];

pub(super) struct Count {
    /// For each sample a word, and then its rows' [words](words_of).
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

    /// Refuses a sample whose rows aren't those that were counted.
    pub fn check(&self, sample: usize, made: &Transformed, by: &Transformer) -> Result<()> {
        let (rows, counted) = (&made.outcome.rows, self.lengths(sample));
        let lengths = || words_of(rows, by);
        if lengths().count() == counted.len()
            && (self.lacks_lengths || lengths().eq(counted.iter().copied()))
        {
            return Ok(());
        }
        self.key.into_iter().for_each(kept::forget);
        let cause = format!(
            "its rows have the lengths {:?}, but had {counted:?} when they were counted. The data has changed, or a function draws without its `rng` parameter or keeps state. In `workers`, global generators are seeded too",
            Vec::from_iter(lengths())
        );
        Err(by.blame(made.id, mds_transform::Error::Invalid(cause)))
    }

    /// Of some samples in turn, and if wanted of their rows' lengths. It is above 0, and exact in JSON.
    pub fn digest(&self, samples: impl Iterator<Item = usize>, has_lengths: bool) -> u64 {
        let mut hasher = Xxh3Default::new();
        for lengths in samples.map(|sample| self.lengths(sample)) {
            hasher.update(&(lengths.len() as u32).to_le_bytes());
            lengths
                .iter()
                .filter(|_| has_lengths)
                .for_each(|own| hasher.update(&own.to_le_bytes()));
        }
        hasher.digest() >> 16 | 1
    }

    /// What `stats` counts of a sample.
    pub fn causes(&self, sample: usize) -> impl Iterator<Item = Dropped> {
        let word = self.words[self.starts[sample] as usize];
        CAUSES.into_iter().filter(move |&cause| word >> cause as u32 & 1 == 1)
    }
}

/// Each row's length. For a grouper its shape follows, which is 0 if the row is left out.
pub(super) fn words_of(rows: &[Item], by: &Transformer) -> impl Iterator<Item = u32> {
    let words = 1 + usize::from(by.is_grouped);
    rows.iter().flat_map(move |item| {
        let shape = if let Item::Row { shape, .. } = item { *shape } else { 0 };
        [item.length().try_into().unwrap_or(u32::MAX), shape].into_iter().take(words)
    })
}

pub(super) fn starts_in(words: &[u32]) -> Vec<u32> {
    let (mut starts, mut start) = (Vec::new(), 0);
    while let Some(&word) = words.get(start) {
        starts.push(start as u32);
        start += 1 + (word as usize >> CAUSES.len());
    }
    starts
}
