//! Which epoch comes next, and where in it to start.

use serde::{Deserialize, Serialize};

use super::resume::Resumed;
use super::versions::Version;
use super::{Checkpoint, Origin, Start};
use crate::Result;
use crate::order::{Changes, Job, OnMismatch, RunSettings, WeightChange};

/// A rank's way through the epochs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    next: Start,
    next_is: Chosen,
    latest: Option<Start>,
    /// What later passes go by, if that was changed while a loaded checkpoint waited to be read.
    after_next: Option<Start>,
    /// A mixture's weights that were set since the latest load.
    pub(crate) changes: Changes,
}

/// How the next pass was chosen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Chosen {
    #[default]
    Counted,
    Set,
    Loaded,
}

impl Progress {
    /// Where the next pass will start.
    pub fn next(&self) -> &Start {
        &self.next
    }

    /// Whether the next pass goes on from a checkpoint.
    pub fn is_loaded(&self) -> bool {
        self.next_is == Chosen::Loaded
    }

    /// A start with the newest weights and seed.
    pub(crate) fn newest(&self) -> &Start {
        self.after_next.as_ref().unwrap_or(&self.next)
    }

    /// Opens the next pass, as one of plain iteration.
    pub fn begin(&mut self, job: &Job) -> Start {
        let mut start = self.next.clone();
        // A worker joins a pass before it is known to be one of batches.
        if start.lanes.is_some() {
            return self.begin_as(start);
        }
        start.history.has_steps = false;
        // Whatever fails here fails again when the pass is read.
        self.begin_as(start.begun_plainly(job, false).unwrap_or(start))
    }

    /// Opens the next pass, which has this start once its history has it.
    pub(crate) fn begin_as(&mut self, start: Start) -> Start {
        let mut following = self.newest().moved_to(start.epoch.saturating_add(1));
        following.order = start.handed_on_to(&following);
        following.origin = Origin::Incremented;
        following.history = start.history.clone();
        if let Some(reweighing) = &mut following.order.reweighing {
            reweighing.is_used = self.after_next.is_none();
        }
        self.after_next = None;
        self.next_is = Chosen::Counted;
        self.next = following;
        self.latest.insert(start).clone()
    }

    /// Notes the steps so far, which no arithmetic tells after a pass whose lanes ended unevenly.
    pub(crate) fn note_steps(&mut self, steps: u64) {
        self.next.history.steps_so_far = Some(steps);
    }

    /// Makes the next pass go on from a checkpoint, whatever has been read so far. Gives a notice
    /// for the user, if resuming costs anything.
    pub fn load_with(
        &mut self,
        job: &Job,
        checkpoint: &Checkpoint,
        on_mismatch: OnMismatch,
    ) -> Result<Option<String>> {
        let Resumed { start, later, notice } =
            job.resume(checkpoint, self.newest().reweighing.clone(), on_mismatch)?;
        self.after_next = (later != start.reweighing).then(|| {
            let mut after = start.moved_to(0);
            after.order.reweighing = later;
            after
        });
        self.next = start;
        self.next_is = Chosen::Loaded;
        self.changes.clear();
        Ok(notice)
    }

    /// Makes the next pass start so many global batches later, in a later epoch if need be. They
    /// don't count among a run's `steps`.
    pub fn skip_steps(&mut self, job: &Job, steps: u64) -> Result<()> {
        let skipped = job.skip(&self.next, &self.newest().order.moved_to(0), steps)?;
        if skipped.epoch != self.next.epoch {
            self.after_next = None;
        }
        self.next = skipped;
        self.next_is = Chosen::Loaded;
        Ok(())
    }

    pub(super) fn next_mut(&mut self) -> &mut Start {
        &mut self.next
    }

    /// Goes on from another's next pass. If that overrules [`Self::set_epoch`], this gives a notice.
    pub(crate) fn take_over(&mut self, resumed: Self) -> Option<String> {
        let epoch = resumed.next.epoch;
        let mut old = std::mem::replace(self, resumed);
        self.changes = std::mem::take(&mut old.changes);
        (old.next_is == Chosen::Set && old.next.epoch != epoch).then(|| {
            format!("epoch {} was asked for, but the loaded state applies first: the rest of epoch {epoch}", old.next.epoch)
        })
    }

