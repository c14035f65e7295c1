//! Which samples an epoch holds, before they are shuffled.

use std::ops::Range;

use mds_store::Cancel;

use super::inventory::SampleRef;
use super::memo::{Context, Lifetime, SharedWords};
use super::mix::Mix;
use super::packed::Packing;
use super::rng::Rng;
use super::{Epoch, SamplingMethod};
use crate::Result;
use crate::error::invalid;
use crate::key::Key;

/// One pass over a shard: all of it, or some of its samples.
#[derive(Debug, Clone, Copy, Hash)]
pub(crate) struct Unit {
    pub shard: u32,
    pub len: u32,
    shard_len: u32,
}

/// The units of some streams, in stored order.
pub(crate) struct Selection {
    pub units: Vec<Unit>,
    pub key: Key,
    rng: Rng,
    /// For each unit, the state from which its samples are drawn. Empty if all units are whole.
    states: SharedWords,
}

const MAX_UNITS: u64 = 1 << 28;

impl Selection {
    pub fn new(
        mix: &Mix,
        streams: Range<usize>,
        epoch: &Epoch,
        context: Context<'_>,
    ) -> Result<Self> {
        let mut units = Vec::new();
        for share in mix.shares[streams].iter().filter(|share| share.samples > 0) {
            let shards = Vec::from_iter(mix.shards_of(share));
            let sizes = &Vec::from_iter(shards.iter().map(|&shard| mix.shard_sizes()[shard]));
            let granularity = epoch.settings.sampling_granularity;
            let counts =
                choose_per_shard(sizes, share.choose, granularity, epoch.mixing_seed(), context)?;
            for ((shard, &shard_len), count) in shards.into_iter().zip(sizes).zip(counts) {
                let shard = shard as u32;
                let Some(passes) = count.checked_div(shard_len.into()) else { continue };
                if units.len() as u64 + passes > MAX_UNITS {
                    return Err(invalid!(
                        "the weights ask for over {MAX_UNITS} passes over shards in an epoch"
                    ));
                }
                units.extend((0..passes).map(|_| Unit { shard, len: shard_len, shard_len }));
                let len = (count % u64::from(shard_len)) as u32;
                units.extend((len > 0).then_some(Unit { shard, len, shard_len }));
            }
        }
        let seed = match epoch.settings.sampling_method {
            SamplingMethod::Balanced => epoch.seed(),
            SamplingMethod::Fixed => epoch.settings.shuffle_seed.into(),
        };
        Self::of_units(units, seed, context)
    }

    fn of_units(units: Vec<Unit>, seed: u128, context: Context<'_>) -> Result<Self> {
        let key = Key::of(("selection", &units, seed));
        let rng = Rng::new(seed);
        let work = units
            .iter()
            .filter(|unit| unit.is_partial())
            .map(|unit| u64::from(unit.shard_len))
            .sum();
        let states = context.recall(key, Lifetime::Epoch, work, || {
            let mut rng = rng.clone();
            let mut states = Vec::new();
            for unit in units.iter().filter(|_| work > 0) {
                context.cancel.check()?;
                states.extend(rng.save());
                if unit.is_partial() {
                    rng.choose(unit.shard_len, unit.len);
                }
            }
            Ok(states)
        })?;
        Ok(Self { units, key, rng, states })
    }

    /// Appends the samples at `places` in a unit.
    pub fn append(&self, unit: usize, places: Range<u32>, out: &mut Vec<u64>) {
        let Unit { shard, len, shard_len } = self.units[unit];
        let sample = |index| SampleRef::new(shard, index).0;
        if self.units[unit].is_partial() {
            let chosen = self.rng.at(self.states.as_chunks().0[unit]).choose(shard_len, len);
            out.extend(places.map(|place| sample(chosen[place as usize])));
        } else {
            out.extend(places.map(sample));
        }
    }
}

impl Unit {
    pub fn is_partial(&self) -> bool {
        self.len < self.shard_len
    }
}

/// How many of `choose` samples come from each of a stream's shards, which have these sizes.
pub fn samples_per_shard(
    sizes: &[u32],
    choose: u64,
    granularity: u64,
    seed: u128,
    cancel: &Cancel,
) -> Result<Vec<u64>> {
    if granularity == 0 || sizes.iter().all(|&size| size == 0) {
        return Err(invalid!("sampling needs a positive `granularity`, and shards with samples"));
    }
    choose_per_shard(sizes, choose, granularity, seed, Context { memo: None, cancel })
}

/// What whole passes leave over is cut into picks of `granularity` samples, which are shuffled.
/// That is the one list as long as the stream, so it holds shard numbers alone, tightly packed.
fn choose_per_shard(
    sizes: &[u32],
    choose: u64,
    granularity: u64,
    seed: u128,
    context: Context<'_>,
) -> Result<Vec<u64>> {
    let samples: u64 = sizes.iter().copied().map(u64::from).sum();
    let passes = choose / samples;
    let rest = choose % samples;
    let key = Key::of(("picks", sizes, rest, granularity, seed));
    let picked = context.recall(
        key,
        Lifetime::Epoch,
        if rest == 0 { 0 } else { samples / granularity },
        || {
            let mut picked = vec![0; sizes.len()];
            if rest == 0 {
                return Ok(picked);
            }
            // A shard's last pick may be short, so it is a kind of its own. Before an empty shard,
            // upstream counts it as whole.
            let kinds = if granularity == 1 { 1 } else { 2 };
            let mut runs = Vec::new();
            for (shard, &size) in (0..).zip(sizes) {
                let is_short =
                    u64::from(size) % granularity != 0 && sizes.get(shard as usize + 1) != Some(&0);
                runs.push((
                    shard * kinds,
                    u64::from(size).div_ceil(granularity) - u64::from(is_short),
                ));
                runs.extend(is_short.then_some((shard * kinds + 1, 1)));
            }
            let packing = Packing::below(sizes.len() * kinds as usize);
            // These picks are all taken, whatever their order.
            let surely_taken = rest / granularity;
            let picks =
                packing.shuffled(&runs, surely_taken, &mut Rng::new(seed), context.cancel)?;
            let mut wanted = rest;
            let mut place = 0;
            while wanted > 0 {
                if place % (1 << 20) == 0 {
                    context.cancel.check()?;
                }
                let pick = packing.get(&picks, place);
                let shard = (pick >> (kinds - 1)) as usize;
                let size = if pick & (kinds - 1) == 1 {
                    u64::from(sizes[shard]) % granularity
                } else {
                    granularity
                };
                picked[shard] += size.min(wanted);
                wanted = wanted.saturating_sub(size);
                place += 1;
            }
            Ok(picked)
        },
    )?;
    Ok(sizes
        .iter()
        .zip(picked.iter())
        .map(|(&size, picked)| u64::from(size) * passes + picked)
        .collect())
}
