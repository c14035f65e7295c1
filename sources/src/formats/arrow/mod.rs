//! Arrow's batches, from its own files, from Parquet or from memory.

mod images;
mod nested;
mod notes;
mod time;
mod value;

use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{ArrowError, DataType, FieldRef, SchemaRef};
use mds_format::{Array, Column, Encoding, Value, json};

pub use self::notes::{ABOUT_KEY, ENCODING_KEY, Notes};
pub use self::value::JSON_TYPE;
use super::extended::FILE_NAME;
use super::{CHUNK_BYTES, Hints, MAX_RECORD_BYTES, Place, Reader, Records, Scratch, Visit};
use crate::bad_record::{BadRecord, flag};
use crate::field::{Field, JSON};
use crate::image_list::IMAGE_LIST;
use crate::input::{Body, InputFile, seekable, unreadable};
use crate::keys::Keys;
use crate::{Error, Result};

/// A batch's columns, each with its natural encoding.
pub struct Table {
    file: Arc<str>,
    first_row: u64,
    columns: Vec<(Column, ArrayRef)>,
    hints: Hints,
    rows: usize,
    bytes: usize,
}

struct Rows {
    table: Arc<Table>,
    range: Range<usize>,
}

fn is_bytes(kind: &DataType) -> bool {
    value::encoding_for(kind) == "bytes"
}

/// Whether a struct has bytes in it, other than within a list.
fn has_bytes(kind: &DataType) -> bool {
    matches!(kind, DataType::Struct(all) if all.iter().any(|field| is_bytes(field.data_type()) || has_bytes(field.data_type())))
}

fn has_bytes_in_list(kind: &DataType) -> bool {
    use DataType::*;
    match kind {
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            is_bytes(item.data_type())
                || has_bytes(item.data_type())
                || has_bytes_in_list(item.data_type())
        }
        Struct(all) => all.iter().any(|field| has_bytes_in_list(field.data_type())),
        _ => false,
    }
}

