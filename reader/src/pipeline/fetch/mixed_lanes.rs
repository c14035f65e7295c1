//! The samples of a rank's lanes under a mixture. Lane `l` of `n` has the draws `l`, `l + n`, ... of
//! each stream.
//!
//! How many documents a row takes isn't known beforehand. So the shards ahead are planned from the
//! measured pace, and anew whenever a stream enters or leaves one.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use mds_store::Cancel;

use super::fetch_mode::SAMPLES_AHEAD;
use super::prefetch::Steps;
use super::reading::supply_mixture;
use super::seeded::Seeded;
use super::steered::Replanning;
use super::supply::Supply;
use crate::Result;
use crate::dataset::Dataset;
use crate::order::{
    Expected, Job, LaneShare, Lanes, MixtureOrder, SampleRef, ShardForecast, Start, StreamCursor,
    UpdateWatcher, Use, merged,
};
use crate::stats::Tally;

/// Fewer than a plain reader plans, since this plans far more often.
const SHARDS_PLANNED: u64 = 512;

pub(crate) struct MixedSamples {
    dataset: Dataset,
    watch: UpdateWatcher,
    seed_of_run: u64,
    /// By the lane's index, the member and the canonical node.
    cursors: HashMap<(usize, usize, u64), StreamCursor>,
    progress: LaneProgress,
    replanning: Replanning,
    /// Shards are closed only by planning, so this stands for the slowest lane's step.
    planned_at: u64,
    supply: Supply,
    tally: Option<Tally>,
}

/// How far the rank's lanes have come.
struct LaneProgress {
    order: Arc<MixtureOrder>,
    share: LaneShare,
    global_batch: u64,
    first_step: u64,
    /// The furthest global row that was begun.
    row: u64,
    /// The canonical nodes that these lanes read.
    nodes: Vec<u64>,
    members: Vec<MemberProgress>,
}

#[derive(Default)]
struct MemberProgress {
    /// Each lane's next draw.
    draws: Vec<u64>,
    documents: u64,
    rows: u64,
    /// The draws at which the slowest lane next leaves a shard, and the fastest next enters one.
    next_exit: u64,
    next_entry: u64,
}

impl MixedSamples {
    /// Starts fetching for lanes that are at `lanes`.
    pub fn start(
        dataset: &Dataset,
        job: &Job,
        start: &Start,
        lanes: &Lanes,
        cancel: Cancel,
    ) -> Result<Self> {
        let mut progress = LaneProgress::new(job.mixture_order_at(start)?, job, lanes);
        let draws = progress
            .members
            .iter()
            .map(|member| member.extremes().start / lanes.count * lanes.count);
        for (stream, epochs) in progress.order.epochs_in(draws) {
            dataset.meter().set_epochs(stream, epochs);
        }
        let mut replanning = Replanning::default();
        let uses = progress.plan(&mut replanning);
        let kept_for_peers =
            dataset.cache().share_out_lanes(job.world(), lanes.count, progress.order.nodes, &uses);
        Ok(Self {
            dataset: dataset.clone(),
            watch: job.watch(),
            seed_of_run: job.seed_of_run(start),
            cursors: HashMap::new(),
            planned_at: progress.step(),
            supply: supply_mixture(dataset, job, 1, uses, progress.step(), cancel)
                .holding(kept_for_peers),
            tally: dataset.options().counts_samples.then(|| dataset.meter().tally()),
            progress,
            replanning,
        })
    }

    pub fn members(&self) -> usize {
        self.progress.members.len()
    }

    /// Claims a global row, and gives the order that holds for it.
    pub fn begin_row(&mut self, row: u64) -> Result<Arc<MixtureOrder>> {
        let progress = &mut self.progress;
        progress.row = progress.row.max(row);
        if let Some(changed) = self.watch.follow(&progress.order, row + 1)? {
            self.cursors.retain(|&(_, member, _), _| changed.has_order_of(&progress.order, member));
            progress.order = changed;
            self.replanning.is_stale = true;
        }
        if self.replanning.is_due(progress.step()) {
            self.planned_at = progress.step();
            self.supply.follow(progress.plan(&mut self.replanning), self.planned_at)?;
        }
        Ok(progress.order.clone())
    }

    /// A row has been made of a member's documents.
    pub fn count_row(&mut self, member: usize) {
        self.progress.members[member].rows += 1;
    }

    /// One of a member's documents, of the rank's lane with this index.
    pub fn read(&mut self, lane: usize, member: usize, document: u64) -> Result<Seeded> {
        let order = &self.progress.order;
        let share = self.progress.share;
        let draw = document * share.count + share.first + lane as u64 * share.stride;
        let node = draw % order.nodes;
        let cursor = self.cursors.entry((lane, member, node)).or_default();
        let drawn = order.draw(member, node, draw / order.nodes, cursor)?;
        self.replanning.is_stale |= self.progress.members[member].move_on(lane, draw + share.count);

        let number = drawn.sample.shard();
        let steps = Steps { slowest: self.planned_at, fastest: self.progress.step() };
        if self.supply.has_work_at(steps) || self.supply.get(number).is_none() {
            self.supply.catch_up(steps)?;
        }
        let sample = match self.supply.get(number) {
            Some(shard) => self.dataset.sample_in(shard.clone(), drawn.sample),
            None => match self.supply.excerpt(drawn.sample, steps, || self.progress.coming())? {
                Some(sample) => sample,
                None => self.dataset.sample_in(self.supply.open(number)?, drawn.sample),
            },
        };
        if let Some(tally) = &mut self.tally {
            tally.count(sample.stored_len());
            tally.count_in_stream(self.dataset.inventory().stream_of(drawn.sample), drawn.epochs);
        }
        Ok(Seeded::new(sample, self.seed_of_run, member as u64, draw))
    }
}

