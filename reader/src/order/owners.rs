//! Which node fetches a shard for all the nodes that need it. Every node works out the same.

use std::ops::Range;

use super::Plan;

/// For each shard that several nodes need, one of those.
pub(crate) struct Owners(Vec<u32>);

const NOBODY: u32 = u32::MAX;

impl Owners {
    /// `None` where no two nodes need the shard.
    pub fn of(&self, shard: usize) -> Option<usize> {
        self.0.get(shard).filter(|&&owner| owner != NOBODY).map(|&owner| owner as usize)
    }

    /// Leaves every node to fetch the shards for itself that can't be shared.
    pub fn only_of(mut self, is_shareable: &[bool]) -> Self {
        self.0
            .iter_mut()
            .zip(is_shareable)
            .filter(|(_, is_shareable)| !**is_shareable)
            .for_each(|(owner, _)| *owner = NOBODY);
        self
    }
}

impl Plan {
    /// The order's ranks that are on one of so many nodes. Replicas make them overlap.
    pub(crate) fn ranks_on(&self, node: usize, nodes: usize) -> Range<u64> {
        let ranks = self.layout.nodes * self.layout.ranks_per_node;
        let [node, nodes] = [node as u64, nodes as u64];
        node * ranks / nodes..((node + 1) * ranks).div_ceil(nodes)
    }

    /// The owners among so many nodes, of at least the shards that `own_node` needs.
    ///
    /// A shard's number is its hash. That spreads shards more evenly than a random one would, and
    /// keeps an owner from epoch to epoch.
    pub(crate) fn owners(&self, own_node: usize, nodes: usize, shards: usize) -> Owners {
        let mut owners = vec![NOBODY; shards];
        if self.mixed.is_some() {
            let reads = |node| self.canonical_nodes_of(self.ranks_on(node, nodes));
            let own = reads(own_node);
            let alike = Vec::from_iter((0..nodes).filter(|&node| reads(node) == own));
            for (shard, owner) in owners.iter_mut().enumerate().filter(|_| alike.len() > 1) {
                *owner = alike[shard % alike.len()] as u32;
            }
        }
        for (stream, (sequence, grid)) in self.sequences.iter().zip(&self.layout.grids).enumerate()
        {
            let mut readers_of_row = vec![Vec::new(); grid.rows as usize];
            for node in 0..nodes {
                let is_used = self.rows_used_by(stream, self.ranks_on(node, nodes));
                for (readers, _) in
                    readers_of_row.iter_mut().zip(is_used).filter(|(_, is_used)| *is_used)
                {
                    readers.push(node as u32);
                }
            }
            for (shard, reach) in sequence.reaches() {
                let shard = shard as usize;
                let rows =
                    grid.canonical_spans(reach).map(|(row, _)| &readers_of_row[row as usize]);
                let rows = Vec::from_iter(rows.filter(|readers| !readers.is_empty()));
                let is_shared = rows.iter().any(|readers| readers.len() > 1 || readers != &rows[0]);
                if is_shared && owners[shard] == NOBODY {
                    let readers = rows[shard % rows.len()];
                    owners[shard] = readers[shard / rows.len() % readers.len()];
                }
            }
        }
        Owners(owners)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::order::{Job, Mix, OrderSettings, ShuffleAlgo, Start, Weight, World};

    const SHARDS: usize = 64;

    /// How many shards each of eight nodes owns, once each is seen to need its own.
    fn loads(change: impl Fn(&mut OrderSettings)) -> [usize; 8] {
        let mut settings = OrderSettings { shuffle: true, batch_size: 2, ..Default::default() };
        change(&mut settings);
        let mix = Arc::new(Mix::new(&[(vec![64; SHARDS], Weight::Natural)], None, 0).unwrap());
        let job = Job::new(mix, settings, World::new(0, 16, 2).unwrap()).unwrap();
        let plan = job.plan(&Start::of_epoch(0)).unwrap();
        let owners = plan.owners(0, 8, SHARDS);
        let mut loads = [0; 8];
        for (shard, owner) in (0..SHARDS).filter_map(|shard| Some((shard, owners.of(shard)?))) {
            assert!(
                plan.uses_of(plan.ranks_on(owner, 8)).iter().any(|span| span.shard == shard as u64)
            );
            loads[owner] += 1;
        }
        loads
    }

    #[test]
    fn shards_that_several_nodes_need_are_spread_over_those() {
        assert_eq!(loads(|settings| settings.num_canonical_nodes = Some(1)), [8; 8]);
        assert_eq!(loads(|settings| settings.shuffle_algo = ShuffleAlgo::Naive), [8; 8]);
        assert_eq!(loads(|settings| settings.replication = 16), [8; 8]);
        assert_eq!(
            loads(|settings| settings.num_canonical_nodes = Some(4)).iter().sum::<usize>(),
            SHARDS
        );
        assert_eq!(loads(|_| ()), [0; 8]);
    }
}