impl Table {
    pub fn new(
        batch: &RecordBatch,
        keys: &Keys,
        file: Arc<str>,
        first_row: u64,
        notes: &Notes,
    ) -> Result<Self> {
        let rows = batch.num_rows();
        let hints = notes.hints.clone();
        let mut table = Self { file, first_row, columns: Vec::new(), hints, rows, bytes: 0 };
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if keys.is_read(field.name()) || field.name() == FILE_NAME {
                table.add(field.name().clone(), field, array.clone(), keys, notes)?;
            }
        }
        Ok(table)
    }

    fn add(
        &mut self,
        key: String,
        field: &FieldRef,
        mut array: ArrayRef,
        keys: &Keys,
        notes: &Notes,
    ) -> Result<()> {
        let wanted = keys.fixed.get(keys.column_of(&key)).map(String::as_str);
        // Images come as `struct<bytes, path>`, and would be Base64 in JSON.
        if has_bytes(array.data_type()) && wanted != Some("json") {
            let (fields, arrays) = array.as_struct().flatten();
            let mut parts = fields.iter().zip(arrays);
            let file =
                wanted.and_then(|_| parts.clone().find(|(field, _)| is_bytes(field.data_type())));
            let Some((_, bytes)) = file else {
                self.hints.flattened.push(key.clone());
                return parts.try_for_each(|(field, array)| {
                    self.add(format!("{key}.{}", field.name()), field, array, keys, notes)
                });
            };
            array = bytes;
        }
        if self.first_row == 0
            && wanted.is_none()
            && keys.is_kept(&key)
            && has_bytes_in_list(array.data_type())
            && !self.hints.image_lists.contains(&key)
        {
            let advice =
                format!(". If they are images, pass {}", flag(keys.column_of(&key), IMAGE_LIST));
            let advice = if images::is_list_of_files(array.data_type()) { &advice } else { "" };
            log::warn!(
                "{}: the bytes in the lists of {key:?} become Base64 text, within JSON{advice}",
                self.file
            );
        }
        let column = match notes.columns.iter().find(|column| column.name() == key) {
            Some(noted) => noted.clone(),
            None if value::is_json(field) => Column::new(&key, "json")?,
            None => Column::new(&key, &value::encoding_for(array.data_type()))?,
        };
        self.hints.with_nulls.extend((array.logical_null_count() > 0).then_some(key));
        self.bytes += match array.data_type() {
            DataType::Utf8View => array.as_string_view().lengths().map(|len| len as usize).sum(),
            DataType::BinaryView => array.as_binary_view().lengths().map(|len| len as usize).sum(),
            _ => array
                .to_data()
                .get_slice_memory_size()
                .unwrap_or_else(|_| array.get_buffer_memory_size()),
        };
        self.columns.push((column, array));
        Ok(())
    }

    /// The columns that a schema's batches come apart into.
    pub fn columns_of(schema: &SchemaRef, notes: &Notes) -> Result<Vec<Column>> {
        // Only the first row is warned of.
        let table = Self::new(
            &RecordBatch::new_empty(schema.clone()),
            &Keys::default(),
            "".into(),
            1,
            notes,
        )?;
        let stored = |(column, _): (Column, _)| {
            let is_list = notes.hints.image_lists.iter().any(|key| key == column.name());
            Ok(if is_list { Column::new(column.name(), IMAGE_LIST)? } else { column })
        };
        table.columns.into_iter().map(stored).collect()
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
            let found = value::resolve(array, row).filter(|(found, _)| {
                let is_text = matches!(
                    found.data_type(),
                    DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View
                );
                let is_union = matches!(array.data_type(), DataType::Union(..));
                (is_text && !is_union) || column.encoding() != Some(&Encoding::Json)
            });
            let value = match found {
                Some((array, row)) => value::as_leaf(array, row, text)?
                    .or_else(|| value::as_array(array, row).map(Value::Array)),
                None => None,
            };
            bytes.clear();
            let (natural, bytes) = match (value, column.encoding()) {
                (Some(Value::Str(text)), Some(Encoding::Json)) => {
                    json::respell(text.as_bytes(), bytes).map(|()| (column, &bytes[..]))?
                }
                (Some(Value::Str(text)), _) => (column, text.as_bytes()),
                (Some(Value::Bytes(bytes)), Some(Encoding::Str)) => {
                    let damaged = |_| {
                        BadRecord::new(format!("{name:?} is not UTF-8, so the file may be damaged"))
                    };
                    (column, simdutf8::basic::from_utf8(bytes).map_err(damaged)?.as_bytes())
                }
                (Some(Value::Bytes(bytes)), _) => (column, bytes),
                // A tensor's numbers are one flat list.
                (Some(Value::Array(flat)), Some(Encoding::Array { shape: Some(shape), .. })) => {
                    let shaped = Value::Array(Array::new(flat.dtype(), shape, flat.as_bytes())?);
                    column.encode(&shaped, bytes).map(|()| (column, &bytes[..]))?
                }
                (Some(value), _) => column.encode(&value, bytes).map(|()| (column, &bytes[..]))?,
                (None, _) => {
                    let mut readable = Vec::new();
                    nested::write_json(array, row, None, &mut readable)?;
                    json::respell(&readable, bytes).map(|()| (&*JSON, &bytes[..]))?
                }
            };
            if bytes.len() > MAX_RECORD_BYTES {
                return Err(BadRecord::new(format!("{name:?} is longer than 256 MiB, the limit")));
            }
            visit(name, Field::Typed(natural, bytes))
        })
    }

    fn hints(&self) -> Option<&Hints> {
        Some(&self.table.hints)
    }
}

pub fn read(reader: &mut Reader<'_>, file: &InputFile, body: Body<'_>) -> Result<()> {
    let place = file.place();
    let failed = |cause| not_valid(&place, "Arrow", cause);
    if !body.start().starts_with(b"ARROW1") {
        let batches =
            StreamReader::try_new(BufReader::with_capacity(1 << 16, body), None).map_err(failed)?;
        let notes = Notes::of(&batches.schema(), &place)?;
        return emit_all(
            reader,
            &place,
            &notes,
            0,
            batches.map(|batch| batch.map_err(failed)),
            |_| {},
        );
    }
    let batches = FileReader::try_new_buffered(seekable(file, body)?, None).map_err(failed)?;
    let notes = Notes::of(&batches.schema(), &place)?;
    let count = batches.num_batches() as f64;
    let mut done = 0.0;
    let progress = progress(reader, file);
    emit_all(reader, &place, &notes, 0, batches.map(|batch| batch.map_err(failed)), |_| {
        done += 1.0;
        progress(done / count);
    })
}

/// `note` hears how many rows have been read.
pub fn emit_all(
    reader: &mut Reader<'_>,
    place: &str,
    notes: &Notes,
    first_row: u64,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    mut note: impl FnMut(u64),
) -> Result<()> {
    let file = Arc::<str>::from(place);
    let mut rows = 0;
    for batch in batches {
        let table = Table::new(&batch?, &reader.input.keys, file.clone(), first_row + rows, notes)?;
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
    let is_member = reader.depth > 0;
    move |part| {
        if !is_member {
            bytes_read.store((part * size as f64) as u64, Relaxed);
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
    let notes = Notes::of(batch.schema_ref(), "the batch")?;
    let table = Table::new(batch, keys, "the batch".into(), 0, &notes)?;
    Ok(Rows { table: Arc::new(table), range: 0..batch.num_rows() })
}
