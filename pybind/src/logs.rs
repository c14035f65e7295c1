//! Rust's logs, on their way to `logging`.
//!
//! Background threads never take the GIL, so their messages wait for a thread that has it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use log::{Level, LevelFilter};
use mds_store::fork::PerProcess;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// Beyond this many, only warnings are kept, up to as many again.
const MAX_WAITING: usize = 1000;

/// Below `streaming`, which is the logger that programs written for upstream configure.
fn logger(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static LOGGER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let get =
        || py.import("logging")?.call_method1("getLogger", ("streaming.mds",)).map(Bound::unbind);
    Ok(LOGGER.get_or_try_init(py, get)?.bind(py))
}

/// Has Rust log what Python's logger wants to hear, and no more.
pub fn follow_level(py: Python<'_>) -> PyResult<()> {
    let _ = log::set_logger(&Queue);
    let level: i64 = logger(py)?.call_method0(intern!(py, "getEffectiveLevel"))?.extract()?;
    log::set_max_level(match level {
        ..=10 => LevelFilter::Debug,
        11..=20 => LevelFilter::Info,
        _ => LevelFilter::Warn,
    });
    Ok(())
}

pub fn pass_on(py: Python<'_>) -> PyResult<()> {
    let waiting = std::mem::take(&mut *Queue::lock());
    for (level, message) in waiting {
        let number = 50 - 10 * level as u8;
        logger(py)?.call_method1("log", (number, "%s", message))?;
    }
    Ok(())
}

pub fn are_waiting() -> bool {
    !Queue::lock().is_empty()
}

struct Queue;

impl Queue {
    fn lock() -> MutexGuard<'static, Vec<(Level, String)>> {
        static QUEUE: PerProcess<Mutex<Vec<(Level, String)>>> = PerProcess::new();
        QUEUE.get_or_default().lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl log::Log for Queue {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("mds_")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let room = MAX_WAITING * if record.level() <= Level::Warn { 2 } else { 1 };
            let message = mds_cli::printable(record.args());
            let mut queue = Self::lock();
            if queue.len() < room {
                queue.push((record.level(), message));
            }
        }
    }

    fn flush(&self) {}
}
