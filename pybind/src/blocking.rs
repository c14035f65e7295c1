//! Calls that wait: they release the GIL, notice Ctrl-C, and pass Rust's warnings on to `logging`.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use mds_store::fork::PerProcess;
use mds_store::{Cancel, ErrorKind};
use pyo3::prelude::*;

use crate::error::{Error, Result};

thread_local! {
    /// When this thread last looked for signals, if it is inside [`call`].
    static LAST_CHECK: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Runs `work` without the GIL.
pub fn call<T: Send, E: Send + Into<Error>>(
    py: Python<'_>,
    work: impl Send + FnOnce() -> std::result::Result<T, E>,
) -> Result<T> {
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let outer = LAST_CHECK.replace(Some(Instant::now()));
    let result = py.detach(work);
    LAST_CHECK.set(outer);

    let waiting = std::mem::take(&mut *Warnings::queue());
    for message in waiting {
        // Below `streaming`, which is the logger that programs written for upstream configure.
        py.import("logging")?
            .call_method1("getLogger", ("streaming.mds",))?
            .call_method1("warning", ("%s", message))?;
    }
    result.map_err(Into::into)
}

/// Whether warnings are waiting for the next [`call`].
pub fn has_warnings() -> bool {
    !Warnings::queue().is_empty()
}

/// Stops a [`call`] when a signal handler raises, as Ctrl-C's does.
pub fn on_signal() -> Cancel {
    Cancel::with_check(|| {
        if LAST_CHECK.get().is_none_or(|last| last.elapsed() < Cancel::PATIENCE) {
            return Ok(());
        }
        let checked = Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()));
        LAST_CHECK.set(Some(Instant::now()));
        checked.map_err(|raised| {
            mds_store::Error::new(ErrorKind::Cancelled, "interrupted").caused_by(raised)
        })
    })
}

/// Background threads never take the GIL to log, so their warnings wait for the next [`call`].
struct Warnings;

impl Warnings {
    const MAX_WAITING: usize = 100;

    fn queue() -> std::sync::MutexGuard<'static, Vec<String>> {
        static QUEUE: PerProcess<Mutex<Vec<String>>> = PerProcess::new();
        QUEUE.get_or_default().lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("mds_")
    }

    fn log(&self, record: &log::Record<'_>) {
        let mut queue = Self::queue();
        if self.enabled(record.metadata()) && queue.len() < Self::MAX_WAITING {
            queue.push(record.args().to_string());
        }
    }

    fn flush(&self) {}
}
