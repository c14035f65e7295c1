use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mds_store::Cancel;

/// Stops one iterator's fetches and waits, from any thread. The iterator then gives an error.
#[derive(Debug, Clone, Default)]
pub struct Stopper(Arc<AtomicBool>);

impl Stopper {
    /// Doesn't wait for anything to end.
    pub fn stop(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether [`Self::stop`] has been called.
    pub fn is_stopped(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// What cancels when this stops, or when `other` does.
    pub(crate) fn or(&self, other: Cancel) -> Cancel {
        let stopper = self.clone();
        let own = Cancel::when(move || stopper.is_stopped());
        Cancel::with_check(move || own.check().and_then(|()| other.check()))
    }
}
