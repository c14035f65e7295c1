//! All that a run's mixture follows from, besides its seed and canonical nodes. States keep it.
//!
//! It has whole numbers only, so that it comes through any JSON unchanged.

use std::hash::Hash;
use std::ops::Range;

use mds_format::Identity;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::changes::{Change, Changes};
use super::counter::SavedCounts;
use super::milestone::Milestone;
use super::per_stream::StepSizes;
use super::sampler::POINTS;
use crate::Result;
use crate::error::invalid;
use crate::order::lanes::UNREACHED;

/// A ramp is climbed in so many even stairs.
const RAMP_STAIRS: u64 = 64;

/// A cap counts in these parts of an epoch.
pub(super) const CAP_UNIT: u64 = 1_000_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MixtureHistory {
    /// Every stream that the run has had, in the order of their joining. Shares are in this order.
    pub(super) members: Vec<Member>,
    /// The schedule, by start. The first starts at 0.
    #[serde(alias = "legs")]
    pub(super) phases: Vec<Phase>,
    /// Weights that were set during the run.
    pub(super) changes: Changes,
    /// By first epoch. The first is of epoch 0.
    pub(super) iterations: Vec<Iterations>,
    /// The shuffle block size, if streams are shuffled.
    pub(super) block: Option<u64>,
    /// A hash of the data set's subset, if it has one.
    pub(super) subset: Option<String>,
    /// With `per_stream` batching, where the steps begin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) per_stream: Option<StepSizes>,
    /// With keys in steps or tokens, the global rows that the run's bucket reads at a time. The clock
    /// needs them also between epochs, where a state has no lanes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window_rows: Option<u64>,
    #[serde(skip)]
    pub(super) saved_counts: SavedCounts,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Member {
    /// Its number in the data set. `None` once it has been dropped.
    pub stream: Option<usize>,
    pub name: Option<String>,
    /// A hash of its remote or its folder.
    pub source: String,
    /// A hash of its own subset, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subset: Option<String>,
    /// By first epoch. There are several once it has grown.
    pub extents: Vec<Extent>,
    /// By position. The first is from 0.
    pub caps: Vec<Cap>,
}

/// The first shards of a stream, which some of its epochs go through.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Extent {
    pub first_epoch: u64,
    pub shards: u64,
    pub samples: u64,
    /// A hash of their sizes and folders.
    pub digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Identity>,
}

impl Extent {
    /// Whether both may be of the same shards.
    pub fn matches(&self, other: &Self) -> bool {
        (self.shards, self.samples, &self.digest) == (other.shards, other.samples, &other.digest)
            && self.content.zip(other.content).is_none_or(|(own, other)| own.matches(other))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Cap {
    pub from: u64,
    /// Epochs, in [`CAP_UNIT`]s. A dropped stream has 0.
    pub most: Option<u64>,
}

/// A stretch of the schedule, which lasts until the next.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Phase {
    pub start: u64,
    /// The schedule's latest key. It is before `start` if a resume cut a phase in two.
    pub key: u64,
    /// That key as it was given, if it counts steps or tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub milestone: Option<Milestone>,
    pub shares: Vec<u64>,
    pub ramp: Option<Ramp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Ramp {
    pub from: u64,
    pub to: u64,
    pub last_shares: Vec<u64>,
}

/// The data set's epochs from one on, which all have one length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Iterations {
    pub first_epoch: u64,
    pub start: u64,
    pub length: u64,
}

/// Positions over which no share, cap or size of a step changes.
pub(super) struct Segment {
    pub shares: Vec<u64>,
    pub end: u64,
}

/// One of a stream's own epochs.
pub(super) struct StreamEpoch {
    pub number: u64,
    pub extent: usize,
    pub draws: Range<u64>,
}

impl Member {
    /// Each extent, with its first draw.
    fn extents_by_draw(&self) -> impl Iterator<Item = (u64, &Extent)> {
        let mut first_draw = 0u64;
        let before = [None].into_iter().chain(self.extents.iter().map(Some));
        self.extents.iter().zip(before).map(move |(extent, before)| {
            if let Some(before) = before {
                let epochs = extent.first_epoch - before.first_epoch;
                first_draw = first_draw.saturating_add(epochs.saturating_mul(before.samples));
            }
            (first_draw, extent)
        })
    }

