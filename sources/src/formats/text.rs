//! Cutting a text file into chunks of whole records, in any syntax.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::by_offset::ByOffset;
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

    /// Whether from now on, for any text that has a newline, `split` is just [`split_lines`] and then
    /// `note_lines`.
    fn splits_at_newlines(&self) -> bool {
        false
    }

    /// Takes note of what some lines say about themselves and later ones.
    fn note_lines(&mut self, _text: &[u8], _records: &[Range<usize>]) {}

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

/// What the text before a chunk has told.
#[derive(Clone)]
struct Context<S> {
    syntax: S,
    file: Arc<str>,
    line: u64,
    record: u64,
    /// Where the chunk starts in the stored file, unless that is compressed.
    offset: Option<u64>,
    buffers: Buffers,
}

struct Chunk<S> {
    context: Context<S>,
    buffer: Vec<u8>,
    records: Vec<Range<usize>>,
}

/// Chunks' memory, which is used again.
#[derive(Clone)]
pub struct Buffers(Sender<Vec<u8>>, Receiver<Vec<u8>>);

impl Buffers {
    pub fn take(&self, len: usize) -> Vec<u8> {
        let mut buffer = self.1.try_recv().unwrap_or_default();
        buffer.resize(len, 0);
        buffer
    }
}

/// A buffer whose first `len` bytes are text. The first `done` of those hold whole records.
pub struct Split {
    buffer: Vec<u8>,
    len: usize,
    done: usize,
    records: Vec<Range<usize>>,
    /// In the bytes that are done.
    lines: u64,
}

impl Split {
    fn new(buffer: Vec<u8>, len: usize, done: usize, records: Vec<Range<usize>>) -> Self {
        Self { lines: count_lines(&buffer[..done]), buffer, len, done, records }
    }

    /// Splits a full buffer, for [`Cutter::take_lines`]. `None` if it has no newline.
    pub fn at_newlines(buffer: Vec<u8>) -> Option<Self> {
        let mut records = Vec::new();
        let done = split_lines(&buffer, b'\n', false, &mut records);
        let len = buffer.len();
        (done > 0).then(|| Self::new(buffer, len, done, records))
    }
}

/// Cuts one file. Each chunk ends with the last whole record in the next [`CHUNK_BYTES`].
pub struct Cutter<S> {
    context: Context<S>,
    /// What has been read beyond the latest chunk's records.
    carried: Vec<u8>,
    pub has_ended: bool,
}

impl<S: Syntax> Cutter<S> {
    /// Where the carried text is in the stored file, if it isn't compressed.
    pub fn carried(&self) -> Range<u64> {
        let start = self.context.offset.unwrap_or_default();
        start..start + self.carried.len() as u64
    }

    pub fn buffers(&self) -> Buffers {
        self.context.buffers.clone()
    }

    /// Reads the next chunk.
    pub fn cut(&mut self, body: &mut dyn Read) -> Result<Box<dyn Records>> {
        self.split(body).map(|split| self.advance(split))
    }

    /// Like [`Self::cut`] where the syntax [splits at newlines](Syntax::splits_at_newlines), given the
    /// carried text and the next [`CHUNK_BYTES`].
    pub fn take_lines(&mut self, split: Split) -> Box<dyn Records> {
        self.context.syntax.note_lines(&split.buffer, &split.records);
        self.advance(split)
    }

