//! Which of a reader's shards are hashed, and whether it waits for that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mds_store::Cancel;

use super::fetch_mode::FetchPolicy;
use super::paging::Paging;
use crate::Result;
use crate::cache::{Cache, Hashing, Watch};
use crate::order::Use;
use crate::shard::OpenShard;
use crate::stats::Counter;

/// A damaged cached file can be replaced unnoticed only before its first sample. So in each pass, a
/// reader waits up to this long in all for such files' hashes.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// A smaller file is hashed in less time than it takes to tell another thread.
const SMALL_BYTES: u64 = 256 << 10;

pub(super) struct Checking {
    cache: Arc<Cache>,
    policy: FetchPolicy,
    /// For the shards that have most of their samples read.
    hashing: Hashing,
    watch: Watch,
    waited: Duration,
    /// The step from which no sample is handed out before its shard has passed. A trainer that knows
    /// an epoch's length never asks for its end.
    last_steps_from: u64,
    is_in_last_steps: bool,
    /// The samples that each shard has given by range, while it was on its way.
    early_samples: HashMap<usize, u64>,
}

impl Checking {
    pub fn new(cache: &Arc<Cache>, policy: &FetchPolicy, paging: &Paging, uses: &[Use]) -> Self {
        let is_thin = matches!(paging, Paging::Samples) && !policy.node_reads_most_of(uses);
        let mut checking = Self {
            cache: cache.clone(),
            policy: policy.clone(),
            hashing: if is_thin { Hashing::None } else { Hashing::of(policy.columns()) },
            watch: Watch::new(cache),
            waited: Duration::ZERO,
            last_steps_from: 0,
            is_in_last_steps: false,
            early_samples: HashMap::new(),
        };
        checking.follow(uses);
        checking
    }

    pub fn follow(&mut self, uses: &[Use]) {
        let last_step = uses.iter().map(|span| span.last).max().unwrap_or(0);
        // Workers take turns, and a loader may drop each one's last batch.
        self.last_steps_from = last_step.saturating_sub(2 * self.policy.workers);
        self.is_in_last_steps = false;
    }

    /// From now on, only these columns are read.
    pub fn narrow(&mut self, columns: &[String]) {
        if self.hashing != Hashing::None {
            self.hashing = Hashing::of(Some(columns));
        }
    }

    /// The step at which [`Self::reach`] next has work.
    #[inline]
    pub fn next_step(&self) -> u64 {
        match self.is_in_last_steps {
            _ if self.watch.has_alarm() => 0,
            true => u64::MAX,
            false => self.last_steps_from,
        }
    }

    pub fn reach(&mut self, step: u64, cancel: &Cancel) -> Result<()> {
        if step < self.next_step() {
            return Ok(());
        }
        self.is_in_last_steps = step >= self.last_steps_from;
        self.check_all(cancel)?;
        if self.is_in_last_steps {
            self.early_samples.keys().try_for_each(|&shard| self.cache.check_prefetched(shard))?;
        }
        Ok(())
    }

    fn check_all(&self, cancel: &Cancel) -> Result<()> {
        self.cache.meter().time(Counter::WaitDecompress, || self.watch.check_all(cancel))
    }

    /// Opens a shard, and watches it from then on.
    pub fn open(
        &mut self,
        number: usize,
        close_others: &mut dyn FnMut(),
        cancel: &Cancel,
    ) -> Result<Arc<OpenShard>> {
        let cache = &self.cache;
        let is_mostly_read = self.policy.takes_most_of(number);
        let hashing = if is_mostly_read { self.hashing.clone() } else { Hashing::None };
        // Under a limit, any shard may have to be closed at short notice.
        let waits = self.is_in_last_steps
            || cache.sizes(number).raw < SMALL_BYTES
            || cache.binding_limit().is_some()
            || cache.can_be_made(number) && self.waited < LONGEST_WAIT;
        let mut open = cache.open_shard(number, close_others, cancel)?;
        if waits {
            let began = Instant::now();
            let mend = || cache.mended(number, open, &hashing, close_others, cancel);
            open = cache.meter().time(Counter::WaitDecompress, mend)?;
            self.waited += began.elapsed();
        }
        let open = Arc::new(open);
        self.early_samples.remove(&number);
        self.watch.add(number, &open, hashing);
        Ok(open)
    }

    /// Counts a sample that came by range. Tells whether so many have that its shard is now worth
    /// waiting for, since only that can be hashed.
    pub fn has_had_enough_by_range(&mut self, number: usize) -> bool {
        let samples = self.early_samples.entry(number).or_default();
        *samples += 1;
        2 * *samples > self.cache.sizes(number).samples.into()
            && self.cache.entry(number).raw_data.cheapest_hash().is_some()
    }

    /// Checks a shard for the last time.
    pub fn close(&self, number: usize, cancel: &Cancel) -> Result<()> {
        self.cache.meter().time(Counter::WaitDecompress, || self.watch.remove(number, cancel))
    }
}
