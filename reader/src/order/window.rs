//! The samples at some consecutive positions.

use std::ops::Range;
use std::sync::Arc;

use super::inventory::SampleRef;
use super::memo::SharedWords;

pub(crate) struct Window {
    positions: Range<u64>,
    samples: Samples,
}

enum Samples {
    From(SampleRef),
    Words(SharedWords),
    Listed(Arc<[SampleRef]>),
}

impl Window {
    /// Of samples that follow each other in one shard.
    pub fn consecutive(positions: Range<u64>, first: SampleRef) -> Self {
        Self { positions, samples: Samples::From(first) }
    }

    /// The words are the first position, and then the samples.
    pub fn of_words(words: SharedWords) -> Self {
        Self {
            positions: words[0]..words[0] + words.len() as u64 - 1,
            samples: Samples::Words(words),
        }
    }

    pub fn listed(first_position: u64, samples: Arc<[SampleRef]>) -> Self {
        let positions = first_position..first_position + samples.len() as u64;
        Self { positions, samples: Samples::Listed(samples) }
    }

    #[inline]
    pub fn get(&self, position: u64) -> Option<SampleRef> {
        self.positions.contains(&position).then(|| {
            let offset = position - self.positions.start;
            match &self.samples {
                Samples::From(first) => SampleRef(first.0 + offset),
                Samples::Words(words) => SampleRef(words[1 + offset as usize]),
                Samples::Listed(samples) => samples[offset as usize],
            }
        })
    }
}
