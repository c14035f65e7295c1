//! What a packed run will take from each stream, worked out before it starts.
//!
//! [`measuring`] runs the real transforms over a stream, or over the part that [`sampling`] picks.
//! [`fill`] packs the lengths that come of that, and [`course`] follows the weights through the rows.

mod course;
mod fill;
mod measuring;
mod overlap;
mod run;
mod sampling;
mod tables;
mod tally;

use serde::Serialize;

use self::course::Course;
use self::measuring::Measured;
use self::run::Run;
use self::tally::{Figure, Tally};
use super::driver::Driver;
use super::options::BatchOptions;
use crate::Result;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::order::Job;

/// An error above this is pointed out.
const LARGE_ERROR: f64 = 0.02;

/// How much of the data a plan reads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Measure {
    /// All of a small stream, and a sample of a large one. With `count`, all.
    #[default]
    Sample,
    /// Every sample, however long that takes.
    All,
}

/// A packed run in figures. Steps count from 0. It displays as tables.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct TokenPlan {
    /// The run's steps. Without `steps` and a mixture, one epoch's.
    pub steps: u64,
    /// Whether `max_epochs` ends it before the `steps` that were asked for.
    pub ends_early: bool,
    /// The tokens in all rows, without padding.
    pub tokens: u64,
    /// The rest of all rows.
    pub padding_tokens: u64,
    /// The packers that rows come from in turn.
    pub lanes: u64,
    /// In the data set's order.
    pub streams: Vec<StreamPlan>,
    /// What a user should be told.
    pub notices: Vec<String>,
    /// The run in a few hundred parts at most.
    #[serde(skip)]
    pub stretches: Vec<Stretch>,
}

/// One stream, over the whole run.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct StreamPlan {
    /// Its name, or else its number.
    pub name: String,
    /// The tokens that it gives.
    pub tokens: u64,
    /// Their share of all streams' tokens.
    pub share: f64,
    /// The samples that are read for them, with those that are dropped.
    pub samples: u64,
    /// How often those go through it.
    pub epochs: f64,
    /// The tokens in one of its epochs.
    pub tokens_per_epoch: u64,
    /// The relative error of that, at 95% confidence. 0 if all its samples were measured.
    pub error: f64,
    /// Whether the run counts it, so that its epochs are exact.
    pub is_counted: bool,
    /// The share of an epoch that is still unseen when the first lane begins the next.
    pub overlap: f64,
    /// The standard deviation of the tokens of the samples that a lane reads, over their mean.
    pub length_spread: f64,
    /// The step in which it has given one epoch, if it comes to that.
    pub first_epoch_ends_at: Option<u64>,
    /// The step in which it reaches its `max_epochs`, if it comes to that.
    pub runs_out_at: Option<u64>,
    /// The padding in its rows.
    pub padding_tokens: u64,
    /// What it loses.
    #[serde(flatten)]
    pub losses: Losses,
}

/// What is read during the run, and not trained on.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct Losses {
    /// Samples for which `where` doesn't hold.
    pub dropped_by_where: u64,
    /// Samples that `exclude` lists.
    pub excluded_samples: u64,
    /// Samples for which a generator gives nothing.
    pub dropped_by_transforms: u64,
    /// Samples that are bad, or have nothing to learn.
    pub skipped_samples: u64,
    /// Documents that are left out since they are longer than a row.
    pub dropped_as_overlong: u64,
    /// Documents that lose their end.
    pub truncated_documents: u64,
    /// The tokens that those two kinds lose.
    pub lost_tokens: u64,
}

/// Some steps that follow each other.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Stretch {
    /// The steps before its end.
    pub end: f64,
    /// The samples that each stream gives in it.
    pub samples: Vec<f64>,
    /// Their tokens.
    pub tokens: Vec<f64>,
}

impl Dataset {
    /// See [`Loader::plan`](crate::Loader::plan).
    #[doc(hidden)]
    pub fn token_plan(
        &self,
        job: &Job,
        driver: &Driver,
        options: &BatchOptions,
        measure: Measure,
    ) -> Result<TokenPlan> {
        let run = Run::foresee(self, job, driver, options)?;
        let is_exact = measure == Measure::All || options.count == Some(true);
        plan_of(&run, &measuring::measure(&run, is_exact)?)
    }
}

