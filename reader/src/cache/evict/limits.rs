//! How a data set's size stands to a limit. The cache and its forecast both go by it.

use super::policy::Forms;
use crate::Result;
use crate::error::invalid;

/// The bytes of all that a cache could hold.
#[derive(Clone, Copy)]
pub(crate) struct Totals {
    pub indexes: u64,
    pub shards: Forms,
    /// The largest shard, in both forms.
    pub largest: u64,
}

impl Totals {
    pub fn of(shards: impl Iterator<Item = Forms>, indexes: u64) -> Self {
        shards.fold(Self { indexes, shards: Forms::default(), largest: 0 }, |all, shard| Self {
            shards: all.shards.plus(shard),
            largest: all.largest.max(shard.total()),
            ..all
        })
    }

    /// Refuses a limit that can't hold the indexes, or a few of the largest shard.
    pub fn check(self, limit: u64) -> Result<()> {
        let Self { indexes, largest, .. } = self;
        if limit <= indexes {
            return Err(invalid!(
                "Minimum cache usage ({indexes} bytes, for the index) is larger than the cache limit ({limit} bytes): raise `cache_limit`"
            ));
        }
        if limit / 4 < largest {
            return Err(invalid!(
                "Cache limit ({limit} bytes) is too low. Increase the `cache_limit` to at least four times the largest shard, which takes {largest} bytes"
            ));
        }
        Ok(())
    }

    /// What a limit leaves for shards.
    pub fn room(self, limit: u64) -> u64 {
        limit.saturating_sub(self.indexes)
    }

    /// Where all raw forms fit, compressed ones would only push them out.
    pub fn gains_from_zips(self, limit: u64) -> bool {
        self.shards.raw > self.room(limit)
    }
}
