//! Where one pass over the data starts, and the run that it is part of.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::{History, Lanes};
use crate::Result;
use crate::error::invalid;
use crate::order::EpochStart;

/// Where one pass over the data starts. It derefs to what the order needs of that.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    pub(crate) order: EpochStart,
    pub(crate) origin: Origin,
    /// The steps before it, once they are known.
    pub(crate) step: Option<u64>,
    pub(crate) history: History,
    pub(crate) lanes: Option<Lanes>,
    /// Whether those may go on with other transforms.
    pub(crate) is_lenient: bool,
    /// Whether the history has this pass already.
    pub(crate) has_begun: bool,
    /// Steps that were skipped since the latest batch. `order` has moved past them, but lanes haven't.
    pub(crate) skip: Option<Skip>,
    /// How far the position is beyond a trainer's count of the epoch, since steps were skipped.
    pub(crate) skipped_samples: i64,
}

/// What chose a start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Origin {
    /// It is the run's first epoch, or one that the program set.
    #[default]
    Chosen,
    /// It is just the epoch after the last.
    Incremented,
    /// A checkpoint, or a skip.
    Resumed,
}

/// So many steps are skipped, from this position on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Skip {
    pub steps: u64,
    pub epoch: u64,
    pub sample_in_epoch: u64,
    /// What had chosen that position.
    pub origin: Origin,
}

impl Deref for Start {
    type Target = EpochStart;

    fn deref(&self) -> &EpochStart {
        &self.order
    }
}

impl Start {
    /// The beginning of an epoch.
    pub fn of_epoch(epoch: u64) -> Self {
        Self { order: EpochStart::of_epoch(epoch), ..Self::default() }
    }

    /// The beginning of another epoch of the same run.
    pub fn moved_to(&self, epoch: u64) -> Self {
        Self { order: self.order.moved_to(epoch), history: self.history.clone(), ..Self::default() }
    }

    pub(crate) fn origin_before_skip(&self) -> Origin {
        self.skip.map_or(self.origin, |skip| skip.origin)
    }

    /// The order's start as it was before any skip. Only lanes know how far their steps reach.
    pub(crate) fn before_skip(&self) -> EpochStart {
        match self.skip.filter(|_| self.lanes.is_none()) {
            None => self.order.clone(),
            Some(Skip { epoch, sample_in_epoch, .. }) => {
                EpochStart { sample_in_epoch, ..self.order.beginning_of(epoch) }
            }
        }
    }

    /// The order's start beyond all that has been read, which a mixture can't change any more.
    pub(crate) fn first_unread(&self) -> EpochStart {
        let mut start = self.before_skip();
        match &self.lanes {
            Some(lanes) if lanes.has_plain_epochs() => start.sample_in_epoch = lanes.rows_read(),
            Some(lanes) => start.row = Some(lanes.rows_read()),
            None => {}
        }
        start
    }

    /// Whether this is another start, moved on by skipping steps.
    pub fn is_skip_from(&self, other: &Self) -> bool {
        self.skip.is_some()
            && self.before_skip().epoch == other.epoch
            && self.before_skip().sample_in_epoch == other.sample_in_epoch
    }

    /// Refuses to read samples one by one from where lanes stopped.
    pub fn check_plain(&self) -> Result<()> {
        match self.lanes {
            None => Ok(()),
            Some(_) => Err(invalid!(
                "the state is of packed, bucketed or filtered batches, so only batches with the same `pack`, `bucket`, `where` and `transforms` can go on from it"
            )),
        }
    }
}
