//! Keeping the cache within its limit, across all processes that share it.

use std::collections::HashMap;
use std::sync::Arc;

use mds_store::Cancel;

use super::policy::{self, Forms, Loss, Need};
use super::readers::{Claim, Readers};
use super::shelf::{OnDisk, Unconfirmed};
use super::{Cache, Totals, forms_of};
use crate::Result;
use crate::key::Key;
use crate::node::{BRIEF, Lock, StateFolder};

pub(crate) struct Budget {
    pub limit: u64,
    pub state: Arc<StateFolder>,
    /// The bytes of the largest shard, in both forms.
    pub largest: u64,
    /// Whether shards lose their raw form first.
    pub keeps_zips: bool,
}

/// More fetches than this seldom start at one moment.
const RACING_FETCHES: u64 = 32;

/// Exists while open shards hold the cache above its limit.
const EXCEEDED: &str = "exceeded";

/// The claims on room of fetches that are under way.
const ARRIVING: &str = "arriving";

enum Admission {
    /// With a claim, if a shard was to be admitted.
    Granted(Option<Claim>),
    NoRoom,
    /// These would make room, if the remote has them.
    AskRemoteFor(Vec<(usize, Loss)>),
}

/// What is in the cache or on its way there, at one moment.
struct Holdings {
    cached: Vec<(usize, Forms)>,
    /// The bytes of each shard that are yet to come.
    arriving: HashMap<usize, u64>,
}

impl Holdings {
    fn look(cache: &Cache, state: &StateFolder, newcomer: Option<(usize, u64)>) -> Self {
        // Claims are read before files, so a shard that arrives meanwhile is seen in one of them.
        let claims = Claim::all(state, ARRIVING).into_iter();
        let mut arriving: HashMap<_, _> =
            claims.map(|[shard, bytes]| (shard as usize, bytes)).chain(newcomer).collect();
        let cached = cache.cached();
        for (shard, held) in &cached {
            arriving.entry(*shard).and_modify(|it| *it = it.saturating_sub(held.total()));
        }
        Self { cached, arriving }
    }

    fn on_the_way(&self) -> u64 {
        self.arriving.values().copied().fold(0, u64::saturating_add)
    }

    fn bytes(&self) -> u64 {
        self.cached
            .iter()
            .map(|(_, held)| held.total())
            .fold(self.on_the_way(), u64::saturating_add)
    }

    /// The bytes of shards that are needed before this one, and that nobody has begun to fetch.
    fn missing_before(&self, shard: usize, cache: &Cache, readers: &Readers) -> u64 {
        let mut sooner = readers.needed_before(shard, cache.len());
        for (held, _) in self.cached.iter().filter(|(_, held)| held.raw > 0) {
            sooner.remove(held);
        }
        let missing = sooner.into_iter().filter(|it| !self.arriving.contains_key(it));
        missing.map(|it| cache.footprint(it).raw).fold(0, u64::saturating_add)
    }
}

impl Budget {
    /// A budget, unless all the data fits the limit.
    pub(super) fn new(
        cache: &Cache,
        limit: u64,
        wants_zips: bool,
        cancel: &Cancel,
    ) -> Result<Option<Self>> {
        let made = (0..cache.len()).filter(|&shard| cache.footprint(shard).raw > 0);
        let totals = Totals::of(made.map(|it| forms_of(cache.entry(it))), cache.index_bytes());
        totals.check(limit)?;
        if totals.shards.total() <= totals.room(limit) {
            return Ok(None);
        }
        if wants_zips && totals.shards.zip == 0 {
            log::warn!("`compressed_cache` does nothing, since no shard is compressed");
        }
        let folders: Vec<_> = cache.sources.iter().map(|source| &source.folder.local).collect();
        Ok(Some(Self {
            limit,
            state: StateFolder::join(Key::of(("budget", folders)), cancel)?.into(),
            largest: totals.largest,
            keeps_zips: wants_zips && totals.gains_from_zips(limit),
        }))
    }

    pub fn is_exceeded(&self) -> bool {
        self.state.read(EXCEEDED).is_some()
    }

