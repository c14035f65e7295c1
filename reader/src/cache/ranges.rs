//! Range requests to the remote, and what they have cost for each shard.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mds_sources::stored::{NoRanges, REQUEST_BYTES, RangeContext, RangedShard};
use mds_store::fork::PerProcess;
use mds_store::{Cancel, Observer, Store};

use super::cached_shard::CachedShard;
use super::cached_stream::CachedStream;
use crate::shard::OpenShard;
use crate::stats::{Counter, Meter};
use crate::{Error, Result};

/// A reader by id that comes back to a shard more often than this gets it whole. By then, its
/// ranges have taken about as long as that would.
const VISITS_BY_ID: u32 = 3;

pub(super) struct Ranges {
    is_off: AtomicBool,
    meter: Arc<Meter>,
    memory: PerProcess<Mutex<Memory>>,
    turn: PerProcess<Mutex<()>>,
}

#[derive(Default)]
struct Memory {
    /// Streams that have no ranges, by their addresses.
    unsupported: HashSet<usize>,
    shards: HashMap<usize, Spent>,
}

/// What ranges of one shard have cost this process.
#[derive(Default)]
struct Spent {
    /// Bytes, with requests counted as [`REQUEST_BYTES`].
    cost: u64,
    visits_by_id: u32,
    is_given_up: bool,
}

fn id_of(stream: &CachedStream) -> usize {
    std::ptr::from_ref(stream).addr()
}

impl Ranges {
    pub fn new(meter: Arc<Meter>) -> Self {
        Self { is_off: false.into(), meter, memory: PerProcess::new(), turn: PerProcess::new() }
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.get_or_default().lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Held by the one thread that opens a whole shard for a range's sake.
    pub fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.get_or_default().lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_on(&self) -> bool {
        !self.is_off.load(Relaxed)
    }

    pub fn turn_off(&self) {
        self.is_off.store(true, Relaxed);
    }

    /// Whether a shard's samples may come by range. That ends once they have cost as much as it would.
    pub fn allows(&self, number: usize, shard: CachedShard<'_>) -> bool {
        let has_ranges =
            shard.remote().is_some_and(Store::has_ranges) && !shard.stream.needs_whole_shards;
        if !(self.is_on() && has_ranges && RangedShard::suits(shard.entry())) {
            return false;
        }
        let memory = self.memory();
        let is_worth_it =
            |spent: &Spent| !spent.is_given_up && spent.cost < shard.entry().stored().bytes;
        !memory.unsupported.contains(&id_of(shard.stream))
            && memory.shards.get(&number).is_none_or(is_worth_it)
    }

    /// From now on, this shard is fetched whole.
    pub fn give_up_on(&self, number: usize) {
        self.memory().shards.entry(number).or_default().is_given_up = true;
    }

    /// Counts a visit by id, and tells whether it is still one of the first.
    pub fn is_early_visit(&self, number: usize) -> bool {
        let mut memory = self.memory();
        let visits = &mut memory.shards.entry(number).or_default().visits_by_id;
        *visits = visits.saturating_add(1);
        *visits <= VISITS_BY_ID
    }

    /// Some consecutive samples. After `None`, the shard is for fetching whole.
    pub fn read(
        &self,
        (number, shard): (usize, CachedShard<'_>),
        ranged: &RangedShard,
        run: Range<u32>,
        cancel: &Cancel,
    ) -> Result<Option<OpenShard>> {
        let entry = shard.entry();
        let observer: Arc<dyn Observer> = self.meter.clone();
        let context = RangeContext {
            observer: &observer,
            check: &|revision| {
                shard.verifier().check_range(entry.stored(), revision, cancel).map_err(as_no_ranges)
            },
            count: &|bytes| {
                self.meter.add(Counter::RangedBytes, bytes);
                self.memory().shards.entry(number).or_default().cost += bytes + REQUEST_BYTES;
            },
            cancel,
        };
        let excerpt = ranged.read(run.clone(), context).and_then(|bytes| {
            OpenShard::excerpt(bytes, run, &ranged.place(), entry).map_err(as_no_ranges)
        });
        match excerpt {
            Ok(excerpt) => return Ok(Some(excerpt)),
            Err(NoRanges::Cancelled(error)) => return Err(error.into()),
            Err(NoRanges::Unsupported) => self.memory().unsupported.extend([id_of(shard.stream)]),
            Err(NoRanges::Failed(cause)) => {
                log::debug!("a range failed, so its shard is fetched whole: {cause}");
                self.give_up_on(number);
            }
        }
        Ok(None)
    }
}

fn as_no_ranges(error: Error) -> NoRanges {
    match error {
        Error::Store(error) => mds_sources::stored::Error::Store(error).into(),
        other => NoRanges::Failed(other.to_string()),
    }
}
