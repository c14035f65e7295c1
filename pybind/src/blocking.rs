//! Calls that wait: they release the GIL, notice Ctrl-C, and pass Rust's logs on.

use std::cell::Cell;
use std::time::Instant;

use mds_store::{Cancel, ErrorKind};
use pyo3::prelude::*;

use crate::error::{Error, Result};
use crate::logs;

thread_local! {
    /// When this thread last looked for signals, if it is inside [`call`].
    static LAST_CHECK: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Runs `work` without the GIL.
pub fn call<T: Send, E: Send + Into<Error>>(
    py: Python<'_>,
    work: impl Send + FnOnce() -> std::result::Result<T, E>,
) -> Result<T> {
    logs::follow_level(py)?;
    let outer = LAST_CHECK.replace(Some(Instant::now()));
    let result = py.detach(work);
    LAST_CHECK.set(outer);
    logs::pass_on(py)?;
    result.map_err(Into::into)
}

/// Stops a [`call`] when a signal handler raises, as Ctrl-C's does. Meanwhile it passes logs on.
pub fn on_signal() -> Cancel {
    Cancel::with_check(|| {
        if LAST_CHECK.get().is_none_or(|last| last.elapsed() < Cancel::PATIENCE) {
            return Ok(());
        }
        let checked = Python::try_attach(|py| logs::pass_on(py).and_then(|()| py.check_signals()))
            .unwrap_or(Ok(()));
        LAST_CHECK.set(Some(Instant::now()));
        checked.map_err(|raised| {
            mds_store::Error::new(ErrorKind::Cancelled, "interrupted").caused_by(raised)
        })
    })
}
