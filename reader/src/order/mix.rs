//! How many samples each stream gives to an epoch.

use std::ops::Range;

use super::rng::Rng;
use crate::Result;
use crate::error::invalid;

/// A stream's weight. Proportions can't be combined with the other kinds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub enum Weight {
    /// Each sample once, or with an epoch size, a share that follows the stream's size.
    #[default]
    Natural,
    /// A share of the epoch, relative to the other streams' proportions.
    Proportion(f64),
    /// Each sample this many times.
    Repeat(f64),
    /// This many samples.
    Choose(u64),
}

/// A stream's part in each epoch.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Share {
    /// The stream's shards, among all.
    pub shards: Range<usize>,
    /// The samples that it has.
    pub samples: u64,
    /// The samples that it gives to an epoch.
    pub choose: u64,
    /// Its share of an epoch.
    pub proportion: f64,
}

/// All that an order needs to know of the data: shard sizes, and streams' shares.
#[derive(Debug, Clone, PartialEq)]
pub struct Mix {
    pub(crate) shard_sizes: Vec<u32>,
    pub(crate) shares: Vec<Share>,
    /// The id of each shard's first sample, and then the number of samples.
    first_ids: Vec<u64>,
}

/// A sample's shard, and its place in that shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SampleRef(pub u64);

impl SampleRef {
    pub fn new(shard: u32, index: u32) -> Self {
        Self(u64::from(shard) << 32 | u64::from(index))
    }

    pub fn shard(self) -> usize {
        (self.0 >> 32) as usize
    }

    pub fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

const MAX_EPOCH_SIZE: u64 = 1 << 53;

impl Mix {
    /// Weighs `streams`, each given as the sizes of its shards. `seed` decides which streams get
    /// the samples that rounding leaves over.
    pub fn new(streams: &[(Vec<u32>, Weight)], epoch_size: Option<u64>, seed: u64) -> Result<Self> {
        let weights: Vec<Weight> = streams.iter().map(|(_, weight)| *weight).collect();
        let samples: Vec<u64> =
            streams.iter().map(|(sizes, _)| sizes.iter().copied().map(u64::from).sum()).collect();
        if samples.is_empty() || samples.contains(&0) {
            return Err(invalid!(
                "a data set needs at least one stream, and each stream at least one sample"
            ));
        }
        let (choose, proportions) =
            weigh(&weights, &samples, epoch_size.filter(|&size| size > 0), seed)?;

        let mut shard_sizes = Vec::new();
        let mut shares = Vec::new();
        for (at, (sizes, _)) in streams.iter().enumerate() {
            let shards = shard_sizes.len()..shard_sizes.len() + sizes.len();
            shard_sizes.extend(sizes);
            shares.push(Share {
                shards,
                samples: samples[at],
                choose: choose[at],
                proportion: proportions[at],
            });
        }
        let first_ids = running_totals(shard_sizes.iter().copied().map(u64::from));
        Ok(Self { shard_sizes, shares, first_ids })
    }

    /// Each stream's part.
    pub fn shares(&self) -> &[Share] {
        &self.shares
    }

    /// The samples in each shard.
    pub fn shard_sizes(&self) -> &[u32] {
        &self.shard_sizes
    }

    /// The samples in an epoch, over all ranks and before padding.
    pub fn epoch_size(&self) -> u64 {
        self.shares.iter().map(|share| share.choose).sum()
    }

    /// The samples that the streams have.
    pub fn samples(&self) -> u64 {
        self.first_ids[self.shard_sizes.len()]
    }

    pub(crate) fn id_of(&self, sample: SampleRef) -> u64 {
        self.first_ids[sample.shard()] + sample.index() as u64
    }

    pub(crate) fn locate(&self, id: u64) -> Option<SampleRef> {
        let shard = interval_of(&self.first_ids, id);
        (id < self.samples())
            .then(|| SampleRef::new(shard as u32, (id - self.first_ids[shard]) as u32))
    }
}

/// Zero, and then the total after each item.
pub(crate) fn running_totals(sizes: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut total = 0;
    let totals = sizes.into_iter().map(|size| {
        total += size;
        total
    });
    [0].into_iter().chain(totals).collect()
}

/// The last of some rising `starts` that is at or before `position`. The first must be.
pub(crate) fn interval_of(starts: &[u64], position: u64) -> usize {
    starts.partition_point(|&start| start <= position) - 1
}

fn weigh(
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
