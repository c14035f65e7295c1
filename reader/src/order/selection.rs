//! A subset, laid over the shards that it chooses from.

use super::intervals::running_totals;
use super::subset::{Chosen, Split, Subset};
use crate::Result;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Selection {
    chosen: Chosen,
    pub digest: u64,
    /// If it is a split: that, and whether this is its training side.
    pub split: Option<(Split, bool)>,
    first_shard: usize,
    /// For each shard, its first id among all that there are to choose from; and then their number.
    pub first_ids: Vec<u64>,
    /// For each shard, how many are chosen before it.
    first_chosen: Vec<u64>,
}

impl Selection {
    /// Chooses among the shards from `first_shard` on that have these sizes, and updates those.
    pub fn new(subset: Subset, first_shard: usize, sizes: &mut [u32]) -> Result<Self> {
        let first_ids = running_totals(sizes.iter().copied().map(u64::from));
        let split = subset.split().map(|split| (split, matches!(subset, Subset::Train(_))));
        let (chosen, digest) = Chosen::with_digest(subset, first_ids[sizes.len()])?;
        let first_chosen = Vec::from_iter(first_ids.iter().map(|&id| chosen.count_below(id)));
        for (size, firsts) in sizes.iter_mut().zip(first_chosen.windows(2)) {
            *size = (firsts[1] - firsts[0]) as u32;
        }
        Ok(Self { chosen, digest, split, first_shard, first_ids, first_chosen })
    }

    /// The place that a shard's `nth` chosen sample has among all of that shard's.
    #[inline]
    pub fn index_in(&self, shard: usize, nth: usize) -> usize {
        let own = shard - self.first_shard;
        let ids = self.first_ids[own]..self.first_ids[own + 1];
        (self.chosen.id(self.first_chosen[own] + nth as u64, ids.clone()) - ids.start) as usize
    }

    /// The first shards that hold so many of the samples that it chooses from.
    pub fn shards_holding(&self, samples: u64) -> std::ops::Range<usize> {
        self.first_shard..self.first_shard + self.first_ids.partition_point(|&id| id < samples)
    }

    pub fn samples(&self) -> u64 {
        self.first_ids[self.first_ids.len() - 1]
    }
}
