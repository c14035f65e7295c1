//! The way from a batch's samples through a pinned buffer onto the copying stream.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use cudarc::driver::{CudaEvent, CudaStream, DriverError};

use super::driver::{KeepContext, failed};
use super::pinned::Pinned;
use crate::pipeline::collate::array_plan::ArrayPlan;
use crate::stats::{Counter, Meter};
use crate::{Dataset, Result};

/// Where each array starts in a pinned buffer.
const ALIGNMENT: usize = 256;

pub(super) struct Staging {
    /// They take turns, and each is made on first use.
    buffers: Receiver<Option<Pinned>>,
    done: Sender<Option<Pinned>>,
    meter: Arc<Meter>,
}

impl Staging {
    pub fn new(dataset: &Dataset, pinned_buffers: usize) -> Self {
        let (done, buffers) = crossbeam_channel::unbounded();
        (0..pinned_buffers.min(1024)).for_each(|_| drop(done.send(None)));
        Self { buffers, done, meter: dataset.meter().clone() }
    }

    /// Fills a pinned buffer, and has `copy` queue each array on `stream`, by its index. The bytes
    /// stay as they are until that is done, which the event tells.
    pub fn upload(
        &self,
        stream: &CudaStream,
        plans: &[ArrayPlan<'_>],
        copy: impl FnMut(usize, &[u8]) -> Result<(), DriverError>,
    ) -> Result<Arc<CudaEvent>> {
        let mut buffer = self.buffers.recv().ok().flatten();
        let queued = self.fill(&mut buffer, stream, plans, copy);
        // Also after a failure, since some copies may have been queued.
        let marked = buffer.iter_mut().try_for_each(|pinned| pinned.mark_copying(stream));
        let _ = self.done.send(buffer);
        marked.map_err(failed).and(queued)?;
        stream.record_event(None).map(Arc::new).map_err(failed)
    }

    fn fill(
        &self,
        buffer: &mut Option<Pinned>,
        stream: &CudaStream,
        plans: &[ArrayPlan<'_>],
        mut copy: impl FnMut(usize, &[u8]) -> Result<(), DriverError>,
    ) -> Result<()> {
        let room = |plan: &ArrayPlan<'_>| plan.byte_len().next_multiple_of(ALIGNMENT);
        let needed = plans.iter().map(room).sum::<usize>().max(ALIGNMENT);
        let buffer = match buffer.take().filter(|pinned| pinned.len() >= needed) {
            Some(fitting) => buffer.insert(fitting),
            // With room to spare, since pinning memory stalls the whole GPU.
            None => {
                buffer.insert(Pinned::new(stream.context(), needed + needed / 2).map_err(failed)?)
            }
        };
        let mut rest = self.meter.time(Counter::WaitGpu, || buffer.wait()).map_err(failed)?;
        for (index, plan) in plans.iter().enumerate() {
            let (own, later) = rest.split_at_mut(room(plan));
            let own = &mut own[..plan.byte_len()];
            plan.fill(own)?;
            copy(index, own).map_err(failed)?;
            rest = later;
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // Freeing a pinned buffer changes the thread's context.
        let _context = KeepContext::new();
        self.buffers.try_iter().for_each(drop);
    }
}
