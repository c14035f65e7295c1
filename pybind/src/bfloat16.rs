//! torch's `bfloat16` tensors, to and from their bits.

use mds_format::DType;
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyImportError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::arrays;
use crate::error::Result;

/// A writer's name for such a column, which is stored as `bytes`. A shape may follow it.
const ENCODING: &str = "ndarray:bfloat16";

/// A column that takes nothing but such tensors.
#[derive(Clone)]
pub struct TensorColumn {
    shape: Option<Vec<usize>>,
}

impl TensorColumn {
    pub fn of(encoding: &str) -> Option<Self> {
        let axes = match encoding.strip_prefix(ENCODING)? {
            "" => return Some(Self { shape: None }),
            rest => rest.strip_prefix(':')?.split(','),
        };
        Some(Self {
            shape: Some(axes.map(|axis| axis.trim().parse().ok()).collect::<Option<_>>()?),
        })
    }

    pub fn append(&self, value: &Bound<'_, PyAny>, out: &mut Vec<u8>) -> Result<()> {
        if !is_tensor(value) {
            let found = value.getattr("dtype").unwrap_or_else(|_| value.get_type().into_any());
            let cause = format!("it takes torch tensors of bfloat16, but got {found}");
            return Err(PyTypeError::new_err(cause).into());
        }
        let own: Vec<usize> = value.getattr("shape")?.extract()?;
        if let Some(shape) = self.shape.as_ref().filter(|shape| **shape != own) {
            let cause = format!("it takes the shape {shape:?}, but got {own:?}");
            return Err(PyValueError::new_err(cause).into());
        }
        append(value, out)
    }
}

pub fn is_tensor(value: &Bound<'_, PyAny>) -> bool {
    value.getattr("dtype").is_ok_and(|dtype| dtype.to_string() == "torch.bfloat16")
}

pub fn wrong_column() -> PyErr {
    PyTypeError::new_err(format!(
        "numpy has no bfloat16: give the column the encoding {ENCODING:?}"
    ))
}

/// Stores a tensor, which may be on any device.
pub fn append(tensor: &Bound<'_, PyAny>, out: &mut Vec<u8>) -> Result<()> {
    let int16 = tensor.py().import("torch")?.getattr("int16")?;
    let on_host = tensor.call_method0("detach")?.call_method0("cpu")?.call_method0("contiguous")?;
    let bits = on_host.call_method1("view", (int16,))?.call_method0("numpy")?;
    let bits = bits.cast::<PyUntypedArray>().map_err(PyErr::from)?;
    Ok(arrays::with_bytes(bits, |bytes| mds_format::bfloat16::encode(bits.shape(), bytes, out))??)
}

pub fn to_tensor<'py>(
    py: Python<'py>,
    shape: &[usize],
    bits: &[u8],
) -> PyResult<Bound<'py, PyAny>> {
    let torch = py.import("torch").map_err(|_| {
        PyImportError::new_err(
            "numpy has no bfloat16: install torch, or read `batches` with `dtypes`",
        )
    })?;
    let bits = arrays::copy_of(py, DType::I16, shape, bits)?;
    torch.call_method1("from_numpy", (bits,))?.call_method1("view", (torch.getattr("bfloat16")?,))
}
