//! From some row groups' pages to records.

use std::ops::Range;

use arrow_schema::{DataType, Field, FieldRef};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, RowGroups, RowSelection,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::pages::Pages;
use super::{int96, json, text};
use crate::Result;
use crate::formats::arrow::{Notes, emit_all, not_valid};
use crate::formats::{CHUNK_BYTES, Reader};
use crate::keys::Keys;

/// A dictionary's values may be far larger once they are spelled out.
const MAX_BATCH_ROWS: i64 = 4096;

pub struct Groups<'a> {
    pub place: &'a str,
    pub footer: &'a ArrowReaderMetadata,
    /// The top-level columns that are read.
    pub roots: Vec<usize>,
    pub pages: Pages,
    /// Counted from the first group's start. Without any, all are read.
    pub rows: Option<Range<usize>>,
}

pub fn roots_read(footer: &ArrowReaderMetadata, keys: &Keys) -> Vec<usize> {
    let fields = footer.schema().fields();
    (0..fields.len()).filter(|&root| keys.is_read(fields[root].name())).collect()
}

pub fn rows_in(groups: &[RowGroupMetaData]) -> u64 {
    groups.iter().map(|group| group.num_rows().max(0) as u64).fold(0, u64::saturating_add)
}

impl Groups<'_> {
    /// `progress` hears how many rows have been read.
    pub fn emit(self, reader: &mut Reader<'_>, progress: impl Fn(u64)) -> Result<()> {
        let Self { place, footer, roots, pages, rows } = self;
        let failed = |cause: ParquetError| not_valid(place, "Parquet", cause.into());
        let metadata = footer.metadata();
        let schema = json::schema_of(footer);
        let mut notes = Notes::of(&schema, place)?;
        notes.hints.with_nulls = keys_with_nulls(metadata);
        let (stored, fields) =
            text::as_bytes(footer.parquet_schema(), &schema, &mut notes).map_err(failed)?;

        let file_rows = metadata.file_metadata().num_rows().max(1);
        let bytes = metadata
            .row_groups()
            .iter()
            .map(|group| group.total_byte_size())
            .fold(1, i64::saturating_add);
        let batch_rows = (CHUNK_BYTES as i64 / (bytes / file_rows).max(1)).clamp(1, MAX_BATCH_ROWS);
        let open = |roots: &[usize], wanted: fn(&FieldRef) -> Field| {
            let mask = ProjectionMask::roots(&stored, roots.iter().copied());
            let types = fields.iter().map(wanted).collect();
            let levels = parquet_to_arrow_field_levels(&stored, mask, Some(&types))?;
            let selection = rows.clone().map(|rows| {
                RowSelection::from_consecutive_ranges([rows].into_iter(), pages.num_rows())
            });
            ParquetRecordBatchReader::try_new_with_row_groups(
                &levels,
                &pages,
                batch_rows as usize,
                selection,
            )
        };
        let batches = open(&roots, as_view).map_err(failed)?;
        let with_times = int96::roots_among(&roots, footer.parquet_schema());
        let coarse = (!with_times.is_empty()).then(|| open(&with_times, int96::in_microseconds));
        let mut coarse = coarse.transpose().map_err(failed)?.into_iter().flatten();
        let batches = batches.map(|batch| match coarse.next() {
            Some(coarse) => int96::mend(batch?, &coarse?),
            None => batch,
        });
        let batches =
            batches.map(|batch| batch.map_err(|cause| not_valid(place, "Parquet", cause)));
        let rows = rows.unwrap_or(0..pages.num_rows());
        let first_row =
            rows_in(&metadata.row_groups()[..pages.groups.start]).saturating_add(rows.start as u64);
        let mut read = 0;
        emit_all(reader, place, &notes, first_row, batches, |done| {
            read = done;
            progress(done);
        })?;
        match rows.len() as u64 {
            listed if listed == read => Ok(()),
            listed => {
                Err(failed(ParquetError::General(format!("it has {read} of its {listed} rows"))))
            }
        }
    }
}

/// A view leaves its values in their pages, which saves a copy.
fn as_view(field: &FieldRef) -> Field {
    Field::clone(field).with_data_type(match field.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        other => other.clone(),
    })
}

/// What the footer's statistics tell. They count an empty list as null, which suits arrays.
pub fn keys_with_nulls(metadata: &ParquetMetaData) -> Vec<String> {
    let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
    let with_nulls = chunks.filter(|chunk| {
        chunk.statistics().and_then(|statistics| statistics.null_count_opt()) > Some(0)
    });
    let paths = with_nulls.map(|chunk| chunk.column_path().parts());
    let keys = paths.flat_map(|path| (1..=path.len()).map(|depth| path[..depth].join(".")));
    Vec::from_iter(std::collections::BTreeSet::from_iter(keys))
}
