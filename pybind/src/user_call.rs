//! Calling a user's Python function, here or in a worker, and what its exceptions mean.

use mds_reader::transform::{Cell, Error, Named};
use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;

use crate::raised::Raised;
use crate::{cells, gate};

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
