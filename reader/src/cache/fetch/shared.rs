//! The third tier: the folder that all nodes see.

use mds_store::{ErrorKind, Revision, Store};

use super::request::{Incoming, Open, Request, Tier};
use super::shared_cache::{SharedCache, Slot};
use crate::Result;
use crate::cache::index::verifier::Confirmation;
use crate::stats::Counter;

pub(super) struct SharedTier<'a, Below> {
    pub cache: Option<&'a SharedCache>,
    pub remote: &'a Store,
    pub below: Below,
}

impl<Below: Tier> Tier for SharedTier<'_, Below> {
    fn fetch<T>(&self, request: Request<'_>, open: Open<'_, T>) -> Result<T> {
        let Request { shard, meter, heartbeat, cancel, .. } = request;
        let Some(cache) = self.cache else { return self.below.fetch(request, open) };
        let slot =
            meter.time(Counter::Download, || cache.slot(self.remote, request.stored(), cancel));
        let Some(slot) = slot? else { return self.below.fetch(request, open) };

        let await_turn = || slot.await_turn(shard.patience(), heartbeat, cancel);
        let turn = meter.time(Counter::Shared, await_turn)?;
        if let Some(file) = slot.open() {
            let confirmation = self.confirm(request, &slot)?;
            let mut incoming = Incoming::from_disk(file, &slot.path, Counter::Shared);
            incoming.is_from_elsewhere = true;
            incoming.hash = request.stored().fast_hash();
            match request.unpack(incoming, open) {
                Ok(unpacked) => {
                    meter.add(Counter::SharedHits, 1);
                    return request.publish(unpacked, Some(confirmation));
                }
                Err(error) if error.is_store(ErrorKind::Cancelled) => return Err(error),
                Err(error) => log::warn!("a shard from the shared cache is fetched anew: {error}"),
            }
        }
        // Other nodes wait for this one now.
        let heartbeat =
            &heartbeat.and(turn.as_ref().map(|turn| turn.heartbeat()).unwrap_or_default());
        self.below.fetch(Request { heartbeat, copy_to: Some(&slot), ..request }, open)
    }
}

impl<Below> SharedTier<'_, Below> {
    /// A shared file is named after the remote's present version, which may be of a rewrite.
    fn confirm(&self, request: Request<'_>, slot: &Slot<'_>) -> Result<Confirmation> {
        let stored = request.stored();
        let mut revision = Revision::default();
        if slot.hash.is_none() {
            revision = self.remote.revision(&stored.basename, request.cancel)?;
            revision.version = slot.version.clone();
        }
        let verifier = request.shard.verifier();
        verifier.check_arrival(stored, &revision, request.cancel)
    }
}
