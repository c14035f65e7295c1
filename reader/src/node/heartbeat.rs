//! How a lock's holder tells those who wait that its work goes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Beats that come sooner than this after the last are dropped, since each is a system call.
const LEAST_GAP: Duration = Duration::from_millis(50);

/// To be beaten whenever some work has made progress. The default one tells nobody.
#[derive(Clone, Default)]
pub(crate) struct Heartbeat(Option<Arc<dyn Fn() + Send + Sync>>);

impl Heartbeat {
    pub fn new(tell: impl Fn() + Send + Sync + 'static) -> Self {
        let began = Instant::now();
        let last_gap = AtomicU64::new(0);
        Self(Some(Arc::new(move || {
            let gap = began.elapsed().div_duration_f64(LEAST_GAP) as u64;
            if last_gap.swap(gap, Relaxed) != gap {
                tell();
            }
        })))
    }

    pub fn beat(&self) {
        if let Some(tell) = &self.0 {
            tell();
        }
    }

    /// One that beats both.
    pub fn and(&self, other: Self) -> Self {
        let own = self.clone();
        Self(Some(Arc::new(move || {
            own.beat();
            other.beat();
        })))
    }
}
