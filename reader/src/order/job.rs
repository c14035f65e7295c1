//! Data, settings and a rank, taken together.

use std::sync::Arc;

use mds_store::Cancel;

use super::batching::{Dealing, Layout};
use super::memo::Context;
use super::start::RunSettings;
use super::{
    BatchingMethod, EpochStart, Mix, OrderSettings, Plan, SamplingMethod, ShuffleAlgo,
    WeightUpdates, World,
};
use crate::Result;
use crate::error::invalid;

/// One rank's part in a run, over all epochs.
#[derive(Debug, Clone)]
pub struct Job {
    pub(crate) mix: Arc<Mix>,
    pub(crate) settings: OrderSettings,
    /// With replicas counted as one rank.
    pub(crate) world: World,
    pub(crate) ranks_on_node: u64,
    /// The nodes that it was made for. Lanes and lookups give `world` other shapes.
    pub(super) cluster_nodes: u64,
    pub(super) dealing: Dealing,
    /// Whether its reading is no part of the run, so that peers mustn't count on it.
    pub(crate) is_aside: bool,
    /// Where a mixture's weights are set during the run.
    pub(super) updates: Option<Arc<dyn WeightUpdates>>,
}

/// One epoch's settings, with every default and every value from a checkpoint filled in.
#[derive(Debug, Clone)]
pub(crate) struct Epoch {
    pub settings: OrderSettings,
    pub world: World,
    pub number: u64,
    pub sample_in_epoch: u64,
    pub canonical_nodes: u64,
    pub initial_nodes: Option<u64>,
    pub block: u64,
    /// Whether the position comes from a checkpoint that is known to be of this very order.
    pub is_fingerprinted: bool,
    /// Whether nothing is left of it, whatever its position.
    pub is_spent: bool,
    pub dealing: Dealing,
}

impl Epoch {
    /// The seed of what differs from epoch to epoch.
    pub fn seed(&self) -> u128 {
        u128::from(self.settings.shuffle_seed) + u128::from(self.number)
    }

    /// The seed for shards' counts and streams' turns, which only a shuffled, balanced run varies.
    pub fn mixing_seed(&self) -> u128 {
        let varies =
            self.settings.shuffle && self.settings.sampling_method == SamplingMethod::Balanced;
        if varies { self.seed() } else { self.settings.shuffle_seed.into() }
    }
}

impl Job {
    /// Checks the settings, and that they suit the world.
    pub fn new(mix: Arc<Mix>, settings: OrderSettings, world: World) -> Result<Self> {
        settings.check()?;
        check_own_order(&mix, &settings)?;
        let replicated = world.replicate(settings.replication)?;
        Ok(Self {
            world: replicated,
            cluster_nodes: replicated.nodes,
            ranks_on_node: world.ranks_per_node,
            dealing: if settings.is_evaluation() || mix.schedule.is_some() {
                Dealing::Exact
            } else {
                Dealing::Padded
            },
            is_aside: false,
            updates: None,
            mix,
            settings,
        })
    }

    /// The world that the order sees, in which replicas count as one rank.
    pub fn world(&self) -> World {
        self.world
    }

    pub(crate) fn batch_size(&self) -> u64 {
        self.settings.batch_size
    }

    /// The samples in an epoch, over all ranks.
    pub(crate) fn epoch_size(&self) -> u64 {
        self.mix.epoch_size()
    }

    /// The rank's share of an epoch. As upstream's `len`, it leaves out what batching drops and
    /// what canonical nodes add. In evaluation it is exact.
    pub fn samples_per_rank(&self) -> u64 {
        if self.settings.marks_padding()
            && let Ok(layout) = self.layout(&EpochStart::default())
        {
            return layout.steps * self.batch_size();
        }
        let ahead = if self.settings.is_evaluation() { self.world.place() } else { 0 };
        self.mix.epoch_size().saturating_sub(ahead).div_ceil(self.world.size())
    }

