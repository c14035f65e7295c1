//! Fetching shards ahead of a reader, in order of need.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mds_store::Cancel;

use crate::Result;
use crate::cache::{Cache, Prefetched};
use crate::order::{Steps, Use};

/// How a reader moves, and how far ahead of it to fetch.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// A fixed look-ahead in steps. Without one, it follows the measured rates.
    pub steps_ahead: Option<u64>,
    pub samples_per_step: u64,
    /// The readers on the node, which share the work of fetching.
    pub readers: u64,
    /// Shards that they fetch at once, together.
    pub fetches: u64,
}

/// Even a slow reader has this many shards ready beyond those in use.
const MIN_SHARDS_AHEAD: usize = 2;

/// The look-ahead covers this many times what is consumed during one fetch.
const SAFETY: f64 = 4.0;

pub(crate) struct Prefetcher {
    shared: Arc<Shared>,
}

struct Shared {
    cache: Arc<Cache>,
    /// Sorted by first step.
    uses: Vec<Use>,
    pace: Pace,
    step: AtomicU64,
    /// How many steps behind that the reader's slowest lane is.
    lag: AtomicU64,
    /// The step at which the reader should wake the threads.
    wake_at: AtomicU64,
    /// Cancels the fetches under way, and those of all that this has replaced.
    is_stopped: Arc<AtomicBool>,
    /// Only keeps new fetches from starting.
    is_replaced: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// The first use that no thread has taken up.
    next: usize,
    /// Uses that found no room, and are tried again first.
    deferred: BTreeSet<usize>,
    /// Whether to wait until the reader has closed a shard.
    is_full: bool,
    under_way: usize,
    rates: Rates,
}

#[derive(Clone, Copy)]
struct Rates {
    fetch_time: Duration,
    /// The step and time from which the reader's rate is measured, moved on by its waits for data.
    measured_from_step: u64,
    measured_from_time: Instant,
    steps_per_second: f64,
}

impl Prefetcher {
    /// Starts fetching for a reader at `steps`, unless none of `uses` needs it.
    pub fn start(cache: &Arc<Cache>, uses: &[Use], steps: Steps, pace: Pace) -> Option<Self> {
        let rates = Rates {
            fetch_time: Duration::ZERO,
            measured_from_step: steps.fastest,
            measured_from_time: Instant::now(),
            steps_per_second: 0.0,
        };
        let shared = Shared::start(cache, uses, steps, pace, rates, Arc::default());
        (!shared.uses.is_empty()).then(|| Self { shared })
    }

    /// Goes by other uses. The fetches under way go on, since they are likely to be wanted still.
    pub fn follow(&mut self, uses: &[Use], steps: Steps) {
        self.shared.is_replaced.store(true, Relaxed);
        self.wake(false);
        let Shared { cache, pace, is_stopped, .. } = &*self.shared;
        let rates = self.shared.lock().rates;
        self.shared = Shared::start(cache, uses, steps, *pace, rates, is_stopped.clone());
    }

    /// Records where the reader is. Gives true if it should call [`Self::wake`].
    #[inline]
    pub fn reach(&self, steps: Steps) -> bool {
        self.shared.lag.store(steps.fastest - steps.slowest, Relaxed);
        self.shared.step.store(steps.fastest, Relaxed);
        steps.fastest >= self.shared.wake_at.load(Relaxed)
    }

    /// Has the threads look again. `has_room` says that the reader has closed a shard.
    pub fn wake(&self, has_room: bool) {
        let mut state = self.shared.lock();
        state.is_full &= !has_room;
        self.shared.wake_at.store(u64::MAX, Relaxed);
        self.shared.changed.notify_all();
    }

    /// The reader had to wait for a shard, which says nothing of how fast it could go.
    pub fn note_wait(&self, wait: Duration) {
        let mut state = self.shared.lock();
        state.rates.measured_from_time += wait;
        state.rates.fetch_time = state.rates.fetch_time.max(wait);
    }

    /// Lets the fetches under way end, and starts no more. The epoch's last shards may be for
    /// another of the rank's workers, which would have to begin them again.
    pub fn finish(self, cancel: &Cancel) -> Result<()> {
        self.shared.step.store(u64::MAX, Relaxed);
        while self.shared.has_fetches_after(Cancel::PATIENCE) {
            cancel.check()?;
        }
        Ok(())
    }
}

impl Drop for Prefetcher {
    /// Doesn't wait for the threads: one may be inside a call that takes long to notice.
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Relaxed);
        self.wake(false);
    }
}

