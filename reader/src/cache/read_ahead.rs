//! Bringing whole shards into the page cache, shortly before their use.
//!
//! A shuffle reads a shard all over. Left to itself, the kernel would fetch it piece by piece,
//! while the reader waits for each.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::Cache;
use crate::order::Use;

/// How much to read beyond the shards in use: at least one shard, and then up to this many bytes.
const BYTES_AHEAD: u64 = 256 << 20;

/// Each has few requests under way, and a disk is fastest with many.
const THREADS: usize = 2;

/// The kernel's own read-ahead serves smaller shards in a few requests.
const SMALLEST: u64 = 1 << 20;

pub(crate) struct ReadAhead {
    /// The first step, the shard and its bytes, of those not yet asked for.
    coming: VecDeque<(u64, usize, u64)>,
    /// The same of those that were, and whose use hasn't begun.
    asked: VecDeque<(u64, usize, u64)>,
    orders: Sender<usize>,
    /// Lets a reader that ends take back what it asked for.
    backlog: Receiver<usize>,
}

impl ReadAhead {
    pub fn start(cache: &Arc<Cache>, uses: &[Use], step: u64) -> Option<Self> {
        let sized = uses
            .iter()
            .filter(|it| it.last >= step)
            .map(|it| (it.first, it.shard as usize, cache.entry(it.shard as usize).raw_data.bytes));
        let mut coming = Vec::from_iter(sized.filter(|&(_, _, bytes)| bytes >= SMALLEST));
        if coming.is_empty() {
            return None;
        }
        coming.sort_unstable();
        let (orders, backlog) = crossbeam_channel::unbounded();
        for _ in 0..THREADS {
            let (shards, cache) = (backlog.clone(), cache.clone());
            let load = move |shard| {
                let (source, number) = cache.locate(shard);
                // One that isn't there yet will be fetched, and so pass through memory.
                super::mapped::load_pages(&source.raw_path(number));
            };
            let builder = std::thread::Builder::new().name("mds-read-ahead".into());
            builder.spawn(move || shards.into_iter().for_each(load)).ok()?;
        }
        Some(Self { coming: coming.into(), asked: VecDeque::new(), orders, backlog })
    }

    /// Asks for what is due, now that the reader is at `step`.
    pub fn reach(&mut self, step: u64) {
        while self.asked.pop_front_if(|(first, ..)| *first <= step).is_some() {}
        let mut ahead: u64 = self.asked.iter().map(|(.., bytes)| bytes).sum();
        while let Some(next) =
            self.coming.pop_front_if(|(first, ..)| *first <= step || ahead < BYTES_AHEAD)
        {
            let _ = self.orders.send(next.1);
            if next.0 > step {
                ahead += next.2;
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