    /// Changes the weights from the next epoch on. A loaded checkpoint of the weights so far
    /// finishes its own epoch with those. Changes that contradict each other fail at that epoch.
    pub fn reweigh(&mut self, job: &Job, change: WeightChange) {
        let keeps_next = self.is_loaded() && job.is_of_this_order(&self.next);
        let reweighing = &mut self.start_to_amend(keeps_next).order.reweighing;
        reweighing.get_or_insert_default().add(&job.mix, change);
    }

    /// The epoch's size, as a program that is changing the weights expects to read it.
    pub fn epoch_size(&self, job: &Job) -> Result<u64> {
        let reweighing = self.newest().reweighing.as_ref();
        reweighing.map_or(Ok(job.mix.epoch_size()), |changed| changed.epoch_size(&job.mix))
    }

    /// From the next epoch on, goes by the job's seed and canonical nodes and by `initial_nodes`,
    /// in place of those that a checkpoint settled.
    pub fn resettle(&mut self, job: &Job, initial_nodes: Option<u64>) {
        if self.newest().run.is_some() || initial_nodes.is_some() {
            let shuffle_seed = job.settings.shuffle_seed;
            let canonical_nodes = job.settings.num_canonical_nodes;
            self.start_to_amend(self.is_loaded()).order.run =
                Some(RunSettings { shuffle_seed, canonical_nodes, initial_nodes });
        }
    }

    fn start_to_amend(&mut self, keeps_next: bool) -> &mut Start {
        if keeps_next && self.after_next.is_none() {
            self.after_next = Some(self.next.moved_to(0));
        }
        self.after_next.as_mut().unwrap_or(&mut self.next)
    }

    /// Makes the next pass epoch `epoch`.
    ///
    /// A loaded checkpoint that hasn't been used yet still applies, unless `epoch` is the one
    /// after it and no whole batch is left of its own. If that overrules the call, this gives a
    /// notice for the user.
    pub fn set_epoch(&mut self, job: &Job, epoch: u64) -> Option<String> {
        let loaded = &self.next;
        let has_skipped_on =
            |start: &Start| epoch <= start.epoch && start.before_skip().epoch < start.epoch;
        let notice = self.latest.as_ref().filter(|latest| has_skipped_on(latest) && !self.is_loaded()).map(|latest| {
            format!("`skip_steps` went on into epoch {}, so epoch {epoch} now comes again. Count epochs from `next_epoch`", latest.epoch)
        });
        if self.is_loaded() {
            if epoch == loaded.epoch {
                return None;
            }
            if has_skipped_on(loaded) {
                return Some(format!(
                    "epoch {epoch} was asked for, but `skip_steps` went on into epoch {}, which is read instead. Count epochs from `next_epoch`",
                    loaded.epoch
                ));
            }
            if epoch.checked_sub(1) != Some(loaded.epoch) || job.has_a_whole_batch(loaded) {
                return Some(format!(
                    "epoch {epoch} was asked for, but the loaded checkpoint applies first: sample {} of epoch {}",
                    loaded.sample_in_epoch, loaded.epoch
                ));
            }
        }
        self.next =
            Start { order: self.newest().order.moved_to(epoch), ..self.next.moved_to(epoch) };
        self.next_is = Chosen::Set;
        self.after_next = None;
        notice
    }

    /// The start from which consumed samples count: a loaded checkpoint, or else the latest pass.
    pub fn base(&self) -> &Start {
        self.latest.as_ref().filter(|_| !self.is_loaded()).unwrap_or(&self.next)
    }

    /// The checkpoint after `samples`, counted over all ranks, from [`Self::base`] or else
    /// `from_beginning` of its epoch.
    pub fn checkpoint(&self, job: &Job, samples: u64, from_beginning: bool) -> Checkpoint {
        let start =
            if self.next_is == Chosen::Set && samples == 0 { &self.next } else { self.base() };
        let mut start = start.clone();
        if self.is_loaded()
            && start.history.has_steps
            && self.newest().reweighing.is_some()
            && let Ok(Some(version)) = start.new_version(job, self.newest())
        {
            start.history.versions.push(Version { first_epoch: Version::UNSCHEDULED, ..version });
        }
        let start = &start;
        let mut checkpoint = if from_beginning {
            job.checkpoint_by_count(start, samples)
        } else {
            job.checkpoint(start, samples)
        };
        if self.latest.is_none() && self.next_is == Chosen::Counted {
            checkpoint.epoch = -1;
        }
        checkpoint
    }
}
