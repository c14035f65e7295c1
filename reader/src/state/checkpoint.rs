//! A position in a run, with all that is needed to go on from it.

use serde::{Deserialize, Serialize};

use super::lanes::not_of_one_step;
use super::stored::Stored;
use super::{History, Lanes, Skip, Start};
use crate::Result;
use crate::error::invalid;
use crate::order::{EpochStart, Job, MixtureHistory, SplitRecord, UNREACHED};

/// A position in a run. As JSON, it is the dictionary that Python's `state_dict` gives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
#[non_exhaustive]
pub struct Checkpoint {
    /// The epoch, or -1 before the first. Where lanes cross epochs, the slowest one's.
    pub epoch: i64,
    /// Samples that all ranks together have consumed in it, with replicas counted once. With lanes
    /// it lies beyond any epoch, so that a reader which knows nothing of lanes refuses it.
    pub sample_in_epoch: u64,
    /// The run's number of canonical nodes.
    pub num_canonical_nodes: Option<u64>,
    /// The run's seed.
    pub shuffle_seed: u64,
    /// The number of nodes that the run started on.
    pub initial_physical_nodes: Option<u64>,
    /// What else the order depended on, as `name=value` words. Without it, the rest is trusted.
    pub fingerprint: Option<String>,
    /// The steps since the run's start. Only a plain run without `steps` may leave them out.
    pub step: Option<u64>,
    pub(super) details: Details,
    /// Whether it has the seven keys that never change, though it has no lanes and no mixture.
    pub(super) has_fixed_keys: bool,
}

/// What upstream's keys don't tell.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Details {
    pub history: History,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lanes: Option<Lanes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mixture: Option<Box<MixtureHistory>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip: Option<Skip>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped_samples: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub splits: Vec<SplitRecord>,
}

impl Checkpoint {
    /// All ranks' checkpoints of one step, as one from which any cluster can go on at once.
    pub fn merge(of_ranks: &[Self]) -> Result<Self> {
        let first = of_ranks.first().ok_or_else(|| invalid!("the list of states is empty"))?;
        let mut merged = first.clone();
        let block = |own: &Self| own.details.mixture.as_ref().and_then(|it| it.block());
        for other in of_ranks {
            if let Some((one, other)) = block(first).zip(block(other)).filter(|it| it.0 != it.1) {
                return Err(invalid!(
                    "the ranks have shuffled in blocks of {one} and of {other}, so they read different orders. Start again, and give all the same `cache_limit` or `shuffle_block_size`"
                ));
            }
            if !first.is_of_same_step_as(other) {
                return Err(not_of_one_step());
            }
            merged.epoch = merged.epoch.min(other.epoch);
        }
        let all = of_ranks.iter().filter_map(|other| other.details.lanes.as_ref());
        let lanes = first.details.lanes.as_ref();
        merged.details.lanes = lanes.map(|lanes| Lanes::merge(lanes, all)).transpose()?;
        Ok(merged)
    }

    fn is_of_same_step_as(&self, other: &Self) -> bool {
        let without_places = |own: &Self| {
            let mut own = own.clone();
            // Each rank's lanes go into the next epoch in their own time.
            if own.details.lanes.take().is_some_and(|lanes| lanes.crosses_epochs) {
                own.epoch = 0;
            }
            // Ranks may have started on either side of midnight.
            own.details.history.date = None;
            own
        };
        self.details.lanes.is_some() == other.details.lanes.is_some()
            && without_places(self) == without_places(other)
    }

    /// The same with the keys that a run with lanes has, which are the same at every moment.
    /// `torch.distributed.checkpoint` needs that, since it loads only the keys of a fresh state.
    pub fn with_fixed_keys(mut self) -> Self {
        let history = &self.details.history;
        let counted = history.step_at(self.epoch.max(0) as u64, self.sample_in_epoch);
        self.step = self.step.or(counted).or(self.is_at_the_beginning().then_some(0));
        Self { has_fixed_keys: true, ..self }
    }

    /// Whether it has the places of only some lanes, so that other ranks must make theirs again.
    pub fn lacks_lanes(&self) -> bool {
        self.details
            .lanes
            .as_ref()
            .is_some_and(|lanes| !lanes.is_counted && !lanes.own.has(lanes.all()))
    }

