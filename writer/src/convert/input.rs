//! Reading input files as chunks of whole lines, whatever their compression or byte order mark.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use mds_format::Codec;

use super::utf16::Utf16Reader;
use crate::{Error, Result};

/// The longest line that is read.
pub const MAX_RECORD_BYTES: usize = 256 << 20;

/// Small enough to stay in a core's cache from reading to parsing.
const CHUNK_BYTES: usize = 1 << 19;

/// Whole lines from one file.
#[derive(Default)]
pub(super) struct Chunk {
    pub path: Arc<PathBuf>,
    /// Bytes read from all files, up to the end of this chunk.
    pub bytes_read: u64,
    first_line: u64,
    buffer: Vec<u8>,
    len: usize,
}

impl Chunk {
    /// The lines that aren't blank, each with its number.
    pub fn records(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let text = &self.buffer[..self.len];
        let mut start = 0;
        let lines = memchr::memchr_iter(b'\n', text).chain([text.len()]).map(move |end| {
            let line = &text[std::mem::replace(&mut start, end + 1)..end];
            // Files that were joined with `cat` have a byte order mark in the middle.
            line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_end()
        });
        (self.first_line..).zip(lines).filter(|(_, line)| !line.is_empty())
    }
}

/// The input files, read one after another.
pub(super) struct Inputs {
    waiting: VecDeque<PathBuf>,
    current: Option<OpenFile>,
    bytes_read: Arc<AtomicU64>,
    total_bytes: Option<u64>,
}

impl Inputs {
    /// Looks at every file first, so that a wrong name is found before hours of work.
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut total_bytes = Some(0);
        for path in paths {
            let stat = path.metadata().map_err(|cause| mds_store::Error::at_path(path, cause))?;
            if stat.is_dir() {
                return Err(Error::Input(format!(
                    "{} is a folder: name the files in it",
                    path.display()
                )));
            }
            total_bytes = total_bytes.filter(|_| stat.is_file()).map(|total| total + stat.len());
        }
        let waiting = paths.iter().cloned().collect();
        Ok(Self { waiting, current: None, bytes_read: Arc::default(), total_bytes })
    }

    pub fn total_bytes(&self) -> Option<u64> {
        self.total_bytes
    }

    /// The next chunk, in the memory of `spare`. After an error there are no more.
    pub fn next_chunk(&mut self, mut spare: Chunk) -> Result<Option<Chunk>> {
        let found = self.fill(&mut spare).inspect_err(|_| self.waiting.clear())?;
        spare.bytes_read = self.bytes_read.load(Ordering::Relaxed);
        Ok(found.then_some(spare))
    }

    fn fill(&mut self, chunk: &mut Chunk) -> Result<bool> {
        let mut file = match self.current.take() {
            Some(file) => file,
            None => match self.waiting.pop_front() {
                Some(path) => OpenFile::new(path, self.bytes_read.clone())?,
                None => return Ok(false),
            },
        };
        if file.fill(chunk)? {
            self.current = Some(file);
        }
        Ok(true)
    }
}

struct OpenFile {
    path: Arc<PathBuf>,
    text: Box<dyn Read + Send>,
    /// The start of a line that the last chunk didn't finish.
    carried: Vec<u8>,
    next_line: u64,
}

impl OpenFile {
    fn new(path: PathBuf, bytes_read: Arc<AtomicU64>) -> Result<Self> {
        let file = File::open(&path).map_err(|cause| mds_store::Error::at_path(&path, cause))?;
        let text = as_text(Box::new(Counted(file, bytes_read)))
            .map_err(|cause| unreadable(&path, 1, cause))?;
        Ok(Self { path: path.into(), text, carried: Vec::new(), next_line: 1 })
    }

    /// Reads whole lines into `chunk`, and tells whether the file goes on.
    fn fill(&mut self, chunk: &mut Chunk) -> Result<bool> {
        let buffer = &mut chunk.buffer;
        let mut len = self.carried.len();
        buffer.resize(len + CHUNK_BYTES, 0);
        buffer.shrink_to(2 * (len + CHUNK_BYTES));
        buffer[..len].copy_from_slice(&self.carried);
        let (end, goes_on) = loop {
            let searched = len;
            while len < buffer.len() {
                match self.text.read(&mut buffer[len..]) {
                    Ok(0) => break,
                    Ok(count) => len += count,
                    Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                    Err(cause) => {
                        let line = self.next_line + count_lines(&buffer[..len]);
                        return Err(unreadable(&self.path, line, cause));
                    }
                }
            }
            if len < buffer.len() {
                break (len, false);
            }
            if let Some(at) = memchr::memrchr(b'\n', &buffer[searched..]) {
                break (searched + at + 1, true);
            }
            if len > MAX_RECORD_BYTES {
                let cause =
                    io::Error::other("the line is longer than 256 MiB, the limit for a record");
                return Err(unreadable(&self.path, self.next_line, cause));
            }
            buffer.resize(len + CHUNK_BYTES, 0);
        };
        self.carried.clear();
        self.carried.extend_from_slice(&buffer[end..len]);
        (chunk.path, chunk.first_line, chunk.len) = (self.path.clone(), self.next_line, end);
        self.next_line += count_lines(&chunk.buffer[..end]);
        Ok(goes_on)
    }
}

fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

fn unreadable(path: &Path, line: u64, cause: io::Error) -> Error {
    let hint =
        if cause.kind() == io::ErrorKind::UnexpectedEof { " (the file is cut short)" } else { "" };
    Error::Input(format!("{}, line {line}: {cause}{hint}", path.display()))
}

/// Undoes compression and UTF-16. Both are told by the first bytes, since names often lie.
fn as_text(file: Box<dyn Read + Send>) -> io::Result<Box<dyn Read + Send>> {
    let (start, file) = peek(file)?;
    let unzip =
        |codec: Codec, file| peek(codec.decoder(BufReader::with_capacity(1 << 17, file), 0)?);
    let (start, file) = match start[..] {
        [0x1f, 0x8b, ..] => unzip(Codec::Gzip, file)?,
        // `pzstd` begins with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => unzip(Codec::Zstd, file)?,
        [b'B', b'Z', b'h', b'1'..=b'9'] => unzip(Codec::Bzip2, file)?,
        _ => (start, file),
    };
    let not_json = |kind| Err(io::Error::other(format!("this is {kind}, not JSON Lines")));
    match start[..] {
        [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => not_json("UTF-32 text"),
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => {
            Ok(Box::new(Utf16Reader::new(file, u16::from_le_bytes)))
        }
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => {
            Ok(Box::new(Utf16Reader::new(file, u16::from_be_bytes)))
        }
        [b'P', b'A', b'R', b'1'] => not_json("a Parquet file"),
        [b'P', b'K', 3, 4] => not_json("a ZIP archive"),
        [0xfd, b'7', b'z', b'X'] => not_json("an xz file"),
        _ => Ok(file),
    }
}

fn peek(mut file: Box<dyn Read + Send>) -> io::Result<(Vec<u8>, Box<dyn Read + Send>)> {
    let mut start = Vec::new();
    file.by_ref().take(4).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(io::Cursor::new(start).chain(file))))
}

struct Counted(File, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}
