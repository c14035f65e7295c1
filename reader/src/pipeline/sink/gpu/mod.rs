//! Batches on an NVIDIA GPU.
//!
//! Samples are gathered straight into one of a few pinned buffers, and copied from there on a
//! stream of their own. Three waits order everything: a pinned buffer is filled only once its last
//! copy is done; a trainer's stream reads an array only once it has arrived; and an array's memory
//! is written again only once its readers are done with it.
//!
//! The memory is from a pool of our own, or from the trainer's framework through an [`Allocator`].
//! The pool waits for all work on the GPU before it reuses memory, since JAX computes on another stream
//! than the one that it names. The driver, of CUDA 12 or later, is loaded when a GPU is asked for, so one
//! build serves all machines. The caller's CUDA context is never changed.

mod allocator;
mod array;
mod driver;
mod pinned;
mod pool;
mod staging;

use std::sync::Arc;

pub use cudarc;
use cudarc::driver::CudaContext;

pub use self::allocator::{Allocator, Upload, Uploader};
pub use self::array::DeviceArray;
pub use self::driver::{KeepContext, open, upload_stream};
use self::driver::{failed, relax_capture_mode};
use self::pool::Pool;
use self::staging::Staging;
use crate::order::Job;
use crate::pipeline::NextPass;
use crate::pipeline::collate::array_plan::ArrayPlan;
use crate::pipeline::gather::{Beginning, gather};
use crate::pipeline::sink::{Sink, Upkeep};
use crate::{BatchOptions, Batches, Dataset, Result, Samples};

impl Samples {
    /// Like [`Self::batches`], with the arrays on a GPU. See [`open`].
    pub fn device_batches(
        self,
        options: &BatchOptions,
        gpu: &Arc<CudaContext>,
    ) -> Result<Batches<DeviceArray>> {
        gather_on(gpu, Beginning::Samples(Box::new(self)), options)
    }

    /// Like [`Self::device_batches`], with the arrays in a framework's memory.
    pub fn device_batches_in<A: Allocator>(
        self,
        options: &BatchOptions,
        allocator: A,
    ) -> Result<Batches<Upload<A::Block>>> {
        let sink = Uploader::new(self.dataset(), options, allocator);
        gather(Beginning::Samples(Box::new(self)), options, sink)
    }
}

impl Dataset {
    /// Like [`Self::batches`], with the arrays on a GPU. See [`open`].
    #[doc(hidden)]
    pub fn device_batches(
        &self,
        job: &Job,
        next: &NextPass,
        options: &BatchOptions,
        gpu: &Arc<CudaContext>,
    ) -> Result<Batches<DeviceArray>> {
        gather_on(gpu, Beginning::Rank(self, job, next), options)
    }

    /// Like [`Self::device_batches`], with the arrays in a framework's memory.
    #[doc(hidden)]
    pub fn device_batches_in<A: Allocator>(
        &self,
        job: &Job,
        next: &NextPass,
        options: &BatchOptions,
        allocator: A,
    ) -> Result<Batches<Upload<A::Block>>> {
        gather(Beginning::Rank(self, job, next), options, Uploader::new(self, options, allocator))
    }
}

fn gather_on(
    gpu: &Arc<CudaContext>,
    beginning: Beginning<'_>,
    options: &BatchOptions,
) -> Result<Batches<DeviceArray>> {
    let _context = KeepContext::new();
    let staging = Staging::new(beginning.dataset_and_job().0, options.pinned_buffers);
    let pool = Arc::new(Pool::new(gpu.new_stream().map_err(failed)?));
    gather(beginning, options, PoolSink { pool, staging })
}

struct PoolSink {
    pool: Arc<Pool>,
    staging: Staging,
}

impl Sink for PoolSink {
    type Array = DeviceArray;

    fn prepare_thread(&self) -> Result<()> {
        relax_capture_mode().map_err(failed)
    }

    fn upkeep(&self) -> Option<Arc<dyn Upkeep>> {
        Some(self.pool.clone())
    }

    fn place(&self, plans: &[ArrayPlan<'_>]) -> Result<Vec<DeviceArray>> {
        let stream = self.pool.stream();
        let mut memories = Vec::new();
        let copied = self.staging.upload(stream, plans, |_, bytes| {
            let mut memory = self.pool.take(bytes.len())?;
            stream.memcpy_htod(bytes, &mut memory).map(|()| memories.push(memory))
        })?;
        let array = |(plan, memory): (&ArrayPlan<'_>, _)| {
            let shape = plan.shape.clone();
            DeviceArray::new(plan.kind, shape, memory, copied.clone(), self.pool.clone())
        };
        Ok(plans.iter().zip(memories).map(array).collect())
    }
}
