//! One epoch's plan as tracks: one with all of a worker's batches, or one for each slot of a batch.

use std::sync::Arc;
use std::time::Instant;

use super::replanning::Replanning;
use super::{Order, Prepared, Steps};
use crate::Result;
use crate::order::memo::Context;
use crate::order::{Due, Job, Plan, SampleRef, UpdateWatcher, Use, Walk, Worker};

/// How far a mixture's reader plans. Eviction takes a shard that is needed later for one that never is.
const SHARDS_PLANNED: u64 = 4096;

pub(crate) struct PlanTracks {
    walk: Walk,
    tracks: Vec<Track>,
    /// With several tracks, the step of the slowest at the latest survey, and that of the fastest.
    steps: Steps,
    taken_since_survey: usize,
    steering: Option<Steering>,
}

/// Its samples wait here from when the fastest track comes to their step. They are a few words each.
#[derive(Default)]
struct Track {
    due: Vec<Due>,
    next: usize,
    /// The step of its next sample, where it has one in each.
    step: u64,
    len: u64,
}

/// What a reader of a mixture does besides: it claims each step, and plans its shards anew.
struct Steering {
    watcher: UpdateWatcher,
    /// The position of step 0.
    origin: u64,
    global_batch: u64,
    first_unclaimed: u64,
    replanning: Replanning,
}

impl Steering {
    fn end_of(&self, step: u64) -> u64 {
        self.origin + (step + 1) * self.global_batch
    }

    /// Claims a step, unless the weights have changed or the shards must be planned first.
    #[inline]
    fn admits(&mut self, step: u64) -> bool {
        if step >= self.first_unclaimed
            && self.watcher.claim(self.end_of(step))
            && !self.replanning.is_due(step)
        {
            self.first_unclaimed = step + 1;
        }
        step < self.first_unclaimed
    }
}

impl PlanTracks {
    /// One track with a worker's samples, after `skipped` of them.
    pub fn of_worker(
        job: &Job,
        plan: Arc<Plan>,
        worker: Worker,
        skipped: u64,
        context: Context<'_>,
    ) -> Result<Self> {
        let mut walk = Walk::new(plan.clone(), worker);
        let step = walk.skip(skipped / job.batch_size());
        let track = Track { len: u64::MAX, ..Track::default() };
        let mut own = Self::new(job, &plan, walk, vec![track], Steps::at(step))?;
        own.walk.fill(&mut own.tracks[0].due, context)?;
        own.tracks[0].next = own.tracks[0].due.len().min((skipped % job.batch_size()) as usize);
        Ok(own)
    }

    /// A track for each slot of the rank's batches. Each begins at its own step.
    pub fn of_slots(job: &Job, plan: Arc<Plan>, first_steps: &[u64]) -> Result<Self> {
        let tracks = Vec::from_iter((0..).zip(first_steps).map(|(slot, &step)| Track {
            step,
            len: plan.samples_in_slot(slot),
            ..Track::default()
        }));
        let steps = survey(&tracks).unwrap_or(Steps::at(plan.steps()));
        let mut walk = Walk::new(plan.clone(), Worker::ONLY);
        walk.skip(steps.slowest);
        Self::new(job, &plan, walk, tracks, steps)
    }

    fn new(job: &Job, plan: &Plan, walk: Walk, tracks: Vec<Track>, steps: Steps) -> Result<Self> {
        let steering =
            plan.origin().filter(|_| steps.slowest < plan.steps()).map(|origin| Steering {
                origin,
                watcher: job.watch(),
                global_batch: job.global_batch_size(),
                first_unclaimed: 0,
                replanning: Replanning::default(),
            });
        let mut own = Self { walk, tracks, steps, taken_since_survey: 0, steering };
        own.claim(steps.slowest)?;
        Ok(own)
    }

    pub fn steps(&self) -> Steps {
        self.steps
    }

    /// In a mixture, the first uses of shards. They go on into the next epoch by themselves.
    pub fn first_uses(&mut self) -> Option<Vec<Use>> {
        self.plan_shards(self.steps.slowest)
    }

    /// In a mixture, about how far each stream has come.
    pub fn epochs_of_streams(&self) -> Vec<(usize, f64)> {
        self.walk.epochs_at(self.steps.slowest)
    }

