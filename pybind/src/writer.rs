use std::path::PathBuf;

use mds_format::{Column, Format, Schema, ShardSettings};
use mds_writer::WriterOptions;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::Arguments;
use crate::bfloat16::TensorColumn;
use crate::blocking;
use crate::encode::Encoder;
use crate::error::Result;

/// The engine of `MDSWriter`.
#[pyclass(module = "mds_streaming._native")]
pub struct Writer {
    writer: mds_writer::Writer,
    encoder: Encoder,
    sample: Vec<u8>,
}

#[pymethods]
impl Writer {
    /// `columns` holds each name, encoding and fixed size.
    #[new]
    fn new(
        py: Python<'_>,
        columns: Vec<(String, String, Option<u32>)>,
        options: &Bound<'_, PyAny>,
    ) -> Result<Self> {
        let given = Arguments(options);
        let mut options = output(&given)?;
        options.format = Format::new(
            &given.get::<String>("format")?,
            given.get("newline")?,
            given.get("separator")?,
        )?;
        let is_mds = options.format == Format::Mds;
        let mut tensors = Vec::new();
        let columns = columns.iter().map(|(name, encoding, size)| {
            if let Some(own) = TensorColumn::of(encoding) {
                tensors.push((name.clone(), own));
                Column::with_size(name, "bytes", None)
            } else if is_mds {
                Column::with_size(name, encoding, *size)
            } else {
                Column::in_text(name, encoding)
            }
        });
        let schema = Schema::from_columns(columns.collect())?;
        options.keep_local = given.flag("keep_local")?;
        options.compression = given.optional_choice("compression")?;
        let hashes: Option<Vec<String>> = given.get("hashes")?;
        options.hashes =
            hashes.map(|names| names.iter().map(|name| name.parse()).collect()).transpose()?;
        options.size_limit = given.get("size_limit")?;
        options.seekable = given.flag("seekable")?;
        options.jpeg_tiles = given.flag("jpeg_tiles")?;
        options.max_workers = given.get("max_workers")?;
        options.check_for(&schema)?;

        // Python makes a text format's lines by itself.
        let encoder =
            Encoder::new(py, if is_mds { schema.clone() } else { Schema::new([])? }, tensors)?;
        let writer = blocking::call(py, || mds_writer::Writer::create(schema, options))?;
        Ok(Self { writer, encoder, sample: Vec::new() })
    }

    #[getter]
    fn local(&self) -> PathBuf {
        self.writer.local().into()
    }

    fn write(&mut self, sample: &Bound<'_, PyAny>) -> Result<()> {
        self.sample.clear();
        self.encoder.encode(sample, &mut self.sample)?;
        write(sample.py(), &mut self.writer, &self.sample)
    }

    fn write_arrow(&mut self, data: &Bound<'_, PyAny>) -> Result<()> {
        crate::arrow::batches(data)?.try_for_each(|batch| {
            let batch = batch?;
            blocking::call(data.py(), || self.writer.write_batch(&batch))
        })
    }

    fn encode<'py>(&self, sample: &Bound<'py, PyAny>) -> Result<Bound<'py, PyBytes>> {
        let mut encoded = Vec::new();
        self.encoder.encode(sample, &mut encoded)?;
        Ok(PyBytes::new(sample.py(), &encoded))
    }

    /// Writes a sample that a subclass encoded, once it is seen to fit the columns.
    fn write_encoded(&mut self, py: Python<'_>, sample: &[u8]) -> Result<()> {
        let ShardSettings { format, schema, .. } = &**self.writer.settings();
        match format {
            Format::Mds => schema.fields(sample).map(drop),
            Format::Json { .. } => format.line(sample).map(drop),
            _ => format.cells(schema, sample).map(drop),
        }?;
        write(py, &mut self.writer, sample)
    }

    fn end_shard(&mut self, py: Python<'_>) -> Result<()> {
        blocking::call(py, || self.writer.end_shard())
    }

    fn finish(&mut self, py: Python<'_>) -> Result<()> {
        blocking::call(py, || self.writer.finish().map(drop))
    }

    fn abort(&mut self) {
        self.writer.abort();
    }

    /// The shards that are known to be stored.
    fn stored_shards(&self) -> usize {
        self.writer.index().shards.len()
    }

    fn stored_bytes(&self) -> u64 {
        self.writer
            .index()
            .shards
            .iter()
            .flat_map(|entry| entry.parts())
            .map(|part| part.stored().bytes)
            .sum()
    }

    fn settings_json(&self) -> Vec<u8> {
        self.writer.settings().to_json()
    }

    fn index_json(&self) -> Vec<u8> {
        self.writer.index().to_json()
    }
}

fn output(given: &Arguments<'_, '_>) -> Result<WriterOptions> {
    let mut options = WriterOptions::new("");
    options.local = given.get("local")?;
    options.remote = crate::storage::open_given(given)?;
    options.exist_ok = given.flag("exist_ok")?;
    options.cancel = blocking::on_signal();
    Ok(options)
}

/// Refuses a data set at `local` or `remote`, or with `exist_ok` takes it away.
#[pyfunction]
pub fn clear_output(options: &Bound<'_, PyAny>) -> Result<()> {
    let output = output(&Arguments(options))?;
    blocking::call(options.py(), || mds_writer::clear_output(&output))
}

#[inline]
fn write(py: Python<'_>, writer: &mut mds_writer::Writer, sample: &[u8]) -> Result<()> {
    if writer.would_block(sample.len()) || writer.tiles_jpegs() {
        blocking::call(py, || writer.write_encoded(sample))
    } else {
        Ok(writer.write_encoded(sample)?)
    }
}
