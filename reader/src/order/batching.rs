//! Which stream and position fill each slot of each global batch.
//!
//! Every method gives a series of global batches. A rank's batch is its slice of each, and its
//! workers take those in turn, so the number of workers never changes what a rank sees.

use super::intervals::{interval_of, running_totals};
use super::mix::Mix;
use super::partition::{Grid, Spot};
use super::{BatchingMethod, Epoch, PartitionAlgo};
use crate::Result;
use crate::error::invalid;

/// How an epoch's samples are shared out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dealing {
    /// As upstream does: some are repeated, to give all ranks equally many.
    Padded,
    Exact,
    /// The same, and the slots of a batch are lanes, which get the same samples on any cluster.
    ToLanes,
}

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub method: BatchingMethod,
    /// One for all streams together with `random`, otherwise one for each.
    pub grids: Vec<Grid>,
    /// Samples in a rank's batch, as the grids see it. After a `relaxed` resume, the first run's.
    pub grid_batch: u64,
    pub batch: u64,
    pub global_batch: u64,
    /// The slots of each stream in a global batch with `stratified`. With the two per-stream
    /// methods, each stream's number of batches.
    pub counts: Vec<u64>,
    pub count_starts: Vec<u64>,
    /// Global batches that an earlier run consumed. `random` skips by sample instead, in its grid.
    pub skipped_batches: u64,
    /// Global batches that are left.
    pub steps: u64,
    pub nodes: u64,
    pub ranks_per_node: u64,
    /// Whether empty slots are filled with marked padding.
    pub marks_padding: bool,
    /// Whether the slots of a global batch are lanes, which are dealt to the ranks in turn.
    is_of_lanes: bool,
}

impl Layout {
    pub fn new(mix: &Mix, epoch: &Epoch, notices: &mut Vec<String>) -> Result<Self> {
        let settings = &epoch.settings;
        let world = epoch.world;
        let mut layout = Self {
            // A mixture picks each position's stream by itself, so its positions are just dealt out.
            method: if mix.pass.is_some() {
                BatchingMethod::Random
            } else {
                settings.batching_method
            },
            grids: Vec::new(),
            grid_batch: settings.batch_size,
            batch: settings.batch_size,
            global_batch: settings.batch_size * world.size(),
            counts: Vec::new(),
            count_starts: Vec::new(),
            skipped_batches: 0,
            steps: 0,
            nodes: world.nodes,
            ranks_per_node: world.ranks_per_node,
            marks_padding: settings.marks_padding(),
            is_of_lanes: epoch.dealing == Dealing::ToLanes,
        };
        if let Some(pass) = &mix.pass {
            pass.check_not_ended()?;
        }
        if mix.epoch_size() == 0 {
            return Err(invalid!("the streams' weights give an epoch of no samples"));
        }
        if settings.is_evaluation() && mix.shares.iter().any(|share| share.choose != share.samples)
        {
            return Err(invalid!(
                "`evaluation` gives every sample once, so it can't be combined with `epoch_size` or weights"
            ));
        }
        match layout.method {
            BatchingMethod::Random => layout.deal_samples(mix, epoch, notices)?,
            _ => layout.deal_batches(mix, epoch, notices)?,
        }
        if epoch.is_spent {
            layout.steps = 0;
        }
        Ok(layout)
    }

    fn deal_samples(&mut self, mix: &Mix, epoch: &Epoch, notices: &mut Vec<String>) -> Result<()> {
        let samples = mix.epoch_size();
        // A mixture deals its positions to canonical nodes by itself.
        let rows = if mix.pass.is_some() { 1 } else { epoch.canonical_nodes };
        let skip = epoch.sample_in_epoch;
        let ranks = epoch.world.size();
        // Upstream forgets the padding of canonical nodes here, and so refuses its own checkpoints
        // from an epoch's last batches. Ours are known to be good.
        let forgotten = if epoch.is_fingerprinted { rows + ranks } else { 0 };
        let marked = if self.marks_padding { self.global_batch } else { 0 };
        if skip > samples + ranks - samples % ranks + forgotten + marked {
            return Err(invalid!(
                "Resuming further into the dataset ({skip}) than it has samples ({samples})"
            ));
        }
        let grid = if epoch.dealing != Dealing::Padded {
            Grid::exact(samples, rows, self.nodes, self.ranks_per_node, skip)
        } else {
            let nodes = self.relax(epoch)?;
            Grid::padded(samples, rows, nodes, self.ranks_per_node, skip, notices)?
        };
        self.steps = grid.per_rank().div_ceil(self.grid_batch);
        self.grids.push(grid);
        if self.grid_batch != self.batch && !self.is_even(false) {
            notices.push("on this number of nodes, some ranks have no part in an epoch's last batch, so they must not wait for each other after it".into());
        }
        if epoch.settings.is_uneven() && !self.is_of_lanes && !self.is_even(false) {
            notices.push("some ranks get one batch more than others, and a trainer that stops with the first, as Composer does, leaves it out: `evaluation=\"pad\"` gives all equally many".into());
        }
        Ok(())
    }

