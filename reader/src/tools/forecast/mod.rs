//! What a job will fetch and wait for, from the index alone.
//!
//! The real order and the real eviction policy are run, over shards' spans of use. Only the files
//! and the clock are make-believe.

mod disk;
mod drift;
mod node;
mod packed;
mod peers;
mod scenario;
mod setup;
mod streams;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use mds_format::{Index, ShardEntry};
use mds_store::cores;
use mds_transform::map_in_order;

use self::drift::{Expected, InStep};
use self::node::Simulation;
pub use self::packed::InDocuments;
pub use self::peers::PeerForecast;
pub use self::scenario::{PlannedStream, Scenario, with_joined};
use self::setup::Setup;
pub use self::streams::StreamForecast;
use crate::Result;
use crate::cache::Totals;
use crate::cache::policy::Forms;
use crate::error::invalid;
use crate::order::{EpochStart, Use, Weight};

/// The outcome of a [`Scenario`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Forecast {
    /// Global batches in an epoch.
    pub steps: u64,
    /// Those of all epochs, of which a mixture's caps may leave fewer.
    pub all_steps: u64,
    /// Each stream's figures.
    pub streams: Vec<StreamForecast>,
    /// Each node's figures.
    pub nodes: Vec<NodeForecast>,
    /// What changes if they read from each other's caches.
    pub with_peers: PeerForecast,
    /// The least `cache_limit` with which no node fetches a shard twice.
    pub least_limit: Limits,
    /// How much of the least limit for an epoch is there because lanes drift apart.
    pub drift_bytes: u64,
    /// Seconds to the first batch: the order, as timed on this machine, and its shards.
    pub first_batch_seconds: f64,
    /// How well shards are mixed.
    pub mixing: Mixing,
    /// The first node's uses of shards in the first epoch.
    pub uses: Vec<Use>,
    /// The bytes that the first node would fetch, under each of several limits.
    pub fetched_by_limit: Vec<(u64, u64)>,
    /// The `shuffle_block_size` that a mixture gets, if the default wouldn't fit `cache_limit`.
    pub fitted_block_size: Option<u64>,
    /// If the shuffle overfills the cache, the settings with which it doesn't, as `name=value`.
    pub fitting_settings: Vec<String>,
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
    pub timeline: Vec<Moment>,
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

/// Keeps the sums over all epochs within 64 bits.
const MAX_BYTES: u64 = 1 << 56;

/// How many steps are looked at for mixing, and how many limits are tried.
const PROBES: u64 = 9;

impl Forecast {
    /// Works it out, on all cores. `progress` hears how much is done, and of how much.
    pub fn of(
        index: &Index,
        scenario: &Scenario,
        progress: impl Fn(u64, u64) + Sync,
    ) -> Result<Self> {
        Self::of_streams(
            &[PlannedStream { name: None, index, weight: Weight::Natural, subset: None }],
            scenario,
            progress,
        )
    }

