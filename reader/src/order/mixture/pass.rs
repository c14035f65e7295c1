//! A job's mixture, from one start on.

use std::ops::Range;
use std::sync::Arc;

use super::blend::Blend;
use super::canonical_node::{self, Exhausted};
use super::course::{Cap, Change, Course, Extent, Iterations, Member};
use super::given::{ByStream, Schedule};
use super::helm::{Helm, Watch};
use crate::Result;
use crate::error::invalid;
use crate::order::fingerprint::digest;
use crate::order::lanes::UNREACHED;
use crate::order::{Inventory, Job, Start};

/// One of the data set's epochs.
#[derive(Debug, PartialEq)]
pub(crate) struct MixedPass {
    course: Arc<Course>,
    pub positions: Range<u64>,
    /// Where caps end the run, if that is in this epoch or before.
    pub end: Option<u64>,
    nodes: u64,
    seed: u64,
}

impl MixedPass {
    pub fn blend(&self, inventory: &Arc<Inventory>) -> Arc<Blend> {
        Blend::new(inventory.clone(), self.course.clone(), self.nodes, self.seed).into()
    }

    /// Refuses an epoch that lies beyond the run's end.
    pub fn check_not_ended(&self) -> Result<()> {
        match self.end.filter(|_| self.positions.is_empty()) {
            Some(end) => Err(Exhausted(end).into()),
            None => Ok(()),
        }
    }
}

impl Job {
    /// Whether a [`Mixture`](super::Mixture) gives the order.
    pub fn has_mixture(&self) -> bool {
        self.mix.schedule.is_some()
    }

    pub(crate) fn with_helm(self, helm: Arc<dyn Helm>) -> Self {
        Self { helm: self.has_mixture().then_some(helm), ..self }
    }

    pub(crate) fn watch(&self) -> Watch {
        Watch::new(self.helm.clone())
    }

    /// The end of what the rank's readers have claimed.
    pub(crate) fn claimed(&self) -> Option<u64> {
        self.helm.as_ref().map(|helm| helm.claimed())
    }

    /// The same job and start with the weights as they are now, for reading that is no part of the run.
    pub(crate) fn aside(&self, start: &Start) -> Result<(Self, Start)> {
        let course = self.has_mixture().then(|| self.course_at(start).map(Box::new)).transpose()?;
        Ok((Self { helm: None, ..self.clone() }, Start { course, ..start.clone() }))
    }

    pub(super) fn schedule(&self) -> Result<&Schedule> {
        self.mix.schedule.as_deref().ok_or_else(|| invalid!("the data set has no `mixture`"))
    }

    /// The course of the run that `start` is in, with all weights that have been set.
    pub(crate) fn course_at(&self, start: &Start) -> Result<Course> {
        let mut course = match &start.course {
            Some(course) => Course::clone(course),
            None => self.first_course(start)?,
        };
        if let Some(helm) = &self.helm {
            course.add_changes(helm.changes()?);
        }
        Ok(course)
    }

    fn first_course(&self, start: &Start) -> Result<Course> {
        let schedule = self.schedule()?;
        if let first @ 1.. = schedule.legs[0].start {
            return Err(invalid!(
                "the mixture's first phase is at {first}, so a state must give the weights before it: load one, or add a phase at 0"
            ));
        }
        Ok(Course {
            members: (0..schedule.labels.len())
                .map(|stream| self.new_member(schedule, stream))
                .collect(),
            legs: schedule.legs.clone(),
            changes: Vec::new(),
            iterations: vec![Iterations {
                first_epoch: 0,
                start: 0,
                length: self.iteration_length(),
            }],
            block: self.mixture_block(start),
            subset: self.subset_word(),
        })
    }

    pub(super) fn new_member(&self, schedule: &Schedule, stream: usize) -> Member {
        let label = &schedule.labels[stream];
        Member {
            stream: Some(stream),
            name: label.name.clone(),
            source: format!("{:016x}", label.source),
            extents: vec![self.extent_of(stream, u64::MAX)],
            caps: vec![Cap { from: 0, most: schedule.caps[stream] }],
        }
    }

    /// At most so many of a stream's first shards.
    pub(super) fn extent_of(&self, stream: usize, most_shards: u64) -> Extent {
        let inventory = self.mix.inventory();
        let all = &inventory.streams[stream];
        let shards = all.start..all.start + all.len().min(most_shards as usize);
        // The folders tell shards that were added at the end from look-alikes merged in between.
        let words = shards
            .clone()
            .flat_map(|shard| [inventory.shard_sizes[shard].into(), inventory.folder_of(shard)]);
        Extent {
            first_epoch: 0,
            shards: shards.len() as u64,
            samples: inventory.samples_in(&shards),
            digest: digest(words),
        }
    }

