//! The cache's calls for a node that has peers: which shards it fetches and keeps for them, and what
//! it answers when they ask.

use std::collections::BTreeSet;

use mds_store::Cancel;

use super::evict::Presence;
#[cfg(feature = "cloud")]
use super::offers::Offer;
#[cfg(feature = "cloud")]
use super::peers::protocol::{Holdings, ShardRequest};
use super::peers::{Division, Keeping, Peers};
use super::{Cache, Timetable};
use crate::Result;
use crate::order::{Owners, Plan, Use, World};

impl Cache {
    /// Shares out the fetching of an epoch's shards. Gives what keeps this node's own from eviction.
    pub fn share_out(&self, plan: &Plan) -> Option<Presence> {
        let peers = self.peers.as_ref()?;
        let Peers { node, nodes, .. } = **peers;
        self.follow_owners(peers, plan.owners(node, nodes, self.len()), |owners| {
            let division = Division::of(plan.uses_of(plan.ranks_on(node, nodes)), owners, node);
            if plan.origin().is_some() { division.of_mixture(owners, node) } else { division }
        })
    }

    /// The same for a mixture that is read in so many lanes, whose next `uses` on this rank are given.
    pub fn share_out_lanes(
        &self,
        world: World,
        lanes: u64,
        canonical_nodes: u64,
        uses: &[Use],
    ) -> Option<Presence> {
        let peers = self.peers.as_ref()?;
        let Peers { node, nodes, .. } = **peers;
        let owners = Owners::of_mixture(world, lanes, canonical_nodes, (node, nodes), self.len());
        self.follow_owners(peers, owners, |owners| {
            Division::of(uses.into(), owners, node).of_mixture(owners, node)
        })
    }

    /// Has fetches ask these owners. Under a limit, also decides what this node keeps for the others.
    fn follow_owners(
        &self,
        peers: &Peers,
        owners: Owners,
        divide: impl FnOnce(&Owners) -> Division,
    ) -> Option<Presence> {
        let overlaps = &self.joins.overlaps;
        let owners = owners.with_joined(self.shards.len(), |base| overlaps.joined_to(base));
        let Some(budget) = &self.budget else {
            peers.follow(owners, Keeping::Nothing);
            return None;
        };
        let mut division = divide(&owners);
        let may_give = |shard| Peers::may_give(self.shards.get(shard));
        division.own.retain(|&base| self.and_joined(base).any(may_give));
        let keeping = self.keeping(&division, budget.limit());
        peers.follow(owners, keeping);
        if keeping == Keeping::Nothing {
            return None;
        }
        let always = |shard| Use { shard: shard as u64, first: 0, last: u64::from(u32::MAX) };
        let uses = division.own.into_iter().map(always).collect();
        self.register_reader(&Timetable { uses, samples_per_step: 1 }, 0)
    }

    /// What fits under a limit, of some shards and those that are joined to them.
    fn keeping(&self, bases: &Division, limit: u64) -> Keeping {
        let may_give = |shard| Peers::may_give(self.shards.get(shard));
        let own = bases.own.iter().flat_map(|&base| self.and_joined(base));
        let own = BTreeSet::from_iter(own.filter(|&shard| may_give(shard)));
        let joined = self.joins.overlaps.uses_of_joined(&bases.of_others);
        let mut of_others = [&bases.of_others[..], &joined].concat();
        of_others
            .retain(|span| may_give(span.shard as usize) && !own.contains(&(span.shard as usize)));
        let has_samples = of_others.iter().all(|span| self.may_read_from_peer(span.shard as usize));
        let division = Division { own: own.into_iter().collect(), of_others };
        let room = limit.saturating_sub(self.shards.index_bytes());
        let size = |shard| self.shards.get(shard).footprint().total();
        match division.keeping(room, self.shards.len(), size) {
            Keeping::OnlyOwn if !has_samples => Keeping::Nothing,
            keeping => keeping,
        }
    }

    /// Whether a peer has a shard or one that is joined to it, or several nodes will share its fetch.
    pub fn is_shared_with_peers(&self, number: usize, cancel: &Cancel) -> Result<bool> {
        let Some(peers) = &self.peers else { return Ok(false) };
        for shard in self.and_joined(number) {
            if peers.is_shared(&self.shards, shard, cancel)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Long enough for all the peers that wait for a shard to hear that fetching it has failed.
#[cfg(feature = "cloud")]
const FAILURE_IS_TOLD_FOR: std::time::Duration = std::time::Duration::from_secs(5);

#[cfg(feature = "cloud")]
impl Cache {
    pub fn holdings(&self) -> Holdings {
        self.offers.holdings(&self.shards)
    }

    /// The number of the shard that a peer asks for, if it is of this data set.
    pub fn find_requested(&self, ask: ShardRequest) -> Option<usize> {
        self.offers.find(&self.shards, ask)
    }

    pub fn offer(&self, number: usize, is_meta: bool) -> Offer {
        let has_just_failed = || {
            self.history()
                .failures
                .get(&number)
                .is_some_and(|(time, _)| time.elapsed() < FAILURE_IS_TOLD_FOR)
        };
        match self.offers.offer(self.shards.get(number), is_meta, &Cancel::never()) {
            Offer::Missing if has_just_failed() => Offer::Refused,
            offer => offer,
        }
    }

    pub fn fetch_for_peer(&self, number: usize, cancel: &Cancel) {
        self.prefetch_alone(number, 0, cancel);
    }
}
