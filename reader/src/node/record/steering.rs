//! Setting a mixture's weights while the rank's readers run.
//!
//! The [log](super::change_log) sees to it that a change either reaches every reader or is refused.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::change_log::ChangeLog;
use super::{RankRecord, failed};
use crate::Result;
use crate::error::invalid;
use crate::order::{ByStream, Changes, Job, OnMismatch, WeightUpdates};
use crate::state::{Checkpoint, Progress};
use crate::stats::Steering;

impl Job {
    /// The same job, whose mixture follows [`RankRecord::set_weights`].
    pub fn steered_by(self, record: Arc<RankRecord>) -> Self {
        self.with_updates(record)
    }
}

impl RankRecord {
    fn steering(&self) -> Result<&Steering> {
        let page =
            self.page.as_ref().map_err(|cause| failed(std::io::Error::from(cause.kind())))?;
        Ok(page.steering())
    }

    pub(super) fn log(&self) -> Result<ChangeLog<'_>> {
        let head = &self.steering()?.head;
        Ok(ChangeLog { file: &self.file, cell: self.cell()?, head, known: &self.known_changes })
    }

    /// The first position of a mixture that none of the rank's readers has reached.
    pub fn first_unread(&self, job: &Job) -> Result<u64> {
        Ok(loaded_position(&self.progress()?, job)?.max(self.claimed()))
    }

    /// Makes these weights hold from a position until the next that are set, or the schedule's next
    /// phase. Every rank must set the same. A position that a reader has reached is refused.
    pub fn set_weights(&self, job: &Job, weights: &ByStream, at_sample: u64) -> Result<()> {
        // So that no state with other streams is loaded meanwhile.
        let _turn = self.cell()?.take_turn(&self.file);
        let progress = self.progress()?;
        let change = Changes::from_iter([job.change_of(progress.next(), weights, at_sample)?]);
        let loaded = loaded_position(&progress, job)?;
        let check_unread = || {
            let first_unread = loaded.max(self.claimed());
            if at_sample < first_unread {
                return Err(invalid!(
                    "weights can't be set at {at_sample}, since this rank has read ahead to {first_unread}: choose a position further on, the same on all ranks"
                ));
            }
            Ok(())
        };
        self.log()?.append(&change, check_unread).map_err(failed)?
    }

    /// [`Progress::load_with`], after which nothing beyond the checkpoint counts as read.
    pub fn load(
        &self,
        job: &Job,
        checkpoint: &Checkpoint,
        on_mismatch: OnMismatch,
    ) -> Result<Option<String>> {
        let notice = self.change(|progress| progress.load_with(job, checkpoint, on_mismatch))??;
        self.steering()?.claimed.store(0, SeqCst);
        Ok(notice)
    }
}

/// Where a loaded state goes on, or else 0.
fn loaded_position(progress: &Progress, job: &Job) -> Result<u64> {
    if progress.is_loaded() { job.mixture_position(&progress.next().first_unread()) } else { Ok(0) }
}

impl WeightUpdates for RankRecord {
    #[inline]
    fn claim(&self, end: u64) -> u64 {
        // Without the page, the look for changes that follows a first claim fails too.
        let Ok(page) = &self.page else { return 0 };
        page.steering().claimed.fetch_max(end, SeqCst);
        page.steering().head.load(SeqCst)
    }

    fn claimed(&self) -> u64 {
        self.steering().map_or(0, |steering| steering.claimed.load(SeqCst))
    }

    fn changes(&self) -> Result<Changes> {
        self.log()?.read().map_err(failed)
    }

    fn settled_changes(&self) -> Result<Changes> {
        self.log()?.settle().map_err(failed)?;
        self.changes()
    }
}