    /// The nodes to deal to. Where today's can't share the canonical nodes, `relaxed` deals to the
    /// first run's, and cuts their global batches anew.
    fn relax(&mut self, epoch: &Epoch) -> Result<u64> {
        let rows = epoch.canonical_nodes;
        let can_share = rows.is_multiple_of(self.nodes) || self.nodes.is_multiple_of(rows);
        let first_nodes = match (epoch.settings.partition_algo, epoch.initial_nodes) {
            (PartitionAlgo::Relaxed, Some(first_nodes)) if !can_share => first_nodes,
            _ => return Ok(self.nodes),
        };
        let first_ranks = first_nodes * self.ranks_per_node;
        if !self.global_batch.is_multiple_of(first_ranks) {
            return Err(invalid!(
                "A global batch size of {} can't be split among the first run's {first_ranks} ranks: keep the global batch size when resuming",
                self.global_batch
            ));
        }
        self.grid_batch = self.global_batch / first_ranks;
        Ok(first_nodes)
    }

    fn deal_batches(&mut self, mix: &Mix, epoch: &Epoch, notices: &mut Vec<String>) -> Result<()> {
        let method = self.method;
        let rows = epoch.canonical_nodes;
        let ranks = self.ranks_per_node;
        let grid_nodes = match method {
            BatchingMethod::PerStream if self.marks_padding => self.nodes,
            BatchingMethod::PerStream => self.relax(epoch)?,
            BatchingMethod::Stratified => 1,
            _ if rows.is_multiple_of(self.nodes) => rows,
            _ => {
                return Err(invalid!(
                    "For `device_per_stream` batching, num_canonical_nodes must be divisible by physical nodes, but they are {rows} and {}",
                    self.nodes
                ));
            }
        };
        for (stream, share) in mix.shares.iter().enumerate() {
            if share.choose == 0 {
                return Err(invalid!(
                    "stream {stream} gives no samples, which `{method}` batching can't use"
                ));
            }
            self.grids.push(if self.marks_padding || self.is_of_lanes {
                Grid::exact(share.choose, rows, grid_nodes, ranks, 0)
            } else {
                Grid::padded(share.choose, rows, grid_nodes, ranks, 0, notices)?
            });
        }

        let per_rank = self.grids.iter().map(Grid::per_rank);
        self.counts = match method {
            BatchingMethod::Stratified => stratify(mix, self.global_batch)?,
            BatchingMethod::PerStream if self.marks_padding => {
                per_rank.clone().map(|places| places.div_ceil(self.batch)).collect()
            }
            BatchingMethod::PerStream if self.is_of_lanes => {
                mix.shares.iter().map(|share| share.choose / self.global_batch).collect()
            }
            BatchingMethod::PerStream => {
                per_rank.clone().map(|places| places / self.grid_batch).collect()
            }
            _ => per_rank
                .clone()
                .map(|places| places * ranks * (rows / self.nodes) / self.batch)
                .collect(),
        };
        if let Some(stream) = self.counts.iter().position(|&count| count == 0) {
            return Err(invalid!(
                "Stream with index {stream} does not have an adequate number of samples for one whole batch of `{method}` batching"
            ));
        }
        self.count_starts = running_totals(self.counts.iter().copied());
        let batches = match method {
            BatchingMethod::Stratified if self.is_of_lanes => {
                let each = mix.shares.iter().zip(&self.counts);
                each.map(|(share, slots)| share.choose / slots).min().unwrap_or(0)
            }
            BatchingMethod::Stratified => per_rank
                .zip(&self.counts)
                .map(|(places, slots)| places * ranks / slots)
                .min()
                .unwrap_or(0),
            BatchingMethod::PerStream => self.total_count(),
            _ => self.total_count().div_ceil(ranks),
        };
        if batches == 0 {
            notices.push(
                "the epoch is empty, as a stream has too few samples for one `stratified` batch"
                    .into(),
            );
        }

        self.skipped_batches = epoch.sample_in_epoch / self.global_batch;
        self.steps = batches.saturating_sub(self.skipped_batches);
        if !epoch.sample_in_epoch.is_multiple_of(self.global_batch) {
            notices.push(format!(
                "`{method}` batching resumes at whole global batches, so at sample {} rather than {}",
                self.skipped_batches * self.global_batch,
                epoch.sample_in_epoch
            ));
        }
        Ok(())
    }

