//! A job's mixture, from one start on.

use std::ops::Range;
use std::sync::Arc;

use super::changes::{Change, Changes, Weighted};
use super::clock::Clock;
use super::counter::Exhausted;
use super::given::{ByStream, Schedule};
use super::history::{Cap, Extent, Iterations, Member, MixtureHistory};
use super::order::MixtureOrder;
use super::per_stream::StepSizes;
use super::updates::{UpdateWatcher, WeightUpdates};
use crate::Result;
use crate::error::invalid;
use crate::order::fingerprint::digest;
use crate::order::lanes::UNREACHED;
use crate::order::{EpochStart, Inventory, Job};

/// One of the data set's epochs.
#[derive(Debug, PartialEq)]
pub(crate) struct MixedPass {
    history: Arc<MixtureHistory>,
    pub positions: Range<u64>,
    /// Where caps end the run, if that is in this epoch or before.
    pub end: Option<u64>,
    nodes: u64,
    seed: u64,
}

impl MixedPass {
    pub fn order(&self, inventory: &Arc<Inventory>) -> Arc<MixtureOrder> {
        MixtureOrder::new(inventory.clone(), self.history.clone(), self.nodes, self.seed).into()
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

    pub(crate) fn with_updates(self, updates: Arc<dyn WeightUpdates>) -> Self {
        Self { updates: self.has_mixture().then_some(updates), ..self }
    }

    pub(crate) fn watch(&self) -> UpdateWatcher {
        UpdateWatcher::new(self.updates.clone())
    }

    /// The end of what the rank's readers have claimed.
    pub(crate) fn claimed(&self) -> Option<u64> {
        self.updates.as_ref().map(|updates| updates.claimed())
    }

    /// The same job and start with the weights as they are now, for reading that is no part of the run.
    pub(crate) fn aside(&self, start: &EpochStart) -> Result<(Self, EpochStart)> {
        let history =
            self.has_mixture().then(|| self.mixture_at(start).map(Box::new)).transpose()?;
        Ok((
            Self { updates: None, is_aside: true, ..self.clone() },
            EpochStart { mixture: history, ..start.clone() },
        ))
    }

    /// Whether a mixture knows a stream by a name of the user's.
    pub(in crate::order) fn has_name_for(&self, stream: usize) -> bool {
        self.schedule().is_ok_and(|schedule| schedule.labels[stream].name.is_some())
    }

    pub(super) fn schedule(&self) -> Result<&Schedule> {
        self.mix.schedule.as_deref().ok_or_else(|| invalid!("the data set has no `mixture`"))
    }

    /// The history of the run that `start` is in, with all weights that have been set.
    pub(crate) fn mixture_at(&self, start: &EpochStart) -> Result<MixtureHistory> {
        let mut history = match &start.mixture {
            Some(history) => MixtureHistory::clone(history),
            None => self.first_history(start)?,
        };
        if let Some(updates) = &self.updates {
            history.add_changes(&updates.changes()?);
        }
        history.saved_counts = self.schedule()?.saved_counts.clone();
        Ok(history)
    }

    pub(super) fn first_history(&self, start: &EpochStart) -> Result<MixtureHistory> {
        let schedule = self.schedule()?;
        let phases = schedule.phases(&Clock::new(self.global_batch_size()));
        if phases.first().is_none_or(|first| first.start > 0) {
            let first = schedule.keys[0].milestone;
            return Err(invalid!(
                "the mixture's first phase is at {first}, so a state must give the weights before it: load one, or add a phase at 0"
            ));
        }
        Ok(MixtureHistory {
            members: (0..schedule.labels.len())
                .map(|stream| self.new_member(schedule, stream))
                .collect(),
            phases,
            changes: Changes::default(),
            iterations: vec![Iterations {
                first_epoch: 0,
                start: 0,
                length: self.iteration_length(),
            }],
            block: self.first_block(start),
            subset: self.subset_word(),
            per_stream: self.first_step_sizes(),
            window_rows: None,
            saved_counts: schedule.saved_counts.clone(),
        })
    }

    pub(super) fn new_member(&self, schedule: &Schedule, stream: usize) -> Member {
        let label = &schedule.labels[stream];
        Member {
            stream: Some(stream),
            name: label.name.clone(),
            source: format!("{:016x}", label.source),
            subset: self.subset_word_of(stream),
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
            content: inventory.identity_of(shards),
        }
    }

    /// Only whole global batches give all ranks equally many on any cluster, with no repeats.
    pub(super) fn iteration_length(&self) -> u64 {
        self.mix.weighed_size().next_multiple_of(self.global_batch_size())
    }

    pub(super) fn subset_word(&self) -> Option<String> {
        self.mix.inventory().overall.as_ref().map(|subset| format!("{:016x}", subset.digest))
    }

    pub(super) fn subset_word_of(&self, stream: usize) -> Option<String> {
        let own = self.mix.inventory().of_streams.get(stream)?.as_ref();
        own.map(|subset| format!("{:016x}", subset.digest))
    }

    /// The position of `start` in its mixture.
    pub(crate) fn mixture_position(&self, start: &EpochStart) -> Result<u64> {
        Ok(position_in(&self.mixture_at(start)?, start))
    }

    pub(crate) fn mixture_order_at(&self, start: &EpochStart) -> Result<Arc<MixtureOrder>> {
        let epoch = self.epoch(start);
        let history = self.mixture_at(start)?.into();
        let inventory = self.mix.inventory.clone();
        Ok(MixtureOrder::new(
            inventory,
            history,
            epoch.canonical_nodes,
            epoch.settings.shuffle_seed,
        )
        .into())
    }

    pub(in crate::order) fn mixed_pass(&self, start: &EpochStart) -> Result<MixedPass> {
        let history = self.mixture_at(start)?;
        let epoch = self.epoch(start);
        let mut positions = history.positions_of(start.epoch);
        if positions.end == UNREACHED {
            return Err(invalid!(
                "epoch {} of this mixture lies beyond 2**53 samples",
                start.epoch
            ));
        }
        let nodes = epoch.canonical_nodes;
        // Positions that count rows tell nothing of the caps.
        let end = start.row.is_none().then(|| end_before(&history, nodes, positions.end)).flatten();
        if let Some(end) = end {
            let first = positions.start + start.sample_in_epoch;
            let left = end.saturating_sub(first);
            positions.end = (end - left % self.world.size()).max(positions.start);
        }
        Ok(MixedPass {
            history: history.into(),
            positions,
            end,
            nodes,
            seed: epoch.settings.shuffle_seed,
        })
    }

    /// Where caps end a mixture, if that is in the epoch of `start` or before.
    pub(crate) fn mixture_end(&self, start: &EpochStart) -> Result<Option<u64>> {
        if self.has_mixture() { Ok(self.mixed_pass(start)?.end) } else { Ok(None) }
    }

    /// Checks weights that are to hold from a position on, in the run of `start`.
    pub(crate) fn change_of(
        &self,
        start: &EpochStart,
        weights: &ByStream,
        at: u64,
    ) -> Result<Change> {
        let by_stream = self.schedule()?.shares_of(weights, self.mix.inventory())?;
        if at >= UNREACHED {
            return Err(invalid!("`at_sample` must be below 2**53, but is {at}"));
        }
        let shares = match &start.mixture {
            Some(history) => by_member(&history.members, &by_stream),
            None => by_stream,
        };
        Ok(Change { at, shares })
    }
}

pub(super) fn position_in(history: &MixtureHistory, start: &EpochStart) -> u64 {
    match start.row {
        Some(row) => row,
        None => history.positions_of(start.epoch).start.saturating_add(start.sample_in_epoch),
    }
}

/// Shares in the order of the data set's streams, put in that of a history's members.
pub(super) fn by_member(members: &[Member], by_stream: &[u64]) -> Vec<u64> {
    members.iter().map(|member| member.stream.map_or(0, |stream| by_stream[stream])).collect()
}

/// The first position before `limit` at which every stream with a weight has reached its cap.
fn end_before(history: &MixtureHistory, nodes: u64, limit: u64) -> Option<u64> {
    // The fewest draws that a member gives. Each counter may leave some of its quota unused.
    let least_draws = Vec::from_iter(history.members.iter().map(|member| {
        let quotas = member.caps.iter().filter_map(|cap| member.quota_at(cap.from));
        let unused = nodes.max(history.per_stream.as_ref().map_or(0, StepSizes::largest));
        quotas.min().map_or(u64::MAX, |quota| quota.saturating_sub(unused))
    }));
    let may_run_out = |has_weight: &dyn Fn(usize) -> bool, end: u64| {
        let weighted = (0..least_draws.len()).filter(|&member| has_weight(member));
        weighted.map(|member| least_draws[member]).fold(0, u64::saturating_add) < end
    };
    // Counting goes through every canonical node, so it is left for runs that may end.
    let may_end_by_schedule = history
        .scheduled_segments()
        .take_while(|(start, ..)| *start < limit)
        .any(|(_, _, own)| may_run_out(&|member| own.shares[member] > 0, own.end.min(limit)));
    let may_end_by_change = history
        .changes
        .find(&|weighted| may_run_out(&|member| weighted[member] == Weighted::Always, limit))
        .is_some_and(|change| change.at < limit);
    let counters =
        (may_end_by_schedule || may_end_by_change).then(|| history.counters_at(nodes, limit))?;
    counters.filter_map(Result::err).map(|Exhausted(position)| position).min()
}
