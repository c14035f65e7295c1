//! One worker's pass over the data.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use mds_store::Cancel;
use mds_store::fork::Process;

use crate::cache::{OpenSet, Pace, Prefetcher, Presence, Timetable, memory};
use crate::error::invalid;
use crate::order::memo::Context;
use crate::order::{Checkpoint, Due, Job, Plan, Start, Use, Walk, Worker, working_set};
use crate::{Dataset, DatasetOptions, Result, Sample};

/// A worker's samples for one epoch, in order. After an error there are no more.
pub struct Samples {
    pub(crate) job: Job,
    pub(crate) start: Start,
    pub(crate) options: DatasetOptions,
    notices: Vec<String>,
    pub(crate) taken: u64,
    process: Process,
    reader: Option<Box<Reader>>,
}

struct Reader {
    dataset: Dataset,
    walk: Walk,
    due: Vec<Due>,
    next_due: usize,
    open: OpenSet,
    /// Whether a page that is read stays until all its samples are used. Otherwise large pages
    /// would be read again and again, for a sample each.
    fits_memory: bool,
    /// The step after which each shard is closed, latest first.
    closings: Vec<(u64, usize)>,
    /// The step at which there is more to do than to hand out a sample.
    next_event: u64,
    prefetcher: Option<Prefetcher>,
    presence: Option<Arc<Presence>>,
    /// The step at which to start on the next epoch's order, and the work itself.
    next_epoch: Option<(u64, NextEpoch)>,
    /// Stops the work on the next epoch, unless this one was read to its end.
    is_abandoned: Option<Arc<AtomicBool>>,
}

/// Below this many samples, an epoch's order takes about a millisecond.
const SMALL_EPOCH: u64 = 1 << 20;

impl Dataset {
    /// The samples that one worker of a rank reads, from `start` to the end of that epoch.
    ///
    /// [`Loader`](crate::Loader) is simpler, where a rank has only one reader.
    pub fn samples(&self, job: &Job, start: &Start, worker: Worker) -> Result<Samples> {
        self.samples_after(job, start, worker, 0)
    }

    /// Like [`Self::samples`], without the first `skipped`, which are neither fetched nor read.
    pub fn samples_after(
        &self,
        job: &Job,
        start: &Start,
        worker: Worker,
        skipped: u64,
    ) -> Result<Samples> {
        if !Arc::ptr_eq(&job.mix, &self.0.mix) {
            return Err(invalid!("the job was made for another data set"));
        }
        let mut notices = Vec::from_iter(job.check_fingerprint(start)?);
        let plan = job.plan_with(start, self.context(&self.0.options.cancel))?;
        notices.extend_from_slice(plan.notices());
        let mut reader =
            Reader::new(self, job, start, plan, worker, skipped / job.settings.batch_size);
        reader.walk.fill(&mut reader.due, self.context(&self.0.options.cancel))?;
        reader.next_due = reader.due.len().min((skipped % job.settings.batch_size) as usize);
        let reader = Some(Box::new(reader));
        Ok(Samples {
            job: job.clone(),
            start: start.clone(),
            options: self.0.options.clone(),
            notices,
            taken: skipped,
            process: Process::current(),
            reader,
        })
    }

    fn context<'a>(&'a self, cancel: &'a Cancel) -> Context<'a> {
        Context { memo: Some(&self.0.memo), cancel }
    }
}

impl Samples {
    /// What a user should be told about this epoch, such as that samples are repeated.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// How many samples have been handed out, or skipped.
    pub fn taken(&self) -> u64 {
        self.taken
    }

    /// The position after the samples taken so far, for a rank's only reader. All ranks are taken
    /// to have had as many.
    pub fn checkpoint(&self) -> Checkpoint {
        self.job.checkpoint(&self.start, self.job.consumed_by_all(&self.start, self.taken))
    }

    /// The next sample, if it can be had at once: with no lock, and no system call. Otherwise, and
    /// at the end, call `next`.
    #[inline]
    pub fn next_if_ready(&mut self) -> Option<Sample> {
        let sample = self.reader.as_mut().filter(|_| self.process.is_current())?.next_if_ready()?;
        self.taken += 1;
        Some(sample)
    }

