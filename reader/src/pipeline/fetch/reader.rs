//! The hot loop: the next place in the order becomes a sample of an open shard.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mds_store::Cancel;

use super::fetch_mode::SAMPLES_AHEAD;
use super::next_epoch::NextEpoch;
use super::paging;
use super::prefetch::Steps;
use super::reading::{Reading, supply_mixture};
use super::steered::{SHARDS_PLANNED, Steered};
use super::supply::Supply;
use crate::Result;
use crate::dataset::Dataset;
use crate::order::{Due, Job, Plan, Start, Walk, Worker};
use crate::shard::{OpenShard, Sample};
use crate::stats::{Counter, Tally};

pub(super) struct Reader {
    dataset: Dataset,
    cancel: Cancel,
    walk: Walk,
    /// A stretch of the order, and the first of it that hasn't been handed out.
    due: Vec<Due>,
    next_due: usize,
    /// The first of `due` whose pages have not been touched.
    next_untouched: usize,
    tally: Option<Tally>,
    /// Whether the thread that takes a sample reads it before it takes the next.
    is_read_at_once: bool,
    supply: Supply,
    next_epoch: NextEpoch,
    steered: Option<Steered>,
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
        let batch_size = job.batch_size();
        let mut walk = Walk::new(plan.clone(), worker);
        let step = walk.skip(skipped / batch_size);
        let mut steered = Steered::new(job, &plan).filter(|_| step < plan.steps());
        let (supply, next_epoch) = match &mut steered {
            None => {
                Reading { dataset, job, start, plan: &plan, worker }.begin(&[step], cancel.clone())
            }
            Some(steered) => {
                claim(steered, &mut walk, step)?;
                for (stream, epochs) in walk.epochs_at(step) {
                    dataset.meter().set_epochs(stream, epochs);
                }
                let (uses, steps) = walk.uses_ahead(step, SHARDS_PLANNED);
                steered.replanning.note_done(Duration::ZERO, step + steps / 2);
                let kept_for_peers = dataset.cache().share_out(&plan);
                let supply = supply_mixture(dataset, job, worker.count, uses, step, cancel.clone());
                (supply.holding(kept_for_peers), NextEpoch::default())
            }
        };
        let mut reader = Self {
            dataset: dataset.clone(),
            cancel,
            walk,
            due: Vec::new(),
            next_due: 0,
            next_untouched: 0,
            tally: dataset.options().counts_samples.then(|| dataset.meter().tally()),
            is_read_at_once: true,
            supply,
            next_epoch,
            steered,
        };
        reader.refill()?;
        reader.next_due = reader.due.len().min((skipped % batch_size) as usize);
        Ok(reader)
    }

    /// From now on samples are taken a batch at a time, perhaps for only some columns.
    pub fn serve_batches(&mut self, is_narrow: bool) {
        self.is_read_at_once = false;
        if is_narrow {
            self.supply.narrow();
        }
    }

    /// The [place](Due::place) of the sample that was handed out last.
    pub fn latest_place(&self) -> u64 {
        self.next_due.checked_sub(1).map_or(0, |latest| self.due[latest].place)
    }

    /// The next sample, unless that needs a lock or a system call.
    #[inline]
    pub fn next_if_ready(&mut self) -> Option<Sample> {
        let due = *self.due.get(self.next_due)?;
        if !self.admits(due.step) || self.supply.has_work_at(Steps::at(due.step)) {
            return None;
        }
        let shard = self.supply.get(due.sample.shard())?.clone();
        Some(self.hand_out(due, shard))
    }

    pub fn next(&mut self) -> Result<Option<Sample>> {
        if self.next_due == self.due.len() {
            self.refill()?;
        }
        if let Some(step) = self.due.get(self.next_due).map(|due| due.step)
            && !self.admits(step)
        {
            self.steer(step)?;
        }
        let Some(&due) = self.due.get(self.next_due) else {
            self.next_epoch.let_finish();
            return self.supply.finish().map(|()| None);
        };
        self.next_epoch.reach(due.step);
        let number = due.sample.shard();
        if self.supply.has_work_at(Steps::at(due.step)) || self.supply.get(number).is_none() {
            self.supply.catch_up(Steps::at(due.step))?;
        }
        let shard = match self.supply.get(number) {
            Some(shard) => shard.clone(),
            None => {
                let later = self.due[self.next_due + 1..].iter().take(SAMPLES_AHEAD);
                let coming = || Ok(later.map(|due| due.sample).collect());
                if let Some(sample) =
                    self.supply.excerpt(due.sample, Steps::at(due.step), coming)?
                {
                    self.next_due += 1;
                    return Ok(Some(self.counted(sample, due)));
                }
                self.open(number)?
            }
        };
        Ok(Some(self.hand_out(due, shard)))
    }

    #[inline]
    fn admits(&mut self, step: u64) -> bool {
        self.steered.as_mut().is_none_or(|steered| steered.admits(step))
    }

    /// At the start of a mixture's batch, takes up new weights and plans the shards ahead.
    fn steer(&mut self, step: u64) -> Result<()> {
        let Some(steered) = &mut self.steered else { return Ok(()) };
        let has_changed = claim(steered, &mut self.walk, step)?;
        if steered.replanning.is_due(step) {
            let began = Instant::now();
            let (uses, steps) = self.walk.uses_ahead(step, SHARDS_PLANNED);
            self.supply.follow(uses, step)?;
            steered.replanning.note_done(began.elapsed(), step + steps / 2);
        }
        if has_changed { self.refill() } else { Ok(()) }
    }

    fn refill(&mut self) -> Result<()> {
        self.next_due = 0;
        self.next_untouched = 0;
        let context = self.dataset.order_context(&self.cancel);
        self.dataset.meter().time(Counter::WaitOrder, || self.walk.fill(&mut self.due, context))?;
        self.supply.paging().announce(self.coming().flatten());
        Ok(())
    }

    fn open(&mut self, number: usize) -> Result<Arc<OpenShard>> {
        let shard = self.supply.open(number)?;
        let its_samples = self.coming().flatten().filter(|(own, _)| std::ptr::eq(*own, &*shard));
        self.supply.paging().announce(its_samples);
        self.next_untouched = 0;
        Ok(shard)
    }

    #[inline]
    fn hand_out(&mut self, due: Due, shard: Arc<OpenShard>) -> Sample {
        if self.next_due >= self.next_untouched {
            self.touch_pages();
        }
        self.next_due += 1;
        if self.is_read_at_once
            && let Some(Some((next_shard, index))) = self.coming().next()
        {
            paging::warm(next_shard.sample(index).unwrap_or_default());
            if next_shard.is_joined() {
                next_shard.joined_samples(index).for_each(paging::warm);
            }
        }
        self.counted(self.dataset.sample_in(shard, due.sample), due)
    }

    #[inline]
    fn counted(&mut self, sample: Sample, due: Due) -> Sample {
        if let Some(tally) = &mut self.tally {
            tally.count(sample.stored_len());
            if self.dataset.counts_streams() {
                tally.count_in_stream(self.dataset.inventory().stream_of(due.sample), due.epochs);
            }
        }
        sample
    }

    /// Where each of the samples that are due is, if its shard is open.
    fn coming(&self) -> impl Iterator<Item = Option<(&OpenShard, usize)>> {
        self.due[self.next_due..].iter().map(|due| {
            let shard = self.supply.get(due.sample.shard())?;
            Some((&**shard, self.dataset.inventory().stored_index(due.sample)))
        })
    }

    fn touch_pages(&mut self) {
        let began = self.tally.is_some().then(Instant::now);
        let bytes = self.coming().map(|place| place.and_then(|(shard, index)| shard.sample(index)));
        let touched = self.supply.paging().touch(bytes.map(Option::unwrap_or_default));
        if self.dataset.cache().has_joins() {
            let places = self.coming().take(touched).flatten();
            self.supply
                .paging()
                .touch(places.flat_map(|(shard, index)| shard.joined_samples(index)));
        }
        self.next_untouched = self.next_due + touched;
        if let Some(began) = began {
            self.dataset.meter().add_time(Counter::WaitDisk, began.elapsed());
        }
    }
}

/// Claims a step of a mixture. Tells whether the weights have changed, and the walk gone back to it.
fn claim(steered: &mut Steered, walk: &mut Walk, step: u64) -> Result<bool> {
    let Some(order) = walk.order() else { return Ok(false) };
    let Some(changed) = steered.claim(step, order)? else { return Ok(false) };
    walk.follow(changed, step);
    Ok(true)
}
