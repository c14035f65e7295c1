//! Whether a start from a checkpoint is of the order that would be read.

use super::fingerprint::{BATCHES, CONTENT, DATA, Fingerprint, REWEIGHED, WEIGHTS};
use super::{EpochStart, Job, OnMismatch, REDEFINED};
use crate::Result;
use crate::error::invalid;

/// How a loaded checkpoint's order stands to the one that would be read.
pub(crate) enum Fit {
    Same,
    /// But this cluster cuts other batches.
    OtherBatches,
    /// With the names of the words that differ, and a sentence on them.
    Other {
        names: Vec<String>,
        changes: String,
    },
}

impl Job {
    /// Refuses to read from a checkpoint of other data or settings, or with weights that make no
    /// sense. Batches that this cluster cuts otherwise give a notice.
    pub fn check_start(&self, start: &EpochStart) -> Result<Option<String>> {
        match self.fit(start)? {
            _ if start.is_spent => Ok(None),
            Fit::Same => Ok(None),
            Fit::OtherBatches => Ok(Some(format!(
                "`{}` batching cuts other batches for this cluster and batch size than for the checkpoint's, so the rest of the epoch will repeat some samples and miss others",
                self.settings.batching_method
            ))),
            Fit::Other { changes, .. } => {
                let saved = Fingerprint::parse(start.fingerprint.as_deref().unwrap_or_default());
                Err(invalid!(
                    "the checkpoint can't give the same order here: {changes}. Resuming all the same {}. To accept that, pass `on_mismatch=\"warn\"` or set {}=warn",
                    cost_of_resuming(start, &saved),
                    OnMismatch::VARIABLE
                ))
            }
        }
    }

    /// Whether `start` is from a checkpoint that is known to be of this very order.
    pub(crate) fn is_of_this_order(&self, start: &EpochStart) -> bool {
        start.fingerprint.is_some() && matches!(self.fit(start), Ok(Fit::Same | Fit::OtherBatches))
    }

    pub(crate) fn fit(&self, start: &EpochStart) -> Result<Fit> {
        let Some(saved) = start.fingerprint.as_deref().map(Fingerprint::parse) else {
            return self.mix_at(start).map(|_| Fit::Same);
        };
        let now = self.fingerprint(start)?;
        let (of_batches, others): (Vec<_>, Vec<_>) =
            now.differences(&saved).partition(|difference| difference.name == BATCHES);
        if others.is_empty() {
            return Ok(if of_batches.is_empty() { Fit::Same } else { Fit::OtherBatches });
        }
        let has_same_shape = saved.get(DATA) == now.get(DATA);
        let changes = others.iter().filter_map(|difference| match difference.name {
            CONTENT => has_same_shape.then(|| {
                "the data has the same shape but other content or other files, or its streams have changed places".into()
            }),
            name => Some(format!("{name} was {} and is {}", difference.then.escape_debug(), difference.now)),
        });
        let names = others.iter().map(|difference| difference.name.into()).collect();
        let mut changes = Vec::from_iter(changes).join(", ");
        if !has_same_shape && self.mix.inventory.folders.contains(&REDEFINED) {
            changes += ". If it is from a release that read no data set card or table of media in place, name the files that it read by a pattern, such as 'DIR/**/*.jpg'";
        }
        Ok(Fit::Other { names, changes })
    }

    pub(crate) fn fingerprint(&self, start: &EpochStart) -> Result<Fingerprint> {
        let mut words = Fingerprint::of(&*self.mix_at(start)?, &self.epoch(start));
        if start.reweighing.is_some() {
            words.add(REWEIGHED, 1);
        }
        Ok(words)
    }
}

/// In an unrelated order, each sample that is left has been seen with the chance `consumed / size`.
pub(crate) fn cost_of_resuming(start: &EpochStart, saved: &Fingerprint) -> String {
    let consumed = start.sample_in_epoch;
    let Some(size) = saved.count(WEIGHTS).filter(|&size| size > consumed && consumed > 0) else {
        return "repeats some samples of that epoch, and misses others".into();
    };
    let expected = u128::from(consumed) * u128::from(size - consumed) / u128::from(size);
    format!(
        "repeats about {expected} of that epoch's {size} samples if they are shuffled, and misses about as many"
    )
}
