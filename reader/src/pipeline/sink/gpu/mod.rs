//! Batches on an NVIDIA GPU.
//!
//! Samples are gathered straight into one of a few pinned buffers, and copied from there on a
//! stream of their own. Three waits order everything: a pinned buffer is filled only once its last
//! copy is done; a trainer's stream reads an array only once it has arrived; and an array's memory
//! is written again only once its readers are done with it.

mod array;
mod driver;
mod pinned;
mod pool;

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
pub use cudarc;
use cudarc::driver::CudaContext;
use mds_format::DType;
use mds_transform::ArrayType;

pub use self::array::DeviceArray;
pub use self::driver::{KeepContext, open};
use self::driver::{failed, relax_capture_mode};
use self::pinned::Pinned;
use self::pool::Pool;
use crate::order::{Job, Start};
use crate::pipeline::collate::array_plan::{ArrayPlan, Content};
use crate::pipeline::gather::{Beginning, gather};
use crate::pipeline::sink::{Sink, Upkeep};
use crate::stats::{Counter, Meter};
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
}

impl Dataset {
    /// Like [`Self::batches`], with the arrays on a GPU. See [`open`].
    #[doc(hidden)]
    pub fn device_batches(
        &self,
        job: &Job,
        start: &Start,
        options: &BatchOptions,
        gpu: &Arc<CudaContext>,
    ) -> Result<Batches<DeviceArray>> {
        gather_on(gpu, Beginning::Run(self, job, start), options)
    }
}

fn gather_on(
    gpu: &Arc<CudaContext>,
    beginning: Beginning<'_>,
    options: &BatchOptions,
) -> Result<Batches<DeviceArray>> {
    let _context = KeepContext::new();
    let sink = DeviceSink::new(beginning.dataset_and_job().0, gpu, options.pinned_buffers)?;
    gather(beginning, options, sink)
}

/// Takes batches that were made elsewhere, such as in worker processes, to a GPU.
pub struct Uploader(DeviceSink);

impl Uploader {
    /// Its waits count in the data set's `stats`.
    pub fn new(dataset: &Dataset, gpu: &Arc<CudaContext>) -> Result<Self> {
        let _context = KeepContext::new();
        DeviceSink::new(dataset, gpu, BatchOptions::default().pinned_buffers).map(Self)
    }

    /// Copies one batch's buffers into the next pinned buffer, and queues their upload as `uint8`.
    pub fn upload(&self, buffers: &[&[u8]]) -> Result<Vec<DeviceArray>> {
        let _context = KeepContext::new();
        let plans = buffers.iter().map(|bytes| ArrayPlan {
            name: String::new(),
            kind: ArrayType::Stored(DType::U8),
            shape: vec![bytes.len()],
            content: Content::Bytes(bytes),
        });
        self.0.place(&Vec::from_iter(plans))
    }
}

struct DeviceSink {
    pool: Arc<Pool>,
    /// They take turns, and each is made on first use.
    buffers: Receiver<Option<Pinned>>,
    done: Sender<Option<Pinned>>,
    meter: Arc<Meter>,
}

/// Where each array starts in a pinned buffer.
const ALIGNMENT: usize = 256;

impl Sink for DeviceSink {
    type Array = DeviceArray;

    fn prepare_thread(&self) -> Result<()> {
        relax_capture_mode().map_err(failed)
    }

    fn upkeep(&self) -> Option<Arc<dyn Upkeep>> {
        Some(self.pool.clone())
    }

    fn place(&self, plans: &[ArrayPlan<'_>]) -> Result<Vec<DeviceArray>> {
        let mut buffer = self.buffers.recv().ok().flatten();
        let placed = self.upload(plans, &mut buffer);
        // Also after a failure, since some copies may have been queued.
        let marked =
            buffer.iter_mut().try_for_each(|pinned| pinned.mark_copying(self.pool.stream()));
        let _ = self.done.send(buffer);
        marked.map_err(failed).and(placed)
    }
}

impl DeviceSink {
    fn new(dataset: &Dataset, gpu: &Arc<CudaContext>, pinned_buffers: usize) -> Result<Self> {
        let (done, buffers) = crossbeam_channel::unbounded();
        (0..pinned_buffers.min(1024)).for_each(|_| drop(done.send(None)));
        let pool = Arc::new(Pool::new(gpu.new_stream().map_err(failed)?));
        Ok(Self { pool, buffers, done, meter: dataset.meter().clone() })
    }

    fn upload(
        &self,
        plans: &[ArrayPlan<'_>],
        buffer: &mut Option<Pinned>,
    ) -> Result<Vec<DeviceArray>> {
        let stream = self.pool.stream();
        let room = |plan: &ArrayPlan<'_>| plan.byte_len().next_multiple_of(ALIGNMENT);
        let needed = plans.iter().map(room).sum::<usize>().max(ALIGNMENT);
        let buffer = match buffer.take().filter(|pinned| pinned.len() >= needed) {
            Some(fitting) => buffer.insert(fitting),
            // With room to spare, since pinning memory stalls the whole GPU.
            None => {
                buffer.insert(Pinned::new(stream.context(), needed + needed / 2).map_err(failed)?)
            }
        };
        let rest = self.meter.time(Counter::WaitGpu, || buffer.wait());
        let mut rest = rest.map_err(failed)?;
        let mut memories = Vec::new();
        for plan in plans {
            let (own, later) = rest.split_at_mut(room(plan));
            let own = &mut own[..plan.byte_len()];
            plan.fill(own)?;
            let mut memory = self.pool.take(own.len()).map_err(failed)?;
            stream.memcpy_htod(&*own, &mut memory).map_err(failed)?;
            memories.push(memory);
            rest = later;
        }
        let copied = Arc::new(stream.record_event(None).map_err(failed)?);
        let array = |(plan, memory): (&ArrayPlan<'_>, _)| {
            DeviceArray::new(
                plan.kind,
                plan.shape.clone(),
                memory,
                copied.clone(),
                self.pool.clone(),
            )
        };
        Ok(plans.iter().zip(memories).map(array).collect())
    }
}
