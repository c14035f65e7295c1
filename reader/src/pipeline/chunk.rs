//! Samples that one thread transforms in a row. What it costs to hand work over, to wait for memory
//! and to take Python's lock is then paid once for them all.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::fetch::{Seeded, touch_samples};
use super::transformer::{Begun, Transformer};
use crate::stats::Counter;

/// A chunk should take about this long: enough to pay for handing it over.
const CHUNK_TIME: Duration = Duration::from_micros(800);
const MOST_SAMPLES: u64 = 128;
/// Of stored samples. Each thread has a few chunks ahead, and copying makes large ones in little time.
const MOST_BYTES: u64 = 192 << 10;

/// A thread is started only for this much work, since that takes some tens of microseconds.
const WORK_OF_A_THREAD: Duration = Duration::from_millis(1);

/// A function that has become slow keeps its lock, and a run from stopping, for no longer than this.
const LONGEST_TURN: Duration = Duration::from_millis(2);

/// What a sample has taken lately, and its size.
#[derive(Default)]
pub(super) struct Pace {
    nanoseconds: MovingAverage,
    bytes: MovingAverage,
}

/// It is 0 until it has a value, which counts as large.
#[derive(Default)]
struct MovingAverage(AtomicU64);

impl MovingAverage {
    fn add(&self, value: u64) {
        let before = self.0.load(Relaxed);
        self.0.store(if before == 0 { value } else { (3 * before + value) / 4 }.max(1), Relaxed);
    }

    /// How many times it goes into `whole`, and at least once.
    fn times_in(&self, whole: u64) -> u64 {
        whole.checked_div(self.0.load(Relaxed)).unwrap_or(0).max(1)
    }
}

impl Pace {
    /// Times the work on some samples.
    pub fn time<'a, R>(
        &self,
        samples: impl Iterator<Item = &'a Seeded>,
        work: impl FnOnce() -> R,
    ) -> R {
        let began = Instant::now();
        let results = work();
        let sizes = samples.map(|own| own.sample.stored_len() as u64);
        let (count, bytes) = sizes.fold((0, 0), |(count, all), own| (count + 1, all + own));
        self.nanoseconds.add(began.elapsed().as_nanos() as u64 / count.max(1));
        self.bytes.add(bytes / count.max(1));
        results
    }

    pub fn chunk_size(&self) -> usize {
        let in_time = self.nanoseconds.times_in(CHUNK_TIME.as_nanos() as u64);
        in_time.min(self.bytes.times_in(MOST_BYTES)).min(MOST_SAMPLES) as usize
    }

    /// How many threads so many samples are worth.
    pub fn threads_for(&self, samples: usize) -> usize {
        samples / self.nanoseconds.times_in(WORK_OF_A_THREAD.as_nanos() as u64) as usize
    }
}

impl Transformer {
    /// Brings samples into memory, so that any wait for the disk falls where it can be timed.
    pub(super) fn page_in<'a>(&self, samples: impl Iterator<Item = &'a Seeded> + Clone) {
        let meter = self.dataset.meter();
        let stored = samples.clone().map(|own| &own.sample);
        meter.time(Counter::WaitDisk, || touch_samples(stored, self.reads_parts()));
        let counted = samples.filter(|own| own.is_counted);
        meter.add(Counter::Bytes, counted.map(|own| own.sample.stored_len() as u64).sum());
    }

    /// Does `work` for each of a chunk's samples.
    pub(super) fn each<'a, R, C: FromIterator<R>>(
        &self,
        samples: impl Iterator<Item = &'a Seeded> + Clone,
        mut work: impl FnMut(&'a Seeded, Begun<'a>) -> R,
    ) -> C {
        self.page_in(samples.clone());
        let run = || {
            let mut heads = self.heads(samples.clone()).into_iter();
            samples.map(|seeded| work(seeded, heads.next().flatten())).collect()
        };
        if self.is_light() { run() } else { self.dataset.meter().time(Counter::Transform, run) }
    }

    /// Runs the transforms that need a lock and come first, in one turn at it. It may stop early.
    fn heads<'a>(&self, samples: impl Iterator<Item = &'a Seeded> + Clone) -> Vec<Begun<'a>> {
        let mut heads = Vec::new();
        if let Some(lock) = self.lock_of_heads {
            // Before the lock, which `where` has no need of.
            let kept = Vec::from_iter(
                samples.map(|own| Some(own).filter(|_| self.is_kept(&own.sample).unwrap_or(false))),
            );
            heads.reserve(kept.len());
            lock(&mut || {
                let began = Instant::now();
                let in_time = kept.iter().take_while(|_| began.elapsed() < LONGEST_TURN);
                heads.extend(in_time.map(|own| self.head((*own)?)));
            });
        }
        heads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_samples_come_in_chunks_and_only_slow_ones_get_threads() {
        let sizes = |(nanoseconds, bytes)| {
            let pace = Pace::default();
            pace.nanoseconds.add(nanoseconds);
            pace.bytes.add(bytes);
            (pace.chunk_size(), pace.threads_for(32))
        };
        let samples = [(100, 10), (20_000, 1000), (20_000, 64 << 10), (500_000, 1000)];
        assert_eq!(samples.map(sizes), [(128, 0), (40, 0), (3, 0), (1, 16)]);
        assert_eq!((Pace::default().chunk_size(), Pace::default().threads_for(32)), (1, 32));
    }
}