impl Shared {
    fn start(
        cache: &Arc<Cache>,
        uses: &[Use],
        steps: Steps,
        pace: Pace,
        rates: Rates,
        is_stopped: Arc<AtomicBool>,
    ) -> Arc<Self> {
        let made = uses.iter().filter(|span| cache.can_be_made(span.shard as usize));
        let mut uses = Vec::from_iter(made.copied());
        uses.sort_unstable_by_key(|span| (span.first, span.last));
        let threads = pace.fetches.div_ceil(pace.readers).min(uses.len() as u64);
        let state =
            State { next: 0, deferred: BTreeSet::new(), is_full: false, under_way: 0, rates };
        let shared = Arc::new(Self {
            cache: cache.clone(),
            uses,
            pace,
            step: steps.fastest.into(),
            lag: (steps.fastest - steps.slowest).into(),
            wake_at: u64::MAX.into(),
            is_stopped,
            is_replaced: false.into(),
            state: state.into(),
            changed: Condvar::new(),
        });
        for _ in 0..threads {
            let shared = shared.clone();
            // Without the thread, the reader fetches each shard itself when it gets there.
            let _ =
                std::thread::Builder::new().name("mds-prefetch".into()).spawn(move || shared.run());
        }
        shared
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_fetches_after(&self, wait: Duration) -> bool {
        let waited =
            self.changed.wait_timeout_while(self.lock(), wait, |state| state.under_way > 0);
        waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    fn run(self: Arc<Self>) {
        let shared = self.clone();
        let cancel = Cancel::when(move || shared.is_stopped.load(Relaxed));
        while let Some(at) = self.take_next() {
            let under_way = UnderWay(&self);
            let started = Instant::now();
            let next = self.uses[at];
            let distance = next
                .first
                .saturating_sub(self.step.load(Relaxed))
                .saturating_mul(self.pace.samples_per_step);
            let outcome = self.cache.prefetch(next.shard as usize, distance, &cancel);
            drop(under_way);
            let mut state = self.lock();
            match outcome {
                Prefetched::Fetched => {
                    // Quick to grow and slow to shrink, since it is the slow fetches that stall.
                    state.rates.fetch_time =
                        started.elapsed().max(state.rates.fetch_time.mul_f64(0.9));
                    self.changed.notify_all();
                }
                Prefetched::NoRoom => {
                    state.deferred.insert(at);
                    state.is_full = true;
                }
                Prefetched::NothingToDo => {}
            }
        }
    }

    /// Waits until the next use is within the look-ahead, and takes it up.
    fn take_next(&self) -> Option<usize> {
        let mut state = self.lock();
        while !self.is_stopped.load(Relaxed) && !self.is_replaced.load(Relaxed) {
            let step = self.step.load(Relaxed);
            let at = state.deferred.first().copied().unwrap_or(state.next);
            let next = self.uses.get(at)?;
            let due_at = self.due_at(&mut state, at, step);
            let is_past = next.last < step.saturating_sub(self.lag.load(Relaxed));
            if is_past || due_at <= step && !state.is_full {
                if !state.deferred.remove(&at) {
                    state.next += 1;
                }
                if is_past {
                    continue;
                }
                state.under_way += 1;
                return Some(at);
            }
            // Well before it is due, since the rates may have changed by then.
            let wake_at = if state.is_full { u64::MAX } else { step + (due_at - step).div_ceil(4) };
            self.wake_at.fetch_min(wake_at, Relaxed);
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    /// The step from which a use should be fetched.
    fn due_at(&self, state: &mut State, at: usize, step: u64) -> u64 {
        let first = self.uses[at].first;
        if let Some(steps_ahead) = self.pace.steps_ahead {
            return first.saturating_sub(steps_ahead);
        }
        let steps = step.saturating_sub(state.rates.measured_from_step);
        let elapsed = state.rates.measured_from_time.elapsed();
        let recent = steps as f64 / elapsed.as_secs_f64().max(1e-4);
        let rate = recent.max(state.rates.steps_per_second);
        if elapsed > Duration::from_secs(10) {
            state.rates.steps_per_second = recent;
            state.rates.measured_from_step = step;
            state.rates.measured_from_time = Instant::now();
        }
        due_by_rates(&self.uses, at, rate * state.rates.fetch_time.as_secs_f64())
    }
}

/// Counts a fetch as ended even if it panics, so that nobody waits for it.
struct UnderWay<'a>(&'a Shared);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.lock().under_way -= 1;
        self.0.changed.notify_all();
    }
}

/// The step from which to fetch one of some uses in order of need, if a fetch lasts so many steps.
pub(crate) fn due_by_rates(uses: &[Use], at: usize, steps_per_fetch: f64) -> u64 {
    let by_rates = uses[at].first.saturating_sub((SAFETY * steps_per_fetch) as u64);
    by_rates.min(at.checked_sub(MIN_SHARDS_AHEAD).map_or(0, |earlier| uses[earlier].first))
}

/// The steps that `predownload` samples of one worker last.
pub(crate) fn steps_ahead(predownload: u64, batch_size: u64, workers: u64) -> u64 {
    predownload.div_ceil(batch_size).saturating_mul(workers)
}
