//! A mixture that counts rows, as a track for each lane and stream. Of `n` lanes, each has one of
//! every `n` draws of each stream, and the weights pick the stream of each row.
//!
//! How many samples a row takes isn't known beforehand. So the shards ahead are planned from the
//! measured pace, and anew whenever a stream enters or leaves one.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::replanning::Replanning;
use super::{Order, Prepared, Steps};
use crate::Result;
use crate::order::memo::Context;
use crate::order::{
    Due, Expected, Job, LaneShare, MixtureOrder, SampleRef, ShardForecast, StreamCursor,
    UpdateWatcher, Use, merged,
};

/// Fewer than a plain reader plans, since this plans far more often.
const SHARDS_PLANNED: u64 = 512;

/// The track of the rank's `l`th lane in the stream `s` has the number `l * streams + s`.
pub(crate) struct StreamTracks {
    order: Arc<MixtureOrder>,
    watcher: UpdateWatcher,
    share: LaneShare,
    /// Whether lanes change places with each of a stream's epochs.
    rotates: bool,
    global_batch: u64,
    first_step: u64,
    /// The global row that was claimed last, and the furthest. A bucket's lanes take turns by windows.
    latest_row: u64,
    row: u64,
    /// The canonical nodes that these lanes read.
    nodes: Vec<u64>,
    streams: Vec<StreamProgress>,
    /// By track and canonical node.
    cursors: HashMap<(usize, u64), StreamCursor>,
    /// A track, and its next sample.
    prepared: Option<(usize, Due)>,
    /// The draw that is read next, out of turn.
    sought: Option<u64>,
    replanning: Replanning,
    /// Shards are closed only by planning, so this stands for the slowest lane's step.
    planned_at: u64,
}

/// How far the rank's lanes have come in one stream.
#[derive(Default)]
struct StreamProgress {
    /// The number of each lane's next sample.
    next: Vec<u64>,
    /// The same for the draw that each sought last. Only a counted stream has any, of any canonical node.
    sought: Vec<u64>,
    samples: u64,
    rows: u64,
    /// The draws at which the slowest lane next leaves a shard, and the fastest next enters one.
    next_exit: u64,
    next_entry: u64,
}

impl StreamProgress {
    fn places(&self) -> &[u64] {
        if self.sought.is_empty() { &self.next } else { &self.sought }
    }

    /// From the slowest lane's next draw to beyond the fastest's.
    fn draws(&self, lanes: u64) -> Range<u64> {
        let next = self.places().iter().copied();
        next.clone().min().unwrap_or(0) * lanes..(next.max().unwrap_or(0) + 1) * lanes
    }
}

impl StreamTracks {
    /// Tracks that begin at these samples, before a global row.
    pub fn new(
        job: &Job,
        order: Arc<MixtureOrder>,
        share: LaneShare,
        rotates: bool,
        row: u64,
        first_samples: &[u64],
    ) -> Self {
        let count = order.members();
        let streams = (0..count).map(|stream| StreamProgress {
            next: first_samples.iter().skip(stream).step_by(count).copied().collect(),
            ..StreamProgress::default()
        });
        let nodes = (0..order.nodes).map(|turn| (share.first + turn * share.stride) % order.nodes);
        let global_batch = job.global_batch_size();
        Self {
            watcher: job.watch(),
            nodes: BTreeSet::from_iter(nodes).into_iter().collect(),
            streams: streams.collect(),
            first_step: row / global_batch,
            planned_at: row / global_batch,
            cursors: HashMap::new(),
            prepared: None,
            sought: None,
            replanning: Replanning::default(),
            order,
            share,
            rotates,
            global_batch,
            latest_row: row,
            row,
        }
    }

    /// All lanes, and all canonical nodes.
    pub fn shape(&self) -> (u64, u64) {
        (self.share.count, self.order.nodes)
    }

    pub fn step(&self) -> u64 {
        self.row / self.global_batch
    }

