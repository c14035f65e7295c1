//! Making a shard's files. Each tier gives a file if it has it, and otherwise asks the one below:
//! the compressed form on this node, the peers, the shared cache, the remote.

mod checksum;
mod compressed;
mod outage;
mod peer;
mod remote;
mod request;
mod shared;
mod shared_cache;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use mds_store::Cancel;

use self::compressed::CompressedTier;
use self::outage::Outage;
use self::peer::PeerTier;
use self::remote::{ChangeGuard, RemoteTier};
use self::request::{Request, Tier};
use self::shared::SharedTier;
use self::shared_cache::SharedCache;
use super::cached_shard::{CachedShard, Shards};
use super::cached_stream::CachedStream;
use super::peers::Peers;
use crate::node::Heartbeat;
use crate::options::DatasetOptions;
use crate::shard::{OpenShard, Owner, read_whole};
use crate::stats::{Counter, Meter};
use crate::{Error, Result};

pub(super) struct Fetcher {
    peers: Option<Arc<Peers>>,
    shared_cache: Option<SharedCache>,
    meter: Arc<Meter>,
}

impl Fetcher {
    pub fn new(
        streams: &[CachedStream],
        options: &DatasetOptions,
        peers: Option<Arc<Peers>>,
        meter: Arc<Meter>,
    ) -> Result<Self> {
        let is_reopened = streams.iter().any(|stream| stream.settings.pin.is_some());
        let open = |folder| SharedCache::open(folder, options.shared_cache_limit, is_reopened);
        let shared_cache = options.shared_cache.as_deref().map(open).transpose()?;
        if let Some((shared_cache, stream)) = shared_cache.as_ref().zip(streams.first())
            && !stream.folder.state.mark("swept-shared")
        {
            shared_cache.sweep();
        }
        Ok(Self { peers, shared_cache, meter })
    }

    /// Whether the shared cache has a shard, as far as can be told.
    pub fn is_in_shared_cache(&self, shard: CachedShard<'_>, cancel: &Cancel) -> bool {
        self.shared_cache.as_ref().zip(shard.remote()).is_some_and(|(cache, remote)| {
            let slot = cache.slot(remote, shard.entry().stored(), cancel);
            slot.is_ok_and(|slot| slot.is_some_and(|slot| slot.path.exists()))
        })
    }

    /// Makes a shard, and tries again if the remote sends a damaged one.
    pub fn make(
        &self,
        shards: &Shards,
        number: usize,
        heartbeat: &Heartbeat,
        cancel: &Cancel,
    ) -> Result<OpenShard> {
        let shard = shards.get(number);
        let mut tries = 1;
        let mut outage = Outage::default();
        loop {
            match self.meter.while_fetching(|| self.make_once(shards, number, heartbeat, cancel)) {
                Err(Error::Damaged { file, cause })
                    if shard.remote().is_some() && tries <= shard.settings().refetches =>
                {
                    log::warn!("{file} arrived damaged, and is fetched again: {cause}");
                    self.meter.add(Counter::Retries, 1);
                    tries += 1;
                }
                Err(Error::Damaged { file, cause }) if tries > 1 => {
                    let context = format_args!(
                        "it is damaged at the remote, or was rewritten since the data set was opened; after {tries} attempts"
                    );
                    return Err(Error::damaged(file, cause.at(context)));
                }
                Err(Error::Store(error))
                    if error.may_pass()
                        && shard.stream.is_remote_known()
                        && shard.settings().refetches > 0 =>
                {
                    outage.wait_after(error, heartbeat, cancel)?;
                    self.meter.add(Counter::Retries, 1);
                }
                result => return result,
            }
        }
    }

    fn make_once(
        &self,
        shards: &Shards,
        number: usize,
        heartbeat: &Heartbeat,
        cancel: &Cancel,
    ) -> Result<OpenShard> {
        let shard = shards.get(number);
        let below = shard.remote().map(|remote| {
            let below =
                SharedTier { cache: self.shared_cache.as_ref(), remote, below: RemoteTier(remote) };
            ChangeGuard(PeerTier { peers: self.peers.as_deref(), shards, number, below })
        });
        let tiers = CompressedTier { below };
        let request =
            |part| Request { shard, part, meter: &self.meter, heartbeat, copy_to: None, cancel };
        let meta = shard.entry().meta().map(|part| tiers.fetch(request(part), &read_whole));
        let meta = meta.transpose()?;
        let map = |file: &File, path: &Path| {
            OpenShard::map(file, meta.clone(), path, shard.entry(), Owner::Cache)
        };
        tiers.fetch(request(shard.entry().data()), &map).map(OpenShard::published)
    }
}
