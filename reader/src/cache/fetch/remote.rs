//! The last tier: the remote.

use std::sync::Arc;
use std::time::Duration;

use mds_store::{Extent, Observer, Store};

use super::request::{Incoming, Open, Request, Tier, Unpacked};
use crate::cache::index::verifier::Confirmation;
use crate::key::Key;
use crate::node::Heartbeat;
use crate::stats::{Counter, Meter};
use crate::{Error, Result};

/// Wraps the tiers beyond this node, and fails if `local` or the remote now holds another data set.
pub(super) struct ChangeGuard<Below>(pub Below);

impl<Below: Tier> Tier for ChangeGuard<Below> {
    fn fetch<T>(&self, request: Request<'_>, open: Open<'_, T>) -> Result<T> {
        let verifier = request.shard.verifier();
        verifier.check_may_fetch(request.cancel)?;
        let opened = self.0.fetch(request, open);
        if opened.as_ref().is_err_and(Error::is_curable) {
            verifier.note_faulty(request.stored());
        }
        opened
    }
}

pub(super) struct RemoteTier<'a>(pub &'a Store);

impl Tier for RemoteTier<'_> {
    fn fetch<T>(&self, request: Request<'_>, open: Open<'_, T>) -> Result<T> {
        let Request { shard, meter, .. } = request;
        let stored = request.stored();
        let place = self.0.location().join(&stored.basename).to_string();
        let downloaded = self.download(request, &place, open);
        let (unpacked, confirmation) = downloaded.map_err(|error| match error {
            Error::Store(error)
                if !error.to_string().contains(&place) && !stored.is_converted() =>
            {
                error.adding(format_args!(", while fetching {place}")).into()
            }
            other => other,
        })?;
        shard.stream.note_remote_known();
        let is_again = shard.folder().state.mark(&format!("fetched/{}", Key::of(&stored.basename)));
        meter.add(Counter::Fetches, 1);
        meter.add(Counter::FetchedBytes, shard.entry().source_bytes.unwrap_or(stored.bytes));
        meter.add(Counter::Refetches, is_again.into());
        log::debug!("fetched {place}");
        request.publish(unpacked, Some(confirmation))
    }
}

impl RemoteTier<'_> {
    fn download<'a, T>(
        &self,
        request: Request<'a>,
        place: &str,
        open: Open<'_, T>,
    ) -> Result<(Unpacked<'a, T>, Confirmation)> {
        let Request { shard, meter, heartbeat, copy_to, cancel, .. } = request;
        let stored = request.stored();
        let observer =
            Arc::new(ProgressObserver { meter: meter.clone(), heartbeat: heartbeat.clone() });
        let extent = Extent::Whole(Some(stored.bytes));
        let (download, confirmation) = meter.time(Counter::Download, || {
            let download = self.0.fetch(&stored.basename, extent, observer, cancel)?;
            let checked = shard.verifier().check_arrival(stored, &download.revision, cancel)?;
            Result::<_>::Ok((download, checked))
        })?;
        let incoming = Incoming {
            shared_copy: copy_to.and_then(|slot| slot.fill(download.revision.version.as_deref())),
            body: download.body,
            place: place.into(),
            work: Counter::Download,
            hash: stored.cheapest_hash(),
            is_from_elsewhere: true,
        };
        Ok((request.unpack(incoming, open)?, confirmation))
    }
}

/// Passes a download's progress on to the counters, and to those who wait for it.
struct ProgressObserver {
    meter: Arc<Meter>,
    heartbeat: Heartbeat,
}

impl Observer for ProgressObserver {
    fn requested(&self, latency: Duration) {
        self.meter.requested(latency);
    }

    fn retried(&self) {
        self.meter.retried();
    }

    fn progressed(&self) {
        self.heartbeat.beat();
    }
}
