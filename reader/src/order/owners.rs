//! Which node fetches a shard for all the nodes that need it. Every node works out the same.

use std::collections::BTreeSet;
use std::ops::Range;

use super::gcd::gcd;
use super::{Plan, World};

/// For each shard that several nodes need, one of those.
pub(crate) struct Owners(Vec<u32>);

const NOBODY: u32 = u32::MAX;

impl Owners {
    /// `None` where no two nodes need the shard.
    pub fn of(&self, shard: usize) -> Option<usize> {
        self.0.get(shard).filter(|&&owner| owner != NOBODY).map(|&owner| owner as usize)
    }

    /// The shards that a node owns.
    pub fn owned_by(&self, node: usize) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |&shard| self.of(shard) == Some(node))
    }

    /// Adds the shards of joined streams, up to `shards` in all. Each goes to the owner of the first
    /// shard that it is joined to, since that node needs it too.
    pub fn with_joined<Joined: Iterator<Item = usize>>(
        mut self,
        shards: usize,
        joined_to: impl Fn(usize) -> Joined,
    ) -> Self {
        let bases = self.0.len();
        self.0.resize(shards, NOBODY);
        for base in 0..bases {
            for joined in joined_to(base) {
                if self.0[joined] == NOBODY {
                    self.0[joined] = self.0[base];
                }
            }
        }
        self
    }

    /// The owners in a mixture whose draws are dealt out in turn to `readers` ranks or lanes. The
    /// nodes that read the same canonical nodes as `own_node` divide all shards among them.
    pub fn of_mixture(
        world: World,
        readers: u64,
        canonical_nodes: u64,
        (own_node, nodes): (usize, usize),
        shards: usize,
    ) -> Self {
        // A rank reads the canonical nodes that equal its place, modulo this.
        let period = gcd(gcd(world.size(), readers), canonical_nodes);
        let reads = |node| {
            let ranks = ranks_on(world.size(), node, nodes);
            BTreeSet::from_iter(ranks.map(|rank| World { rank, ..world }.place() % period))
        };
        let own = reads(own_node);
        let alike = Vec::from_iter((0..nodes).filter(|&node| reads(node) == own));
        let owner =
            |shard| if alike.len() > 1 { alike[shard % alike.len()] as u32 } else { NOBODY };
        Self((0..shards).map(owner).collect())
    }
}

/// Those of so many ranks that are on one of so many nodes. Replicas make them overlap.
fn ranks_on(ranks: u64, node: usize, nodes: usize) -> Range<u64> {
    let [node, nodes] = [node as u64, nodes as u64];
    node * ranks / nodes..((node + 1) * ranks).div_ceil(nodes)
}

impl Plan {
    /// The order's ranks that are on one of so many nodes.
    pub(crate) fn ranks_on(&self, node: usize, nodes: usize) -> Range<u64> {
        ranks_on(self.layout.nodes * self.layout.ranks_per_node, node, nodes)
    }

    /// The owners among so many nodes, of at least the shards that `own_node` needs.
    ///
    /// A shard's number is its hash. That spreads shards more evenly than a random one would, and
    /// keeps an owner from epoch to epoch.
    pub(crate) fn owners(&self, own_node: usize, nodes: usize, shards: usize) -> Owners {
        if let Some(mixed) = &self.mixed {
            let ranks_per_node = self.layout.ranks_per_node;
            let world = World { nodes: self.layout.nodes, ranks_per_node, rank: 0 };
            return Owners::of_mixture(
                world,
                world.size(),
                mixed.order.nodes,
                (own_node, nodes),
                shards,
            );
        }
        let mut owners = vec![NOBODY; shards];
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

    use crate::order::{EpochStart, Job, Mix, OrderSettings, ShuffleAlgo, Weight, World};

    const SHARDS: usize = 64;

    /// How many shards each of eight nodes owns, once each is seen to need its own.
    fn loads(change: impl Fn(&mut OrderSettings)) -> [usize; 8] {
        let mut settings = OrderSettings { shuffle: true, batch_size: 2, ..Default::default() };
        change(&mut settings);
        let mix = Arc::new(Mix::new(&[(vec![64; SHARDS], Weight::Natural)], None, 0).unwrap());
        let job = Job::new(mix, settings, World::new(0, 16, 2).unwrap()).unwrap();
        let plan = job.plan(&EpochStart::of_epoch(0)).unwrap();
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
    fn a_mixtures_shards_are_divided_among_nodes_that_read_the_same() {
        let owners = |lanes, canonical_nodes| {
            let world = World::new(0, 8, 2).unwrap();
            let owners = super::Owners::of_mixture(world, lanes, canonical_nodes, (1, 4), 4);
            Vec::from_iter((0..4).filter_map(|shard| owners.of(shard)))
        };
        assert_eq!(owners(8, 1), [0, 1, 2, 3]);
        assert_eq!(owners(8, 2), [1, 3, 1, 3]);
        assert_eq!(owners(2, 4), [1, 3, 1, 3]);
        assert!(owners(8, 4).is_empty());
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
