//! Arrays on the GPU, and who is reading them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::{CudaEvent, CudaSlice, CudaStream, CudaView, DevicePtr, DeviceRepr};
use mds_format::{DType, Element};
use mds_store::fork::ForkLocal;
use mds_transform::ArrayType;

use super::driver::{KeepContext, failed};
use super::pool::Pool;
use crate::Result;
use crate::error::invalid;
use crate::pipeline::sink::host::check_type;

/// One array of a batch, on the GPU and in row-major order. It stays valid for as long as it lives.
///
/// It may be dropped as soon as the work that reads it is queued.
pub struct DeviceArray {
    kind: ArrayType,
    shape: Vec<usize>,
    allocation: ForkLocal<Allocation>,
}

struct Allocation {
    memory: CudaSlice<u8>,
    copied: Arc<CudaEvent>,
    readers: Mutex<Vec<Arc<CudaStream>>>,
    has_unknown_readers: AtomicBool,
    pool: Arc<Pool>,
}

impl DeviceArray {
    pub(super) fn new(
        kind: ArrayType,
        shape: Vec<usize>,
        memory: CudaSlice<u8>,
        copied: Arc<CudaEvent>,
        pool: Arc<Pool>,
    ) -> Self {
        let has_unknown_readers = false.into();
        let allocation =
            Allocation { memory, copied, readers: Mutex::default(), has_unknown_readers, pool };
        Self { kind, shape, allocation: ForkLocal::new(allocation) }
    }

    /// The type that holds the elements. See [`ArrayType::storage`].
    pub fn dtype(&self) -> DType {
        self.kind.storage()
    }

    /// The elements' type, which may be one that shards don't have.
    pub fn kind(&self) -> ArrayType {
        self.kind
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
        check_type::<T>(self.dtype())?;
        // SAFETY: the memory is aligned for any number, and starts with this many of `T`.
        #[allow(unsafe_code)]
        let view = unsafe { self.lend_to(stream)?.memory.transmute(self.shape.iter().product()) };
        view.ok_or_else(|| invalid!("the array is larger than its memory"))
    }

    /// The elements' address, for work on `stream` that is queued before the array is dropped.
    pub fn address(&self, stream: &Arc<CudaStream>) -> Result<u64> {
        let _context = KeepContext::new();
        let allocation = self.lend_to(stream)?;
        Ok(allocation.memory.device_ptr(allocation.pool.stream()).0)
    }

    /// Like [`Self::address`], for a library that reads on streams of its own choice, as JAX does.
    /// The memory is used again only after a wait for the whole GPU.
    ///
    /// `stream` waits for the array to arrive. Without one, this call does.
    pub fn address_for_any_stream(&self, stream: Option<&Arc<CudaStream>>) -> Result<u64> {
        let allocation = self.allocation()?;
        let _context = KeepContext::new();
        allocation.has_unknown_readers.store(true, Relaxed);
        let arrival = match stream {
            Some(stream) => stream.wait(&allocation.copied),
            None => allocation.copied.synchronize(),
        };
        arrival.map_err(failed)?;
        Ok(allocation.memory.device_ptr(allocation.pool.stream()).0)
    }

    fn allocation(&self) -> Result<&Allocation> {
        self.allocation.get().ok_or_else(|| invalid!("a GPU's array can't be used after a fork"))
    }

    /// Makes `stream` wait for the copy, and the memory's next use wait for `stream`.
    fn lend_to(&self, stream: &Arc<CudaStream>) -> Result<&Allocation> {
        let allocation = self.allocation()?;
        let mut readers = allocation.readers.lock().unwrap_or_else(PoisonError::into_inner);
        if !readers.contains(stream) {
            stream.wait(&allocation.copied).map_err(failed)?;
            readers.push(stream.clone());
        }
        Ok(allocation)
    }
}

impl Drop for DeviceArray {
    fn drop(&mut self) {
        let Some(allocation) = self.allocation.take() else { return };
        let _context = KeepContext::new();
        let Allocation { memory, readers, has_unknown_readers, pool, copied: _copied } = allocation;
        if has_unknown_readers.into_inner() {
            return pool.give_back_lent(memory);
        }
        let readers = readers.into_inner().unwrap_or_else(PoisonError::into_inner);
        match readers.iter().map(|stream| stream.record_event(None)).collect() {
            Ok(events) => pool.give_back(memory, events),
            // Nothing can tell when it is safe to use again.
            Err(_) => std::mem::forget(memory),
        }
    }
}
