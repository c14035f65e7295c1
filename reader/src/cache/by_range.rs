//! The cache's calls for samples whose shard isn't here.

use std::ops::Range;

use mds_sources::stored::RangedShard;
use mds_store::Cancel;

use super::peers::{Peers, Source};
use super::{Cache, sharing};
use crate::Result;
use crate::shard::OpenShard;
use crate::stats::Counter;

/// A shard that is read by range, from the remote or from a peer.
pub(crate) struct Ranged {
    shard: RangedShard,
    at_peer: Option<Source>,
}

impl Ranged {
    /// The memory that it keeps for later reads.
    pub fn held_bytes(&self) -> u64 {
        self.shard.held_bytes()
    }
}

impl Cache {
    fn sample_holder(&self, number: usize) -> Option<usize> {
        let holder = self.peers.as_ref()?.sample_holder(number)?;
        let shard = self.shards.get(number);
        (self.ranges.is_on() && shard.stream.may_use_ranges && Peers::may_give(shard))
            .then_some(holder)
    }

    /// Whether this node has no room for a shard, and reads its samples from the peer that keeps it.
    pub fn reads_from_peer(&self, number: usize) -> bool {
        self.sample_holder(number).is_some()
    }

    /// Whether a shard's samples may be fetched by range.
    pub fn allows_ranges(&self, number: usize) -> bool {
        match self.peers.as_ref().zip(self.sample_holder(number)) {
            Some((peers, holder)) => !peers.is_away(holder),
            None => self.ranges.allows(number, self.shards.get(number)),
        }
    }

    /// The same, for a shard that isn't here in any form.
    pub fn wants_range(&self, number: usize) -> bool {
        let shard = self.shards.get(number);
        self.allows_ranges(number) && !shard.is_present() && !shard.has_zip()
    }

    /// From now on, every sample comes from its shard's file.
    pub fn turn_off_ranges(&self) {
        self.ranges.turn_off();
    }

    /// What [`Self::read_range`] reads from. `None` for a shard without a remote.
    pub fn ranged(&self, number: usize, keeps_offsets: bool) -> Option<Ranged> {
        let shard = self.shards.get(number);
        if let Some((peers, holder)) = self.peers.as_ref().zip(self.sample_holder(number)) {
            let source = peers.source(holder, true, shard)?;
            return Some(Ranged {
                shard: sharing::ranged_at(&source, shard),
                at_peer: Some(source),
            });
        }
        let shard = RangedShard::new(shard.remote()?.clone(), shard.entry().clone(), keeps_offsets);
        Some(Ranged { shard, at_peer: None })
    }

    /// Some consecutive samples of a shard. After `None`, it has to be opened.
    pub fn read_range(
        &self,
        number: usize,
        ranged: &Ranged,
        run: Range<u32>,
        cancel: &Cancel,
    ) -> Result<Option<OpenShard>> {
        let shard = self.shards.get(number);
        let Some((peers, source)) = self.peers.as_ref().zip(ranged.at_peer.as_ref()) else {
            return self.ranges.read((number, shard), &ranged.shard, run, cancel);
        };
        // The peers may still be starting, which this waits for.
        peers.holder_of(&self.shards, number, cancel)?;
        sharing::read_samples(peers, (source, &ranged.shard), shard, run, &self.meter, cancel)
    }

    /// One sample by range, for a reader by id that hasn't often come to its shard.
    pub fn read_by_range(
        &self,
        number: usize,
        index: u32,
        cancel: &Cancel,
    ) -> Result<Option<OpenShard>> {
        let entry = self.entry(number);
        let is_small = || RangedShard::bytes_for(entry, 1, 1) < entry.stored().bytes / 4;
        let is_wanted =
            self.wants_range(number) && is_small() && self.ranges.is_early_visit(number);
        let Some(ranged) = is_wanted.then(|| self.ranged(number, false)).flatten() else {
            return Ok(None);
        };
        self.meter.time(Counter::WaitDownload, || {
            self.read_range(number, &ranged, index..index + 1, cancel)
        })
    }
}
