//! Where Rust's threads ask for the GIL. An interpreter that exits would tear such a thread down
//! with Rust frames on its stack, so it first closes this gate, and waits for those inside.
//! A user's function may never return, so that wait is short, and such a thread is then parked.

use std::cell::{Cell, OnceCell};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use mds_store::fork::PerProcess;
use pyo3::ffi::{self, PyGILState_STATE, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::helpers::NOTE_USER_CODE;

/// How long the exit waits for calls that are under way.
const PATIENCE: Duration = Duration::from_secs(1);
/// About what it costs to put a thread to sleep and wake it.
const SPINNING: Duration = Duration::from_micros(8);

#[derive(Default)]
struct Gate {
    is_closed: AtomicBool,
    /// Whether the exit has stopped waiting.
    is_abandoned: AtomicBool,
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

/// Like [`attach`], for calls of a user's code, which the exit interrupts. A call within another is cheap.
pub fn attach_for_user_code<T>(work: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    /// Leaves after a panic too.
    struct InUserCode<'py>(Python<'py>);

    impl InUserCode<'_> {
        fn note(&self, is_inside: bool) {
            IS_INSIDE.set(is_inside);
            // Only the exit's own interrupt can fail it.
            let _ = NOTE_USER_CODE
                .get(self.0)
                .and_then(|note| call_user_code(note, &(is_inside,).into_pyobject(self.0)?));
        }
    }

    impl Drop for InUserCode<'_> {
        fn drop(&mut self) {
            self.note(false);
        }
    }

    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    if IS_INSIDE.get() {
        let is_closed = GATE.get_or_default().is_closed.load(SeqCst);
        return if is_closed { None } else { Python::try_attach(work) };
    }
    attach_often(|py| {
        let inside = InUserCode(py);
        inside.note(true);
        work(py)
    })
}

/// Like [`attach`], for a thread that comes back for each sample. Python would otherwise make and
/// free its state each time, which maps memory, and costs more than most functions do.
#[allow(unsafe_code)]
fn attach_often<T>(work: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    /// A count on this thread's state, which keeps it until the thread ends.
    struct Kept(PyGILState_STATE);

    impl Drop for Kept {
        fn drop(&mut self) {
            // SAFETY: this thread took the count, and has the GIL now as it did then.
            attach(|_| unsafe { ffi::PyGILState_Release(self.0) });
        }
    }

    thread_local!(static KEPT: OnceCell<Kept> = const { OnceCell::new() });
    // Another of our threads will most likely be out sooner than the GIL could put this one to sleep.
    let is_taken = || GATE.get_or_default().passing.load(SeqCst) > 0;
    if is_taken() {
        let began = Instant::now();
        while is_taken() && began.elapsed() < SPINNING {
            std::hint::spin_loop();
        }
    }
    // SAFETY: this needs no GIL. A thread of Python's has a state, which is not ours to keep.
    let has_state = unsafe { !ffi::PyGILState_GetThisThreadState().is_null() };
    attach(|py| {
        if !has_state {
            // SAFETY: this thread has the GIL, so the call only counts.
            KEPT.with(|kept| _ = kept.get_or_init(|| Kept(unsafe { ffi::PyGILState_Ensure() })));
        }
        work(py)
    })
}

/// Calls Python code that may still be running when the interpreter exits.
///
/// Before 3.14, Python ends a thread that then wants the GIL by unwinding its stack, which would
/// abort the process at the first Rust frame. So the thread is parked here, as later versions do.
#[allow(unsafe_code)]
pub fn call_user_code<'py>(
    function: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    // pyo3 declares its calls as ones that never unwind.
    unsafe extern "C-unwind" {
        fn PyObject_CallObject(function: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject;
    }

    struct ParkOnUnwind;

    impl Drop for ParkOnUnwind {
        fn drop(&mut self) {
            park_for_ever();
        }
    }

    let py = function.py();
    let guard = ParkOnUnwind;
    // SAFETY: this thread has the GIL, and both objects outlive the call.
    let result = unsafe { PyObject_CallObject(function.as_ptr(), arguments.as_ptr()) };
    std::mem::forget(guard);
    if GATE.get_or_default().is_abandoned.load(SeqCst) {
        py.detach(park_for_ever);
    }
    // SAFETY: that function gives a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, result) }
}

fn park_for_ever() {
    loop {
        std::thread::park();
    }
}

/// Called at exit, after which no thread of Rust's may ask for the GIL.
#[pyfunction]
pub fn refuse_callbacks(py: Python<'_>) {
    let gate = GATE.get_or_default();
    gate.is_closed.store(true, SeqCst);
    let began = Instant::now();
    while gate.passing.load(SeqCst) > 0 && began.elapsed() < PATIENCE {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
    }
    gate.is_abandoned.store(gate.passing.load(SeqCst) > 0, SeqCst);
}
