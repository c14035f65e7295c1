//! A user's Python function as a transform.

use mds_reader::transform::{Context, Error, Lock, Named, Result, Transform};
use pyo3::prelude::*;

use crate::processes::Processes;
use crate::user_call::{call, call_directly, exiting, to_error};
use crate::{cells, gate};

pub struct Function {
    pub place: Place,
    pub is_generator: bool,
}

/// Where a function runs.
pub enum Place {
    /// On the thread that gathers, with the GIL. It may also have what [`call_directly`] takes.
    Here(Py<PyAny>, Option<(Py<PyAny>, Py<PyAny>)>),
    /// In any of these workers, to which it is known by this number.
    Workers(Processes, usize),
}

fn with_gil<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    let result = gate::attach_for_user_code(|py| work(py).map_err(|raised| to_error(py, raised)));
    result.unwrap_or_else(|| Err(exiting()))
}

impl Transform for Function {
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        let row = match &self.place {
            Place::Here(_, Some((function, finish))) => {
                with_gil(|py| call_directly((function.bind(py), finish.bind(py)), values))?
            }
            _ => self.flat_map(values, context)?.pop(),
        };
        row.ok_or_else(|| Error::Invalid("a function that is no generator gave no row".into()))
    }

    fn changes_row_count(&self) -> bool {
        self.is_generator
    }

    fn flat_map<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Vec<Named<'a>>> {
        match &self.place {
            Place::Workers(processes, number) => processes.call(*number, values, context),
            Place::Here(function, _) => with_gil(|py| {
                call(function.bind(py), values, context.seed, context.id, cells::from_python)
            }),
        }
    }

    fn lock(&self) -> Option<Lock> {
        let gil: Lock = |work| _ = gate::attach_for_user_code(|_| work());
        matches!(self.place, Place::Here(..)).then_some(gil)
    }

    /// What a function does can't be told, and its name may well change during a run.
    fn identity(&self) -> String {
        "python".into()
    }
}
