//! Keeping the cache within its limit, across all processes that share it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use mds_store::Cancel;

use super::disk::{OnDisk, Unconfirmed, in_order_of_going};
use super::limits::Totals;
use super::listing;
use super::policy::{self, Forms, Loss, Need};
use super::readers::{Claim, Presence, Readers, Timetable};
use super::spare::{MANY_SHARDS, Spare};
use crate::Result;
use crate::cache::cached_shard::{CachedShard, Shards};
use crate::cache::folder::Holds;
use crate::cache::joins::Overlaps;
use crate::key::Key;
use crate::node::{BRIEF, Lock, StateFolder};
use crate::options::DatasetOptions;
use crate::stats::{Counter, Meter};

pub(in crate::cache) struct Budget {
    limit: u64,
    state: Arc<StateFolder>,
    /// The bytes of the largest shard, in both forms.
    largest: u64,
    keeps_zips: bool,
    meter: Arc<Meter>,
}

/// More fetches than this seldom start at one moment.
const RACING_FETCHES: u64 = 32;

/// Exists while open shards hold the cache above its limit.
const EXCEEDED: &str = "exceeded";

/// Exists once the user has been told that the shards in use don't fit.
pub(in crate::cache) const THRASHING: &str = "warned";

/// The claims on room of fetches that are under way.
const ARRIVING: &str = "arriving";

enum Admission {
    /// With a claim, if a shard was to be admitted.
    Granted(Option<Claim>),
    NoRoom,
    /// A reader opened a shard that was to make room.
    LookAgain,
    /// These would make room, if the remote has them.
    AskRemoteFor(Vec<(usize, Loss)>),
}

/// What is in the cache or on its way there, at one moment.
struct Occupancy {
    cached: Vec<(usize, Forms)>,
    /// The bytes of each shard that are yet to come.
    arriving: HashMap<usize, u64>,
}

