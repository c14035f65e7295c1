//! The second tier: the other nodes' caches, which give a shard in its raw form.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use mds_format::ShardPart;
use mds_store::Extent;

use super::request::{Incoming, Open, Request, Tier};
use crate::cache::cached_shard::Shards;
use crate::cache::index::identity::any_hash;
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
        let of_raw = Request { part: ShardPart { raw: request.part.raw, zip: None }, ..request };
        for source in peers.sources(self.shards, self.number, request.cancel)? {
            let _waiting = source.is_owner.then(|| Lock::share(request.shard.waiting_key()));
            if let Some(opened) = peers.ask(&source, request.cancel, |deadline| {
                download(&source, deadline, of_raw, open)
            })? {
                request.meter.add(Counter::PeerHits, 1);
                request.meter.add(Counter::PeerBytes, request.part.raw.bytes);
                return Ok(opened);
            }
        }
        self.below.fetch(request, open)
    }
}

fn download<T>(
    source: &Source,
    deadline: Instant,
    request: Request<'_>,
    open: Open<'_, T>,
) -> Result<T, Fault> {
    let Request { shard, part, meter, heartbeat, cancel, .. } = request;
    meter.time(Counter::Peer, || source.await_shard(deadline, heartbeat, cancel))?;
    // However long the owner took to fetch the shard, sending it gets its full time.
    let deadline = deadline.max(Instant::now() + shard.patience());
    let in_time = until(deadline, cancel);
    let extent = Extent::Whole(Some(part.raw.bytes));
    let fetched = meter
        .time(Counter::Peer, || source.store.fetch(&source.name, extent, Arc::new(()), &in_time));
    let download = fetched.map_err(|error| Fault::of(error, deadline))?;
    let revision = &download.revision;
    let (label, confirmation) = source.check(shard, revision.version.as_deref(), cancel)?;
    let incoming = Incoming {
        body: download.body,
        place: source.store.location().join(&source.name).to_string(),
        work: Counter::Peer,
        hash: any_hash(part.raw),
        is_from_elsewhere: true,
        shared_copy: None,
    };
    let open_checked = |file: &File, path: &Path| {
        let is_whole = any_hash(part.raw).is_some()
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
        .map_err(|error| Fault::of(error, deadline))
}
