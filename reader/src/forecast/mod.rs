//! What a job will fetch and wait for, from the index alone.
//!
//! The real order and the real eviction policy are run, over shards' spans of use. Only the files
//! and the clock are make-believe.

mod node;
mod shelf;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mds_format::Index;

use self::node::Simulation;
use crate::Result;
use crate::cache::policy::Forms;
use crate::cache::{check_limit, forms_of};
use crate::error::invalid;
use crate::order::{Job, Mix, OrderSettings, Plan, Start, Use, Weight, Worker, World, working_set};
use crate::parallel::in_parallel;

/// A job, and the machines that it runs on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Scenario {
    /// The settings of the order.
    pub order: OrderSettings,
    /// Machines, each with a cache of its own.
    pub nodes: u64,
    /// Ranks on each.
    pub ranks_per_node: u64,
    /// DataLoader workers of each rank.
    pub workers: u64,
    /// Epochs, starting with an empty cache.
    pub epochs: u64,
    /// As in [`DatasetOptions`](crate::DatasetOptions).
    pub cache_limit: Option<u64>,
    /// As in [`DatasetOptions`](crate::DatasetOptions).
    pub compressed_cache: bool,
    /// As in [`DatasetOptions`](crate::DatasetOptions).
    pub predownload: Option<u64>,
    /// Bytes a second from the remote to one node.
    pub bandwidth: f64,
    /// From a request to its first byte.
    pub latency: Duration,
    /// The time that training on one batch takes.
    pub step_time: Duration,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            order: OrderSettings::default(),
            nodes: 1,
            ranks_per_node: 1,
            workers: 0,
            epochs: 2,
            cache_limit: None,
            compressed_cache: false,
            predownload: None,
            bandwidth: f64::from(1 << 30),
            latency: Duration::from_millis(50),
            step_time: Duration::from_millis(100),
        }
    }
}

/// The outcome of a [`Scenario`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Forecast {
    /// Global batches in an epoch.
    pub steps: u64,
    /// Each node's figures.
    pub nodes: Vec<NodeForecast>,
    /// The least `cache_limit` with which no node fetches a shard twice.
    pub least_limit: Limits,
    /// Seconds to the first batch: the order, as timed on this machine, and its shards.
    pub first_batch_seconds: f64,
    /// How well shards are mixed.
    pub mixing: Mixing,
    /// The first node's uses of shards in the first epoch.
    pub uses: Vec<Use>,
    /// The bytes that the first node would fetch, under each of several limits.
    pub fetched_by_limit: Vec<(u64, u64)>,
    /// What a user should be told about this order.
    pub notices: Vec<String>,
}

/// One node, over all epochs.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct NodeForecast {
    /// The bytes fetched in each epoch.
    pub fetched: Vec<u64>,
    /// The bytes that would be, if no shard came twice.
    pub needed: u64,
    /// Seconds that training waits for the network, after the first batch.
    pub stall_seconds: f64,
    /// Whether the shards in use at one time overfill the cache. `fetched` is then rough.
    pub is_thrashing: bool,
    /// A few hundred moments of the run.
    pub course: Vec<Moment>,
    least_limit: Limits,
}

/// A node at one step.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Moment {
    /// Counted through all epochs.
    pub step: u64,
    /// The bytes in the cache, the index included.
    pub cached: u64,
    /// The bytes of the shards in use.
    pub in_use: u64,
    /// The seconds of waiting so far.
    pub stall_seconds: f64,
}

/// Values of `cache_limit`.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Limits {
    /// For no repeated fetch within an epoch.
    pub in_an_epoch: u64,
    /// For none in all epochs.
    pub in_all_epochs: u64,
    /// The same, with the compressed cache.
    pub compressed: u64,
}

/// The shards that one node's batch draws on.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Mixing {
    /// Samples in the batches of a node's ranks, at one step.
    pub batch: u64,
    /// The shards that those come from, on average.
    pub shards_in_batch: f64,
    /// The same, if all samples were shuffled perfectly.
    pub shards_in_perfect_batch: f64,
    /// The shards that all nodes have in use at one time, on average.
    pub shards_in_use: f64,
}

const MAX_EPOCHS: u64 = 100;
const MAX_NODES: u64 = 1 << 16;

/// Keeps the sums over all epochs within 64 bits.
const MAX_BYTES: u64 = 1 << 56;

