//! How weights that are set during a run reach a rank's readers.
//!
//! A reader claims positions before it hands their samples out. A change is taken only for
//! positions that nobody has claimed, and every later claim learns of it.

use std::fmt::Debug;
use std::sync::Arc;

use super::blend::Blend;
use super::course::Change;
use crate::Result;

/// What a rank's readers share with whoever sets its weights.
pub(crate) trait Helm: Debug + Send + Sync {
    /// Claims all positions before `end`. Gives a number that moves with each change.
    fn claim(&self, end: u64) -> u64;

    /// The end of all claims so far.
    fn claimed(&self) -> u64;

    /// The changes so far. This never waits.
    fn changes(&self) -> Result<Vec<Change>>;

    /// The same, but one that is under way either is among them or will see the claims so far.
    fn settled_changes(&self) -> Result<Vec<Change>>;
}

/// One reader's end of a helm.
pub(crate) struct Watch {
    helm: Option<Arc<dyn Helm>>,
    seen: Option<u64>,
}

impl Watch {
    pub fn new(helm: Option<Arc<dyn Helm>>) -> Self {
        Self { helm, seen: None }
    }

    /// Claims the positions before `end`, and tells whether the weights are known to be unchanged.
    #[inline]
    pub fn claim(&self, end: u64) -> bool {
        self.helm.as_ref().is_none_or(|helm| self.seen == Some(helm.claim(end)))
    }

    /// Claims the positions before `end`, and gives the blend that holds for them, if it is another.
    pub fn follow(&mut self, blend: &Blend, end: u64) -> Result<Option<Arc<Blend>>> {
        let Some(helm) = &self.helm else { return Ok(None) };
        let version = Some(helm.claim(end));
        if std::mem::replace(&mut self.seen, version) == version {
            return Ok(None);
        }
        Ok(blend.with_changes(helm.settled_changes()?).map(Arc::new))
    }
}
