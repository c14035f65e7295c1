//! A user's Python function as a transform.

use mds_reader::transform::{Cell, Context, Error, Named, Result, Transform};
use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;

use crate::processes::Processes;
use crate::raised::Raised;
use crate::{cells, gate};

pub struct Function {
    pub place: Place,
    pub is_generator: bool,
}

/// Where a function runs.
pub enum Place {
    /// On the thread that gathers, with the GIL.
    Here(Py<PyAny>),
    /// In any of these workers, to which it is known by this number.
    Workers(Processes, usize),
}

/// `function` takes a list of names with values, a seed and a sample's id. It gives such a list for
/// each row.
pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    values: Named<'_>,
    seed: u64,
    id: u64,
    convert: impl Fn(Bound<'py, PyAny>) -> PyResult<Cell<'static>>,
) -> PyResult<Vec<Named<'static>>> {
    let py = function.py();
    let mut given = Vec::new();
    for (name, cell) in values {
        given.push((name, cells::to_python(py, &cell)?));
    }
    let rows: Vec<Vec<(String, Bound<'_, PyAny>)>> =
        gate::call_user_code(function, &(given, seed, id).into_pyobject(py)?)?.extract()?;
    let named = |(name, value)| Ok((name, convert(value)?));
    rows.into_iter().map(|row| row.into_iter().map(named).collect()).collect()
}

impl Transform for Function {
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        let row = self.flat_map(values, context)?.pop();
        row.ok_or_else(|| Error::Invalid("a function that is no generator gave no row".into()))
    }

    fn changes_row_count(&self) -> bool {
        self.is_generator
    }

    fn flat_map<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Vec<Named<'a>>> {
        match &self.place {
            Place::Workers(processes, number) => processes.call(*number, values, context),
            Place::Here(function) => {
                let rows = gate::attach(|py| {
                    call(function.bind(py), values, context.seed, context.id, cells::from_python)
                        .map_err(|raised| to_error(py, raised))
                });
                rows.unwrap_or_else(|| Err(exiting()))
            }
        }
    }

    /// What a function does can't be told, and its name may well change during a run.
    fn identity(&self) -> String {
        "python".into()
    }
}

pub fn exiting() -> Error {
    Error::Invalid("Python is exiting".into())
}

pub fn to_error(py: Python<'_>, exception: PyErr) -> Error {
    let message = exception.to_string();
    // As itself, `SystemExit` would end the trainer as if all were well.
    if !exception.is_instance_of::<PyException>(py) {
        return Error::Invalid(message);
    }
    // These say nothing of the sample, so it must not be skipped for them.
    let is_fatal = exception.is_instance_of::<PyMemoryError>(py)
        || exception.value(py).hasattr("_mds_never_skipped").unwrap_or(false);
    let raised = Box::new(Raised { exception, message });
    if is_fatal { Error::Fatal(raised) } else { Error::Foreign(raised) }
}
