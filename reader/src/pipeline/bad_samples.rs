//! `on_error="skip"`: which samples stand in for bad ones, and when there are too many of those.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Result;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::order::{Rng, SampleRef};
use crate::pipeline::fetch::Seeded;
use crate::shard::Sample;

/// So many more bad samples than good ones, over any stretch, are no accident.
const MOST_EXCESS: u64 = 1000;

/// Fewer bad samples than this say nothing of a data set.
const FEWEST_TELLING: u64 = 16;

/// The draws within a bad sample's shard. A shard that fails them all has too few good samples, which
/// would come again and again. Further draws reach into the stream's other shards.
const DRAWS_IN_SHARD: u32 = 8;
const MOST_DRAWS: u32 = 200;

/// Counts good and bad samples, to tell a data set that is mostly bad.
pub(super) struct BadSamples {
    good: AtomicU64,
    bad: AtomicU64,
    /// The most by which bad ones outnumber good ones, in a stretch that ends now.
    excess: AtomicU64,
    /// Half of what the rank reads in an epoch.
    half_an_epoch: u64,
}

impl BadSamples {
    pub fn among(samples_of_rank: u64) -> Self {
        let [good, bad, excess] = Default::default();
        Self { good, bad, excess, half_an_epoch: (samples_of_rank / 2).max(FEWEST_TELLING) }
    }

    pub fn count_good(&self) {
        self.good.fetch_add(1, Relaxed);
        let _ = self.excess.fetch_update(Relaxed, Relaxed, |excess| excess.checked_sub(1));
    }

    pub fn take_back_good(&self) {
        let _ = self.good.fetch_update(Relaxed, Relaxed, |good| good.checked_sub(1));
    }

    pub fn count_bad(&self, fault: &crate::Error) -> Result<()> {
        let (bad, good) = (self.bad.fetch_add(1, Relaxed) + 1, self.good.load(Relaxed));
        if self.excess.fetch_add(1, Relaxed) >= MOST_EXCESS || bad > good.max(self.half_an_epoch) {
            return Err(invalid!(
                "{fault}. It can't be skipped, since the data is mostly bad: so far {bad} samples were, and {good} were good"
            ));
        }
        Ok(())
    }
}

/// Seeded draws among the other samples of a bad one's shard, and then ever further in its stream.
pub(super) fn stand_ins<'a>(
    dataset: &'a Dataset,
    bad: &'a Seeded,
) -> impl Iterator<Item = Result<Sample>> + 'a {
    let inventory = dataset.inventory();
    let own = inventory.locate(bad.sample.id()).unwrap_or(SampleRef(0));
    let size = u64::from(inventory.shard_sizes[own.shard()]);
    let first = bad.sample.id() - own.index() as u64;
    let shards = &inventory.streams[inventory.stream_of(own)];
    let stream = inventory.samples_in(&(0..shards.start))..inventory.samples_in(&(0..shards.end));

    let mut rng = Rng::new(bad.seed.into());
    let ids = (0..MOST_DRAWS).map(move |draw| {
        let reach = draw.checked_sub(DRAWS_IN_SHARD).map_or(0, |more| size << (more / 2).min(30));
        let ids =
            first.saturating_sub(reach).max(stream.start)..(first + size + reach).min(stream.end);
        ids.start + rng.below(ids.end - ids.start)
    });
    ids.filter(|&id| id != bad.sample.id()).map(move |id| match bad.sample.shard() {
        shard if (first..first + size).contains(&id) && shard.excerpt_from().is_none() => {
            Ok(dataset
                .sample_in(shard.clone(), SampleRef::new(own.shard() as u32, (id - first) as u32)))
        }
        _ => dataset.get(id),
    })
}