    /// Only whole global batches give all ranks equally many on any cluster, with no repeats.
    pub(super) fn iteration_length(&self) -> u64 {
        self.mix.weighed_size().next_multiple_of(self.global_batch_size())
    }

    pub(super) fn mixture_block(&self, start: &Start) -> Option<u64> {
        self.settings.shuffle.then(|| self.epoch(start).block.min(UNREACHED))
    }

    pub(super) fn subset_word(&self) -> Option<String> {
        self.mix.inventory().subset_digest().map(|digest| format!("{digest:016x}"))
    }

    /// The position of `start` in its mixture. With lanes, that counts rows.
    pub(crate) fn mixture_position(&self, start: &Start) -> Result<u64> {
        Ok(position_in(&self.course_at(start)?, start))
    }

    pub(crate) fn blend_at(&self, start: &Start) -> Result<Arc<Blend>> {
        let epoch = self.epoch(start);
        let course = self.course_at(start)?.into();
        let inventory = self.mix.inventory.clone();
        Ok(Blend::new(inventory, course, epoch.canonical_nodes, epoch.settings.shuffle_seed).into())
    }

    pub(in crate::order) fn mixed_pass(&self, start: &Start) -> Result<MixedPass> {
        let course = self.course_at(start)?;
        let epoch = self.epoch(start);
        let mut positions = course.positions_of(start.epoch);
        if positions.end == UNREACHED {
            return Err(invalid!(
                "epoch {} of this mixture lies beyond 2**53 samples",
                start.epoch
            ));
        }
        let nodes = epoch.canonical_nodes;
        // Under `pack`, positions count rows, and tell nothing of the caps.
        let end =
            start.lanes.is_none().then(|| end_before(&course, nodes, positions.end)).flatten();
        if let Some(end) = end {
            let first = positions.start + start.sample_in_epoch;
            let left = end.saturating_sub(first);
            positions.end = (end - left % self.world.size()).max(positions.start);
        }
        Ok(MixedPass {
            course: course.into(),
            positions,
            end,
            nodes,
            seed: epoch.settings.shuffle_seed,
        })
    }

    /// Where caps end a mixture, if that is in the epoch of `start` or before.
    pub(crate) fn mixture_end(&self, start: &Start) -> Result<Option<u64>> {
        if self.has_mixture() { Ok(self.mixed_pass(start)?.end) } else { Ok(None) }
    }

    /// Checks weights that are to hold from a position on, in the run of `start`.
    pub(crate) fn change_of(&self, start: &Start, weights: &ByStream, at: u64) -> Result<Change> {
        let by_stream = self.schedule()?.shares_of(weights, self.mix.inventory())?;
        if at >= UNREACHED {
            return Err(invalid!("`at_sample` must be below 2**53, but is {at}"));
        }
        Ok(Change { at, shares: by_member(&self.course_at(start)?.members, &by_stream) })
    }
}

pub(super) fn position_in(course: &Course, start: &Start) -> u64 {
    match &start.lanes {
        Some(lanes) => lanes.rows,
        None => course.positions_of(start.epoch).start.saturating_add(start.sample_in_epoch),
    }
}

/// Shares in the order of the data set's streams, put in that of a course's members.
pub(super) fn by_member(members: &[Member], by_stream: &[u64]) -> Vec<u64> {
    members.iter().map(|member| member.stream.map_or(0, |stream| by_stream[stream])).collect()
}

/// The first position before `limit` at which every stream with a weight has reached its cap.
fn end_before(course: &Course, nodes: u64, limit: u64) -> Option<u64> {
    let mut position = 0;
    let mut may_end = false;
    while position < limit && !may_end {
        let piece = course.piece_at(position);
        let weighted = course.members.iter().zip(&piece.shares).filter(|(_, share)| **share > 0);
        let mut quotas = weighted.map(|(member, _)| member.quota_at(position));
        // A node's own quota is less than one below its even share.
        let draws = quotas
            .try_fold(0u64, |all, quota| Some(all.saturating_add(quota?.saturating_sub(nodes))));
        may_end = draws.is_some_and(|draws| draws < piece.end.min(limit));
        position = piece.end;
    }
    let ends = may_end.then(|| canonical_node::all_at(course, nodes, limit))?;
    ends.filter_map(Result::err).map(|Exhausted(position)| position).min()
}
