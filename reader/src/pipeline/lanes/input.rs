//! What lanes take: each track's samples, transformed ahead of time, as rows.
//!
//! One thread runs all lanes, and fetches for them. It keeps enough samples with the [`Pool`] that
//! all its threads have work, however few lanes there are.

use std::collections::VecDeque;
use std::sync::Arc;

use mds_store::Cancel;
use smallvec::SmallVec;

use super::row::{Content, LaneRow};
use crate::Result;
use crate::error::invalid;
use crate::order::LaneShare;
use crate::pipeline::counted::CountedRows;
use crate::pipeline::fetch::{Fetched, LaneSamples, SampleNumber};
use crate::pipeline::pool::{Pending, Pool, Transformed, transform};
use crate::pipeline::source::Source;
use crate::pipeline::transformer::{Item, Loss, Transformer};
use crate::state::{Lanes, Snapshot, Start};

/// However small the data, a lane reads at least this many samples that give nothing before it gives up.
const FEWEST_BARREN: u64 = 2000;

/// Beyond two for each thread. A row waits for its own lane's job, however many others are done.
const SPARE_JOBS: usize = 20;

/// One of a track's rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct RowNumber {
    pub number: SampleNumber,
    /// Among that sample's.
    pub row: u64,
}

pub(super) enum Claimed {
    /// The lane makes the row from its own samples of this stream.
    Stream(usize),
    /// It is a counted stream's, or a dropped one's.
    Made(LaneRow),
}

pub(super) struct Input {
    pub samples: LaneSamples,
    transformer: Arc<Transformer>,
    /// Without it, a sample is transformed when it is taken.
    pool: Option<Arc<Pool>>,
    counted: Option<CountedRows>,
    lanes_in_all: u64,
    tracks: Vec<Track>,
    /// For each of a lane's tracks, the samples that a row has taken lately, at the most.
    appetites: Vec<usize>,
    /// See [`Snapshot::reach`].
    pub reach: Vec<u64>,
    /// So many samples in a row that give nothing are two epochs of them.
    most_barren: u64,
    /// Whether the state may be of other transforms.
    is_lenient: bool,
    cancel: Cancel,
}

#[derive(Default)]
struct Track {
    /// Its next row.
    at: RowNumber,
    /// The rest of that sample's rows, once it has been taken; and the sample after it.
    rows: VecDeque<Item>,
    after: SampleNumber,
    transformed: VecDeque<Result<Transformed>>,
    pending: VecDeque<Pending>,
    /// The samples in those two.
    ahead: usize,
    /// Whether the last of them is a failure to fetch, after which none is right.
    has_failed: bool,
    taken_for_row: usize,
    barren: u64,
}

impl Input {
    /// `places` has just the lanes that `samples` reads for.
    pub fn new(
        run: &Arc<(Source, Start, Lanes)>,
        source: &Source,
        samples: LaneSamples,
        (share, places): (LaneShare, &Snapshot),
    ) -> Result<Self> {
        let Source { transformer, cancel, .. } = source;
        let lanes = places.lanes.len();
        let streams = samples.streams();
        let mut tracks = Vec::from_iter((0..lanes * streams).map(|track| Track {
            at: RowNumber { number: samples.next_of(track), row: 0 },
            ..Track::default()
        }));
        for (index, &(lane, _)) in places.lanes.iter().enumerate() {
            for place in places.places_of(lane).iter().filter(|own| own.stream < streams as u64) {
                tracks[index * streams + place.stream as usize].at.row = place.row;
            }
        }
        let mut reach = places.reach.clone();
        reach.resize(streams, 0);
        let pool = Pool::for_lanes(transformer, source.threads, cancel)?;
        Ok(Self {
            counted: CountedRows::new(run, source, (share, places.rows), pool.clone()),
            pool,
            lanes_in_all: share.count,
            transformer: transformer.clone(),
            appetites: vec![0; streams],
            samples,
            tracks,
            reach,
            most_barren: (2 * source.dataset().num_samples().div_ceil(share.count))
                .max(FEWEST_BARREN),
            is_lenient: run.1.is_lenient,
            cancel: cancel.clone(),
        })
    }

    /// The track of the rank's lane with this index, in one stream.
    pub fn track_of(&self, lane: usize, stream: usize) -> usize {
        lane * self.samples.streams() + stream
    }

    /// A track's next row.
    pub fn next_of(&self, track: usize) -> RowNumber {
        self.tracks[track].at
    }

    /// Where a lane's row comes from. `first_unused` tells where the lane is in the streams that it
    /// holds rows of.
    pub fn claim_row(
        &mut self,
        lane: usize,
        row: u64,
        first_unused: impl Fn(usize) -> Option<RowNumber>,
    ) -> Result<Claimed> {
        let Some(order) = self.samples.claim(row)? else { return Ok(Claimed::Stream(0)) };
        let used_up =
            SmallVec::<[bool; 64]>::from_iter((0..self.samples.streams()).map(|stream| {
                let track = self.track_of(lane, stream);
                !self
                    .samples
                    .has(track, first_unused(stream).unwrap_or(self.tracks[track].at).number)
            }));
        let (stream, made) = match &mut self.counted {
            Some(counted) => counted.pick(&mut self.samples, (&order, row), &used_up)?,
            None => (order.stream_of_row(row, self.lanes_in_all, |stream| used_up[stream])?, None),
        };
        self.samples.note_row(stream);
        let passed = order.is_dropped(stream).then(|| LaneRow::new(Content::Dropped, 0, stream));
        Ok(made.or(passed).map_or(Claimed::Stream(stream), Claimed::Made))
    }

