//! A course over a data set: the sample at each position.

use std::ops::Range;
use std::sync::Arc;

use super::canonical_node::{self, CanonicalNode, Exhausted};
use super::history::{Change, MixtureHistory, phase_at};
use super::part::first_where;
use super::permutation::derive;
use super::sampler::{POINTS, StreamSampler};
use super::stream::{Drawn, StreamCursor, StreamOrder};
use crate::Result;
use crate::error::invalid;
use crate::order::inventory::{Inventory, SampleRef};
use crate::order::lanes::UNREACHED;

/// The fewest and the most shards of one stream that a canonical node mixes at a time.
const OPEN_SHARDS: [u64; 2] = [2, 4096];

pub(crate) struct MixtureOrder {
    pub(super) inventory: Arc<Inventory>,
    pub(super) history: Arc<MixtureHistory>,
    /// The canonical nodes.
    pub nodes: u64,
    pub(super) sampler: StreamSampler,
    seed: u64,
    /// One for each member that hasn't been dropped.
    pub(super) streams: Vec<Option<Arc<StreamOrder>>>,
}

impl MixtureOrder {
    pub(super) fn new(
        inventory: Arc<Inventory>,
        history: Arc<MixtureHistory>,
        nodes: u64,
        seed: u64,
    ) -> Self {
        let sampler = StreamSampler::dealing_to(nodes);
        Self { inventory, history, nodes, sampler, seed, streams: Vec::new() }.with_streams()
    }

    /// The same with these changes of weights too, unless it has them all.
    pub fn with_changes(&self, changes: Vec<Change>) -> Option<Self> {
        let mut history = MixtureHistory::clone(&self.history);
        history.add_changes(changes);
        (history.changes != self.history.changes).then(|| {
            let inventory = self.inventory.clone();
            let streams = self.streams.clone();
            Self { inventory, history: history.into(), streams, ..*self }.with_streams()
        })
    }

    /// Sets up each stream's order, unless it has the right one.
    fn with_streams(mut self) -> Self {
        let history = &self.history;
        self.streams.resize(history.members.len(), None);
        for (slot, (member, share)) in history.members.iter().zip(first_shares(history)).enumerate()
        {
            let first = &member.extents[0];
            let open = history.block.map_or(1, |block| {
                let own_block = u128::from(block) * u128::from(share) / u128::from(POINTS);
                let shards =
                    own_block * u128::from(first.shards) / u128::from(first.samples.max(1));
                (shards + 1).clamp(OPEN_SHARDS[0].into(), OPEN_SHARDS[1].into()) as usize
            });
            if self.streams[slot].as_ref().is_none_or(|stream| stream.open != open) {
                let key = history.block.map(|_| derive(self.seed, slot as u64));
                self.streams[slot] =
                    StreamOrder::new(&self.inventory, member, self.nodes, open, key).map(Arc::new);
            }
        }
        self
    }

    /// Whether a member's cursors in another blend hold in this one.
    pub fn has_order_of(&self, other: &Self, member: usize) -> bool {
        let order_in = |order: &Self| order.streams[member].as_ref().map(Arc::as_ptr);
        order_in(self) == order_in(other)
    }

    pub fn members(&self) -> usize {
        self.streams.len()
    }

    /// The members' shares at a position, whatever their caps.
    pub fn shares_at(&self, position: u64) -> Vec<u64> {
        self.history.piece_at(position).shares
    }

    pub fn samples_of(&self, member: usize) -> u64 {
        self.history.members[member].latest_extent().samples
    }

    /// The most draws that a member may have given, as of a position.
    pub fn quota_at(&self, member: usize, position: u64) -> Option<u64> {
        self.history.members[member].quota_at(position)
    }

    /// The sample of a canonical node's `turn`th draw from a member.
    #[inline]
    pub fn draw(
        &self,
        member: usize,
        node: u64,
        turn: u64,
        cursor: &mut StreamCursor,
    ) -> Result<Drawn> {
        match &self.streams[member] {
            Some(stream) => Ok(stream.draw(node, turn, cursor)),
            None => Err(invalid!(
                "that sample was of a stream that has been dropped since: open the data set with it"
            )),
        }
    }

    /// Each member's draws before a position.
    pub(super) fn draws_before(&self, position: u64) -> Result<Vec<u64>> {
        let mut draws = vec![0; self.members()];
        for node in canonical_node::all_at(&self.history, self.nodes, position) {
            draws.iter_mut().zip(node?.counts).for_each(|(all, own)| *all += own);
        }
        Ok(draws)
    }

    /// The samples that each of the data set's streams has given before a position, and how many
    /// epochs those are.
    pub fn given_before(&self, position: u64) -> Result<Vec<(u64, f64)>> {
        let mut given = vec![(0, 0.0); self.inventory.streams.len()];
        for (member, draws) in self.history.members.iter().zip(self.draws_before(position)?) {
            if let Some(stream) = member.stream {
                given[stream] = (draws, member.epochs_in(draws));
            }
        }
        Ok(given)
    }

    /// Each of the data set's streams, with the epochs in so many draws of its member.
    pub fn epochs_in(
        &self,
        draws: impl Iterator<Item = u64>,
    ) -> impl Iterator<Item = (usize, f64)> {
        let members = self.history.members.iter().zip(draws);
        members.filter_map(|(member, draws)| Some((member.stream?, member.epochs_in(draws))))
    }

