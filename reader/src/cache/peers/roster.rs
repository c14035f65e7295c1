//! Reaching the peers, and remembering for the whole node which of them have failed.

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use mds_store::fork::PerProcess;
use mds_store::{Cancel, Error, ErrorKind, Options, Result, Store};

use super::protocol::{HOLDINGS, Holdings};
use crate::node::StateFolder;
use crate::peer_cache::PeerCache;

/// A peer that works answers well within the first, and one on a busy machine within the second.
pub(in crate::cache) const SHORTEST_SILENCE: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

/// For a peer that doesn't answer. Trying it again costs no reader any time.
pub(super) const BRIEFLY: Duration = Duration::from_secs(5);

/// For one that answers, but is too slow or has other data. A probe wouldn't show that.
pub(super) const FOR_GOOD: Duration = Duration::MAX;

/// How long a process goes by what it has seen in the node's folder.
const LOOK_EVERY: Duration = Duration::from_millis(100);

const MOST_HOLDINGS_BYTES: u64 = 256 << 20;

pub(super) struct Roster {
    addresses: Vec<String>,
    options: Options,
    /// The keys of the data set's streams.
    streams: Vec<u64>,
    pub state: StateFolder,
    stores: PerProcess<Vec<OnceLock<Store>>>,
    /// When each peer was last looked up, and whether it was away.
    looks: PerProcess<Mutex<HashMap<usize, (Instant, bool)>>>,
}

fn mark_of(peer: usize) -> String {
    format!("away/{peer}")
}

/// Stops a call when `cancel` does, or with a timeout at the deadline.
pub(in crate::cache) fn until(deadline: Instant, cancel: &Cancel) -> Cancel {
    let cancel = cancel.clone();
    Cancel::with_check(move || {
        if Instant::now() > deadline {
            Err(Error::new(ErrorKind::TimedOut, "it takes too long"))
        } else {
            cancel.check()
        }
    })
}

impl Roster {
    pub fn new(
        peers: &PeerCache,
        streams: Vec<u64>,
        patience: Duration,
        state: StateFolder,
    ) -> Self {
        let mut options = Options::default();
        options.retries = 0;
        options.timeout = patience.clamp(SHORTEST_SILENCE, LONGEST_SILENCE);
        options.is_direct = true;
        options.peer_token = Some(peers.token.clone());
        let addresses = peers.addresses().cloned().collect();
        Self {
            addresses,
            options,
            streams,
            state,
            stores: PerProcess::new(),
            looks: PerProcess::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.addresses.len()
    }

    pub fn store(&self, peer: usize) -> Result<Store> {
        let known = &self.stores.get_or_init(|| vec![OnceLock::new(); self.len()])[peer];
        match known.get() {
            Some(store) => Ok(store.clone()),
            None => {
                let store =
                    Store::open(&format!("http://{}", self.addresses[peer]), &self.options)?;
                Ok(known.get_or_init(|| store).clone())
            }
        }
    }

    /// What a peer holds. An error unless it has some stream of this data set open.
    pub fn holdings(&self, peer: usize, cancel: &Cancel) -> Result<Holdings> {
        let store = self.store(peer)?;
        let place = store.location();
        let mut json = Vec::new();
        let body = store.get(HOLDINGS, None, cancel)?.body;
        body.take(MOST_HOLDINGS_BYTES)
            .read_to_end(&mut json)
            .map_err(|cause| Error::from_io(place, cause))?;
        let holdings: Option<Holdings> = serde_json::from_slice(&json).ok();
        holdings
            .filter(|holdings| self.streams.iter().any(|stream| holdings.contains_key(stream)))
            .ok_or_else(|| {
                Error::new(
                    ErrorKind::NotFound,
                    format_args!("{place} doesn't have this data set open"),
                )
            })
    }

    /// How long a peer that is away is left alone.
    fn rest_of(&self, peer: usize) -> Option<Duration> {
        serde_json::from_slice(&self.state.read(&mark_of(peer))?).ok()
    }

    fn mark_away(&self, peer: usize, rest: Duration) {
        let rest = self.rest_of(peer).map_or(rest, |earlier| earlier.max(rest));
        self.state.write(&mark_of(peer), &serde_json::to_vec(&rest).unwrap_or_default());
    }

    /// From now on, no process on the node waits for this peer. After `rest`, it is probed in the
    /// background, and used again if it answers.
    pub fn pass_by(&self, peer: usize, rest: Duration, cause: impl std::fmt::Display) {
        self.mark_away(peer, rest);
        self.looks().insert(peer, (Instant::now(), true));
        let level = if self.state.mark(&format!("warned/{peer}")) {
            log::Level::Debug
        } else {
            log::Level::Warn
        };
        log::log!(
            level,
            "the peer {} is passed by, and the remote serves: {cause}",
            self.addresses[peer]
        );
    }

    fn looks(&self) -> std::sync::MutexGuard<'_, HashMap<usize, (Instant, bool)>> {
        self.looks.get_or_default().lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_away(self: &Arc<Self>, peer: usize) -> bool {
        let last_look = self.looks().get(&peer).copied();
        if let Some((_, is_away)) = last_look.filter(|(time, _)| time.elapsed() < LOOK_EVERY) {
            return is_away;
        }
        // Without the node's folder, this process's own memory has to do.
        let Some(mark) = self.state.path(&mark_of(peer)) else {
            return last_look.is_some_and(|(_, is_away)| is_away);
        };
        let marked_at = mark.metadata().and_then(|stat| stat.modified()).ok();
        let age = marked_at.and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > self.rest_of(peer).unwrap_or(BRIEFLY)) {
            self.probe(peer);
        }
        self.looks().insert(peer, (Instant::now(), marked_at.is_some()));
        marked_at.is_some()
    }

    fn probe(self: &Arc<Self>, peer: usize) {
        self.mark_away(peer, BRIEFLY);
        let roster = self.clone();
        let _ = std::thread::Builder::new().name("mds-peer-probe".into()).spawn(move || {
            if roster.holdings(peer, &Cancel::never()).is_ok() {
                roster.state.remove(&mark_of(peer));
            }
        });
    }
}
