//! One input file, wherever it is, and its bytes whatever their compression or byte order mark.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_rw::{DecodingReader, MalformedError};
use mds_format::Codec;
use mds_store::{Cancel, Stat, Store};

use super::running_hash::RunningHash;
use crate::input_format::InputFormat;
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub enum Whereabouts {
    Local(PathBuf),
    Stored(Store, String),
    Stdin,
    /// In an archive, whose reader hands its bytes over. This is its place.
    Member(String),
}

#[derive(Debug, Clone)]
pub struct InputFile {
    pub whereabouts: Whereabouts,
    /// Its path below the folder that it was found in, or else as it was given.
    pub name: String,
    /// What a sample has as its `path`, if not the name.
    pub path: Option<String>,
    pub stat: Stat,
    /// Files that are read with it: an index, a caption, or the media that a table describes.
    pub companions: Vec<InputFile>,
    /// What folders such as `year=2020` say of all its records.
    pub partition: Vec<(String, String)>,
    /// For media, the name of its class, and once all are known its label.
    pub class: Option<(String, i64)>,
    /// For an archive, that all of it is of a wanted split, though its name isn't that split's.
    pub is_of_split: bool,
    /// Gets the bytes that [`Self::open`] gives.
    pub hash: Option<RunningHash>,
}

impl InputFile {
    pub fn new(whereabouts: Whereabouts, name: String, stat: Stat) -> Self {
        Self {
            whereabouts,
            name,
            path: None,
            stat,
            companions: Vec::new(),
            partition: Vec::new(),
            class: None,
            is_of_split: false,
            hash: None,
        }
    }

    /// The format that its name and its companions suggest.
    pub fn format(&self) -> Option<InputFormat> {
        match InputFormat::of_name(&self.name) {
            Some(InputFormat::Bin) if !self.companions.is_empty() => Some(InputFormat::Megatron),
            named => named,
        }
    }

    pub fn is_media(&self) -> bool {
        self.format().is_some_and(InputFormat::is_media)
    }

    /// For a table that describes media, their format.
    pub fn described_format(&self) -> Option<InputFormat> {
        self.companions.first()?.format().filter(|format| format.is_media())
    }

    /// Tells its folder from those of other inputs, as its name may not.
    pub fn folder_place(&self) -> String {
        self.place().trim_end_matches(|c| c != '/').into()
    }

    /// Its name without any folder.
    pub fn base_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// The folders in its name, with the last slash.
    pub fn folder(&self) -> &str {
        &self.name[..self.name.len() - self.base_name().len()]
    }

    /// The file that has the same name, but for its last extension. `None` if there is no such.
    pub fn with_extension(&self, extension: &str, cancel: &Cancel) -> Result<Option<Self>> {
        self.sibling(
            &Path::new(self.base_name()).with_extension(extension).to_string_lossy(),
            cancel,
        )
    }

    /// The file of this name in the same folder, if there is one.
    pub fn sibling(&self, base_name: &str, cancel: &Cancel) -> Result<Option<Self>> {
        let name = format!("{}{base_name}", self.folder());
        let found = match &self.whereabouts {
            Whereabouts::Local(path) => {
                let path = path.with_file_name(base_name);
                let found =
                    path.metadata().map_err(|cause| mds_store::Error::at_path(&path, cause));
                found.map(|found| Self::local(path, name, &found))
            }
            Whereabouts::Stored(store, own) => {
                let stored = format!("{}{base_name}", own.trim_end_matches(|c| c != '/'));
                let stat = store.stat(&stored, cancel);
                stat.map(|stat| Self::new(Whereabouts::Stored(store.clone(), stored), name, stat))
            }
            _ => return Ok(None),
        };
        match found {
            Err(error) if error.kind() == mds_store::ErrorKind::NotFound => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    /// The file itself, if it can be read from any place.
    pub fn open_in_place(&self) -> Result<Option<File>> {
        match &self.whereabouts {
            Whereabouts::Local(path) if self.stat.size.is_some() => {
                Ok(Some(File::open(path).map_err(|cause| mds_store::Error::at_path(path, cause))?))
            }
            _ => Ok(None),
        }
    }

    /// Whether it can be read a second time, as a pipe can't.
    pub fn is_repeatable(&self) -> bool {
        self.stat.size.is_some() || matches!(self.whereabouts, Whereabouts::Stored(..))
    }

    pub fn local(path: PathBuf, name: String, found: &Metadata) -> Self {
        let version = Some(format!("{}.{:09}", found.mtime(), found.mtime_nsec()));
        let stat = Stat { size: Some(found.len()), version };
        // A pipe has neither.
        let stat = if found.is_file() { stat } else { Stat::default() };
        Self::new(Whereabouts::Local(path), name, stat)
    }

    /// Where it is, for messages.
    pub fn place(&self) -> String {
        match &self.whereabouts {
            Whereabouts::Local(path) => path.display().to_string(),
            Whereabouts::Stored(store, name) => store.location().join(name).to_string(),
            Whereabouts::Stdin => "standard input".into(),
            Whereabouts::Member(place) => place.clone(),
        }
    }

    /// Some of its bytes as they are stored, as far as it has them.
    pub fn open_range(&self, range: Range<u64>, cancel: &Cancel) -> Result<Box<dyn Read + Send>> {
        let range = range.start..range.end.min(self.stat.size.unwrap_or(u64::MAX));
        let file: Box<dyn Read + Send> = match &self.whereabouts {
            _ if range.is_empty() => Box::new(io::empty()),
            Whereabouts::Local(path) => {
                let failed = |cause| mds_store::Error::at_path(path, cause);
                let mut file = File::open(path).map_err(failed)?;
                file.seek(SeekFrom::Start(range.start)).map_err(failed)?;
                Box::new(file.take(range.end - range.start))
            }
            Whereabouts::Stored(store, name) => {
                store.fetch_range(name, range, Arc::new(()), cancel)?.body
            }
            _ => {
                return Err(Error::Input(format!(
                    "{} can be read only from its start",
                    self.place()
                )));
            }
        };
        Ok(Box::new(Counted { file, count: Arc::default(), hash: None, place: self.place() }))
    }

    /// Its bytes as they are stored. Their number is added to `count` as they are read.
    pub fn open(&self, count: &Arc<AtomicU64>, cancel: &Cancel) -> Result<Body<'static>> {
        let rest: Box<dyn Read + Send> = match &self.whereabouts {
            Whereabouts::Local(path) => {
                Box::new(File::open(path).map_err(|cause| mds_store::Error::at_path(path, cause))?)
            }
            Whereabouts::Stored(store, name) => store.get(name, self.stat.size, cancel)?.body,
            Whereabouts::Stdin => Box::new(io::stdin()),
            Whereabouts::Member(place) => {
                return Err(Error::Input(format!("{place} can't be read alone")));
            }
        };
        Body::new(
            Counted {
                file: rest,
                count: count.clone(),
                hash: self.hash.clone(),
                place: self.place(),
            },
            false,
        )
        .map_err(|cause| unreadable(&self.place(), cause))
    }
}

/// A file that is being read, and whose first bytes are known.
pub struct Body<'a> {
    reader: io::Chain<io::Cursor<Vec<u8>>, Box<dyn Read + 'a>>,
    pub is_decompressed: bool,
}

