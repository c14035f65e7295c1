//! Lending an array on the GPU to torch, JAX or CuPy, by the DLPack protocol.

use std::sync::Arc;

use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLManagedTensor};
use dlpark::metadata::Dynamic;
use mds_format::DType;
use mds_reader::gpu::cudarc::driver::CudaContext;
use mds_reader::transform::ArrayType;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::Result;

pub type Gpu = Arc<CudaContext>;

const CUDA: i32 = 2;
const LEGACY_DEFAULT_STREAM: isize = 1;
const NO_STREAM: isize = -1;

/// An array on a GPU, for any library's `from_dlpack`.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct DeviceArray {
    array: Arc<mds_reader::gpu::DeviceArray>,
    gpu: Gpu,
}

impl DeviceArray {
    pub fn new(array: mds_reader::gpu::DeviceArray, gpu: Gpu) -> Self {
        Self { array: array.into(), gpu }
    }
}

#[pymethods]
#[allow(unsafe_code)]
impl DeviceArray {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.array.shape())
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.array.kind().name()
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (CUDA, self.gpu.ordinal() as i32)
    }

    /// `stream` waits for the array to arrive. With -1, this call does.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        // Consumers of every version take the unversioned form.
        let _ = max_version;
        let device = self.__dlpack_device__();
        let stream = stream.unwrap_or(LEGACY_DEFAULT_STREAM);
        if copy == Some(true) || dl_device.is_some_and(|asked| asked != device) {
            return Err(PyBufferError::new_err("the array is lent in place, on its own GPU").into());
        }
        let stream = match stream {
            ..NO_STREAM => return Err(PyBufferError::new_err("`stream` is below -1").into()),
            NO_STREAM => None,
            // SAFETY: by the protocol, this is a stream of the consumer's on the array's device.
            _ => Some(unsafe { self.gpu.wrap_borrowed_stream(stream as _) }),
        };
        // JAX names one stream, and computes on another.
        let address = py.detach(|| self.array.address_for_any_stream(stream.as_ref()))?;
        let tensor = Dynamic::compact(self.array.shape());
        let tensor = tensor.initialize_as::<DLManagedTensor>(self.array.clone());
        let mut tensor = tensor.map_err(|cause| PyBufferError::new_err(cause.to_string()))?;
        tensor.set_data(address as _);
        tensor.set_device(DLDevice::cuda(self.gpu.ordinal() as i32));
        tensor.set_dtype(type_of(self.array.kind()));
        // SAFETY: the memory has this type and shape, and the tensor keeps the array alive.
        Ok(unsafe { tensor.finish() }.into_pyobject(py)?)
    }
}

fn type_of(kind: ArrayType) -> DLDataType {
    let code = match kind {
        ArrayType::BFloat16 => DLDataTypeCode::BFLOAT,
        ArrayType::Bool => DLDataTypeCode::BOOL,
        ArrayType::Stored(DType::U8 | DType::U16 | DType::U32 | DType::U64) => DLDataTypeCode::UINT,
        ArrayType::Stored(dtype) if dtype.is_float() => DLDataTypeCode::FLOAT,
        ArrayType::Stored(_) => DLDataTypeCode::INT,
    };
    DLDataType::scalar(code, 8 * kind.size() as u8)
}
