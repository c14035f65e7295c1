use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use mds_reader::internal::{self, Driver, PassId, Progress, Worker, WorkerState};
use mds_reader::order::{Checkpoint, OnMismatch, Weight, WeightChange};
use pyo3::prelude::*;

use crate::arguments::Arguments;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::job::{Job, Start, WeightUpdates, parse_state};
use crate::mixture::Numbers;

/// A rank's progress through the epochs, shared with its workers.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct RankRecord(pub Driver);

#[pymethods]
impl RankRecord {
    /// A record of its own, at the beginning or at a `snapshot`.
    #[new]
    #[pyo3(signature = (snapshot=None))]
    fn new(snapshot: Option<&str>) -> Result<Self> {
        let progress: Option<Progress> = snapshot.map(serde_json::from_str).transpose()?;
        Ok(Self(Driver::new(internal::RankRecord::new(progress.unwrap_or_default())?)))
    }

    /// Takes over a duplicate of another process's `fileno`.
    #[staticmethod]
    fn adopt(descriptor: RawFd) -> Self {
        // SAFETY: the one caller passes what `multiprocessing` has just detached, which is open
        // and has no other owner.
        #[allow(unsafe_code)]
        Self(Driver::new(internal::RankRecord::from_fd(unsafe {
            OwnedFd::from_raw_fd(descriptor)
        })))
    }

    /// From now on, a data set's `stats` are kept here.
    fn count_reading_of(&self, dataset: &Dataset) -> Result<()> {
        Ok(dataset.dataset.count_in(self.0.record())?)
    }

    fn fileno(&self) -> RawFd {
        self.0.record().as_fd().as_raw_fd()
    }

    fn snapshot(&self) -> Result<String> {
        Ok(serde_json::to_string(&self.0.record().progress()?)?)
    }

    fn begin(&self, job: &Job) -> Result<Start> {
        Ok(Start(self.0.record().change(|progress| progress.begin(&job.0))?))
    }

    fn leave_run(&self) {
        self.0.leave_run();
    }

    fn leave_batches(&self) {
        self.0.leave_batches();
    }

    /// `resumed` is a snapshot, from which the pass starts.
    fn join(
        &self,
        py: Python<'_>,
        job: &Job,
        crew: u64,
        number: u64,
        resumed: Option<&str>,
    ) -> Result<Start> {
        let resumed = resumed.map(serde_json::from_str).transpose()?;
        crate::logs::follow_level(py)?;
        let start = self.0.record().join(&job.0, PassId { crew, number }, resumed)?;
        crate::logs::pass_on(py)?;
        Ok(Start(start))
    }

    fn next(&self) -> Result<Start> {
        Ok(Start(self.0.record().progress()?.next().clone()))
    }

    fn base(&self) -> Result<Start> {
        Ok(Start(self.0.record().progress()?.base().clone()))
    }

    fn is_loaded(&self) -> Result<bool> {
        Ok(self.0.record().progress()?.is_loaded())
    }

    fn set_epoch(&self, job: &Job, epoch: u64) -> Result<Option<String>> {
        Ok(self.0.set_epoch(&job.0, epoch)?)
    }

    /// Loads a checkpoint, and gives a notice for the user.
    #[pyo3(signature = (job, checkpoint, on_mismatch="raise"))]
    fn load(&self, job: &Job, checkpoint: &str, on_mismatch: &str) -> Result<Option<String>> {
        let checkpoint: Checkpoint = parse_state(checkpoint)?;
        let on_mismatch = on_mismatch.parse()?;
        Ok(self.0.load(&job.0, &checkpoint, on_mismatch)?)
    }

    fn skip_steps(&self, job: &Job, steps: u64) -> Result<()> {
        Ok(self.0.skip_steps(&job.0, steps)?)
    }

    fn updates(&self) -> WeightUpdates {
        WeightUpdates(self.0.record().clone())
    }

    fn set_weights(&self, job: &Job, weights: Numbers, at_sample: u64) -> Result<()> {
        Ok(self.0.record().set_weights(&job.0, &weights.into(), at_sample)?)
    }

    fn first_unread(&self, job: &Job) -> Result<u64> {
        Ok(self.0.record().first_unread(&job.0)?)
    }

