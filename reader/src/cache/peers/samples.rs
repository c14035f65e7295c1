//! Reading single samples from a peer, by range.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use mds_sources::stored::{NoRanges, RangeContext, RangedShard};
use mds_store::{Cancel, ErrorKind, Revision};

use super::roster::SHORTEST_SILENCE;
use super::{Fault, Peers, Source, until};
use crate::Result;
use crate::cache::cached_shard::CachedShard;
use crate::error::invalid;
use crate::node::Heartbeat;
use crate::shard::OpenShard;
use crate::stats::{Counter, Meter};

/// A shard's raw file at its owner, for reading by range.
pub(in crate::cache) fn ranged_at(source: &Source, shard: CachedShard<'_>) -> RangedShard {
    RangedShard::of_raw_copy(source.store.clone(), &source.name, shard.entry().clone())
}

/// Some consecutive samples from a shard's owner. After `None`, the shard is for fetching whole.
pub(in crate::cache) fn read_samples(
    peers: &Peers,
    (source, ranged): (&Source, &RangedShard),
    shard: CachedShard<'_>,
    run: Range<u32>,
    meter: &Meter,
    cancel: &Cancel,
) -> Result<Option<OpenShard>> {
    let refusal = Mutex::new(None);
    let refusal = || refusal.lock().unwrap_or_else(PoisonError::into_inner);
    let check = |revision: &Revision| {
        let checked =
            source.check(shard, shard.entry().data(), revision.version.as_deref(), cancel);
        checked.map(drop).map_err(|fault| {
            *refusal() = Some(fault);
            NoRanges::Unsupported
        })
    };
    let count = |bytes| meter.add(Counter::PeerBytes, bytes);
    let read = |deadline| {
        let cancel = &until(deadline, cancel);
        let context =
            RangeContext { observer: &(Arc::new(()) as _), check: &check, count: &count, cancel };
        let began = Instant::now();
        match ranged.read(run.clone(), context) {
            Ok(bytes) => OpenShard::excerpt(bytes, run.clone(), &ranged.place(), shard.entry())
                .map_err(Fault::Unfit),
            Err(NoRanges::Cancelled(error)) => Err(Fault::Unreachable(error.into())),
            Err(NoRanges::Failed(cause)) => {
                let kind = if began.elapsed() < SHORTEST_SILENCE {
                    ErrorKind::Other
                } else {
                    ErrorKind::TimedOut
                };
                Err(Fault::of(mds_store::Error::new(kind, cause), deadline))
            }
            Err(NoRanges::Unsupported) => {
                Err(refusal().take().unwrap_or_else(|| Fault::Unfit(invalid!("it has no ranges"))))
            }
        }
    };
    peers.ask(source, cancel, |deadline| {
        // Only before the first range is the shard likely to be missing.
        match ranged.version().map(|_| read(deadline)) {
            Some(Err(Fault::Unreachable(error))) if error.is_store(ErrorKind::Other) => {}
            Some(outcome) => return outcome,
            None => {}
        }
        source.await_shard(deadline, &Heartbeat::default(), cancel)?;
        read(deadline.max(Instant::now() + shard.patience()))
    })
}
