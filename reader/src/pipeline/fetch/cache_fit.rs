//! Telling the user, before anything is fetched, that a pass's shuffle won't fit the cache.

use super::fetch_mode::FetchPolicy;
use crate::Result;
use crate::dataset::Dataset;
use crate::order::{EpochStart, Job};

impl Dataset {
    /// Each warning comes once on a node, whichever rank or worker is first.
    pub(crate) fn check_cache_fit(&self, job: &Job, start: &EpochStart) -> Result<()> {
        let Some(footprint) = job.mix.footprint.as_ref().filter(|_| !job.is_aside) else {
            return Ok(());
        };
        let cache = self.cache();
        job.check_fitted_block(start)?;
        if cache.binding_limit().is_none() {
            return Ok(());
        }
        let (inventory, policy) = (self.inventory(), FetchPolicy::new(self, job, 1));
        // One shard stands for its stream. The cache itself warns of what that misses.
        let is_cached = |stream: usize| {
            let ids = inventory.ids_of(stream);
            let middle = inventory.locate(ids.start.midpoint(ids.end)).filter(|_| !ids.is_empty());
            middle
                .is_some_and(|it| cache.can_be_made(it.shard()) && !policy.uses_ranges(it.shard()))
        };
        if let Some(overfill) =
            job.overfill(start, &footprint.of_cached(cache.index_bytes(), is_cached))?
        {
            cache.warn_of_thrashing(&overfill.warning());
        }
        Ok(())
    }
}
