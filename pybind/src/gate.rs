//! Where Rust's threads ask for the GIL. An interpreter that exits would tear such a thread down
//! with Rust frames on its stack, so it first closes this gate, and waits for those inside.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use mds_store::fork::PerProcess;
use pyo3::prelude::*;

#[derive(Default)]
struct Gate {
    is_closed: AtomicBool,
    /// Threads that are waiting for the GIL, or are running Python.
    passing: AtomicUsize,
}

static GATE: PerProcess<Gate> = PerProcess::new();

/// Runs `work` with the GIL, unless Python is exiting.
pub fn attach<T>(work: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    /// Leaves the gate after a panic too.
    struct Inside(&'static Gate);

    impl Drop for Inside {
        fn drop(&mut self) {
            self.0.passing.fetch_sub(1, SeqCst);
        }
    }

    let gate = GATE.get_or_default();
    gate.passing.fetch_add(1, SeqCst);
    let _inside = Inside(gate);
    if gate.is_closed.load(SeqCst) { None } else { Python::try_attach(work) }
}

/// Called at exit, after which no thread of Rust's may ask for the GIL. Ctrl-C ends the wait for a
/// user's function that never returns.
#[pyfunction]
pub fn refuse_callbacks(py: Python<'_>) -> PyResult<()> {
    let gate = GATE.get_or_default();
    gate.is_closed.store(true, SeqCst);
    while gate.passing.load(SeqCst) > 0 {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
        py.check_signals()?;
    }
    Ok(())
}
