//! Calling a user's Python function, here or in a worker, and what its exceptions mean.

use mds_reader::transform::{Cell, Error, Named};
use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString, PyTuple};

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
    rows_of(&gate::call_user_code(function, &(given, seed, id).into_pyobject(py)?)?, convert)
}

/// Calls a function that takes just the values, since [`call`] would cost more than many a function
/// does. Any result but text or bytes goes to `finish` with the values' names, which gives the rows.
pub fn call_directly<'py, 'a>(
    (function, finish): (&Bound<'py, PyAny>, &Bound<'py, PyAny>),
    values: Named<'a>,
) -> PyResult<Option<Named<'a>>> {
    let py = function.py();
    let arguments = values.iter().map(|(_, cell)| cells::to_python(py, cell));
    let arguments = PyTuple::new(py, arguments.collect::<Result<Vec<_>, _>>()?)?;
    let result = gate::call_user_code(function, &arguments)?;
    if !(result.is_exact_instance_of::<PyString>() || result.is_exact_instance_of::<PyBytes>()) {
        let names = PyList::new(py, values.iter().map(|(name, _)| name))?;
        let rows = gate::call_user_code(finish, &(result, names).into_pyobject(py)?)?;
        return Ok(rows_of(&rows, cells::from_python)?.pop());
    }
    let name = values.into_iter().next().map(|(name, _)| name).unwrap_or_default();
    Ok(Some(vec![(name, cells::from_python(result)?)]))
}

fn rows_of<'py>(
    rows: &Bound<'py, PyAny>,
    convert: impl Fn(Bound<'py, PyAny>) -> PyResult<Cell<'static>>,
) -> PyResult<Vec<Named<'static>>> {
    let rows: Vec<Vec<(String, Bound<'_, PyAny>)>> = rows.extract()?;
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
