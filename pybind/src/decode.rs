//! Samples become dictionaries. Rust reads the common encodings, and Python codecs the others.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use mds_format::{Column, Encoding, Format, ShardSettings, Value};
use mds_reader::Sample;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyString};

use crate::error::{Result, name_place};
use crate::helpers::{PYTHON_CODEC, TEXT_CODEC};
use crate::{arrays, bfloat16};

static CODECS_VERSION: AtomicU64 = AtomicU64::new(0);

/// Says that the registry of codecs has changed.
#[pyfunction]
pub fn forget_codecs() {
    CODECS_VERSION.fetch_add(1, Ordering::Relaxed);
}

/// The method of the Python codec for a column, or `None` if Rust may do the work.
pub fn python_codec(py: Python<'_>, column: &Column, method: &str) -> PyResult<Option<Py<PyAny>>> {
    // A function's arguments ask for each sample, and mostly of one encoding.
    thread_local!(static LATEST_NATIVE: RefCell<Option<(u64, String)>> = const { RefCell::new(None) });
    let (version, encoding) = (CODECS_VERSION.load(Ordering::Relaxed), column.encoding_name());
    let is_latest = |own: &(u64, String)| own.0 == version && own.1 == encoding;
    if LATEST_NATIVE.with_borrow(|latest| latest.as_ref().is_some_and(is_latest)) {
        return Ok(None);
    }
    let codec = PYTHON_CODEC.get(py)?.call1((encoding,))?;
    if codec.is_none() {
        LATEST_NATIVE.set(Some((version, encoding.into())));
        return Ok(None);
    }
    Ok(Some(codec.getattr(method)?.unbind()))
}

/// Reads one value of a built-in encoding that Rust handles.
#[pyfunction]
pub fn decode_value<'py>(
    py: Python<'py>,
    encoding: &str,
    data: &[u8],
) -> Result<Bound<'py, PyAny>> {
    Ok(to_python(py, encoding.parse::<Encoding>()?.decode(data)?, data)?)
}

#[inline]
pub fn to_python<'py>(
    py: Python<'py>,
    value: Value<'_>,
    bytes: &[u8],
) -> PyResult<Bound<'py, PyAny>> {
    Ok(match value {
        Value::Str(text) => PyString::new(py, text).into_any(),
        Value::Int(number) => number.into_pyobject(py)?.into_any(),
        Value::Scalar(number) => arrays::to_scalar(py, number)?,
        Value::Array(array) => arrays::to_array(py, &array)?,
        Value::Bytes(_) if mds_format::bfloat16::is_marked(bytes) => {
            let decoded = mds_format::bfloat16::decode(bytes);
            let (shape, bits) =
                decoded.map_err(|cause| PyValueError::new_err(cause.to_string()))?;
            bfloat16::to_tensor(py, &shape, bits)?
        }
        _ => PyBytes::new(py, bytes).into_any(),
    })
}

/// Turns what is wrong with a sample into an error that names it.
type Blame<'a> = &'a dyn Fn(mds_format::Error) -> mds_reader::Error;

/// Decodes the samples of shards that have the same settings.
pub struct Decoder {
    settings: Arc<ShardSettings>,
    codecs_version: u64,
    /// For each column, how to read it, unless it was not chosen.
    columns: Vec<Option<Reading>>,
}

struct Reading {
    name: Py<PyString>,
    /// The `decode` of its Python codec, if it has one.
    codec: Option<Py<PyAny>>,
}

impl Decoder {
    pub fn new(
        py: Python<'_>,
        settings: &Arc<ShardSettings>,
        chosen: Option<&[String]>,
        blame: Blame<'_>,
    ) -> Result<Self> {
        let codecs_version = CODECS_VERSION.load(Ordering::Relaxed);
        let codec = |column: &Column| match settings.format {
            Format::Mds => python_codec(py, column, "decode"),
            Format::Json { .. } => Ok(None),
            _ => Ok(Some(
                TEXT_CODEC.get(py)?.call1((column.encoding_name(),))?.getattr("decode")?.unbind(),
            )),
        };
        let columns = settings.schema.columns().iter().map(|column| {
            if chosen.is_some_and(|names| !names.iter().any(|name| name == column.name())) {
                return Ok(None);
            }
            let codec = codec(column).map_err(|raised| name_column(py, raised, blame, column))?;
            Ok(Some(Reading { name: PyString::intern(py, column.name()).unbind(), codec }))
        });
        Ok(Self {
            settings: settings.clone(),
            codecs_version,
            columns: columns.collect::<Result<_>>()?,
        })
    }

