//! Counting Parquet files by their footers, and cutting them into pieces.
//!
//! Orders and checkpoints depend on the pieces, so the rule here never changes. It goes by all
//! columns, whichever are read.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use mds_format::{About, Column, Schema};
use mds_transform::side_by_side;
use parquet::basic::Type;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::catalog::{ColumnBytes, FileGroup, ListedColumn, Piece};
use super::counting::{Counting, Found};
use super::root::Root;
use crate::formats::parquet::RangedFile;
use crate::formats::{Slice, partition_column};
use crate::input::REQUESTS_AT_ONCE;
use crate::keys::{Keys, path_below};
use crate::reading::guarded;
use crate::widening::Widening;
use crate::{Error, Result};

/// Row groups are joined until they have so many bytes.
const JOINED_BYTES: u64 = 32 << 20;

/// A row group that has more is cut into equal numbers of rows, with at most half of this in each.
const HUGE_BYTES: u64 = 256 << 20;

/// What each row counts as, beside its values.
const ROW_BYTES: u64 = 8;

/// A footer that claims more in one row group is taken to be damaged.
const MOST_GROUP_BYTES: u64 = 1 << 40;

/// What one footer tells. Its pieces' sizes are those of its own columns.
struct Footer {
    schema: Schema,
    about: Option<Arc<About>>,
    pieces: Vec<Piece>,
}

pub(super) fn count(
    parts: &mut [FileGroup],
    root: &Root,
    counting: &Counting<'_>,
) -> Result<Found> {
    let all_bytes = parts.iter().map(FileGroup::bytes).fold(0, u64::saturating_add);
    // Files that were written together have footers of about one size.
    let latest_tail = AtomicU64::new(0);
    let footers =
        side_by_side(parts.iter().collect(), REQUESTS_AT_ONCE, counting.cancel, |part, cancel| {
            let file = root.open(part, Arc::new(())).remove(0);
            let read = guarded(
                || file.place(),
                || {
                    let guess = Some(latest_tail.load(Relaxed))
                        .filter(|&bytes| bytes > 0)
                        .map(|bytes| bytes + bytes / 8);
                    let opened = RangedFile::open(&file, guess, counting.memo, cancel)?;
                    latest_tail.store(opened.tail_bytes, Relaxed);
                    let (mut columns, about) = opened.columns()?;
                    for (key, value) in &file.partition {
                        if columns.iter().all(|column| column.name() != key) {
                            columns.push(partition_column(key, value));
                        }
                    }
                    let at_file = |cause: &dyn std::fmt::Display| {
                        Error::Input(format!("{}: {cause}", file.place()))
                    };
                    let schema = Schema::from_columns(columns).map_err(|cause| at_file(&cause))?;
                    let pieces = pieces_of(opened.groups(), schema.columns());
                    let pieces = pieces.ok_or_else(|| {
                        at_file(&"it is damaged, or a row group has over 1 TiB, the limit")
                    })?;
                    Ok(Footer { schema, about, pieces })
                },
            );
            (counting.progress)(part.bytes(), all_bytes);
            root.unless_changed(part, read, cancel)
        })?;
    let found = joined(&footers, parts, root)?;
    for (part, Footer { schema, pieces, .. }) in parts.iter_mut().zip(footers) {
        let own_numbers =
            Vec::from_iter(found.columns.iter().map(|column| schema.position(&column.name)));
        part.pieces = pieces;
        for piece in &mut part.pieces {
            let bytes_of =
                |own: &Option<usize>| own.map(|own| piece.column_bytes[own]).unwrap_or_default();
            piece.column_bytes = own_numbers.iter().map(bytes_of).collect();
        }
    }
    Ok(found)
}

/// The columns that hold all files' values. A file without rows has no say.
fn joined(footers: &[Footer], parts: &[FileGroup], root: &Root) -> Result<Found> {
    let mut about = About::default();
    let mut seen = HashSet::new();
    let mut schemas = Vec::new();
    for (footer, part) in footers.iter().zip(parts).filter(|(footer, _)| !footer.pieces.is_empty())
    {
        if let Some(own) = &footer.about {
            let place = || root.location.join(&part.files[0].path);
            about.join(own).map_err(|cause| Error::Input(format!("{}: {cause}", place())))?;
        }
        schemas.extend(Some(&footer.schema).filter(|&schema| seen.insert(schema)));
    }
    let widening = Widening::between(&schemas);
    if !widening.is_empty() {
        log::warn!("the files' columns differ, so they were widened, as by {}", widening.flags());
    }
    let first = schemas.first().map_or(&[][..], |schema| schema.columns());
    let (columns, keys) = widening.apply(first, &Keys::default())?;
    Ok(Found { columns: ListedColumn::all_of(&columns, &keys), about })
}

