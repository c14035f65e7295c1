//! Counting, without a lock.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use super::counter::{CAUSES, Counter, waits_of_readers};
use super::page::{Counts, LATENCY_BUCKETS, Page};

/// Where a data set counts.
pub(crate) struct Meter {
    page: Arc<Page>,
    /// Counts in its place. A chain takes no lock, which a fork could catch held.
    successor: OnceLock<Box<Meter>>,
}

impl Meter {
    pub fn over(file: &File) -> std::io::Result<Self> {
        Ok(Self { page: Page::over(file)?.into(), successor: OnceLock::new() })
    }

    fn last(&self) -> &Self {
        self.successor.get().map_or(self, |next| next.last())
    }

    pub(super) fn counts(&self) -> &Counts {
        self.last().page.counts()
    }

    /// From now on, counts at the start of this file.
    pub fn move_to(&self, file: &File) -> std::io::Result<()> {
        let last = self.last();
        let next = Self::over(file)?;
        if next.page.inode != last.page.inode {
            let _ = last.successor.set(next.into());
        }
        Ok(())
    }

    #[inline]
    pub fn add(&self, counter: Counter, count: u64) {
        self.counts().counters[counter as usize].fetch_add(count, Relaxed);
    }

    pub fn add_time(&self, counter: Counter, time: Duration) {
        self.add(counter, time.as_nanos() as u64);
    }

    pub fn time<T>(&self, counter: Counter, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = work();
        self.add_time(counter, began.elapsed());
        result
    }

    /// Times the trainer's wait for a batch. Decoding is blamed for as much of it as it took of the
    /// gathering threads' time meanwhile.
    pub fn time_wait_for_batch<T>(&self, wait: impl FnOnce() -> T) -> T {
        let total = |counter| self.counts().counters[counter as usize].load(Relaxed);
        let gathering = || waits_of_readers().chain([Counter::Transform]).map(total).sum::<u64>();
        let gathering_before = gathering();
        let decoding_before = total(Counter::Decode);
        let began = Instant::now();
        let result = wait();
        let waited = began.elapsed();
        self.add_time(Counter::WaitBatch, waited);
        let decoding = total(Counter::Decode).saturating_sub(decoding_before);
        let all = gathering().saturating_sub(gathering_before).max(decoding).max(1);
        self.add_time(Counter::WaitDecode, waited.mul_f64(decoding as f64 / all as f64));
        result
    }

    pub fn set_batches_ready(&self, count: usize) {
        self.counts().batches_ready.store(count as u64, Relaxed);
    }

    /// Starts the clock of the rates, unless it runs already.
    pub fn begin(&self) {
        if self.counts().began_at.load(Relaxed) == 0 {
            self.counts().began_at.store(now().as_nanos() as u64, Relaxed);
        }
    }

    /// Counts one fetch as under way, while `work` runs.
    pub fn while_fetching<T>(&self, work: impl FnOnce() -> T) -> T {
        let seat = self.counts().fetches.iter().find(|seat| seat.take());
        let result = work();
        seat.inspect(|seat| seat.leave());
        result
    }

    pub fn tally(&self) -> Tally {
        self.begin();
        let page = self.last().page.clone();
        let lane = page.counts().lanes.iter().position(|lane| lane.seat.take());
        Tally { page, lane }
    }

    pub fn start_waiting(&self) -> Wait<'_> {
        Wait { meter: self, began: Instant::now(), work: self.work() }
    }

    fn work(&self) -> [u64; CAUSES.len()] {
        CAUSES.map(|(work, _)| self.counts().counters[work as usize].load(Relaxed))
    }
}

pub(super) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl mds_store::Observer for Meter {
    fn requested(&self, latency: Duration) {
        self.add(Counter::Requests, 1);
        let bucket = (4.0 * (latency.as_secs_f64() * 1e6).log2()) as usize;
        self.counts().latencies[bucket.min(LATENCY_BUCKETS - 1)].fetch_add(1, Relaxed);
    }

    fn retried(&self) {
        self.add(Counter::Retries, 1);
    }
}

/// The middle of a bucket of latencies, in seconds.
pub(super) fn latency_of(bucket: usize) -> f64 {
    ((bucket as f64 + 0.5) / 4.0).exp2() / 1e6
}

/// One reader's count of samples.
pub(crate) struct Tally {
    page: Arc<Page>,
    lane: Option<usize>,
}

impl Tally {
    #[inline]
    pub fn count_in_stream(&mut self, stream: usize, epochs: f32) {
        self.page.counts().count_in_stream(stream, epochs);
    }

    #[inline]
    pub fn count(&mut self, bytes: usize) {
        let words = self.page.counts();
        if let Some(lane) = self.lane.map(|lane| &words.lanes[lane]) {
            lane.samples.store(lane.samples.load(Relaxed) + 1, Relaxed);
            lane.bytes.store(lane.bytes.load(Relaxed) + bytes as u64, Relaxed);
        } else {
            words.counters[Counter::Samples as usize].fetch_add(1, Relaxed);
            words.counters[Counter::Bytes as usize].fetch_add(bytes as u64, Relaxed);
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.lane.inspect(|&lane| self.page.counts().lanes[lane].seat.leave());
    }
}

/// A reader's wait for a shard, which another thread or worker may be fetching.
pub(crate) struct Wait<'a> {
    meter: &'a Meter,
    began: Instant,
    work: [u64; CAUSES.len()],
}

impl Wait<'_> {
    /// Shares the time among causes, as the rank's fetching spent its own meanwhile. What that
    /// doesn't explain goes to `rest`.
    pub fn end(self, rest: Counter) {
        let waited = self.began.elapsed();
        let after = self.meter.work();
        let spent: [u64; CAUSES.len()] =
            std::array::from_fn(|at| after[at].saturating_sub(self.work[at]));
        let all = Duration::from_nanos(spent.iter().sum());
        let scale = if all > waited { waited.div_duration_f64(all) } else { 1.0 };
        for ((_, cause), time) in CAUSES.into_iter().zip(spent) {
            self.meter.add(cause, (time as f64 * scale) as u64);
        }
        self.meter.add_time(rest, waited.saturating_sub(all));
    }

    pub fn blame(self, cause: Counter) {
        self.meter.add_time(cause, self.began.elapsed());
    }
}

/// Divides one thread's time among kinds of work.
pub(crate) struct Laps<'a> {
    meter: &'a Meter,
    began: Instant,
    /// Nanoseconds from then to the latest lap.
    latest: AtomicU64,
}

impl<'a> Laps<'a> {
    pub fn new(meter: &'a Meter) -> Self {
        Self { meter, began: Instant::now(), latest: 0.into() }
    }

    /// Says what the time since the last call went on.
    pub fn lap(&self, work: Counter) {
        let now = self.began.elapsed().as_nanos() as u64;
        self.meter.add(work, now.saturating_sub(self.latest.swap(now, Relaxed)));
    }
}
