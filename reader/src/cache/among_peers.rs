//! The cache's calls for a node that has peers.

use mds_store::Cancel;

use super::evict::Presence;
#[cfg(feature = "cloud")]
use super::offers::Offer;
use super::peers::Keeping;
#[cfg(feature = "cloud")]
use super::peers::protocol::{Ask, Holdings};
use super::{Cache, sharing};
use crate::Result;
use crate::order::Plan;

impl Cache {
    /// Shares out the fetching of an epoch's shards. Gives what this node keeps for its peers, and
    /// what keeps that from eviction.
    pub fn share_out(&self, plan: &Plan) -> (Keeping, Option<Presence>) {
        let Some(peers) = &self.peers else { return (Keeping::Nothing, None) };
        match sharing::follow(peers, &self.shards, self.budget.as_ref(), plan) {
            (Keeping::Nothing, _) => (Keeping::Nothing, None),
            (keeping, timetable) => (keeping, self.register_reader(&timetable, 0)),
        }
    }

    /// Whether a peer has a shard, or several nodes will share one fetch of it.
    pub fn have_peers_part_in(&self, number: usize, cancel: &Cancel) -> Result<bool> {
        self.peers
            .as_ref()
            .map_or(Ok(false), |peers| peers.have_part_in(&self.shards, number, cancel))
    }
}

#[cfg(feature = "cloud")]
impl Cache {
    pub fn holdings(&self) -> Holdings {
        self.offers.holdings(&self.shards)
    }

    /// The number of the shard that a peer asks for, if it is of this data set.
    pub fn find_asked(&self, ask: Ask) -> Option<usize> {
        self.offers.find(&self.shards, ask)
    }

    pub fn offer(&self, number: usize) -> Offer {
        self.offers.offer(&self.shards, number, &Cancel::never())
    }

    pub fn fetch_for_peer(&self, number: usize, cancel: &Cancel) {
        self.prefetch_alone(number, 0, cancel);
    }
}
