//! Python functions in worker processes. The thread that gathers sends a call to an idle worker, and
//! waits for its rows. It needs no GIL for that, so a busy trainer doesn't hold the workers up.

use std::io;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex, PoisonError};

use crossbeam_channel::{Receiver, Sender};
use mds_reader::transform::{BFloat16Array, Cell, Context, Error, List, Named, Numbers, Result};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::raised::Raised;
use crate::wire::Wire;
use crate::{cells, gate, user_call};

/// In place of the number of rows, before a pickled exception.
const RAISED: u64 = u64::MAX;

struct Worker {
    pid: u32,
    wire: Wire,
}

/// The connections to some workers. Python starts and ends their processes.
#[pyclass(frozen, from_py_object, module = "mds_streaming._native")]
#[derive(Clone)]
pub struct Processes(Arc<(Sender<Worker>, Mutex<Receiver<Worker>>)>);

#[pymethods]
impl Processes {
    /// Takes each worker's process id, and the descriptor of its socket.
    #[new]
    fn new(workers: Vec<(u32, RawFd)>) -> PyResult<Self> {
        let (put_back, idle) = crossbeam_channel::unbounded();
        for (pid, descriptor) in workers {
            let _ = put_back.send(Worker { pid, wire: Wire::over(descriptor)? });
        }
        Ok(Self(Arc::new((put_back, Mutex::new(idle)))))
    }
}

impl Processes {
    /// The rows that a worker's function of this number makes.
    pub fn call(
        &self,
        function: usize,
        mut values: Named<'_>,
        context: &Context<'_, '_>,
    ) -> Result<Vec<Named<'static>>> {
        values.iter_mut().try_for_each(|(_, cell)| write_out(cell))?;
        let (put_back, idle) = &*self.0;
        // The lock is a queue. Without it, a thread would take back the worker that it has just given
        // up, while another waits with an earlier sample.
        let worker = idle.lock().unwrap_or_else(PoisonError::into_inner).recv();
        let mut worker = worker.map_err(|cause| Error::Invalid(cause.to_string()))?;
        let answer = ask(&mut worker.wire, [function as u64, context.seed, context.id], &values);
        let pid = worker.pid;
        // A dead one too, which then fails each call at once, so that no thread waits for it.
        let _ = put_back.send(worker);
        answer.map_err(|cause| died(pid, cause))?.map_err(|pickled| raised_again(&pickled))
    }
}

/// Makes plain arrays of deferred ones, before a worker is taken.
fn write_out(cell: &mut Cell<'_>) -> Result<()> {
    if let Some(mut list) = List::of(cell).cloned() {
        list.items.iter_mut().try_for_each(write_out)?;
        *cell = list.into();
    } else if matches!(cell, Cell::Deferred(_))
        && BFloat16Array::of(cell).is_none()
        && let Some(written) = cell.numbers()?.map(Numbers::into_owned)
    {
        *cell = Cell::Numbers(written);
    }
    Ok(())
}

/// Rows, or a pickled exception.
type Answer = Result<Vec<Named<'static>>, Vec<u8>>;

fn ask(wire: &mut Wire, call: [u64; 3], values: &Named<'_>) -> io::Result<Answer> {
    wire.put_numbers(&call)?;
    wire.put_values(values)?;
    wire.flush()?;
    match wire.number()? {
        RAISED => wire.bytes().map(Err),
        rows => (0..rows).map(|_| wire.values()).collect::<io::Result<_>>().map(Ok),
    }
}

fn died(pid: u32, cause: io::Error) -> Error {
    let message = format!(
        "DataLoader worker (pid {pid}) exited unexpectedly: {cause}. It may have run out of memory, or crashed in a function, which `num_workers=0` would show"
    );
    let exception = PyRuntimeError::new_err(message.clone());
    Error::Fatal(Box::new(Raised { exception, message }))
}

fn raised_again(pickled: &[u8]) -> Error {
    let error = gate::attach(|py| {
        let exception = cells::unpickle(py, pickled).map_or_else(|own| own, PyErr::from_value);
        user_call::to_error(py, exception)
    });
    error.unwrap_or_else(user_call::exiting)
}

/// A worker's loop, which ends with an `OSError` when the trainer hangs up. `pickle` gives the bytes
/// of a result, and `pickle_exception` those of an exception.
#[pyfunction]
pub fn serve_functions(
    descriptor: RawFd,
    functions: Vec<Bound<'_, PyAny>>,
    pickle: &Bound<'_, PyAny>,
    pickle_exception: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let py = pickle.py();
    let mut wire = Wire::over(descriptor)?;
    loop {
        let (number, seed, id, values) = py.detach(|| {
            wire.flush()?;
            io::Result::Ok((wire.number()?, wire.number()?, wire.number()?, wire.values()?))
        })?;
        let convert = |value| cells::pickled_from_python(value, pickle);
        match user_call::call(&functions[number as usize], values, seed, id, convert) {
            Ok(rows) => {
                wire.put_numbers(&[rows.len() as u64])?;
                rows.iter().try_for_each(|values| wire.put_values(values))?;
            }
            Err(raised) => {
                let pickled: Vec<u8> =
                    pickle_exception.call1((raised.into_value(py),))?.extract()?;
                wire.put_numbers(&[RAISED])?;
                wire.put_bytes(&pickled)?;
            }
        }
    }
}
