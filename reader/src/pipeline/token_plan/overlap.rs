//! How far lanes drift apart where nothing is counted. Each gets equally many samples, and gives
//! equally many tokens, so the one with the shortest documents ends its part first.

use super::measuring::Measured;
use super::run::Run;
use super::tally::{Figure, Tally};

/// For each stream, the standard deviation of a sample's tokens over their mean. Without a mixture,
/// a lane reads all streams as one.
pub(super) fn spreads(run: &Run, measured: &[Measured]) -> Vec<f64> {
    let tallies = measured.iter().map(|own| &own.by_shape[run.latest_shape()].tally);
    let spread = |own: &Tally| {
        let squared = own[Figure::Squares] * own[Figure::Samples] / own[Figure::Tokens].powi(2);
        (squared - 1.0).max(0.0).sqrt()
    };
    if run.mixture.is_some() {
        return tallies.map(spread).collect();
    }
    let mut all = Tally::default();
    for (stream, own) in tallies.enumerate() {
        all.add(own, run.chosen[stream] / run.samples_of(stream).max(1.0));
    }
    vec![spread(&all); measured.len()]
}

/// The share of an epoch that is unseen when the first lane begins the next.
pub(super) fn of_stream(run: &Run, stream: usize, spread: f64) -> f64 {
    if run.is_counted(stream) || run.is_one_epoch() {
        return 0.0;
    }
    let samples =
        if run.mixture.is_some() { run.samples_of(stream) } else { run.chosen.iter().sum() };
    shortfall(spread, samples, run.lanes.count)
}

/// By how much the least of the lanes' tokens falls short of their mean, once all have shared so many
/// samples. A lane's sum is taken to be log-normal.
pub(super) fn shortfall(spread: f64, samples: f64, lanes: u64) -> f64 {
    if lanes == 1 || samples == 0.0 {
        return 0.0;
    }
    let variance = (spread * spread * lanes as f64 / samples).ln_1p();
    1.0 - (-expected_maximum(lanes) * variance.sqrt() - variance / 2.0).exp()
}

/// That of so many draws from the standard normal distribution.
fn expected_maximum(draws: u64) -> f64 {
    const WIDTH: f64 = 0.01;
    let (mut below, mut mean) = (0f64, 0.0);
    for at in -800..800 {
        let x = (f64::from(at) + 0.5) * WIDTH;
        let before = below.powf(draws as f64);
        below += (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt() * WIDTH;
        mean += x * (below.min(1.0).powf(draws as f64) - before.min(1.0));
    }
    mean
}
