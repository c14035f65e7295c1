//! A user's Python function as a transform. It runs on the thread that gathers, with the GIL.

use mds_reader::transform::{Context, Error, Named, Result, Transform};
use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;

use crate::raised::Raised;
use crate::{cells, gate};

/// Takes a list of names with values, and a seed. Gives such a list.
pub struct Function(Py<PyAny>);

impl Function {
    pub fn new(function: Py<PyAny>) -> Self {
        Self(function)
    }

    fn call(&self, py: Python<'_>, values: Named<'_>, seed: u64) -> PyResult<Named<'static>> {
        let mut given = Vec::new();
        for (name, cell) in values {
            given.push((name, cells::to_python(py, &cell)?));
        }
        let results: Vec<(String, Bound<'_, PyAny>)> =
            self.0.bind(py).call1((given, seed))?.extract()?;
        results.into_iter().map(|(name, value)| Ok((name, cells::from_python(value)?))).collect()
    }
}

impl Transform for Function {
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        let results = gate::attach(|py| {
            self.call(py, values, context.seed).map_err(|raised| to_error(py, raised))
        });
        results.unwrap_or_else(|| Err(Error::Invalid("Python is exiting".into())))
    }

    /// What a function does can't be told, and its name may well change during a run.
    fn identity(&self) -> String {
        "python".into()
    }
}

fn to_error(py: Python<'_>, exception: PyErr) -> Error {
    let message = exception.to_string();
    // The others say nothing of the sample, so it must not be skipped for them.
    match exception.is_instance_of::<PyException>(py)
        && !exception.is_instance_of::<PyMemoryError>(py)
    {
        true => Error::Foreign(Box::new(Raised { exception, message })),
        false => Error::Invalid(message),
    }
}
