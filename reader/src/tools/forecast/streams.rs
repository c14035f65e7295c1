//! What each stream gives to a run.

use super::Scenario;
use crate::Result;
use crate::order::{EpochStart, Job};

/// The stretches of the run for which shares are told.
const STRETCHES: u64 = 200;

/// One stream, over all epochs.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct StreamForecast {
    /// The samples that it gives.
    pub given: u64,
    /// How often those go through it.
    pub epochs: f64,
    /// The step at which each stretch of the run ends, and its share of that stretch.
    pub shares: Vec<(u64, f64)>,
}

/// The epochs that a mixture's caps leave of the scenario's, and a notice if they end the run.
pub(super) fn epochs_before_the_end(
    job: &Job,
    scenario: &Scenario,
) -> Result<(u64, Option<String>)> {
    for epoch in 0..scenario.epochs {
        if let Some(end) = job.mixture_end(&EpochStart::of_epoch(epoch))? {
            let has_begun = job.as_of(&EpochStart::of_epoch(epoch))?.epoch_size() > 0;
            let step = end / job.global_batch_size();
            let notice = format!(
                "the run ends at step {step}, where every stream that has a weight has reached its `max_epochs`"
            );
            return Ok(((epoch + u64::from(has_begun)).max(1), Some(notice)));
        }
    }
    Ok((scenario.epochs, None))
}

/// `steps` are those of all epochs.
pub(super) fn forecast(job: &Job, scenario: &Scenario, steps: u64) -> Result<Vec<StreamForecast>> {
    if !job.has_mixture() {
        let streams = job.mix.shares().iter().map(|share| {
            let given = share.choose * scenario.epochs;
            let shares = vec![(steps, share.choose as f64 / job.epoch_size().max(1) as f64)];
            StreamForecast { given, epochs: given as f64 / share.samples.max(1) as f64, shares }
        });
        return Ok(streams.collect());
    }
    let order = job.mixture_order_at(&EpochStart::default())?;
    let end = job.mixture_end(&EpochStart::of_epoch(scenario.epochs - 1))?.unwrap_or(u64::MAX);
    let mut streams = vec![StreamForecast::default(); job.mix.shares().len()];
    let mut before = 0;
    for step in (1..=STRETCHES).map(|stretch| steps * stretch / STRETCHES) {
        let position = (step * job.global_batch_size()).min(end);
        if position == before {
            continue;
        }
        for (stream, (given, epochs)) in streams.iter_mut().zip(order.given_before(position)?) {
            stream.shares.push((step, (given - stream.given) as f64 / (position - before) as f64));
            stream.given = given;
            stream.epochs = epochs;
        }
        before = position;
    }
    Ok(streams)
}
