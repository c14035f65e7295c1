//! A GPU's arrays as torch's own tensors. `TorchMemory` in Python makes the calls into torch.

use std::sync::Arc;

use mds_reader::gpu::cudarc::driver::CudaStream;
use mds_reader::gpu::{self, Allocator, Upload};
use mds_reader::transform::ArrayType;
use mds_store::ErrorKind;
use pyo3::prelude::*;

use crate::error::Result;
use crate::{blocking, gate};

#[derive(Clone)]
pub struct TorchAllocator(Arc<Shared>);

struct Shared {
    stream: Arc<CudaStream>,
    /// A `TorchMemory`.
    memory: Py<PyAny>,
}

pub struct Tensor {
    tensor: Py<PyAny>,
    allocator: TorchAllocator,
}

impl TorchAllocator {
    /// `class` is `TorchMemory`.
    pub fn new(class: &Bound<'_, PyAny>, ordinal: usize) -> Result<Self> {
        let stream = blocking::call(class.py(), || gpu::upload_stream(&gpu::open(ordinal)?))?;
        let memory = class.call1((ordinal, stream.cu_stream() as usize))?.unbind();
        Ok(Self(Arc::new(Shared { stream, memory })))
    }
}

// SAFETY: each address is that of a new contiguous tensor of the array's type and shape, which torch
// allocated for this stream.
#[allow(unsafe_code)]
unsafe impl Allocator for TorchAllocator {
    type Block = Tensor;

    fn stream(&self) -> &Arc<CudaStream> {
        &self.0.stream
    }

    fn allocate(&self, arrays: &[(ArrayType, &[usize])]) -> mds_reader::Result<Vec<(Tensor, u64)>> {
        let named = Vec::from_iter(arrays.iter().map(|(kind, shape)| (kind.name(), *shape)));
        let made = gate::attach(|py| {
            // When memory is short, torch waits for the GPU, which may outlast the interpreter.
            let allocate = self.0.memory.bind(py).getattr("allocate")?;
            let made = gate::call_user_code(&allocate, &(named,).into_pyobject(py)?)?;
            made.extract::<Vec<(Py<PyAny>, u64)>>()
        });
        let made = made.ok_or_else(|| mds_reader::Error::Gpu("Python is exiting".into()))?;
        // So torch's `OutOfMemoryError` reaches the trainer as itself.
        let made = made.map_err(|raised| {
            mds_store::Error::new(ErrorKind::Invalid, "torch gave no memory").caused_by(raised)
        })?;
        let block = |(tensor, address)| (Tensor { tensor, allocator: self.clone() }, address);
        Ok(made.into_iter().map(block).collect())
    }
}

impl Drop for Shared {
    /// A tensor that is dropped without the GIL is freed only when one of our calls next takes it.
    /// After a pass that may be never, and the batches that were made ahead would keep their memory.
    fn drop(&mut self) {
        gate::attach(|_| ());
    }
}

/// The tensor, for use on torch's current stream.
pub fn receive<'py>(py: Python<'py>, upload: &Upload<Tensor>) -> Result<Bound<'py, PyAny>> {
    let Tensor { tensor, allocator: TorchAllocator(shared) } = upload.block()?;
    let current: usize = shared.memory.call_method1(py, "hand_over", (tensor,))?.extract(py)?;
    // SAFETY: it is torch's current stream on this GPU, and is used only during this call.
    #[allow(unsafe_code)]
    let current = unsafe { shared.stream.context().wrap_borrowed_stream(current as _) };
    upload.wait_on(&current)?;
    Ok(tensor.bind(py).clone())
}
