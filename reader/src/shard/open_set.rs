//! The shards that one reader has open.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::bytes::{are_mappings_scarce, is_mapping_off};
use super::open::OpenShard;

/// A reader keeps so many shards open, however many the process's other readers have.
const ALWAYS_OPEN: usize = 32;

/// The most bytes to hold where shards are copied into memory instead of mapped.
const MAX_COPIED_BYTES: u64 = 8 << 30;

/// From this size on, starting a thread takes less time than unmapping.
const SLOW_TO_UNMAP: usize = 8 << 20;

pub(crate) struct OpenSet {
    by_shard: Vec<Option<Arc<OpenShard>>>,
    /// The open shards by their turns, and the other way round.
    opened: BTreeMap<u64, usize>,
    turns: HashMap<usize, u64>,
    bytes: u64,
    max_bytes: u64,
}

impl OpenSet {
    /// Beyond `max_bytes`, the shard that was opened first is closed.
    pub fn new(shards: usize, max_bytes: u64) -> Self {
        let max_bytes = if is_mapping_off() { max_bytes.min(MAX_COPIED_BYTES) } else { max_bytes };
        Self {
            by_shard: vec![None; shards],
            opened: BTreeMap::new(),
            turns: HashMap::new(),
            bytes: 0,
            max_bytes,
        }
    }

    #[inline]
    pub fn get(&self, shard: usize) -> Option<&Arc<OpenShard>> {
        self.by_shard[shard].as_ref()
    }

    /// A shard that has to be closed, to make room for another.
    pub fn next_to_go(&self, coming: &OpenShard) -> Option<usize> {
        let is_full = self.bytes + coming.held_bytes() > self.max_bytes
            || (self.opened.len() >= ALWAYS_OPEN && are_mappings_scarce());
        self.opened.values().next().copied().filter(|_| is_full)
    }

    pub fn insert(&mut self, shard: usize, open: Arc<OpenShard>) {
        self.close(shard);
        while let Some(oldest) = self.next_to_go(&open) {
            self.close(oldest);
        }
        self.bytes += open.held_bytes();
        let turn = self.opened.last_key_value().map_or(0, |(latest, _)| latest + 1);
        self.opened.insert(turn, shard);
        self.turns.insert(shard, turn);
        self.by_shard[shard] = Some(open);
    }

    /// Lets go of a shard. Its mapping ends with what is returned, unless a sample still has it.
    pub fn close(&mut self, shard: usize) -> Option<Arc<OpenShard>> {
        let open = self.by_shard[shard].take()?;
        self.bytes -= open.held_bytes();
        if let Some(turn) = self.turns.remove(&shard) {
            self.opened.remove(&turn);
        }
        Some(open)
    }

    /// Like [`Self::close`], without the milliseconds that unmapping takes.
    pub fn close_soon(&mut self, shard: usize) {
        if let Some(open) = self.close(shard).filter(|open| open.bytes().len() >= SLOW_TO_UNMAP) {
            let _ = std::thread::Builder::new().name("mds-unmap".into()).spawn(|| drop(open));
        }
    }

    pub fn close_all(&mut self) {
        self.turns.drain().for_each(|(shard, _)| self.by_shard[shard] = None);
        self.opened.clear();
        self.bytes = 0;
    }

    pub fn shards(&self) -> Vec<usize> {
        self.opened.values().copied().collect()
    }
}
