//! Converts between a run's positions, its steps and its tokens.

use super::milestone::Milestone;
use crate::order::lanes::UNREACHED;

/// [`Clock::reading`] counts in these parts of a step, since a ramp may begin or change inside one.
const PARTS: u128 = 1 << 16;

/// The batch sizes and row lengths that a run has had. The latest go on for ever.
#[derive(Debug, Clone, Default)]
pub(crate) struct Clock {
    /// By position. The first is from 0.
    steps: Vec<Stretch>,
    /// The same, or none if nothing is packed.
    tokens: Vec<Stretch>,
}

/// Positions over which steps or tokens go by at one rate.
#[derive(Debug, Clone, Copy)]
struct Stretch {
    position: u64,
    /// The first position that hadn't been read when it began. A bucket reads beyond `position`.
    unread: u64,
    /// The steps or tokens before `position`.
    before: u64,
    /// The positions in a step, or the tokens in a row.
    size: u64,
}

impl Clock {
    /// That of a run which begins with this global batch size.
    pub fn new(global_batch: u64) -> Self {
        let mut clock = Self::default();
        clock.set_batch(0, 0, 0, global_batch);
        clock
    }

    /// Notes that `step` begins at `position`, and forgets the steps that lay beyond.
    pub fn set_batch(&mut self, position: u64, unread: u64, step: u64, global_batch: u64) {
        let size = global_batch.max(1);
        forget_from(&mut self.steps, position);
        let goes_on = self.steps.last().is_some_and(|last| {
            let positions = step.checked_sub(last.before).and_then(|steps| steps.checked_mul(size));
            last.size == size && positions == Some(position - last.position)
        });
        if !goes_on {
            self.steps.push(Stretch { position, unread, before: step, size });
        }
    }

    /// Notes that rows have this length from `position` on.
    pub fn set_length(&mut self, position: u64, unread: u64, length: u64) {
        forget_from(&mut self.tokens, position);
        let before = self.tokens_at(position).unwrap_or(0);
        self.tokens.push(Stretch { position, unread, before, size: length.max(1) });
    }

    /// The step that has a position. One that was skipped goes with the step after it.
    pub fn step_at(&self, position: u64) -> u64 {
        (self.parts_before(position) / PARTS).try_into().unwrap_or(u64::MAX)
    }

    /// The steps before a position, with a part of its own.
    pub fn steps_before(&self, position: u64) -> f64 {
        self.parts_before(position) as f64 / PARTS as f64
    }

    fn parts_before(&self, position: u64) -> u128 {
        let next = self.steps.iter().find(|own| own.position > position);
        let most = next.map_or(u128::MAX, |next| u128::from(next.before) * PARTS);
        self.reading(Milestone::Step(0), position).min(most)
    }

    /// The first position of a step.
    pub fn start_of(&self, step: u64) -> u64 {
        self.position_of(Milestone::Step(step)).unwrap_or(0)
    }

    /// The tokens before a row, if rows are packed.
    pub fn tokens_at(&self, row: u64) -> Option<u64> {
        let own = self.tokens.iter().rfind(|own| own.position <= row)?;
        Some(own.before.saturating_add((row - own.position).saturating_mul(own.size)))
    }

    /// The first position that has reached a milestone. `None` for tokens, unless rows are packed.
    pub fn position_of(&self, milestone: Milestone) -> Option<u64> {
        let (stretches, count) = match milestone {
            Milestone::Position(position) => return Some(position),
            Milestone::Step(step) => (&self.steps, step),
            Milestone::Tokens(tokens) => (&self.tokens, tokens),
        };
        // The last, since the step after a skip is also the first that was skipped.
        let index = stretches.iter().rposition(|own| own.before <= count).unwrap_or(0);
        let own = stretches.get(index)?;
        let left = count.saturating_sub(own.before);
        let positions = match milestone {
            Milestone::Tokens(_) => left.div_ceil(own.size),
            _ => left.saturating_mul(own.size),
        };
        let end = stretches.get(index + 1).map_or(UNREACHED, |next| next.position);
        Some(own.position.saturating_add(positions).min(end).min(UNREACHED - 1))
    }

    /// How far a position is in the unit of a milestone. Only ratios of differences have a meaning.
    pub(super) fn reading(&self, unit: Milestone, position: u64) -> u128 {
        match unit {
            Milestone::Position(_) => position.into(),
            Milestone::Tokens(_) => self.tokens_at(position).unwrap_or(0).into(),
            Milestone::Step(_) => {
                self.steps.iter().rfind(|own| own.position <= position).map_or(0, |own| {
                    let parts = u128::from(position - own.position) * PARTS / u128::from(own.size);
                    u128::from(own.before) * PARTS + parts
                })
            }
        }
    }

    /// The first position whose batch size is sure. Steps that were skipped before the run's first
    /// have left none in the history.
    pub(super) fn known_from(&self) -> u64 {
        self.steps.iter().rfind(|own| own.before == 0).map_or(0, |own| own.unread)
    }

    /// The positions from which rows were made under other rates, in order. The first is 0.
    pub(super) fn changes(&self) -> Vec<u64> {
        let all = self.steps.iter().chain(&self.tokens).map(|own| own.unread);
        let mut changes = Vec::from_iter(all.chain([0]).filter(|&at| at < UNREACHED));
        changes.sort_unstable();
        changes.dedup();
        changes
    }

    /// The clock by which a position was read, before any later change was known.
    pub(super) fn as_of(&self, position: u64) -> Self {
        let known = |all: &[Stretch]| {
            Vec::from_iter(all.iter().copied().take_while(|own| own.unread <= position))
        };
        Self { steps: known(&self.steps), tokens: known(&self.tokens) }
    }
}

fn forget_from(stretches: &mut Vec<Stretch>, position: u64) {
    stretches.truncate(stretches.partition_point(|own| own.position < position));
}