    #[cold]
    fn next_slowly(&mut self) -> Option<Result<Sample>> {
        let mut reader = self.reader.take()?;
        if !self.process.is_current() {
            std::mem::forget(reader);
            return Some(Err(invalid!(
                "an iterator can't go on in a process that was forked after it began"
            )));
        }
        let sample = reader.next().transpose()?;
        if sample.is_ok() {
            (self.reader, self.taken) = (Some(reader), self.taken + 1);
        }
        Some(sample)
    }
}

impl Iterator for Samples {
    type Item = Result<Sample>;

    #[inline]
    fn next(&mut self) -> Option<Result<Sample>> {
        self.next_if_ready().map(Ok).or_else(|| self.next_slowly())
    }
}

impl Drop for Samples {
    fn drop(&mut self) {
        // Its threads and their locks stayed with the parent.
        if !self.process.is_current() {
            std::mem::forget(self.reader.take());
        }
    }
}

impl Reader {
    fn new(
        dataset: &Dataset,
        job: &Job,
        start: &Start,
        plan: Arc<Plan>,
        worker: Worker,
        skipped_batches: u64,
    ) -> Self {
        let mut walk = Walk::new(plan.clone(), worker);
        let step = walk.skip(skipped_batches);
        let (cache, batch_size) = (&dataset.0.cache, job.settings.batch_size);
        let timetable =
            Timetable { uses: plan.uses(), samples_per_step: batch_size * job.ranks_on_node };
        let mut closings: Vec<_> =
            timetable.uses.iter().map(|it| (it.last, it.shard as usize)).collect();
        closings.sort_unstable_by(|a, b| b.cmp(a));
        let presence = cache
            .budget
            .as_ref()
            .map(|budget| Arc::new(Presence::new(&budget.state, &timetable, step)));

        let size = |shard| cache.entry(shard).raw_data.bytes;
        let fits_memory =
            working_set(timetable.uses.iter(), cache.len(), size) < memory::size() / 2;

        let is_abandoned = Arc::new(AtomicBool::new(false));
        let next_epoch = NextEpoch {
            dataset: dataset.clone(),
            job: job.clone(),
            start: start.moved_to(start.epoch().saturating_add(1)),
            worker,
            evictors: presence
                .clone()
                .map(|presence| (presence, timetable.uses.clone(), plan.steps())),
            is_abandoned: is_abandoned.clone(),
        };
        // Eviction looks into the next epoch from the start. Otherwise it is wanted only in time.
        let next_epoch = match (job.mix.epoch_size() < SMALL_EPOCH, presence.is_some()) {
            (true, true) => next_epoch.prepare().ok().and(None),
            (true, false) => None,
            (false, is_evicting) => {
                Some((if is_evicting { 0 } else { plan.steps() / 2 }, next_epoch))
            }
        };

        let pace = Pace {
            steps_ahead: dataset
                .0
                .options
                .predownload
                .map(|samples| samples.div_ceil(batch_size).saturating_mul(worker.count)),
            samples_per_step: timetable.samples_per_step,
            readers: job.ranks_on_node * worker.count,
        };
        Self {
            dataset: dataset.clone(),
            prefetcher: Prefetcher::start(cache, &timetable.uses, step, pace),
            walk,
            due: Vec::new(),
            next_due: 0,
            open: OpenSet::new(cache, u64::MAX),
            fits_memory,
            closings,
            next_event: 0,
            presence,
            next_epoch,
            is_abandoned: Some(is_abandoned),
        }
    }

    #[inline]
    fn next_if_ready(&mut self) -> Option<Sample> {
        let due = *self.due.get(self.next_due)?;
        if due.step >= self.next_event
            || self.prefetcher.as_ref().is_some_and(|it| it.reach(due.step))
        {
            return None;
        }
        let shard = self.open.get(due.sample.shard())?.clone();
        Some(self.hand_out(due, shard))
    }

    #[inline]
    fn hand_out(&mut self, due: Due, shard: Arc<crate::cache::OpenShard>) -> Sample {
        self.next_due += 1;
        let mix = &self.dataset.0.mix;
        Sample::new(shard, mix.stored_index(due.sample), mix.id_of(due.sample))
    }

