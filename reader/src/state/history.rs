//! What has changed during a run, by step. It tells what any step held.
//!
//! A mixture's weights and streams are in its own history, which goes by position.

use serde::{Deserialize, Serialize};

use super::Start;
use super::StoredShape;
use super::exclusions::Exclusions;
use super::versions::Version;
use crate::Result;
use crate::error::invalid;
use crate::order::{Job, UNREACHED, World};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct History {
    /// By step. It is empty before the first pass, and after a state that had no history.
    pub periods: Vec<Period>,
    /// By first epoch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<Version>,
    /// Whether the latest pass had `steps`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_steps: bool,
    /// The number of lanes, once a pass has settled it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lanes: Option<u64>,
    /// The steps so far, where no arithmetic tells how many an epoch has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps_so_far: Option<u64>,
    /// The step at which the run last went on in spite of a mismatch. Earlier ones can't be made again.
    #[serde(skip_serializing_if = "is_zero")]
    pub known_from: u64,
    /// Whether its lanes began under format 2, so that later epochs are neither counted nor packed otherwise.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub packs_as_format_2: bool,
    /// By epoch and row, where lengths are counted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plans: Vec<RowPlan>,
    #[serde(skip_serializing_if = "Exclusions::is_empty")]
    pub exclusions: Exclusions,
    /// Whether streams' own options drop samples, once one has any. If not, others stand in for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streams_drop: Option<bool>,
    /// What templates print as today: seconds since 1970, in the time zone of the run's start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date: Option<i64>,
}

/// How a counted epoch's rows are made from one on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RowPlan {
    pub epoch: u64,
    pub row: u64,
    /// The samples before this one in the epoch's order were read in plain batches.
    pub first_sample: u64,
    pub shape: StoredShape,
    /// See [`Lanes::group_sizes`](super::Lanes::group_sizes).
    #[serde(default, skip_serializing_if = "is_zero")]
    pub group_size: u64,
    /// The version of the exclusions.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub exclusions: usize,
    /// The room in the row before, of the epoch before, that its first tokens fill.
    pub room_before: usize,
    /// The pieces from the first of these rows on are spread out, up to the second.
    pub spread: [u64; 2],
    /// The row before which the epoch ends, with any that only fill up.
    pub end: u64,
    /// A hash of the lengths that were counted.
    pub digest: u64,
}

impl RowPlan {
    /// Whether both make the same rows of the same samples.
    pub fn deals_as(&self, other: &Self) -> bool {
        let how = |plan: &Self| (plan.shape, plan.group_size, plan.exclusions);
        how(self) == how(other)
    }
}

/// Steps that follow each other in the order, all of one size and on one cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Period {
    /// Its first step, and that one's epoch and first sample or row.
    pub step: u64,
    pub epoch: u64,
    pub position: u64,
    /// The nodes, the ranks on each with replicas counted once, and a rank's batch size.
    pub shape: [u64; 3],
    #[serde(flatten)]
    pub kind: PassKind,
}

/// How a pass makes its steps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PassKind {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drop_last: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_lanes: bool,
    /// The steps in the rest of its epoch, and in a whole one, unless they depend on the samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch_steps: Option<[u64; 2]>,
}

impl Period {
    pub fn global_batch(&self) -> u64 {
        self.shape.iter().product()
    }

    /// The job of one of its ranks.
    pub fn job_of(&self, job: &Job, rank: u64) -> Job {
        let [nodes, ranks_per_node, batch_size] = self.shape;
        job.on_cluster(World { nodes, ranks_per_node, rank }, batch_size)
    }

    /// The steps before a position that isn't before its own, if the period goes on to there.
    fn step_at(&self, epoch: u64, position: u64) -> Option<u64> {
        let steps_in = |samples: u64| samples.div_ceil(self.global_batch());
        let later = match (self.kind.epoch_steps, epoch.checked_sub(self.epoch + 1)) {
            (None, None) => steps_in(position - self.position),
            (None, Some(_)) => return None,
            (Some([rest, _]), None) => steps_in(position - self.position).min(rest),
            (Some([rest, whole]), Some(between)) => {
                between.saturating_mul(whole).saturating_add(rest + steps_in(position).min(whole))
            }
        };
        Some(self.step.saturating_add(later))
    }

