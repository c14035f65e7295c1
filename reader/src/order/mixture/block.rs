//! A mixture's shuffle block size: the user's, or else the state's, or else one that fits the cache.

use super::given::Schedule;
use super::order::open_shards;
use crate::Result;
use crate::error::invalid;
use crate::order::footprint::Footprint;
use crate::order::lanes::UNREACHED;
use crate::order::{Epoch, EpochStart, Job};

/// About the range by which a canonical node's draws stray from their share. The cache allows for it.
const DRAWS_ASTRAY: f64 = 20.0;

impl Job {
    /// The block size of a run that begins now, unless it isn't shuffled.
    pub(super) fn first_block(&self, start: &EpochStart) -> Option<u64> {
        let block = || self.fitted_block(start).unwrap_or(self.epoch(start).block).min(UNREACHED);
        self.settings.shuffle.then(block)
    }

    /// The one with which a run goes on, whose state has `saved`.
    pub(super) fn resumed_block(&self, start: &EpochStart, saved: Option<u64>) -> Option<u64> {
        let is_left_to_us = self.settings.shuffle && self.settings.shuffle_block_size.is_none();
        saved.filter(|_| is_left_to_us).or_else(|| self.first_block(start))
    }

    /// The one in effect, if there is a shuffled mixture.
    pub(in crate::order) fn mixture_block(&self, start: &EpochStart) -> Option<u64> {
        match &start.mixture {
            Some(history) => history.block,
            None => self.first_block(start).filter(|_| self.has_mixture()),
        }
    }

    /// What takes the place of a default block size whose shards wouldn't fit the cache.
    pub(crate) fn fitted_block(&self, start: &EpochStart) -> Option<u64> {
        let (schedule, footprint) = self.mix.schedule.as_ref().zip(self.mix.footprint.as_ref())?;
        if !self.settings.shuffle || self.settings.shuffle_block_size.is_some() {
            return None;
        }
        let epoch = self.epoch(start);
        let bytes =
            |block| self.mixture_bytes(schedule, footprint, &Epoch { block, ..epoch.clone() });
        if footprint.fits(bytes(epoch.block)) {
            return None;
        }
        Some(footprint.halve(epoch.block, 1, bytes)).filter(|&block| block != epoch.block)
    }

    /// Refuses a fitted block size where ranks may have other limits, and so would read other orders.
    /// Nodes can't compare theirs. A node's ranks share a limit that was typed, but not a measured one.
    pub(crate) fn check_fitted_block(&self, start: &EpochStart) -> Result<()> {
        let is_from_state = start.mixture.is_some() && start.has_settled_order();
        let is_alone = self.world.size() * self.settings.replication == 1;
        let Some(footprint) = self.mix.footprint.as_ref().filter(|_| !is_from_state && !is_alone)
        else {
            return Ok(());
        };
        let (Some(block), limit) = (self.fitted_block(start), footprint.limit) else {
            return Ok(());
        };
        let doubt = if self.cluster_nodes > 1 {
            "other nodes may have other limits"
        } else if !is_round(limit) {
            "that may come from the disk's free space, of which other ranks saw more or less"
        } else {
            return Ok(());
        };
        Err(invalid!(
            "the mixture's default shuffle doesn't fit a `cache_limit` of {limit} bytes, and {doubt}. Give all ranks one block size, such as `shuffle_block_size={block}`, which fits this limit"
        ))
    }

    /// The most bytes that a node has in use, in any phase of the schedule.
    pub(in crate::order) fn mixture_bytes(
        &self,
        schedule: &Schedule,
        footprint: &Footprint,
        epoch: &Epoch,
    ) -> f64 {
        let (keys, inventory) = (&schedule.keys, self.mix.inventory());
        let share_in = |phase: usize, stream: usize| {
            let ends = keys[phase..].iter().take(if schedule.ramp { 2 } else { 1 });
            ends.map(|key| key.shares[stream]).max().filter(|&share| share > 0)
        };
        let parts = self.parts_on_node(epoch.canonical_nodes);
        let bytes = Vec::from_iter(inventory.streams.iter().enumerate().map(|(stream, shards)| {
            let first_share = (0..keys.len()).find_map(|phase| share_in(phase, stream));
            let size = (shards.len() as u64, inventory.samples_in(shards));
            let block = epoch.settings.shuffle.then_some(epoch.block);
            // One more arrives before the oldest goes.
            let margin = 1.0 + DRAWS_ASTRAY * size.0 as f64 / size.1.max(1) as f64;
            let open = open_shards(block, first_share.unwrap_or(0), size) as f64 + margin;
            let in_partition = footprint.shards_of(stream) / epoch.canonical_nodes as f64 + 1.0;
            footprint.bytes_of(stream, parts, open.min(in_partition))
        }));
        let in_phase = |phase| {
            let read = (0..bytes.len()).filter(|&stream| share_in(phase, stream).is_some());
            read.map(|stream| bytes[stream]).sum()
        };
        (0..keys.len()).map(in_phase).fold(0.0, f64::max)
    }
}

/// Whether a person may have typed it: two significant digits in some unit, or a size like 384 GiB.
fn is_round(bytes: u64) -> bool {
    let has_two_digits = |unit_bits: u32| {
        let unit = (1u64 << unit_bits) as f64;
        let rounded = format!("{:.1e}", bytes as f64 / unit).parse::<f64>();
        rounded.is_ok_and(|rounded| (rounded * unit - bytes as f64).abs() < 1.0)
    };
    bytes.unbounded_shr(bytes.trailing_zeros()) < 8
        || [0, 10, 20, 30, 40, 50].into_iter().any(has_two_digits)
}

#[cfg(test)]
mod tests {
    use super::is_round;

    #[test]
    fn typed_limits_are_told_from_measured_ones() {
        let bytes = |text| u64::try_from(mds_format::parse_bytes(text).unwrap()).unwrap();
        for typed in ["1tb", "1.2tb", "850gb", "768gb", "128gb", "1500gb", "60kb", "2000000000000"]
        {
            assert!(is_round(bytes(typed)), "{typed}");
        }
        for measured in ["873gb", "1.27tb", "937412345856", "61441"] {
            assert!(!is_round(bytes(measured)), "{measured}");
        }
    }
}