    pub fn total_count(&self) -> u64 {
        self.count_starts[self.counts.len()]
    }

    /// Whether all ranks get equally many batches.
    pub fn is_even(&self, drop_last: bool) -> bool {
        let first = self.batches_of(0, drop_last);
        (1..self.nodes * self.ranks_per_node).all(|rank| self.batches_of(rank, drop_last) == first)
    }

    /// A rank's batches, of which only the last can be short or empty.
    pub fn batches_of(&self, rank: u64, drop_last: bool) -> u64 {
        let Some(last) = self.steps.checked_sub(1) else { return 0 };
        let number = self.batch_number(rank, last);
        let mut is_filled = (0..self.batch).map(|slot| self.spot(0, number, rank, slot).is_some());
        let counts = match self.method {
            _ if self.marks_padding => true,
            BatchingMethod::Random if drop_last => is_filled.all(|filled| filled),
            BatchingMethod::Random => is_filled.any(|filled| filled),
            BatchingMethod::DevicePerStream => number < self.total_count(),
            _ => true,
        };
        last + u64::from(counts)
    }

    pub fn samples_of(&self, rank: u64) -> u64 {
        let whole = self.batches_of(rank, true);
        let is_filled = |slot: &u64| self.spot(0, whole, rank, *slot).is_some();
        let has_short_batch = self.batches_of(rank, false) > whole;
        let rest = if has_short_batch { (0..self.batch).filter(is_filled).count() } else { 0 };
        whole * self.batch + rest as u64
    }

    /// With the per-stream methods, which of the shuffled batches a rank gets at `step`.
    pub fn batch_number(&self, rank: u64, step: u64) -> u64 {
        match self.method {
            BatchingMethod::DevicePerStream => {
                (self.skipped_batches + step) * self.ranks_per_node + rank / self.nodes
            }
            _ => self.skipped_batches + step,
        }
    }

    /// With `device_per_stream`, whose batches a rank gets. Upstream makes a list for each node,
    /// and deals them to all ranks in turn.
    pub fn source_node(&self, rank: u64) -> u64 {
        if self.method == BatchingMethod::DevicePerStream { rank % self.nodes } else { 0 }
    }

    /// Slot `slot` of a rank's batch: its grid and its spot there. `number` counts that grid's batches.
    #[inline]
    pub fn spot(&self, grid: usize, number: u64, rank: u64, slot: u64) -> Option<(usize, Spot)> {
        let ranks = self.ranks_per_node;
        let global_slot =
            if self.is_of_lanes { slot * ranks + rank } else { rank * self.batch + slot };
        let (grid, grid_rank, turn) = match self.method {
            BatchingMethod::Stratified => {
                let stream = interval_of(&self.count_starts, global_slot);
                let place = number * self.counts[stream] + global_slot - self.count_starts[stream];
                (stream, place % ranks, place / ranks)
            }
            BatchingMethod::DevicePerStream => {
                let width = self.grids[grid].rows / self.nodes * ranks;
                let place = number * self.batch + slot;
                (grid, self.source_node(rank) * width + place % width, place / width)
            }
            _ if self.grid_batch == self.batch => (grid, rank, number * self.batch + slot),
            _ => (
                grid,
                global_slot / self.grid_batch,
                number * self.grid_batch + global_slot % self.grid_batch,
            ),
        };
        Some((grid, self.grids[grid].spot(grid_rank, turn)?))
    }
}

/// Shares a global batch's slots among streams, by largest remainder. Later streams win ties.
fn stratify(mix: &Mix, slots: u64) -> Result<Vec<u64>> {
    let exact: Vec<f64> = mix.shares.iter().map(|share| share.proportion * slots as f64).collect();
    let mut counts: Vec<u64> = exact.iter().map(|&share| share as u64).collect();
    let mut by_remainder = Vec::from_iter(0..counts.len());
    by_remainder.sort_by(|&a, &b| exact[a].fract().total_cmp(&exact[b].fract()));
    let missing = slots.saturating_sub(counts.iter().sum());
    by_remainder.iter().rev().take(missing as usize).for_each(|&stream| counts[stream] += 1);
    match counts.iter().position(|&count| count == 0) {
        None => Ok(counts),
        Some(stream) => Err(invalid!(
            "Number of samples for stream {stream} is 0 in a global batch of {slots}: raise the batch size, or the stream's proportion"
        )),
    }
}
