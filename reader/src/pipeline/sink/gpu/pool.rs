//! Device memory, which is used again once everything that read it is done.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::{CudaEvent, CudaSlice, CudaStream, DriverError};

use super::driver::{KeepContext, failed, relax_capture_mode};
use crate::Result;
use crate::pipeline::sink::Upkeep;

/// Memory that a dropped array left, and the events after which nothing reads it.
type Spare = (CudaSlice<u8>, Vec<CudaEvent>);

const MAX_SPARES: usize = 64;

/// A wait for the whole GPU leaves it idle for a moment, so one is made for this many arrays at a
/// time, or this many bytes.
const MAX_LENT_ARRAYS: usize = 24;
const MAX_LENT_BYTES: usize = 256 << 20;

/// The stream that copies, and its device memory.
pub(super) struct Pool {
    /// Taken only when the pool ends.
    stream: Option<Arc<CudaStream>>,
    /// Oldest first, since that one's readers are the likeliest to be done.
    spares: Mutex<VecDeque<Spare>>,
    /// The memory of dropped arrays that streams unknown to us may still be reading.
    lent: Mutex<Vec<CudaSlice<u8>>>,
}

impl Pool {
    pub fn new(stream: Arc<CudaStream>) -> Self {
        Self { stream: Some(stream), spares: Mutex::default(), lent: Mutex::default() }
    }

    pub fn stream(&self) -> &Arc<CudaStream> {
        self.stream.as_ref().expect("the pool has not ended")
    }

    fn spares(&self) -> MutexGuard<'_, VecDeque<Spare>> {
        self.spares.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lent(&self) -> MutexGuard<'_, Vec<CudaSlice<u8>>> {
        self.lent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// At least `len` bytes, which the copying stream may write to.
    pub fn take(&self, len: usize) -> Result<CudaSlice<u8>, DriverError> {
        let mut spares = self.spares();
        // In a few sizes only, so that batches of varying length fit each other's memory.
        let len = len.max(1).next_multiple_of((len.next_power_of_two() / 4).max(256));
        let spare = spares.iter().position(|(memory, _)| (len..=2 * len).contains(&memory.len()));
        match spare.and_then(|at| spares.remove(at)) {
            Some(spare) => self.reclaim(spare),
            // SAFETY: an array shows only the bytes that were copied into it.
            #[allow(unsafe_code)]
            None => unsafe { self.stream().alloc(len) },
        }
    }

    /// Makes the copying stream wait for a spare's readers. Writing and freeing both follow on it.
    fn reclaim(&self, (memory, readers): Spare) -> Result<CudaSlice<u8>, DriverError> {
        match readers.iter().try_for_each(|done| self.stream().wait(done)) {
            Ok(()) => Ok(memory),
            Err(error) => {
                std::mem::forget(memory);
                Err(error)
            }
        }
    }

    /// Takes back memory that nothing reads after these events.
    pub fn give_back(&self, memory: CudaSlice<u8>, readers_done: Vec<CudaEvent>) {
        let mut spares = self.spares();
        spares.push_back((memory, readers_done));
        if spares.len() > MAX_SPARES {
            drop(spares.pop_front().map(|oldest| self.reclaim(oldest)));
        }
    }

    /// Takes back memory that any stream may be reading.
    pub fn give_back_lent(&self, memory: CudaSlice<u8>) {
        self.lent().push(memory);
    }
}

/// A wait for every stream would ruin the capture of a CUDA graph, whichever thread makes it. So
/// the trainer's own thread does, as it asks for a batch.
impl Upkeep for Pool {
    fn is_due(&self) -> bool {
        let lent = self.lent();
        lent.len() >= MAX_LENT_ARRAYS
            || lent.iter().map(CudaSlice::len).sum::<usize>() >= MAX_LENT_BYTES
    }

    fn run(&self) -> Result<()> {
        let _context = KeepContext::new();
        let lent = std::mem::take(&mut *self.lent());
        let unread = after_every_stream(self.stream(), lent).map_err(failed)?;
        unread.into_iter().for_each(|memory| self.give_back(memory, Vec::new()));
        Ok(())
    }
}

/// Gives the memory back once all work that is queued on the GPU is done, or else leaks it.
fn after_every_stream(
    stream: &CudaStream,
    lent: Vec<CudaSlice<u8>>,
) -> Result<Vec<CudaSlice<u8>>, DriverError> {
    let lent = std::mem::ManuallyDrop::new(lent);
    stream.context().synchronize().map(|()| std::mem::ManuallyDrop::into_inner(lent))
}

impl Drop for Pool {
    fn drop(&mut self) {
        let _context = KeepContext::new();
        let spares = std::mem::take(&mut *self.spares());
        spares.into_iter().for_each(|spare| drop(self.reclaim(spare)));
        let lent = std::mem::ManuallyDrop::new(std::mem::take(&mut *self.lent()));
        // Destroying the stream changes the thread's context, so it can't be left until later.
        let Some(stream) = self.stream.take().filter(|_| !lent.is_empty()) else { return };
        // The caller may hold Python's GIL, which queued work can need before it ends.
        let _ = std::thread::Builder::new().name("mds-gpu-free".into()).spawn(move || {
            relax_capture_mode()?;
            after_every_stream(&stream, std::mem::ManuallyDrop::into_inner(lent)).map(drop)
        });
    }
}
