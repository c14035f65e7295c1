//! Bringing whole shards into the page cache, shortly before their use.
//!
//! A shuffle reads a shard all over. Left to itself, the kernel would fetch it piece by piece,
//! while the reader waits for each.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, TryRecvError};

use super::Cache;
use crate::order::Use;

/// How much to read beyond the shards in use: at least one shard, and then up to this many bytes.
const BYTES_AHEAD: u64 = 256 << 20;

/// The kernel's own read-ahead serves smaller shards in a few requests.
const SMALLEST: u64 = 1 << 20;

pub(crate) struct ReadAhead {
    /// The first step, the shard and its bytes, of those not yet asked for.
    coming: VecDeque<(u64, usize, u64)>,
    /// The same of those that were, and whose use hasn't begun.
    asked: VecDeque<(u64, usize, u64)>,
    thread: Sender<usize>,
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
        let ((thread, backlog), cache) = (crossbeam_channel::unbounded(), cache.clone());
        let shards = backlog.clone();
        let load = move |shard| {
            let (source, number) = cache.locate(shard);
            // One that isn't there yet will be fetched, and so pass through memory.
            super::mapped::load_pages(&source.raw_path(number));
        };
        let builder = std::thread::Builder::new().name("mds-read-ahead".into());
        builder.spawn(move || shards.into_iter().for_each(load)).ok()?;
        Some(Self { coming: coming.into(), asked: VecDeque::new(), thread, backlog })
    }

    /// Asks for what is due, now that the reader is at `step`.
    pub fn reach(&mut self, step: u64) {
        while self.asked.pop_front_if(|(first, ..)| *first <= step).is_some() {}
        let mut ahead: u64 = self.asked.iter().map(|(.., bytes)| bytes).sum();
        while let Some(next) =
            self.coming.pop_front_if(|(first, ..)| *first <= step || ahead < BYTES_AHEAD)
        {
            let _ = self.thread.send(next.1);
            if next.0 > step {
                ahead += next.2;
                self.asked.push_back(next);
            }
        }
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        while !matches!(
            self.backlog.try_recv(),
            Err(TryRecvError::Empty | TryRecvError::Disconnected)
        ) {}
    }
}
