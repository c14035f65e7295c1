//! The other nodes' caches, as this node reads from them. They only save work: whatever goes wrong
//! with a peer, the remote serves.
//!
//! A shard is asked of a peer that held it at the start, and then of its owner, which fetches it if
//! need be. A node that is itself waiting for a shard's owner answers "not here" to requests for that
//! shard. That avoids a deadlock between nodes that disagree about the owner.

mod holders;
mod keeping;
// Half of it is for the server.
#[cfg_attr(not(feature = "cloud"), allow(dead_code))]
pub(crate) mod protocol;
mod roster;
pub(super) mod samples;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use mds_format::{HashAlgorithm, ShardPart};
use mds_store::fork::PerProcess;
use mds_store::{Cancel, ErrorKind, Refusal, Revision, Store};

use self::holders::Holders;
pub(crate) use self::keeping::{Division, Keeping};
use self::protocol::{PeerEtag, ShardRequest, key_of};
pub(super) use self::roster::until;
use self::roster::{BRIEFLY, FOR_GOOD, Roster};
use super::cached_shard::{CachedShard, Shards};
use super::index::verifier::{Confirmation, PeersCopy};
use crate::key::Key;
use crate::node::{Heartbeat, StateFolder};
use crate::order::Owners;
use crate::peer_cache::PeerCache;
use crate::stats::{Counter, Meter};
use crate::{Error, Result};

/// When the process that serves a node dies, another has taken over by then.
const TAKEOVER: Duration = Duration::from_millis(600);

pub(super) struct Peers {
    pub node: usize,
    pub nodes: usize,
    roster: Arc<Roster>,
    meter: Arc<Meter>,
    patience: Duration,
    holders: PerProcess<OnceLock<Holders>>,
    /// Of the epoch that this process has begun last, with whether it reads single samples of them.
    owners: PerProcess<Mutex<Option<(Owners, bool)>>>,
}

/// One shard at one peer.
#[derive(Clone)]
pub(super) struct Source {
    peer: usize,
    pub is_owner: bool,
    pub store: Store,
    pub name: String,
}

/// Why a peer doesn't give a shard.
pub(super) enum Fault {
    NotThere,
    /// It may well work again later.
    Unreachable(Error),
    /// It answers, but can't get the shard in time, as in an outage of the remote.
    Late(Error),
    /// It is too slow, or has other data.
    Unfit(Error),
}

impl Fault {
    /// Of a call that was to end by the deadline.
    pub fn of(error: impl Into<Error>, deadline: Instant) -> Self {
        match error.into() {
            error if error.is_store(ErrorKind::NotFound) => Self::NotThere,
            error @ Error::Store(_) if Instant::now() < deadline => Self::Unreachable(error),
            error => Self::Unfit(error),
        }
    }
}

impl Peers {
    pub fn new(
        peers: &PeerCache,
        shards: &Shards,
        meter: Arc<Meter>,
        cancel: &Cancel,
    ) -> Result<Self> {
        peers.check()?;
        let streams = Vec::from_iter(shards.streams.iter().filter_map(key_of));
        let state = StateFolder::join(
            Key::of(("peers", &peers.hosts, &peers.servers, peers.node, &streams)),
            cancel,
        )?;
        let patience =
            shards.streams.iter().map(|stream| stream.settings.patience).min().unwrap_or_default();
        Ok(Self {
            node: peers.node,
            nodes: peers.hosts.len(),
            roster: Roster::new(peers, streams, patience, state).into(),
            meter,
            patience,
            holders: PerProcess::new(),
            owners: PerProcess::new(),
        })
    }

