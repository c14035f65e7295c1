//! Checkpoints: upstream's five keys, and a fingerprint that upstream ignores.

use serde::{Deserialize, Serialize};

use super::fingerprint::{BATCHES, DATA, ENDED, Fingerprint, REWEIGHED, WEIGHTS};
use super::growth::added_shards;
use super::lanes::{Lanes, UNREACHED, not_of_one_step};
use super::mixture::MixtureHistory;
use super::settings::check_count;
use super::start::Run;
use super::{Job, OnMismatch, REDEFINED, Start};
use crate::Result;
use crate::error::invalid;

/// A position in a run. As JSON, it is the dictionary that Python's `state_dict` gives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The epoch, or -1 before the first.
    pub epoch: i64,
    /// Samples that all ranks together have consumed in it, with replicas counted once.
    pub sample_in_epoch: u64,
    /// The run's number of canonical nodes.
    pub num_canonical_nodes: Option<u64>,
    /// The run's seed.
    pub shuffle_seed: u64,
    /// The number of nodes that the run started on.
    #[serde(default)]
    pub initial_physical_nodes: Option<u64>,
    /// What else the order depended on, as `name=value` words. Without it, the rest is trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// For batches with `steps`, how many there have been since the run's start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<u64>,
    /// For packed or bucketed batches, where the rank's lanes are. `sample_in_epoch` then lies
    /// beyond any epoch, so that a reader which knows nothing of lanes refuses it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lanes: Option<Lanes>,
    /// The steps that those lanes are still to skip.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) steps_to_skip: Option<u64>,
    /// How far `sample_in_epoch` is beyond a trainer's own count, since steps were skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) skipped_samples: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) mixture: Option<Box<MixtureHistory>>,
}

/// A mixture's fingerprint, which makes a reader that knows no mixtures refuse the checkpoint.
const OF_A_MIXTURE: &str = "shuffle=mixture";

impl Checkpoint {
    /// All ranks' checkpoints of one step, as one from which any cluster can go on.
    pub fn merge(of_ranks: &[Self]) -> Result<Self> {
        let first = of_ranks.first().ok_or_else(|| invalid!("the list of states is empty"))?;
        let mut merged = Self { lanes: None, ..first.clone() };
        for other in of_ranks {
            // Each rank's lanes go into the next epoch in their own time.
            let epoch = if first.lanes.is_some() { merged.epoch } else { other.epoch };
            let is_alike = merged == Self { epoch, lanes: None, ..other.clone() };
            if !is_alike || other.lanes.is_some() != first.lanes.is_some() {
                return Err(not_of_one_step());
            }
            merged.epoch = merged.epoch.min(other.epoch);
        }
        let all = of_ranks.iter().filter_map(|other| other.lanes.as_ref());
        merged.lanes = first.lanes.as_ref().map(|lanes| Lanes::merge(lanes, all)).transpose()?;
        Ok(merged)
    }
}

/// How a loaded checkpoint's order stands to the one that would be read.
enum Fit {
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
    /// The checkpoint for when all ranks together have consumed `samples` since `start`.
    pub fn checkpoint(&self, start: &Start, samples: u64) -> Checkpoint {
        let checkpoint = self.checkpoint_at(start, start.sample_in_epoch.saturating_add(samples));
        // A position that was only taken on trust isn't vouched for.
        let is_vouched_for = samples > 0 || start.fingerprint.is_some() || self.has_mixture();
        let fingerprint = checkpoint.fingerprint.filter(|_| is_vouched_for);
        Checkpoint { fingerprint, step: start.step.filter(|_| samples == 0), ..checkpoint }
    }

    /// The checkpoint for when all ranks together have consumed so much of the epoch of `start`.
    pub fn checkpoint_at(&self, start: &Start, sample_in_epoch: u64) -> Checkpoint {
        let epoch = self.epoch(start);
        let sample_in_epoch = if start.lanes.is_some() { UNREACHED } else { sample_in_epoch };
        let mixture = self.mixture_at(start).ok().map(Box::new);
        let fingerprint = match (!self.has_mixture()).then(|| self.fit(start)) {
            None => Some(OF_A_MIXTURE.into()),
            // Saving a position again doesn't make it one of this order.
            Some(Ok(Fit::Other { .. }) | Err(_)) => start.fingerprint.clone(),
            Some(Ok(_)) => {
                let reached = Start { sample_in_epoch, ..start.clone() };
                self.fingerprint(&reached).ok().map(|words| words.to_string())
            }
        };
        Checkpoint {
            epoch: start.epoch as i64,
            sample_in_epoch,
            num_canonical_nodes: Some(epoch.canonical_nodes),
            shuffle_seed: epoch.settings.shuffle_seed,
            initial_physical_nodes: Some(epoch.initial_nodes.unwrap_or(self.world.nodes)),
            fingerprint: fingerprint.filter(|_| sample_in_epoch > 0),
            step: None,
            lanes: start.lanes.clone(),
            steps_to_skip: Some(start.steps_to_skip).filter(|&steps| steps > 0),
            skipped_samples: Some(start.skipped_samples).filter(|&samples| samples != 0),
            mixture,
        }
    }

