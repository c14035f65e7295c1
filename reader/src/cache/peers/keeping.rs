//! What a node with too small a cache keeps for its peers. The cache and its forecast both go by it.

use crate::order::{Owners, Use, working_set};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Keeping {
    /// Its own shards don't fit, so eviction goes by its own needs alone.
    Nothing,
    /// Its own shards stay, and copies of the others' come and go beside them.
    Own,
    /// Its own shards stay, and leave no room for the others', whose samples come one by one.
    OnlyOwn,
}

/// A node's shards, by who fetches them.
pub(crate) struct Division {
    /// Those that it fetches from the remote.
    pub own: Vec<usize>,
    /// Its uses of those that its peers do.
    pub of_others: Vec<Use>,
}

impl Division {
    pub fn of(uses: Vec<Use>, owners: &Owners, node: usize) -> Self {
        let is_own = |span: &Use| owners.of(span.shard as usize).is_none_or(|owner| owner == node);
        let (own, of_others): (Vec<_>, _) = uses.into_iter().partition(is_own);
        let mut own = Vec::from_iter(own.iter().map(|span| span.shard as usize));
        own.dedup();
        Self { own, of_others }
    }

    /// A mixture goes on beyond any epoch, so its node may come to need every shard that it owns.
    pub fn of_mixture(self, owners: &Owners, node: usize) -> Self {
        Self { own: owners.owned_by(node).collect(), ..self }
    }

    /// `room` is the node's bytes for its `shards`, which each take `size` bytes.
    pub fn keeping(&self, room: u64, shards: usize, size: impl Fn(usize) -> u64) -> Keeping {
        let own = self.own.iter().map(|&shard| size(shard)).fold(0, u64::saturating_add);
        let largest = self.of_others.iter().map(|span| size(span.shard as usize)).max();
        // Fetching ahead needs some room too.
        let Some(left) =
            largest.and_then(|largest| room.checked_sub(own)?.checked_sub(2 * largest))
        else {
            return Keeping::Nothing;
        };
        if working_set(self.of_others.iter(), shards, size) <= left {
            Keeping::Own
        } else {
            Keeping::OnlyOwn
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_shards_come_first_and_then_copies() {
        let of_others = [(2, 0, 5), (3, 4, 9), (4, 7, 9)].map(|(shard, first, last)| Use {
            shard,
            first,
            last,
        });
        let division = Division { own: vec![0, 1], of_others: of_others.into() };
        let keeping = [39, 40, 59, 60].map(|room| division.keeping(room, 5, |_| 10));
        assert_eq!(keeping, [Keeping::Nothing, Keeping::OnlyOwn, Keeping::OnlyOwn, Keeping::Own]);
    }
}
