//! Room that is known to be free, so that not every fetch has to look at a cache of many shards.
//!
//! A look costs time in proportion to the cached shards. So it frees a fixed part of the limit beyond
//! what is needed, and the fetches that follow share that out, under the same lock.

use std::time::{Duration, SystemTime};

use crate::node::StateFolder;

const NAME: &str = "spare";

/// With fewer cached shards, a look costs less than a fetch.
pub(super) const MANY_SHARDS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Spare {
    pub bytes: u64,
    /// Until then, fetches that are ahead of their readers don't look again.
    rests_until: Duration,
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Spare {
    /// The most that is kept free under a limit.
    pub fn most(limit: u64) -> u64 {
        limit / 64
    }

    /// After a look that took so long. Where it could free little, the next would do no better, so
    /// looks take at most a tenth of the time.
    pub fn after_look(free: u64, limit: u64, took: Duration) -> Self {
        let rest = if free < Self::most(limit) / 2 { 10 * took } else { Duration::ZERO };
        Self { bytes: free.min(Self::most(limit)), rests_until: now() + rest }
    }

    pub fn is_resting(self) -> bool {
        // The clock may have been set back.
        self.rests_until.checked_sub(now()).is_some_and(|left| left < Duration::from_secs(10))
    }

    pub fn read(state: &StateFolder, limit: u64) -> Option<Self> {
        let [own_limit, bytes, nanoseconds] =
            bytemuck::pod_collect_to_vec(&state.read(NAME)?).try_into().ok()?;
        (own_limit == limit)
            .then_some(Self { bytes, rests_until: Duration::from_nanos(nanoseconds) })
    }

    /// If it can't be stored, there is none.
    pub fn store(spare: Option<Self>, state: &StateFolder, limit: u64) {
        let words = spare.map(|spare| [limit, spare.bytes, spare.rests_until.as_nanos() as u64]);
        if !words.is_some_and(|words| state.write(NAME, bytemuck::cast_slice(&words))) {
            state.remove(NAME);
        }
    }
}
