//! The cache's calls for samples whose shard isn't here. They come by range, from the remote
//! ([`ranges`](super::ranges)) or from a peer ([`samples`]), and don't go into the cache.
//!
//! With a join, a sample lies in several shards. Each of those comes by range or whole by itself.

use std::ops::Range;
use std::sync::OnceLock;

use mds_format::Format;
use mds_sources::stored::RangedShard;
use mds_store::Cancel;

use super::peers::{Peers, Source, samples};
use super::{Cache, Sizes, evict};
use crate::Result;
use crate::shard::OpenShard;
use crate::stats::Counter;

/// How a shard's samples get to this node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum FetchMode {
    Whole,
    Ranges {
        /// Whether all the shard's offsets are fetched at once, which saves a request for each range.
        keeps_offsets: bool,
    },
}

/// Those that are read by range, of a shard and the shards that are joined to it.
pub(crate) struct Ranged(Vec<RangedFile>);

struct RangedFile {
    number: usize,
    shard: RangedShard,
    /// Otherwise it is at the remote.
    at_peer: Option<Source>,
    is_in_shared_cache: OnceLock<bool>,
}

impl Ranged {
    /// The memory that it keeps for later reads.
    pub fn held_bytes(&self) -> u64 {
        self.0.iter().map(|file| file.shard.held_bytes()).sum()
    }
}

impl Cache {
    /// Whether nothing speaks against taking single samples of a shard from a peer.
    pub(super) fn may_read_from_peer(&self, number: usize) -> bool {
        let shard = self.shards.get(number);
        self.ranges.is_on()
            && !shard.stream.needs_whole_shards
            && shard.entry().settings.format == Format::Mds
            && Peers::may_give(shard)
    }

    fn sample_holder(&self, number: usize) -> Option<usize> {
        self.peers.as_ref()?.sample_holder(number).filter(|_| self.may_read_from_peer(number))
    }

    /// Whether this node has no room for one shard, and reads its samples from the peer that keeps it.
    pub fn is_kept_by_peer(&self, number: usize) -> bool {
        self.sample_holder(number).is_some()
    }

    /// Whether a peer owns a shard, and keeps it or any that is joined to it for this node.
    pub fn reads_from_peer(&self, number: usize) -> bool {
        self.peers.as_ref().is_some_and(|peers| peers.sample_holder(number).is_some())
            && self.and_joined(number).any(|shard| self.is_kept_by_peer(shard))
    }

    /// Whether one shard's samples may be fetched by range, whatever is joined to it.
    pub fn allows_ranges(&self, number: usize) -> bool {
        match self.peers.as_ref().zip(self.sample_holder(number)) {
            Some((peers, holder)) => !peers.is_away(holder),
            None => self.ranges.allows(number, self.shards.get(number)),
        }
    }

    /// Whether a shard can be read without fetching or decompressing it.
    pub fn has(&self, number: usize) -> bool {
        self.shards.get(number).is_present()
    }

    fn wants_range_alone(&self, number: usize) -> bool {
        let shard = self.shards.get(number);
        self.allows_ranges(number) && !shard.is_present() && !shard.has_zip()
    }

    /// Whether a shard, or one that is joined to it, allows ranges and isn't here in any form.
    pub fn wants_range(&self, number: usize) -> bool {
        self.and_joined(number).any(|shard| self.wants_range_alone(shard))
    }

    /// From now on, every sample comes from its shard's file.
    pub fn turn_off_ranges(&self) {
        self.ranges.turn_off();
    }

    /// The part of a shard's samples that `member` holds, which is that shard or is joined to it.
    pub fn share_in(&self, number: usize, member: usize) -> f64 {
        self.joins.overlaps.share_in(number, member)
    }

    /// The bytes that fetching `member` whole spends on the samples that it has in common with a shard.
    pub fn bytes_to_fetch(&self, number: usize, member: usize) -> f64 {
        if !self.shards.get(member).can_be_made() {
            return 0.0;
        }
        let common = f64::from(self.sizes(number).samples) * self.share_in(number, member);
        let Sizes { fetched, samples, .. } = self.sizes(member);
        fetched as f64 * (common / f64::from(samples.max(1)))
    }

    /// About the bytes that [`Self::read_range`] takes for one sample.
    pub fn bytes_of_a_range(&self, number: usize) -> u64 {
        let bytes = |member| {
            let entry = self.entry(member);
            let own = if self.allows_ranges(member) {
                RangedShard::bytes_for(entry, 1, 1)
            } else {
                entry.raw_data.bytes / u64::from(entry.samples.max(1))
            };
            own as f64 * self.share_in(number, member)
        };
        self.and_joined(number).map(bytes).sum::<f64>() as u64
    }

