//! What the cache can give to a peer.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Mutex, PoisonError};

use mds_store::Cancel;
use mds_store::fork::{PerProcess, Uninherited};

use super::cached_shard::Shards;
use super::evict::listing;
use super::index::identity::Stamp;
use super::peers::protocol::{Ask, Holdings, Label, checksum_of, is_shareable, key_of};
use crate::node::Lock;

/// How a shard stands, for a peer that asks.
pub(crate) enum Offer {
    Here(Uninherited<File>, Label),
    BeingMade,
    /// It could be fetched.
    Missing,
    /// It can't be had, or this node is itself waiting for a peer to fetch it.
    Refused,
}

pub(super) struct Offers {
    /// The numbers of the streams, by their keys.
    streams: HashMap<u64, usize>,
    /// Of each shard's file, as it was last seen.
    checksums: PerProcess<Mutex<HashMap<usize, (Stamp, u64)>>>,
}

impl Offers {
    pub fn new(shards: &Shards) -> Self {
        let keyed = shards
            .streams
            .iter()
            .enumerate()
            .filter_map(|(number, stream)| Some((key_of(stream)?, number)));
        Self { streams: keyed.collect(), checksums: PerProcess::new() }
    }

    pub fn holdings(&self, shards: &Shards) -> Holdings {
        let mut is_cached = vec![false; shards.len()];
        for (number, forms) in listing::look(shards) {
            is_cached[number] = forms.raw > 0;
        }
        let held_of = |stream: usize| {
            let first = shards.first_of(stream);
            // The listing has only what was fetched.
            let is_here = |&own: &usize| {
                if shards.streams[stream].has_remote() {
                    is_cached[first + own]
                } else {
                    shards.get(first + own).is_present()
                }
            };
            (0..shards.streams[stream].index.len()).filter(is_here).collect()
        };
        self.streams.iter().map(|(&key, &stream)| (key, held_of(stream))).collect()
    }

    /// The number of the shard that is asked for, if it is one of these.
    pub fn find(&self, shards: &Shards, ask: Ask) -> Option<usize> {
        let stream = *self.streams.get(&ask.stream)?;
        let number = (ask.shard < shards.streams[stream].index.len())
            .then(|| shards.first_of(stream) + ask.shard)?;
        is_shareable(shards.get(number).entry()).then_some(number)
    }

    pub fn offer(&self, shards: &Shards, number: usize, cancel: &Cancel) -> Offer {
        let shard = shards.get(number);
        let part = shard.entry().data();
        // Looked at first, since a shard gets its name before its lock is let go.
        let is_being_made = Lock::is_held(shard.lock_key());
        match shard.open_verified(part, part.raw, cancel) {
            // Only its start was compared with the remote's, which proves nothing of the rest.
            Ok(verified)
                if verified.confirmation.is_some_and(|confirmation| confirmation.is_spot_check) =>
            {
                Offer::Refused
            }
            Ok(verified) => {
                let version = verified.confirmation.and_then(|confirmation| confirmation.etag());
                let checksum = (!shard.stream.index.summary.has_hashes)
                    .then(|| self.checksum(number, &verified.file));
                match checksum.transpose() {
                    Ok(checksum) => Offer::Here(verified.file, Label { version, checksum }),
                    Err(_) => Offer::Refused,
                }
            }
            Err(error)
                if !error.is_curable()
                    || !shard.can_be_made()
                    || Lock::is_held(shard.waiting_key()) =>
            {
                Offer::Refused
            }
            Err(_) if is_being_made => Offer::BeingMade,
            Err(_) => Offer::Missing,
        }
    }

    fn checksum(&self, number: usize, file: &File) -> std::io::Result<u64> {
        let checksums =
            || self.checksums.get_or_default().lock().unwrap_or_else(PoisonError::into_inner);
        let stamp = Stamp::of(&file.metadata()?);
        let known = checksums().get(&number).copied().filter(|(then, _)| *then == stamp);
        let checksum = known.map_or_else(|| checksum_of(file), |(_, checksum)| Ok(checksum))?;
        checksums().insert(number, (stamp, checksum));
        Ok(checksum)
    }
}
