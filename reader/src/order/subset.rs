//! Choosing some of a data set's samples, without rewriting it.

use std::ops::Range;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::intervals::{interval_of, running_totals};
use crate::Result;
use crate::error::invalid;

/// Some samples, by their ids. A stream or a data set that is opened with a subset behaves as if it had
/// only those, in stored order.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Subset {
    /// Consecutive samples.
    Range(Range<u64>),
    /// Distinct ids, in any order.
    Ids(Vec<u64>),
    /// Whether each sample is chosen.
    Mask(Vec<bool>),
    /// The samples that a split holds out.
    Validation(Split),
    /// All that a split doesn't hold out.
    Train(Split),
}

/// A random choice of samples, which follows from these and the number of samples alone.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Split {
    /// Below 1, the fraction to hold out. Otherwise the number.
    pub held_out: f64,
    /// The seed.
    pub seed: u64,
    /// Chooses among so many of the first samples, and leaves later ones for training. Data can then
    /// grow, and no sample changes sides.
    pub samples: Option<u64>,
    /// Whether it may choose among several streams together. Its sides then change with any of them.
    pub across_streams: bool,
}

impl Subset {
    pub(super) fn split(&self) -> Option<Split> {
        match *self {
            Self::Validation(split) | Self::Train(split) => Some(split),
            _ => None,
        }
    }
}

/// The chosen ids, in rising order.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Chosen {
    Range(Range<u64>),
    Ids(Vec<u64>),
    /// A bit for each sample, and how many are set before each [`BLOCK`] of words.
    Bits(Vec<u64>, Vec<u64>),
}

const BLOCK: usize = 16;

impl Chosen {
    /// Also gives a hash of the choice. Checkpoints keep that, so it must never change.
    pub fn with_digest(subset: Subset, samples: u64) -> Result<(Self, u64)> {
        let pinned = subset.split().and_then(|split| split.samples).unwrap_or(samples);
        if pinned > samples {
            return Err(invalid!("the split has `samples={pinned}`, but there are only {samples}"));
        }
        let is_train = matches!(subset, Subset::Train(_));
        let chosen = Self::new(subset, pinned)?;
        let digest = chosen.digest();
        match chosen {
            Self::Bits(mut words, _) if pinned < samples => {
                words.resize(samples.div_ceil(64) as usize, 0);
                for id in (pinned..samples).filter(|_| is_train) {
                    words[id as usize / 64] |= 1 << (id % 64);
                }
                Ok((Self::of_bits(words), digest))
            }
            _ => Ok((chosen, digest)),
        }
    }

    fn new(subset: Subset, samples: u64) -> Result<Self> {
        let beyond = |id| invalid!("the subset has the id {id}, but there are {samples} samples");
        Ok(match subset {
            Subset::Range(range) if range.end > samples => return Err(beyond(range.end - 1)),
            Subset::Range(range) => Self::Range(range.start.min(range.end)..range.end),
            Subset::Ids(mut ids) => {
                ids.sort_unstable();
                if let Some(pair) = ids.windows(2).find(|pair| pair[0] == pair[1]) {
                    return Err(invalid!(
                        "the subset has the id {} twice: to repeat samples, use `repeat`",
                        pair[0]
                    ));
                }
                ids.last().filter(|&&id| id >= samples).map_or(Ok(()), |&id| Err(beyond(id)))?;
                Self::Ids(ids)
            }
            Subset::Mask(mask) if mask.len() as u64 != samples => {
                return Err(invalid!(
                    "the subset's mask has {} values, but there are {samples} samples",
                    mask.len()
                ));
            }
            Subset::Mask(mask) => Self::of_bits(
                mask.chunks(64)
                    .map(|bits| bits.iter().rfold(0, |word, &bit| word << 1 | u64::from(bit)))
                    .collect(),
            ),
            Subset::Validation(split) => Self::of_bits(split.draw(samples, true)?),
            Subset::Train(split) => Self::of_bits(split.draw(samples, false)?),
        })
    }

