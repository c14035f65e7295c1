//! A schedule's keys become phases, which go by position, and those join a run's history.

use super::clock::Clock;
use super::given::{Key, Schedule};
use super::history::{Member, MixtureHistory, Phase, Ramp, between};
use super::milestone::Milestone;
use super::pass::by_member;
use crate::Result;
use crate::error::invalid;
use crate::order::lanes::UNREACHED;
use crate::order::{EpochStart, Job};

impl Schedule {
    /// Its phases in a run with this clock. Keys in tokens have none until rows have a length.
    ///
    /// Each part of the run gets those that the clock gave at the time, so that no later change of
    /// the batch size or the length changes the past.
    pub(super) fn phases(&self, clock: &Clock) -> Vec<Phase> {
        let mut phases = Vec::<Phase>::new();
        let changes = clock.changes();
        for (index, &from) in changes.iter().enumerate() {
            let until = changes.get(index + 1).copied().unwrap_or(UNREACHED);
            let clock = clock.as_of(from);
            let placed =
                self.keys.iter().map(|key| clock.position_of(key.milestone).zip(Some(key)));
            let mut keys = Vec::from_iter(placed.flatten());
            keys.sort_by_key(|&(position, _)| position);
            // A first key that only skipped steps had reached is still to come.
            if keys.first().is_none_or(|&(position, _)| position > from) {
                phases.clear();
            }
            for (index, &(position, key)) in keys.iter().enumerate() {
                let next = keys.get(index + 1).copied();
                let start = position.max(from);
                if start < next.map_or(until, |(end, _)| end.min(until)) {
                    let phase = self.phase_from(start, (position, key), next, &clock);
                    if !phases.last().is_some_and(|last| last.goes_on_as(&phase)) {
                        phases.push(phase);
                    }
                }
            }
        }
        phases
    }

    /// The part from `start` on of the phase between two keys, each with its position.
    fn phase_from(
        &self,
        start: u64,
        (position, key): (u64, &Key),
        next: Option<(u64, &Key)>,
        clock: &Clock,
    ) -> Phase {
        let milestone = Some(key.milestone).filter(|it| it.needs_clock());
        let phase =
            Phase { start, key: position, milestone, shares: key.shares.clone(), ramp: None };
        let Some((to, next)) = next.filter(|(_, next)| self.ramp && next.shares != key.shares)
        else {
            return phase;
        };
        let [first, now, last] = [position, start, to].map(|at| clock.reading(next.milestone, at));
        let [done, length] = [now, last].map(|reading| reading.saturating_sub(first));
        Phase {
            shares: between(&key.shares, &next.shares, done, length.max(1)),
            ramp: Some(Ramp { from: start, to, last_shares: next.shares.clone() }),
            ..phase
        }
    }

    /// [`Self::phases`], with the shares in the order of a history's members.
    pub(super) fn phases_among(&self, members: &[Member], clock: &Clock) -> Vec<Phase> {
        let mut phases = self.phases(clock);
        for Phase { shares, ramp, .. } in &mut phases {
            *shares = by_member(members, shares);
            ramp.iter_mut()
                .for_each(|ramp| ramp.last_shares = by_member(members, &ramp.last_shares));
        }
        phases
    }

    fn milestones(&self) -> impl Iterator<Item = Milestone> {
        self.keys.iter().map(|key| key.milestone)
    }
}

impl Phase {
    /// Whether a change of the clock has moved neither its key nor the end of its ramp.
    fn goes_on_as(&self, later: &Self) -> bool {
        let [own, other] = [self, later].map(|phase| {
            (phase.key, phase.milestone, phase.ramp.as_ref().map(|it| (it.to, &it.last_shares)))
        });
        own == other
    }
}

impl MixtureHistory {
    /// Makes a schedule's phases hold from a position on, or from their first if that is later.
    pub(super) fn splice(&mut self, schedule: &Schedule, given: Vec<Phase>, position: u64) {
        let Some(first) = given.first() else { return };
        let cut = position.max(first.start);
        // An earlier clock may have put the first key before the position that it has now.
        let has_moved = |phase: &Phase| {
            phase.start >= position.max(1)
                && schedule.milestones().any(|own| phase.milestone == Some(own))
        };
        let phases = &mut self.phases;
        let kept = phases.iter().take_while(|phase| phase.start < cut && !has_moved(phase));
        phases.truncate(kept.count());
        let mut later = given
            .into_iter()
            .rev()
            .scan(false, |is_done, phase| {
                (!std::mem::replace(is_done, phase.start <= cut)).then_some(phase)
            })
            .collect::<Vec<_>>();
        if let Some(before) = phases.last()
            && let Some(across) = later.pop_if(|phase| phase.start < cut)
            && (&across.shares, &across.ramp) != (&before.shares, &before.ramp)
        {
            later.push(Phase { start: cut, key: before.key, ..across });
        }
        phases.extend(later.into_iter().rev());
    }
}

impl Job {
    /// Whether it has a mixture with a key in steps or tokens.
    pub(crate) fn needs_clock(&self) -> bool {
        self.schedule().is_ok_and(|schedule| schedule.milestones().any(Milestone::needs_clock))
    }

    /// Refuses a mixture with a key in tokens, for a pass that doesn't pack.
    pub(crate) fn check_unpacked(&self) -> Result<()> {
        let mut all = self.mix.schedule.iter().flat_map(|schedule| schedule.milestones());
        match all.find(|milestone| matches!(milestone, Milestone::Tokens(_))) {
            None => Ok(()),
            Some(key) => Err(invalid!(
                "the mixture has a phase at {key}, but only packed rows count tokens: pass `pack`, or give the key in steps or samples"
            )),
        }
    }

    /// Puts the keys from a position on where a clock has them. The rows before it stay.
    pub(crate) fn place_keys(
        &self,
        start: &mut EpochStart,
        (clock, window_rows): (&Clock, Option<u64>),
        position: u64,
    ) -> Result<()> {
        let schedule = self.schedule()?;
        let before = match &start.mixture {
            Some(history) => MixtureHistory::clone(history),
            None => self.first_history(start)?,
        };
        let mut history = MixtureHistory { window_rows, ..before.clone() };
        history.splice(schedule, schedule.phases_among(&before.members, clock), position);
        // Until a start has a history of its own, it follows the data set's settings.
        if history != before {
            start.mixture = Some(history.into());
        }
        Ok(())
    }
}