/// The steps at which mixing is looked at.
const PROBES: u64 = 9;

/// What all nodes' simulations share.
struct Setup<'a> {
    scenario: &'a Scenario,
    sizes: Vec<Forms>,
    index_bytes: u64,
    /// The largest shard, in both forms.
    largest: u64,
    /// One more than there are epochs, since eviction looks into the next.
    plans: Vec<Arc<Plan>>,
}

impl Forecast {
    /// Works it out, on all cores. `progress` hears how much is done, and of how much.
    pub fn of(
        index: &Index,
        scenario: &Scenario,
        progress: impl Fn(u64, u64) + Sync,
    ) -> Result<Self> {
        let job = scenario.job(index)?;
        let (sizes, index_bytes) =
            (Vec::from_iter(index.shards.iter().map(forms_of)), index.to_json().len() as u64);
        let largest = sizes.iter().map(|it| it.total()).max().unwrap_or(0);
        scenario.cache_limit.map(|it| check_limit(it, index_bytes, largest)).transpose()?;
        if sizes.iter().map(|it| it.total()).fold(0, u64::saturating_add) > MAX_BYTES {
            return Err(invalid!(
                "the index claims more than 2**56 bytes, which is the most for a forecast"
            ));
        }
        let (done, nodes) = (AtomicU64::new(0), scenario.nodes);
        // The orders take about as long as all nodes do.
        let advance =
            |by| progress(done.fetch_add(by, Relaxed) + by, (scenario.epochs + 3) * nodes);
        advance(0);
        let began = Instant::now();
        let first = job.plan(&Start::of_epoch(0))?;
        let first_shards = first.shards_in_batch(scenario.ranks_of(0), 0)?;
        let order_seconds = began.elapsed().as_secs_f64();
        advance(nodes);
        let later = in_parallel(scenario.epochs, |at| {
            job.plan(&Start::of_epoch(at + 1)).inspect(|_| advance(nodes))
        });
        let setup = Setup {
            scenario,
            sizes,
            index_bytes,
            largest,
            plans: [Ok(first.clone())].into_iter().chain(later).collect::<Result<_>>()?,
        };

        let first_bytes: u64 = first_shards.iter().map(|&shard| setup.stored_bytes(shard)).sum();
        let first_fetch = scenario.latency.as_secs_f64() + first_bytes as f64 / scenario.bandwidth;
        let forecasts = in_parallel(nodes, |node| {
            let mut forecast = Simulation::run(&setup, node, scenario.cache_limit, first_fetch);
            (forecast.needed, forecast.least_limit) = setup.needs(node);
            advance(1);
            forecast
        });
        let most = |limit: fn(Limits) -> u64| {
            forecasts.iter().map(|it| limit(it.least_limit)).max().unwrap_or(0)
        };
        let Limits { in_an_epoch: low, in_all_epochs: high, .. } = forecasts[0].least_limit;
        let fetched_by_limit = in_parallel(PROBES, |at| {
            let limit = low + (high - low) / (PROBES - 1) * at + (high - low) % (PROBES - 1);
            (limit, Simulation::run(&setup, 0, Some(limit), 0.0).fetched.iter().sum())
        });
        let mixing = setup.mixing()?;
        advance(nodes);
        Ok(Self {
            steps: first.steps(),
            least_limit: Limits {
                in_an_epoch: most(|it| it.in_an_epoch),
                in_all_epochs: most(|it| it.in_all_epochs),
                compressed: most(|it| it.compressed),
            },
            nodes: forecasts,
            first_batch_seconds: order_seconds + first_fetch,
            mixing,
            uses: first.uses_of(scenario.ranks_of(0)),
            fetched_by_limit,
            notices: first.notices().into(),
        })
    }
}

impl Scenario {
    fn job(&self, index: &Index) -> Result<Job> {
        if !(1..=MAX_EPOCHS).contains(&self.epochs) {
            return Err(invalid!("a forecast covers 1 to {MAX_EPOCHS} epochs"));
        }
        if !(self.bandwidth >= 1.0 && self.bandwidth.is_finite()) || self.step_time.is_zero() {
            return Err(invalid!("the bandwidth and the time of a step must be above 0"));
        }
        Worker::new(0, self.workers.max(1))?;
        let ranks = self.nodes.saturating_mul(self.ranks_per_node);
        let world = World::new(0, ranks, self.ranks_per_node)?;
        if self.nodes > MAX_NODES {
            return Err(invalid!("a forecast covers up to {MAX_NODES} nodes"));
        }
        let sizes = index.shards.iter().map(|it| it.samples).collect();
        let mix = Mix::new(&[(sizes, Weight::Natural)], None, self.order.shuffle_seed)?;
        Job::new(mix.into(), self.order.clone(), world)
    }