    /// Whether a later period's steps are just those that this one would have had.
    fn goes_on_as(&self, later: &Self) -> bool {
        let first = if later.epoch == self.epoch { self.position } else { 0 };
        let steps_left = later.kind.epoch_steps.map(|[rest, _]| rest);
        let is_of_whole_steps = (later.position - first).is_multiple_of(self.global_batch());
        let how = |kind: PassKind| (kind.drop_last, kind.has_lanes);
        (self.shape, how(self.kind)) == (later.shape, how(later.kind))
            && (is_of_whole_steps || steps_left == Some(0))
            && self.step_at(later.epoch, later.position) == Some(later.step)
            && self.step_at(later.epoch + 1, 0) == steps_left.map(|left| later.step + left)
    }
}

impl History {
    /// The steps before a position, if earlier epochs were read to their ends.
    pub fn step_at(&self, epoch: u64, position: u64) -> Option<u64> {
        let begun =
            self.periods.partition_point(|own| (own.epoch, own.position) <= (epoch, position));
        let counted = self.periods[..begun].last()?.step_at(epoch, position);
        let next = self.periods.get(begun).map(|next| next.step);
        match (counted, next) {
            (Some(counted), Some(next)) => Some(counted.min(next)),
            _ => counted.or(next).or(self.steps_so_far),
        }
    }

    pub fn plans_of(&self, epoch: u64) -> &[RowPlan] {
        let [first, end] =
            [epoch, epoch + 1].map(|it| self.plans.partition_point(|own| own.epoch < it));
        &self.plans[first..end]
    }

    /// Takes all of one epoch's plans, and forgets those of later ones.
    pub fn set_plans(&mut self, of_epoch: &[RowPlan]) {
        self.plans.retain(|own| of_epoch.first().is_none_or(|first| own.epoch < first.epoch));
        self.plans.extend(of_epoch);
    }

    /// The period that has a step, and the step at which it ends.
    pub fn period_of(&self, step: u64) -> Result<(Period, u64)> {
        let begun = self.periods.partition_point(|own| own.step <= step);
        let end = self.periods.get(begun).map_or(u64::MAX, |next| next.step);
        let period = self.periods[..begun].last().ok_or_else(|| {
            invalid!(
                "the state's history begins at step {end}, so step {step} needs an earlier state"
            )
        })?;
        Ok((*period, end))
    }

    /// Adds a pass, and gives its first step. That is counted, unless `step` tells it. Whatever lay
    /// beyond the pass's start is forgotten.
    fn add(&mut self, step: Option<u64>, mut now: Period, is_other_order: bool) -> u64 {
        if self.periods.is_empty() {
            self.periods.extend(assumed_past(step, now));
        }
        now.step = step.or(self.step_at(now.epoch, now.position)).unwrap_or(0);
        self.periods.retain(|own| {
            own.step <= now.step && (own.epoch, own.position) <= (now.epoch, now.position)
        });
        if is_other_order || !self.periods.last().is_some_and(|last| last.goes_on_as(&now)) {
            self.periods.retain(|own| own.step < now.step);
            self.periods.push(now);
        }
        self.steps_so_far = None;
        now.step
    }

