//! When a mixture's reader plans its use of shards anew.

use std::time::{Duration, Instant};

#[derive(Default)]
pub(super) struct Replanning {
    /// At this step at the latest.
    due_at: u64,
    /// Whether things have changed since. Then it is due once it would cost little of the time.
    pub is_stale: bool,
    rests_until: Option<Instant>,
}

impl Replanning {
    pub fn is_due(&self, step: u64) -> bool {
        step >= self.due_at
            || self.is_stale && self.rests_until.is_none_or(|time| Instant::now() >= time)
    }

    pub fn note_done(&mut self, took: Duration, due_at: u64) {
        *self = Self { due_at, is_stale: false, rests_until: Some(Instant::now() + 20 * took) };
    }
}
