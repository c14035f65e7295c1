//! Decompressing a Parquet file's pages on several threads, however it is cut into row groups.
//!
//! Each thread walks all of a column's page headers, and takes every nth page.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use parquet::arrow::arrow_reader::RowGroups;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

/// A column gets threads if it has this many bytes, and an eighth of the file's.
const HEAVY_BYTES: i64 = 1 << 20;
const MAX_THREADS: usize = 8;

/// A file with no position of its own, which threads would fight over.
pub struct SharedFile(Arc<File>, u64);

pub struct Cursor(Arc<File>, u64);

impl SharedFile {
    pub fn new(file: File) -> Self {
        let len = file.len();
        Self(file.into(), len)
    }

    /// Whether the columns are encrypted, under a footer that isn't. Such a footer is followed by a
    /// signature of 28 bytes.
    pub fn has_signed_footer(&self) -> bool {
        let tail = self.1.checked_sub(8).and_then(|start| self.get_bytes(start, 8).ok());
        let Some([length @ .., b'P', b'A', b'R', b'1']) =
            tail.and_then(|tail| <[u8; 8]>::try_from(&tail[..]).ok())
        else {
            return false;
        };
        let length = u32::from_le_bytes(length) as usize;
        let footer = (self.1 - 8)
            .checked_sub(length as u64)
            .and_then(|start| self.get_bytes(start, length).ok());
        let is_whole = |bytes: &[u8]| ParquetMetaDataReader::decode_metadata(bytes).is_ok();
        footer.is_some_and(|footer| {
            length > 28 && footer[length - 29] == 0 && is_whole(&footer[..length - 28])
        })
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.1
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(BufReader::with_capacity(4096, Cursor(self.0.clone(), start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        if start.saturating_add(length as u64) > self.1 {
            return Err(ParquetError::EOF(format!(
                "{length} bytes at {start} are past the file's end"
            )));
        }
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, start)?;
        Ok(bytes.into())
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
    }
}

#[derive(Clone)]
pub struct Pages {
    pub file: Arc<SharedFile>,
    pub metadata: Arc<ParquetMetaData>,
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
            None,
        )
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
        for group in 0..self.metadata.num_row_groups() {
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
        let sum = |size: &dyn Fn(&RowGroupMetaData) -> i64| {
            self.row_groups().map(size).fold(0, i64::saturating_add)
        };
        let own = sum(&|group| group.column(column).uncompressed_size());
        let all = sum(&|group| group.total_byte_size());
        let threads =
            if own >= HEAVY_BYTES.max(all / 8) { mds_store::cores().min(MAX_THREADS) } else { 0 };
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
        Ok(Box::new(Groups { pages: self.clone(), column, next: 0, receivers }))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.metadata.row_groups().iter())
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
        let group = Some(self.next).filter(|&next| next < self.pages.metadata.num_row_groups())?;
        self.next += 1;
        Some(match self.receivers.is_empty() {
            true => self.pages.open(group, self.column).map(|pages| Box::new(pages) as _),
            false => {
                Ok(Box::new(InTurn { receivers: self.receivers.clone(), turn: group, next: None }))
            }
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