    /// A node's ranks, as the order numbers them.
    fn ranks_of(&self, node: u64) -> Range<u64> {
        let (ranks, replicas) = (self.ranks_per_node, self.order.replication);
        node * ranks / replicas..((node + 1) * ranks).div_ceil(replicas)
    }
}

impl Setup<'_> {
    fn stored_bytes(&self, shard: usize) -> u64 {
        let Forms { raw, zip } = self.sizes[shard];
        if zip > 0 { zip } else { raw }
    }

    /// A node's uses in an epoch, with steps counted from the first epoch's start.
    fn uses(&self, node: u64, epoch: usize) -> Vec<Use> {
        let (plan, steps) = (&self.plans[epoch], self.plans[0].steps());
        // Each worker is up to two batches ahead of the trainer, so shards stay open that much longer.
        let (start, drift) = (steps * epoch as u64, 2 * self.scenario.workers);
        let mut uses = plan.uses_of(self.scenario.ranks_of(node));
        for it in &mut uses {
            (it.first, it.last) = (start + it.first, start + (it.last + drift).min(steps - 1));
        }
        uses
    }

    /// The stored bytes of the shards that a node reads, and the limits that it needs.
    fn needs(&self, node: u64) -> (u64, Limits) {
        let raw = |shard: usize| self.sizes[shard].raw;
        let (mut whole, mut in_use, mut in_an_epoch) = (HashMap::new(), 0, 0);
        for epoch in 0..self.scenario.epochs as usize {
            let mut uses = self.uses(node, epoch);
            in_use = in_use.max(working_set(uses.iter(), self.sizes.len(), raw));
            uses.dedup_by(|next, kept| next.shard == kept.shard && kept.absorb(next));
            in_an_epoch = in_an_epoch.max(working_set(uses.iter(), self.sizes.len(), raw));
            for it in uses {
                whole.entry(it.shard).or_insert(it).absorb(&it);
            }
        }
        let shards = || whole.keys().map(|&shard| shard as usize);
        // Eviction looks one epoch ahead, so beyond that any shard may be the wrong one to lose.
        let in_all_epochs = match self.scenario.epochs {
            ..=2 => working_set(whole.values(), self.sizes.len(), raw),
            _ => shards().map(raw).sum(),
        };
        let compressed = in_use + shards().map(|it| self.stored_bytes(it)).sum::<u64>();
        // Threads race for room, so the last two shards' worth can't be counted on.
        let limit =
            |bytes: u64| (bytes + self.index_bytes + 2 * self.largest).max(4 * self.largest);
        let limits = Limits {
            in_an_epoch: limit(in_an_epoch),
            in_all_epochs: limit(in_all_epochs),
            compressed: limit(compressed.min(in_all_epochs)),
        };
        (shards().map(|it| self.stored_bytes(it)).sum(), limits)
    }

    fn mixing(&self) -> Result<Mixing> {
        let (plan, scenario, ranks) = (&self.plans[0], self.scenario, self.scenario.ranks_of(0));
        let counts = in_parallel(PROBES, |at| {
            let step = plan.steps() * (2 * at + 1) / (2 * PROBES);
            plan.shards_in_batch(ranks.clone(), step).map(|it| it.len() as f64)
        });
        let all = plan.uses_of(0..scenario.ranks_of(scenario.nodes - 1).end);
        let steps_in_use: f64 = all.iter().map(|it| (it.last - it.first + 1) as f64).sum();
        let (batch, shards) =
            ((ranks.end - ranks.start) * scenario.order.batch_size, self.sizes.len() as f64);
        Ok(Mixing {
            batch,
            shards_in_batch: counts.into_iter().sum::<Result<f64>>()? / PROBES as f64,
            shards_in_perfect_batch: shards * (1.0 - (1.0 - 1.0 / shards).powf(batch as f64)),
            shards_in_use: steps_in_use / plan.steps().max(1) as f64,
        })
    }
}
