//! Calling Python from any of Rust's threads.
//!
//! The code runs on a daemon thread of Python's own. So the caller can be cancelled while it
//! waits, and an interpreter that exits never tears down a thread with Rust frames on its stack.

use mds_store::{Cancel, Error, ErrorKind};
use pyo3::exceptions::*;
use pyo3::prelude::*;
use pyo3::types::PyCFunction;

use crate::gate;
use crate::helpers::RUN_METHOD;

/// A Python object whose methods can be called without the GIL.
pub struct Callback {
    target: Py<PyAny>,
    start_thread: Py<PyAny>,
    run: Py<PyAny>,
}

impl Callback {
    pub fn new(target: Bound<'_, PyAny>) -> PyResult<Self> {
        let py = target.py();
        Ok(Self {
            start_thread: py.import("_thread")?.getattr("start_new_thread")?.unbind(),
            run: RUN_METHOD.get(py)?.clone().unbind(),
            target: target.unbind(),
        })
    }

    /// Calls a method, and gives what `read` makes of its result. An exception names `place`.
    pub fn call<T: Send + 'static>(
        &self,
        (method, arguments): (&str, &[Option<&str>]),
        place: String,
        cancel: &Cancel,
        read: fn(Bound<'_, PyAny>) -> PyResult<T>,
    ) -> mds_store::Result<T> {
        let (done, answer) = crossbeam_channel::bounded(1);
        let start = |py: Python<'_>| {
            let place = place.clone();
            let reply = PyCFunction::new_closure(py, None, None, move |given, _| {
                let raised = given.get_item(1)?;
                let result = if raised.is_none() {
                    read(given.get_item(0)?)
                } else {
                    Err(PyErr::from_value(raised))
                };
                let _ = done.send(result.map_err(|raised| to_error(given.py(), raised, &place)));
                PyResult::Ok(())
            })?;
            self.start_thread
                .call1(py, (&self.run, (&self.target, method, arguments, reply)))
                .map(drop)
        };
        let started = gate::attach(|py| start(py).map_err(|raised| to_error(py, raised, &place)));
        let ended = || Error::new(ErrorKind::Invalid, format_args!("{place}: Python is exiting"));
        started.ok_or_else(ended)??;
        cancel.receive(&answer)?.ok_or_else(ended)?
    }
}

fn to_error(py: Python<'_>, raised: PyErr, place: &str) -> Error {
    let kind = match () {
        _ if raised.is_instance_of::<PyFileNotFoundError>(py) => ErrorKind::NotFound,
        _ if raised.is_instance_of::<PyPermissionError>(py) => ErrorKind::Denied,
        _ if raised.is_instance_of::<PyImportError>(py)
            || raised.is_instance_of::<PyNotImplementedError>(py)
            || raised.is_instance_of::<PyTypeError>(py) =>
        {
            ErrorKind::Invalid
        }
        _ => ErrorKind::Other,
    };
    let message = format!("{place}: {raised}");
    Error::new(kind, message).caused_by(crate::error::name_place(py, raised, place.into()))
}
