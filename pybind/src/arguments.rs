//! Reading named arguments, with errors that say which one is wrong.

use std::str::FromStr;
use std::time::Duration;

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::error::{Error, Result};

/// A dictionary of arguments.
pub struct Arguments<'a, 'py>(pub &'a Bound<'py, PyAny>);

impl<'py> Arguments<'_, 'py> {
    pub fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> Result<T> {
        let value = self.0.get_item(name)?;
        value.extract::<T>().map_err(|cause| {
            let py = self.0.py();
            let cause: PyErr = cause.into();
            match cause.is_instance_of::<PyOverflowError>(py) {
                true => PyValueError::new_err(format!(
                    "`{name}` must be a non-negative integer that isn't too large, but is {value}"
                )),
                false if cause.to_string().contains("`Vec`") => {
                    PyTypeError::new_err(format!("`{name}` must be a list, but is {value:?}"))
                }
                false => PyTypeError::new_err(format!("`{name}`: {}", cause.value(py))),
            }
            .into()
        })
    }

    /// Text is refused, since `"no"` and `"false"` would count as true.
    pub fn flag(&self, name: &str) -> Result<bool> {
        let value = self.0.get_item(name)?;
        if value.is_instance_of::<PyString>() {
            let message = format!("`{name}` must be True or False, but is {value:?}");
            return Err(PyTypeError::new_err(message).into());
        }
        Ok(value.is_truthy()?)
    }

    /// One of some names.
    pub fn choice<T: FromStr<Err: Into<Error>>>(&self, name: &str) -> Result<T> {
        self.get::<String>(name)?.parse().map_err(Into::into)
    }

    /// One of some names, or `None`.
    pub fn optional_choice<T: FromStr<Err: Into<Error>>>(&self, name: &str) -> Result<Option<T>> {
        self.0.get_item(name)?.is_truthy()?.then(|| self.choice(name)).transpose()
    }

    /// A positive number of seconds. Infinity is taken as a year.
    pub fn seconds(&self, name: &str) -> Result<Duration> {
        match self.get::<f64>(name)? {
            seconds if seconds > 0.0 => Ok(Duration::from_secs_f64(seconds.min(365.0 * 86_400.0))),
            seconds => {
                Err(PyValueError::new_err(format!("`{name}` must be positive, but is {seconds}"))
                    .into())
            }
        }
    }
}
