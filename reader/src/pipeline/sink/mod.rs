//! Where a batch's arrays go: the host's memory, or a GPU's.

#[cfg(feature = "cuda")]
pub mod gpu;
pub(super) mod host;

use std::sync::Arc;

use crate::Result;
use crate::pipeline::collate::array_plan::ArrayPlan;

pub(crate) trait Sink: Send + Sync + 'static {
    type Array: Send + 'static;

    fn place(&self, plans: &[ArrayPlan<'_>]) -> Result<Vec<Self::Array>>;

    /// Called on each gathering thread, before anything else.
    fn prepare_thread(&self) -> Result<()> {
        Ok(())
    }

    fn upkeep(&self) -> Option<Arc<dyn Upkeep>> {
        None
    }
}

/// Work that a sink needs done now and then, on the thread that takes the batches.
pub(crate) trait Upkeep: Send + Sync {
    fn is_due(&self) -> bool;

    /// This may wait.
    fn run(&self) -> Result<()>;
}
