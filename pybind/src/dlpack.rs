//! Lending an array on the GPU to torch, JAX or CuPy, by the DLPack protocol.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use mds_reader::gpu::cudarc::driver::CudaContext;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::Result;

pub type Gpu = Arc<CudaContext>;

const CUDA: i32 = 2;
const LEGACY_DEFAULT_STREAM: isize = 1;
const NO_STREAM: isize = -1;

/// A consumer renames the capsule when it takes the tensor over.
const UNUSED: &CStr = c"dltensor";

/// `DLManagedTensor`, and after it what its pointers point to.
#[repr(C)]
struct Loan {
    data: *mut c_void,
    device: [i32; 2],
    axes: i32,
    kind: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    manager: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Loan),
    _owned: (Vec<i64>, Arc<mds_reader::gpu::DeviceArray>),
}

/// Where the one who takes an array will read it.
#[derive(Clone, Copy)]
pub enum Readers {
    /// We copy it at once, on the stream that is named.
    NamedStream,
    /// JAX names one stream, and computes on another.
    AnyStream,
}

/// An array on a GPU, for any library's `from_dlpack`.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct DeviceArray {
    array: Arc<mds_reader::gpu::DeviceArray>,
    gpu: Gpu,
    readers: Readers,
}

impl DeviceArray {
    pub fn new(array: mds_reader::gpu::DeviceArray, gpu: Gpu, readers: Readers) -> Self {
        Self { array: array.into(), gpu, readers }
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
        self.array.dtype().name()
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
        let (_, device) = (max_version, self.__dlpack_device__());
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
        let address = py.detach(|| match (self.readers, &stream) {
            (Readers::NamedStream, Some(stream)) => self.array.address(stream),
            (_, stream) => self.array.address_for_any_stream(stream.as_ref()),
        })?;
        let (dtype, shape) =
            (self.array.dtype(), Vec::from_iter(self.array.shape().iter().map(|&it| it as i64)));
        let loan = Box::into_raw(Box::new(Loan {
            data: address as _,
            device: device.into(),
            axes: shape.len() as i32,
            kind: if dtype.is_float() { 2 } else { dtype.name().starts_with('u').into() },
            bits: 8 * dtype.size() as u8,
            lanes: 1,
            shape: shape.as_ptr(),
            strides: std::ptr::null(),
            byte_offset: 0,
            manager: std::ptr::null_mut(),
            deleter: end_loan,
            _owned: (shape, self.array.clone()),
        }));
        // SAFETY: the name is static, and the loan is ended once: by the consumer, or by the capsule.
        unsafe {
            let capsule = ffi::PyCapsule_New(loan.cast(), UNUSED.as_ptr(), Some(end_unused_loan));
            Ok(Bound::from_owned_ptr_or_err(py, capsule)?)
        }
    }
}

#[allow(unsafe_code)]
unsafe extern "C" fn end_loan(loan: *mut Loan) {
    // SAFETY: it came from `Box::into_raw`. Dropping it needs no GIL, so any thread may.
    drop(unsafe { Box::from_raw(loan) });
}

#[allow(unsafe_code)]
unsafe extern "C" fn end_unused_loan(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls this with a capsule of ours, whose pointer is a loan while it is unused.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) == 1 {
            end_loan(ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
        }
    }
}
