//! Page-locked memory, from which the GPU copies by itself.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError, result, sys};

pub(super) struct Pinned {
    start: *mut u8,
    len: usize,
    /// Happens once the latest copy out of this buffer is done.
    copied: CudaEvent,
}

// SAFETY: the memory belongs to this value alone, and to no thread.
#[allow(unsafe_code)]
unsafe impl Send for Pinned {}

#[allow(unsafe_code)]
impl Pinned {
    pub fn new(context: &Arc<CudaContext>, len: usize) -> Result<Self, DriverError> {
        // The gathering thread sleeps while it waits, where by default it would spin.
        let copied = context.new_event(Some(sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC))?;
        // SAFETY: making the event has bound the context. The memory is zeroed before any slice
        // of it exists.
        let start = unsafe {
            let start = result::malloc_host(len, 0)?.cast::<u8>();
            start.write_bytes(0, len);
            start
        };
        Ok(Self { start, len, copied })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The memory, once no copy is reading it.
    pub fn wait(&mut self) -> Result<&mut [u8], DriverError> {
        self.copied.synchronize()?;
        // SAFETY: it is `len` initialised bytes, which the GPU is done with.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start, self.len) })
    }

    /// Says that copies out of this buffer have been queued on `stream`.
    pub fn mark_copying(&mut self, stream: &CudaStream) -> Result<(), DriverError> {
        self.copied.record(stream)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if self.copied.synchronize().is_ok() {
            // SAFETY: it came from `malloc_host`, and no copy is reading it.
            #[allow(unsafe_code)]
            let _ = unsafe { result::free_host(self.start.cast()) };
        }
    }
}
