//! Arrow data from any Python library, through the C stream interface. Nothing is copied.

use arrow_array::RecordBatch;
use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::Result;

pub fn batches(
    data: &Bound<'_, PyAny>,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
    let export = data.getattr("__arrow_c_stream__").map_err(|_| {
        PyTypeError::new_err(format!(
            "expected an Arrow table or batch, but got {}",
            data.get_type()
        ))
    })?;
    let capsule = export.call0()?.cast_into::<PyCapsule>().map_err(PyErr::from)?;
    let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?.cast().as_ptr();
    // SAFETY: a capsule of this name holds such a stream. It is moved out, and the capsule is left
    // with one that is marked as released.
    #[allow(unsafe_code)]
    let stream = unsafe { FFI_ArrowArrayStream::from_raw(stream) };
    let invalid = |cause| PyValueError::new_err(format!("the Arrow data can't be read: {cause}"));
    let reader = RecordBatchStreamReader::try_new(stream).map_err(invalid)?;
    Ok(reader.map(move |batch| Ok(batch.map_err(invalid)?)))
}

/// Each column's name, and the encoding that keeps its values.
#[pyfunction]
pub fn infer_columns(data: &Bound<'_, PyAny>) -> Result<Vec<(String, String)>> {
    let schema = mds_writer::convert::infer_schema(&batches(data)?.collect::<Result<Vec<_>>>()?)?;
    Ok(schema
        .columns()
        .iter()
        .map(|column| (column.name().into(), column.encoding_name().into()))
        .collect())
}
