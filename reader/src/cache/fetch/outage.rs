//! Waiting for a remote that has answered before, and now doesn't.

use std::time::{Duration, Instant};

use mds_store::{Cancel, Error, Result, outage_budget};

use crate::node::Heartbeat;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// One shard's tries.
pub(super) struct Outage {
    began: Instant,
    has_warned: bool,
}

impl Outage {
    pub fn begin() -> Self {
        Self { began: Instant::now(), has_warned: false }
    }

    /// Pauses before the next try, or gives up with `error` once the budget is used. The store's own
    /// pauses between attempts keep the ranks apart.
    pub fn wait_after(
        &mut self,
        error: Error,
        heartbeat: &Heartbeat,
        cancel: &Cancel,
    ) -> Result<()> {
        let budget = outage_budget()?;
        let lasted = self.began.elapsed();
        let Some(left) = budget.checked_sub(lasted) else {
            return Err(if self.has_warned {
                error.adding(format_args!("; it has failed for {lasted:.0?}"))
            } else {
                error
            });
        };
        if !std::mem::replace(&mut self.has_warned, true) {
            log::warn!("{error}. It is tried again for up to {budget:?}");
        }
        let until = Instant::now() + (lasted / 4).min(LONGEST_PAUSE).min(left);
        while Instant::now() < until {
            // Those who wait for this shard would only fail in the same way.
            heartbeat.beat();
            cancel.sleep(Cancel::PATIENCE)?;
        }
        Ok(())
    }
}
