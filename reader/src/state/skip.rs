//! Skipping steps. They don't count among a run's steps.

use super::{Origin, Skip, Start};
use crate::Result;
use crate::error::invalid;
use crate::order::{EpochStart, Job, UNREACHED};

impl Job {
    /// The start so many global batches after another. Later epochs go by `later`.
    ///
    /// Whether the pass will have lanes isn't known yet. So the position moves as it would without
    /// them, and the start keeps the steps for lanes to skip in their own way.
    pub(super) fn skip(&self, start: &Start, later: &EpochStart, steps: u64) -> Result<Start> {
        let none_yet = Skip {
            steps: 0,
            epoch: start.epoch,
            sample_in_epoch: start.sample_in_epoch,
            origin: start.origin,
        };
        let earlier = start.skip.unwrap_or(none_yet);
        let skip = Some(Skip { steps: earlier.steps.saturating_add(steps), ..earlier });
        if skip.is_some_and(|skip| skip.steps >= UNREACHED) {
            return Err(invalid!("steps and epochs must be below 2**53"));
        }
        if start.lanes.is_some() {
            return Ok(Start { skip, ..start.clone() });
        }
        self.check_start(start)?;
        let (mut order, step) = self.locate_step(start, later, steps, false)?;
        let is_trusted = order.sample_in_epoch > 0 && order.fingerprint.is_none();
        order.sample_in_epoch += step * self.global_batch_size();
        if !is_trusted {
            order.fingerprint = self.fingerprint_at(&order, order.sample_in_epoch);
        }
        let moved = order.sample_in_epoch.wrapping_sub(start.sample_in_epoch) as i64;
        let before =
            if start.step.is_none() { start.begun_plainly(self, false)? } else { start.clone() };
        let mut skipped = Start {
            order,
            origin: Origin::Resumed,
            has_begun: false,
            skip,
            skipped_samples: start.skipped_samples.saturating_add(moved),
            ..before
        };
        skipped.place_keys(self, start)?;
        Ok(skipped)
    }
}
