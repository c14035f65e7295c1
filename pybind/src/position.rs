//! How far batches have come, where no count of samples tells it.

use mds_reader::internal;
use pyo3::prelude::*;

use crate::error::Result;
use crate::job::parse_state;

/// The position after one batch.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Position(pub internal::Position);

#[pymethods]
impl Position {
    /// The steps since the run's start.
    #[getter]
    fn step(&self) -> u64 {
        self.0.step()
    }
}

/// The position after the latest batch that the trainer has had.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct HandedOut(pub internal::HandedOut);

#[pymethods]
impl HandedOut {
    /// As JSON.
    fn checkpoint(&self) -> Result<String> {
        Ok(serde_json::to_string(&self.0.position().checkpoint())?)
    }

    fn position(&self) -> Position {
        Position(self.0.position())
    }

    fn move_to(&self, position: &Position) {
        self.0.move_to(position.0.clone());
    }

    fn is_outdated(&self) -> bool {
        self.0.is_outdated()
    }

    /// `state` is that of all ranks, as JSON.
    fn keep_gathered(&self, state: &str) -> Result<()> {
        self.0.position().keep_gathered(&parse_state(state)?);
        Ok(())
    }
}
