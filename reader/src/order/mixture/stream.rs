//! One stream's endless sequence of samples.
//!
//! Draw `k` belongs to canonical node `k % nodes`. The stream's shards are put in one order for the
//! whole run, and each epoch cuts that into a partition for each node. So a node keeps its shards.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use super::history::{Member, StreamEpoch};
use super::node_partition::{NodePartition, Span, Window};
use super::permutation::{Permutation, derive};
use crate::order::intervals::{interval_of, running_totals};
use crate::order::inventory::{Inventory, SampleRef};

pub(super) struct StreamOrder {
    inventory: Arc<Inventory>,
    member: Member,
    first_shard: usize,
    nodes: u64,
    /// The spans that a node has open at a time.
    pub open: usize,
    key: Option<u64>,
    /// One for each of the member's extents.
    lineups: Vec<OnceLock<Lineup>>,
    /// Those that some cursor is in, by epoch and node.
    partitions: Mutex<HashMap<(u64, u64), Weak<NodePartition>>>,
}

/// A stream's shards in the run's order, and the samples before each.
struct Lineup {
    shards: Vec<u32>,
    starts: Vec<u64>,
}

/// Where one canonical node last drew from one stream.
#[derive(Default)]
pub(crate) struct StreamCursor {
    partition: Option<PlacedPartition>,
    window: Window,
}

struct PlacedPartition {
    partition: Arc<NodePartition>,
    /// The node's own draws that it serves.
    turns: Range<u64>,
    epoch: u64,
}

/// A draw's sample.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Drawn {
    pub sample: SampleRef,
    /// How far the stream has come with it.
    pub epochs: f32,
}

impl StreamOrder {
    /// `None` for a stream that was dropped. Without a key, nothing is shuffled.
    pub fn new(
        inventory: &Arc<Inventory>,
        member: &Member,
        nodes: u64,
        open: usize,
        key: Option<u64>,
    ) -> Option<Self> {
        Some(Self {
            inventory: inventory.clone(),
            first_shard: inventory.streams[member.stream?].start,
            lineups: member.extents.iter().map(|_| OnceLock::new()).collect(),
            member: member.clone(),
            partitions: Mutex::default(),
            nodes,
            open,
            key,
        })
    }

    /// The sample of a node's `turn`th draw. A cursor serves one node.
    #[inline]
    pub fn draw(&self, node: u64, turn: u64, cursor: &mut StreamCursor) -> Drawn {
        let placed = match &mut cursor.partition {
            Some(placed) if placed.turns.contains(&turn) => placed,
            other => {
                cursor.window = Window::default();
                other.insert(self.partition_at(node, turn))
            }
        };
        let place = turn - placed.turns.start;
        if !cursor.window.places.contains(&place) {
            cursor.window = placed.partition.window_at(place);
        }
        let done = (place + 1) as f32 / (placed.turns.end - placed.turns.start) as f32;
        Drawn { sample: cursor.window.get(place), epochs: placed.epoch as f32 + done }
    }

    /// The spans that some draws of one node are from, each with the draws that it may serve.
    pub fn reaches(
        &self,
        node: u64,
        draws: Range<u64>,
    ) -> impl Iterator<Item = (Span, Range<u64>)> {
        let turns = self.turns_among(node, draws.start)..self.turns_among(node, draws.end);
        let mut next = turns.start;
        let partitions = std::iter::from_fn(move || {
            let placed = (next < turns.end).then(|| self.partition_at(node, next))?;
            let first = placed.turns.start;
            let places = std::mem::replace(&mut next, placed.turns.end) - first..turns.end - first;
            let draw_at = |place| (first + place) * self.nodes + node;
            let reaches = placed.partition.reaches(places);
            Some(Vec::from_iter(
                reaches
                    .map(|(span, reach)| (span, draw_at(reach.start)..draw_at(reach.end - 1) + 1)),
            ))
        });
        partitions.flatten()
    }

    /// Those of some draws that are one node's, and give this sample.
    pub fn draws_of(
        &self,
        sample: SampleRef,
        node: u64,
        draws: Range<u64>,
    ) -> impl Iterator<Item = u64> {
        let mut cursor = StreamCursor::default();
        self.reaches(node, draws.clone())
            .filter(move |(span, _)| (span.first.0..span.first.0 + span.len).contains(&sample.0))
            .filter_map(move |(_, reach)| {
                (self.turns_among(node, reach.start)..self.turns_among(node, reach.end))
                    .find(|&turn| self.draw(node, turn, &mut cursor).sample == sample)
            })
            .map(move |turn| turn * self.nodes + node)
            .filter(move |draw| draws.contains(draw))
    }

    /// How many of the stream's first `draws` are a node's.
    fn turns_among(&self, node: u64, draws: u64) -> u64 {
        draws.saturating_sub(node).div_ceil(self.nodes)
    }

    fn partition_at(&self, node: u64, turn: u64) -> PlacedPartition {
        let epoch = self.member.epoch_of(turn * self.nodes + node);
        let turns =
            self.turns_among(node, epoch.draws.start)..self.turns_among(node, epoch.draws.end);
        let mut partitions = self.partitions.lock().unwrap_or_else(PoisonError::into_inner);
        let known = partitions.get(&(epoch.number, node)).and_then(Weak::upgrade);
        let partition = known.unwrap_or_else(|| {
            let partition = Arc::new(self.cut_partition(&epoch, node, turns.end - turns.start));
            if partitions.len() as u64 > 4 * self.nodes {
                partitions.retain(|_, partition| partition.strong_count() > 0);
            }
            partitions.insert((epoch.number, node), Arc::downgrade(&partition));
            partition
        });
        PlacedPartition { partition, turns, epoch: epoch.number }
    }

    fn cut_partition(&self, epoch: &StreamEpoch, node: u64, len: u64) -> NodePartition {
        let of_earlier_nodes =
            |draws: u64| draws / self.nodes * node + (draws % self.nodes).min(node);
        let start = of_earlier_nodes(epoch.draws.end) - of_earlier_nodes(epoch.draws.start);
        let end = start + len;
        let Lineup { shards, starts } = self.lineup(epoch.extent);
        let spans = (interval_of(starts, start)..=interval_of(starts, end - 1)).map(|at| {
            let first = starts[at].max(start);
            let len = starts[at + 1].min(end) - first;
            Span { first: SampleRef::new(shards[at], (first - starts[at]) as u32), len }
        });
        let spans = Vec::from_iter(spans.filter(|span| span.len > 0));
        let key = self.key.map(|key| derive(derive(key, epoch.number + 1), node));
        NodePartition::new(&spans, self.open, key)
    }

    fn lineup(&self, extent: usize) -> &Lineup {
        self.lineups[extent].get_or_init(|| {
            let count = self.member.extents[extent].shards;
            let order = Permutation::new(count, self.key.map(|key| derive(key, 0)));
            let shards = Vec::from_iter(
                (0..count).map(|at| (self.first_shard as u64 + order.get(at)) as u32),
            );
            let sizes =
                shards.iter().map(|&shard| self.inventory.shard_sizes[shard as usize].into());
            Lineup { starts: running_totals(sizes), shards }
        })
    }
}
