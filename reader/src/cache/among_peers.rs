//! The cache's calls for a node that has peers.

use mds_store::Cancel;

use super::evict::Presence;
#[cfg(feature = "cloud")]
use super::offers::Offer;
#[cfg(feature = "cloud")]
use super::peers::protocol::{Ask, Holdings};
use super::{Cache, sharing};
use crate::Result;
use crate::order::Plan;

impl Cache {
    /// Shares out the fetching of an epoch's shards. Gives what keeps this node's own from eviction.
    pub fn share_out(&self, plan: &Plan) -> Option<Presence> {
        let peers = self.peers.as_ref()?;
        let kept =
            sharing::follow(peers, &self.shards, self.budget.as_ref(), plan, self.ranges.is_on())?;
        self.register_reader(&kept, 0)
    }

    /// Whether a peer has a shard, or several nodes will share one fetch of it.
    pub fn have_peers_part_in(&self, number: usize, cancel: &Cancel) -> Result<bool> {
        self.peers
            .as_ref()
            .map_or(Ok(false), |peers| peers.have_part_in(&self.shards, number, cancel))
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
    pub fn find_asked(&self, ask: Ask) -> Option<usize> {
        self.offers.find(&self.shards, ask)
    }

    pub fn offer(&self, number: usize) -> Offer {
        let has_just_failed = || {
            self.notes()
                .failures
                .get(&number)
                .is_some_and(|(time, _)| time.elapsed() < FAILURE_IS_TOLD_FOR)
        };
        match self.offers.offer(&self.shards, number, &Cancel::never()) {
            Offer::Missing if has_just_failed() => Offer::Refused,
            offer => offer,
        }
    }

    pub fn fetch_for_peer(&self, number: usize, cancel: &Cancel) {
        self.prefetch_alone(number, 0, cancel);
    }
}