    #[inline]
    pub fn is_current(&self) -> bool {
        self.codecs_version == CODECS_VERSION.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn suits(&self, sample: &Sample) -> bool {
        Arc::ptr_eq(&self.settings, sample.settings()) && self.is_current()
    }

    #[inline]
    pub fn decode<'py>(&self, py: Python<'py>, sample: &Sample) -> Result<Bound<'py, PyAny>> {
        let blame: Blame<'_> = &|cause| sample.blame(cause);
        match sample.joined_fields() {
            Some(fields) => self.decode_fields(py, fields?.iter().copied(), blame),
            None => self.decode_bytes(py, sample.as_bytes()?, blame),
        }
    }

    #[inline]
    pub fn decode_bytes<'py>(
        &self,
        py: Python<'py>,
        sample: &[u8],
        blame: Blame<'_>,
    ) -> Result<Bound<'py, PyAny>> {
        let Format::Mds = self.settings.format else { return self.decode_line(py, sample, blame) };
        self.decode_fields(py, self.settings.schema.fields(sample).map_err(blame)?, blame)
    }

    #[inline]
    fn decode_fields<'py, 'a>(
        &self,
        py: Python<'py>,
        fields: impl Iterator<Item = &'a [u8]>,
        blame: Blame<'_>,
    ) -> Result<Bound<'py, PyAny>> {
        let decoded = PyDict::new(py);
        let columns = self.columns.iter().zip(self.settings.schema.columns());
        for ((reading, column), bytes) in columns.zip(fields) {
            if let Some(reading) = reading {
                decoded.set_item(&reading.name, reading.value(py, column, bytes, blame)?)?;
            }
        }
        Ok(decoded.into_any())
    }

    /// One column's value, for a batch's list.
    pub fn decode_column<'py>(
        &self,
        py: Python<'py>,
        sample: &Sample,
        name: &str,
    ) -> Result<Bound<'py, PyAny>> {
        let reading = self.settings.schema.position(name).and_then(|at| self.columns[at].as_ref());
        let (Format::Mds, Some(reading)) = (&self.settings.format, reading) else {
            return Ok(self.decode(py, sample)?.get_item(name)?);
        };
        let (column, bytes) = sample.field(name)?;
        reading.value(py, column, bytes, &|cause| sample.blame(cause))
    }

    /// Python parses the values, since its integers have any size.
    fn decode_line<'py>(
        &self,
        py: Python<'py>,
        sample: &[u8],
        blame: Blame<'_>,
    ) -> Result<Bound<'py, PyAny>> {
        let ShardSettings { format, schema, .. } = &*self.settings;
        if let Format::Json { .. } = format {
            static LOADS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            let parsed =
                LOADS.import(py, "json", "loads")?.call1((format.line(sample).map_err(blame)?,));
            let place = || blame(mds_format::Error::Corrupt("its line".into())).to_string();
            let parsed = parsed.map_err(|raised| name_place(py, raised, place()))?;
            let mut left_out =
                self.columns.iter().zip(schema.columns()).filter(|(reading, _)| reading.is_none());
            left_out.try_for_each(|(_, column)| parsed.del_item(column.name()))?;
            return Ok(parsed);
        }
        let decoded = PyDict::new(py);
        let columns = self.columns.iter().zip(schema.columns());
        for ((reading, column), cell) in columns.zip(format.cells(schema, sample).map_err(blame)?) {
            if let Some(Reading { name, codec: Some(codec) }) = reading {
                decoded.set_item(
                    name,
                    codec
                        .call1(py, (cell,))
                        .map_err(|raised| name_column(py, raised, blame, column))?,
                )?;
            }
        }
        Ok(decoded.into_any())
    }
}

impl Reading {
    #[inline]
    fn value<'py>(
        &self,
        py: Python<'py>,
        column: &Column,
        bytes: &[u8],
        blame: Blame<'_>,
    ) -> Result<Bound<'py, PyAny>> {
        let checked = || column.decode(bytes).map_err(blame);
        Ok(match (&self.codec, column.encoding()) {
            (Some(codec), _) => codec
                .bind(py)
                .call1((PyBytes::new(py, bytes),))
                .map_err(|raised| name_column(py, raised, blame, column))?,
            // Python checks the text anyway, so Rust does only to explain a failure.
            (None, Some(Encoding::Str)) => match PyString::from_bytes(py, bytes) {
                Ok(text) => text.into_any(),
                Err(raised) => return Err(checked().map_or_else(Into::into, |_| raised.into())),
            },
            (None, _) => to_python(py, checked()?, bytes)
                .map_err(|raised| name_column(py, raised, blame, column))?,
        })
    }
}

/// Makes a codec's exception name the file, the sample and the column.
#[cold]
fn name_column(py: Python<'_>, raised: PyErr, blame: Blame<'_>, column: &Column) -> PyErr {
    let place = blame(mds_format::Error::Corrupt(format!("column {:?}", column.name())));
    name_place(py, raised, place.to_string())
}