    pub fn epoch_of(&self, draw: u64) -> StreamEpoch {
        let begun = self.extents_by_draw().enumerate().take_while(|(_, (first, _))| *first <= draw);
        let (number, (first_draw, extent)) = begun.last().unwrap_or((0, (0, &self.extents[0])));
        let later = (draw - first_draw) / extent.samples.max(1);
        let start = first_draw + later * extent.samples;
        StreamEpoch {
            number: extent.first_epoch + later,
            extent: number,
            draws: start..start + extent.samples,
        }
    }

    /// How many epochs so many draws are.
    pub fn epochs_in(&self, draws: u64) -> f64 {
        let epoch = self.epoch_of(draws);
        let len = (epoch.draws.end - epoch.draws.start).max(1);
        epoch.number as f64 + (draws - epoch.draws.start) as f64 / len as f64
    }

    /// The most draws that it may have given, as of a position.
    pub fn quota_at(&self, position: u64) -> Option<u64> {
        let most = self.caps.iter().rfind(|cap| cap.from <= position)?.most?;
        let begun =
            self.extents_by_draw().take_while(|(_, extent)| extent.first_epoch <= most / CAP_UNIT);
        let (first_draw, extent) = begun.last()?;
        let beyond = u128::from(most - extent.first_epoch * CAP_UNIT) * u128::from(extent.samples);
        let beyond = (beyond / u128::from(CAP_UNIT)).min(UNREACHED.into()) as u64;
        Some(first_draw.saturating_add(beyond))
    }

    pub fn latest_extent(&self) -> &Extent {
        &self.extents[self.extents.len() - 1]
    }
}

impl Phase {
    /// The shares on the ramp's straight line, at `halves / 2` positions after its start.
    pub fn on_line(&self, halves: u64) -> Vec<u64> {
        let Some(Ramp { from, to, last_shares }) = &self.ramp else { return self.shares.clone() };
        between(&self.shares, last_shares, halves.into(), (2 * (to - from)).into())
    }

    fn segment_at(&self, position: u64) -> Segment {
        let Some(ramp) = self.ramp.as_ref().filter(|ramp| position < ramp.to) else {
            return Segment { shares: self.on_line(u64::MAX), end: UNREACHED };
        };
        let length = ramp.to - ramp.from;
        let stair = (position - ramp.from) * RAMP_STAIRS / length;
        let [start, end] = [stair, stair + 1].map(|stair| (stair * length).div_ceil(RAMP_STAIRS));
        Segment { shares: self.on_line(start + end), end: ramp.from + end }
    }
}

/// The shares after `done / length` of the straight line from some to others.
pub(super) fn between(first: &[u64], last: &[u64], done: u128, length: u128) -> Vec<u64> {
    let done = done.min(length);
    let share = |(&first, &last)| {
        ((u128::from(first) * (length - done) + u128::from(last) * done) / length) as u64
    };
    first.iter().zip(last).map(share).collect()
}

/// The last of some phases that starts at or before a position.
pub(super) fn phase_at(phases: &[Phase], position: u64) -> Option<usize> {
    phases.partition_point(|phase| phase.start <= position).checked_sub(1)
}

impl MixtureHistory {
    pub(super) fn add_changes(&mut self, changes: &Changes) {
        // An iterator from before a state was loaded may have other members.
        self.changes = self.changes.union(&changes.of_width(self.members.len()));
    }

    /// The change that holds at a position, if one does.
    pub(super) fn change_at(&self, position: u64) -> Option<&Change> {
        let phase = &self.phases[phase_at(&self.phases, position)?];
        self.changes.around(position).0.filter(|change| change.at >= phase.key)
    }

