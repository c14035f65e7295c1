//! Counts how often each stream has been picked, which tells each stream's next draw.
//!
//! A counter takes one *turn* for each pick. With `random` batching, each canonical node has a
//! counter, whose turns are every `nodes`th position. With `per_stream` there is just one, whose
//! turns are the steps, and each turn draws a whole global batch.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use super::history::MixtureHistory;
use super::node_partition::first_where;
use super::sampler::{CumulativeShares, StreamSampler};
use crate::error::invalid;
use crate::{Error, Result};

/// Counting one stream's picks by arithmetic takes about as long as walking so many turns.
const WALK_PER_STREAM: u64 = 48;

/// Enough for the starts and ends of two epochs.
const SAVED_PER_COUNTER: usize = 4;

#[derive(Clone)]
pub(super) struct DrawCounter {
    /// It has the draws `number`, `number + counters`, ... of each stream.
    number: u64,
    counters: u64,
    sampler: StreamSampler,
    /// Its turns so far.
    turn: u64,
    point: u64,
    /// Its draws from each member in those.
    pub counts: Vec<u64>,
    shares: CumulativeShares,
    draws_per_turn: u64,
    /// The turn before which `shares` and `draws_per_turn` hold.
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

impl DrawCounter {
    /// The sampler is [interleaved](StreamSampler::interleaved) among the counters.
    pub fn new(history: &MixtureHistory, sampler: StreamSampler, number: u64) -> Self {
        Self {
            number,
            counters: sampler.ways(),
            sampler,
            turn: 0,
            point: sampler.point_at(number),
            counts: vec![0; history.members.len()],
            shares: CumulativeShares::default(),
            draws_per_turn: 1,
            until: 0,
        }
    }

    /// The history has changed, though not at any position that this has passed.
    pub fn forget_shares(&mut self) {
        self.until = self.turn;
    }

    /// How many of its turns begin before a position.
    pub fn turns_before(&self, history: &MixtureHistory, position: u64) -> u64 {
        match &history.per_stream {
            Some(sizes) => sizes.steps_before(position),
            None => self.own_among(position),
        }
    }

    /// The first position of one of its turns.
    pub fn position_of(&self, history: &MixtureHistory, turn: u64) -> u64 {
        match &history.per_stream {
            Some(sizes) => sizes.positions_of(turn).start,
            None => turn * self.counters + self.number,
        }
    }

    /// How many of the numbers below `end` are this counter's.
    fn own_among(&self, end: u64) -> u64 {
        end.saturating_sub(self.number).div_ceil(self.counters)
    }

    pub fn next_draw(&self, member: usize) -> u64 {
        self.counts[member] * self.counters + self.number
    }

    /// The member that comes at one of its turns, and its draws from that member before.
    #[inline]
    pub fn pick(&mut self, history: &MixtureHistory, turn: u64) -> Result<(usize, u64), Exhausted> {
        if turn != self.turn {
            self.move_to(history, turn)?;
        }
        if self.turn == self.until {
            self.find_shares(history)?;
        }
        let member = self.take_turn();
        Ok((member, self.counts[member] - self.draws_per_turn))
    }

    #[inline]
    fn take_turn(&mut self) -> usize {
        let member = self.shares.stream_at(self.point);
        self.counts[member] += self.draws_per_turn;
        self.point = self.sampler.next(self.point);
        self.turn += 1;
        member
    }

    /// Counts all turns that begin before a position.
    pub fn move_to_position(
        &mut self,
        history: &MixtureHistory,
        position: u64,
    ) -> Result<(), Exhausted> {
        self.move_to(history, self.turns_before(history, position))
    }

    /// Counts all turns before this one.
    pub fn move_to(&mut self, history: &MixtureHistory, turn: u64) -> Result<(), Exhausted> {
        if turn < self.turn {
            *self = Self::new(history, self.sampler, self.number);
        }
        if self.turn > 0 || history.changes.is_empty() {
            return self.count_until(history, turn);
        }
        history.saved_counts.restore(self, history, turn);
        self.count_until(history, turn)?;
        history.saved_counts.save(self, history);
        Ok(())
    }

    fn count_until(&mut self, history: &MixtureHistory, turn: u64) -> Result<(), Exhausted> {
        while self.turn < turn {
            if self.turn == self.until {
                self.find_shares(history)?;
            }
            let turns = turn.min(self.until) - self.turn;
            if turns < WALK_PER_STREAM * self.counts.len() as u64 {
                (0..turns).for_each(|_| _ = self.take_turn());
            } else {
                self.jump(turns);
            }
        }
        Ok(())
    }

    fn jump(&mut self, turns: u64) {
        let mut from_start = self.sampler.count_above(self.point, turns, 0);
        for (count, (start, end)) in self.counts.iter_mut().zip(self.shares.intervals()) {
            if start < end {
                let from_end = self.sampler.count_above(self.point, turns, end);
                let picks = std::mem::replace(&mut from_start, from_end) - from_end;
                *count += picks * self.draws_per_turn;
            }
        }
        self.turn += turns;
        self.point = self.sampler.point_at(self.turn * self.counters + self.number);
    }

