//! How many samples each stream gives to an epoch.

use serde::{Deserialize, Serialize};

use super::rng::Rng;
use crate::Result;
use crate::error::invalid;

/// A stream's weight. Proportions can't be combined with the other kinds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Weight {
    /// Each sample once, or with an epoch size, a share that follows the stream's size.
    #[default]
    Natural,
    /// A share of the epoch, relative to the other streams' proportions.
    Proportion(#[serde(with = "exact")] f64),
    /// Each sample this many times.
    Repeat(#[serde(with = "exact")] f64),
    /// This many samples.
    Choose(u64),
}

impl Weight {
    pub(super) fn asks_for_samples(self) -> bool {
        match self {
            Self::Choose(count) => count > 0,
            Self::Proportion(proportion) => proportion > 0.0,
            Self::Natural | Self::Repeat(_) => false,
        }
    }
}

/// A float as its bits, since the last one can decide a stream's count.
mod exact {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(number: &f64, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_u64(number.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<f64, D::Error> {
        u64::deserialize(source).map(f64::from_bits)
    }
}

/// All streams' weights, and the epoch's size if that is given.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Weighting {
    pub weights: Vec<Weight>,
    pub epoch_size: Option<u64>,
}

const MAX_EPOCH_SIZE: u64 = 1 << 53;

/// Each stream's samples in an epoch, and its proportion.
pub(super) fn weigh(
    weights: &[Weight],
    samples: &[u64],
    epoch_size: Option<u64>,
    seed: u64,
) -> Result<(Vec<u64>, Vec<f64>)> {
    let is_relative = |weight: &Weight| matches!(weight, Weight::Proportion(_));
    for (stream, weight) in weights.iter().enumerate() {
        if is_relative(weight) != is_relative(&weights[0]) {
            return Err(invalid!(
                "stream {stream}: relative (`proportion`) and absolute (`repeat`, `choose`, none) weights are incompatible"
            ));
        }
        if matches!(weight, Weight::Proportion(x) | Weight::Repeat(x) if !(x.is_finite() && *x >= 0.0))
        {
            return Err(invalid!(
                "stream {stream}: a weight must be non-negative and finite, but is {weight:?}"
            ));
        }
    }
    let too_large = || invalid!("an epoch can have at most 2**53 samples");
    let all_natural = weights.iter().all(|weight| *weight == Weight::Natural);
    if is_relative(&weights[0]) || all_natural && epoch_size.is_some() {
        let size = epoch_size.unwrap_or(samples.iter().sum());
        let relative = weights.iter().zip(samples).map(|(weight, &samples)| match weight {
            Weight::Proportion(proportion) => *proportion,
            _ => samples as f64,
        });
        return if size > MAX_EPOCH_SIZE {
            Err(too_large())
        } else {
            apportion(relative.collect(), size, seed)
        };
    }
    if epoch_size.is_some() {
        return Err(invalid!(
            "`epoch_size` can't be combined with `repeat` or `choose`, which settle it themselves"
        ));
    }
    let choose = weights.iter().zip(samples).map(|(weight, &samples)| match weight {
        Weight::Repeat(repeat) => (repeat * samples as f64) as u64,
        Weight::Choose(choose) => *choose,
        _ => samples,
    });
    let choose: Vec<u64> = choose.collect();
    let size = choose.iter().fold(0, |size: u64, &count| size.saturating_add(count));
    let proportions = choose.iter().map(|&count| count as f64 / size as f64).collect();
    if size > MAX_EPOCH_SIZE { Err(too_large()) } else { Ok((choose, proportions)) }
}

fn apportion(mut proportions: Vec<f64>, size: u64, seed: u64) -> Result<(Vec<u64>, Vec<f64>)> {
    let total = pairwise_sum(&proportions);
    proportions.iter_mut().for_each(|proportion| *proportion /= total);
    let mut choose: Vec<u64> =
        proportions.iter().map(|proportion| (size as f64 * proportion) as u64).collect();
    let left_over = size
        .checked_sub(choose.iter().sum())
        .filter(|&left| total > 0.0 && left <= choose.len() as u64);
    let left_over = left_over.ok_or_else(|| {
        invalid!("proportions that add up to {total} can't share an epoch of {size}")
    })?;
    for stream in Rng::new(seed.into()).choose(choose.len() as u32, left_over as u32) {
        choose[stream as usize] += 1;
    }
    Ok((choose, proportions))
}

/// Adds in numpy's order, since the last bit can decide a stream's count.
fn pairwise_sum(terms: &[f64]) -> f64 {
    if terms.len() > 128 {
        let (left, right) = terms.split_at(terms.len() / 16 * 8);
        return pairwise_sum(left) + pairwise_sum(right);
    }
    let (rows, rest) = terms.as_chunks::<8>();
    let [a, b, c, d, e, f, g, h] =
        rows.iter().fold([0.0; 8], |sums, row| std::array::from_fn(|n| sums[n] + row[n]));
    rest.iter().fold(((a + b) + (c + d)) + ((e + f) + (g + h)), |sum, term| sum + term)
}
