//! Where in an epoch an order is read from, and what it goes by besides the settings.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::mixture::MixtureHistory;
use super::reweigh::Reweighing;

/// What a checkpoint settles for the rest of its run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunSettings {
    pub shuffle_seed: u64,
    pub canonical_nodes: Option<u64>,
    pub initial_nodes: Option<u64>,
}

/// Where in an epoch an order is read from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EpochStart {
    pub(crate) epoch: u64,
    pub(crate) sample_in_epoch: u64,
    pub(crate) run: Option<RunSettings>,
    pub(crate) reweighing: Option<Reweighing>,
    /// The checkpoint's, if the pass goes on from one.
    pub(crate) fingerprint: Option<String>,
    /// Shards that were added since that checkpoint, and so wait for the next epoch.
    pub(crate) added_shards: Vec<Range<usize>>,
    /// Whether that checkpoint ended an epoch of other data or settings, so that nothing is left.
    pub(crate) is_spent: bool,
    /// A mixture's, once a checkpoint has settled it.
    pub(crate) mixture: Option<Box<MixtureHistory>>,
    /// The mixture's position, if that counts rows and so has no epochs.
    pub(crate) row: Option<u64>,
}

impl EpochStart {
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
            mixture: self.mixture.clone(),
            ..Self::of_epoch(epoch)
        }
    }

    /// The same, but its own epoch goes on leaving out the shards that were added.
    pub(crate) fn beginning_of(&self, epoch: u64) -> Self {
        let added_shards = if epoch == self.epoch { self.added_shards.clone() } else { Vec::new() };
        Self { added_shards, ..self.moved_to(epoch) }
    }

    /// Whether it goes on from a checkpoint that was saved once the order had begun.
    pub(super) fn has_settled_order(&self) -> bool {
        self.run.is_some_and(|run| run.canonical_nodes.is_some())
    }

    /// Whether shards were added since the checkpoint, which this pass leaves out.
    pub fn leaves_out_shards(&self) -> bool {
        !self.added_shards.is_empty()
    }
}