    /// See [`CountedRows::add_places`].
    pub fn add_counted(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        let Some(counted) = &mut self.counted else { return Ok(()) };
        let Some(order) = self.samples.claim(snapshot.rows - 1)? else { return Ok(()) };
        counted.add_places(&mut self.samples, &order, snapshot)
    }

    /// Takes a track's next row. `None` at its end.
    pub fn take(&mut self, track: usize) -> Result<Option<(RowNumber, Item)>> {
        loop {
            let own = &mut self.tracks[track];
            if let Some(item) = own.rows.pop_front() {
                let at = own.at;
                own.at.row += 1;
                if own.rows.is_empty() {
                    own.at = RowNumber { number: own.after, row: 0 };
                }
                return Ok(Some((at, item)));
            }
            if !self.samples.has(track, own.at.number) {
                return Ok(None);
            }
            let Some(transformed) = self.next_sample(track)? else { return Ok(None) };
            self.unpack(track, transformed)?;
        }
    }

    /// A row to fill up a batch with, once a lane has none left.
    pub fn take_again(&mut self, track: usize) -> Result<Option<Item>> {
        let seeded = self.samples.read_again(track)?;
        Ok(self.transformer.outcome(&seeded, None)?.rows.into_iter().next())
    }

    fn unpack(&mut self, track: usize, transformed: Transformed) -> Result<()> {
        let Transformed { outcome, id, next, reach } = transformed;
        let stream = track % self.samples.streams();
        self.reach[stream] = self.reach[stream].max(reach);
        let may_differ = self.is_lenient || matches!(outcome.loss, Some(Loss::Excluded));
        self.transformer.count(id, outcome.loss)?;
        self.transformer.count_fitting(id, outcome.fitting)?;
        let own = &mut self.tracks[track];
        own.taken_for_row += 1;
        own.barren = if outcome.rows.iter().all(Item::is_empty) { own.barren + 1 } else { 0 };
        if own.barren > self.most_barren {
            return Err(invalid!(
                "a lane's samples have given no row and no token for two epochs, so no batch can be filled: check `where` and `transforms`. The latest was {}",
                self.transformer.dataset.describe_sample(id)
            ));
        }
        if own.at.row > 0 && own.at.row >= outcome.rows.len() as u64 && !may_differ {
            return Err(invalid!(
                "sample id {id} gives {} rows now, but the state had used {} of them and had more to come: a transform has changed. To go on all the same, give the data set `on_mismatch=\"warn\"`",
                outcome.rows.len(),
                own.at.row
            ));
        }
        own.rows.extend(outcome.rows.into_iter().skip(own.at.row as usize));
        own.after = next;
        if own.rows.is_empty() {
            own.at = RowNumber { number: next, row: 0 };
        }
        Ok(())
    }

    fn next_sample(&mut self, track: usize) -> Result<Option<Transformed>> {
        if self.pool.is_none() {
            let fetched = self.samples.read(track)?;
            return fetched.map(|fetched| transform(&self.transformer, fetched)).transpose();
        }
        // A row that needs more than was foreseen is likely to need more still.
        let own = &self.tracks[track];
        self.read_ahead(
            track,
            if own.ahead == 0 { own.taken_for_row.min(1024) / 2 + 1 } else { 0 },
        );
        let own = &mut self.tracks[track];
        if own.transformed.is_empty() {
            let Some(pending) = own.pending.pop_front() else { return Ok(None) };
            let results = self.cancel.receive(&pending)?;
            let results = results.ok_or_else(|| invalid!("a transforming thread panicked"))?;
            // Another core made them. In a loop this tight, the cache misses overlap.
            let items = results.iter().flatten().flat_map(|own| &own.outcome.rows);
            std::hint::black_box(items.map(Item::length).sum::<u64>());
            own.transformed = results.into();
        }
        own.ahead -= 1;
        own.transformed.pop_front().transpose()
    }

    /// A lane has made a row, or a window of them. Readies the samples of its next, which is this one.
    pub fn look_ahead(&mut self, lane: usize, streams_read: impl Iterator<Item = usize>, row: u64) {
        if self.pool.is_none() {
            return;
        }
        for stream in streams_read {
            let track = self.track_of(lane, stream);
            let taken = std::mem::take(&mut self.tracks[track].taken_for_row);
            if taken > 0 {
                self.appetites[stream] = taken.max(self.appetites[stream] * 15 / 16);
            }
        }
        let is_counted = |stream| self.counted.as_ref().is_some_and(|it| it.is_counted(stream));
        if let Some(stream) = self.samples.likely_stream(row).filter(|&it| !is_counted(it)) {
            self.read_ahead(self.track_of(lane, stream), self.appetites[stream]);
        }
    }

    /// Gives the pool a track's next samples: those `wanted` for its lane's row, or with few lanes,
    /// its share of what keeps all threads busy.
    fn read_ahead(&mut self, track: usize, wanted: usize) {
        let Some(pool) = &self.pool else { return };
        let size = pool.job_size();
        let lanes = self.tracks.len() / self.samples.streams();
        let wanted = wanted.max((2 * pool.threads + SPARE_JOBS) / lanes * size);
        let own = &mut self.tracks[track];
        while own.ahead < wanted && !own.has_failed {
            let mut job: Vec<Result<Fetched>> = Vec::with_capacity(size);
            while job.len() < size && !own.has_failed {
                let Some(fetched) = self.samples.read(track).transpose() else { break };
                own.has_failed = fetched.is_err();
                job.push(fetched);
            }
            if job.is_empty() {
                return;
            }
            own.ahead += job.len();
            own.pending.push_back(pool.submit(job));
        }
    }
}
