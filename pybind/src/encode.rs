//! Python values become bytes.

use mds_format::{DType, Encoding, Schema, Value};
use numpy::{PyArrayDescrMethods, PyUntypedArray};
use pyo3::exceptions::{PyAttributeError, PyKeyError, PyOverflowError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyString};

use crate::arrays;
use crate::bfloat16::{self, TensorColumn};
use crate::decode::python_codec;
use crate::error::{Result, name_place};

/// Writes one value of a built-in encoding that Rust handles.
#[pyfunction]
pub fn encode_value<'py>(encoding: &str, value: &Bound<'py, PyAny>) -> Result<Bound<'py, PyBytes>> {
    let mut bytes = Vec::new();
    append(&encoding.parse()?, value, &mut bytes)?;
    Ok(PyBytes::new(value.py(), &bytes))
}

#[inline]
fn append(encoding: &Encoding, value: &Bound<'_, PyAny>, out: &mut Vec<u8>) -> Result<()> {
    // The type that upstream raises for a value of the wrong type.
    let expected = |kind| {
        PyAttributeError::new_err(format!(
            "data should be of type {kind}, but is of {}",
            value.get_type()
        ))
    };
    match encoding {
        Encoding::Str => out.extend_from_slice(
            value.cast::<PyString>().map_err(|_| expected("str"))?.to_str()?.as_bytes(),
        ),
        Encoding::Int => encoding.encode(
            &Value::Int(value.cast::<PyInt>().map_err(|_| expected("int"))?.extract()?),
            out,
        )?,
        // numpy decides what converts to a number, and how.
        Encoding::Scalar(dtype) => {
            let kind = arrays::descriptor(value.py(), *dtype)?.typeobj();
            let number = kind.call1((value,))?;
            if !value.get_type().is(&kind) && has_overflowed(value, &number, *dtype) {
                let message = format!("{value} is out of bounds for {dtype}");
                return Err(PyOverflowError::new_err(message).into());
            }
            append(&Encoding::Bytes, &number.call_method0(intern!(value.py(), "tobytes"))?, out)?;
        }
        Encoding::Array { .. } => {
            let array = value.cast::<PyUntypedArray>().map_err(|_| {
                if bfloat16::is_tensor(value) {
                    bfloat16::wrong_column()
                } else {
                    expected("numpy.ndarray")
                }
            })?;
            arrays::with_array(array, |array| encoding.encode(&Value::Array(array), out))??;
        }
        // A sample that was read from such a column can be written again.
        Encoding::Bytes if !value.is_instance_of::<PyBytes>() && bfloat16::is_tensor(value) => {
            bfloat16::append(value, out)?;
        }
        _ => out
            .extend_from_slice(value.cast::<PyBytes>().map_err(|_| expected("bytes"))?.as_bytes()),
    }
    Ok(())
}

/// numpy wraps its own numbers around without a word, and makes too large a float infinite.
fn has_overflowed(given: &Bound<'_, PyAny>, stored: &Bound<'_, PyAny>, dtype: DType) -> bool {
    let py = given.py();
    if dtype.is_float() {
        return stored.extract().is_ok_and(f64::is_infinite)
            && given.extract().is_ok_and(f64::is_finite);
    }
    let is_kept = || {
        // An array or a tensor may have one element.
        let item = given.getattr_opt(intern!(py, "item"))?.map(|item| item.call0()).transpose()?;
        py.get_type::<PyInt>()
            .call1((item.as_ref().unwrap_or(given),))?
            .eq(stored.call_method0(intern!(py, "item"))?)
    };
    match is_kept() {
        Ok(is_kept) => !is_kept,
        Err(_) => given.extract().is_ok_and(|float: f64| !float.is_finite()),
    }
}

/// Encodes the samples of one writer.
pub struct Encoder {
    schema: Schema,
    /// Each column's name, and its Python codec's `encode` if it has one.
    columns: Vec<(Py<PyString>, Option<Py<PyAny>>)>,
    /// Those that were declared as `bfloat16`, by their names.
    tensors: Vec<(String, TensorColumn)>,
}

impl Encoder {
    pub fn new(
        py: Python<'_>,
        schema: Schema,
        tensors: Vec<(String, TensorColumn)>,
    ) -> PyResult<Self> {
        let columns = schema.columns().iter().map(|column| {
            Ok((PyString::intern(py, column.name()).unbind(), python_codec(py, column, "encode")?))
        });
        Ok(Self { columns: columns.collect::<PyResult<_>>()?, schema, tensors })
    }

    #[inline]
    pub fn encode(&self, sample: &Bound<'_, PyAny>, out: &mut Vec<u8>) -> Result<()> {
        let py = sample.py();
        self.schema.encode_with(out, |at, out| {
            let column = &self.schema.columns()[at];
            let (name, codec) = &self.columns[at];
            let value = sample.get_item(name)?;
            let start = out.len();
            let tensors = self.tensors.iter().find(|(own, _)| own == column.name());
            let appended = match (value.cast::<PyBytes>(), codec, column.encoding()) {
                _ if let Some((_, own)) = tensors => own.append(&value, out),
                (Err(_), Some(codec), _) => {
                    codec.bind(py).call1((&value,)).map_err(Into::into).and_then(|encoded| {
                        // A codec may give any kind of buffer, as it may upstream.
                        let is_bytes = encoded.is_instance_of::<PyBytes>();
                        append(
                            &Encoding::Bytes,
                            &if is_bytes {
                                encoded
                            } else {
                                PyBytes::new(py, b"").call_method1("join", ([encoded],))?
                            },
                            out,
                        )
                    })
                }
                (Err(_), None, Some(encoding)) => append(encoding, &value, out),
                _ => append(&Encoding::Bytes, &value, out),
            };
            appended.map_err(|error| {
                name_place(py, error.into(), format!("column {:?}", column.name()))
            })?;
            match column.size().filter(|&size| size as usize != out.len() - start) {
                None => Ok(()),
                Some(size) => Err(PyKeyError::new_err(format!(
                    "Unexpected data size: column {:?} ({}) takes {size} bytes, and got {}",
                    column.name(),
                    column.encoding_name(),
                    out.len() - start
                ))
                .into()),
            }
        })
    }
}