impl Occupancy {
    /// `newcomer` is a shard that asks for room, with its bytes.
    fn look(budget: &Budget, shards: &Shards, newcomer: Option<(usize, u64)>) -> Self {
        // Claims are read before files, so a shard that arrives meanwhile is seen in one of them.
        let claims = Claim::all(&budget.state, ARRIVING).into_iter();
        let mut arriving: HashMap<_, _> =
            claims.map(|[shard, bytes]| (shard as usize, bytes)).chain(newcomer).collect();
        let cached = listing::look(shards);
        for (shard, held) in &cached {
            arriving.entry(*shard).and_modify(|bytes| *bytes = bytes.saturating_sub(held.total()));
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
    fn missing_before(&self, shard: usize, shards: &Shards, readers: &Readers) -> u64 {
        let mut sooner = readers.needed_before(shard, shards.len());
        for (held, _) in self.cached.iter().filter(|(_, held)| held.raw > 0) {
            sooner.remove(held);
        }
        let missing = sooner.into_iter().filter(|other| !self.arriving.contains_key(other));
        missing.map(|other| shards.get(other).footprint().raw).fold(0, u64::saturating_add)
    }
}

impl Budget {
    /// A budget, unless there is no limit or all the data fits it.
    pub fn new(
        shards: &Shards,
        options: &DatasetOptions,
        meter: Arc<Meter>,
    ) -> Result<Option<Self>> {
        let Some(limit) = options.cache_limit else { return Ok(None) };
        let all = (0..shards.len()).map(|number| shards.get(number));
        let made = all.filter(|shard| shard.footprint().raw > 0);
        let totals = Totals::of(
            made.map(CachedShard::sizes).map(|sizes| Forms { raw: sizes.raw, zip: sizes.zip }),
            shards.index_bytes(),
        );
        totals.check(limit)?;
        let are_sizes_known =
            shards.streams.iter().all(|stream| stream.folder.holds == Holds::Copies);
        if are_sizes_known && totals.shards.total() <= totals.room(limit) {
            return Ok(None);
        }
        if options.compressed_cache && totals.shards.zip == 0 {
            log::warn!("`compressed_cache` does nothing, since no shard is compressed");
        }
        let folders = Vec::from_iter(shards.streams.iter().map(|stream| &stream.folder.local));
        Ok(Some(Self {
            limit,
            state: StateFolder::join(Key::of(("budget", folders)), &options.cancel)?.into(),
            largest: totals.largest,
            keeps_zips: options.compressed_cache && totals.gains_from_zips(limit),
            meter,
        }))
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Whether shards lose their raw form first.
    pub fn keeps_zips(&self) -> bool {
        self.keeps_zips
    }

    pub fn register_reader(
        &self,
        overlaps: &Arc<Overlaps>,
        timetable: &Timetable,
        step: u64,
    ) -> Presence {
        Presence::new(&self.state, overlaps.clone(), timetable, step)
    }

    pub fn is_exceeded(&self) -> bool {
        self.state.read(EXCEEDED).is_some()
    }

    /// Makes room for a shard, whose bytes then count as used until the claim is dropped. Without
    /// one, this only evicts down to the limit.
    pub fn admit(
        &self,
        shards: &Shards,
        shard: Option<usize>,
        need: Need,
        cancel: &Cancel,
    ) -> Result<Option<Claim>> {
        let mut unconfirmed = Unconfirmed::AreCandidates;
        loop {
            match self.try_admit(shards, shard, need, unconfirmed, cancel)? {
                Admission::Granted(claim) => return Ok(claim),
                Admission::NoRoom => return Ok(None),
                Admission::LookAgain => cancel.check()?,
                // Outside the lock, which every fetch on the node needs.
                Admission::AskRemoteFor(victims) => {
                    for (victim, loss) in victims {
                        shards.get(victim).ask_if_replaceable(loss, cancel)?;
                    }
                    unconfirmed = Unconfirmed::AreKept;
                }
            }
        }
    }

    fn try_admit(
        &self,
        shards: &Shards,
        shard: Option<usize>,
        need: Need,
        unconfirmed: Unconfirmed,
        cancel: &Cancel,
    ) -> Result<Admission> {
        let _lock = Lock::wait(self.state.lock_key("admit"), BRIEF, cancel)?;
        let bytes = shard.map_or(0, |shard| shards.get(shard).bytes_needed());
        let claim =
            || shard.map(|shard| Claim::stake(&self.state, ARRIVING, &[shard as u64, bytes]));
        if shard.is_some() && self.spend_spare(bytes) {
            return Ok(Admission::Granted(claim()));
        }
        if matches!(need, Need::Ahead(1..))
            && Spare::read(&self.state, self.limit).is_some_and(Spare::is_resting)
        {
            return Ok(Admission::NoRoom);
        }
        let began = Instant::now();
        let occupancy = Occupancy::look(self, shards, shard.map(|shard| (shard, bytes)));
        let has_many = occupancy.cached.len() >= MANY_SHARDS;
        let note_free = |free| {
            let spare = has_many.then(|| Spare::after_look(free, self.limit, began.elapsed()));
            Spare::store(spare, &self.state, self.limit);
        };
        let mut used = occupancy.bytes().saturating_add(shards.index_bytes());
        let is_tight =
            used.saturating_add(self.largest.saturating_mul(RACING_FETCHES)) > self.limit;
        let mut excess = 0;
        let mut free = self.limit.saturating_sub(used);
        if is_tight {
            let readers = Readers::look(&self.state);
            // Fetches race. One that overtook another would only be evicted for it, unread.
            if let Some(shard) = shard.filter(|_| need != Need::Now) {
                used = used.saturating_add(occupancy.missing_before(shard, shards, &readers));
            }
            excess = used.saturating_sub(self.limit);
            let disk = OnDisk {
                shards,
                readers: &readers,
                newcomer: shard,
                on_the_way: occupancy.on_the_way(),
                candidates: in_order_of_going(shards, &readers, occupancy.cached),
                limit: self.limit,
                largest: self.largest,
                unconfirmed,
            };
            free = self.limit.saturating_sub(used);
            let mut choice = policy::choose(&disk, excess, need, self.keeps_zips);
            if has_many && excess > 0 && shard.is_some() {
                let most = Spare::most(self.limit);
                // Nothing that is in use goes for the sake of spare room.
                let gently = if need == Need::Now { Need::Ahead(0) } else { need };
                let larger =
                    policy::choose(&disk, excess.saturating_add(most), gently, self.keeps_zips);
                if larger.excess <= most {
                    free = most - larger.excess;
                    choice = policy::Choice { excess: 0, ..larger };
                }
            }
            excess = choice.excess;
            if excess > 0 && need != Need::Now {
                note_free(0);
                return Ok(Admission::NoRoom);
            }
            if unconfirmed == Unconfirmed::AreCandidates {
                let is_unconfirmed = |&(victim, loss): &(usize, Loss)| {
                    shards.get(victim).is_known_replaceable(loss) != Some(true)
                };
                let victims = choice.victims.iter().map(|(&victim, &loss)| (victim, loss));
                let to_ask_for = Vec::from_iter(victims.filter(is_unconfirmed));
                if !to_ask_for.is_empty() {
                    return Ok(Admission::AskRemoteFor(to_ask_for));
                }
            }
            for (victim, loss) in choice.victims {
                if !disk.remove(victim, loss) {
                    return Ok(Admission::LookAgain);
                }
                self.meter.add(Counter::Evictions, 1);
            }
            if bytes > 0 && (choice.is_thrashing || excess > 0) {
                self.warn_of_thrashing(&disk);
            }
        }
        if excess > 0 {
            self.state.write(EXCEEDED, b"");
        } else {
            self.state.remove(EXCEEDED);
        }
        note_free(free);
        Ok(Admission::Granted(claim()))
    }

    /// Takes bytes out of the room that is known to be free, if that has them. Needs the lock.
    fn spend_spare(&self, bytes: u64) -> bool {
        let Some(mut spare) =
            Spare::read(&self.state, self.limit).filter(|spare| spare.bytes >= bytes)
        else {
            return false;
        };
        spare.bytes -= bytes;
        Spare::store(Some(spare), &self.state, self.limit);
        true
    }

    /// Makes up for a shard that has turned out so many bytes larger than it claimed.
    pub fn admit_excess(&self, shards: &Shards, bytes: u64, cancel: &Cancel) -> Result<()> {
        let lock = Lock::wait(self.state.lock_key("admit"), BRIEF, cancel)?;
        let has_room = self.spend_spare(bytes);
        drop(lock);
        if has_room { Ok(()) } else { self.admit(shards, None, Need::Now, cancel).map(drop) }
    }

    /// Logs a warning, unless a process of this node has left this mark.
    pub fn warn_once(&self, mark: &str, warning: &str) {
        if !self.state.mark(mark) {
            log::warn!("{warning}");
        }
    }

    fn warn_of_thrashing(&self, disk: &OnDisk<'_>) {
        if self.state.read(THRASHING).is_some() {
            return;
        }
        let needed = disk.working_set().saturating_add(disk.shards.index_bytes());
        if needed > self.limit && self.state.write(THRASHING, b"") {
            log::warn!(
                "`cache_limit` is {} bytes, but the shards that are in use at one time take up to {needed}, so some are fetched again and again: raise it to that, or lower `shuffle_block_size`",
                self.limit
            );
        }
    }
}
