//! Setting a mixture's weights while the rank's readers run.
//!
//! A reader raises the end of the claims, and then reads the version. A setter raises the version,
//! and then reads the end of the claims. So at least one of the two sees the other.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{RankRecord, failed};
use crate::Result;
use crate::error::invalid;
use crate::order::{ByStream, Change, Checkpoint, Job, OnMismatch, Progress, WeightUpdates};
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

    /// The first position of a mixture that none of the rank's readers has reached.
    pub fn first_unread(&self, job: &Job) -> Result<u64> {
        self.first_unread_in(&self.progress()?, job)
    }

    fn first_unread_in(&self, progress: &Progress, job: &Job) -> Result<u64> {
        let loaded =
            progress.is_loaded().then(|| job.mixture_position(progress.next().for_lanes()));
        Ok(self.steering()?.claimed.load(SeqCst).max(loaded.transpose()?.unwrap_or(0)))
    }

    /// Makes these weights hold from a position until the next that are set, or the schedule's next
    /// phase. Every rank must set the same. A position that a reader has reached is refused.
    pub fn set_weights(&self, job: &Job, weights: &ByStream, at_sample: u64) -> Result<()> {
        let steering = self.steering()?;
        self.change(|progress| {
            let change = job.change_of(progress.next(), weights, at_sample)?;
            steering.version.fetch_add(1, SeqCst);
            let first_unread = self.first_unread_in(progress, job)?;
            if at_sample < first_unread {
                return Err(invalid!(
                    "weights can't be set at {at_sample}, since this rank has read ahead to {first_unread}: choose a position further on, the same on all ranks"
                ));
            }
            change.join(&mut progress.changes);
            Ok(())
        })?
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

impl WeightUpdates for RankRecord {
    #[inline]
    fn claim(&self, end: u64) -> u64 {
        // Without the page, the look for changes that follows a first claim fails too.
        let Ok(page) = &self.page else { return 0 };
        page.steering().claimed.fetch_max(end, SeqCst);
        page.steering().version.load(SeqCst)
    }

    fn claimed(&self) -> u64 {
        self.steering().map_or(0, |steering| steering.claimed.load(SeqCst))
    }

    fn changes(&self) -> Result<Vec<Change>> {
        Ok(self.progress()?.changes)
    }

    fn settled_changes(&self) -> Result<Vec<Change>> {
        self.steering()?;
        self.change_contents(|contents| {
            contents.looks += 1;
            contents.progress.changes.clone()
        })
    }
}
