//! Which epoch comes next, and where in it to start.

use serde::{Deserialize, Serialize};

use super::{Checkpoint, Job};
use crate::Result;

/// What a checkpoint settles for the rest of its run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    pub shuffle_seed: u64,
    pub canonical_nodes: Option<u64>,
    pub initial_nodes: Option<u64>,
}

/// Where one pass over the data starts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub(super) epoch: u64,
    pub(super) sample_in_epoch: u64,
    pub(super) run: Option<Run>,
    pub(super) fingerprint: Option<String>,
}

impl Start {
    /// The beginning of an epoch.
    pub fn of_epoch(epoch: u64) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// The epoch.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The beginning of another epoch of the same run.
    pub fn moved_to(&self, epoch: u64) -> Self {
        Self { run: self.run, ..Self::of_epoch(epoch) }
    }
}

/// A rank's way through the epochs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    next: Start,
    next_is: Origin,
    latest: Option<Start>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Origin {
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

    /// Opens the next pass.
    pub fn begin(&mut self) -> Start {
        let following = self.next.moved_to(self.next.epoch.saturating_add(1));
        self.next_is = Origin::Counted;
        self.latest.insert(std::mem::replace(&mut self.next, following)).clone()
    }

    /// Makes the next pass go on from a checkpoint, whatever has been read so far.
    pub fn load(&mut self, job: &Job, checkpoint: &Checkpoint) -> Result<()> {
        self.next = job.resume_point(checkpoint)?;
        self.next_is = Origin::Loaded;
        Ok(())
    }

    /// Goes on from another's next pass. If that overrules [`Self::set_epoch`], this gives a notice.
    pub(crate) fn take_over(&mut self, resumed: Self) -> Option<String> {
        let (old, epoch) = (std::mem::replace(self, resumed), self.next.epoch);
        (old.next_is == Origin::Set && old.next.epoch != epoch).then(|| {
            format!("epoch {} was asked for, but the loaded state applies first: the rest of epoch {epoch}", old.next.epoch)
        })
    }

    /// Makes the next pass epoch `epoch`.
    ///
    /// A loaded checkpoint that hasn't been used yet still applies, unless `epoch` is the one
    /// after it and no whole batch is left of its own. If that overrules the call, this gives a
    /// notice for the user.
    pub fn set_epoch(&mut self, job: &Job, epoch: u64) -> Option<String> {
        let loaded = &self.next;
        if self.next_is == Origin::Loaded {
            if epoch == loaded.epoch {
                return None;
            }
            let is_spent = || {
                let after_a_batch = loaded
                    .sample_in_epoch
                    .saturating_add(job.settings.batch_size * job.world.size());
                after_a_batch > job.mix.epoch_size()
                    || job.layout(loaded).is_ok_and(|layout| layout.steps == 0)
            };
            if epoch.checked_sub(1) != Some(loaded.epoch) || !is_spent() {
                return Some(format!(
                    "epoch {epoch} was asked for, but the loaded checkpoint applies first: sample {} of epoch {}",
                    loaded.sample_in_epoch, loaded.epoch
                ));
            }
        }
        self.next = loaded.moved_to(epoch);
        self.next_is = Origin::Set;
        None
    }

    /// The start from which consumed samples count: a loaded checkpoint, or else the latest pass.
    pub fn base(&self) -> &Start {
        self.latest.as_ref().filter(|_| self.next_is != Origin::Loaded).unwrap_or(&self.next)
    }

    /// The checkpoint after `samples`, counted over all ranks, from [`Self::base`] or else
    /// `from_beginning` of its epoch.
    pub fn checkpoint(&self, job: &Job, samples: u64, from_beginning: bool) -> Checkpoint {
        let start =
            if self.next_is == Origin::Set && samples == 0 { &self.next } else { self.base() };
        let mut checkpoint = job.checkpoint(start, samples);
        if from_beginning {
            checkpoint.sample_in_epoch = samples;
            checkpoint.fingerprint.take_if(|_| samples == 0);
        }
        if self.latest.is_none() && self.next_is == Origin::Counted {
            checkpoint.epoch = -1;
        }
        checkpoint
    }
}