    /// The checkpoint for when a trainer has counted so many samples in the epoch of `start`. Its
    /// count leaves out any that were skipped.
    pub fn checkpoint_by_count(&self, start: &Start, counted: u64) -> Checkpoint {
        self.checkpoint_at(start, counted.saturating_add_signed(start.skipped_samples))
    }

    /// The samples that all ranks together have consumed since `start`, once this one has had `own`.
    pub fn consumed_by_all(&self, start: &Start, own: u64) -> u64 {
        if !self.settings.is_uneven() {
            return own * self.world.size();
        }
        // Only a rank's last batch is short, and after it the others have none left either.
        let whole_batches = own.next_multiple_of(self.settings.batch_size) * self.world.size();
        let epoch_size = self.mix_at(start).map_or(0, |mix| mix.epoch_size());
        whole_batches.min(epoch_size.saturating_sub(start.sample_in_epoch))
    }

    /// Where a checkpoint resumes. It is refused if it was made with other data or settings.
    pub fn resume_point(&self, checkpoint: &Checkpoint) -> Result<Start> {
        self.resume(checkpoint, &Start::default(), OnMismatch::Raise).map(|(start, _)| start)
    }

    /// Where a checkpoint resumes under the weights of `upcoming`, and a notice for the user.
    pub(super) fn resume(
        &self,
        checkpoint: &Checkpoint,
        upcoming: &Start,
        on_mismatch: OnMismatch,
    ) -> Result<(Start, Option<String>)> {
        let mut start = Start { reweighing: upcoming.reweighing.clone(), ..start_of(checkpoint)? };
        if let Some(lanes) = &start.lanes {
            lanes.check(self.world)?;
            start.is_lenient = on_mismatch == OnMismatch::Warn;
        }
        if self.has_mixture() || checkpoint.mixture.is_some() {
            return self.resume_mixture(checkpoint, start, on_mismatch);
        }
        let Some(saved) = start.fingerprint.as_deref().map(Fingerprint::parse) else {
            return Ok((start, None));
        };
        // Lanes may be in several epochs, so no one epoch could do without the added shards.
        if start.lanes.is_none()
            && self.mix.listed.is_none()
            && matches!(self.fit(&start)?, Fit::Other { names, .. } if names.contains(&DATA.into()))
        {
            start.added_shards = added_shards(&self.mix, &saved).unwrap_or_default();
        }
        let Fit::Other { names, changes } = self.fit(&start)? else { return Ok((start, None)) };

        let left = saved.count(WEIGHTS).map(|size| size.saturating_sub(start.sample_in_epoch));
        let left = left.filter(|_| start.lanes.is_none());
        let have_lanes_ended = start.lanes.is_some() && !self.has_a_whole_batch(&start);
        if saved.get(ENDED).is_some() || left == Some(0) || have_lanes_ended {
            return Ok((Start { is_spent: true, lanes: None, ..start }, None));
        }
        // A loader that drops short batches ends its epoch here.
        if let Some(left) = left.filter(|&left| left < self.global_batch_size()) {
            let notice = format!(
                "the last {left} samples of the checkpoint's epoch are left out, since {changes}"
            );
            return Ok((Start { is_spent: true, ..start }, Some(notice)));
        }
        // The program that changed the weights may be about to change them again.
        let may_be_reweighed = saved.get(REWEIGHED).is_some() && names.contains(&WEIGHTS.into());
        match on_mismatch {
            OnMismatch::Warn => {
                let notice = format!(
                    "the checkpoint can't give the same order here: {changes}. Resuming all the same {}",
                    cost_of_resuming(&start, &saved)
                );
                start.added_shards.clear();
                match start.sample_in_epoch >= self.mix_at(&start)?.epoch_size() {
                    true => start.is_spent = true,
                    false => start.fingerprint = None,
                }
                Ok((start, Some(notice)))
            }
            OnMismatch::Raise if !may_be_reweighed => {
                self.check_start(&start).map(|_| (start, None))
            }
            OnMismatch::Raise | OnMismatch::Defer => Ok((start, None)),
        }
    }

