//! Arrow's batches, from its own files, from Parquet or from memory.

mod nested;
mod time;
mod value;

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{ArrowError, DataType};
use mds_format::{Column, Encoding, Value, json};

use super::{CHUNK_BYTES, MAX_RECORD_BYTES, Place, Reader, Records, Scratch, Visit};
use crate::bad_record::BadRecord;
use crate::field::{Field, JSON};
use crate::input::{Body, InputFile, Whereabouts, unreadable};
use crate::keys::Keys;
use crate::{Error, Result};

/// A batch's columns, each with its natural encoding.
pub struct Table {
    file: Arc<str>,
    first_row: u64,
    columns: Vec<(Column, ArrayRef)>,
    with_nulls: Vec<String>,
    rows: usize,
    bytes: usize,
}

struct Rows {
    table: Arc<Table>,
    range: Range<usize>,
}

impl Table {
    /// `with_nulls` has the keys that are known to be null in other batches.
    pub fn new(
        batch: &RecordBatch,
        keys: &Keys,
        file: Arc<str>,
        first_row: u64,
        with_nulls: &[String],
    ) -> Result<Self> {
        let rows = batch.num_rows();
        let with_nulls = with_nulls.into();
        let mut table = Self { file, first_row, columns: Vec::new(), with_nulls, rows, bytes: 0 };
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            table.add(field.name().clone(), array.clone(), keys)?;
        }
        Ok(table)
    }

    fn add(&mut self, key: String, array: ArrayRef, keys: &Keys) -> Result<()> {
        // Images come as `struct<bytes, path>`, and would swell by a third as Base64 in JSON.
        let has_bytes = |kind: &DataType| matches!(kind, DataType::Struct(all) if all.iter().any(|field| value::encoding_for(field.data_type()) == "bytes"));
        if has_bytes(array.data_type()) && !keys.named().any(|named| named == key) {
            let (fields, arrays) = array.as_struct().flatten();
            return fields.iter().zip(arrays).try_for_each(|(field, array)| {
                self.add(format!("{key}.{}", field.name()), array, keys)
            });
        }
        if keys.is_kept(&key) {
            let column = Column::new(&key, &value::encoding_for(array.data_type()))?;
            self.with_nulls.extend((array.logical_null_count() > 0).then_some(key));
            self.bytes += match array.data_type() {
                DataType::Utf8View => {
                    array.as_string_view().lengths().map(|len| len as usize).sum()
                }
                DataType::BinaryView => {
                    array.as_binary_view().lengths().map(|len| len as usize).sum()
                }
                _ => array
                    .to_data()
                    .get_slice_memory_size()
                    .unwrap_or_else(|_| array.get_buffer_memory_size()),
            };
            self.columns.push((column, array));
        }
        Ok(())
    }

    /// Hands the rows on in chunks.
    pub fn emit(self, reader: &mut Reader<'_>) -> Result<()> {
        let rows = self.rows;
        let chunks = (self.bytes / CHUNK_BYTES).max(1);
        let table = Arc::new(self);
        let step = rows.div_ceil(chunks).max(1);
        (0..rows).step_by(step).try_for_each(|at| {
            (reader.emit)(Box::new(Rows { table: table.clone(), range: at..rows.min(at + step) }))
        })
    }
}

impl Records for Rows {
    fn len(&self) -> usize {
        self.range.len()
    }

    fn bytes(&self) -> usize {
        self.table.bytes / self.table.rows.max(1) * self.range.len()
    }

    fn place(&self, at: usize) -> Place {
        Place::new(
            self.table.file.clone(),
            vec![("row", self.table.first_row + (self.range.start + at) as u64 + 1)],
        )
    }

