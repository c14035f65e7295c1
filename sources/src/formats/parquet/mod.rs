//! Parquet files.

mod int96;
mod pages;

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;

use self::pages::{Pages, SharedFile};
use super::arrow::{Notes, emit_all, not_valid, progress};
use super::{CHUNK_BYTES, Reader};
use crate::input::{Body, InputFile, seekable};
use crate::{Error, Result};

/// A dictionary's values may be far larger once they are spelled out.
const MAX_BATCH_ROWS: i64 = 4096;

pub fn read(reader: &mut Reader<'_>, input: &InputFile, body: Body<'_>) -> Result<()> {
    let place = input.place();
    let failed = |cause: ParquetError| not_valid(&place, "Parquet", cause.into());
    let is_encrypted = body.start().starts_with(b"PARE");
    let file = Arc::new(SharedFile::new(seekable(input, body)?));
    if is_encrypted || file.has_signed_footer() {
        return Err(Error::Input(format!(
            "{place} is encrypted: save it without encryption, with a program that has its keys"
        )));
    }
    let footer = ArrowReaderMetadata::load(&*file, Default::default()).map_err(failed)?;
    let metadata = footer.metadata();
    let fields = footer.schema().fields();
    let mut notes = Notes::of(footer.schema(), &place)?;
    notes.hints.with_nulls = keys_with_nulls(metadata);

    let keys = &reader.input.keys;
    // A table of media needs its files' names, and with no column at all, a mistyped key couldn't be
    // told from an empty file.
    let reads_all =
        !input.companions.is_empty() || !fields.iter().any(|field| keys.is_read(field.name()));
    let roots = Vec::from_iter(
        (0..fields.len()).filter(|&root| reads_all || keys.is_read(fields[root].name())),
    );

    let rows = metadata.file_metadata().num_rows().max(1);
    let bytes = metadata
        .row_groups()
        .iter()
        .map(|group| group.total_byte_size())
        .fold(1, i64::saturating_add);
    let batch_rows = (CHUNK_BYTES as i64 / (bytes / rows).max(1)).clamp(1, MAX_BATCH_ROWS);
    let pages = Pages { file, metadata: metadata.clone() };
    let open = |roots: &[usize], wanted: fn(&FieldRef) -> Field| {
        let mask = ProjectionMask::roots(footer.parquet_schema(), roots.iter().copied());
        let types = fields.iter().map(wanted).collect();
        let levels = parquet_to_arrow_field_levels(footer.parquet_schema(), mask, Some(&types))?;
        ParquetRecordBatchReader::try_new_with_row_groups(
            &levels,
            &pages,
            batch_rows as usize,
            None,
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
    let progress = progress(reader, input);
    let mut read = 0;
    let batches = batches.map(|batch| batch.map_err(|cause| not_valid(&place, "Parquet", cause)));
    emit_all(reader, &place, &notes, batches, |done| {
        read = done as i64;
        progress(done as f64 / rows as f64);
    })?;
    match metadata.row_groups().iter().map(|group| group.num_rows()).fold(0, i64::saturating_add) {
        listed if listed == read => Ok(()),
        listed => Err(failed(ParquetError::General(format!("it has {read} of its {listed} rows")))),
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
fn keys_with_nulls(metadata: &ParquetMetaData) -> Vec<String> {
    let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
    let with_nulls = chunks.filter(|chunk| {
        chunk.statistics().and_then(|statistics| statistics.null_count_opt()) > Some(0)
    });
    let paths = with_nulls.map(|chunk| chunk.column_path().parts());
    let keys = paths.flat_map(|path| (1..=path.len()).map(|depth| path[..depth].join(".")));
    Vec::from_iter(std::collections::BTreeSet::from_iter(keys))
}