    fn resume_mixture(
        &self,
        checkpoint: &Checkpoint,
        mut start: Start,
        on_mismatch: OnMismatch,
    ) -> Result<(Start, Option<String>)> {
        start.fingerprint = None;
        match (&checkpoint.mixture, self.has_mixture()) {
            (Some(saved), true) => {
                let (history, notice) = self.carry_on(saved, &start, on_mismatch)?;
                Ok((Start { history: Some(history.into()), ..start }, notice))
            }
            (Some(_), false) => {
                Err(invalid!("the state is of a `mixture`, but the data set has none"))
            }
            (None, _) if start.epoch == 0 && checkpoint.sample_in_epoch == 0 => Ok((start, None)),
            (None, _) => Err(invalid!(
                "the data set has a `mixture`, but the state has none, so it doesn't tell where each stream is"
            )),
        }
    }

    /// Refuses to read from a checkpoint of other data or settings, or with weights that make no
    /// sense. Batches that this cluster cuts otherwise give a notice.
    pub fn check_start(&self, start: &Start) -> Result<Option<String>> {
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
    pub(super) fn is_of_this_order(&self, start: &Start) -> bool {
        start.fingerprint.is_some() && matches!(self.fit(start), Ok(Fit::Same | Fit::OtherBatches))
    }

    fn fit(&self, start: &Start) -> Result<Fit> {
        let Some(saved) = start.fingerprint.as_deref().map(Fingerprint::parse) else {
            return self.mix_at(start).map(|_| Fit::Same);
        };
        let now = self.fingerprint(start)?;
        let (of_batches, others): (Vec<_>, Vec<_>) =
            now.differences(&saved).partition(|difference| difference.name == BATCHES);
        if others.is_empty() {
            return Ok(if of_batches.is_empty() { Fit::Same } else { Fit::OtherBatches });
        }
        let changes = others.iter().map(|difference| {
            let then = difference.then.escape_debug();
            format!("{} was {then} and is {}", difference.name, difference.now)
        });
        let names = others.iter().map(|difference| difference.name.into()).collect();
        let mut changes = Vec::from_iter(changes).join(", ");
        if saved.get(DATA) != now.get(DATA) && self.mix.inventory.folders.contains(&REDEFINED) {
            changes += ". If it is from a release that read no data set card or table of media in place, name the files that it read by a pattern, such as 'DIR/**/*.jpg'";
        }
        Ok(Fit::Other { names, changes })
    }

    fn fingerprint(&self, start: &Start) -> Result<Fingerprint> {
        let mut words = Fingerprint::of(&*self.mix_at(start)?, &self.epoch(start));
        if start.reweighing.is_some() {
            words.add(REWEIGHED, 1);
        }
        Ok(words)
    }
}

fn start_of(checkpoint: &Checkpoint) -> Result<Start> {
    let Checkpoint { epoch, sample_in_epoch, shuffle_seed, .. } = *checkpoint;
    if epoch < 0 && (epoch, sample_in_epoch) != (-1, 0) {
        return Err(invalid!(
            "the checkpoint is at sample {sample_in_epoch} of epoch {epoch}, which no run reaches"
        ));
    }
    let canonical_nodes = checkpoint.num_canonical_nodes;
    let initial_nodes = checkpoint.initial_physical_nodes;
    check_count("num_canonical_nodes", canonical_nodes.unwrap_or(1), 24)?;
    check_count("initial_physical_nodes", initial_nodes.unwrap_or(1), 24)?;
    Ok(Start {
        sample_in_epoch: if checkpoint.lanes.is_some() { 0 } else { sample_in_epoch },
        is_resumed: true,
        step: checkpoint.step,
        steps_to_skip: checkpoint.steps_to_skip.filter(|_| checkpoint.lanes.is_some()).unwrap_or(0),
        skipped_samples: checkpoint.skipped_samples.unwrap_or(0),
        lanes: checkpoint.lanes.clone(),
        lane_count: checkpoint.lanes.as_ref().map(|lanes| lanes.count),
        // Before the first epoch the cluster may not have been known yet, and no order was begun.
        run: Some(match epoch {
            -1 => Run { shuffle_seed, canonical_nodes: None, initial_nodes: None },
            _ => Run { shuffle_seed, canonical_nodes, initial_nodes },
        }),
        fingerprint: checkpoint.fingerprint.clone().filter(|_| sample_in_epoch > 0),
        ..Start::of_epoch(epoch.max(0) as u64)
    })
}

/// In an unrelated order, each sample that is left has been seen with the chance `consumed / size`.
fn cost_of_resuming(start: &Start, saved: &Fingerprint) -> String {
    let consumed = start.sample_in_epoch;
    let Some(size) = saved.count(WEIGHTS).filter(|&size| size > consumed && start.lanes.is_none())
    else {
        return "repeats some samples of that epoch, and misses others".into();
    };
    let expected = u128::from(consumed) * u128::from(size - consumed) / u128::from(size);
    format!(
        "repeats about {expected} of that epoch's {size} samples if they are shuffled, and misses about as many"
    )
}
