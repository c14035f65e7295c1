//! Taking a worker's batch to a GPU.

use mds_reader::gpu;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::blocking;
use crate::dataset::Dataset;
use crate::dlpack::{DeviceArray, Gpu, Readers};
use crate::error::Result;

#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Uploader {
    uploader: gpu::Uploader,
    gpu: Gpu,
}

#[pymethods]
impl Uploader {
    #[new]
    fn new(py: Python<'_>, dataset: &Dataset, gpu: usize) -> Result<Self> {
        let gpu = blocking::call(py, || gpu::open(gpu))?;
        let uploader = blocking::call(py, || gpu::Uploader::new(&dataset.dataset, &gpu))?;
        Ok(Self { uploader, gpu })
    }

    /// Each array is for one copy, on the stream that `__dlpack__` is given.
    fn upload(
        &self,
        py: Python<'_>,
        buffers: Vec<PyReadonlyArray1<'_, u8>>,
    ) -> Result<Vec<DeviceArray>> {
        let slices = buffers.iter().map(|buffer| Ok(buffer.as_slice()?));
        let slices: Vec<_> = slices.collect::<PyResult<_>>()?;
        let arrays = blocking::call(py, || self.uploader.upload(&slices))?;
        let lend = |array| DeviceArray::new(array, self.gpu.clone(), Readers::NamedStream);
        Ok(arrays.into_iter().map(lend).collect())
    }
}
