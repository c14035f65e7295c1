//! The threads that transform samples ahead of their rows.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use mds_store::Cancel;
use smallvec::SmallVec;

use super::chunk::Pace;
use super::fetch::{Fetched, SampleNumber};
use super::transformer::{Outcome, Transformer};
use crate::Result;

/// Where samples are only copied, more threads would only read so far ahead that caches lose the copies.
const THREADS_THAT_COPY: usize = 2;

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
    pace: Arc<Pace>,
}

impl Fetched {
    fn with(self, outcome: Outcome) -> Transformed {
        Transformed { outcome, id: self.seeded.sample.id(), next: self.next, reach: self.reach }
    }
}

/// One sample, on this thread.
pub(super) fn transform(transformer: &Transformer, fetched: Fetched) -> Result<Transformed> {
    let outcome = |seeded, head| transformer.outcome(seeded, head);
    let mut outcomes: SmallVec<[_; 1]> =
        transformer.each(std::iter::once(&fetched.seeded), outcome);
    Ok(fetched.with(outcomes.swap_remove(0)?))
}

fn transform_all(
    transformer: &Transformer,
    samples: Vec<Result<Fetched>>,
    pace: &Pace,
    cancel: &Cancel,
) -> Vec<Result<Transformed>> {
    let fetched = samples.iter().flatten().map(|own| &own.seeded);
    let outcome = |seeded, head| {
        cancel.check()?;
        transformer.outcome(seeded, head)
    };
    let outcomes: Vec<_> = pace.time(fetched.clone(), || transformer.each(fetched, outcome));
    let mut outcomes = outcomes.into_iter();
    let mut outcome = || outcomes.next().expect("each fetched sample has one");
    samples.into_iter().map(|fetched| Ok(fetched?.with(outcome()?))).collect()
}

impl Pool {
    /// For lanes. `None` where a sample is better transformed by the thread that takes it.
    pub fn for_lanes(
        transformer: &Arc<Transformer>,
        threads: usize,
        cancel: &Cancel,
    ) -> Result<Option<Arc<Self>>> {
        if threads > 1 { Self::start(transformer, threads, cancel) } else { Ok(None) }
    }

    /// Even with one thread, so that a blocked function can't keep the caller from a timeout or from
    /// Ctrl-C. `None` where handing samples over would cost more than it saves.
    pub fn start(
        transformer: &Arc<Transformer>,
        threads: usize,
        cancel: &Cancel,
    ) -> Result<Option<Arc<Self>>> {
        let threads = match threads {
            all if !transformer.is_light() => all,
            ..=THREADS_THAT_COPY => return Ok(None),
            _ => THREADS_THAT_COPY,
        };
        let (jobs, queue) = unbounded::<Job>();
        let pace = Arc::new(Pace::default());
        for _ in 0..threads {
            let (queue, transformer) = (queue.clone(), transformer.clone());
            let (pace, cancel) = (pace.clone(), cancel.clone());
            super::threads::start("mds-transform", move || {
                for (samples, results) in queue {
                    let _ = results.send(transform_all(&transformer, samples, &pace, &cancel));
                }
            })?;
        }
        Ok(Some(Arc::new(Self { jobs, threads, pace })))
    }

    /// How many samples a job should have.
    pub fn job_size(&self) -> usize {
        self.pace.chunk_size()
    }

    pub fn submit(&self, samples: Vec<Result<Fetched>>) -> Pending {
        let (results, pending) = bounded(1);
        // If all threads have panicked, the wait for the results says so.
        let _ = self.jobs.send((samples, results));
        pending
    }
}
