//! The data and the weights that each of a run's epochs had, in upstream's order or a listed one.
//!
//! Shards that are added and weights that are changed count from an epoch that nobody has begun.
//! So earlier epochs, in which lanes may still be, have to be made again as they were.

use serde::{Deserialize, Serialize};

use super::Start;
use crate::Result;
use crate::error::invalid;
use crate::order::fingerprint::{BATCHES, DATA, Fingerprint};
use crate::order::{EpochStart, Job, Reweighing, RunSettings, UNREACHED, Weighting, added_shards};

/// What the epochs from one on were made of.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub first_epoch: u64,
    pub fingerprint: String,
    pub settings: RunSettings,
    pub weighting: Weighting,
    /// The weights that the data set was opened with, if the program had set others since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opened_with: Option<Weighting>,
}

// A weight that isn't a number is refused before any order is made with it.
impl Eq for Version {}

impl Version {
    /// The first epoch of weights that have been set, until the next pass finds one for them.
    pub const UNSCHEDULED: u64 = UNREACHED;

    /// That of an epoch which a job reads from `start`.
    pub fn of(job: &Job, start: &EpochStart) -> Result<Self> {
        let start = start.beginning_of(start.epoch);
        let weighting = job.mix_at(&start)?.weighting.clone();
        Ok(Self {
            first_epoch: start.epoch,
            fingerprint: job.fingerprint(&start)?.to_string(),
            settings: job.run_settings(&start),
            opened_with: Some(job.mix.weighting.clone()).filter(|opened| *opened != weighting),
            weighting,
        })
    }

    pub fn is_same_order(&self, other: &Self) -> bool {
        let [own, other_words] = [self, other].map(|it| Fingerprint::parse(&it.fingerprint));
        self.settings == other.settings
            && own.differences(&other_words).all(|difference| difference.name == BATCHES)
    }

    /// What gives its weights in a job. `None` if the job has them anyway, or has other streams.
    pub fn reweighing_in(&self, job: &Job) -> Option<Reweighing> {
        let opened = &job.mix.weighting;
        (self.weighting != *opened && self.weighting.weights.len() == opened.weights.len())
            .then(|| Reweighing::to(self.weighting.clone()))
    }

    /// The data may have gained hashes since, or the state be from before it had an identity.
    pub fn renew_content(&mut self, job: &Job) {
        let start = self.start_of(job, self.first_epoch).ok().flatten();
        if let Some(now) = start.and_then(|start| job.fingerprint(&start).ok()) {
            let mut words = Fingerprint::parse(&self.fingerprint);
            words.renew_content(&now);
            self.fingerprint = words.to_string();
        }
    }

    /// The beginning of one of its epochs, unless today's data or settings can't give that.
    pub fn start_of(&self, job: &Job, epoch: u64) -> Result<Option<EpochStart>> {
        let mut start = EpochStart::of_epoch(epoch);
        start.run = Some(self.settings);
        start.reweighing = self.reweighing_in(job);
        let saved = Fingerprint::parse(&self.fingerprint);
        if job.mix.listed.is_none() && saved.get(DATA) != job.fingerprint(&start)?.get(DATA) {
            start.added_shards = added_shards(&job.mix, &saved).unwrap_or_default();
        }
        Ok(Self::of(job, &start)?.is_same_order(self).then_some(start))
    }
}

impl Start {
    pub(super) fn version_at(&self, epoch: u64) -> Option<&Version> {
        self.history.versions.iter().rfind(|version| version.first_epoch <= epoch)
    }

    /// Notes what this start's epoch is made of. Tells whether earlier ones were of something else.
    pub(crate) fn note_version(&mut self, job: &Job) -> Result<bool> {
        if job.has_mixture() {
            return Ok(false);
        }
        let now = Version::of(job, self)?;
        // One that was planned for a later epoch stays.
        let is_known = self.version_at(now.first_epoch).is_some_and(|it| it.is_same_order(&now));
        let is_first = !is_known && self.add_version(now);
        let latest = self.version_at(self.epoch).map_or(0, |version| version.first_epoch);
        Ok(!is_first && latest == self.epoch && latest > 0)
    }

    /// What `later` is made of, unless the latest version is of that.
    pub(crate) fn new_version(&self, job: &Job, later: &EpochStart) -> Result<Option<Version>> {
        if job.has_mixture() {
            return Ok(None);
        }
        let now = Version::of(job, &later.moved_to(0))?;
        Ok(Some(now)
            .filter(|now| !self.history.versions.last().is_some_and(|it| it.is_same_order(now))))
    }

    /// Adds a version in place of those that begin no earlier. Tells whether it is the run's first.
    pub(crate) fn add_version(&mut self, mut version: Version) -> bool {
        let versions = &mut self.history.versions;
        let is_first = versions.is_empty();
        if is_first {
            version.first_epoch = 0;
        }
        versions.retain(|earlier| earlier.first_epoch < version.first_epoch);
        if !versions.last().is_some_and(|last| last.is_same_order(&version)) {
            versions.push(version);
        }
        is_first
    }

    /// The beginning of any of the run's epochs, with the data and the weights that it has.
    pub(crate) fn epoch_start(&self, job: &Job, epoch: u64) -> Result<EpochStart> {
        let Some(version) = self.version_at(epoch).filter(|_| !job.has_mixture()) else {
            return Ok(self.order.beginning_of(epoch));
        };
        version.start_of(job, epoch)?.ok_or_else(|| {
            invalid!(
                "epoch {epoch} was of other data or settings, so its order can't be made again: it had {}",
                version.fingerprint.escape_debug()
            )
        })
    }
}
