//! A mixture's history over a data set: the sample at each position.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::changes::{Changes, Weighted};
use super::counter::DrawCounter;
use super::history::MixtureHistory;
use super::node_partition::first_where;
use super::per_stream::congruent;
use super::permutation::derive;
use super::sampler::{POINTS, StreamSampler};
use super::stream::{Drawn, StreamCursor, StreamOrder};
use crate::Result;
use crate::error::invalid;
use crate::order::inventory::{Inventory, SampleRef};

/// The fewest and the most shards of one stream that a canonical node mixes at a time.
const OPEN_SHARDS: [u64; 2] = [2, 4096];

pub(crate) struct MixtureOrder {
    pub(super) inventory: Arc<Inventory>,
    pub(super) history: Arc<MixtureHistory>,
    /// The canonical nodes.
    pub nodes: u64,
    pub(super) sampler: StreamSampler,
    /// The one that picks streams for packed rows, once it is needed.
    pub(super) lane_sampler: OnceLock<StreamSampler>,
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
        let (sampler, lane_sampler) = (history.sampler(nodes), OnceLock::new());
        Self { inventory, history, nodes, sampler, lane_sampler, seed, streams: Vec::new() }
            .with_streams()
    }

    /// The same with these changes of weights too, unless it has them all.
    pub fn with_changes(&self, changes: &Changes) -> Option<Self> {
        let mut history = MixtureHistory::clone(&self.history);
        history.add_changes(changes);
        (history.changes != self.history.changes).then(|| {
            let changed = Self {
                inventory: self.inventory.clone(),
                history: history.into(),
                lane_sampler: self.lane_sampler.clone(),
                streams: self.streams.clone(),
                ..*self
            };
            changed.with_streams()
        })
    }

    /// Sets up each stream's order, unless it has the right one.
    fn with_streams(mut self) -> Self {
        let history = &self.history;
        self.streams.resize(history.members.len(), None);
        for (slot, (member, share)) in history.members.iter().zip(first_shares(history)).enumerate()
        {
            let first = &member.extents[0];
            let open = open_shards(history.block, share, (first.shards, first.samples));
            if self.streams[slot].as_ref().is_none_or(|stream| stream.open != open) {
                let key = history.block.map(|_| derive(self.seed, slot as u64));
                self.streams[slot] =
                    StreamOrder::new(&self.inventory, member, self.nodes, open, key).map(Arc::new);
            }
        }
        self
    }

    /// Whether a member's cursors in another order hold in this one.
    pub fn has_order_of(&self, other: &Self, member: usize) -> bool {
        let order_in = |order: &Self| order.streams[member].as_ref().map(Arc::as_ptr);
        order_in(self) == order_in(other)
    }

    /// Whether the data set no longer has a member's stream.
    pub fn is_dropped(&self, member: usize) -> bool {
        self.streams.get(member).is_none_or(Option::is_none)
    }

    /// Which of a member's own epochs has one of its draws.
    pub fn epoch_of_draw(&self, member: usize, draw: u64) -> u64 {
        self.history.members[member].epoch_of(draw).number
    }

    pub fn members(&self) -> usize {
        self.streams.len()
    }

    /// Refuses to read these positions as one global batch, if they aren't one in this run.
    pub fn check_step(&self, positions: Range<u64>) -> Result<()> {
        self.history.check_step(positions)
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
        for counter in self.history.counters_at(self.nodes, position) {
            draws.iter_mut().zip(counter?.counts).for_each(|(all, own)| *all += own);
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
        let history = &*self.history;
        let mut found = Vec::new();
        for node in 0..self.nodes {
            let mut counter = DrawCounter::new(history, self.sampler, node % self.sampler.ways());
            counter.move_to_position(history, positions.start)?;
            let [first_turn, end_turn] = [positions.start, positions.end]
                .map(|position| counter.turns_before(history, position) as usize);
            let next_draw_at = |turn: usize| {
                let mut later = counter.clone();
                later.move_to(history, turn as u64).map(|()| later.next_draw(member))
            };
            let draws = counter.next_draw(member)..next_draw_at(end_turn)?;
            for draw in order.draws_of(sample, node, draws) {
                let has_come = |turn| next_draw_at(turn + 1).is_ok_and(|next| next > draw);
                let turn = first_where(first_turn..end_turn, has_come);
                let first = counter.position_of(history, turn as u64);
                found.push(congruent(draw, first, history.positions_per_pick(first)));
            }
        }
        found.sort_unstable();
        Ok(found)
    }
}

/// The shards that a canonical node mixes at a time, of a stream with this share and size.
pub(super) fn open_shards(block: Option<u64>, share: u64, (shards, samples): (u64, u64)) -> usize {
    block.map_or(1, |block| {
        let own_block = u128::from(block) * u128::from(share) / u128::from(POINTS);
        let in_block = own_block * u128::from(shards) / u128::from(samples.max(1));
        (in_block + 1).clamp(OPEN_SHARDS[0].into(), OPEN_SHARDS[1].into()) as usize
    })
}

/// Each member's share where it first has one. On a ramp, that is the larger of its two ends.
///
/// No later weight can change it, so neither can one change a stream's order.
fn first_shares(history: &MixtureHistory) -> Vec<u64> {
    // Each is a position, and the share there.
    let mut firsts = Vec::from_iter((0..history.members.len()).map(|member| {
        let change = history.changes.find(&|weighted| weighted[member] != Weighted::Never)?;
        Some((change.at, change.shares[member]))
    }));
    for (start, phase, segment) in history.scheduled_segments() {
        let is_open = |first: &Option<(u64, u64)>| first.is_none_or(|(at, _)| start < at);
        if !firsts.iter().any(is_open) {
            break;
        }
        for (member, first) in firsts.iter_mut().enumerate() {
            if is_open(first) && segment.shares[member] > 0 {
                let share = phase.ramp.as_ref().map_or(segment.shares[member], |ramp| {
                    phase.shares[member].max(ramp.last_shares[member])
                });
                *first = Some((start, share));
            }
        }
    }
    firsts.into_iter().map(|first| first.map_or(0, |(_, share)| share)).collect()
}
