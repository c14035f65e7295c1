//! The threads that transform samples ahead of their rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use mds_store::Cancel;

use crate::Result;
use crate::pipeline::fetch::{Fetched, SampleNumber};
use crate::pipeline::transformer::{Outcome, Transformer};

/// A job should take about this long: enough to pay for handing it over.
const JOB_TIME: Duration = Duration::from_micros(400);
const MOST_SAMPLES_IN_A_JOB: u64 = 128;

/// What has become of one sample.
pub(crate) struct Transformed {
    pub outcome: Outcome,
    pub id: u64,
    pub next: SampleNumber,
    pub reach: u64,
}

/// Where a job's results will arrive.
pub(super) type Pending = Receiver<Vec<Result<Transformed>>>;

type Job = (Vec<Result<Fetched>>, Sender<Vec<Result<Transformed>>>);

/// Its threads end with it.
pub(crate) struct Pool {
    jobs: Sender<Job>,
    pub threads: usize,
    /// What a sample has taken lately.
    nanoseconds: Arc<AtomicU64>,
}

pub(super) fn transform(transformer: &Transformer, fetched: Fetched) -> Result<Transformed> {
    let Fetched { seeded, next, reach } = fetched;
    Ok(Transformed { outcome: transformer.outcome(&seeded)?, id: seeded.sample.id(), next, reach })
}

impl Pool {
    pub fn start(transformer: &Arc<Transformer>, threads: usize, cancel: &Cancel) -> Result<Self> {
        let (jobs, queue) = unbounded::<Job>();
        let nanoseconds = Arc::new(AtomicU64::new(JOB_TIME.as_nanos() as u64));
        for _ in 0..threads {
            let (queue, transformer) = (queue.clone(), transformer.clone());
            let (nanoseconds, cancel) = (nanoseconds.clone(), cancel.clone());
            crate::pipeline::threads::start("mds-transform", move || {
                for (samples, results) in queue {
                    let (began, count) = (Instant::now(), samples.len() as u64);
                    let work = |fetched: Result<Fetched>| {
                        cancel.check()?;
                        transform(&transformer, fetched?)
                    };
                    let done = samples.into_iter().map(work).collect();
                    let took = began.elapsed().as_nanos() as u64 / count.max(1);
                    nanoseconds.store((3 * nanoseconds.load(Relaxed) + took) / 4, Relaxed);
                    let _ = results.send(done);
                }
            })?;
        }
        Ok(Self { jobs, threads, nanoseconds })
    }

    /// How many samples a job should have.
    pub fn job_size(&self) -> usize {
        let samples = JOB_TIME.as_nanos() as u64 / self.nanoseconds.load(Relaxed).max(1);
        samples.clamp(1, MOST_SAMPLES_IN_A_JOB) as usize
    }

    pub fn submit(&self, samples: Vec<Result<Fetched>>) -> Pending {
        let (results, pending) = bounded(1);
        // If all threads have panicked, the wait for the results says so.
        let _ = self.jobs.send((samples, results));
        pending
    }
}