    /// What [`Self::read_range`] reads from. `mode_of` is asked of the shard and each joined one.
    pub fn ranged(&self, number: usize, mode_of: impl Fn(usize) -> FetchMode) -> Ranged {
        let files = self.and_joined(number).filter_map(|number| {
            let FetchMode::Ranges { keeps_offsets } = mode_of(number) else { return None };
            let cached = self.shards.get(number);
            let (shard, at_peer) = match self.peers.as_ref().zip(self.sample_holder(number)) {
                Some((peers, holder)) => {
                    let source = peers.source(holder, true, cached, false)?;
                    (samples::ranged_at(&source, cached), Some(source))
                }
                None => {
                    let remote = cached.remote()?.clone();
                    (RangedShard::new(remote, cached.entry().clone(), keeps_offsets), None)
                }
            };
            Some(RangedFile { number, shard, at_peer, is_in_shared_cache: OnceLock::new() })
        });
        Ranged(files.collect())
    }

    /// Some consecutive samples of a shard, with what is joined to them. After `None`, it has to be
    /// opened.
    pub fn read_range(
        &self,
        number: usize,
        ranged: &Ranged,
        run: Range<u32>,
        cancel: &Cancel,
    ) -> Result<Option<OpenShard>> {
        if self.joins.overlaps.joined_to(number).next().is_none() {
            return self.read_range_alone(number, ranged, run, cancel);
        }
        let read = |member, run: Range<u32>| match self.read_range_alone(
            member,
            ranged,
            run.clone(),
            cancel,
        )? {
            Some(excerpt) => Ok(excerpt),
            None => self.copy_from_whole(member, run, cancel),
        };
        let base = read(number, run)?;
        self.joins.complete_excerpt(number, &self.entry(number).settings, base, read).map(Some)
    }

    /// Fetches a shard if need be. The samples are copied, so that they don't keep it from eviction.
    fn copy_from_whole(
        &self,
        number: usize,
        run: Range<u32>,
        cancel: &Cancel,
    ) -> Result<OpenShard> {
        // Many threads read ranges, and shards that they all opened at once could burst the limit.
        let _turn = self.budget.as_ref().map(|_| self.ranges.take_turn());
        let (whole, _) = self.open_or_make(number, &mut || (), cancel)?;
        if self.budget.is_some() {
            evict::note_use(whole.path());
        }
        let excerpt = whole.copy_of(run)?;
        drop(whole);
        self.trim_if_exceeded(cancel).map(|()| excerpt)
    }

    fn read_range_alone(
        &self,
        number: usize,
        ranged: &Ranged,
        run: Range<u32>,
        cancel: &Cancel,
    ) -> Result<Option<OpenShard>> {
        let file = ranged.0.iter().find(|file| file.number == number);
        let Some(file) = file.filter(|_| self.wants_range_alone(number)) else { return Ok(None) };
        let shard = self.shards.get(number);
        if let Some((peers, source)) = self.peers.as_ref().zip(file.at_peer.as_ref()) {
            // The peers may still be starting, which this waits for.
            peers.holder_of(&self.shards, number, cancel)?;
            return samples::read_samples(
                peers,
                (source, &file.shard),
                shard,
                run,
                &self.meter,
                cancel,
            );
        }
        // The shared cache is there to spare the remote, and its checksums cover only whole files.
        if *file.is_in_shared_cache.get_or_init(|| self.fetcher.is_in_shared_cache(shard, cancel)) {
            self.ranges.give_up_on(number);
            return Ok(None);
        }
        self.ranges.read((number, shard), &file.shard, run, cancel)
    }

    /// One sample by range, for a reader by id that hasn't often come to its shard.
    pub fn read_by_range(
        &self,
        number: usize,
        index: u32,
        cancel: &Cancel,
    ) -> Result<Option<OpenShard>> {
        let is_worth_it = |member| {
            let entry = self.entry(member);
            self.wants_range_alone(member)
                && RangedShard::bytes_for(entry, 1, 1) < entry.stored().bytes / 4
        };
        if !(self.and_joined(number).any(is_worth_it) && self.ranges.is_early_visit(number)) {
            return Ok(None);
        }
        let ranged = self.ranged(number, |member| {
            if is_worth_it(member) {
                FetchMode::Ranges { keeps_offsets: false }
            } else {
                FetchMode::Whole
            }
        });
        self.meter.time(Counter::WaitDownload, || {
            self.read_range(number, &ranged, index..index + 1, cancel)
        })
    }
}
