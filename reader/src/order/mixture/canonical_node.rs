//! One canonical node's way through a course: it has every `nodes`th position, and counts how often
//! each stream has come at those.

use super::history::MixtureHistory;
use super::part::first_where;
use super::sampler::{Sectors, StreamSampler};
use crate::error::invalid;
use crate::{Error, Result};

/// Counting a sector's hits takes about as long as walking so many positions.
const WALK_PER_SECTOR: u64 = 48;

#[derive(Clone)]
pub(super) struct CanonicalNode {
    number: u64,
    nodes: u64,
    sampler: StreamSampler,
    /// Its positions so far.
    turn: u64,
    point: u64,
    /// How many of them fell to each member.
    pub counts: Vec<u64>,
    sectors: Sectors,
    /// The turn before which `sectors` hold.
    until: u64,
}

/// No stream that has a weight at this position may give any more.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Exhausted(pub u64);

impl std::fmt::Display for Exhausted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "the mixture ends at position {}, where every stream that has a weight has reached its `max_epochs` or was dropped",
            self.0
        )
    }
}

impl From<Exhausted> for Error {
    fn from(exhausted: Exhausted) -> Self {
        invalid!("{exhausted}")
    }
}

impl CanonicalNode {
    pub fn new(history: &MixtureHistory, sampler: StreamSampler, number: u64, nodes: u64) -> Self {
        Self {
            number,
            nodes,
            sampler,
            turn: 0,
            point: sampler.point_at(number),
            counts: vec![0; history.members.len()],
            sectors: Sectors::default(),
            until: 0,
        }
    }

    /// The course has changed, though not at any position that this has passed.
    pub fn forget_sectors(&mut self) {
        self.until = self.turn;
    }

    /// How many of the numbers below `end` are this node's.
    pub fn own_among(&self, end: u64) -> u64 {
        end.saturating_sub(self.number).div_ceil(self.nodes)
    }

    /// The member that comes at one of this node's turns, and how often it has come before.
    #[inline]
    pub fn pick(&mut self, history: &MixtureHistory, turn: u64) -> Result<(usize, u64), Exhausted> {
        if turn != self.turn {
            self.move_to(history, turn)?;
        }
        if self.turn == self.until {
            self.find_sectors(history)?;
        }
        let member = self.step();
        Ok((member, self.counts[member] - 1))
    }

    #[inline]
    fn step(&mut self) -> usize {
        let member = self.sectors.stream_at(self.point);
        self.counts[member] += 1;
        self.point = self.sampler.next(self.point);
        self.turn += 1;
        member
    }

    /// Counts all turns before this one.
    pub fn move_to(&mut self, history: &MixtureHistory, turn: u64) -> Result<(), Exhausted> {
        if turn < self.turn {
            *self = Self::new(history, self.sampler, self.number, self.nodes);
        }
        while self.turn < turn {
            if self.turn == self.until {
                self.find_sectors(history)?;
            }
            let turns = turn.min(self.until) - self.turn;
            if turns < WALK_PER_SECTOR * self.counts.len() as u64 {
                (0..turns).for_each(|_| _ = self.step());
            } else {
                self.jump(turns);
            }
        }
        Ok(())
    }

    fn jump(&mut self, turns: u64) {
        let mut from_start = self.sampler.tally(self.point, turns, 0);
        for (count, (start, end)) in self.counts.iter_mut().zip(self.sectors.bounds()) {
            if start < end {
                let from_end = self.sampler.tally(self.point, turns, end);
                *count += std::mem::replace(&mut from_start, from_end) - from_end;
            }
        }
        self.turn += turns;
        self.point = self.sampler.point_at(self.turn * self.nodes + self.number);
    }

    #[cold]
    fn find_sectors(&mut self, history: &MixtureHistory) -> Result<(), Exhausted> {
        let position = self.turn * self.nodes + self.number;
        let mut piece = history.piece_at(position);
        let left =
            Vec::from_iter(history.members.iter().zip(&self.counts).map(|(member, &count)| {
                member.quota_at(position).map(|quota| self.own_among(quota).saturating_sub(count))
            }));
        for (share, _) in piece.shares.iter_mut().zip(&left).filter(|(_, left)| **left == Some(0)) {
            *share = 0;
        }
        self.sectors = Sectors::of(&piece.shares).ok_or(Exhausted(position))?;
        let mut turns = self.own_among(piece.end).saturating_sub(self.turn).max(1);
        // The sectors change as soon as one member has had its last draw.
        for ((start, end), left) in self.sectors.bounds().zip(left) {
            let Some(left) = left.filter(|&left| start < end && left < turns) else { continue };
            let is_used_up = |turns: usize| {
                let tally = |bound| self.sampler.tally(self.point, turns as u64, bound);
                tally(start) - tally(end) >= left
            };
            if is_used_up(turns as usize) {
                turns = first_where(left as usize..turns as usize, is_used_up) as u64;
            }
        }
        self.until = self.turn + turns;
        Ok(())
    }
}

/// Each canonical node, having counted all positions before this one.
pub(super) fn all_at(
    history: &MixtureHistory,
    nodes: u64,
    position: u64,
) -> impl Iterator<Item = Result<CanonicalNode, Exhausted>> {
    let sampler = StreamSampler::dealing_to(nodes);
    (0..nodes).map(move |number| {
        let mut node = CanonicalNode::new(history, sampler, number, nodes);
        node.move_to(history, node.own_among(position)).map(|()| node)
    })
}
