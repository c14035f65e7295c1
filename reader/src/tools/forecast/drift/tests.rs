//! The forecast against lanes that are simulated: 1,024 on 8 nodes, over 10^9 documents.

use std::sync::Arc;

use super::super::node::Simulation;
use super::super::setup::Setup;
use super::*;
use crate::cache::Totals;
use crate::cache::policy::Forms;
use crate::order::{EpochStart, Job, Mix, Rng, Weight, World};

const LANES: u64 = 1024;
const NODES: u64 = 8;
const DOCUMENTS: u64 = 1_000_000_000;
const PER_SHARD: u64 = 16_000;
/// A lane's documents are drawn so many at a time, from a pool of such sums.
const BLOCK: u64 = 500;

/// For each node and after each block, the least and the most tokens that a lane has had, in steps.
struct Simulated(Vec<Vec<(u64, u64)>>);

impl Drift for Simulated {
    fn reach(&self, node: u64, step: u64) -> (u64, u64) {
        let (fastest, slowest) = self.0[node as usize][(step / BLOCK) as usize];
        (fastest + step % BLOCK, slowest + step % BLOCK)
    }
}

/// Also gives the lengths' spread. They are log-normal, with a long tail as web pages have.
fn simulate(rng: &mut Rng) -> (Simulated, f64) {
    let mut length = || {
        let radius = (-2.0 * (1.0 - rng.uniform(0.0, 1.0)).ln()).sqrt();
        (1.3 * radius * rng.uniform(0.0, std::f64::consts::TAU).cos()).exp()
    };
    let lengths = Vec::from_iter(std::iter::repeat_with(&mut length).take(4000 * BLOCK as usize));
    let mean = lengths.iter().sum::<f64>() / lengths.len() as f64;
    let variance =
        lengths.iter().map(|length| (length - mean).powi(2)).sum::<f64>() / lengths.len() as f64;
    let pool = Vec::from_iter(
        lengths.chunks(BLOCK as usize).map(|block| block.iter().sum::<f64>() / mean),
    );

    let nodes = (0..NODES).map(|_| {
        let mut tokens = vec![0.0_f64; (LANES / NODES) as usize];
        let blocks = (0..2 * DOCUMENTS / LANES / BLOCK + 2).map(|_| {
            let least = tokens.iter().copied().fold(f64::MAX, f64::min);
            let most = tokens.iter().copied().fold(0.0, f64::max);
            tokens.iter_mut().for_each(|lane| *lane += pool[rng.below(pool.len() as u64) as usize]);
            (least as u64, most as u64)
        });
        blocks.collect()
    });
    (Simulated(nodes.collect()), variance.sqrt() / mean)
}

#[test]
fn with_the_forecast_cache_drifting_lanes_fetch_no_more_than_an_unpacked_job() {
    let (simulated, length_spread) = simulate(&mut Rng::new(1));
    // With a global batch of one document for each lane, a step is a lane's document.
    let mut scenario = Scenario {
        nodes: NODES,
        ranks_per_node: 8,
        epochs: 1,
        length_spread,
        ..Scenario::default()
    };
    scenario.order.batch_size = LANES / NODES / 8;
    let shards = (DOCUMENTS / PER_SHARD) as usize;
    let mix = Mix::new(&[(vec![PER_SHARD as u32; shards], Weight::Natural)], None, 0).unwrap();
    let world = World::new(0, NODES * 8, 8).unwrap();
    let job = Job::new(Arc::new(mix), scenario.order.clone(), world).unwrap();
    let sizes = vec![Forms { raw: 64 << 20, zip: 0 }; shards];
    let unpacked = Setup {
        scenario: &scenario,
        totals: Totals::of(sizes.iter().copied(), 0),
        fetched: sizes.iter().map(|forms| forms.raw).collect(),
        sizes,
        plans: [0, 1].map(|epoch| job.plan(&EpochStart::of_epoch(epoch)).unwrap()).into(),
        drift: &InStep,
    };
    let expected = Expected::of(&scenario, LANES);
    let forecast = Setup { drift: &expected, ..unpacked.clone() };
    let packed = Setup { drift: &simulated, ..unpacked.clone() };

    let limit_of =
        |setup: &Setup<'_>| (0..NODES).map(|node| setup.needs(node).1.in_an_epoch).max().unwrap();
    let fetched = |setup: &Setup<'_>, limit| {
        (0..NODES)
            .map(|node| Simulation::run(setup, node, Some(limit), 0.0).fetched[0] as f64)
            .sum::<f64>()
    };
    let [without_drift, foreseen, needed] = [&unpacked, &forecast, &packed].map(limit_of);
    let ratio_under = |limit| fetched(&packed, limit) / fetched(&unpacked, without_drift);
    println!(
        "spread {length_spread:.2}: {} MiB unpacked, {} forecast, {} needed; fetched x{:.3}, and without the added cache x{:.0}",
        without_drift >> 20,
        foreseen >> 20,
        needed >> 20,
        ratio_under(foreseen),
        ratio_under(without_drift)
    );
    assert!(ratio_under(foreseen) <= 1.1);
    assert!(foreseen <= needed * 3 / 2, "the forecast wastes disk");
    assert!(ratio_under(without_drift) > 2.0, "the simulated lanes don't drift");
}
