//! A packed job, as the job of whole documents that reads the same shards at the same times.

use super::{Forecast, PlannedStream, Scenario, StreamForecast};
use crate::order::{EpochStart, Mixture};
use crate::{Result, TokenPlan};

/// A scenario in documents, and how its steps become those of the packed job.
pub struct InDocuments {
    /// What to forecast.
    pub scenario: Scenario,
    /// The packed job's steps for each of the scenario's, whose batches have whole documents.
    stretch: f64,
    fitted_block_size: Option<u64>,
}

impl InDocuments {
    /// `packed` has the batch size in rows. If the job `has_steps`, those take the place of its epochs.
    pub fn new(
        packed: &Scenario,
        streams: &[PlannedStream<'_>],
        plan: &TokenPlan,
        has_steps: bool,
    ) -> Result<Self> {
        let job = packed.job(streams)?;
        let samples = plan.streams.iter().map(|own| own.samples as f64).sum::<f64>().max(1.0);
        let ranks = job.world().size() as f64;
        let batch_size = samples / plan.steps.max(1) as f64 / ranks;
        let mut scenario = packed.clone();
        scenario.order.batch_size = (batch_size.round() as u64).clamp(1, 1 << 24);
        let stretch = scenario.order.batch_size as f64 / batch_size;
        scenario.step_time =
            std::time::Duration::try_from_secs_f64(packed.step_time.as_secs_f64() * stretch)
                .unwrap_or(packed.step_time);
        if packed.mixture.is_some() {
            scenario.mixture = Some(mixture_of(plan, streams.len()));
            // The run fits its shuffle to the weights of rows, and not to these of documents.
            scenario.order.shuffle_block_size = Some(job.shuffle_shape(&EpochStart::default()).1);
        }
        if has_steps || packed.mixture.is_some() {
            // Rounded down, so that a run of whole epochs gets no further one.
            scenario.cover(streams, ((plan.steps as f64 / stretch) as u64).max(1))?;
        }
        scenario.length_spread = spread_of(plan, streams, packed.mixture.is_some()).min(1000.0);
        scenario.lanes = (scenario.length_spread > 0.0).then_some(plan.lanes);
        Ok(Self { scenario, stretch, fitted_block_size: job.fitted_block(&EpochStart::default()) })
    }

    /// Makes the scenario's forecast count the packed job's steps and tokens.
    pub fn restate(&self, forecast: &mut Forecast, plan: &TokenPlan) {
        let restated = |step: &mut u64| *step = (*step as f64 * self.stretch).round() as u64;
        let moments = forecast.nodes.iter_mut().flat_map(|node| &mut node.timeline);
        moments.for_each(|moment| restated(&mut moment.step));
        forecast
            .uses
            .iter_mut()
            .flat_map(|span| [&mut span.first, &mut span.last])
            .for_each(restated);
        forecast.fitted_block_size = self.fitted_block_size;
        restated(&mut forecast.steps);
        restated(&mut forecast.all_steps);
        let of_stream = |(stream, own): (usize, &crate::StreamPlan)| {
            let shares = plan.stretches.iter().map(|stretch| {
                let all: f64 = stretch.tokens.iter().sum();
                (
                    stretch.end.round() as u64,
                    if all > 0.0 { stretch.tokens[stream] / all } else { 0.0 },
                )
            });
            StreamForecast { given: own.samples, epochs: own.epochs, shares: shares.collect() }
        };
        forecast.streams = plan.streams.iter().enumerate().map(of_stream).collect();
    }
}

/// The plan has taken the caps into account.
fn mixture_of(plan: &TokenPlan, streams: usize) -> Mixture {
    let (mut mixture, mut position) = (Mixture::new(vec![1.0; streams]), 0.0);
    for stretch in &plan.stretches {
        let samples: f64 = stretch.samples.iter().sum();
        if samples > 0.0 {
            mixture = mixture.then(position as u64, stretch.samples.clone());
        }
        position += samples;
    }
    mixture
}

/// The spread of lengths with which a single stream's lanes would keep as many bytes in use.
fn spread_of(plan: &TokenPlan, streams: &[PlannedStream<'_>], has_mixture: bool) -> f64 {
    let samples: f64 = plan.streams.iter().map(|own| own.samples as f64).sum();
    let (mut sum, mut all_bytes) = (0.0, 0.0);
    for (own, stream) in plan.streams.iter().zip(streams).filter(|(own, _)| own.samples > 0) {
        let stored: f64 = stream.index.shards.iter().map(|entry| entry.raw_data.bytes as f64).sum();
        let bytes = own.samples as f64 * stored / stream.index.samples() as f64;
        // In a mixture lanes drift in each stream, and by more steps in one that gives fewer samples.
        let slowness = if has_mixture { (samples / own.samples as f64).sqrt() } else { 1.0 };
        sum += if own.is_counted { 0.0 } else { bytes * own.length_spread * slowness };
        all_bytes += bytes;
    }
    sum / all_bytes.max(1.0)
}
