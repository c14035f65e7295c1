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
const SHORTEST_SILENCE: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

/// How often a peer that has failed is tried again, in the background.
const PROBE_EVERY: Duration = Duration::from_secs(5);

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
    Cancel::with_check(move || match Instant::now() > deadline {
        true => Err(Error::new(ErrorKind::TimedOut, "it takes too long")),
        false => cancel.check(),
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
        options.settings.insert("token".into(), peers.token.clone());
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

    /// From now on, no process on the node waits for this peer, until it is seen to work again.
    pub fn note_failure(&self, peer: usize, cause: impl std::fmt::Display) {
        self.state.write(&mark_of(peer), b"");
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
        if marked_at.is_some_and(|time| time.elapsed().is_ok_and(|age| age > PROBE_EVERY)) {
            self.probe(peer);
        }
        self.looks().insert(peer, (Instant::now(), marked_at.is_some()));
        marked_at.is_some()
    }

    fn probe(self: &Arc<Self>, peer: usize) {
        self.state.write(&mark_of(peer), b"");
        let roster = self.clone();
        let _ = std::thread::Builder::new().name("mds-peer-probe".into()).spawn(move || {
            let has_given_up = roster.state.read(&format!("given-up/{peer}")).is_some();
            if !has_given_up && roster.holdings(peer, &Cancel::never()).is_ok() {
                roster.state.remove(&mark_of(peer));
            }
        });
    }

    /// Like [`Self::note_failure`], for a peer that answers but is too slow, or has other data. A
    /// probe wouldn't show that, so it is not tried again.
    pub fn give_up_on(&self, peer: usize, cause: impl std::fmt::Display) {
        self.state.write(&format!("given-up/{peer}"), b"");
        self.note_failure(peer, cause);
    }
}