    /// About how far each of the data set's streams has come.
    pub fn epochs_of_streams(&self) -> Vec<(usize, f64)> {
        let draws = self.streams.iter().map(|own| own.draws(self.share.count).start);
        self.order.epochs_in(draws).collect()
    }

    /// The lane's index among the rank's, and the stream.
    fn split(&self, track: usize) -> (usize, usize) {
        (track / self.streams.len(), track % self.streams.len())
    }

    /// The draw that is a track's sample with this number.
    fn draw_of(&self, track: usize, sample: u64) -> u64 {
        let (index, stream) = self.split(track);
        let first = sample * self.share.count;
        let lane = self.share.first + index as u64 * self.share.stride;
        // By whole rounds of the canonical nodes, so that a node keeps reading its own shards.
        let epochs = if self.rotates { self.order.epoch_of_draw(stream, first) } else { 0 };
        first + (lane + epochs % self.share.count * self.order.nodes) % self.share.count
    }

    fn due(&mut self, track: usize, sample: u64) -> Result<Due> {
        let place = self.sought.unwrap_or_else(|| self.draw_of(track, sample));
        let (node, turn) = (place % self.order.nodes, place / self.order.nodes);
        let stream = self.split(track).1;
        let owner = if self.sought.is_some() { stream } else { track };
        let drawn =
            self.order.draw(stream, node, turn, self.cursors.entry((owner, node)).or_default())?;
        // A draw out of turn tells nothing of how far its stream has come.
        let epochs = if self.sought.is_some() { 0.0 } else { drawn.epochs };
        Ok(Due { sample: drawn.sample, step: self.step(), place, epochs })
    }

    /// The uses of shards from the latest row on.
    pub fn plan_shards(&mut self) -> Vec<Use> {
        let began = Instant::now();
        let per_row = |samples: u64, rows: u64| (samples + 1) as f64 / (rows + 1) as f64;
        let samples = self.streams.iter().map(|own| own.samples).sum();
        let mean_pace = per_row(samples, self.streams.iter().map(|own| own.rows).sum());
        let rows = self.order.positions_in(SHARDS_PLANNED, self.nodes.len()) as f64 / mean_pace;
        let steps = (rows as u64 / self.global_batch).max(16);
        let draws = Vec::from_iter(self.streams.iter().map(|own| own.draws(self.share.count)));
        let expected_of = |nodes: &[u64], is_counted: bool| {
            let pace = |stream: usize| match &self.streams[stream] {
                own if own.sought.is_empty() == is_counted => 0.0,
                StreamProgress { rows: 0, .. } => mean_pace,
                own => per_row(own.samples, own.rows),
            };
            let positions = self.row..self.row + steps * self.global_batch;
            ShardForecast { order: &self.order, positions, nodes, draws: &draws, pace: &pace }
                .expected()
        };
        let mut expected = expected_of(&self.nodes, false);
        if self.streams.iter().any(|own| !own.sought.is_empty()) {
            expected.extend(expected_of(&Vec::from_iter(0..self.order.nodes), true));
        }
        for own in &mut self.streams {
            own.next_exit = u64::MAX;
            own.next_entry = u64::MAX;
        }
        for Expected { member, draws: reach, .. } in &expected {
            let own = &mut self.streams[*member];
            own.next_exit = own.next_exit.min(reach.end);
            if reach.start >= draws[*member].end {
                own.next_entry = own.next_entry.min(reach.start);
            }
        }
        // The first plans are short-lived, since the pace is still being measured.
        let lasts = (steps / 2).min(self.step() - self.first_step + 1);
        let uses = merged(expected.iter().map(|own| own.in_steps(0, self.global_batch)).collect());
        self.planned_at = self.step();
        self.replanning.note_done(began.elapsed(), self.step() + lasts);
        uses
    }
}

impl Order for StreamTracks {
    fn peek(&mut self, track: usize) -> Option<(Due, Steps)> {
        let (_, due) = self.prepared.filter(|(own, _)| *own == track)?;
        Some((due, Steps { slowest: self.planned_at, fastest: self.step() }))
    }

