//! A reader's shards: fetched ahead, opened when they are due, and closed after their last use.

use std::sync::Arc;
use std::time::Instant;

use mds_store::Cancel;

use super::checking::Checking;
use super::excerpts::Excerpts;
use super::fetch_mode::FetchPolicy;
use super::paging::Paging;
use super::prefetch::{Pace, Prefetcher, steps_ahead};
use crate::Result;
use crate::cache::{Cache, Presence, Timetable};
use crate::dataset::Dataset;
use crate::order::{Job, SampleRef, Steps, Use, next_use};
use crate::shard::{OpenSet, OpenShard, Sample};

pub(super) struct Supply {
    cache: Arc<Cache>,
    cancel: Cancel,
    open: OpenSet,
    /// The step after which each shard is closed, latest first.
    closings: Vec<(u64, usize)>,
    /// The step at which the next shard is closed.
    next_closing: u64,
    pace: Pace,
    prefetcher: Option<Prefetcher>,
    presences: Vec<Arc<Presence>>,
    _kept_for_peers: Option<Presence>,
    paging: Paging,
    checking: Checking,
    excerpts: Excerpts,
    fetch_policy: FetchPolicy,
    /// Kept only while some of their shards come by range, and may yet have to be fetched whole.
    uses: Vec<Use>,
}

impl Supply {
    /// Starts fetching for one of a rank's `workers`, which is at `steps`. `presences` are how
    /// evictors see that reader, if anything is ever evicted: its slowest lane, and any fastest.
    pub fn start(
        dataset: &Dataset,
        job: &Job,
        workers: u64,
        timetable: &Timetable,
        steps: Steps,
        presences: Vec<Arc<Presence>>,
        cancel: Cancel,
    ) -> Self {
        let cache = dataset.cache();
        let options = dataset.options();
        let uses = &timetable.uses;
        let pace = Pace {
            steps_ahead: options
                .predownload
                .map(|ahead| steps_ahead(ahead, job.batch_size(), workers)),
            samples_per_step: timetable.samples_per_step,
            readers: job.ranks_on_node * workers,
            fetches: options.parallel_fetches,
        };
        let fetch_policy = FetchPolicy::new(dataset, job, workers);
        let excerpts = Excerpts::new(dataset, uses, &fetch_policy, job.batch_size());
        let paging = Paging::choose(dataset, &fetch_policy, uses, steps.slowest);
        Self {
            checking: Checking::new(cache, &fetch_policy, &paging, uses),
            presences,
            _kept_for_peers: None,
            prefetcher: Prefetcher::start(cache, &excerpts.whole(uses), steps, pace),
            uses: if excerpts.has_ranged_shards() { uses.clone() } else { Vec::new() },
            excerpts,
            fetch_policy,
            paging,
            open: OpenSet::new(cache.len(), u64::MAX),
            cache: cache.clone(),
            next_closing: 0,
            closings: closings_of(uses),
            pace,
            cancel,
        }
    }

    /// Keeps the shards that peers rely on from eviction, for as long as this lives.
    pub fn holding(self, kept_for_peers: Option<Presence>) -> Self {
        Self { _kept_for_peers: kept_for_peers, ..self }
    }

    /// Goes by these uses from `step` on, in place of all earlier ones.
    pub fn follow(&mut self, uses: Vec<Use>, step: u64) -> Result<()> {
        self.closings = closings_of(&uses);
        let is_in_use = |shard| next_use(&uses, shard, step).is_some_and(|span| span.first <= step);
        let done = self.open.shards().into_iter().filter(|&shard| !is_in_use(shard));
        self.closings.extend(done.map(|shard| (0, shard)));
        self.next_closing = 0;
        self.paging.follow(&self.cache, &self.fetch_policy, &uses, step);
        self.checking.follow(&uses);
        let timetable = Timetable { uses, samples_per_step: self.pace.samples_per_step };
        self.presences
            .iter()
            .for_each(|presence| presence.follow(&self.fetch_policy.only_whole(&timetable)));
        let steps = Steps::at(step);
        self.excerpts.follow(&timetable.uses);
        self.uses = timetable.uses;
        self.prefetch_anew(steps);
        self.catch_up(steps)
    }

    fn prefetch_anew(&mut self, steps: Steps) {
        let whole = self.excerpts.whole(&self.uses);
        match &mut self.prefetcher {
            Some(prefetcher) => prefetcher.follow(&whole, steps),
            none => *none = Prefetcher::start(&self.cache, &whole, steps, self.pace),
        }
    }