    /// A snapshot in which the next pass is a cursor's, and a notice for the user.
    fn with_cursor(
        &self,
        job: &Job,
        cursor: &str,
        worker: (u64, u64),
        on_mismatch: &str,
    ) -> Result<(String, Option<String>)> {
        let cursor: WorkerState = parse_state(cursor)?;
        let mut progress = self.0.record().progress()?;
        let worker = Worker::new(worker.0, worker.1)?;
        let notice = cursor.load_into(&mut progress, &job.0, worker, on_mismatch.parse()?)?;
        Ok((serde_json::to_string(&progress)?, notice))
    }

    /// Makes the next pass the one that a cursor is in, and gives a notice for the user.
    fn load_cursor(
        &self,
        job: &Job,
        cursor: &str,
        worker: (u64, u64),
        on_mismatch: &str,
    ) -> Result<Option<String>> {
        let cursor: WorkerState = parse_state(cursor)?;
        let worker = Worker::new(worker.0, worker.1)?;
        let on_mismatch = on_mismatch.parse()?;
        Ok(self
            .0
            .record()
            .change(|progress| cursor.load_into(progress, &job.0, worker, on_mismatch))??)
    }

    /// Sets one of a stream's weights, or without a stream the epoch's size. `setting` has the
    /// attribute's name and value.
    fn reweigh(&self, job: &Job, stream: Option<usize>, setting: &Bound<'_, PyAny>) -> Result<()> {
        let given = Arguments(setting);
        let change = match stream {
            None => WeightChange::EpochSize(given.get("epoch_size")?),
            Some(stream) if setting.contains("choose")? => {
                WeightChange::Stream(stream, Weight::Choose(given.get("choose")?))
            }
            Some(stream) if setting.contains("repeat")? => {
                WeightChange::Stream(stream, Weight::Repeat(given.get("repeat")?))
            }
            Some(stream) => {
                WeightChange::Stream(stream, Weight::Proportion(given.get("proportion")?))
            }
        };
        Ok(self.0.reweigh(&job.0, change)?)
    }

    fn epoch_size(&self, job: &Job) -> Result<u64> {
        Ok(self.0.record().progress()?.epoch_size(&job.0)?)
    }

    fn resettle(&self, job: &Job, initial_nodes: Option<u64>) -> Result<()> {
        Ok(self.0.record().change(|progress| progress.resettle(&job.0, initial_nodes))?)
    }

    /// The position after the latest batch as JSON, if only that batch can tell it.
    fn checkpoint_of_batches(&self) -> Result<Option<String>> {
        Ok(self.0.checkpoint_of_batches().map(|it| serde_json::to_string(&it)).transpose()?)
    }

    fn checkpoint(&self, job: &Job, samples: u64, from_beginning: bool) -> Result<String> {
        Ok(serde_json::to_string(&self.0.record().progress()?.checkpoint(
            &job.0,
            samples,
            from_beginning,
        ))?)
    }
}

/// The first choice that is made: the program's, the environment's, or `default`.
#[pyfunction]
pub fn choose_on_mismatch(given: Option<&str>, default: &str) -> Result<String> {
    let choice: OnMismatch = match given {
        Some(given) => given.parse()?,
        None => OnMismatch::from_environment()?.map_or_else(|| default.parse(), Ok)?,
    };
    Ok(choice.to_string())
}

/// All ranks' states of one step, as one. Each is JSON.
#[pyfunction]
pub fn merge_states(states: Vec<String>) -> Result<String> {
    let states = states.iter().map(|state| parse_state(state)).collect::<PyResult<Vec<_>>>()?;
    Ok(serde_json::to_string(&Checkpoint::merge(&states)?)?)
}

/// A state as JSON, with the keys that are the same at every moment.
#[pyfunction]
pub fn with_fixed_keys(state: &str) -> Result<String> {
    Ok(serde_json::to_string(&parse_state::<Checkpoint>(state)?.with_fixed_keys())?)
}

/// Whether other ranks' states have places of lanes that this one lacks.
#[pyfunction]
pub fn lacks_lanes(state: &str) -> Result<bool> {
    Ok(parse_state::<Checkpoint>(state)?.lacks_lanes())
}