impl MemberProgress {
    /// From the slowest lane's next draw to beyond the fastest's.
    fn extremes(&self) -> Range<u64> {
        let draws = self.draws.iter().copied();
        draws.clone().min().unwrap_or(0)..draws.max().unwrap_or(0) + 1
    }

    /// Tells whether the lanes are seen to have entered or left a shard.
    fn move_on(&mut self, lane: usize, next_draw: u64) -> bool {
        self.draws[lane] = next_draw;
        self.documents += 1;
        // So finding the slowest costs one look at a lane for each document.
        let is_surveyed = self.documents.is_multiple_of(self.draws.len() as u64);
        next_draw >= self.next_entry || is_surveyed && self.extremes().start >= self.next_exit
    }
}

impl LaneProgress {
    fn new(order: Arc<MixtureOrder>, job: &Job, lanes: &Lanes) -> Self {
        let share = LaneShare::of(job.world(), lanes.count);
        let at_start =
            || MemberProgress { draws: share.lanes().collect(), ..MemberProgress::default() };
        let mut members = Vec::from_iter(std::iter::repeat_with(at_start).take(order.members()));
        for place in &lanes.in_streams {
            if let Some(member) = members.get_mut(place.member as usize) {
                member.draws[share.index_of(place.lane)] += place.document * share.count;
            }
        }
        let nodes = (0..order.nodes).map(|turn| (share.first + turn * share.stride) % order.nodes);
        let global_batch = job.global_batch_size();
        Self {
            nodes: BTreeSet::from_iter(nodes).into_iter().collect(),
            first_step: lanes.rows / global_batch,
            row: lanes.rows,
            order,
            share,
            global_batch,
            members,
        }
    }

    fn step(&self) -> u64 {
        self.row / self.global_batch
    }

    /// Each lane's next few documents, of the members that have been drawn from.
    fn coming(&self) -> Result<Vec<SampleRef>> {
        let Self { order, share, members, .. } = self;
        let in_use =
            Vec::from_iter(members.iter().enumerate().filter(|(_, member)| member.documents > 0));
        let lanes: usize = in_use.iter().map(|(_, member)| member.draws.len()).sum();
        let mut cursors = HashMap::<_, StreamCursor>::new();
        let mut places = Vec::new();
        for ahead in 0..(SAMPLES_AHEAD / lanes.max(1)).max(1) as u64 {
            for &(number, member) in &in_use {
                for draw in member.draws.iter().map(|next| next + ahead * share.count) {
                    let node = draw % order.nodes;
                    let cursor = cursors.entry((number, node)).or_default();
                    // A stream that was dropped has nothing to come.
                    places.extend(
                        order
                            .draw(number, node, draw / order.nodes, cursor)
                            .ok()
                            .map(|drawn| drawn.sample),
                    );
                }
            }
        }
        Ok(places)
    }

    fn plan(&mut self, replanning: &mut Replanning) -> Vec<Use> {
        let began = Instant::now();
        let per_row = |documents: u64, rows: u64| (documents + 1) as f64 / (rows + 1) as f64;
        let documents = self.members.iter().map(|member| member.documents).sum();
        let mean_pace = per_row(documents, self.members.iter().map(|member| member.rows).sum());
        let rows = self.order.positions_in(SHARDS_PLANNED, self.nodes.len()) as f64 / mean_pace;
        let steps = (rows as u64 / self.global_batch).max(16);
        let draws = Vec::from_iter(self.members.iter().map(MemberProgress::extremes));
        let forecast = ShardForecast {
            order: &self.order,
            positions: self.row..self.row + steps * self.global_batch,
            nodes: &self.nodes,
            draws: &draws,
            pace: &|member| match &self.members[member] {
                MemberProgress { rows: 0, .. } => mean_pace,
                own => per_row(own.documents, own.rows),
            },
        };
        let expected = forecast.expected();
        for member in &mut self.members {
            member.next_exit = u64::MAX;
            member.next_entry = u64::MAX;
        }
        for Expected { member, draws: reach, .. } in &expected {
            let own = &mut self.members[*member];
            own.next_exit = own.next_exit.min(reach.end);
            if reach.start >= draws[*member].end {
                own.next_entry = own.next_entry.min(reach.start);
            }
        }
        // The first plans are short-lived, since the pace is still being measured.
        let lasts = (steps / 2).min(self.step() - self.first_step + 1);
        let uses = merged(expected.iter().map(|own| own.in_steps(0, self.global_batch)).collect());
        replanning.note_done(began.elapsed(), self.step() + lasts);
        uses
    }
}