    /// The same for several streams. Their shards are numbered through all of them.
    pub fn of_streams(
        streams: &[PlannedStream<'_>],
        scenario: &Scenario,
        progress: impl Fn(u64, u64) + Sync,
    ) -> Result<Self> {
        let job = scenario.job(streams)?;
        job.check_unpacked()?;
        let (epochs, end_notice) = streams::epochs_before_the_end(&job, scenario)?;
        let scenario = &Scenario { epochs, ..scenario.clone() };
        let sizes =
            Vec::from_iter(streams.iter().flat_map(|stream| &stream.index.shards).map(Forms::of));
        let index_bytes = streams.iter().map(|stream| stream.index.to_json().len() as u64).sum();
        let totals = Totals::of(sizes.iter().copied(), index_bytes);
        scenario.cache_limit.map(|limit| totals.check(limit)).transpose()?;
        if totals.shards.total() > MAX_BYTES {
            return Err(invalid!(
                "the index claims more than 2**56 bytes, which is the most for a forecast"
            ));
        }
        let done = AtomicU64::new(0);
        let nodes = scenario.nodes;
        // The orders take about as long as all nodes do.
        let advance =
            |by| progress(done.fetch_add(by, Relaxed) + by, (scenario.epochs + 3) * nodes);
        advance(0);
        let began = Instant::now();
        let first = job.plan(&EpochStart::of_epoch(0))?;
        let first_shards = first.shards_in_batch(scenario.ranks_of(0), 0)?;
        let order_seconds = began.elapsed().as_secs_f64();
        advance(nodes);
        let later = map_in_order(0..scenario.epochs, cores(), |at| {
            // The last one is only looked into, and so may lie beyond a mixture's end.
            let is_beyond =
                at + 1 == epochs && job.as_of(&EpochStart::of_epoch(epochs))?.epoch_size() == 0;
            job.plan(&EpochStart::of_epoch(if is_beyond { at } else { at + 1 }))
                .inspect(|_| advance(nodes))
        });
        let expected = scenario.lanes.map(|lanes| Expected::of(scenario, lanes));
        let setup = Setup {
            drift: match &expected {
                Some(expected) => expected,
                None => &InStep,
            },
            scenario,
            sizes,
            fetched: streams
                .iter()
                .flat_map(|stream| &stream.index.shards)
                .map(ShardEntry::fetched_bytes)
                .collect(),
            totals,
            plans: [Ok(first.clone())].into_iter().chain(later).collect::<Result<_>>()?,
        };

        let first_bytes: u64 = first_shards.iter().map(|&shard| setup.stored_bytes(shard)).sum();
        let first_fetch = scenario.latency.as_secs_f64() + first_bytes as f64 / scenario.bandwidth;
        let forecasts = map_in_order(0..nodes, cores(), |node| {
            let mut forecast = Simulation::run(&setup, node, scenario.cache_limit, first_fetch);
            (forecast.needed, forecast.least_limit) = setup.needs(node);
            advance(1);
            forecast
        });
        let most = |limit: fn(Limits) -> u64| {
            forecasts.iter().map(|node| limit(node.least_limit)).max().unwrap_or(0)
        };
        let Limits { in_an_epoch: low, in_all_epochs: high, .. } = forecasts[0].least_limit;
        let fetched_by_limit = map_in_order(0..PROBES, cores(), |at| {
            let limit = low + (high - low) / (PROBES - 1) * at + (high - low) % (PROBES - 1);
            (limit, Simulation::run(&setup, 0, Some(limit), 0.0).fetched.iter().sum())
        });
        let drift_bytes = expected.as_ref().map_or(0, |_| {
            let unpacked = Setup { drift: &InStep, ..setup.clone() };
            let limits = map_in_order(0..nodes, cores(), |node| unpacked.needs(node).1.in_an_epoch);
            most(|limits| limits.in_an_epoch).saturating_sub(limits.into_iter().max().unwrap_or(0))
        });
        let mixing = setup.mixing()?;
        let alone = |node: &NodeForecast| {
            (node.fetched.iter().copied().fold(0, u64::saturating_add), node.needed)
        };
        let with_peers = peers::forecast(&setup, &Vec::from_iter(forecasts.iter().map(alone)));
        advance(nodes);
        let all_steps = setup.plans[..epochs as usize].iter().map(|plan| plan.steps()).sum();
        let start = EpochStart::default();
        let in_room = job.mix.footprint.as_ref().map(|it| it.of_cached(index_bytes, |_| true));
        let overfill = in_room.map(|it| job.overfill(&start, &it)).transpose()?.flatten();
        let mut notices = end_notice.map_or_else(|| first.notices().into(), |notice| vec![notice]);
        notices.extend(job.check_fitted_block(&start).err().map(|refusal| refusal.to_string()));
        Ok(Self {
            fitted_block_size: job.fitted_block(&start),
            fitting_settings: overfill.map(|it| it.settings).unwrap_or_default(),
            steps: first.steps(),
            all_steps,
            streams: streams::forecast(&job, scenario, all_steps)?,
            least_limit: Limits {
                in_an_epoch: most(|limits| limits.in_an_epoch),
                in_all_epochs: most(|limits| limits.in_all_epochs),
                compressed: most(|limits| limits.compressed),
            },
            drift_bytes,
            nodes: forecasts,
            with_peers,
            first_batch_seconds: order_seconds + first_fetch,
            mixing,
            uses: first.uses_of(scenario.ranks_of(0)),
            fetched_by_limit,
            notices,
        })
    }
}
