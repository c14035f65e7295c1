//! Taking a worker's batch to a GPU.

use mds_reader::{BatchOptions, gpu};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::blocking;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::torch_memory::{self, Tensor, TorchAllocator};

#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Uploader(gpu::Uploader<TorchAllocator>);

#[pymethods]
impl Uploader {
    /// `memory` is the class `TorchMemory`.
    #[new]
    fn new(dataset: &Dataset, gpu: usize, memory: &Bound<'_, PyAny>) -> Result<Self> {
        let allocator = TorchAllocator::new(memory, gpu)?;
        Ok(Self(gpu::Uploader::new(&dataset.dataset, &BatchOptions::default(), allocator)))
    }

    fn upload(
        &self,
        py: Python<'_>,
        buffers: Vec<PyReadonlyArray1<'_, u8>>,
    ) -> Result<Vec<Upload>> {
        let slices = buffers.iter().map(|buffer| Ok(buffer.as_slice()?));
        let slices: Vec<_> = slices.collect::<PyResult<_>>()?;
        let uploads = blocking::call(py, || self.0.upload(&slices))?;
        Ok(uploads.into_iter().map(Upload).collect())
    }
}

/// A buffer on its way to the GPU.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Upload(gpu::Upload<Tensor>);

#[pymethods]
impl Upload {
    /// The bytes as a tensor, for use on torch's current stream.
    fn receive<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        torch_memory::receive(py, &self.0)
    }
}
