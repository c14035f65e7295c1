//! A row's values, as Python's objects and back.

use mds_format::DType;
use mds_reader::transform::{BFloat16Array, Cell, Foreign, List, Numbers};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyList, PyString};

use crate::error::{Result, name_place};
use crate::{arrays, decode};

/// An object that a user's function gave. Rust only hands it on.
struct Object(Py<PyAny>);

/// Such an object on its way from a worker process. It stays pickled until Python needs it.
pub struct Pickled(pub Vec<u8>);

impl Pickled {
    pub fn of<'a>(cell: &'a Cell<'_>) -> Option<&'a Self> {
        if let Cell::Foreign(foreign) = cell { foreign.get() } else { None }
    }
}

/// A list whose items Rust's transforms can read. Any other list is an object.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct ImageList(List);

#[pymethods]
impl ImageList {
    #[new]
    fn new(items: Vec<Bound<'_, PyAny>>) -> PyResult<Self> {
        Ok(Self(List::new(items.into_iter().map(from_python).collect::<PyResult<_>>()?)))
    }
}

pub fn unpickle<'py>(py: Python<'py>, pickled: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    static LOADS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    LOADS.import(py, "pickle", "loads")?.call1((PyBytes::new(py, pickled),))
}

/// A stored value becomes what a sample would have.
pub fn to_python<'py>(py: Python<'py>, cell: &Cell<'_>) -> Result<Bound<'py, PyAny>> {
    if let Some((column, bytes)) = cell.stored() {
        // Only the text formats have this encoding, and their reader has parsed it.
        let is_parsed = column.encoding_name() == "float" && column.encoding().is_some();
        let codec = if is_parsed { None } else { decode::python_codec(py, column, "decode")? };
        return Ok(match codec {
            Some(codec) => {
                let decoded = codec.bind(py).call1((PyBytes::new(py, bytes),));
                decoded.map_err(|raised| {
                    name_place(py, raised, format!("column {:?}", column.name()))
                })?
            }
            None => decode::to_python(py, column.decode(bytes)?, bytes)?,
        });
    }
    if let Some(Pickled(pickled)) = Pickled::of(cell) {
        return Ok(unpickle(py, pickled)?);
    }
    if let Some(list) = List::of(cell) {
        let items: Result<Vec<_>> = list.items.iter().map(|item| to_python(py, item)).collect();
        return Ok(PyList::new(py, items?)?.into_any());
    }
    if let Some(array) = BFloat16Array::of(cell) {
        // It came as a tensor, so torch is there.
        let torch = py.import("torch")?;
        let bits = arrays::copy_of(py, DType::I16, &array.shape, &array.bytes)?;
        let tensor = torch.call_method1("from_numpy", (bits,))?;
        return Ok(tensor.call_method1("view", (torch.getattr("bfloat16")?,))?);
    }
    let unknown = || PyTypeError::new_err(format!("Python can't take {}", cell.kind()));
    if let Some(numbers) = cell.numbers()? {
        return Ok(arrays::copy_of(py, numbers.dtype, &numbers.shape, &numbers.bytes)?);
    }
    Ok(match cell {
        Cell::Text(text) => PyString::new(py, text).into_any(),
        Cell::Bytes(bytes) => PyBytes::new(py, bytes).into_any(),
        Cell::Foreign(foreign) => foreign.get::<Object>().ok_or_else(unknown)?.0.bind(py).clone(),
        _ => return Err(unknown().into()),
    })
}

/// Text, bytes and arrays of numbers are copied, so that Rust's transforms can read them.
pub fn from_python(value: Bound<'_, PyAny>) -> PyResult<Cell<'static>> {
    if let Ok(text) = value.cast_exact::<PyString>() {
        return Ok(Cell::Text(text.to_cow()?.into_owned()));
    }
    if let Ok(bytes) = value.cast_exact::<PyBytes>() {
        return Ok(Cell::Bytes(bytes.as_bytes().into()));
    }
    if let Ok(array) = value.cast_exact::<PyUntypedArray>()
        && let Some(dtype) = arrays::dtype_of(array)
    {
        let bytes = arrays::with_bytes(array, <[u8]>::to_vec)?.into();
        return Ok(Cell::Numbers(Numbers { dtype, shape: array.shape().into(), bytes }));
    }
    if let Ok(array) = value.cast_exact::<PyUntypedArray>()
        && arrays::is_bfloat16(array)
    {
        let bytes = arrays::with_bytes(array, |bytes| bytes.into())?;
        return Ok(BFloat16Array { shape: array.shape().into(), bytes }.into());
    }
    if let Ok(list) = value.cast_exact::<ImageList>() {
        return Ok(list.get().0.clone().into());
    }
    Ok(Cell::Foreign(Foreign::new(Object(value.unbind()))))
}

/// Like [`from_python`], but any other object becomes the bytes that `pickle` gives.
pub fn pickled_from_python(
    value: Bound<'_, PyAny>,
    pickle: &Bound<'_, PyAny>,
) -> PyResult<Cell<'static>> {
    Ok(match from_python(value.clone())? {
        Cell::Foreign(_) => {
            let pickled = pickle.call1((value,))?.cast_into::<PyBytes>()?;
            Cell::Foreign(Foreign::new(Pickled(pickled.as_bytes().into())))
        }
        cell => cell,
    })
}
