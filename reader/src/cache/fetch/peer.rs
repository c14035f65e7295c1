//! The second tier: the other nodes' caches, which give a shard in its raw form.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use mds_format::ShardPart;
use mds_store::Extent;

use super::request::{Incoming, Open, Request, Tier};
use crate::cache::cached_shard::Shards;
use crate::cache::peers::protocol::checksum_of;
use crate::cache::peers::{Fault, Peers, Source, until};
use crate::node::Lock;
use crate::stats::Counter;
use crate::{Error, Result};

pub(super) struct PeerTier<'a, Below> {
    pub peers: Option<&'a Peers>,
    pub shards: &'a Shards,
    /// The shard's number among those.
    pub number: usize,
    pub below: Below,
}

impl<Below: Tier> Tier for PeerTier<'_, Below> {
    fn fetch<T>(&self, request: Request<'_>, open: Open<'_, T>) -> Result<T> {
        let Some(peers) = self.peers else { return self.below.fetch(request, open) };
        let is_meta = *request.part.raw != request.shard.entry().raw_data;
        for source in peers.sources(self.shards, self.number, is_meta, request.cancel)? {
            let _waiting = source.is_owner.then(|| Lock::share(request.shard.waiting_key()));
            if let Some((opened, bytes)) = peers.ask(&source, request.cancel, |deadline| {
                download(&source, deadline, request, open)
            })? {
                request.meter.add(Counter::PeerHits, 1);
                request.meter.add(Counter::PeerBytes, bytes);
                return Ok(opened);
            }
        }
        self.below.fetch(request, open)
    }
}

/// Also gives the bytes that were sent.
fn download<T>(
    source: &Source,
    deadline: Instant,
    request: Request<'_>,
    open: Open<'_, T>,
) -> Result<(T, u64), Fault> {
    let stored_part = request.part;
    let request = Request { part: ShardPart { zip: None, ..stored_part }, ..request };
    let Request { shard, part, meter, heartbeat, cancel, .. } = request;
    let offered = meter.time(Counter::Peer, || source.await_shard(deadline, heartbeat, cancel))?;
    // The index has only an estimate for a converted shard.
    let bytes = offered.size.filter(|_| part.raw.is_converted()).unwrap_or(part.raw.bytes);
    // However long the owner took to fetch the shard, sending it gets its full time.
    let deadline = deadline.max(Instant::now() + shard.patience());
    let in_time = until(deadline, cancel);
    let extent = Extent::Whole(Some(bytes));
    let fetched = meter
        .time(Counter::Peer, || source.store.fetch(&source.name, extent, Arc::new(()), &in_time));
    let download = fetched.map_err(|error| Fault::of(error, deadline))?;
    let revision = &download.revision;
    let (label, confirmation) =
        source.check(shard, stored_part, revision.version.as_deref(), cancel)?;
    let incoming = Incoming {
        body: download.body,
        place: source.store.location().join(&source.name).to_string(),
        work: Counter::Peer,
        hash: part.raw.cheapest_hash(),
        is_from_elsewhere: true,
        shared_copy: None,
    };
    let open_checked = |file: &File, path: &Path| {
        let is_whole = part.raw.cheapest_hash().is_some()
            || checksum_of(file).is_ok_and(|own| Some(own) == label.checksum);
        if is_whole {
            open(file, path)
        } else {
            Err(Error::damaged(
                path.display(),
                mds_format::Error::Corrupt("its checksum is wrong".into()),
            ))
        }
    };
    let unpacked = Request { cancel: &in_time, ..request }.unpack(incoming, &open_checked);
    unpacked
        .and_then(|unpacked| request.publish(unpacked, confirmation))
        .map(|opened| (opened, bytes))
        .map_err(|error| Fault::of(error, deadline))
}
