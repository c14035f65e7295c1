//! The one reader: the next place in an order becomes a sample of an open shard.

use std::sync::Arc;
use std::time::Instant;

use mds_store::Cancel;

use super::fetch_mode::SAMPLES_AHEAD;
use super::next_epoch::NextEpoch;
use super::paging;
use super::seeded::Seeded;
use super::supply::Supply;
use crate::Result;
use crate::dataset::Dataset;
use crate::order::{Due, Order, Steps};
use crate::shard::{OpenShard, Sample};
use crate::stats::{Counter, Tally};

pub(super) struct Reader<O: ?Sized> {
    dataset: Dataset,
    cancel: Cancel,
    supply: Supply,
    next_epoch: NextEpoch,
    tally: Option<Tally>,
    /// How many of the upcoming samples' pages have been touched. `None` with several tracks,
    /// which don't tell whose samples come next.
    touched: Option<usize>,
    /// Whether the thread that takes a sample reads it before it takes the next. Otherwise its memory
    /// is left to the threads that do, since only one at a time is here.
    is_read_at_once: bool,
    /// The [place](Due::place) of the sample that was handed out last.
    pub latest_place: u64,
    pub order: O,
}

impl<O: Order> Reader<O> {
    pub fn new(
        dataset: &Dataset,
        (order, tracks): (O, usize),
        (supply, next_epoch): (Supply, NextEpoch),
        cancel: Cancel,
    ) -> Box<Self> {
        let reader = Box::new(Self {
            dataset: dataset.clone(),
            tally: dataset.options().counts_samples.then(|| dataset.meter().tally()),
            touched: (tracks == 1).then_some(0),
            is_read_at_once: true,
            latest_place: 0,
            cancel,
            supply,
            next_epoch,
            order,
        });
        reader.supply.paging().announce(reader.coming().flatten());
        reader
    }
}

impl<O: Order + ?Sized> Reader<O> {
    /// From now on samples are taken a batch at a time, perhaps for only some columns.
    pub fn serve_batches(&mut self, columns: Option<&[String]>) {
        self.is_read_at_once = false;
        if let Some(columns) = columns {
            self.supply.narrow(columns);
        }
    }

    pub fn leave_uncounted(&mut self) {
        self.tally = None;
    }

    /// The latest sample for batches, with the seed of a place in an epoch or in another `round`.
    pub fn seeded(&self, sample: Sample, seed_of_run: u64, (round, place): (u64, u64)) -> Seeded {
        Seeded {
            is_counted: self.tally.is_some(),
            ..Seeded::new(sample, seed_of_run, round, place)
        }
    }

    /// The hot loop: a track's next sample, unless that needs a lock or a system call.
    #[inline]
    pub fn next_if_ready(&mut self, track: usize) -> Option<Sample> {
        let (due, steps) = self.order.peek(track)?;
        if self.supply.has_work_at(steps) {
            return None;
        }
        let shard = self.supply.get(due.sample.shard())?.clone();
        Some(self.hand_out(track, due, shard))
    }

    /// A track's next sample. `None` at its end.
    pub fn next(&mut self, track: usize) -> Result<Option<Sample>> {
        let Some((due, steps)) = self.prepare(track)? else { return Ok(None) };
        self.next_epoch.reach(steps.fastest);
        let number = due.sample.shard();
        if self.supply.has_work_at(steps) || self.supply.get(number).is_none() {
            self.supply.catch_up(steps)?;
        }
        let shard = match self.supply.get(number) {
            Some(shard) => shard.clone(),
            None => {
                let context = self.dataset.order_context(&self.cancel);
                let coming = || Ok(self.order.coming_soon(track, SAMPLES_AHEAD, context));
                if let Some(sample) = self.supply.excerpt(due.sample, steps, coming)? {
                    return Ok(Some(self.counted(track, sample, due)));
                }
                self.open(number)?
            }
        };
        Ok(Some(self.hand_out(track, due, shard)))
    }

    /// All tracks were read to their ends. Lets the fetches under way end, and the next epoch's order.
    pub fn finish(&mut self) -> Result<()> {
        self.next_epoch.let_finish();
        self.supply.finish()
    }

    fn prepare(&mut self, track: usize) -> Result<Option<(Due, Steps)>> {
        if let Some(next) = self.order.peek(track) {
            return Ok(Some(next));
        }
        let began = self.touched.map(|_| Instant::now());
        let prepared = self.order.prepare(track, self.dataset.order_context(&self.cancel))?;
        if let Some(began) = began {
            self.dataset.meter().add_time(Counter::WaitOrder, began.elapsed());
        }
        let next = self.order.peek(track);
        if let Some((uses, (_, steps))) = prepared.uses.zip(next) {
            self.supply.follow(uses, steps.slowest)?;
        }
        if prepared.is_refilled {
            self.touched = self.touched.map(|_| 0);
            self.supply.paging().announce(self.coming().flatten());
        }
        Ok(next)
    }

    fn open(&mut self, number: usize) -> Result<Arc<OpenShard>> {
        let shard = self.supply.open(number)?;
        let its_samples = self.coming().flatten().filter(|(own, _)| std::ptr::eq(*own, &*shard));
        self.supply.paging().announce(its_samples);
        self.touched = self.touched.map(|_| 0);
        Ok(shard)
    }

    #[inline]
    fn hand_out(&mut self, track: usize, due: Due, shard: Arc<OpenShard>) -> Sample {
        if self.is_read_at_once && self.touched == Some(0) {
            self.touch_pages();
        }
        let sample = self.counted(track, self.dataset.sample_in(shard, due.sample), due);
        if self.is_read_at_once
            && let Some(Some((next_shard, index))) = self.coming().next()
        {
            paging::warm(next_shard.sample(index).unwrap_or_default());
            if next_shard.is_joined() {
                next_shard.joined_samples(index).for_each(paging::warm);
            }
        }
        sample
    }

    #[inline]
    fn counted(&mut self, track: usize, sample: Sample, due: Due) -> Sample {
        self.order.advance(track);
        self.latest_place = due.place;
        if let Some(touched) = &mut self.touched {
            *touched = touched.saturating_sub(1);
        }
        if let Some(tally) = &mut self.tally {
            tally.count(if self.is_read_at_once { sample.stored_len() } else { 0 });
            if self.dataset.counts_streams() {
                tally.count_in_stream(self.dataset.inventory().stream_of(due.sample), due.epochs);
            }
        }
        sample
    }

    /// Where each of an only track's upcoming samples is, if its shard is open.
    #[inline]
    fn coming(&self) -> impl Iterator<Item = Option<(&OpenShard, usize)>> {
        let upcoming = if self.touched.is_some() { self.order.upcoming(0) } else { &[] };
        upcoming.iter().map(|due| {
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
        self.touched = Some(touched);
        if let Some(began) = began {
            self.dataset.meter().add_time(Counter::WaitDisk, began.elapsed());
        }
    }
}
