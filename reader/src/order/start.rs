//! Where one pass over the data starts, and what its order goes by besides the settings.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::lanes::Lanes;
use super::mixture::MixtureHistory;
use super::reweigh::Reweighing;
use crate::Result;
use crate::error::invalid;

/// What a checkpoint settles for the rest of its run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    pub shuffle_seed: u64,
    pub canonical_nodes: Option<u64>,
    pub initial_nodes: Option<u64>,
}

/// Where one pass over the data starts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    pub(super) epoch: u64,
    pub(super) sample_in_epoch: u64,
    pub(super) run: Option<Run>,
    pub(super) reweighing: Option<Reweighing>,
    /// The checkpoint's, if the pass goes on from one.
    pub(super) fingerprint: Option<String>,
    /// Shards that were added since that checkpoint, and so wait for the next epoch.
    pub(super) added_shards: Vec<Range<usize>>,
    /// Whether that checkpoint ended an epoch of other data or settings, so that nothing is left.
    pub(super) is_spent: bool,
    /// Whether the pass goes on from a checkpoint.
    pub(super) is_resumed: bool,
    /// The checkpoint's, if it is of batches with `steps`.
    pub(crate) step: Option<u64>,
    /// The checkpoint's, if it is of packed or bucketed batches.
    pub(crate) lanes: Option<Lanes>,
    /// Whether those may go on with other transforms.
    pub(super) is_lenient: bool,
    /// The number of lanes, once a checkpoint has settled it.
    pub(super) lane_count: Option<u64>,
    /// A mixture's, once a checkpoint has settled it.
    pub(super) history: Option<Box<MixtureHistory>>,
    /// Whether it is just the epoch after the last, which nobody chose.
    pub(crate) is_counted: bool,
    /// How far the position is beyond a trainer's count of the epoch, since steps were skipped.
    pub(super) skipped_samples: i64,
    /// Steps that lanes are still to skip. They have to make those batches to know where they end.
    pub(crate) steps_to_skip: u64,
    /// Where lanes start, if skipping has moved this.
    pub(super) before_skip: Option<Box<Start>>,
}

impl Start {
    /// The beginning of an epoch.
    pub fn of_epoch(epoch: u64) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// The epoch.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// What all ranks together had consumed of the epoch. `None` if nothing is left of it, since the
    /// checkpoint ended an epoch of other data.
    pub fn sample_in_epoch(&self) -> Option<u64> {
        (!self.is_spent).then_some(self.sample_in_epoch)
    }

    /// The beginning of another epoch of the same run.
    pub fn moved_to(&self, epoch: u64) -> Self {
        Self {
            run: self.run,
            reweighing: self.reweighing.clone(),
            lane_count: self.lane_count,
            history: self.history.clone(),
            ..Self::of_epoch(epoch)
        }
    }

    /// The same, but its own epoch goes on leaving out the shards that were added.
    pub(crate) fn beginning_of(&self, epoch: u64) -> Self {
        let added_shards = if epoch == self.epoch { self.added_shards.clone() } else { Vec::new() };
        Self { added_shards, ..self.moved_to(epoch) }
    }

    /// Where packed or bucketed batches start.
    pub(crate) fn for_lanes(&self) -> &Self {
        self.before_skip.as_deref().unwrap_or(self)
    }

    /// Refuses to read samples one by one from where lanes stopped.
    pub fn check_plain(&self) -> Result<()> {
        match self.lanes {
            None => Ok(()),
            Some(_) => Err(invalid!(
                "the state is of packed or bucketed batches, so only batches with the same `pack` or `bucket` can go on from it"
            )),
        }
    }

    /// Whether shards were added since the checkpoint, which this pass leaves out.
    pub fn leaves_out_shards(&self) -> bool {
        !self.added_shards.is_empty()
    }
}
