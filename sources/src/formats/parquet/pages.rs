//! Decompressing a Parquet file's pages on several threads, however it is cut into row groups.
//!
//! Each thread walks all of a column's page headers, and takes every nth page.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use parquet::arrow::arrow_reader::RowGroups;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::serialized_reader::SerializedPageReader;

use super::file::SharedFile;

/// A column gets threads if it has this many bytes, and either an eighth of the file's, or a place
/// among its largest few.
const HEAVY_BYTES: i64 = 1 << 20;
const HEAVY_COLUMNS: usize = 4;

/// Each holds up to three pages.
const MAX_THREADS: usize = 16;

#[derive(Clone)]
pub struct Pages {
    pub file: Arc<SharedFile>,
    pub metadata: Arc<ParquetMetaData>,
    /// The row groups that are read.
    pub groups: Range<usize>,
    /// Where each column's pages are, if one group is read and that is known.
    pub locations: Arc<HashMap<usize, Vec<PageLocation>>>,
    /// How many may decompress a column.
    pub threads: usize,
}

/// `None` ends a row group.
type Message = Result<Option<(PageMetadata, Page)>>;

impl Pages {
    fn open(&self, group: usize, column: usize) -> Result<SerializedPageReader<SharedFile>> {
        let group = self.metadata.row_group(group);
        SerializedPageReader::new(
            self.file.clone(),
            group.column(column),
            group.num_rows() as usize,
            self.locations.get(&column).cloned(),
        )
    }

    fn threads_for(&self, column: usize) -> usize {
        let bytes_of = |column| {
            let sizes = self.row_groups().map(|group| group.column(column).uncompressed_size());
            sizes.fold(0, i64::saturating_add)
        };
        let own = bytes_of(column);
        if self.threads == 0 || own < HEAVY_BYTES {
            return 0;
        }
        let all =
            self.row_groups().map(|group| group.total_byte_size()).fold(0, i64::saturating_add);
        let columns = 0..self.metadata.file_metadata().schema_descr().num_columns();
        let mut as_large = columns.filter(|&other| bytes_of(other) >= own);
        if own < all / 8 && as_large.nth(HEAVY_COLUMNS).is_some() {
            return 0;
        }
        self.threads.min(MAX_THREADS).div_ceil((all / own).max(1) as usize)
    }

    fn send(
        &self,
        column: usize,
        turn: usize,
        threads: usize,
        sender: &Sender<Message>,
    ) -> Result<()> {
        let send = |message| {
            sender.send(Ok(message)).map_err(|_| ParquetError::General("unwanted".into()))
        };
        for group in self.groups.clone() {
            let mut pages = self.open(group, column)?;
            let mut next = group;
            loop {
                let header = pages.peek_next_page()?;
                let is_ours = next % threads == turn;
                match (&header, is_ours) {
                    (Some(_), true) => send(header.clone().zip(pages.get_next_page()?))?,
                    (Some(_), false) => pages.skip_next_page()?,
                    (None, true) => break send(None)?,
                    (None, false) => break,
                }
                next += 1;
            }
        }
        Ok(())
    }
}

impl RowGroups for Pages {
    fn num_rows(&self) -> usize {
        self.row_groups().map(|group| group.num_rows() as usize).fold(0, usize::saturating_add)
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>> {
        let threads = self.threads_for(column);
        let start = |turn| {
            let pages = self.clone();
            let (sender, receiver) = crossbeam_channel::bounded(2);
            let work = move || {
                pages
                    .send(column, turn, threads, &sender)
                    .map_err(|error| sender.send(Err(error)).ok())
            };
            std::thread::Builder::new().name("mds-pages".into()).spawn(work).map(|_| receiver)
        };
        let receivers = (0..threads).map(start).collect::<io::Result<_>>()?;
        Ok(Box::new(Groups { pages: self.clone(), column, next: self.groups.start, receivers }))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.metadata.row_groups()[self.groups.clone()].iter())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

/// One column's row groups.
struct Groups {
    pages: Pages,
    column: usize,
    next: usize,
    receivers: Arc<[Receiver<Message>]>,
}

impl Iterator for Groups {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        let group = Some(self.next).filter(|&next| next < self.pages.groups.end)?;
        self.next += 1;
        Some(if self.receivers.is_empty() {
            self.pages.open(group, self.column).map(|pages| Box::new(pages) as _)
        } else {
            Ok(Box::new(InTurn { receivers: self.receivers.clone(), turn: group, next: None }))
        })
    }
}

impl PageIterator for Groups {}

/// One row group's pages, from each thread in turn. It is read to its end before the next.
struct InTurn {
    receivers: Arc<[Receiver<Message>]>,
    turn: usize,
    next: Option<Option<(PageMetadata, Page)>>,
}

impl PageReader for InTurn {
    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        if self.next.is_none() {
            let message = self.receivers[self.turn % self.receivers.len()].recv();
            self.next =
                Some(message.map_err(|_| ParquetError::General("a page can't be read".into()))??);
            self.turn += 1;
        }
        Ok(self.next.iter().flatten().next().map(|(header, _)| header.clone()))
    }

    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.peek_next_page()?.and_then(|_| self.next.take()?).map(|(_, page)| page))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for InTurn {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}
