//! Some samples that are known ahead, fetched by range side by side where that saves bytes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use mds_sources::stored::{REQUEST_BYTES, RangedShard};
use mds_store::Cancel;

use crate::Result;
use crate::cache::FetchMode;
use crate::dataset::Dataset;
use crate::shard::Sample;

const REQUESTS_AT_ONCE: usize = 16;

pub(crate) struct SamplesById<'a> {
    dataset: &'a Dataset,
    /// Only copies are held, so that no shard is kept from eviction.
    fetched: HashMap<u64, Sample>,
}

impl<'a> SamplesById<'a> {
    pub fn new(dataset: &'a Dataset) -> Self {
        Self { dataset, fetched: HashMap::new() }
    }

    /// Tells which samples will be asked for.
    pub fn expect(&mut self, ids: impl IntoIterator<Item = u64>) -> Result<()> {
        let (cache, inventory) = (self.dataset.cache(), self.dataset.inventory());
        let ids = BTreeSet::from_iter(ids.into_iter().filter(|id| !self.fetched.contains_key(id)));
        let places = ids.into_iter().filter_map(|id| {
            let at = inventory.locate(id)?;
            Some((at.shard(), inventory.stored_index(at), id))
        });
        let places = Vec::from_iter(places);
        let mut requests = Vec::new();
        for of_shard in places.chunk_by(|one, next| one.0 == next.0) {
            let shard = of_shard[0].0;
            let runs = Vec::from_iter(of_shard.chunk_by(|one, next| one.1 + 1 == next.1));
            let (entry, count) = (cache.entry(shard), runs.len() as u64);
            let cost = RangedShard::bytes_for(entry, of_shard.len() as u64, count)
                + 2 * count * REQUEST_BYTES;
            if cache.wants_range(shard) && cost < entry.stored().bytes {
                let mode = |_| FetchMode::Ranges { keeps_offsets: false };
                let ranged = Arc::new(cache.ranged(shard, mode));
                requests.extend(runs.into_iter().map(|run| (run, ranged.clone())));
            }
        }
        let cancel = &self.dataset.options().cancel;
        let read = mds_transform::side_by_side(
            requests,
            REQUESTS_AT_ONCE,
            cancel,
            |(run, ranged), cancel: &Cancel| -> Result<_> {
                let (shard, first, _) = run[0];
                let within = first as u32..(first + run.len()) as u32;
                Ok((run, cache.read_range(shard, &ranged, within, cancel)?.map(Arc::new)))
            },
        )?;
        for (run, excerpt) in read {
            let Some(excerpt) = excerpt else { continue };
            let sample = |&(_, index, id): &_| (id, Sample::in_excerpt(excerpt.clone(), index, id));
            self.fetched.extend(run.iter().map(sample));
        }
        Ok(())
    }

    pub fn get(&self, id: u64) -> Result<Sample> {
        self.fetched.get(&id).map_or_else(|| self.dataset.get(id), |sample| Ok(sample.clone()))
    }
}
