//! What the cache can give to a peer.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use mds_store::Cancel;
use mds_store::fork::{PerProcess, Uninherited};

use super::cached_shard::{CachedShard, Shards, VerifiedFile};
use super::evict::listing;
use super::index::verifier::Stamp;
use super::peers::protocol::{Holdings, PeerEtag, ShardRequest, checksum_of, key_of};
use crate::node::Lock;

/// How a shard stands, for a peer that asks.
pub(crate) enum Offer {
    Here(Uninherited<File>, PeerEtag),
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
    checksums: PerProcess<Mutex<HashMap<PathBuf, (Stamp, u64)>>>,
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
    pub fn find(&self, shards: &Shards, ask: ShardRequest) -> Option<usize> {
        let stream = *self.streams.get(&ask.stream)?;
        (ask.shard < shards.streams[stream].index.len())
            .then(|| shards.first_of(stream) + ask.shard)
    }

    pub fn offer(&self, shard: CachedShard<'_>, is_meta: bool, cancel: &Cancel) -> Offer {
        let part = if is_meta { shard.entry().meta() } else { Some(shard.entry().data()) };
        let Some(part) = part else { return Offer::Refused };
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
                let checksum =
                    (!shard.stream.index.summary.has_hashes).then(|| self.checksum(&verified));
                match checksum.transpose() {
                    Ok(checksum) => Offer::Here(verified.file, PeerEtag { version, checksum }),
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

    fn checksum(&self, verified: &VerifiedFile) -> std::io::Result<u64> {
        let VerifiedFile { file, path, .. } = verified;
        let checksums =
            || self.checksums.get_or_default().lock().unwrap_or_else(PoisonError::into_inner);
        let stamp = Stamp::of(&file.metadata()?);
        let known = checksums().get(path).copied().filter(|(then, _)| *then == stamp);
        let checksum = known.map_or_else(|| checksum_of(file), |(_, checksum)| Ok(checksum))?;
        checksums().insert(path.clone(), (stamp, checksum));
        Ok(checksum)
    }
}
