//! Serving the open data sets' caches to peers. Whichever process of a node gets the address serves,
//! and the others keep trying, so that one takes over when it dies.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use mds_store::fork::{ForkLocal, PerProcess};
use mds_store::{Answer, Cancel, Server};

use crate::Result;
use crate::cache::protocol::{HOLDINGS, Holdings, ShardRequest};
use crate::cache::{Cache, Offer};
use crate::error::invalid;
use crate::key::Key;
use crate::node::Lock;
use crate::peer_cache::PeerCache;

const TRY_EVERY: Duration = Duration::from_millis(200);

/// How long a request for a shard that is on its way is held. An answer shows that this node lives.
const LONGEST_HOLD: Duration = Duration::from_millis(250);

/// The most shards that are fetched at once only because peers want them.
const MOST_FETCHES: u64 = 16;

/// Keeps one data set's cache served, until it is dropped.
pub(crate) struct Serving(ForkLocal<Arc<Host>>);

/// One address, and the data sets of this process that are served there.
struct Host {
    address: String,
    token: String,
    caches: Mutex<Vec<Weak<Cache>>>,
    /// With a lock that tells the node's other processes who has the address.
    server: OnceLock<(Server, Lock)>,
    fetches: Arc<AtomicU64>,
}

impl Serving {
    pub fn start(cache: &Arc<Cache>, peers: &PeerCache) -> Result<Self> {
        static HOSTS: PerProcess<Mutex<HashMap<String, Weak<Host>>>> = PerProcess::new();
        let mut hosts = HOSTS.get_or_default().lock().unwrap_or_else(PoisonError::into_inner);
        let address = &peers.hosts[peers.node];
        let host = match hosts.get(address).and_then(Weak::upgrade) {
            Some(host) if host.token == peers.token => host,
            Some(_) => {
                return Err(invalid!(
                    "{address} serves another data set with another token: give both the same"
                ));
            }
            None => peers.check_reachable().and_then(|()| Host::start(address, &peers.token))?,
        };
        hosts.insert(address.clone(), Arc::downgrade(&host));
        host.caches().retain(|cache| cache.strong_count() > 0);
        host.caches().push(Arc::downgrade(cache));
        Ok(Self(ForkLocal::new(host)))
    }

    pub fn is_listening(&self) -> bool {
        self.0.get().is_some_and(|host| host.server.get().is_some())
    }
}

impl Host {
    fn start(address: &str, token: &str) -> Result<Arc<Self>> {
        let host = Arc::new(Self {
            address: address.into(),
            token: token.into(),
            caches: Mutex::default(),
            server: OnceLock::new(),
            fetches: Arc::default(),
        });
        if !host.try_to_listen()? {
            let host = Arc::downgrade(&host);
            let stand_by = move || Self::stand_by(host);
            let spawned = std::thread::Builder::new().name("mds-stand-by".into()).spawn(stand_by);
            spawned.map_err(|cause| mds_store::Error::from_io("starting a thread", cause))?;
        }
        Ok(host)
    }

    fn try_to_listen(self: &Arc<Self>) -> Result<bool> {
        let host = Arc::downgrade(self);
        let answer =
            move |path: &str| host.upgrade().map_or(Answer::NotHere, |host| host.answer(path));
        let server = Server::start(&self.address, &self.token, answer)?;
        Ok(server.is_some_and(|server| self.server.set((server, Lock::share(self.key()))).is_ok()))
    }

    fn key(&self) -> Key {
        Key::of(("listener", &self.address))
    }

    /// Keeps trying for the address, for as long as any data set is to be served there.
    fn stand_by(host: Weak<Self>) {
        let mut unexplained = 0;
        while let Some(host) = host.upgrade().filter(|host| !host.try_to_listen().unwrap_or(false))
        {
            unexplained = if Lock::is_held(host.key()) { 0 } else { unexplained + 1 };
            if unexplained == 5 {
                log::warn!(
                    "another program listens at {}, so this node serves no peer",
                    host.address
                );
            }
            drop(host);
            std::thread::sleep(TRY_EVERY);
        }
    }

    fn caches(&self) -> MutexGuard<'_, Vec<Weak<Cache>>> {
        self.caches.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self, path: &str) -> Answer {
        let caches = Vec::from_iter(self.caches().iter().filter_map(Weak::upgrade));
        let path = path.strip_prefix('/').unwrap_or(path);
        if path == HOLDINGS {
            let holdings = Holdings::from_iter(caches.iter().flat_map(|cache| cache.holdings()));
            return serde_json::to_vec(&holdings).map_or(Answer::NotHere, Answer::Bytes);
        }
        let Some(ask) = ShardRequest::parse(path) else { return Answer::NotHere };
        // The data set that was opened last is the likeliest to be in use.
        let found = caches.iter().rev().find_map(|cache| Some((cache, cache.find_requested(ask)?)));
        found.map_or(Answer::NotHere, |(cache, number)| self.answer_for(cache, number, ask))
    }

    fn answer_for(&self, cache: &Arc<Cache>, number: usize, ask: ShardRequest) -> Answer {
        let began = Instant::now();
        let mut own_fetch: Option<std::thread::JoinHandle<()>> = None;
        loop {
            let has_fetched = own_fetch.as_ref().is_some_and(|thread| thread.is_finished());
            match cache.offer(number, ask.is_meta) {
                Offer::Here(file, label) => {
                    return Answer::File { file, version: label.to_string() };
                }
                Offer::Refused => return Answer::NotHere,
                _ if !ask.is_wanted => return Answer::NotHere,
                // It failed, or found no room.
                Offer::Missing if has_fetched => return Answer::NotHere,
                _ if began.elapsed() > LONGEST_HOLD => return Answer::NotYet,
                Offer::Missing if own_fetch.is_none() => {
                    own_fetch = self.start_fetch(cache, number)
                }
                Offer::Missing | Offer::BeingMade => {}
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// `None` while too many are under way.
    fn start_fetch(
        &self,
        cache: &Arc<Cache>,
        number: usize,
    ) -> Option<std::thread::JoinHandle<()>> {
        let seat = Seat::take(&self.fetches)?;
        let cache = cache.clone();
        let fetch = move || {
            cache.fetch_for_peer(number, &Cancel::never());
            drop(seat);
        };
        std::thread::Builder::new().name("mds-for-peer".into()).spawn(fetch).ok()
    }
}

/// One of the fetches for peers.
struct Seat(Arc<AtomicU64>);

impl Seat {
    fn take(taken: &Arc<AtomicU64>) -> Option<Self> {
        let seat = Self(taken.clone());
        (taken.fetch_add(1, Relaxed) < MOST_FETCHES).then_some(seat)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