    fn fields(&self, at: usize, scratch: &mut Scratch, visit: Visit<'_>) -> Result<(), BadRecord> {
        let Scratch { key: text, bytes } = scratch;
        self.table.columns.iter().try_for_each(|(column, array)| {
            let name = column.name();
            let row = self.range.start + at;
            let found =
                value::resolve(array, row).filter(|_| column.encoding() != Some(&Encoding::Json));
            let value = match found {
                Some((array, row)) => value::as_leaf(array, row, text)?
                    .or_else(|| value::as_array(array, row).map(Value::Array)),
                None => None,
            };
            bytes.clear();
            let (natural, bytes) = match value {
                Some(Value::Str(text)) => (column, text.as_bytes()),
                Some(Value::Bytes(bytes)) => (column, bytes),
                Some(value) => column.encode(&value, bytes).map(|()| (column, &bytes[..]))?,
                None => {
                    let mut readable = Vec::new();
                    nested::write_json(array, row, &mut readable)?;
                    json::respell(&readable, bytes).map(|()| (&*JSON, &bytes[..]))?
                }
            };
            if bytes.len() > MAX_RECORD_BYTES {
                return Err(BadRecord::new(format!("{name:?} is longer than 256 MiB, the limit")));
            }
            visit(name, Field::Typed(natural, bytes))
        })
    }

    fn keys_with_nulls(&self) -> &[String] {
        &self.table.with_nulls
    }
}

pub fn read(reader: &mut Reader<'_>, file: &InputFile, body: Body) -> Result<()> {
    let place = file.place();
    let failed = |cause| not_valid(&place, "Arrow", cause);
    if !body.start().starts_with(b"ARROW1") {
        let batches =
            StreamReader::try_new(BufReader::with_capacity(1 << 16, body), None).map_err(failed)?;
        return emit_all(reader, &place, &[], batches.map(|batch| batch.map_err(failed)), |_| {});
    }
    let batches = FileReader::try_new_buffered(seekable(file, body)?, None).map_err(failed)?;
    let count = batches.num_batches() as f64;
    let mut done = 0.0;
    let progress = progress(reader, file);
    emit_all(reader, &place, &[], batches.map(|batch| batch.map_err(failed)), |_| {
        done += 1.0;
        progress(done / count);
    })
}

/// `note` hears how many rows have been read.
pub fn emit_all(
    reader: &mut Reader<'_>,
    place: &str,
    with_nulls: &[String],
    batches: impl Iterator<Item = Result<RecordBatch>>,
    mut note: impl FnMut(u64),
) -> Result<()> {
    let file = Arc::<str>::from(place);
    let mut rows = 0;
    for batch in batches {
        let table = Table::new(&batch?, reader.keys, file.clone(), rows, with_nulls)?;
        rows += table.rows as u64;
        note(rows);
        table.emit(reader)?;
    }
    Ok(())
}

/// Counts a part of a file as read, where it isn't read from start to end.
pub fn progress(reader: &Reader<'_>, file: &InputFile) -> impl Fn(f64) + use<> {
    use std::sync::atomic::Ordering::Relaxed;
    let bytes_read = reader.bytes_read.clone();
    let size = file.stat.size.unwrap_or(bytes_read.load(Relaxed));
    move |part| bytes_read.store((part * size as f64) as u64, Relaxed)
}

/// The file itself, or a temporary copy of one that can be read only from the start.
pub fn seekable(file: &InputFile, mut body: Body) -> Result<File> {
    if let Whereabouts::Local(path) = &file.whereabouts
        && file.stat.size.is_some()
        && !body.is_decompressed
    {
        return Ok(File::open(path).map_err(|cause| mds_store::Error::at_path(path, cause))?);
    }
    let at_temp = |cause| mds_store::Error::at_path(&std::env::temp_dir(), cause);
    let mut copy = tempfile::tempfile().map_err(at_temp)?;
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match io::Read::read(&mut body, &mut buffer)
            .map_err(|cause| unreadable(&file.place(), cause))?
        {
            0 => return Ok(copy.rewind().map(|()| copy).map_err(at_temp)?),
            count => io::Write::write_all(&mut copy, &buffer[..count]).map_err(at_temp)?,
        }
    }
}

pub fn not_valid(place: &str, format: &str, cause: ArrowError) -> Error {
    match cause {
        ArrowError::IoError(_, cause) => unreadable(place, cause),
        cause => Error::Input(format!("{place} is damaged, cut short or not {format}: {cause}")),
    }
}

/// The rows of a batch that a program has in memory.
pub fn records_of_batch(batch: &RecordBatch, keys: &Keys) -> Result<impl Records + use<>> {
    let table = Table::new(batch, keys, "the batch".into(), 0, &[])?;
    Ok(Rows { table: Arc::new(table), range: 0..batch.num_rows() })
}