    /// Refuses a history from a state, on which arithmetic could fail.
    pub(super) fn check(&self) -> Result<()> {
        let is_sound = |period: &Period| {
            let counts = [period.step, period.epoch, period.position];
            counts.iter().chain(period.kind.epoch_steps.iter().flatten()).all(|&n| n <= UNREACHED)
                && period.shape.iter().all(|count| (1..=1 << 24).contains(count))
                && period.shape[0] * period.shape[1] <= 1 << 24
        };
        let is_before = |one: &Period, next: &Period| {
            one.step < next.step && (one.epoch, one.position) <= (next.epoch, next.position)
        };
        let is_sound_plan = |plan: &RowPlan| {
            [plan.epoch, plan.row, plan.first_sample, plan.end].iter().all(|&n| n < UNREACHED)
                && plan.group_size < 1 << 32
                && (plan.row..plan.row + (1 << 32)).contains(&plan.end)
        };
        let is_sound_version = |Version { settings, first_epoch, .. }: &Version| {
            let nodes = [settings.canonical_nodes, settings.initial_nodes];
            *first_epoch <= UNREACHED
                && nodes.iter().flatten().all(|count| (1..=1 << 24).contains(count))
        };
        if self.periods.iter().all(is_sound)
            && self.versions.iter().all(is_sound_version)
            && self.periods.is_sorted_by(is_before)
            && self.plans.iter().all(is_sound_plan)
            && self.plans.is_sorted_by_key(|plan| (plan.epoch, plan.row))
            && self.exclusions.are_sound()
            && self.date.is_none_or(|date| (0..1 << 36).contains(&date))
        {
            return Ok(());
        }
        Err(invalid!("the state's history is damaged"))
    }
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

/// A run without a history is taken to have had today's batches, unless its step shows otherwise.
fn assumed_past(step: Option<u64>, now: Period) -> Option<Period> {
    let epoch_steps = now.kind.epoch_steps.map(|[_, whole]| [whole; 2]);
    let epoch = if epoch_steps.is_some() { 0 } else { now.epoch };
    let kind = PassKind { epoch_steps, ..now.kind };
    let past = Period { step: 0, epoch, position: 0, kind, ..now };
    step.is_none_or(|step| past.step_at(now.epoch, now.position) == Some(step)).then_some(past)
}

impl Start {
    /// All steps in the epoch of a pass that has begun, unless those depend on uncounted samples.
    #[doc(hidden)]
    pub fn epoch_steps(&self) -> Option<u64> {
        let [_, whole] = self.history.periods.last()?.kind.epoch_steps?;
        // Its earlier steps may have had another size.
        let [first, end] = [self.epoch, self.epoch + 1].map(|epoch| self.history.step_at(epoch, 0));
        Some(first.zip(end).map_or(whole, |(first, end)| end.saturating_sub(first)))
    }

    /// Notes that the run goes on from here in spite of a mismatch.
    pub(crate) fn note_mismatch(&mut self) {
        let counted = self.history.step_at(self.epoch, self.sample_in_epoch);
        self.history.known_from = self.step.or(counted).unwrap_or(0);
    }

    /// Adds the pass from here to the history. `position` is its first sample or row in `epoch`.
    pub(crate) fn begin(
        &mut self,
        job: &Job,
        (epoch, position): (u64, u64),
        kind: PassKind,
        is_other_order: bool,
    ) {
        let shape = [job.world().nodes(), job.world().ranks_per_node(), job.batch_size()];
        let now = Period { step: 0, epoch, position: position.min(UNREACHED), shape, kind };
        self.step = Some(self.history.add(self.step, now, is_other_order));
        self.has_begun = true;
    }

    /// The same start, as that of a pass without lanes which has begun.
    pub(crate) fn begun_plainly(&self, job: &Job, drop_last: bool) -> Result<Self> {
        let mut start = self.clone();
        let whole_epoch = self.order.beginning_of(self.epoch);
        let epoch_steps = Some([job.steps(self, drop_last)?, job.steps(&whole_epoch, drop_last)?]);
        let is_other_order = !self.is_spent && start.note_version(job)?;
        let position = self.sample_in_epoch().unwrap_or(UNREACHED);
        let kind = PassKind { drop_last, has_lanes: false, epoch_steps };
        start.begin(job, (self.epoch, position), kind, is_other_order);
        start.place_keys(job, self)?;
        Ok(start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pass over an epoch of 100 samples.
    fn pass(epoch: u64, position: u64, batch_size: u64) -> Period {
        let epoch_steps = Some([100 - position, 100].map(|left| left.div_ceil(batch_size)));
        let kind = PassKind { epoch_steps, ..PassKind::default() };
        Period { step: 0, epoch, position, shape: [1, 1, batch_size], kind }
    }

    #[test]
    fn only_a_change_adds_a_period() {
        let mut history = History::default();
        let mut add = |step, period| (history.add(step, period, false), history.periods.len());
        assert_eq!(add(None, pass(0, 0, 8)), (0, 1));
        assert_eq!(add(None, pass(2, 16, 8)), (28, 1));
        assert_eq!(add(None, pass(2, 40, 20)), (31, 2));
        assert_eq!(add(None, pass(3, 0, 20)), (34, 2));
        // Two steps are skipped.
        assert_eq!(add(Some(35), pass(3, 60, 20)), (35, 3));
        // An earlier state is loaded.
        assert_eq!(add(None, pass(1, 8, 8)), (14, 1));
    }

    #[test]
    fn a_past_that_contradicts_the_step_is_not_made_up() {
        let mut history = History::default();
        history.add(Some(7), pass(0, 40, 20), false);
        assert_eq!(history.period_of(9).unwrap().0.position, 40);
        assert!(history.period_of(6).unwrap_err().to_string().contains("begins at step 7"));
    }
}