    /// Claims a step of a mixture. Tells whether the weights have changed, and the walk gone back to it.
    fn claim(&mut self, step: u64) -> Result<bool> {
        let Some((steering, order)) = self.steering.as_mut().zip(self.walk.order()) else {
            return Ok(false);
        };
        steering.first_unclaimed = step + 1;
        let Some(changed) = steering.watcher.follow(order, steering.end_of(step))? else {
            return Ok(false);
        };
        steering.replanning.is_stale = true;
        self.walk.follow(changed, step);
        for track in &mut self.tracks {
            track.due.truncate(track.due.partition_point(|due| due.step < step).max(track.next));
        }
        Ok(true)
    }

    fn plan_shards(&mut self, step: u64) -> Option<Vec<Use>> {
        let steering = self.steering.as_mut().filter(|own| own.replanning.is_due(step))?;
        let began = Instant::now();
        let (uses, steps) = self.walk.uses_ahead(step, SHARDS_PLANNED);
        steering.replanning.note_done(began.elapsed(), step + steps / 2);
        Some(uses)
    }

    /// Deals out the walk's next steps, until a track has a sample. Tells whether it did anything.
    fn refill(&mut self, track: usize, context: Context<'_>) -> Result<bool> {
        if self.tracks[track].next < self.tracks[track].due.len() {
            return Ok(false);
        }
        if let [only] = &mut self.tracks[..] {
            only.next = 0;
            self.walk.fill(&mut only.due, context)?;
            return Ok(true);
        }
        let mut dealt = Vec::new();
        while self.upcoming(track).is_empty() && self.tracks[track].step < self.tracks[track].len {
            self.walk.fill(&mut dealt, context)?;
            if dealt.is_empty() {
                break;
            }
            for own in self.tracks.iter_mut().filter(|own| 2 * own.next > own.due.len()) {
                own.due.drain(..std::mem::take(&mut own.next));
            }
            for batch in dealt.chunk_by(|one, next| one.step == next.step) {
                let slots = self.tracks.iter_mut().zip(batch);
                slots
                    .filter(|(own, due)| due.step >= own.step)
                    .for_each(|(own, due)| own.due.push(*due));
            }
        }
        Ok(true)
    }
}

/// The steps of the tracks that haven't ended.
fn survey(tracks: &[Track]) -> Option<Steps> {
    let steps = || tracks.iter().filter(|own| own.step < own.len).map(|own| own.step);
    Some(Steps { slowest: steps().min()?, fastest: steps().max()? })
}

impl Order for PlanTracks {
    #[inline]
    fn peek(&mut self, track: usize) -> Option<(Due, Steps)> {
        let due = *self.upcoming(track).first()?;
        if self.steering.as_mut().is_some_and(|steering| !steering.admits(due.step)) {
            return None;
        }
        if self.tracks.len() == 1 {
            return Some((due, Steps::at(due.step)));
        }
        self.steps.fastest = self.steps.fastest.max(due.step);
        Some((due, self.steps))
    }

    fn prepare(&mut self, track: usize, context: Context<'_>) -> Result<Prepared> {
        let mut prepared = Prepared { is_refilled: self.refill(track, context)?, uses: None };
        let Some(step) = self.upcoming(track).first().map(|due| due.step) else {
            return Ok(prepared);
        };
        if self.steering.as_mut().is_some_and(|steering| !steering.admits(step)) {
            self.claim(step)?;
            prepared.uses = self.plan_shards(step);
            prepared.is_refilled |= self.refill(track, context)?;
        }
        Ok(prepared)
    }

    #[inline]
    fn advance(&mut self, track: usize) {
        self.tracks[track].next += 1;
        self.tracks[track].step += 1;
        // So a survey costs one look at a track for each sample.
        self.taken_since_survey += 1;
        if self.tracks.len() > 1 && self.taken_since_survey >= self.tracks.len() {
            self.taken_since_survey = 0;
            self.steps = survey(&self.tracks).unwrap_or(self.steps);
        }
    }

    #[inline]
    fn upcoming(&self, track: usize) -> &[Due] {
        let own = &self.tracks[track];
        &own.due[own.next..]
    }

    fn coming_soon(&mut self, track: usize, count: usize, _: Context<'_>) -> Vec<SampleRef> {
        let ahead = (0..(count / self.tracks.len()).max(1)).flat_map(|ahead| {
            let of_tracks =
                (0..self.tracks.len()).map(move |own| (own, ahead + usize::from(own == track)));
            of_tracks.filter_map(|(own, at)| self.upcoming(own).get(at))
        });
        ahead.map(|due| due.sample).collect()
    }

    fn len_of(&self, track: usize) -> u64 {
        self.tracks[track].len
    }
}
