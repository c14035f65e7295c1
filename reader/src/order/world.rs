//! The cluster's shape, and one's place in it.

use super::settings::check_count;
use crate::Result;
use crate::error::invalid;

/// One rank of a job. Ranks count through the first node, then the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct World {
    pub(crate) nodes: u64,
    pub(crate) ranks_per_node: u64,
    pub(crate) rank: u64,
}

impl World {
    /// A job of one process.
    pub const ALONE: Self = Self { nodes: 1, ranks_per_node: 1, rank: 0 };

    /// Rank `rank` of `size`, where each node has `ranks_per_node`.
    pub fn new(rank: u64, size: u64, ranks_per_node: u64) -> Result<Self> {
        check_count("world_size", size, 24)?;
        check_count("ranks_per_node", ranks_per_node, 24)?;
        if rank >= size {
            return Err(invalid!("there is no rank {rank} in a world of {size}"));
        }
        if !size.is_multiple_of(ranks_per_node) {
            return Err(invalid!(
                "a world of {size} ranks can't have {ranks_per_node} on each node"
            ));
        }
        Ok(Self { nodes: size / ranks_per_node, ranks_per_node, rank })
    }

    /// This rank's number in the whole job.
    pub fn rank(self) -> u64 {
        self.rank
    }

    /// The number of ranks.
    pub fn size(self) -> u64 {
        self.nodes * self.ranks_per_node
    }

    /// The number of nodes.
    pub fn nodes(self) -> u64 {
        self.nodes
    }

    /// The number of ranks on each node.
    pub fn ranks_per_node(self) -> u64 {
        self.ranks_per_node
    }

    /// This rank's turn when the canonical order is dealt out: to each node's first rank, and so on.
    pub(crate) fn place(self) -> u64 {
        self.rank % self.ranks_per_node * self.nodes + self.rank / self.ranks_per_node
    }

    /// The rank that a place in the canonical order is dealt to.
    pub(crate) fn rank_at(self, place: u64) -> u64 {
        place % self.nodes * self.ranks_per_node + place % self.size() / self.nodes
    }

    /// The world in which each `replication` consecutive ranks count as one.
    pub fn replicate(self, replication: u64) -> Result<Self> {
        if replication == 0 {
            return Err(invalid!("Replication factor must be positive"));
        }
        if !self.size().is_multiple_of(replication) {
            return Err(invalid!(
                "World size must be divisible by the replication factor, but they are {} and {replication}",
                self.size()
            ));
        }
        let size = self.size() / replication;
        let fills_nodes = size.is_multiple_of(self.ranks_per_node);
        Self::new(
            self.rank / replication,
            size,
            if fills_nodes { self.ranks_per_node } else { size },
        )
    }
}

/// One of the processes or threads that take a rank's batches in turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Worker {
    pub(crate) index: u64,
    pub(crate) count: u64,
}

impl Worker {
    /// A rank's only reader.
    pub const ONLY: Self = Self { index: 0, count: 1 };

    /// Worker `index` of `count`.
    pub fn new(index: u64, count: u64) -> Result<Self> {
        check_count("num_workers", count, 24)?;
        if index >= count {
            return Err(invalid!("there is no worker {index} among {count}"));
        }
        Ok(Self { index, count })
    }
}