    /// Those of some positions that have this sample.
    pub fn positions_of(&self, sample: SampleRef, positions: Range<u64>) -> Result<Vec<u64>> {
        let stream = Some(self.inventory.stream_of(sample));
        let member = self.history.members.iter().position(|member| member.stream == stream);
        let Some((member, Some(order))) = member.map(|member| (member, &self.streams[member]))
        else {
            return Ok(Vec::new());
        };
        let mut found = Vec::new();
        for (number, node) in
            (0..).zip(canonical_node::all_at(&self.history, self.nodes, positions.start))
        {
            let node = node?;
            let turns =
                node.own_among(positions.start) as usize..node.own_among(positions.end) as usize;
            let count_at = |turn: usize| {
                let mut later = node.clone();
                later.move_to(&self.history, turn as u64).map(|()| later.counts[member])
            };
            let own_draws = node.counts[member]..count_at(turns.end)?;
            let mut cursor = StreamCursor::default();
            for (span, reach) in
                order.reaches(number, own_draws.start * self.nodes..own_draws.end * self.nodes)
            {
                if !(span.first.0..span.first.0 + span.len).contains(&sample.0) {
                    continue;
                }
                let mut candidates = node.own_among(reach.start)..node.own_among(reach.end);
                let draw =
                    candidates.find(|&draw| order.draw(number, draw, &mut cursor).sample == sample);
                if let Some(draw) = draw.filter(|draw| own_draws.contains(draw)) {
                    let has_come = |turn| count_at(turn + 1).is_ok_and(|count| count > draw);
                    found.push(first_where(turns.clone(), has_come) as u64 * self.nodes + number);
                }
            }
        }
        found.sort_unstable();
        Ok(found)
    }
}

/// Each member's share where it first has one. On a ramp, that is the larger of its two ends.
///
/// No later weight can change it, so neither can one change a stream's order.
fn first_shares(history: &MixtureHistory) -> Vec<u64> {
    let mut firsts = vec![0; history.members.len()];
    let mut position = 0;
    while position < UNREACHED && firsts.contains(&0) {
        let piece = history.piece_at(position);
        let phase = &history.phases[phase_at(&history.phases, position).unwrap_or(0)];
        let ramp = phase.ramp.as_ref().filter(|_| history.change_at(position).is_none());
        for (slot, first) in firsts.iter_mut().enumerate() {
            if *first == 0 && piece.shares[slot] > 0 {
                *first = ramp.map_or(piece.shares[slot], |ramp| {
                    phase.shares[slot].max(ramp.last_shares[slot])
                });
            }
        }
        position = piece.end;
    }
    firsts
}

/// One reader's way through a blend. It is fastest with rising positions.
pub(crate) struct MixtureWalk {
    order: Arc<MixtureOrder>,
    /// One for each canonical node, once it is read from.
    hands: Vec<Option<Box<Hand>>>,
    /// The numbers of those that are.
    used: Vec<usize>,
}

struct Hand {
    node: CanonicalNode,
    /// As of the latest [`MixtureWalk::mark`].
    marked: CanonicalNode,
    cursors: Vec<StreamCursor>,
}

impl MixtureWalk {
    pub fn new(order: Arc<MixtureOrder>) -> Self {
        Self { hands: (0..order.nodes).map(|_| None).collect(), used: Vec::new(), order }
    }

    pub fn order(&self) -> &Arc<MixtureOrder> {
        &self.order
    }

    #[inline]
    pub fn sample_at(&mut self, position: u64) -> Result<Drawn> {
        let order = &*self.order;
        let number = position % order.nodes;
        let hand = self.hands[number as usize].get_or_insert_with(|| {
            self.used.push(number as usize);
            let node = CanonicalNode::new(&order.history, order.sampler, number, order.nodes);
            let cursors = (0..order.members()).map(|_| StreamCursor::default()).collect();
            Box::new(Hand { marked: node.clone(), node, cursors })
        });
        let (member, turn) = hand.node.pick(&order.history, position / order.nodes)?;
        order.draw(member, number, turn, &mut hand.cursors[member])
    }

    /// Says that no change of weights will come for the positions so far.
    pub fn mark(&mut self) {
        for &number in &self.used {
            if let Some(hand) = &mut self.hands[number] {
                hand.marked.clone_from(&hand.node);
            }
        }
    }

    /// Goes back to the latest mark, and on from there with changed weights.
    pub fn follow(&mut self, changed: Arc<MixtureOrder>) {
        for hand in self.hands.iter_mut().flatten() {
            hand.node.clone_from(&hand.marked);
            hand.node.forget_sectors();
            for (member, cursor) in hand.cursors.iter_mut().enumerate() {
                if !changed.has_order_of(&self.order, member) {
                    *cursor = StreamCursor::default();
                }
            }
        }
        self.order = changed;
    }

    /// For each member, the draws that the slowest and the fastest of some canonical nodes are at,
    /// at a position that isn't before the latest mark.
    pub fn draws_at(&self, nodes: &[u64], position: u64) -> Result<Vec<Range<u64>>, Exhausted> {
        let order = &*self.order;
        let mut slowest = vec![u64::MAX; order.members()];
        let mut fastest = vec![0; order.members()];
        for &number in nodes {
            let mut node = match &self.hands[number as usize] {
                Some(hand) => hand.marked.clone(),
                None => CanonicalNode::new(&order.history, order.sampler, number, order.nodes),
            };
            node.forget_sectors();
            node.move_to(&order.history, node.own_among(position))?;
            for (member, count) in node.counts.into_iter().enumerate() {
                slowest[member] = slowest[member].min(count * order.nodes);
                fastest[member] = fastest[member].max((count + 1) * order.nodes);
            }
        }
        Ok(slowest.into_iter().zip(fastest).map(|(slowest, fastest)| slowest..fastest).collect())
    }
}
