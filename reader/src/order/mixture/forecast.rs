//! When a reader of a mixture will use each shard.
//!
//! These are estimates, from where each stream is now and the weights to come. No sample's order
//! depends on them.

use std::ops::Range;

use super::order::MixtureOrder;
use crate::order::Use;

/// A stream with more epochs ahead than this is taken to have all its shards in use from then on.
const MOST_EPOCHS: u64 = 16;

/// With `per_stream` batching, about the most by which a stream's steps stray from its share.
const STEPS_ASTRAY: u64 = 2;

/// A reader, and how far to look ahead of it.
pub(crate) struct ShardForecast<'a> {
    pub order: &'a MixtureOrder,
    pub positions: Range<u64>,
    /// The canonical nodes that it reads.
    pub nodes: &'a [u64],
    /// For each member, from its slowest cursor's draw to its fastest's.
    pub draws: &'a [Range<u64>],
    /// For each member, the draws at each of its positions: 1, or the documents in a packed row.
    pub pace: &'a dyn Fn(usize) -> f64,
}

/// A shard, and the positions and draws at which a member is expected to read it.
pub(crate) struct Expected {
    pub shard: u64,
    pub positions: Range<u64>,
    pub member: usize,
    pub draws: Range<u64>,
}

/// Positions between which all members draw at steady rates, and each one's draws up to them.
struct Projection {
    positions: Vec<u64>,
    gains: Vec<Vec<f64>>,
}

impl MixtureOrder {
    /// The members' shares at a position, whatever their caps, and the position to which those hold.
    pub fn shares_at(&self, position: u64) -> (Vec<u64>, u64) {
        let segment = self.history.segment_at(position);
        (segment.shares, segment.end)
    }

    /// A member's number in the data set, and the draws in its first epoch. `None` if it was dropped.
    pub fn stream_of_member(&self, member: usize) -> Option<(usize, u64)> {
        let member = &self.history.members[member];
        Some((member.stream?, member.extents[0].samples))
    }

    /// About how many positions it takes a reader of so many canonical nodes to go through so many
    /// shards, or twice through all its own.
    pub fn positions_in(&self, shards: u64, nodes: usize) -> u64 {
        let mean = self.inventory.samples().div_ceil(self.inventory.shard_sizes.len() as u64);
        let positions = (shards * mean).saturating_mul(self.nodes) / nodes as u64;
        positions.min(2 * self.inventory.samples()).max(1024)
    }
}

impl ShardForecast<'_> {
    pub fn expected(&self) -> Vec<Expected> {
        let order = self.order;
        let projection = self.project();
        // Each change of weights moves the canonical nodes' cursors a little further apart.
        let drift = 2 * (projection.positions.len() as u64).isqrt();
        let per_pick = order.history.positions_per_pick(self.positions.start);
        let mut expected = Vec::new();
        for (member, (stream, now)) in order.streams.iter().zip(self.draws).enumerate() {
            let gain = projection.gains[member].last().copied().unwrap_or(0.0);
            let Some(stream) = stream.as_ref().filter(|_| gain > 0.0) else { continue };
            let margin = if order.history.per_stream.is_some() {
                let draws_per_step = (per_pick as f64 * (self.pace)(member)).ceil() as u64;
                (STEPS_ASTRAY + drift) * draws_per_step + order.nodes
            } else {
                (order.sampler.slack() + drift) * order.nodes
            };
            let end = now.end + gain as u64 + margin;
            let samples = order.samples_of(member).max(order.nodes);
            let listed_end = end.min(now.end + MOST_EPOCHS * samples);
            for &node in self.nodes {
                for (span, draws) in stream.reaches(node, now.start..listed_end) {
                    let first = projection
                        .position_of(member, draws.start.saturating_sub(now.end + margin));
                    let is_to_stay = listed_end < end && draws.end + samples > listed_end;
                    let last = if is_to_stay {
                        self.positions.end
                    } else {
                        projection
                            .position_of(member, (draws.end + margin).saturating_sub(now.start))
                    };
                    if first < self.positions.end {
                        let shard = span.first.shard() as u64;
                        expected.push(Expected {
                            shard,
                            positions: first..last.max(first + 1),
                            member,
                            draws,
                        });
                    }
                }
            }
        }
        expected
    }

    fn project(&self) -> Projection {
        let history = &self.order.history;
        let mut position = self.positions.start;
        let mut projection =
            Projection { positions: vec![position], gains: vec![vec![0.0]; self.draws.len()] };
        let mut gains = vec![0.0; self.draws.len()];
        while position < self.positions.end {
            let segment = history.segment_at(position);
            let left = Vec::from_iter(history.members.iter().enumerate().map(|(slot, member)| {
                let quota = member.quota_at(position).map_or(f64::INFINITY, |quota| quota as f64);
                quota - self.draws[slot].start as f64 - gains[slot]
            }));
            let shares = segment.shares.iter().zip(&left);
            let shares = Vec::from_iter(
                shares.map(|(&share, &left)| if left > 0.0 { share as f64 } else { 0.0 }),
            );
            let total = shares.iter().sum::<f64>().max(1.0);
            let rates = Vec::from_iter(
                (0..gains.len()).map(|slot| shares[slot] / total * (self.pace)(slot)),
            );
            let until_caps = rates.iter().zip(&left).filter(|(rate, _)| **rate > 0.0);
            let until_caps = until_caps.map(|(rate, left)| (left / rate).ceil() as u64);
            let length = until_caps
                .fold(segment.end.min(self.positions.end).saturating_sub(position), u64::min)
                .max(1);
            position += length;
            projection.positions.push(position);
            for (slot, rate) in rates.into_iter().enumerate() {
                gains[slot] += rate * length as f64;
                projection.gains[slot].push(gains[slot]);
            }
        }
        projection
    }
}

impl Projection {
    /// Where a member goes beyond so many more draws, or else the last position.
    fn position_of(&self, member: usize, draws: u64) -> u64 {
        let gains = &self.gains[member];
        let after = gains.partition_point(|&gain| gain <= draws as f64);
        let Some(&gain_after) = gains.get(after) else { return self.positions[after - 1] };
        let done = (draws as f64 - gains[after - 1]) / (gain_after - gains[after - 1]);
        let length = self.positions[after] - self.positions[after - 1];
        self.positions[after - 1] + (done * length as f64) as u64
    }
}

impl Expected {
    /// With steps of `per_step` positions, of which the first starts at `origin`.
    pub fn in_steps(&self, origin: u64, per_step: u64) -> Use {
        let step_of = |position: u64| position.saturating_sub(origin) / per_step;
        Use {
            shard: self.shard,
            first: step_of(self.positions.start),
            last: step_of(self.positions.end - 1),
        }
    }
}
