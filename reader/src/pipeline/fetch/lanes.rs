//! The samples of some lanes, each of which reads at its own pace, through any number of epochs.
//!
//! Each epoch that a lane is in has a reader. It fetches shards ahead of the fastest lane, and closes
//! them behind the slowest.

use std::collections::BTreeMap;
use std::sync::Arc;

use mds_store::Cancel;

use super::reader::Reader;
use super::reading::Reading;
use super::seeded::Seeded;
use crate::Result;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::order::{
    EpochStart, Job, LaneShare, MixtureOrder, Order, PlanTracks, StreamTracks, Walk, Worker,
};
use crate::state::{Lanes, Snapshot, Start};

/// One of a track's samples.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct SampleNumber {
    pub epoch: u64,
    /// Among the track's own in that epoch.
    pub sample: u64,
}

pub(crate) struct Fetched {
    pub seeded: Seeded,
    /// The track's sample after it.
    pub next: SampleNumber,
    /// See [`Snapshot::reach`].
    pub reach: u64,
}

pub(crate) struct LaneSamples {
    dataset: Dataset,
    job: Job,
    start: Start,
    share: LaneShare,
    rotates: bool,
    /// The tracks of each lane, if there is one for each of a mixture's streams.
    streams: Option<usize>,
    /// No track goes on beyond this.
    last_epoch: u64,
    /// Those that are read, unless all are.
    columns: Option<Vec<String>>,
    /// Each track's next sample.
    next: Vec<SampleNumber>,
    readers: BTreeMap<u64, Box<Reader<dyn Order>>>,
    /// What a user should be told about the order.
    pub notices: Vec<String>,
    cancel: Cancel,
}

impl LaneSamples {
    /// Starts fetching for some of the lanes of `start`, which are at `places`.
    pub fn start(
        (dataset, job, start): (&Dataset, &Job, &Start),
        (lanes, share, places): (&Lanes, LaneShare, &Snapshot),
        columns: Option<&[String]>,
        cancel: Cancel,
    ) -> Result<Self> {
        let order = lanes.counts_rows_in(job).then(|| job.mixture_order_at(start)).transpose()?;
        let streams = order.as_ref().map(|order| order.members());
        let mut next = vec![SampleNumber::default(); share.len() * streams.unwrap_or(1)];
        for place in places.places.iter().filter(|own| own.stream < streams.unwrap_or(1) as u64) {
            let track = share.index_of(place.lane) * streams.unwrap_or(1) + place.stream as usize;
            next[track] = SampleNumber { epoch: place.epoch, sample: place.sample };
        }
        let mut own = Self {
            dataset: dataset.clone(),
            job: job.clone(),
            start: start.clone(),
            rotates: lanes.rotates_in(job),
            last_epoch: if lanes.crosses_epochs { u64::MAX } else { start.epoch },
            readers: BTreeMap::new(),
            notices: Vec::new(),
            share,
            streams,
            columns: columns.map(Vec::from),
            next,
            cancel,
        };
        dataset.meter().begin();
        match order {
            Some(order) => {
                let first = Vec::from_iter(own.next.iter().map(|number| number.sample));
                let tracks = StreamTracks::new(job, order, share, own.rotates, places.rows, &first);
                let reader = Reading { dataset, job, start, worker: Worker::ONLY };
                own.adopt(0, reader.of_streams(tracks, own.cancel.clone()));
            }
            // A place may lie beyond its epoch's end.
            None => {
                (0..own.next.len()).try_for_each(|track| own.move_to(track, own.next[track]))?
            }
        }
        Ok(own)
    }

    /// The tracks of each lane.
    pub fn streams(&self) -> usize {
        self.streams.unwrap_or(1)
    }

    /// Whether a mixture picks each row's stream.
    pub fn counts_rows(&self) -> bool {
        self.streams.is_some()
    }

    pub fn next_of(&self, track: usize) -> SampleNumber {
        self.next[track]
    }

    /// Whether a track has this sample. In a mixture, that is as of the latest row.
    pub fn has(&self, track: usize, number: SampleNumber) -> bool {
        match self.mixture() {
            Some(order) => number.sample < order.len_of(track),
            None => number.epoch <= self.last_epoch,
        }
    }

    fn mixture(&self) -> Option<&dyn Order> {
        self.streams.and_then(|_| self.readers.get(&0)).map(|reader| &reader.order)
    }

    fn mixture_mut(&mut self) -> Option<&mut Reader<dyn Order>> {
        self.streams.and_then(|_| self.readers.get_mut(&0)).map(|reader| &mut **reader)
    }

    /// See [`Order::claim`].
    pub fn claim(&mut self, row: u64) -> Result<Option<Arc<MixtureOrder>>> {
        self.mixture_mut().map_or(Ok(None), |reader| reader.order.claim(row))
    }

    /// See [`Order::note_row`].
    pub fn note_row(&mut self, stream: usize) {
        self.mixture_mut().into_iter().for_each(|reader| reader.order.note_row(stream));
    }

    /// Any draw of a track's stream, for a row that was planned.
    pub fn read_draw(&mut self, track: usize, draw: u64) -> Result<Fetched> {
        let (seed_of_run, member) = (self.job.seed_of_run(&self.start), track % self.streams());
        let reader = self.reader_of(0)?;
        reader.order.seek(track, draw);
        let sample = reader.next(track)?.ok_or_else(|| invalid!("a stream has no draw {draw}"))?;
        let seeded = reader.seeded(sample, seed_of_run, (member as u64, draw));
        Ok(Fetched { seeded, next: SampleNumber::default(), reach: 0 })
    }

    /// See [`Order::likely_track`].
    pub fn likely_stream(&self, row: u64) -> Option<usize> {
        self.mixture().map_or(Some(0), |order| order.likely_track(row))
    }