    /// A sample whose shard isn't open, if it comes by range. `coming` gives some of the next ones.
    pub fn excerpt(
        &mut self,
        place: SampleRef,
        steps: Steps,
        coming: impl FnOnce() -> Result<Vec<SampleRef>>,
    ) -> Result<Option<Sample>> {
        let sample = self.excerpts.take(place, coming, &self.cancel)?;
        if sample.is_none() && self.excerpts.give_up_on(place.shard()) {
            self.prefetch_anew(steps);
        }
        let is_early = sample.is_some() && !self.excerpts.is_only_by_range(place.shard());
        Ok(sample.filter(|_| !(is_early && self.checking.has_had_enough_by_range(place.shard()))))
    }

    pub fn paging(&self) -> &Paging {
        &self.paging
    }

    /// From now on, only these columns are read.
    pub fn narrow(&mut self, columns: &[String]) {
        self.checking.narrow(columns);
        self.paging.narrow(&self.cache);
    }

    #[inline]
    pub fn get(&self, shard: usize) -> Option<&Arc<OpenShard>> {
        self.open.get(shard)
    }

    /// Records where the reader is. Gives true if it must call [`Self::catch_up`].
    #[inline]
    pub fn has_work_at(&self, steps: Steps) -> bool {
        let wants_waking = self.prefetcher.as_ref().is_some_and(|ahead| ahead.reach(steps));
        wants_waking || steps.slowest >= self.next_closing.min(self.checking.next_step())
    }

    /// Closes the shards whose use has ended, and tells all who plan by this reader.
    pub fn catch_up(&mut self, steps: Steps) -> Result<()> {
        for (presence, step) in self.presences.iter().zip([steps.slowest, steps.fastest]) {
            presence.move_to(step);
        }
        self.paging.reach(steps.fastest);
        self.checking.reach(steps.slowest, &self.cancel)?;
        let has_room = steps.slowest >= self.next_closing;
        if has_room {
            self.close_before(steps.slowest)?;
        }
        if let Some(prefetcher) = &self.prefetcher {
            prefetcher.wake(has_room);
        }
        Ok(())
    }

    /// Opens a shard that isn't open, and waits for it if need be.
    pub fn open(&mut self, number: usize) -> Result<Arc<OpenShard>> {
        let asked_at = Instant::now();
        let shard = self.checking.open(number, &mut || self.open.close_all(), &self.cancel)?;
        while let Some(oldest) = self.open.next_to_go(&shard) {
            self.checking.close(oldest, &self.cancel)?;
            self.open.close(oldest);
        }
        self.open.insert(number, shard.clone());
        self.paging.prepare(&shard);
        if let Some(prefetcher) = &self.prefetcher {
            prefetcher.note_wait(asked_at.elapsed());
        }
        Ok(shard)
    }

    /// Closes every shard, and lets the fetches under way end.
    pub fn finish(&mut self) -> Result<()> {
        self.closings = self.open.shards().into_iter().map(|shard| (0, shard)).collect();
        self.close_before(u64::MAX)?;
        self.prefetcher.take().map_or(Ok(()), |prefetcher| prefetcher.finish(&self.cancel))
    }

    fn close_before(&mut self, step: u64) -> Result<()> {
        while let Some((_, shard)) = self.closings.pop_if(|(last, _)| *last < step) {
            // Before closing: an open shard isn't evicted for room, so a missing file was deleted.
            if self.open.get(shard).is_some() {
                self.checking.close(shard, &self.cancel)?;
                self.cache.refetch_if_deleted(shard, &self.cancel);
                // Under a limit, the room is wanted at once.
                match self.cache.binding_limit() {
                    Some(_) => drop(self.open.close(shard)),
                    None => self.open.close_soon(shard),
                }
            }
        }
        self.cache.trim_if_exceeded(&self.cancel)?;
        self.next_closing = self.closings.last().map_or(u64::MAX, |(last, _)| last + 1);
        Ok(self.cancel.check()?)
    }
}

fn closings_of(uses: &[Use]) -> Vec<(u64, usize)> {
    let mut closings = Vec::from_iter(uses.iter().map(|span| (span.last, span.shard as usize)));
    closings.sort_unstable_by_key(|&closing| std::cmp::Reverse(closing));
    closings
}