    /// Whether a shard is one that peers are asked for.
    pub fn may_give(shard: CachedShard<'_>) -> bool {
        // Peers send raw files, so it is those that the index's hashes must cover.
        let can_be_checked = |part: ShardPart<'_>| {
            let is_listed = |hash: HashAlgorithm| part.raw.hash(hash.name()).is_some();
            shard.settings().validate_hash.is_none_or(is_listed)
                && (!shard.stream.index.summary.has_hashes || part.raw.cheapest_hash().is_some())
        };
        shard.remote().is_some() && shard.entry().parts().all(can_be_checked)
    }

    pub fn follow(&self, owners: Owners, keeping: Keeping) {
        *self.owners.get_or_default().lock().unwrap_or_else(PoisonError::into_inner) =
            Some((owners, keeping == Keeping::OnlyOwn));
    }

    /// The node that fetches a shard for several, and whether single samples are read from that.
    fn owner_of(&self, number: usize) -> Option<(usize, bool)> {
        let owners = self.owners.get_or_default().lock().unwrap_or_else(PoisonError::into_inner);
        let (owners, reads_samples) = owners.as_ref()?;
        Some((owners.of(number)?, *reads_samples))
    }

    /// The peer from which this node reads single samples of a shard, if it does.
    pub fn sample_holder(&self, number: usize) -> Option<usize> {
        self.owner_of(number)
            .filter(|&(owner, reads_samples)| reads_samples && owner != self.node)
            .map(|(owner, _)| owner)
    }

    pub fn is_away(&self, peer: usize) -> bool {
        self.roster.is_away(peer)
    }

    /// The first call on a node waits for the peers to start.
    pub fn holder_of(
        &self,
        shards: &Shards,
        number: usize,
        cancel: &Cancel,
    ) -> Result<Option<usize>> {
        let known = self.holders.get_or_default();
        if known.get().is_none() {
            let find = || holders::find(&self.roster, self.node, shards, self.patience, cancel);
            let _ = known.set(self.meter.time(Counter::Peer, find)?);
        }
        Ok(known
            .get()
            .and_then(|holders| holders.get(&number))
            .copied()
            .filter(|&peer| peer < self.roster.len()))
    }

    /// Whether a peer has a shard, or several nodes will share one fetch of it.
    pub fn is_shared(&self, shards: &Shards, number: usize, cancel: &Cancel) -> Result<bool> {
        Ok(Self::may_give(shards.get(number))
            && (self.owner_of(number).is_some()
                || self.holder_of(shards, number, cancel)?.is_some()))
    }

    /// Where to ask for a shard's file, in order.
    pub fn sources(
        &self,
        shards: &Shards,
        number: usize,
        is_meta: bool,
        cancel: &Cancel,
    ) -> Result<Vec<Source>> {
        let shard = shards.get(number);
        if !Self::may_give(shard) {
            return Ok(Vec::new());
        }
        let holder = self.holder_of(shards, number, cancel)?.map(|peer| (peer, false));
        let owner = self.owner_of(number).map(|(owner, _)| (owner, true));
        let peers = holder.into_iter().chain(owner).filter(|&(peer, _)| peer != self.node);
        Ok(peers
            .filter_map(|(peer, is_owner)| self.source(peer, is_owner, shard, is_meta))
            .collect())
    }

    pub fn source(
        &self,
        peer: usize,
        is_owner: bool,
        shard: CachedShard<'_>,
        is_meta: bool,
    ) -> Option<Source> {
        let name = ShardRequest {
            is_wanted: is_owner,
            stream: key_of(shard.stream)?,
            shard: shard.within,
            is_meta,
        }
        .to_string();
        let store = self
            .roster
            .store(peer)
            .inspect_err(|error| self.roster.pass_by(peer, FOR_GOOD, error))
            .ok()?;
        Some(Source { peer, is_owner, store, name })
    }

    /// What `attempt` gets from a source by the deadline that it is given. `None` if the remote has
    /// to serve.
    pub fn ask<T>(
        &self,
        source: &Source,
        cancel: &Cancel,
        attempt: impl Fn(Instant) -> Result<T, Fault>,
    ) -> Result<Option<T>> {
        let deadline = Instant::now() + self.patience.max(2 * TAKEOVER);
        let mut may_try_again = true;
        while !self.is_away(source.peer) {
            match attempt(deadline) {
                Ok(value) => return Ok(Some(value)),
                Err(Fault::NotThere) => break,
                Err(Fault::Unreachable(error) | Fault::Unfit(error))
                    if error.is_store(ErrorKind::Cancelled) =>
                {
                    return Err(error);
                }
                Err(Fault::Unreachable(error))
                    if may_try_again && !error.is_store(ErrorKind::TimedOut) =>
                {
                    may_try_again = false;
                    self.meter.time(Counter::Peer, || cancel.sleep(TAKEOVER))?;
                    continue;
                }
                Err(Fault::Unreachable(error)) => self.roster.pass_by(source.peer, BRIEFLY, error),
                Err(Fault::Late(error)) => {
                    self.roster.pass_by(source.peer, self.patience.saturating_mul(10), error)
                }
                Err(Fault::Unfit(error)) => self.roster.pass_by(source.peer, FOR_GOOD, error),
            }
            self.meter.add(Counter::PeerFailures, 1);
        }
        Ok(None)
    }
}

impl Source {
    /// Waits until the peer has the shard.
    pub fn await_shard(
        &self,
        deadline: Instant,
        heartbeat: &Heartbeat,
        cancel: &Cancel,
    ) -> Result<Revision, Fault> {
        let cancel = until(deadline, cancel);
        loop {
            match cancel.check().and_then(|()| self.store.revision(&self.name, &cancel)) {
                Ok(revision) => return Ok(revision),
                Err(error)
                    if error
                        .cause()
                        .is_some_and(|refusal: &Refusal| refusal.status == Refusal::NOT_YET) =>
                {
                    heartbeat.beat()
                }
                Err(error) if error.kind() == ErrorKind::TimedOut && Instant::now() > deadline => {
                    return Err(Fault::Late(error.into()));
                }
                Err(error) => return Err(Fault::of(error, deadline)),
            }
        }
    }

    /// Checks by its ETag that what the peer sends is of the data set that was opened.
    pub fn check(
        &self,
        shard: CachedShard<'_>,
        part: ShardPart<'_>,
        etag: Option<&str>,
        cancel: &Cancel,
    ) -> Result<(PeerEtag, Option<Confirmation>), Fault> {
        let other_data = || {
            let cause = mds_format::Error::Corrupt(
                "it can't be shown to be of the remote's present version".into(),
            );
            Fault::Unfit(Error::damaged(self.store.location().join(&self.name), cause))
        };
        let label = etag.and_then(PeerEtag::parse).ok_or_else(other_data)?;
        match shard.verifier().verify_peers_copy(part, label.version, cancel) {
            Ok(PeersCopy::Verified { confirmation }) => Ok((label, confirmation)),
            Ok(PeersCopy::OtherVersion) => Err(other_data()),
            Err(error) if error.is_store(ErrorKind::Cancelled) => Err(Fault::Unreachable(error)),
            // The trouble is with the remote, which will tell of it when it is asked for the shard.
            Err(_) => Err(Fault::NotThere),
        }
    }
}