    #[cold]
    fn find_shares(&mut self, history: &MixtureHistory) -> Result<(), Exhausted> {
        let position = self.position_of(history, self.turn);
        let mut segment = history.segment_at(position);
        self.draws_per_turn = history.positions_per_pick(position);
        let turns_left =
            Vec::from_iter(history.members.iter().zip(&self.counts).map(|(member, &count)| {
                let quota = self.own_among(member.quota_at(position)?);
                Some(quota.saturating_sub(count) / self.draws_per_turn)
            }));
        for (share, left) in segment.shares.iter_mut().zip(&turns_left) {
            if *left == Some(0) {
                *share = 0;
            }
        }
        self.shares = CumulativeShares::of(&segment.shares).ok_or(Exhausted(position))?;
        let mut turns = self.turns_before(history, segment.end).saturating_sub(self.turn).max(1);
        // The shares change as soon as one member has had its last turn.
        for ((start, end), left) in self.shares.intervals().zip(turns_left) {
            let Some(left) = left.filter(|&left| start < end && left < turns) else { continue };
            let is_used_up = |turns: usize| {
                let above = |bound| self.sampler.count_above(self.point, turns as u64, bound);
                above(start) - above(end) >= left
            };
            if is_used_up(turns as usize) {
                turns = first_where(left as usize..turns as usize, is_used_up) as u64;
            }
        }
        self.until = self.turn + turns;
        Ok(())
    }
}

impl MixtureHistory {
    /// The sampler of a run with so many canonical nodes, which has one way for each counter.
    pub(super) fn sampler(&self, nodes: u64) -> StreamSampler {
        StreamSampler::interleaved(if self.per_stream.is_some() { 1 } else { nodes })
    }

    /// Each counter of a run with so many canonical nodes, having counted up to a position.
    pub(super) fn counters_at(
        &self,
        nodes: u64,
        position: u64,
    ) -> impl Iterator<Item = Result<DrawCounter, Exhausted>> {
        let sampler = self.sampler(nodes);
        (0..sampler.ways()).map(move |number| {
            let mut counter = DrawCounter::new(self, sampler, number);
            counter.move_to_position(self, position).map(|()| counter)
        })
    }

    /// A member's furthest draw before a position, if it has had any.
    pub(super) fn latest_draw(
        &self,
        member: usize,
        nodes: u64,
        position: u64,
    ) -> Result<Option<u64>> {
        self.counters_at(nodes, position).try_fold(None, |latest, counter| {
            let counter = counter?;
            Ok(latest.max(counter.next_draw(member).checked_sub(counter.counters)))
        })
    }
}

/// Counters from earlier epochs, so that a new epoch needn't go through all changes again.
///
/// It only saves work. Nobody waits for its lock, which a fork may have copied while it was held.
#[derive(Clone, Default)]
pub(super) struct SavedCounts(Arc<Mutex<ByCounter>>);

/// By the counter's number and the number of counters. The one used last comes first.
type ByCounter = HashMap<(u64, u64), VecDeque<Saved>>;

struct Saved {
    counter: DrawCounter,
    /// Of the history before the counter's turn.
    digest: u128,
}

impl SavedCounts {
    /// Moves a counter on to the furthest saved one that holds in this history, up to a turn.
    fn restore(&self, counter: &mut DrawCounter, history: &MixtureHistory, turn: u64) {
        let Ok(mut all) = self.0.try_lock() else { return };
        let saved = all.entry((counter.number, counter.counters)).or_default();
        let usable = (0..saved.len()).filter(|&index| {
            let Saved { counter, digest } = &saved[index];
            counter.turn <= turn && *digest == digest_before(counter, history)
        });
        let furthest = usable.max_by_key(|&index| saved[index].counter.turn);
        if let Some(found) = furthest.and_then(|index| saved.remove(index)) {
            counter.clone_from(&found.counter);
            counter.forget_shares();
            saved.push_front(found);
        }
    }

    fn save(&self, counter: &DrawCounter, history: &MixtureHistory) {
        let digest = digest_before(counter, history);
        let Ok(mut all) = self.0.try_lock() else { return };
        let saved = all.entry((counter.number, counter.counters)).or_default();
        saved.retain(|old| old.counter.turn != counter.turn);
        saved.push_front(Saved { counter: counter.clone(), digest });
        saved.truncate(SAVED_PER_COUNTER);
    }
}

fn digest_before(counter: &DrawCounter, history: &MixtureHistory) -> u128 {
    history.digest_before(counter.position_of(history, counter.turn))
}

/// They are no part of what a history says.
impl PartialEq for SavedCounts {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for SavedCounts {}

impl std::fmt::Debug for SavedCounts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SavedCounts")
    }
}