    fn next(&mut self) -> Result<Option<Sample>> {
        let dataset = self.dataset.clone();
        let (cache, cancel) = (&dataset.0.cache, &dataset.0.options.cancel);
        if self.next_due == self.due.len() {
            self.next_due = 0;
            self.walk.fill(&mut self.due, dataset.context(cancel))?;
        }
        let Some(&due) = self.due.get(self.next_due) else {
            self.closings = self.open.shards().into_iter().map(|shard| (0, shard)).collect();
            (self.next_epoch, self.is_abandoned) = (None, None);
            self.close_before(u64::MAX)?;
            return Ok(None);
        };

        let wants_waking = self.prefetcher.as_ref().is_some_and(|it| it.reach(due.step));
        let has_event = due.step >= self.next_event;
        let is_open = self.open.get(due.sample.shard()).is_some();
        if wants_waking || has_event || !is_open {
            self.presence.iter().for_each(|presence| presence.move_to(due.step));
            if has_event {
                self.close_before(due.step)?;
            }
            self.prefetcher.iter().for_each(|prefetcher| prefetcher.wake(has_event));
        }
        let shard = match self.open.get(due.sample.shard()) {
            Some(shard) => shard.clone(),
            None => {
                let asked_at = Instant::now();
                let shard = self.open.open(cache, due.sample.shard(), cancel)?;
                if self.fits_memory {
                    shard.use_huge_pages();
                }
                self.prefetcher
                    .iter()
                    .for_each(|prefetcher| prefetcher.note_wait(asked_at.elapsed()));
                shard
            }
        };
        Ok(Some(self.hand_out(due, shard)))
    }

    /// Closes the shards whose use has ended, and starts what else is due by `step`.
    fn close_before(&mut self, step: u64) -> Result<()> {
        let (cache, cancel) = (&self.dataset.0.cache, &self.dataset.0.options.cancel);
        while let Some((_, shard)) = self.closings.pop_if(|(last, _)| *last < step) {
            // Left while it is still open, since only then can't it have been evicted.
            if self.open.get(shard).is_some() {
                cache.leave(shard, cancel);
                // Under a limit, the room is wanted at once.
                match cache.budget {
                    Some(_) => drop(self.open.close(shard)),
                    None => self.open.close_soon(shard),
                }
            }
        }
        if cache.budget.as_ref().is_some_and(|budget| budget.is_exceeded()) {
            cache.trim(cancel)?;
        }
        if let Some((_, next_epoch)) = self.next_epoch.take_if(|(from, _)| *from <= step) {
            // If this fails, the next epoch does the work itself, and reports the error.
            let _ = std::thread::Builder::new()
                .name("mds-next-epoch".into())
                .spawn(move || drop(next_epoch.prepare()));
        }
        let events = [
            self.closings.last().map(|(last, _)| last + 1),
            self.next_epoch.as_ref().map(|(from, _)| *from),
        ];
        self.next_event = events.into_iter().flatten().min().unwrap_or(u64::MAX);
        Ok(cancel.check()?)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.is_abandoned.iter().for_each(|flag| flag.store(true, Relaxed));
    }
}

/// The next epoch's order, worked out ahead of time and left in the node's memo.
struct NextEpoch {
    dataset: Dataset,
    job: Job,
    start: Start,
    worker: Worker,
    /// Where shards are evicted: who is to follow it, after which uses, and after how many steps.
    evictors: Option<(Arc<Presence>, Vec<Use>, u64)>,
    is_abandoned: Arc<AtomicBool>,
}

impl NextEpoch {
    fn prepare(self) -> Result<()> {
        let is_abandoned = self.is_abandoned.clone();
        let cancel = Cancel::when(move || is_abandoned.load(Relaxed));
        let context = self.dataset.context(&cancel);
        let plan = self.job.plan_with(&self.start, context)?;
        if let Some((presence, mut uses, steps)) = self.evictors {
            uses.extend(plan.uses().into_iter().map(|it| Use {
                first: it.first + steps,
                last: it.last + steps,
                ..it
            }));
            uses.sort_unstable();
            let samples_per_step = self.job.settings.batch_size * self.job.ranks_on_node;
            presence.follow(&Timetable { uses, samples_per_step });
        }
        if self.job.mix.epoch_size() >= SMALL_EPOCH {
            Walk::new(plan, self.worker).fill(&mut Vec::new(), context)?;
        }
        Ok(())
    }
}
