//! Arrays on the GPU, whose memory is used again once every stream that read it is done.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::{
    CudaEvent, CudaSlice, CudaStream, CudaView, DevicePtr, DeviceRepr, DriverError,
};
use mds_format::{DType, Element};
use mds_store::fork::Process;

use super::{KeepContext, failed};
use crate::Result;
use crate::batch::check_type;
use crate::error::invalid;

/// Memory that a dropped array left, and the events after which nothing reads it.
type Spare = (CudaSlice<u8>, Vec<CudaEvent>);

/// The stream that copies, and its device memory.
pub(super) struct Pool {
    pub stream: Arc<CudaStream>,
    /// Oldest first, since that one's readers are the likeliest to be done.
    spares: Mutex<VecDeque<Spare>>,
}

const MAX_SPARES: usize = 64;

impl Pool {
    pub fn new(stream: Arc<CudaStream>) -> Self {
        Self { stream, spares: Mutex::default() }
    }

    fn spares(&self) -> MutexGuard<'_, VecDeque<Spare>> {
        self.spares.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// At least `len` bytes, which the copying stream may write to.
    pub fn take(&self, len: usize) -> Result<CudaSlice<u8>, DriverError> {
        let mut spares = self.spares();
        // In steps of an eighth, so that batches of varying length fit each other's memory.
        let len = len.max(1).next_multiple_of((len.next_power_of_two() / 8).max(256));
        let spare = spares.iter().position(|(memory, _)| (len..=2 * len).contains(&memory.len()));
        match spare.and_then(|at| spares.remove(at)) {
            Some(spare) => self.reclaim(spare),
            // SAFETY: an array shows only the bytes that were copied into it.
            #[allow(unsafe_code)]
            None => unsafe { self.stream.alloc(len) },
        }
    }

    /// Makes the copying stream wait for a spare's readers. Writing and freeing both follow on it.
    fn reclaim(&self, (memory, readers): Spare) -> Result<CudaSlice<u8>, DriverError> {
        match readers.iter().try_for_each(|done| self.stream.wait(done)) {
            Ok(()) => Ok(memory),
            Err(error) => {
                std::mem::forget(memory);
                Err(error)
            }
        }
    }

    fn give_back(&self, spare: Spare) {
        let mut spares = self.spares();
        spares.push_back(spare);
        if spares.len() > MAX_SPARES {
            drop(spares.pop_front().map(|oldest| self.reclaim(oldest)));
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let spares = std::mem::take(&mut *self.spares());
        spares.into_iter().for_each(|spare| drop(self.reclaim(spare)));
    }
}

/// One array of a batch, on the GPU and in row-major order. It stays valid for as long as it lives.
///
/// It may be dropped as soon as the work that reads it is queued.
pub struct DeviceArray {
    dtype: DType,
    shape: Vec<usize>,
    process: Process,
    held: Option<Held>,
}

struct Held {
    memory: CudaSlice<u8>,
    copied: Arc<CudaEvent>,
    readers: Mutex<Vec<Arc<CudaStream>>>,
    pool: Arc<Pool>,
}

impl DeviceArray {
    pub(super) fn new(
        dtype: DType,
        shape: Vec<usize>,
        memory: CudaSlice<u8>,
        copied: Arc<CudaEvent>,
        pool: Arc<Pool>,
    ) -> Self {
        let held = Held { memory, copied, readers: Mutex::default(), pool };
        Self { dtype, shape, process: Process::current(), held: Some(held) }
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, for work on `stream`. `T` must be the array's own type.
    pub fn view<T: Element + DeviceRepr>(
        &self,
        stream: &Arc<CudaStream>,
    ) -> Result<CudaView<'_, T>> {
        check_type::<T>(self.dtype)?;
        // SAFETY: the memory is aligned for any number, and starts with this many of `T`.
        #[allow(unsafe_code)]
        let view = unsafe { self.lend_to(stream)?.memory.transmute(self.shape.iter().product()) };
        view.ok_or_else(|| invalid!("the array is larger than its memory"))
    }

    /// The elements' address, for work on `stream` that is queued before the array is dropped.
    pub fn address(&self, stream: &Arc<CudaStream>) -> Result<u64> {
        let _context = KeepContext::new();
        let held = self.lend_to(stream)?;
        Ok(held.memory.device_ptr(&held.pool.stream).0)
    }

    /// Makes `stream` wait for the copy, and the memory's next use wait for `stream`.
    fn lend_to(&self, stream: &Arc<CudaStream>) -> Result<&Held> {
        let held = self.held.as_ref().filter(|_| self.process.is_current());
        let held = held.ok_or_else(|| invalid!("a GPU's array can't be used after a fork"))?;
        let mut readers = held.readers.lock().unwrap_or_else(PoisonError::into_inner);
        if !readers.contains(stream) {
            stream.wait(&held.copied).map_err(failed)?;
            readers.push(stream.clone());
        }
        Ok(held)
    }
}

impl Drop for DeviceArray {
    fn drop(&mut self) {
        if !self.process.is_current() {
            return std::mem::forget(self.held.take());
        }
        let _context = KeepContext::new();
        let Some(Held { memory, readers, pool, copied: _copied }) = self.held.take() else {
            return;
        };
        let readers = readers.into_inner().unwrap_or_else(PoisonError::into_inner);
        match readers.iter().map(|stream| stream.record_event(None)).collect() {
            Ok(events) => pool.give_back((memory, events)),
            // Nothing can tell when it is safe to use again.
            Err(_) => std::mem::forget(memory),
        }
    }
}