    fn prepare(&mut self, track: usize, _: Context<'_>) -> Result<Prepared> {
        let (index, stream) = self.split(track);
        self.prepared = Some((track, self.due(track, self.streams[stream].next[index])?));
        let uses = self.replanning.is_due(self.step()).then(|| self.plan_shards());
        Ok(Prepared { is_refilled: false, uses })
    }

    fn advance(&mut self, track: usize) {
        let (index, stream) = self.split(track);
        let (own, lanes) = (&mut self.streams[stream], self.share.count);
        self.prepared = None;
        own.next[index] += u64::from(self.sought.take().is_none());
        own.samples += 1;
        // So finding the slowest costs one look at a lane for each sample.
        let is_surveyed = own.samples.is_multiple_of(own.next.len() as u64);
        self.replanning.is_stale |= own.places()[index] * lanes >= own.next_entry
            || is_surveyed && own.draws(lanes).start >= own.next_exit;
    }

    fn upcoming(&self, _: usize) -> &[Due] {
        &[]
    }

    /// Each lane's next few, of the streams that have been drawn from.
    fn coming_soon(&mut self, _: usize, count: usize, _: Context<'_>) -> Vec<SampleRef> {
        let all = 0..self.share.len() * self.streams.len();
        let in_use = Vec::from_iter(all.filter(|&track| {
            let own = &self.streams[self.split(track).1];
            own.samples > 0 && own.sought.is_empty()
        }));
        let mut cursors = HashMap::<_, StreamCursor>::new();
        let mut samples = Vec::new();
        for ahead in 0..(count / in_use.len().max(1)).max(1) as u64 {
            for &track in &in_use {
                let (index, stream) = self.split(track);
                let draw = self.draw_of(track, self.streams[stream].next[index] + ahead);
                let (node, turn) = (draw % self.order.nodes, draw / self.order.nodes);
                let drawn =
                    self.order.draw(stream, node, turn, cursors.entry((stream, node)).or_default());
                samples.extend(drawn.ok().map(|drawn| drawn.sample));
            }
        }
        samples
    }

    /// Those below the stream's `max_epochs`, as of the latest row.
    fn len_of(&self, track: usize) -> u64 {
        self.order.quota_at(self.split(track).1, self.latest_row).map_or(u64::MAX, |quota| {
            let whole_rounds = quota / self.share.count;
            whole_rounds + u64::from(self.draw_of(track, whole_rounds) < quota)
        })
    }

    fn claim(&mut self, row: u64) -> Result<Option<Arc<MixtureOrder>>> {
        (self.latest_row, self.row) = (row, self.row.max(row));
        if let Some(changed) = self.watcher.follow(&self.order, row + 1)? {
            let streams = self.streams.len();
            self.cursors
                .retain(|&(track, _), _| changed.has_order_of(&self.order, track % streams));
            self.order = changed;
            self.replanning.is_stale = true;
        }
        Ok(Some(self.order.clone()))
    }

    fn note_row(&mut self, stream: usize) {
        self.streams[stream].rows += 1;
    }

    fn seek(&mut self, track: usize, draw: u64) {
        let (index, stream) = self.split(track);
        let (own, round) = (&mut self.streams[stream], draw / self.share.count);
        self.replanning.is_stale |= own.sought.is_empty();
        own.sought.resize(own.next.len(), round);
        own.sought[index] = round;
        (self.sought, self.prepared) = (Some(draw), None);
    }

    /// A stream's order may still change until it has given a row.
    fn likely_track(&self, row: u64) -> Option<usize> {
        let stream = self.order.stream_of_row(row, self.share.count, |_| false).ok()?;
        (self.streams[stream].rows > 0 && !self.is_dropped(stream)).then_some(stream)
    }

    fn is_dropped(&self, stream: usize) -> bool {
        self.order.is_dropped(stream)
    }
}