    fn split(&mut self, body: &mut dyn Read) -> Result<Split> {
        let Context { syntax, file, line, buffers, .. } = &mut self.context;
        let mut len = self.carried.len();
        let mut buffer = buffers.take(len + CHUNK_BYTES);
        buffer[..len].copy_from_slice(&self.carried);
        let at_line = |text: &[u8]| format!("{file}, line {}", *line + count_lines(text));
        let mut records = Vec::new();
        loop {
            fill(body, &mut buffer, &mut len)
                .map_err(|cause| unreadable(&at_line(&buffer[..len]), cause))?;
            self.has_ended = len < buffer.len();
            match syntax.split(&buffer[..len], self.has_ended, &mut records) {
                Err((at, cause)) => {
                    return Err(Error::Input(format!("{}: {cause}", at_line(&buffer[..at]))));
                }
                Ok(0) if len > MAX_RECORD_BYTES => {
                    return Err(too_large(at_line(&[]), syntax.hint()));
                }
                // Doubling keeps the search for a long record's end linear.
                Ok(0) if !self.has_ended => buffer.resize((2 * len).min(MAX_RECORD_BYTES + 2), 0),
                Ok(done) => return Ok(Split::new(buffer, len, done, records)),
            }
        }
    }

    fn advance(&mut self, Split { buffer, len, done, records, lines }: Split) -> Box<dyn Records> {
        self.carried.clear();
        self.carried.extend_from_slice(&buffer[done..len]);
        let context = self.context.clone();
        self.context.line += lines;
        self.context.record += records.len() as u64;
        self.context.offset = context.offset.map(|offset| offset + done as u64);
        Box::new(Chunk { context, buffer, records })
    }
}

pub fn read(
    reader: &mut Reader<'_>,
    place: &str,
    mut body: Body<'_>,
    syntax: impl Syntax,
    line: u64,
    by_offset: Option<ByOffset>,
) -> Result<()> {
    let fresh = syntax.clone();
    let (spares, recycled) = crossbeam_channel::bounded(16);
    let offset = (!body.is_decompressed).then_some(0);
    let buffers = Buffers(spares, recycled);
    let context = Context { syntax, file: place.into(), line, record: 1, offset, buffers };
    let mut cutter = Cutter { context, carried: Vec::new(), has_ended: false };
    while !cutter.has_ended {
        let Context { syntax, record, .. } = &cutter.context;
        if *record > 1
            && syntax.splits_at_newlines()
            && let Some(file) = by_offset
        {
            return file.read_rest(reader, cutter);
        }
        let split = cutter.split(&mut body)?;
        if let ([only], 1, true) = (&split.records[..], cutter.context.record, cutter.has_ended)
            && let Some(text) = (cutter.context.syntax)
                .unfold(&split.buffer[only.clone()])
                .map_err(|cause| Error::Input(format!("{place}: {cause}")))?
        {
            let body = Body::new(&text[..], true).map_err(|cause| unreadable(place, cause))?;
            return read(reader, &format!("{place} (its records)"), body, fresh, 1, None);
        }
        (reader.emit)(cutter.advance(split))?;
    }
    Ok(())
}

/// Reads until the buffer is full, or the file ends.
fn fill(body: &mut dyn Read, buffer: &mut [u8], len: &mut usize) -> io::Result<()> {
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
        let line =
            ("line", self.context.line + count_lines(&self.buffer[..self.records[at].start]));
        let record = self
            .context
            .syntax
            .shares_lines()
            .then_some(("record", self.context.record + at as u64));
        Place::new(self.context.file.clone(), [line].into_iter().chain(record).collect())
    }

    fn fields(&self, at: usize, scratch: &mut Scratch, visit: Visit<'_>) -> Result<(), BadRecord> {
        self.context.syntax.fields(at, &self.buffer[self.records[at].clone()], scratch, visit)
    }

    fn end(&self, at: usize) -> Option<u64> {
        let offset =
            self.context.offset.filter(|_| self.context.syntax.can_begin_at_any_record())?;
        Some(offset + self.records[at].end as u64)
    }

    fn text(&self, at: usize) -> Option<&[u8]> {
        Some(&self.buffer[self.records[at].clone()])
    }
}

impl<S> Drop for Chunk<S> {
    fn drop(&mut self) {
        if self.buffer.capacity() <= 4 * CHUNK_BYTES {
            let _ = self.context.buffers.0.try_send(std::mem::take(&mut self.buffer));
        }
    }
}
