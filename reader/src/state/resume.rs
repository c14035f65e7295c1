//! A checkpoint becomes a start, if it fits the data and the settings that there are now.

use super::versions::Version;
use super::{Checkpoint, Origin, Start};
use crate::Result;
use crate::error::invalid;
use crate::order::fingerprint::{DATA, ENDED, Fingerprint, REWEIGHED, WEIGHTS};
use crate::order::{
    EpochStart, Fit, Job, OnMismatch, Reweighing, RunSettings, added_shards, check_count,
    cost_of_resuming,
};

pub(super) struct Resumed {
    pub start: Start,
    /// The weights of the epochs that haven't begun.
    pub later: Option<Reweighing>,
    /// What the user should be told.
    pub notice: Option<String>,
}

impl Job {
    /// Where a checkpoint resumes. It is refused if it was made with other data or settings.
    pub fn resume_point(&self, checkpoint: &Checkpoint) -> Result<Start> {
        self.resume(checkpoint, None, OnMismatch::Raise).map(|resumed| resumed.start)
    }

    /// Where a checkpoint resumes, in a program that has made these changes to the weights.
    pub(super) fn resume(
        &self,
        checkpoint: &Checkpoint,
        reweighing: Option<Reweighing>,
        on_mismatch: OnMismatch,
    ) -> Result<Resumed> {
        let of_splits = self.check_splits(checkpoint, on_mismatch)?;
        let mut resumed = self.resume_order(checkpoint, reweighing, on_mismatch)?;
        resumed.notice = of_splits
            .into_iter()
            .chain(resumed.notice)
            .reduce(|all, next| all + ". Also, " + &next);
        Ok(resumed)
    }

    /// An epoch's end forgives other data, but not a validation set that has been trained on.
    fn check_splits(
        &self,
        checkpoint: &Checkpoint,
        on_mismatch: OnMismatch,
    ) -> Result<Option<String>> {
        let change = match (&checkpoint.details.splits[..], &checkpoint.fingerprint) {
            _ if checkpoint.is_at_the_beginning() => None,
            ([], Some(words)) => self.change_of_sides_since(&Fingerprint::parse(words)),
            (saved, _) => self.change_of_sides(saved),
        };
        let told = change.map(|it| {
            format!(
                "the state would train on validation samples, or validate on trained ones: {it}"
            )
        });
        match told {
            Some(told) if on_mismatch != OnMismatch::Warn => {
                Err(invalid!("{told}. To accept that, pass `on_mismatch=\"warn\"`"))
            }
            notice => Ok(notice),
        }
    }

    fn resume_order(
        &self,
        checkpoint: &Checkpoint,
        reweighing: Option<Reweighing>,
        on_mismatch: OnMismatch,
    ) -> Result<Resumed> {
        let mut start = start_of(checkpoint)?;
        start.is_lenient = on_mismatch == OnMismatch::Warn;
        start.order.reweighing = reweighing.clone();
        if self.has_mixture() || checkpoint.details.mixture.is_some() {
            let notice = self.resume_mixture(checkpoint, &mut start, on_mismatch)?;
            return Ok(Resumed { start, later: reweighing, notice });
        }
        let later =
            if start.history.has_steps { self.take_weights(&mut start)? } else { reweighing };
        let notice = self.resume_epoch(&mut start, on_mismatch)?;
        start.history.versions.last_mut().into_iter().for_each(|latest| latest.renew_content(self));
        Ok(Resumed { start, later, notice })
    }

    /// With `steps`, an epoch that has begun keeps its weights. Gives those of the later ones: what
    /// the program has set now, or else had set then, unless it opens the data set with others.
    fn take_weights(&self, start: &mut Start) -> Result<Option<Reweighing>> {
        let crosses_epochs = start.lanes.as_ref().is_some_and(|lanes| lanes.crosses_epochs);
        if let Some(fingerprint) = start.fingerprint.clone()
            && start.history.versions.is_empty()
            && crosses_epochs
        {
            let today = Version::of(self, &start.order.moved_to(0))?;
            start.add_version(Version { fingerprint, ..today });
        }
        let newest = start.history.versions.last();
        let was_set = newest.filter(|it| it.opened_with.as_ref() == Some(&self.mix.weighting));
        let later = start.reweighing.clone().or(was_set.and_then(|it| it.reweighing_in(self)));
        start.history.versions.pop_if(|version| version.first_epoch == Version::UNSCHEDULED);
        let Some(latest) = start.history.versions.last() else { return Ok(later) };
        start.order.reweighing = match start.version_at(start.epoch) {
            _ if crosses_epochs => latest.reweighing_in(self),
            Some(version) if start.fingerprint.is_some() => version.reweighing_in(self),
            _ => later.clone(),
        };
        if crosses_epochs {
            start.order.fingerprint =
                start.history.versions.last().map(|it| it.fingerprint.clone());
        }
        Ok(later)
    }

