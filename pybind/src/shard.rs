//! One shard by itself, for upstream's `Reader` classes.

use std::path::PathBuf;
use std::sync::OnceLock;

use mds_format::ShardEntry;
use mds_reader::Sample;
use mds_reader::internal::ShardFile;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::decode::Decoder;
use crate::error::Result;

#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Shard {
    folder: PathBuf,
    entry: ShardEntry,
    /// Opened on first use, since decoding alone needs no file.
    file: OnceLock<ShardFile>,
}

#[pymethods]
impl Shard {
    #[new]
    fn new(folder: PathBuf, entry: &str) -> Result<Self> {
        Ok(Self { folder, entry: ShardEntry::from_json(entry.as_bytes())?, file: OnceLock::new() })
    }

    fn sample_data<'py>(&self, py: Python<'py>, index: usize) -> Result<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, self.sample(index)?.as_bytes()?))
    }

    fn decoder(&self, py: Python<'_>) -> Result<SampleDecoder> {
        let place = self.folder.join(&*self.entry.raw_data.basename).display().to_string();
        let decoder =
            Decoder::new(py, &self.entry.settings, None, &|cause| damaged(&place, cause))?;
        Ok(SampleDecoder { decoder, place })
    }
}

impl Shard {
    fn sample(&self, index: usize) -> Result<Sample> {
        if self.file.get().is_none() {
            let _ = self.file.set(ShardFile::open(&self.folder, &self.entry)?);
        }
        Ok(self.file.wait().get(index)?)
    }
}

#[pyclass(frozen, module = "mds_streaming._native")]
pub struct SampleDecoder {
    decoder: Decoder,
    place: String,
}

#[pymethods]
impl SampleDecoder {
    /// Whether the registry of codecs is as it was when this was made.
    fn is_current(&self) -> bool {
        self.decoder.is_current()
    }

    fn decode<'py>(&self, py: Python<'py>, data: &[u8]) -> Result<Bound<'py, PyAny>> {
        self.decoder.decode_bytes(py, data, &|cause| damaged(&self.place, cause))
    }
}

fn damaged(place: &str, cause: mds_format::Error) -> mds_reader::Error {
    mds_reader::Error::Damaged { file: place.into(), cause }
}