fn plan_of(run: &Run, measured: &[Measured]) -> Result<TokenPlan> {
    let supplies = fill::supplies(run, measured)?;
    let spreads = overlap::spreads(run, measured);
    let mut notices = run.notices.clone();
    let wanted = run.steps_for(&supplies[run.latest_shape()], &mut notices);
    let steps = wanted.min(course::last_step(run, &supplies, &spreads, wanted));
    let course = Course::to(run, &supplies, run.clock.start_of(steps));
    if let Some(stream) = course.without_tokens {
        return Err(invalid!(
            "no token was found in stream {}, so its rows can't be filled: check `where` and `transforms`",
            run.name_of(stream)
        ));
    }
    let mut streams = Vec::new();
    for (stream, own) in measured.iter().enumerate() {
        let given = &course.streams[stream];
        let (mut sum, mut room) = (Tally::default(), 0.0);
        for ((shape, samples), supplies) in given.samples.iter().enumerate().zip(&supplies) {
            sum.add(&own.by_shape[shape].tally, samples / run.samples_of(stream).max(1.0));
            room += samples * supplies[stream].rows * run.shapes[shape].length as f64;
        }
        let epoch = &own.by_shape[run.latest_shape()].tally;
        streams.push(StreamPlan {
            name: run.name_of(stream),
            tokens: sum.whole(Figure::Tokens),
            share: 0.0,
            samples: given.samples.iter().sum::<f64>().round() as u64,
            epochs: given.epochs,
            tokens_per_epoch: epoch.whole(Figure::Tokens),
            error: own.error,
            is_counted: run.is_counted(stream),
            overlap: overlap::of_stream(run, stream, spreads[stream]),
            length_spread: spreads[stream],
            first_epoch_ends_at: given.first_epoch_ends.map(|row| run.clock.step_at(row)),
            runs_out_at: given.runs_out.map(|row| run.clock.step_at(row)),
            padding_tokens: (room - sum[Figure::Tokens]).round() as u64,
            losses: sum.losses(),
        });
    }
    let tokens = streams.iter().map(|own| own.tokens).fold(0, u64::saturating_add);
    streams.iter_mut().for_each(|own| own.share = own.tokens as f64 / tokens.max(1) as f64);
    if steps < wanted {
        notices.push(format!(
            "the run ends after about {steps} of its {wanted} steps, where `max_epochs` leaves no stream for the next row"
        ));
    }
    notices.extend(notice_of_lost_tokens(run, measured, &streams));
    notices.extend(notice_of_errors(&streams));
    Ok(TokenPlan {
        steps,
        ends_early: steps < wanted,
        tokens,
        padding_tokens: (course.room - course.tokens()).round() as u64,
        lanes: run.lanes.count,
        streams,
        notices,
        stretches: course.stretches,
    })
}

/// The run refuses such a loss, unless `overlong` was chosen.
fn notice_of_lost_tokens(run: &Run, measured: &[Measured], plans: &[StreamPlan]) -> Option<String> {
    let mut sum = Tally::default();
    for (own, plan) in measured.iter().zip(plans) {
        sum.add(&own.by_shape[run.latest_shape()].tally, plan.epochs);
    }
    let share = sum[Figure::TrainedButLost] / sum[Figure::TrainedIfWhole];
    (share > 0.01).then(|| {
        format!(
            "documents that are longer than a row lose {:.1}% of the trained tokens, which stops the run with an error: make rows longer, or set `overlong`",
            100.0 * share
        )
    })
}

fn notice_of_errors(plans: &[StreamPlan]) -> Option<String> {
    let rough = plans.iter().filter(|own| own.error > LARGE_ERROR && own.tokens > 0);
    let each =
        Vec::from_iter(rough.map(|own| format!("{:.1}% for {}", 100.0 * own.error, own.name)));
    (!each.is_empty()).then(|| {
        format!(
            "streams' tokens are known only to within {}. `exact=True`, or --exact, measures all samples",
            each.join(", ")
        )
    })
}
