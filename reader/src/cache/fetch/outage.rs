//! Waiting for a remote that has answered before, and now doesn't.

use std::time::{Duration, Instant};

use mds_store::{Cancel, Error, Refusal, Result, outage_budget};

use crate::node::Heartbeat;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// One shard's tries.
#[derive(Default)]
pub(super) struct Outage {
    /// The first failure.
    began: Option<Instant>,
    has_warned: bool,
}

impl Outage {
    /// Pauses before the next try, or gives up with `error` once the budget is used. The store's own
    /// pauses between attempts keep the ranks apart.
    pub fn wait_after(
        &mut self,
        error: Error,
        heartbeat: &Heartbeat,
        cancel: &Cancel,
    ) -> Result<()> {
        let budget = outage_budget()?;
        // The store has waited that out already.
        if error.cause().is_some_and(|refusal: &Refusal| matches!(refusal.status, 429 | 503)) {
            return Err(error);
        }
        let lasted = self.began.get_or_insert_with(Instant::now).elapsed();
        let Some(left) = budget.checked_sub(lasted).filter(|left| !left.is_zero()) else {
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
