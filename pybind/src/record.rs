use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use mds_reader::Pass;
use mds_reader::order::{Checkpoint, Progress};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::Result;
use crate::job::{Job, Start};

/// A rank's progress through the epochs, shared with its workers.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct RankRecord(pub mds_reader::RankRecord);

#[pymethods]
impl RankRecord {
    /// A record of its own, at the beginning or at a `snapshot`.
    #[new]
    #[pyo3(signature = (snapshot=None))]
    fn new(snapshot: Option<&str>) -> Result<Self> {
        let progress: Option<Progress> = snapshot.map(serde_json::from_str).transpose()?;
        Ok(Self(mds_reader::RankRecord::new(progress.unwrap_or_default())?))
    }

    /// Takes over a duplicate of another process's `fileno`.
    #[staticmethod]
    fn adopt(descriptor: RawFd) -> Self {
        // SAFETY: the one caller passes what `multiprocessing` has just detached, which is open
        // and has no other owner.
        #[allow(unsafe_code)]
        Self(mds_reader::RankRecord::from_fd(unsafe { OwnedFd::from_raw_fd(descriptor) }))
    }

    fn fileno(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }

    fn snapshot(&self) -> Result<String> {
        Ok(self.0.update(|progress| serde_json::to_string(progress))??)
    }

    fn begin(&self) -> Result<Start> {
        Ok(Start(self.0.update(Progress::begin)?))
    }

    /// `resumed` is a snapshot, from which the pass starts.
    fn join(&self, py: Python<'_>, crew: u64, number: u64, resumed: Option<&str>) -> Result<Start> {
        let resumed = resumed.map(serde_json::from_str).transpose()?;
        crate::logs::follow_level(py)?;
        let start = self.0.join_at(Pass { crew, number }, resumed)?;
        crate::logs::pass_on(py)?;
        Ok(Start(start))
    }

    fn next(&self) -> Result<Start> {
        Ok(Start(self.0.update(|progress| progress.next().clone())?))
    }

    fn base(&self) -> Result<Start> {
        Ok(Start(self.0.update(|progress| progress.base().clone())?))
    }

    fn set_epoch(&self, job: &Job, epoch: u64) -> Result<Option<String>> {
        Ok(self.0.update(|progress| progress.set_epoch(&job.0, epoch))?)
    }

    fn load(&self, job: &Job, checkpoint: &str) -> Result<()> {
        let checkpoint: Checkpoint = serde_json::from_str(checkpoint).map_err(|cause| {
            PyValueError::new_err(format!(
                "this is not a data set's state: {cause} of {checkpoint}"
            ))
        })?;
        Ok(self.0.update(|progress| progress.load(&job.0, &checkpoint))??)
    }

    fn checkpoint(&self, job: &Job, samples: u64, from_beginning: bool) -> Result<String> {
        Ok(serde_json::to_string(
            &self.0.update(|progress| progress.checkpoint(&job.0, samples, from_beginning))?,
        )?)
    }
}
