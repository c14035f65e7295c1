//! Batches in memory from a framework's own allocator, such as torch's caching one.
//!
//! Such an allocator orders each block's uses on the stream that it was allocated for. So blocks are
//! allocated for the copying stream. An upload then comes after all earlier uses of its block, and
//! a block that is freed during its upload is used again only after that.

use std::sync::Arc;

use cudarc::driver::{CudaEvent, CudaStream, result};
use mds_format::DType;
use mds_store::fork::ForkLocal;
use mds_transform::ArrayType;

use super::driver::{KeepContext, failed, relax_capture_mode};
use super::staging::Staging;
use crate::error::invalid;
use crate::pipeline::collate::array_plan::{ArrayPlan, Content};
use crate::pipeline::sink::Sink;
use crate::{BatchOptions, Dataset, Result};

/// Where a GPU's arrays get their memory, in place of our own pool.
///
/// # Safety
///
/// Each address must be that of enough memory for its array, on the stream's GPU. Work that is
/// queued on the stream before the block is dropped must be free to write there.
#[allow(unsafe_code)]
pub unsafe trait Allocator: Send + Sync + 'static {
    /// What owns one array's memory.
    type Block: Send + 'static;

    /// The stream that copies. See [`upload_stream`](super::upload_stream).
    fn stream(&self) -> &Arc<CudaStream>;

    /// A block and its address for each of a batch's arrays, given their types and shapes. It is
    /// called on any thread, with the stream's GPU as the current one.
    fn allocate(&self, arrays: &[(ArrayType, &[usize])]) -> Result<Vec<(Self::Block, u64)>>;
}

/// A block whose upload is queued, and may not be done.
pub struct Upload<B>(ForkLocal<(B, Arc<CudaEvent>)>);

impl<B> Upload<B> {
    /// The block, which holds the array only for work that comes after [`Self::wait_on`].
    pub fn block(&self) -> Result<&B> {
        self.parts().map(|(block, _)| block)
    }

    /// Makes later work on `stream` wait for the upload.
    pub fn wait_on(&self, stream: &CudaStream) -> Result<()> {
        let (_, copied) = self.parts()?;
        let _context = KeepContext::new();
        stream.wait(copied).map_err(failed)
    }

    fn parts(&self) -> Result<&(B, Arc<CudaEvent>)> {
        self.0.get().ok_or_else(|| invalid!("a GPU's array can't be used after a fork"))
    }
}

impl<B> Drop for Upload<B> {
    fn drop(&mut self) {
        if let Some(parts) = self.0.take() {
            // Destroying an event changes the thread's context.
            let _context = KeepContext::new();
            drop(parts);
        }
    }
}

/// Takes batches to a GPU, also those that were made elsewhere, such as in worker processes.
pub struct Uploader<A> {
    staging: Staging,
    allocator: A,
}

impl<A: Allocator> Uploader<A> {
    /// Its waits count in the data set's `stats`.
    pub fn new(dataset: &Dataset, options: &BatchOptions, allocator: A) -> Self {
        Self { staging: Staging::new(dataset, options.pinned_buffers), allocator }
    }

    /// Copies one batch's buffers into the next pinned buffer, and queues their upload as `uint8`.
    pub fn upload(&self, buffers: &[&[u8]]) -> Result<Vec<Upload<A::Block>>> {
        let _context = KeepContext::new();
        let plans = buffers.iter().map(|bytes| ArrayPlan {
            name: String::new(),
            kind: ArrayType::Stored(DType::U8),
            shape: vec![bytes.len()],
            content: Content::Bytes(bytes),
        });
        self.place(&Vec::from_iter(plans))
    }
}

impl<A: Allocator> Sink for Uploader<A> {
    type Array = Upload<A::Block>;

    fn prepare_thread(&self) -> Result<()> {
        relax_capture_mode().map_err(failed)
    }

    fn place(&self, plans: &[ArrayPlan<'_>]) -> Result<Vec<Self::Array>> {
        let stream = self.allocator.stream();
        // On a thread without a context, torch would open one on GPU 0.
        stream.context().bind_to_thread().map_err(failed)?;
        // Before a pinned buffer is taken, since this may wait for Python's GIL.
        let arrays = Vec::from_iter(plans.iter().map(|plan| (plan.kind, &plan.shape[..])));
        let blocks = self.allocator.allocate(&arrays)?;
        let copied = self.staging.upload(stream, plans, |index, bytes| {
            // An empty array has no address.
            if bytes.is_empty() {
                return Ok(());
            }
            // SAFETY: the allocator vouches for the address, and the staging for the bytes.
            #[allow(unsafe_code)]
            unsafe {
                result::memcpy_htod_async(blocks[index].1, bytes, stream.cu_stream())
            }
        })?;
        let upload = |(block, _)| Upload(ForkLocal::new((block, copied.clone())));
        Ok(blocks.into_iter().map(upload).collect())
    }
}
