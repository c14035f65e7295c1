//! How weights that are set during a run reach a rank's readers.
//!
//! A reader claims positions before it hands their samples out. A change is taken only for
//! positions that nobody has claimed, and every later claim learns of it.

use std::fmt::Debug;
use std::sync::Arc;

use super::changes::Changes;
use super::order::MixtureOrder;
use crate::Result;

/// What a rank's readers share with whoever sets its weights.
pub(crate) trait WeightUpdates: Debug + Send + Sync {
    /// Claims all positions before `end`. Gives a number that moves with each change.
    fn claim(&self, end: u64) -> u64;

    /// The end of all claims so far.
    fn claimed(&self) -> u64;

    /// The changes so far. This never waits.
    fn changes(&self) -> Result<Changes>;

    /// The same, but one that is under way either is among them or will see the claims so far.
    fn settled_changes(&self) -> Result<Changes>;
}

/// One reader's view of the [`WeightUpdates`].
pub(crate) struct UpdateWatcher {
    updates: Option<Arc<dyn WeightUpdates>>,
    seen: Option<u64>,
}

impl UpdateWatcher {
    pub fn new(updates: Option<Arc<dyn WeightUpdates>>) -> Self {
        Self { updates, seen: None }
    }

    /// Claims the positions before `end`, and tells whether the weights are known to be unchanged.
    #[inline]
    pub fn claim(&self, end: u64) -> bool {
        self.updates.as_ref().is_none_or(|updates| self.seen == Some(updates.claim(end)))
    }

    /// Claims the positions before `end`, and gives the order that holds for them, if it is another.
    pub fn follow(&mut self, order: &MixtureOrder, end: u64) -> Result<Option<Arc<MixtureOrder>>> {
        let Some(updates) = &self.updates else { return Ok(None) };
        let version = Some(updates.claim(end));
        if std::mem::replace(&mut self.seen, version) == version {
            return Ok(None);
        }
        Ok(order.with_changes(&updates.settled_changes()?).map(Arc::new))
    }
}
