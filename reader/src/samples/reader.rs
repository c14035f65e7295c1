//! The hot loop, and what it sets going: fetching, reading ahead and closing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use mds_store::Cancel;

use super::next_epoch::{NextEpoch, SMALL_EPOCH};
use super::paging::{self, Paging};
use crate::cache::{OpenSet, OpenShard, Pace, Prefetcher, Presence, Timetable, steps_ahead};
use crate::order::{Due, Job, Plan, Start, Walk, Worker};
use crate::stats::{Counter, Tally};
use crate::{Dataset, Result, Sample};

pub(super) struct Reader {
    dataset: Dataset,
    cancel: Cancel,
    walk: Walk,
    due: Vec<Due>,
    next_due: usize,
    /// The first of `due` whose pages have not been touched.
    next_untouched: usize,
    tally: Option<Tally>,
    paging: Paging,
    /// Whether the thread that takes a sample reads it before it takes the next.
    is_read_at_once: bool,
    open: OpenSet,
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

impl Reader {
    /// A reader that has passed over `skipped` samples.
    pub fn start(
        dataset: &Dataset,
        job: &Job,
        start: &Start,
        plan: Arc<Plan>,
        worker: Worker,
        skipped: u64,
        cancel: Cancel,
    ) -> Result<Self> {
        let mut walk = Walk::new(plan.clone(), worker);
        let step = walk.skip(skipped / job.settings.batch_size);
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
            (true, true) => {
                next_epoch.prepare().unwrap_or_else(|error| log::debug!("the next epoch: {error}"));
                None
            }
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
                .map(|it| steps_ahead(it, batch_size, worker.count)),
            samples_per_step: timetable.samples_per_step,
            readers: job.ranks_on_node * worker.count,
            fetches: dataset.0.options.parallel_fetches,
        };
        let mut reader = Self {
            dataset: dataset.clone(),
            prefetcher: Prefetcher::start(cache, &timetable.uses, step, pace),
            cancel,
            walk,
            due: Vec::new(),
            next_due: 0,
            next_untouched: 0,
            tally: dataset.0.options.counts_samples.then(|| cache.meter.tally()),
            paging: Paging::choose(dataset, &timetable.uses, step),
            is_read_at_once: true,
            open: OpenSet::new(cache, u64::MAX),
            closings,
            next_event: 0,
            presence,
            next_epoch,
            is_abandoned: Some(is_abandoned),
        };
        reader.refill()?;
        reader.next_due = reader.due.len().min((skipped % batch_size) as usize);
        Ok(reader)
    }

    fn refill(&mut self) -> Result<()> {
        (self.next_due, self.next_untouched) = (0, 0);
        let (meter, context) = (&self.dataset.0.cache.meter, self.dataset.context(&self.cancel));
        meter.time(Counter::WaitOrder, || self.walk.fill(&mut self.due, context))?;
        self.paging.announce(self.coming().flatten());
        Ok(())
    }

    /// From now on samples are taken a batch at a time, perhaps for only some columns.
    pub fn serve_batches(&mut self, is_narrow: bool) {
        self.is_read_at_once = false;
        if is_narrow {
            self.paging.narrow(&self.dataset.0.cache);
        }
    }

    /// Where each of the samples that are due is, if its shard is open.
    fn coming(&self) -> impl Iterator<Item = Option<(&OpenShard, usize)>> {
        self.due[self.next_due..].iter().map(|it| {
            Some((
                &**self.open.get(it.sample.shard())?,
                self.dataset.0.mix.inventory.stored_index(it.sample),
            ))
        })
    }

    fn touch_pages(&mut self) {
        let began = self.tally.is_some().then(Instant::now);
        let bytes = self.coming().map(|it| it.and_then(|(open, index)| open.shard.sample(index)));
        self.next_untouched =
            self.next_due + self.paging.touch(bytes.map(Option::unwrap_or_default));
        began.inspect(|it| self.dataset.0.cache.meter.add_time(Counter::WaitDisk, it.elapsed()));
    }

    #[inline]
    pub fn next_if_ready(&mut self) -> Option<Sample> {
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
    fn hand_out(&mut self, due: Due, shard: Arc<OpenShard>) -> Sample {
        if self.next_due >= self.next_untouched {
            self.touch_pages();
        }
        self.next_due += 1;
        if self.is_read_at_once
            && let Some(Some((open, index))) = self.coming().next()
        {
            paging::warm(open.shard.sample(index).unwrap_or_default());
        }
        let mix = &self.dataset.0.mix;
        let sample = Sample::new(
            shard,
            mix.inventory.stored_index(due.sample),
            mix.inventory.id_of(due.sample),
        );
        if let Some(tally) = &mut self.tally {
            tally.count(sample.stored_len());
        }
        sample
    }

    pub fn next(&mut self) -> Result<Option<Sample>> {
        let dataset = self.dataset.clone();
        let (cache, cancel) = (&dataset.0.cache, &self.cancel.clone());
        if self.next_due == self.due.len() {
            self.refill()?;
        }
        let Some(&due) = self.due.get(self.next_due) else {
            self.closings = self.open.shards().into_iter().map(|shard| (0, shard)).collect();
            (self.next_epoch, self.is_abandoned) = (None, None);
            self.close_before(u64::MAX)?;
            self.prefetcher.take().map_or(Ok(()), |it| it.finish(cancel))?;
            return Ok(None);
        };

        let wants_waking = self.prefetcher.as_ref().is_some_and(|it| it.reach(due.step));
        let has_event = due.step >= self.next_event;
        let is_open = self.open.get(due.sample.shard()).is_some();
        if wants_waking || has_event || !is_open {
            self.presence.iter().for_each(|presence| presence.move_to(due.step));
            self.paging.reach(due.step);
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
                self.paging.prepare(&shard);
                self.paging
                    .announce(self.coming().flatten().filter(|it| std::ptr::eq(it.0, &*shard)));
                self.next_untouched = 0;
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
        let (cache, cancel) = (&self.dataset.0.cache, &self.cancel);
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
