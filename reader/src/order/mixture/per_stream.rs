//! The steps of a mixture with `per_stream` batching, in which one pick fills a whole global batch.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::history::{MixtureHistory, rise_from_zero};
use crate::Result;
use crate::error::invalid;
use crate::order::lanes::UNREACHED;
use crate::order::{BatchingMethod, Job};

/// Every global batch size that the run has had, by position. The first is from 0.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct StepSizes(Vec<StepSize>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct StepSize {
    from: u64,
    /// The steps before `from`, with those that were skipped.
    steps_before: u64,
    size: u64,
}

impl StepSizes {
    fn at(&self, position: u64) -> StepSize {
        self.0[self.0.partition_point(|own| own.from <= position) - 1]
    }

    pub fn size_at(&self, position: u64) -> u64 {
        self.at(position).size
    }

    pub fn largest(&self) -> u64 {
        self.0.iter().map(|own| own.size).fold(0, u64::max)
    }

    /// The next position after this one at which the size changes.
    pub fn next_change(&self, position: u64) -> Option<u64> {
        self.0.get(self.0.partition_point(|own| own.from <= position)).map(|next| next.from)
    }

    /// The step that has a position.
    pub fn step_at(&self, position: u64) -> u64 {
        let own = self.at(position);
        own.steps_before + (position - own.from) / own.size
    }

    /// How many steps begin before a position.
    pub fn steps_before(&self, position: u64) -> u64 {
        position.checked_sub(1).map_or(0, |last| self.step_at(last) + 1)
    }

    pub fn positions_of(&self, step: u64) -> Range<u64> {
        let own = self.0[self.0.partition_point(|own| own.steps_before <= step) - 1];
        let start = own.from.saturating_add((step - own.steps_before).saturating_mul(own.size));
        start..start.saturating_add(own.size)
    }

    /// Whether arithmetic on those of a state is safe.
    pub fn are_sound(&self) -> bool {
        let follows = |one: &StepSize, next: &StepSize| {
            let steps = next.steps_before - one.steps_before;
            steps.checked_mul(one.size) == Some(next.from - one.from)
        };
        rise_from_zero(self.0.iter().map(|own| own.from))
            && rise_from_zero(self.0.iter().map(|own| own.steps_before))
            && self.0.iter().all(|own| (1..UNREACHED).contains(&own.size))
            && self.0.is_sorted_by(follows)
    }
}

/// The one of `size` numbers from `first` on that equals `other` modulo `size`.
///
/// A step's positions and draws are paired like this. The number of ranks divides the size, so a
/// rank reads the same canonical nodes in every step, as it does with `random` batching.
pub(super) fn congruent(other: u64, first: u64, size: u64) -> u64 {
    first + (other % size + size - first % size) % size
}

impl Job {
    /// For a run that begins now.
    pub(super) fn first_step_sizes(&self) -> Option<StepSizes> {
        let first = StepSize { from: 0, steps_before: 0, size: self.global_batch_size() };
        (self.settings.batching_method == BatchingMethod::PerStream).then(|| StepSizes(vec![first]))
    }
}

impl MixtureHistory {
    /// How many positions one pick of a stream fills, at a position.
    pub(super) fn positions_per_pick(&self, position: u64) -> u64 {
        self.per_stream.as_ref().map_or(1, |sizes| sizes.size_at(position))
    }

    /// Records that a run goes on from a position with a job's global batch size.
    pub(super) fn resume_batching(&mut self, job: &Job, position: u64) -> Result<()> {
        let given = job.first_step_sizes();
        match &mut self.per_stream {
            _ if position == 0 => self.per_stream = given,
            None if given.is_none() => {}
            Some(sizes) if given.is_some() => {
                let steps_before = sizes.step_at(position);
                let step = sizes.positions_of(steps_before);
                if step.start != position {
                    return Err(invalid!(
                        "the state is at position {position}, inside a global batch, but `per_stream` batching resumes only between those: save it after a whole one, as at {} or {}",
                        step.start,
                        step.end
                    ));
                }
                sizes.0.retain(|own| own.from < position);
                sizes.0.push(StepSize {
                    from: position,
                    steps_before,
                    size: job.global_batch_size(),
                });
                sizes.0.dedup_by_key(|own| own.size);
            }
            saved => {
                let method = if saved.is_some() { "per_stream" } else { "random" };
                return Err(invalid!(
                    "the state's mixture has `{method}` batching, which decides where each stream is: resume it with `batching_method=\"{method}\"`"
                ));
            }
        }
        Ok(())
    }

    /// Refuses to read a global batch that would have several streams under `per_stream`.
    pub(super) fn check_step(&self, positions: Range<u64>) -> Result<()> {
        let Some(sizes) = &self.per_stream else { return Ok(()) };
        let step = sizes.positions_of(sizes.step_at(positions.start));
        if step == positions {
            return Ok(());
        }
        Err(invalid!(
            "this run's `per_stream` batches have {} samples at position {}, so they can't be read {} at a time: to change the global batch size, load a state from there",
            step.end - step.start,
            positions.start,
            positions.end - positions.start
        ))
    }
}