    /// The settings, as they were given.
    pub fn settings(&self) -> &OrderSettings {
        &self.settings
    }

    /// Exactly how many batches the rank gets from `start` on. With `drop_last`, the whole ones.
    pub fn batches(&self, start: &EpochStart, drop_last: bool) -> Result<u64> {
        Ok(self.layout(start)?.batches_of(self.world.rank, drop_last))
    }

    /// Exactly how many samples the rank gets from `start` on.
    pub fn samples_left(&self, start: &EpochStart) -> Result<u64> {
        Ok(self.layout(start)?.samples_of(self.world.rank))
    }

    /// How many bucketed batches the rank gets in the whole epoch of `start`. Lanes need none of
    /// the samples that pad the plain order, so these may be fewer than [`Self::batches`].
    pub fn bucketed_batches(&self, start: &EpochStart, drop_last: bool) -> Result<u64> {
        let end = self.end_of_rows(start, self.global_batch_size(), 0, self.world.size())?;
        Ok(self.batches_among(0..end, drop_last))
    }

    /// The global batches from `start` on. With `drop_last`, the first rank's whole ones.
    pub(crate) fn steps(&self, start: &EpochStart, drop_last: bool) -> Result<u64> {
        let layout = self.layout(start)?;
        Ok(if drop_last { layout.batches_of(0, true) } else { layout.steps })
    }

    /// Whether all ranks get equally many batches.
    pub fn is_even(&self, start: &EpochStart, drop_last: bool) -> Result<bool> {
        Ok(self.layout(start)?.is_even(drop_last))
    }

    /// Works out an epoch's order, sharing nothing with other processes.
    pub fn plan(&self, start: &EpochStart) -> Result<Arc<Plan>> {
        self.plan_with(start, Context { memo: None, cancel: &Cancel::never() })
    }

    pub(crate) fn plan_with(&self, start: &EpochStart, context: Context<'_>) -> Result<Arc<Plan>> {
        Plan::new(&self.mix_at(start)?, &self.epoch(start), context).map(Arc::new)
    }

    /// The number of canonical nodes and the shuffle block size in effect.
    pub fn shuffle_shape(&self, start: &EpochStart) -> (u64, u64) {
        let epoch = self.epoch(start);
        (epoch.canonical_nodes, self.mixture_block(start).unwrap_or(epoch.block))
    }

    /// The same job, with the weights and shards of the pass from `start` as its own.
    pub fn as_of(&self, start: &EpochStart) -> Result<Self> {
        Ok(Self { mix: self.mix_at(start)?, ..self.clone() })
    }

    /// The mix of one pass, which may have other weights or fewer shards than the data set.
    pub(crate) fn mix_at(&self, start: &EpochStart) -> Result<Arc<Mix>> {
        if let Some(argument) = self.mix.own_order().filter(|_| start.reweighing.is_some()) {
            return Err(invalid!(
                "with `{argument}`, `epoch_size` and streams' weights can't be set"
            ));
        }
        if self.has_mixture() {
            let mut mix = Mix::clone(&self.mix);
            mix.pass = Some(self.mixed_pass(start)?.into());
            return Ok(mix.into());
        }
        let mut mix = self.mix.clone();
        if start.leaves_out_shards() {
            mix = mix.before_adding(start.added_shards.clone())?.into();
        }
        if let Some(reweighing) = &start.reweighing {
            mix = reweighing.apply_to(&mix)?.into();
        }
        Ok(mix)
    }

    pub(crate) fn global_batch_size(&self) -> u64 {
        self.settings.batch_size * self.world.size()
    }

    /// The same job as one rank of another cluster has it.
    pub(crate) fn on_cluster(&self, world: World, batch_size: u64) -> Self {
        let settings = OrderSettings { batch_size, ..self.settings.clone() };
        Self { world, settings, ..self.clone() }
    }