/// The bytes of a column chunk's values, once they are spelled out.
fn value_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    let width = match chunk.column_type() {
        Type::BOOLEAN => 1,
        Type::INT32 | Type::FLOAT | Type::BYTE_ARRAY => 4,
        Type::INT64 | Type::DOUBLE => 8,
        Type::INT96 => 12,
        Type::FIXED_LEN_BYTE_ARRAY => chunk.column_descr().type_length().into(),
    };
    let spelled = chunk
        .num_values()
        .saturating_mul(width)
        .saturating_add(chunk.unencoded_byte_array_data_bytes().unwrap_or(0));
    spelled.max(chunk.uncompressed_size()).max(0) as u64
}

/// `None` if the footer's numbers can't be.
fn pieces_of(groups: &[RowGroupMetaData], columns: &[Column]) -> Option<Vec<Piece>> {
    let sizes = groups.iter().map(|group| {
        let rows = u64::try_from(group.num_rows()).ok()?;
        let bytes = group
            .columns()
            .iter()
            .map(value_bytes)
            .fold(rows.saturating_mul(ROW_BYTES), u64::saturating_add);
        (bytes <= MOST_GROUP_BYTES).then_some((rows, bytes))
    });
    let sizes = sizes.collect::<Option<Vec<_>>>()?;
    let column_of = |chunk: &ColumnChunkMetaData| {
        let path = chunk.column_path().string();
        columns
            .iter()
            .position(|column| column.name() == path || path_below(column.name(), &path).is_some())
    };
    let leaves =
        Vec::from_iter(groups.first().iter().flat_map(|group| group.columns()).map(column_of));
    let pieces = cut(&sizes).into_iter().map(|(numbers, rows)| {
        let all_rows: u64 = sizes[numbers.clone()].iter().map(|(rows, _)| rows).sum();
        let samples = rows.as_ref().map_or(all_rows, |rows| rows.len() as u64);
        let share = |bytes: u64| (bytes as f64 * samples as f64 / all_rows as f64) as u64;
        let mut column_bytes = vec![ColumnBytes::default(); columns.len()];
        for (chunk, column) in
            groups[numbers.clone()].iter().flat_map(|group| group.columns().iter().zip(&leaves))
        {
            if let Some(ColumnBytes(values, stored)) =
                column.map(|column| &mut column_bytes[column])
            {
                *values += share(value_bytes(chunk));
                *stored = stored.saturating_add(share(chunk.compressed_size().max(0) as u64));
            }
        }
        Piece {
            samples: samples as u32,
            slice: Slice::RowGroups { groups: numbers, rows },
            stored_bytes: 0,
            column_bytes,
        }
    });
    Some(pieces.collect())
}

/// From each row group's rows and bytes, each piece's groups, and its rows if its group is cut.
fn cut(sizes: &[(u64, u64)]) -> Vec<(Range<usize>, Option<Range<usize>>)> {
    let mut pieces: Vec<(Range<usize>, _)> = Vec::new();
    let mut joined_bytes = JOINED_BYTES;
    for (group, &(rows, bytes)) in sizes.iter().enumerate().filter(|(_, (rows, _))| *rows > 0) {
        if bytes > HUGE_BYTES {
            let count = bytes.div_ceil(HUGE_BYTES / 2).min(rows);
            let row_of = |piece: u64| (rows * piece / count) as usize;
            pieces.extend(
                (0..count).map(|piece| (group..group + 1, Some(row_of(piece)..row_of(piece + 1)))),
            );
            joined_bytes = JOINED_BYTES;
        } else if let Some((groups, _)) = pieces.last_mut().filter(|_| joined_bytes < JOINED_BYTES)
        {
            groups.end = group + 1;
            joined_bytes += bytes;
        } else {
            pieces.push((group..group + 1, None));
            joined_bytes = bytes;
        }
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiny_row_groups_are_joined_and_huge_ones_cut() {
        const MIB: u64 = 1 << 20;
        let sizes = [
            (5, 20 * MIB),
            (0, 0),
            (5, 12 * MIB),
            (5, MIB),
            (10, 257 * MIB),
            (5, 256 * MIB),
            (1, 900 * MIB),
        ];
        let expected = [
            (0..3, None),
            (3..4, None),
            (4..5, Some(0..3)),
            (4..5, Some(3..6)),
            (4..5, Some(6..10)),
            (5..6, None),
            (6..7, Some(0..1)),
        ];
        assert_eq!(cut(&sizes), expected);
    }
}
