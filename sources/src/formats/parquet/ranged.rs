//! A Parquet file that is read where it lies: its footer, and then some row groups of some columns.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use mds_format::{About, Column};
use mds_store::Cancel;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::file::reader::ChunkReader;

use super::fetched::{Fetched, fetch};
use super::file::{SharedFile, footer_len};
use super::groups::{Groups, keys_with_nulls, roots_read, rows_in};
use super::pages::Pages;
use crate::field::holding_none;
use crate::formats::arrow::{Notes, Table, not_valid};
use crate::formats::{Memo, Reader};
use crate::input::{InputFile, Whereabouts, seekable};
use crate::{Error, Result};

/// Enough for the footer of a small file.
const TAIL_BYTES: u64 = 8 << 10;

pub struct RangedFile {
    input: InputFile,
    file: Arc<SharedFile>,
    /// Missing for a file on this machine, and for one that had to be fetched whole.
    fetched: Option<Arc<Fetched>>,
    footer: ArrowReaderMetadata,
    /// The bytes from the footer's start on, if those were fetched.
    pub tail_bytes: u64,
}

fn memo_key(file: &InputFile, subject: impl std::fmt::Display) -> String {
    format!("{subject} of {} {:?}", file.place(), file.stat)
}

/// The file's end, from its footer's start on.
fn fetch_tail(file: &InputFile, size: u64, guess: u64, cancel: &Cancel) -> Result<Bytes> {
    let start = size.saturating_sub(guess);
    let tail = fetch(file, start..size, cancel)?;
    // Of any other file, the library says what is wrong.
    Ok(match footer_len(&tail).and_then(|len| size.checked_sub(len + 8)) {
        Some(wanted) if wanted < start => {
            [fetch(file, wanted..start, cancel)?, tail].concat().into()
        }
        Some(wanted) => tail.slice((wanted - start) as usize..),
        None => tail,
    })
}

impl RangedFile {
    /// With a good guess of the tail's bytes, the footer takes one request.
    pub fn open(
        input: &InputFile,
        tail_bytes: Option<u64>,
        memo: &dyn Memo,
        cancel: &Cancel,
    ) -> Result<Self> {
        let has_ranges =
            matches!(&input.whereabouts, Whereabouts::Stored(store, _) if store.has_ranges());
        let mut fetched = None;
        let mut tail_len = 0;
        let file = match input.stat.size.filter(|_| has_ranges) {
            None => SharedFile::new(seekable(input, input.open(&Arc::default(), cancel)?)?),
            Some(len) => {
                let key = memo_key(input, "the footer");
                let tail = match memo.get(&key) {
                    Some(tail) => tail.into(),
                    None => fetch_tail(input, len, tail_bytes.unwrap_or(TAIL_BYTES), cancel)
                        .inspect(|tail| memo.put(&key, tail))?,
                };
                tail_len = tail.len() as u64;
                let bytes =
                    Arc::new(Fetched::new(input.clone(), len - tail_len, tail, cancel.clone()));
                SharedFile { bytes: fetched.insert(bytes).clone(), len }
            }
        };
        let footer = file.footer(&input.place())?;
        Ok(Self { input: input.clone(), file: file.into(), fetched, footer, tail_bytes: tail_len })
    }

    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.footer.metadata().row_groups()
    }

    pub fn rows(&self) -> u64 {
        rows_in(self.groups())
    }

    /// The columns that hold its values, as far as its statistics tell of nulls.
    pub fn columns(&self) -> Result<(Vec<Column>, Option<Arc<About>>)> {
        let schema = super::json::schema_of(&self.footer);
        let notes = Notes::of(&schema, &self.input.place())?;
        let mut columns = Table::columns_of(&schema, &notes)?;
        let with_nulls = keys_with_nulls(self.footer.metadata());
        for column in &mut columns {
            if with_nulls.iter().any(|key| key == column.name()) {
                *column = Column::new(column.name(), holding_none(column))?;
            }
        }
        Ok((columns, notes.hints.about))
    }

    /// Reads some row groups, or some rows of one.
    pub fn read(
        self,
        reader: &mut Reader<'_>,
        groups: Range<usize>,
        rows: Option<Range<usize>>,
        memo: &dyn Memo,
    ) -> Result<()> {
        let place = self.input.place();
        let fits = |read: &&[RowGroupMetaData]| {
            rows.as_ref().is_none_or(|rows| {
                read.len() == 1 && !rows.is_empty() && rows.end as u64 <= rows_in(read)
            })
        };
        let Some(read) = self.groups().get(groups.clone()).filter(fits) else {
            return Err(Error::Input(format!(
                "{place} has other row groups than its index says: run `mds index` again"
            )));
        };
        let roots = roots_read(&self.footer, &reader.input.keys);
        let schema = self.footer.parquet_schema();
        let leaves = (0..schema.num_columns())
            .filter(|&leaf| roots.contains(&schema.get_column_root_idx(leaf)));
        let leaves = Vec::from_iter(leaves);
        let chunks = Vec::from_iter(
            read.iter().flat_map(|group| leaves.iter().map(|&leaf| group.column(leaf))),
        );

        let headers_key = memo_key(&self.input, format_args!("the headers of {groups:?}"));
        match (&self.fetched, &rows) {
            (Some(fetched), Some(rows)) => {
                // An eighth of the rows' share at a time, so that little is fetched beyond them.
                let steps = 8 * (rows_in(read) / rows.len() as u64).max(1);
                let ranges = chunks.iter().map(|chunk| bytes_of(chunk));
                let streamed = ranges
                    .map(|range| (range.clone(), ((range.end - range.start) / steps).max(1 << 16)));
                fetched.stream(streamed.collect(), &memo.get(&headers_key).unwrap_or_default());
            }
            (Some(fetched), None) => {
                fetched.load(chunks.iter().map(|chunk| bytes_of(chunk)).collect())?
            }
            (None, _) => {}
        }
        let mut emit = || {
            let mut locations = HashMap::new();
            for (&leaf, chunk) in leaves.iter().zip(&chunks).filter(|_| rows.is_some()) {
                let Some(range) = chunk.offset_index_range() else { continue };
                let index = self
                    .file
                    .get_bytes(range.start, (range.end - range.start) as usize)
                    .and_then(|bytes| decode_offset_index(&bytes));
                let index = index.map_err(|cause| not_valid(&place, "Parquet", cause.into()))?;
                locations.insert(leaf, index.page_locations().clone());
            }
            let pages = Pages {
                file: self.file.clone(),
                metadata: self.footer.metadata().clone(),
                groups: groups.clone(),
                locations: locations.into(),
                // Other shards are being made meanwhile.
                threads: 0,
            };
            Groups {
                place: &place,
                footer: &self.footer,
                roots: roots.clone(),
                pages,
                rows: rows.clone(),
            }
            .emit(reader, |_| ())
        };
        let emitted = emit();
        let Some(fetched) = &self.fetched else { return emitted };
        emitted.map_err(|error| fetched.take_failure().unwrap_or(error))?;
        if rows.is_some() {
            let headers = fetched.headers();
            // Another piece of this group may have come further meanwhile.
            if memo.get(&headers_key).is_none_or(|theirs| theirs.len() < headers.len()) {
                memo.put(&headers_key, &headers);
            }
        }
        Ok(())
    }
}

fn bytes_of(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let (start, len) = chunk.byte_range();
    start..start + len
}