    /// The same job, whose canonical nodes no longer follow from its cluster.
    pub(crate) fn with_canonical_nodes_of(&self, start: &EpochStart) -> Self {
        let mut job = self.clone();
        job.settings.num_canonical_nodes = Some(self.epoch(start).canonical_nodes);
        job
    }

    /// What a checkpoint from the pass of `start` settles.
    pub(crate) fn run_settings(&self, start: &EpochStart) -> RunSettings {
        let epoch = self.epoch(start);
        RunSettings {
            shuffle_seed: epoch.settings.shuffle_seed,
            canonical_nodes: Some(epoch.canonical_nodes),
            initial_nodes: Some(epoch.initial_nodes.unwrap_or(self.world.nodes)),
        }
    }

    /// The seed of all that is drawn for the samples of an epoch, or for a run's buckets.
    pub(crate) fn seed_of_run(&self, start: &EpochStart) -> u64 {
        start.run.map_or(self.settings.shuffle_seed, |run| run.shuffle_seed)
    }

    /// Whether no rank gets a batch from `start` on.
    pub(crate) fn is_used_up(&self, start: &EpochStart, drop_last: bool) -> Result<bool> {
        let layout = self.layout(start)?;
        Ok((0..self.world.size()).all(|rank| layout.batches_of(rank, drop_last) == 0))
    }

    pub(super) fn layout(&self, start: &EpochStart) -> Result<Layout> {
        Layout::new(&*self.mix_at(start)?, &self.epoch(start), &mut Vec::new())
    }

    pub(super) fn epoch(&self, start: &EpochStart) -> Epoch {
        let mut settings = self.settings.clone();
        if let Some(run) = &start.run {
            settings.shuffle_seed = run.shuffle_seed;
            settings.num_canonical_nodes = run.canonical_nodes.or(settings.num_canonical_nodes);
        }
        let shuffles_within_shards = !self.has_mixture()
            && matches!(settings.shuffle_algo, ShuffleAlgo::Py1s | ShuffleAlgo::Py2s);
        let per_node = if shuffles_within_shards { 64 } else { 1 };
        let canonical_nodes = match self.mix.listed {
            // Several would each read a part of the list, side by side.
            Some(_) => 1,
            None => settings.num_canonical_nodes.unwrap_or(per_node * self.world.nodes),
        };
        Epoch {
            world: self.world,
            number: start.epoch,
            sample_in_epoch: if start.is_spent { 0 } else { start.sample_in_epoch },
            is_spent: start.is_spent,
            dealing: self.dealing,
            canonical_nodes,
            initial_nodes: start.run.and_then(|run| run.initial_nodes),
            block: settings
                .shuffle_block_size
                .unwrap_or((4_000_000 / canonical_nodes).max(1 << 18)),
            is_fingerprinted: start.fingerprint.is_some(),
            settings,
        }
    }
}

/// Refuses settings that only upstream's order has.
fn check_own_order(mix: &Mix, settings: &OrderSettings) -> Result<()> {
    let Some(argument) = mix.own_order() else { return Ok(()) };
    let method = settings.batching_method;
    let other = if mix.listed.is_some() && method != BatchingMethod::Random {
        format!("`{method}` batching")
    } else if method == BatchingMethod::Stratified {
        "`stratified` batching, whose fixed counts can't follow its weights. Use `random`, with which each global batch has each stream's share to within a few samples".into()
    } else if method == BatchingMethod::DevicePerStream {
        "`device_per_stream` batching, with which its order would depend on the number of ranks. Use `per_stream`, which also keeps each rank's batch to one stream".into()
    } else if mix.listed.is_some() && settings.shuffle {
        "`shuffle`".into()
    } else if mix.schedule.is_some() && settings.is_evaluation() {
        "`evaluation`".into()
    } else {
        return Ok(());
    };
    Err(invalid!("`{argument}` can't be combined with {other}"))
}
