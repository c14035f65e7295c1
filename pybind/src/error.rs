//! Where every Rust error becomes a Python exception, of the type that upstream raises.

use mds_cli::printable;
use mds_store::{ErrorKind, Refusal};
use pyo3::exceptions::*;
use pyo3::prelude::*;

use crate::helpers::S3_ERROR;
use crate::raised::Raised;

pub type Result<T> = std::result::Result<T, Error>;

pub struct Error(PyErr);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        error.0
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self(PyValueError::new_err(printable(error)))
    }
}

impl From<mds_format::Error> for Error {
    fn from(error: mds_format::Error) -> Self {
        Self(PyValueError::new_err(printable(error)))
    }
}

impl From<mds_reader::transform::Error> for Error {
    fn from(error: mds_reader::transform::Error) -> Self {
        Self(PyValueError::new_err(printable(error)))
    }
}

impl From<mds_store::Error> for Error {
    fn from(error: mds_store::Error) -> Self {
        // What Python code raised, a signal handler included, comes back as itself.
        if let Some(raised) = error.cause::<PyErr>() {
            return Self(Python::attach(|py| raised.clone_ref(py)));
        }
        let message = printable(&error);
        if let Some(raised) = error.cause().and_then(|refusal| as_boto_error(refusal, &message)) {
            return Self(raised);
        }
        Self(match (error.cause().and_then(std::io::Error::raw_os_error), error.kind()) {
            (Some(number), _) => PyOSError::new_err((number, message)),
            (_, ErrorKind::NotFound) => PyFileNotFoundError::new_err(message),
            (_, ErrorKind::Exists) => PyFileExistsError::new_err(message),
            (_, ErrorKind::Denied) => PyPermissionError::new_err(message),
            (_, ErrorKind::TimedOut) => PyTimeoutError::new_err(message),
            (_, ErrorKind::Invalid) => PyValueError::new_err(message),
            _ => PyOSError::new_err(message),
        })
    }
}

impl From<mds_reader::Error> for Error {
    fn from(error: mds_reader::Error) -> Self {
        use mds_reader::Error::*;
        use mds_reader::transform::Error::{Fatal, Foreign};
        Self(match error {
            Store(error) => return error.into(),
            Damaged { file, cause: mds_format::Error::IndexSyntax(cause) } => json_decode_error(
                printable(format_args!("Index file at {file} is empty or corrupted: {cause}")),
            ),
            BadSample { place, cause: Foreign(cause) | Fatal(cause) } => match cause
                .downcast::<Raised>()
            {
                Ok(raised) => Python::attach(|py| name_place(py, raised.exception, place)),
                Err(cause) => PyValueError::new_err(printable(format_args!("{place}: {cause}"))),
            },
            NoData(message) | Gpu(message) => PyRuntimeError::new_err(printable(message)),
            Timeout(time) => PyRuntimeError::new_err(format!(
                "DataLoader timed out after {} seconds",
                time.as_secs_f64()
            )),
            OutOfRange(message) => PyIndexError::new_err(printable(message)),
            other => PyValueError::new_err(printable(other)),
        })
    }
}

impl From<mds_writer::Error> for Error {
    fn from(error: mds_writer::Error) -> Self {
        Self(match error {
            mds_writer::Error::Store(error) => return error.into(),
            mds_writer::Error::Closed(message) => PyRuntimeError::new_err(printable(message)),
            other => PyValueError::new_err(printable(other)),
        })
    }
}

fn as_boto_error(refusal: &Refusal, message: &str) -> Option<PyErr> {
    if !refusal.is_s3 {
        return None;
    }
    Python::attach(|py| {
        let made = S3_ERROR.get(py).ok()?.call1((message, refusal.status, &refusal.code)).ok()?;
        (!made.is_none()).then(|| PyErr::from_value(made))
    })
}

fn json_decode_error(message: String) -> PyErr {
    Python::attach(|py| {
        let make = || {
            let error = py.import("json")?.call_method1("JSONDecodeError", (&message, "", 0))?;
            // Its constructor appends a position, which the message has already.
            error.setattr("args", (&message,))?;
            Ok(PyErr::from_value(error))
        };
        make().unwrap_or_else(|failure: PyErr| failure)
    })
}

/// Adds a place to an exception's message, and keeps its type for whoever catches it.
#[cold]
pub fn name_place(py: Python<'_>, raised: PyErr, place: String) -> PyErr {
    let place = printable(place);
    // Out of an iterator, it would pass for the end of the data.
    if raised.is_instance_of::<PyStopIteration>(py) {
        let wrapped = PyRuntimeError::new_err(format!("StopIteration was raised ({place})"));
        wrapped.set_cause(py, Some(raised));
        return wrapped;
    }
    let exception = raised.value(py);
    let first = exception.getattr("args").and_then(|args| args.extract::<(String,)>());
    match first {
        Ok((message,)) if exception.to_string() == message => {
            drop(exception.setattr("args", (format!("{message} ({place})"),)))
        }
        // Its message is made of more than its arguments. Notes came with Python 3.11.
        _ => drop(exception.call_method1("add_note", (place,))),
    }
    raised
}
