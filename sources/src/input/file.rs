//! One input file, wherever it is, and its bytes whatever their compression or byte order mark.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_rw::{DecodingReader, MalformedError};
use mds_format::Codec;
use mds_store::{Cancel, Stat, Store};

use crate::{Error, Result};

#[derive(Debug, Clone)]
pub enum Whereabouts {
    Local(PathBuf),
    Stored(Store, String),
    Stdin,
}

#[derive(Debug, Clone)]
pub struct InputFile {
    pub whereabouts: Whereabouts,
    /// Its path below the folder that it was found in, or else as it was given.
    pub name: String,
    pub stat: Stat,
}

impl InputFile {
    pub fn local(path: PathBuf, name: String, found: &Metadata) -> Self {
        let version = Some(format!("{}.{:09}", found.mtime(), found.mtime_nsec()));
        let stat = Stat { size: Some(found.len()), version };
        // A pipe has neither.
        let stat = if found.is_file() { stat } else { Stat::default() };
        Self { whereabouts: Whereabouts::Local(path), name, stat }
    }

    /// Where it is, for messages.
    pub fn place(&self) -> String {
        match &self.whereabouts {
            Whereabouts::Local(path) => path.display().to_string(),
            Whereabouts::Stored(store, name) => store.location().join(name).to_string(),
            Whereabouts::Stdin => "standard input".into(),
        }
    }

    /// Its bytes as they are stored. Their number is added to `count` as they are read.
    pub fn open(&self, count: &Arc<AtomicU64>, cancel: &Cancel) -> Result<Body> {
        let rest: Box<dyn Read + Send> = match &self.whereabouts {
            Whereabouts::Local(path) => {
                Box::new(File::open(path).map_err(|cause| mds_store::Error::at_path(path, cause))?)
            }
            Whereabouts::Stored(store, name) => store.get(name, self.stat.size, cancel)?.body,
            Whereabouts::Stdin => Box::new(io::stdin()),
        };
        Body::new(Counted { file: rest, count: count.clone(), place: self.place() }, false)
            .map_err(|cause| unreadable(&self.place(), cause))
    }
}

/// A file that is being read, and whose first bytes are known.
pub struct Body {
    reader: io::Chain<io::Cursor<Vec<u8>>, Box<dyn Read + Send>>,
    pub is_decompressed: bool,
}

impl Body {
    fn new(mut rest: impl Read + Send + 'static, is_decompressed: bool) -> io::Result<Self> {
        let mut start = Vec::with_capacity(512);
        rest.by_ref().take(512).read_to_end(&mut start)?;
        Ok(Self { reader: io::Cursor::new(start).chain(Box::new(rest)), is_decompressed })
    }

    pub fn start(&self) -> &[u8] {
        self.reader.get_ref().0.get_ref()
    }

    /// Compression is told by the first bytes, since names often lie.
    pub fn decompressed(self) -> io::Result<Self> {
        let codec = match self.start() {
            [0x1f, 0x8b, ..] => Some(Codec::Gzip),
            // `pzstd` begins with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Codec::Zstd),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, ..] => Some(Codec::Bzip2),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => None,
            _ => return Ok(self),
        };
        let stored = BufReader::with_capacity(1 << 17, self);
        match codec {
            Some(codec) => Self::new(codec.decoder(stored, 0)?, true),
            None => Self::new(lzma_rust2::XzReader::new(stored, true), true),
        }
    }

    /// The text in UTF-8.
    pub fn into_text(self) -> io::Result<Self> {
        let encoding = match self.start() {
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
                return Err(io::Error::other("this is UTF-32 text: save it as UTF-8"));
            }
            [b'P', b'K', 3, 4, ..] => {
                let cause =
                    "this is a ZIP archive: unpack it, or if it is a spreadsheet, save it as CSV";
                return Err(io::Error::other(cause));
            }
            [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => UTF_16LE,
            [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => UTF_16BE,
            _ => return Ok(self),
        };
        Self::new(DecodingReader::new(BufReader::new(self), encoding.new_decoder()), true)
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

struct Counted {
    file: Box<dyn Read + Send>,
    count: Arc<AtomicU64>,
    place: String,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer).map_err(|cause| match cause.kind() {
            io::ErrorKind::Interrupted => cause,
            _ => mds_store::Error::from_io(&self.place, cause).into(),
        })?;
        self.count.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

/// A failure of the disk or the network stays what it is, since another run may get past it.
pub fn unreadable(place: &str, cause: io::Error) -> Error {
    if MalformedError::wrapped_in(&cause).is_some() {
        return Error::Input(format!("{place}: the UTF-16 text is damaged"));
    }
    let is_short = cause.kind() == io::ErrorKind::UnexpectedEof;
    match cause.downcast::<mds_store::Error>() {
        Ok(own) => own.into(),
        Err(cause) if is_short => Error::Input(format!("{place}: {cause} (the file is cut short)")),
        Err(cause) => Error::Input(format!("{place}: {cause}")),
    }
}