    /// Leaves out the shards that were added since, and deals with any other difference.
    fn resume_epoch(&self, start: &mut Start, on_mismatch: OnMismatch) -> Result<Option<String>> {
        let Some(saved) = start.fingerprint.as_deref().map(Fingerprint::parse) else {
            return Ok(None);
        };
        if self.mix.listed.is_none()
            && matches!(self.fit(start)?, Fit::Other { names, .. } if names.contains(&DATA.into()))
        {
            start.order.added_shards = added_shards(&self.mix, &saved).unwrap_or_default();
        }
        let Fit::Other { names, changes } = self.fit(start)? else {
            self.leave_out_padding(start)?;
            return Ok(None);
        };

        let size = saved.count(WEIGHTS);
        let left = match &start.lanes {
            None => size.map(|size| size.saturating_sub(start.sample_in_epoch)),
            Some(lanes) => start.have_ended(lanes, size.unwrap_or(u64::MAX)).then_some(0),
        };
        // A loader that drops short batches ends its epoch a few samples early.
        let has_ended = start.lanes.is_none() && saved.get(ENDED).is_some();
        if let Some(left) = if has_ended { Some(0) } else { left }
            && left < self.global_batch_size()
        {
            start.order.is_spent = true;
            start.lanes = None;
            return Ok((left > 0).then(|| {
                format!("the last {left} samples of the checkpoint's epoch are left out, since {changes}")
            }));
        }
        // The program that changed the weights may be about to change them again.
        let may_be_reweighed = saved.get(REWEIGHED).is_some() && names.contains(&WEIGHTS.into());
        match on_mismatch {
            OnMismatch::Warn => {
                let notice = format!(
                    "the checkpoint can't give the same order here: {changes}. Resuming all the same {}",
                    cost_of_resuming(start, &saved)
                );
                start.note_mismatch();
                start.order.added_shards.clear();
                if start.lanes.is_some() {
                    start.history.versions.clear();
                }
                if start.sample_in_epoch >= self.mix_at(start)?.epoch_size() {
                    start.order.is_spent = true;
                } else {
                    start.order.fingerprint = None;
                }
                Ok(Some(notice))
            }
            OnMismatch::Raise if !may_be_reweighed => self.check_start(start).map(|_| None),
            OnMismatch::Raise | OnMismatch::Defer => Ok(None),
        }
    }

    /// The cluster that saved a state at an epoch's end may have needed more padding than this one.
    fn leave_out_padding(&self, start: &mut Start) -> Result<()> {
        let ranks_then =
            start.history.periods.last().map_or(0, |last| last.shape[0] * last.shape[1]);
        let end = self.mix_at(start)?.epoch_size() + self.shuffle_shape(start).0;
        let is_padding = start.sample_in_epoch <= end + ranks_then.max(self.global_batch_size());
        if is_padding && !self.settings.marks_padding() {
            start.order.sample_in_epoch = start.sample_in_epoch.min(end + self.world.size());
        }
        Ok(())
    }

    fn resume_mixture(
        &self,
        checkpoint: &Checkpoint,
        start: &mut Start,
        on_mismatch: OnMismatch,
    ) -> Result<Option<String>> {
        start.order.fingerprint = None;
        match (&checkpoint.details.mixture, self.has_mixture()) {
            (Some(saved), true) => {
                let mut reached =
                    if start.lanes.is_some() { start.first_unread() } else { start.order.clone() };
                if start.lanes.is_some() {
                    reached.sample_in_epoch =
                        reached.sample_in_epoch.min(saved.length_of(start.epoch)?);
                }
                let clock = start.saved_clock(self, saved)?;
                let (history, notice) = self.carry_on(saved, &reached, &clock, on_mismatch)?;
                start.order.mixture = Some(history.into());
                start.order.row = reached.row;
                start.place_keys(self, &start.clone())?;
                Ok(notice)
            }
            (Some(_), false) => {
                Err(invalid!("the state is of a `mixture`, but the data set has none"))
            }
            (None, _) if start.epoch == 0 && checkpoint.sample_in_epoch == 0 => Ok(None),
            (None, _) => Err(invalid!(
                "the data set has a `mixture`, but the state has none, so it doesn't tell where each stream is"
            )),
        }
    }

    /// Whether at least one is left from `start` on.
    pub(super) fn has_a_whole_batch(&self, start: &Start) -> bool {
        let size = self.mix_at(start).map_or(u64::MAX, |mix| mix.epoch_size());
        match &start.lanes {
            Some(lanes) if lanes.has_plain_epochs() => {
                lanes.rows + self.global_batch_size()
                    <= self.rows_in_epoch(start, lanes.count).unwrap_or(size)
            }
            Some(lanes) => !start.have_ended(lanes, size),
            None => {
                start.sample_in_epoch.saturating_add(self.global_batch_size()) <= size
                    && !self.steps(start, false).is_ok_and(|steps| steps == 0)
            }
        }
    }
}

fn start_of(checkpoint: &Checkpoint) -> Result<Start> {
    let Checkpoint { epoch, sample_in_epoch, shuffle_seed, ref details, .. } = *checkpoint;
    if epoch < 0 && (epoch, sample_in_epoch) != (-1, 0) {
        return Err(invalid!(
            "the checkpoint is at sample {sample_in_epoch} of epoch {epoch}, which no run reaches"
        ));
    }
    let canonical_nodes = checkpoint.num_canonical_nodes;
    let initial_nodes = checkpoint.initial_physical_nodes;
    check_count("num_canonical_nodes", canonical_nodes.unwrap_or(1), 24)?;
    check_count("initial_physical_nodes", initial_nodes.unwrap_or(1), 24)?;
    let order = EpochStart {
        sample_in_epoch: if details.lanes.is_some() { 0 } else { sample_in_epoch },
        // Before the first epoch the cluster may not have been known yet, and no order was begun.
        run: Some(match epoch {
            -1 => RunSettings { shuffle_seed, canonical_nodes: None, initial_nodes: None },
            _ => RunSettings { shuffle_seed, canonical_nodes, initial_nodes },
        }),
        fingerprint: checkpoint.fingerprint.clone().filter(|_| sample_in_epoch > 0),
        ..EpochStart::of_epoch(epoch.max(0) as u64)
    };
    Ok(Start {
        order,
        origin: Origin::Resumed,
        step: checkpoint.step,
        history: details.history.clone(),
        lanes: details.lanes.clone(),
        skip: details.skip,
        skipped_samples: details.skipped_samples.unwrap_or(0),
        ..Start::default()
    })
}