    pub fn is_dropped(&self, stream: usize) -> bool {
        self.mixture().is_some_and(|order| order.is_dropped(stream))
    }

    /// A track's next sample. `None` at its end.
    pub fn read(&mut self, track: usize) -> Result<Option<Fetched>> {
        let at = self.next[track];
        if !self.has(track, at) {
            return Ok(None);
        }
        let slot = self.slot_of(track, at.epoch);
        let (seed_of_run, streams) = (self.job.seed_of_run(&self.start), self.streams);
        let reader = self.reader_of(at.epoch)?;
        let sample = reader.next(slot)?.ok_or_else(|| invalid!("a lane has no {at:?}"))?;
        let place = reader.latest_place;
        // Each of a mixture's streams numbers its own draws, as each epoch does its places.
        let (round, reach) = match streams {
            Some(streams) => ((track % streams) as u64, place + 1),
            None => (at.epoch, at.epoch + 1),
        };
        let seeded = reader.seeded(sample, seed_of_run, (round, place));
        let next = SampleNumber { sample: at.sample + 1, ..at };
        if streams.is_some() || next.sample < reader.order.len_of(slot) {
            self.next[track] = next;
        } else {
            self.move_to(track, next)?;
        }
        Ok(Some(Fetched { seeded, next: self.next[track], reach }))
    }

    /// A sample to repeat once a lane has none left: its last, if it has any.
    pub fn read_again(&mut self, track: usize) -> Result<Seeded> {
        let (job, start) = self.job_in(self.last_epoch)?;
        let context = self.dataset.order_context(&self.cancel);
        let plan = job.plan_with(&start, context)?;
        let mut due = Vec::new();
        if let Some(last) = plan.samples_in_slot(track as u64).checked_sub(1) {
            let mut walk = Walk::new(plan, Worker::ONLY);
            walk.skip(last);
            walk.fill(&mut due, context)?;
        }
        let (id, place) = due
            .get(track)
            .map_or((0, 0), |due| (self.dataset.inventory().id_of(due.sample), due.place));
        let seeded =
            Seeded::new(self.dataset.get(id)?, job.seed_of_run(&start), start.epoch, place);
        Ok(Seeded { is_padding: true, ..seeded })
    }

    /// Moves a track to a sample, or beyond an epoch's end into the next. Closes what all have left.
    fn move_to(&mut self, track: usize, number: SampleNumber) -> Result<()> {
        self.next[track] = number;
        if self.streams.is_some() || number.epoch > self.last_epoch {
            return Ok(());
        }
        let slot = self.slot_of(track, number.epoch);
        if number.sample < self.reader_of(number.epoch)?.order.len_of(slot) {
            return Ok(());
        }
        self.next[track] = SampleNumber { epoch: number.epoch + 1, sample: 0 };
        let slowest = self.next.iter().map(|own| own.epoch).min().unwrap_or(0);
        while let Some(left) = self.readers.first_entry().filter(|open| *open.key() < slowest) {
            left.remove().finish()?;
        }
        Ok(())
    }

    /// The lanes whose places these lanes have in an epoch.
    fn share_in(&self, epoch: u64) -> LaneShare {
        let shift = if self.rotates { epoch % self.share.stride } else { 0 };
        LaneShare { first: (self.share.first + shift) % self.share.stride, ..self.share }
    }

    /// A track's number in the order of one epoch.
    fn slot_of(&self, track: usize, epoch: u64) -> usize {
        if !self.rotates || self.streams.is_some() {
            return track;
        }
        let lane = self.share.first + track as u64 * self.share.stride;
        self.share.index_of(lane + epoch % self.share.count)
    }

    fn job_in(&self, epoch: u64) -> Result<(Job, EpochStart)> {
        let start = self.start.epoch_start(&self.job, epoch)?;
        Ok((self.job.of_lanes(&start, self.share_in(epoch)), start))
    }

    fn reader_of(&mut self, epoch: u64) -> Result<&mut Reader<dyn Order>> {
        if !self.readers.contains_key(&epoch) {
            let reader = self.open(epoch)?;
            self.adopt(epoch, reader);
        }
        Ok(&mut **self.readers.get_mut(&epoch).expect("it has just been opened"))
    }

    fn adopt(&mut self, epoch: u64, mut reader: Box<Reader<dyn Order>>) {
        reader.serve_batches(self.columns.as_deref());
        self.readers.insert(epoch, reader);
    }

    fn open(&mut self, epoch: u64) -> Result<Box<Reader<dyn Order>>> {
        let (job, start) = self.job_in(epoch)?;
        let reading =
            Reading { dataset: &self.dataset, job: &job, start: &start, worker: Worker::ONLY };
        let plan = reading.plan(&self.cancel)?;
        if self.last_epoch == u64::MAX && job.as_of(&start)?.epoch_size() < self.share.count {
            return Err(invalid!(
                "an epoch of {} samples can't feed {} lanes: lower `lanes` or the global batch size",
                job.as_of(&start)?.epoch_size(),
                self.share.count
            ));
        }
        let mut first_steps = vec![0; self.next.len()];
        for (track, own) in self.next.iter().enumerate().filter(|(_, own)| own.epoch >= epoch) {
            first_steps[self.slot_of(track, epoch)] =
                if own.epoch == epoch { own.sample } else { u64::MAX };
        }
        if self.readers.is_empty() {
            self.notices = plan.notices().into();
        }
        let tracks = PlanTracks::of_slots(&job, plan.clone(), &first_steps)?;
        Ok(reading.of_plan(&plan, (tracks, first_steps.len()), self.cancel.clone()))
    }
}