    /// Makes room for a shard, whose bytes then count as used until the claim is dropped. Without
    /// one, this only evicts down to the limit.
    pub(super) fn admit(
        &self,
        cache: &Cache,
        shard: Option<usize>,
        need: Need,
        cancel: &Cancel,
    ) -> Result<Option<Claim>> {
        let mut unconfirmed = Unconfirmed::AreCandidates;
        loop {
            match self.try_admit(cache, shard, need, unconfirmed, cancel)? {
                Admission::Granted(claim) => return Ok(claim),
                Admission::NoRoom => return Ok(None),
                // Outside the lock, which every fetch on the node needs.
                Admission::AskRemoteFor(victims) => {
                    for (victim, loss) in victims {
                        let (source, number) = cache.locate(victim);
                        source.ask_if_replaceable(number, loss, cancel)?;
                    }
                    unconfirmed = Unconfirmed::AreKept;
                }
            }
        }
    }

    fn try_admit(
        &self,
        cache: &Cache,
        shard: Option<usize>,
        need: Need,
        unconfirmed: Unconfirmed,
        cancel: &Cancel,
    ) -> Result<Admission> {
        let _lock = Lock::wait(self.state.lock_key("admit"), BRIEF, cancel)?;
        let bytes = shard.map(|it| cache.locate(it)).map_or(0, |(it, at)| it.bytes_once_made(at));
        let holdings = Holdings::look(cache, &self.state, shard.map(|shard| (shard, bytes)));
        let mut used = holdings.bytes().saturating_add(cache.index_bytes());
        let is_tight =
            used.saturating_add(self.largest.saturating_mul(RACING_FETCHES)) > self.limit;
        let mut excess = 0;
        if is_tight {
            let readers = Readers::look(&self.state);
            // Fetches race. One that overtook another would only be evicted for it, unread.
            if let Some(shard) = shard.filter(|_| need != Need::Now) {
                used = used.saturating_add(holdings.missing_before(shard, cache, &readers));
            }
            excess = used.saturating_sub(self.limit);
            let arriving = (shard, holdings.on_the_way());
            let shelf = OnDisk::new(cache, &readers, holdings.cached, arriving, self, unconfirmed);
            let choice = policy::choose(&shelf, excess, need, self.keeps_zips);
            excess = choice.excess;
            if excess > 0 && need != Need::Now {
                return Ok(Admission::NoRoom);
            }
            if unconfirmed == Unconfirmed::AreCandidates {
                let is_unconfirmed = |&(victim, loss): &(usize, Loss)| {
                    let (source, number) = cache.locate(victim);
                    source.is_known_replaceable(number, loss) != Some(true)
                };
                let victims = choice.victims.iter().map(|(&victim, &loss)| (victim, loss));
                let to_ask_for = Vec::from_iter(victims.filter(is_unconfirmed));
                if !to_ask_for.is_empty() {
                    return Ok(Admission::AskRemoteFor(to_ask_for));
                }
            }
            choice.victims.into_iter().for_each(|(shard, loss)| shelf.remove(shard, loss));
            if bytes > 0 && (choice.is_thrashing || excess > 0) {
                self.warn_of_thrashing(cache, &readers);
            }
        }
        if excess > 0 {
            self.state.write(EXCEEDED, b"");
        } else {
            self.state.remove(EXCEEDED);
        }
        let claim = shard.map(|shard| Claim::stake(&self.state, ARRIVING, &[shard as u64, bytes]));
        Ok(Admission::Granted(claim))
    }

    fn warn_of_thrashing(&self, cache: &Cache, readers: &Readers) {
        if self.state.read("warned").is_some() {
            return;
        }
        let needed = cache.working_set(readers).saturating_add(cache.index_bytes());
        if needed > self.limit && self.state.write("warned", b"") {
            log::warn!(
                "`cache_limit` is {} bytes, but the shards that are in use at one time take up to {needed}, so some are fetched again and again: raise it to that, or lower `shuffle_block_size`",
                self.limit
            );
        }
    }
}
