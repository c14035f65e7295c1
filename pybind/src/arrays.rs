//! Making and reading numpy's arrays and scalars.

use std::ptr::null_mut;

use mds_format::{Array, DType, Scalar};
use numpy::npyffi::{NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, get_type_object, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyBytes;

pub fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static ALL: PyOnceLock<Vec<Py<PyArrayDescr>>> = PyOnceLock::new();
    let describe = |dtype: &DType| PyArrayDescr::new(py, dtype.name()).map(Bound::unbind);
    Ok(ALL.get_or_try_init(py, || DType::ALL.iter().map(describe).collect())?[dtype as usize]
        .bind(py))
}

/// A writable array with a copy of the elements, which so outlives its shard.
pub fn to_array<'py>(py: Python<'py>, array: &Array<'_>) -> PyResult<Bound<'py, PyAny>> {
    copy_of(py, array.dtype(), array.shape(), array.as_bytes())
}

/// Like [`to_array`], also for arrays that have no axis or no element, which no shard holds.
#[inline]
pub fn copy_of<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    bytes: &[u8],
) -> PyResult<Bound<'py, PyAny>> {
    assert_eq!(bytes.len(), shape.iter().product::<usize>() * dtype.size());
    // SAFETY: numpy allocates as many bytes as the type and shape need, which was just checked.
    #[allow(unsafe_code)]
    unsafe {
        let new = new_array(py, dtype, shape, null_mut())?;
        std::ptr::copy_nonoverlapping(
            bytes.as_ptr(),
            (*new.as_array_ptr()).fields.data.cast(),
            bytes.len(),
        );
        Ok(new.into_any())
    }
}

/// A writable array over memory that `owner` keeps.
///
/// # Safety
///
/// `data` must be aligned, hold as many elements as `shape` says, and be numpy's alone for as long
/// as `owner` lives.
#[allow(unsafe_code)]
pub unsafe fn over_memory<'py>(
    dtype: DType,
    shape: &[usize],
    data: *mut u8,
    owner: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = owner.py();
    // SAFETY: as the caller promises. numpy takes over the reference to the owner.
    unsafe {
        let new = new_array(py, dtype, shape, data)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, new.as_array_ptr(), owner.into_ptr()) {
            0 => Ok(new.into_any()),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// An array over `data`, or over memory of its own if that is null.
#[allow(unsafe_code)]
unsafe fn new_array<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    data: *mut u8,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let descriptor = descriptor(py, dtype)?.clone();
    // SAFETY: `usize` and `npy_intp` have one size, numpy only reads the shape, and it refuses any
    // that is too large. It takes over the reference to the descriptor.
    unsafe {
        let new = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            shape.len() as _,
            shape.as_ptr().cast::<npy_intp>().cast_mut(),
            null_mut(),
            data.cast(),
            if data.is_null() { 0 } else { NPY_ARRAY_WRITEABLE },
            null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, new)?.cast_into_unchecked())
    }
}

pub fn to_scalar(py: Python<'_>, scalar: Scalar) -> PyResult<Bound<'_, PyAny>> {
    let descriptor = descriptor(py, scalar.dtype())?;
    // SAFETY: the bytes are an aligned number of the descriptor's type, which numpy only copies.
    #[allow(unsafe_code)]
    unsafe {
        let number = scalar.as_bytes().as_ptr().cast_mut().cast();
        Bound::from_owned_ptr_or_err(
            py,
            PY_ARRAY_API.PyArray_Scalar(py, number, descriptor.as_dtype_ptr(), null_mut()),
        )
    }
}

/// An array's type, if shards can hold it.
pub fn dtype_of(array: &Bound<'_, PyUntypedArray>) -> Option<DType> {
    let descriptor = array.dtype();
    let is_same = |dtype: &DType| {
        dtype.size() == descriptor.itemsize() && dtype.name().as_bytes()[0] == descriptor.kind()
    };
    DType::ALL
        .iter()
        .copied()
        .find(is_same)
        .filter(|_| descriptor.is_native_byteorder() != Some(false))
}

/// numpy has no `bfloat16`. Its bits pass to and from our Python code as records of this one field.
pub const BFLOAT16_FIELD: (&str, &str) = ("bfloat16", "u2");

pub fn is_bfloat16(array: &Bound<'_, PyUntypedArray>) -> bool {
    let descriptor = array.dtype();
    descriptor.itemsize() == 2 && descriptor.names().is_some_and(|own| own == [BFLOAT16_FIELD.0])
}

/// Shows `visit` a numpy array. It must not call Python.
pub fn with_array<T>(
    array: &Bound<'_, PyUntypedArray>,
    visit: impl FnOnce(Array<'_>) -> T,
) -> PyResult<T> {
    let unsupported = || PyValueError::new_err(format!("Unsupported dtype: {}", array.dtype()));
    let dtype = dtype_of(array).ok_or_else(unsupported)?;
    let shape = if array.is_empty() { &[0] } else { array.shape() };
    with_bytes(array, |bytes| Array::new(dtype, shape, bytes).map(visit))?
        .map_err(|cause| PyValueError::new_err(cause.to_string()))
}

/// Shows `visit` a numpy array's elements, in row-major order. It must not call Python.
pub fn with_bytes<T>(
    array: &Bound<'_, PyUntypedArray>,
    visit: impl FnOnce(&[u8]) -> T,
) -> PyResult<T> {
    if array.is_empty() {
        return Ok(visit(&[]));
    }
    if !array.is_c_contiguous() || !array.is_exact_instance_of::<PyUntypedArray>() {
        return Ok(visit(array.call_method0("tobytes")?.cast_into::<PyBytes>()?.as_bytes()));
    }
    // SAFETY: a contiguous array's elements fill this many bytes from its data pointer. We hold
    // the GIL and a reference, so it is neither resized nor freed meanwhile.
    #[allow(unsafe_code)]
    let bytes = unsafe {
        std::slice::from_raw_parts(
            (*array.as_array_ptr()).fields.data.cast(),
            array.len() * array.dtype().itemsize(),
        )
    };
    Ok(visit(bytes))
}
