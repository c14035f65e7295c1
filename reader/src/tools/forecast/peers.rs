//! What the remote sends when the nodes read from each other's caches.

use mds_store::cores;
use mds_transform::map_in_order;

use super::setup::Setup;
use crate::cache::{Division, Keeping};

/// A job's fetches with a [`PeerCache`](crate::PeerCache).
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct PeerForecast {
    /// The bytes from the remote, to all nodes in all epochs.
    pub fetched: u64,
    /// Whether some node has room only for the shards that it fetches, and so reads single samples.
    pub reads_samples: bool,
}

/// `alone` has for each node what it would fetch without peers, and how much of that isn't repeated.
pub(super) fn forecast(setup: &Setup<'_>, alone: &[(u64, u64)]) -> PeerForecast {
    let plan = &setup.plans[0];
    let nodes = alone.len();
    let shards = setup.sizes.len();
    let is_mixture = plan.origin().is_some();
    let owners_for = |node| plan.owners(node, nodes, shards);
    let common = owners_for(0);
    let of_nodes = map_in_order(0..nodes as u64, cores(), |node| {
        let node = node as usize;
        // In a mixture, a node knows only the owners among those that read what it does.
        let own_view = is_mixture.then(|| owners_for(node));
        let uses = plan.uses_of(plan.ranks_on(node, nodes));
        let owners = own_view.as_ref().unwrap_or(&common);
        let mut division = Division::of(uses, owners, node);
        let own = division.own.clone();
        if is_mixture {
            division = division.of_mixture(owners, node);
        }
        let keeping = setup.scenario.cache_limit.map_or(Keeping::Nothing, |limit| {
            division.keeping(setup.totals.room(limit), shards, |shard| setup.sizes[shard].raw)
        });
        let mut of_others =
            Vec::from_iter(division.of_others.iter().map(|span| span.shard as usize));
        of_others.dedup();
        let [own, of_others] = [own, of_others].map(|shards| {
            shards.iter().map(|&shard| setup.stored_bytes(shard) as f64).sum::<f64>()
        });
        let (fetched, needed) = alone[node];
        let bytes = if keeping == Keeping::Nothing { fetched } else { needed };
        ((bytes as f64 * (own / (own + of_others).max(1.0))).round() as u64, keeping)
    });
    PeerForecast {
        fetched: of_nodes.iter().map(|(bytes, _)| *bytes).fold(0, u64::saturating_add),
        reads_samples: of_nodes.iter().any(|(_, keeping)| *keeping == Keeping::OnlyOwn),
    }
}