impl<'a> Body<'a> {
    pub fn new(mut rest: impl Read + 'a, is_decompressed: bool) -> io::Result<Self> {
        let mut start = Vec::with_capacity(512);
        rest.by_ref().take(512).read_to_end(&mut start)?;
        refuse_lfs_pointer(&start)?;
        Ok(Self { reader: io::Cursor::new(start).chain(Box::new(rest)), is_decompressed })
    }

    pub fn start(&self) -> &[u8] {
        self.reader.get_ref().0.get_ref()
    }

    /// Makes [`Self::start`] so long, if the file is. Nothing may have been read yet.
    pub fn look_ahead(&mut self, len: usize) -> io::Result<()> {
        let (start, rest) = self.reader.get_mut();
        let more = len.saturating_sub(start.get_ref().len());
        rest.take(more as u64).read_to_end(start.get_mut()).map(drop)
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
            Some(codec) => Self::new(codec.file_decoder(stored)?, true),
            None => Self::new(lzma_rust2::XzReader::new(stored, true), true),
        }
    }

    /// The text in UTF-8.
    pub fn into_text(self) -> io::Result<Self> {
        let encoding = match self.start() {
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
                return Err(io::Error::other("this is UTF-32 text: save it as UTF-8"));
            }
            [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => UTF_16LE,
            [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => UTF_16BE,
            _ => return Ok(self),
        };
        Self::new(DecodingReader::new(BufReader::new(self), encoding.new_decoder()), true)
    }
}

/// A clone that was made without Git LFS has a few lines of text in place of each large file.
pub fn refuse_lfs_pointer(start: &[u8]) -> io::Result<()> {
    let is_pointer = start.starts_with(b"version https://git-lfs.github.com/spec/v1")
        && start.len() < 512
        && memchr::memmem::find(start, b"\noid sha256:").is_some();
    if is_pointer {
        return Err(io::Error::other(
            "this is a Git LFS pointer, and not the data: run `git lfs pull`",
        ));
    }
    Ok(())
}

/// The file itself, or a temporary copy of one that can be read only from the start.
pub fn seekable(file: &InputFile, mut body: Body<'_>) -> Result<File> {
    if !body.is_decompressed
        && let Some(opened) = file.open_in_place()?
    {
        return Ok(opened);
    }
    let mut copy = tempfile::tempfile().map_err(at_temp)?;
    let mut buffer = vec![0; 1 << 19];
    loop {
        match body.read(&mut buffer).map_err(|cause| unreadable(&file.place(), cause))? {
            0 => return copy.rewind().map(|()| copy).map_err(at_temp),
            count => copy.write_all(&buffer[..count]).map_err(at_temp)?,
        }
    }
}

pub fn at_temp(cause: io::Error) -> Error {
    mds_store::Error::at_path(&std::env::temp_dir(), cause).into()
}

impl Read for Body<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

struct Counted {
    file: Box<dyn Read + Send>,
    count: Arc<AtomicU64>,
    hash: Option<RunningHash>,
    place: String,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer).map_err(|cause| match cause.kind() {
            io::ErrorKind::Interrupted => cause,
            _ => mds_store::Error::from_io(&self.place, cause).into(),
        })?;
        self.count.fetch_add(count as u64, Relaxed);
        self.hash.iter().for_each(|hash| hash.add(&buffer[..count]));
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