    fn of_bits(words: Vec<u64>) -> Self {
        let before = running_totals(words.chunks(BLOCK).map(ones));
        Self::Bits(words, before)
    }

    /// How many are chosen below `id`.
    pub fn count_below(&self, id: u64) -> u64 {
        match self {
            Self::Range(range) => id.clamp(range.start, range.end) - range.start,
            Self::Ids(ids) => ids.partition_point(|&chosen| chosen < id) as u64,
            Self::Bits(words, before) => {
                let word = (id / 64) as usize;
                let partial = words.get(word).map_or(0, |bits| bits & ((1 << (id % 64)) - 1));
                before[word / BLOCK] + ones(&words[word / BLOCK * BLOCK..word]) + ones(&[partial])
            }
        }
    }

    /// The id of the `nth` chosen sample, which is known to lie in `within`.
    #[inline]
    pub fn id(&self, nth: u64, within: Range<u64>) -> u64 {
        match self {
            Self::Range(range) => range.start + nth,
            Self::Ids(ids) => ids[nth as usize],
            Self::Bits(words, before) => {
                let [first, last] =
                    [within.start, within.end - 1].map(|id| id as usize / 64 / BLOCK);
                let block = first + interval_of(&before[first..=last], nth);
                let mut word = block * BLOCK;
                let mut left = nth - before[block];
                while let Some(rest) = left.checked_sub(words[word].count_ones().into()) {
                    word += 1;
                    left = rest;
                }
                let bits = (0..left).fold(words[word], |bits, _| bits & (bits - 1));
                word as u64 * 64 + u64::from(bits.trailing_zeros())
            }
        }
    }

    fn digest(&self) -> u64 {
        match self {
            Self::Range(range) => xxh3_64(bytemuck::bytes_of(&[range.start, range.end])),
            Self::Ids(words) | Self::Bits(words, _) => xxh3_64(bytemuck::cast_slice(words)),
        }
    }
}

fn ones(words: &[u64]) -> u64 {
    words.iter().map(|word| u64::from(word.count_ones())).sum()
}

impl Split {
    /// One over all samples of one stream.
    pub fn new(held_out: f64, seed: u64) -> Self {
        Self { held_out, seed, samples: None, across_streams: false }
    }

    /// How many of so many samples it holds out.
    pub(super) fn count(self, samples: u64) -> f64 {
        if self.held_out < 1.0 { (self.held_out * samples as f64).round() } else { self.held_out }
    }

    /// One side's bits. Models are trained on them, so the draws must never change.
    fn draw(self, samples: u64, is_held_out: bool) -> Result<Vec<u64>> {
        let Self { held_out, seed, .. } = self;
        let count = self.count(samples);
        if !(count >= 1.0 && count < samples as f64 && count.fract() == 0.0) {
            return Err(invalid!(
                "a split can't hold out {held_out} of {samples} samples: each side needs a whole number of them, and at least one"
            ));
        }
        let mut words = bytemuck::try_zeroed_vec::<u64>(samples.div_ceil(64) as usize)
            .map_err(|()| invalid!("there is no memory to split {samples} samples"))?;
        // The smaller side is drawn, so that at most every other draw hits a sample again.
        let mut left = (count as u64).min(samples - count as u64);
        let draws_held_out = 2 * count as u64 <= samples;
        for draw in 0u64.. {
            let id = ((u128::from(xxh3_64_with_seed(&draw.to_le_bytes(), seed))
                * u128::from(samples))
                >> 64) as usize;
            left -= u64::from(words[id / 64] >> (id % 64) & 1 == 0);
            words[id / 64] |= 1 << (id % 64);
            if left == 0 {
                break;
            }
        }
        if draws_held_out != is_held_out {
            words.iter_mut().for_each(|word| *word = !*word);
            words
                .last_mut()
                .into_iter()
                .for_each(|last| *last &= u64::MAX >> (samples.wrapping_neg() % 64));
        }
        Ok(words)
    }
}
