//! An order that a program gives as a list of ids.

use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::inventory::{Inventory, SampleRef};
use crate::Result;
use crate::error::invalid;

/// A shard's uses are kept apart where at least this share of the epoch lies between them, so that
/// a cache can do without it meanwhile.
const GAP_SHARE: u64 = 64;

#[derive(Debug, PartialEq)]
pub(crate) struct Listed {
    pub samples: Arc<[SampleRef]>,
    /// Each shard, and a stretch of positions at which it is read.
    pub reaches: Vec<(u32, Range<u64>)>,
    pub digest: u64,
}

impl Listed {
    pub fn new(inventory: &Inventory, ids: &[u64]) -> Result<Self> {
        let locate = |(position, &id): (usize, &u64)| {
            inventory.locate(id).ok_or_else(|| {
                let count = inventory.samples();
                invalid!(
                    "the order has the id {id} at place {position}, but there are {count} samples"
                )
            })
        };
        let samples: Arc<[_]> = ids.iter().enumerate().map(locate).collect::<Result<_>>()?;
        if samples.is_empty() {
            return Err(invalid!("the order has no ids"));
        }
        let gap = samples.len() as u64 / GAP_SHARE;
        let mut reaches: Vec<(u32, Range<u64>)> = Vec::new();
        let mut latest_of_shard: Vec<Option<usize>> = vec![None; inventory.shard_sizes.len()];
        for (position, sample) in (0..).zip(samples.iter()) {
            let latest = &mut latest_of_shard[sample.shard()];
            match latest.map(|at| &mut reaches[at].1) {
                Some(reach) if position - reach.end <= gap => reach.end = position + 1,
                _ => {
                    *latest = Some(reaches.len());
                    reaches.push((sample.shard() as u32, position..position + 1));
                }
            }
        }
        Ok(Self { samples, reaches, digest: xxh3_64(bytemuck::cast_slice(ids)) })
    }
}
