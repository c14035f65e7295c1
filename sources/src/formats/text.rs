//! Cutting a text file into chunks of whole records, in any syntax.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use crossbeam_channel::Sender;

use super::{CHUNK_BYTES, MAX_RECORD_BYTES, Place, Reader, Records, Scratch, Visit, too_large};
use crate::bad_record::BadRecord;
use crate::input::{Body, unreadable};
use crate::{Error, Result};

pub const BOM: &[u8] = "\u{feff}".as_bytes();

/// Where a file is broken beyond one record, and how.
pub type Broken = (usize, String);

pub trait Syntax: Clone + Send + Sync + 'static {
    /// Finds the whole records at the start of `text`, and tells how many bytes are done with.
    fn split(
        &mut self,
        text: &[u8],
        is_last: bool,
        records: &mut Vec<Range<usize>>,
    ) -> Result<usize, Broken>;

    /// Visits the record with this number among those of the latest `split`.
    fn fields(
        &self,
        at: usize,
        record: &[u8],
        scratch: &mut Scratch,
        visit: Visit<'_>,
    ) -> Result<(), BadRecord>;

    /// Whether a line may hold many records.
    fn shares_lines(&self) -> bool {
        false
    }

    /// Whether the latest records could be read without what came before them.
    fn can_begin_at_any_record(&self) -> bool {
        false
    }

    /// The likely cause of a record that has no end.
    fn hint(&self) -> &'static str {
        ""
    }

    /// Where a file's only record is really several, their text.
    fn unfold(&self, _record: &[u8]) -> Result<Option<Vec<u8>>, String> {
        Ok(None)
    }
}

struct Chunk<S> {
    syntax: S,
    file: Arc<str>,
    buffer: Vec<u8>,
    records: Vec<Range<usize>>,
    first_line: u64,
    first_record: u64,
    /// Where the buffer starts in the stored file, unless that is compressed.
    offset: Option<u64>,
    spares: Sender<Vec<u8>>,
}

pub fn read(
    reader: &mut Reader<'_>,
    place: &str,
    mut body: Body<'_>,
    mut syntax: impl Syntax,
    mut line: u64,
) -> Result<()> {
    let fresh = syntax.clone();
    let file = Arc::<str>::from(place);
    let (spares, recycled) = crossbeam_channel::bounded::<Vec<u8>>(16);
    let mut next_offset = (!body.is_decompressed).then_some(0);
    let mut record = 1;
    let mut carried = Vec::new();
    loop {
        let mut buffer = recycled.try_recv().unwrap_or_default();
        let mut len = carried.len();
        buffer.resize(len + CHUNK_BYTES, 0);
        buffer[..len].copy_from_slice(&carried);
        let at_line = |text: &[u8]| format!("{place}, line {}", line + count_lines(text));
        let mut records = Vec::new();
        let (done, is_last) = loop {
            fill(&mut body, &mut buffer, &mut len)
                .map_err(|cause| unreadable(&at_line(&buffer[..len]), cause))?;
            let is_last = len < buffer.len();
            match syntax.split(&buffer[..len], is_last, &mut records) {
                Err((at, cause)) => {
                    return Err(Error::Input(format!("{}: {cause}", at_line(&buffer[..at]))));
                }
                Ok(0) if len > MAX_RECORD_BYTES => {
                    return Err(too_large(at_line(&[]), syntax.hint()));
                }
                // Doubling keeps the search for a long record's end linear.
                Ok(0) if !is_last => buffer.resize((2 * len).min(MAX_RECORD_BYTES + 2), 0),
                Ok(done) => break (done, is_last),
            }
        };
        if let ([only], 1, true) = (&records[..], record, is_last)
            && let Some(text) = syntax
                .unfold(&buffer[only.clone()])
                .map_err(|cause| Error::Input(format!("{place}: {cause}")))?
        {
            let body = Body::new(&text[..], true).map_err(|cause| unreadable(place, cause))?;
            return read(reader, &format!("{place} (its records)"), body, fresh, 1);
        }
        carried.clear();
        carried.extend_from_slice(&buffer[done..len]);
        let offset = next_offset;
        next_offset = offset.map(|offset| offset + done as u64);
        let first_line = line;
        let first_record = record;
        line += count_lines(&buffer[..done]);
        record += records.len() as u64;
        let syntax = syntax.clone();
        let file = file.clone();
        let spares = spares.clone();
        (reader.emit)(Box::new(Chunk {
            syntax,
            file,
            buffer,
            records,
            first_line,
            first_record,
            offset,
            spares,
        }))?;
        if is_last {
            return Ok(());
        }
    }
}

/// Reads until the buffer is full, or the file ends.
fn fill(body: &mut Body<'_>, buffer: &mut [u8], len: &mut usize) -> io::Result<()> {
    while *len < buffer.len() {
        match body.read(&mut buffer[*len..]) {
            Ok(0) => break,
            Ok(count) => *len += count,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}

pub fn count_lines(text: &[u8]) -> u64 {
    let count = |end| memchr::memchr_iter(end, text).count() as u64;
    Some(count(b'\n')).filter(|&lines| lines > 0).unwrap_or_else(|| count(b'\r'))
}

/// Files that were joined with `cat` have byte order marks in the middle.
pub fn skip_blanks(mut text: &[u8]) -> &[u8] {
    while let Some(rest) = text.trim_ascii_start().strip_prefix(BOM) {
        text = rest;
    }
    text.trim_ascii_start()
}

/// Splits at `newline`, and leaves out blank lines.
pub fn split_lines(
    text: &[u8],
    newline: u8,
    is_last: bool,
    records: &mut Vec<Range<usize>>,
) -> usize {
    let mut start = 0;
    for end in memchr::memchr_iter(newline, text).chain(is_last.then_some(text.len())) {
        let line = &text[start..end];
        if !skip_blanks(line).is_empty() {
            let mark = if line.starts_with(BOM) { BOM.len() } else { 0 };
            records.push(start + mark..end - usize::from(line.ends_with(b"\r")));
        }
        start = text.len().min(end + 1);
    }
    start
}

impl<S: Syntax> Records for Chunk<S> {
    fn len(&self) -> usize {
        self.records.len()
    }

    fn bytes(&self) -> usize {
        self.buffer.len()
    }

    fn place(&self, at: usize) -> Place {
        let line = ("line", self.first_line + count_lines(&self.buffer[..self.records[at].start]));
        let record =
            self.syntax.shares_lines().then_some(("record", self.first_record + at as u64));
        Place::new(self.file.clone(), [line].into_iter().chain(record).collect())
    }

    fn fields(&self, at: usize, scratch: &mut Scratch, visit: Visit<'_>) -> Result<(), BadRecord> {
        self.syntax.fields(at, &self.buffer[self.records[at].clone()], scratch, visit)
    }

    fn end(&self, at: usize) -> Option<u64> {
        let offset = self.offset.filter(|_| self.syntax.can_begin_at_any_record())?;
        Some(offset + self.records[at].end as u64)
    }

    fn text(&self, at: usize) -> Option<&[u8]> {
        Some(&self.buffer[self.records[at].clone()])
    }
}

impl<S> Drop for Chunk<S> {
    fn drop(&mut self) {
        if self.buffer.capacity() <= 4 * CHUNK_BYTES {
            let _ = self.spares.try_send(std::mem::take(&mut self.buffer));
        }
    }
}