    /// The segment from `position` on. Its shares take no account of caps.
    pub(super) fn segment_at(&self, position: u64) -> Segment {
        let phase = phase_at(&self.phases, position).unwrap_or(0);
        let (last_change, next_change) = self.changes.around(position);
        let mut segment = match last_change.filter(|change| change.at >= self.phases[phase].key) {
            Some(change) => Segment { shares: change.shares.clone(), end: UNREACHED },
            None => self.phases[phase].segment_at(position),
        };
        let caps = self.members.iter().flat_map(|member| &member.caps);
        let events = caps
            .map(|cap| cap.from)
            .filter(|&from| from > position)
            .chain(next_change.map(Change::at))
            .chain(self.phases.get(phase + 1).map(|next| next.start))
            .chain(self.per_stream.as_ref().and_then(|sizes| sizes.next_change(position)));
        segment.end = events.fold(segment.end, u64::min);
        segment
    }

    /// The segments in which the schedule holds and no change, each with its start and its phase.
    pub(super) fn scheduled_segments(&self) -> impl Iterator<Item = (u64, &Phase, Segment)> {
        let mut position = 0;
        std::iter::from_fn(move || {
            while position < UNREACHED {
                let phase = phase_at(&self.phases, position)?;
                if self.change_at(position).is_none() {
                    let segment = self.segment_at(position);
                    let start = std::mem::replace(&mut position, segment.end);
                    return Some((start, &self.phases[phase], segment));
                }
                // Once a change holds, changes hold for the rest of the phase.
                position = self.phases.get(phase + 1)?.start;
            }
            None
        })
    }

    /// Where two histories have the same, they pick the same streams before that position.
    pub(super) fn digest_before(&self, position: u64) -> u128 {
        let mut hasher = Xxh3Default::new();
        let changes = self.changes.digest_before(position);
        (&self.members, &self.phases, &self.per_stream, changes).hash(&mut hasher);
        hasher.digest128()
    }

    /// The positions of one of the data set's epochs, unless caps end the run before.
    pub fn positions_of(&self, epoch: u64) -> Range<u64> {
        let later = self.iterations.partition_point(|own| own.first_epoch <= epoch);
        let own = self.iterations[later - 1];
        let start = own.start.saturating_add((epoch - own.first_epoch).saturating_mul(own.length));
        start.min(UNREACHED)..start.saturating_add(own.length).min(UNREACHED)
    }

    /// From this epoch on, all have one length.
    pub fn first_regular_epoch(&self) -> u64 {
        self.iterations.last().map_or(0, |last| last.first_epoch)
    }

    /// Refuses a history from a state, on which arithmetic could fail.
    pub fn check(&self) -> Result<()> {
        let are_sound = |shares: &[u64]| {
            shares.len() == self.members.len()
                && shares.iter().all(|&share| share <= POINTS)
                && shares.iter().any(|&share| share > 0)
        };
        let is_sound_ramp = |phase: &Phase, ramp: &Ramp| {
            ramp.from <= phase.start
                && ramp.from < ramp.to
                && ramp.to < UNREACHED
                && are_sound(&ramp.last_shares)
        };
        let is_sound_phase = |phase: &Phase| {
            are_sound(&phase.shares) && phase.ramp.iter().all(|ramp| is_sound_ramp(phase, ramp))
        };
        let is_sound_member = |member: &Member| {
            rise_from_zero(member.extents.iter().map(|extent| extent.first_epoch))
                && rise_from_zero(member.caps.iter().map(|cap| cap.from))
                && member.extents.is_sorted_by_key(|extent| extent.shards)
                && member.extents.iter().all(|extent| extent.samples < UNREACHED)
        };
        let is_sound = rise_from_zero(self.phases.iter().map(|phase| phase.start))
            && rise_from_zero(self.iterations.iter().map(|own| own.first_epoch))
            && self.iterations.iter().all(|own| own.length < UNREACHED)
            && self.per_stream.iter().all(StepSizes::are_sound)
            && self.changes.iter().all(|change| are_sound(&change.shares))
            && self.phases.iter().all(is_sound_phase)
            && self.members.iter().all(is_sound_member);
        if is_sound { Ok(()) } else { Err(invalid!("the state's `mixture` is damaged")) }
    }
}

pub(super) fn rise_from_zero(numbers: impl Iterator<Item = u64> + Clone) -> bool {
    numbers.clone().next() == Some(0)
        && numbers.clone().all(|number| number < UNREACHED)
        && numbers.is_sorted_by(|one, next| one < next)
}
