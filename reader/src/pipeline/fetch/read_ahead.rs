//! Bringing whole shards into the page cache, shortly before their use, and hashing them.
//!
//! A shuffle reads a shard all over. Left to itself, the kernel would fetch it piece by piece,
//! while the reader waits for each.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::fetch_mode::FetchPolicy;
use crate::cache::Cache;
use crate::order::Use;
use crate::shard::load_pages;

/// How much to read beyond the shards in use: at least one shard, and then up to this many bytes.
const BYTES_AHEAD: u64 = 256 << 20;

/// Each has few requests under way, and a disk is fastest with many.
const THREADS: usize = 2;

/// The kernel's own read-ahead serves smaller shards in a few requests.
const SMALLEST: u64 = 1 << 20;

/// A shard that will be read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Coming {
    first_step: u64,
    shard: usize,
    bytes: u64,
    is_hashed: bool,
}

pub(super) struct ReadAhead {
    /// Those that are not yet asked for.
    coming: VecDeque<Coming>,
    /// Those that were, and whose use hasn't begun.
    asked: VecDeque<Coming>,
    orders: Sender<Coming>,
    /// Lets a reader that ends take back what it asked for.
    backlog: Receiver<Coming>,
}

impl ReadAhead {
    pub fn start(
        cache: &Arc<Cache>,
        policy: &FetchPolicy,
        uses: &[Use],
        step: u64,
    ) -> Option<Self> {
        let sized = uses.iter().filter(|span| span.last >= step).map(|span| {
            let shard = span.shard as usize;
            let is_hashed = policy.takes_most_of(shard);
            Coming { first_step: span.first, shard, bytes: cache.sizes(shard).raw, is_hashed }
        });
        let mut coming = Vec::from_iter(sized.filter(|coming| coming.bytes >= SMALLEST));
        if coming.is_empty() {
            return None;
        }
        coming.sort_unstable();
        let (orders, backlog) = crossbeam_channel::unbounded();
        for _ in 0..THREADS {
            let shards = backlog.clone();
            let cache = cache.clone();
            // One that isn't there yet will be fetched, and so pass through memory.
            let load = move |Coming { shard, is_hashed, .. }| {
                load_pages(&cache.raw_path(shard));
                if is_hashed {
                    cache.check_ahead(shard);
                }
            };
            let builder = std::thread::Builder::new().name("mds-read-ahead".into());
            builder.spawn(move || shards.into_iter().for_each(load)).ok()?;
        }
        Some(Self { coming: coming.into(), asked: VecDeque::new(), orders, backlog })
    }

    /// Asks for what is due, now that the reader is at `step`.
    pub fn reach(&mut self, step: u64) {
        while self.asked.pop_front_if(|asked| asked.first_step <= step).is_some() {}
        let mut ahead: u64 = self.asked.iter().map(|asked| asked.bytes).sum();
        while let Some(next) =
            self.coming.pop_front_if(|next| next.first_step <= step || ahead < BYTES_AHEAD)
        {
            let _ = self.orders.send(next);
            if next.first_step > step {
                ahead += next.bytes;
                self.asked.push_back(next);
            }
        }
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        self.backlog.try_iter().for_each(drop);
    }
}