    pub(super) fn is_at_the_beginning(&self) -> bool {
        let position = self.details.lanes.as_ref().map_or(self.sample_in_epoch, |lanes| lanes.rows);
        self.epoch <= 0 && position == 0 && self.step.unwrap_or(0) == 0
    }
}

impl Job {
    /// The checkpoint for when all ranks together have consumed `samples` since `start`.
    pub fn checkpoint(&self, start: &Start, samples: u64) -> Checkpoint {
        let checkpoint = self.checkpoint_at(start, start.sample_in_epoch.saturating_add(samples));
        // A position that was only taken on trust isn't vouched for.
        let is_vouched_for = samples > 0 || start.fingerprint.is_some() || start.lanes.is_some();
        Checkpoint { fingerprint: checkpoint.fingerprint.filter(|_| is_vouched_for), ..checkpoint }
    }

    /// The checkpoint for when a trainer has counted so many samples in the epoch of `start`. Its
    /// count leaves out any that were skipped.
    pub fn checkpoint_by_count(&self, start: &Start, counted: u64) -> Checkpoint {
        self.checkpoint_at(start, counted.saturating_add_signed(start.skipped_samples))
    }

    /// The checkpoint for when all ranks together have consumed so much of the epoch of `start`.
    fn checkpoint_at(&self, start: &Start, sample_in_epoch: u64) -> Checkpoint {
        let has_moved = start.lanes.is_none() && sample_in_epoch != start.sample_in_epoch;
        let begun = (has_moved && !start.has_begun).then(|| start.begun_plainly(self, false).ok());
        let history = begun.flatten().map_or_else(|| start.history.clone(), |begun| begun.history);
        let sample_in_epoch = if start.lanes.is_some() { UNREACHED } else { sample_in_epoch };
        let tells_step = !start.has_begun || history.has_steps || start.lanes.is_some();
        let settings = self.run_settings(start);
        let checkpoint = Checkpoint {
            epoch: start.epoch as i64,
            sample_in_epoch,
            num_canonical_nodes: settings.canonical_nodes,
            shuffle_seed: settings.shuffle_seed,
            initial_physical_nodes: settings.initial_nodes,
            fingerprint: self.fingerprint_at(start, sample_in_epoch),
            step: start.step.filter(|_| tells_step && !has_moved),
            details: Details {
                history,
                lanes: start.lanes.clone(),
                mixture: self.mixture_at(start).ok().map(Box::new),
                skip: start.skip.filter(|_| !has_moved),
                skipped_samples: Some(start.skipped_samples).filter(|&samples| samples != 0),
                splits: self.mix.inventory().split_records(),
            },
            has_fixed_keys: false,
        };
        if start.lanes.is_some() || self.has_mixture() {
            return checkpoint.with_fixed_keys();
        }
        checkpoint
    }

    /// A mixture has none, since its history tells what it is made of.
    pub(super) fn fingerprint_at(
        &self,
        start: &EpochStart,
        sample_in_epoch: u64,
    ) -> Option<String> {
        if self.has_mixture() || sample_in_epoch == 0 {
            return None;
        }
        // Saving a position again doesn't make it one of this order.
        if start.fingerprint.is_some() && !self.is_of_this_order(start) {
            return start.fingerprint.clone();
        }
        let reached = EpochStart { sample_in_epoch, ..start.clone() };
        self.fingerprint(&reached).ok().map(|words| words.to_string())
    }

    /// The samples that all ranks together have consumed since `start`, once this one has had `own`.
    pub fn consumed_by_all(&self, start: &EpochStart, own: u64) -> u64 {
        if !self.settings.is_uneven() {
            return own * self.world.size();
        }
        // Only a rank's last batch is short, and after it the others have none left either.
        let whole_batches = own.next_multiple_of(self.settings.batch_size) * self.world.size();
        let epoch_size = self.mix_at(start).map_or(0, |mix| mix.epoch_size());
        whole_batches.min(epoch_size.saturating_sub(start.sample_in_epoch))
    }
}
