//! Reading each format as chunks of records. Cutting is quick, and parsing is left to other threads.

mod archive;
#[cfg(feature = "arrow")]
pub mod arrow;
mod by_offset;
mod csv;
mod extended;
mod json;
mod lines;
mod mds;
pub mod megatron;
mod nested;
#[cfg(feature = "arrow")]
pub mod parquet;
mod rows;
mod slice;
mod text;
mod tokens;
mod whole;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use mds_format::{About, DType};
use mds_store::Cancel;

use self::by_offset::ByOffset;
use self::extended::Media;
#[cfg(feature = "arrow")]
pub use self::extended::partition_column;
pub use self::nested::{value_at, with_nested_keys};
pub use self::slice::{Boundary, Memo, Slice};
use crate::bad_record::BadRecord;
use crate::field::Field;
use crate::input::{
    Body, InputFile, InputFormat, MAX_RECORD_BYTES, Unit, Whereabouts, own, too_large, unreadable,
};
use crate::input_format::is_named_compressed;
use crate::keys::Keys;
use crate::load::Root;
use crate::options::ReadOptions;
use crate::{Error, Result};

/// Small enough to stay in the processor's cache from reading to parsing.
pub const CHUNK_BYTES: usize = 1 << 19;

/// Takes a record's key and value.
pub type Visit<'a> = &'a mut dyn FnMut(&str, Field<'_, '_>) -> Result<(), BadRecord>;

/// Memory that is reused from record to record.
#[derive(Default, Clone)]
pub struct Scratch {
    key: String,
    bytes: Vec<u8>,
}

/// Consecutive records of one [`Unit`]. Where they are cut depends on the input alone.
pub trait Records: Send + Sync {
    fn len(&self) -> usize;

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// About how much memory they take.
    fn bytes(&self) -> usize;

    fn place(&self, at: usize) -> Place;

    fn fields(&self, at: usize, scratch: &mut Scratch, visit: Visit<'_>) -> Result<(), BadRecord>;

    /// A record as it stands in a text file.
    fn text(&self, _at: usize) -> Option<&[u8]> {
        None
    }

    /// Where a record ends in its stored file, if reading can begin there.
    fn end(&self, _at: usize) -> Option<u64> {
        None
    }

    /// What their file says of them, beyond their values.
    fn hints(&self) -> Option<&Hints> {
        None
    }

    /// Where the files that they name are, if any are loaded.
    fn root(&self) -> Option<&Root> {
        None
    }
}

#[derive(Debug, Clone, Default)]
pub struct Hints {
    /// Keys that are known to be null somewhere, here or later on.
    pub with_nulls: Vec<String>,
    /// Keys whose values came apart, as `image` does into `image.bytes` and `image.path`.
    pub flattened: Vec<String>,
    /// Keys whose values are lists of images, though they come as JSON.
    pub image_lists: Vec<String>,
    /// The paths of floats below 64 bits, which look like any others once they are in JSON.
    pub narrow_floats: Vec<(String, DType)>,
    /// By key.
    pub about: Option<Arc<About>>,
}

/// Where a record is.
#[derive(Clone)]
pub struct Place {
    pub(crate) file: Arc<str>,
    /// Such as its line, counted from 1.
    pub(crate) numbers: Vec<(&'static str, u64)>,
    /// The name by which a media file was given, where the sample's `path` is another.
    pub(crate) given_name: Option<Arc<str>>,
}

impl Place {
    fn new(file: Arc<str>, numbers: Vec<(&'static str, u64)>) -> Self {
        Self { file, numbers, given_name: None }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.numbers.iter().try_for_each(|(unit, number)| write!(f, ", {unit} {number}"))
    }
}

/// All that is read, and how.
pub struct Input {
    pub units: Arc<[Unit]>,
    /// Whether the corpus has just one file, even where `units` are only some of it.
    pub is_one_file: bool,
    pub options: ReadOptions,
    pub keys: Keys,
    /// Whether documents are joined and cut anew, so that it doesn't matter where records end.
    pub is_packed: bool,
    /// How many threads take the chunks, if any do. They then read some of the input themselves.
    pub workers: Option<usize>,
    /// Ends the threads, which nobody waits for: one may be stuck on a pipe.
    pub cancel: Cancel,
}

/// Takes a chunk. It fails once nobody wants more.
type Emit<'a> = &'a mut dyn FnMut(Box<dyn Records>) -> Result<()>;

/// A chunk that is cut, and that whoever takes it is to read. That may wait until the unit's previous
/// chunk has been read, so none may be held back, or left out.
pub struct Deferred {
    /// The unit's stored bytes up to the chunk's end.
    pub bytes_read: u64,
    pub read: Box<dyn FnOnce() -> Result<Box<dyn Records>> + Send>,
}

impl Deferred {
    /// One that has been read already.
    pub fn of(records: Box<dyn Records>, bytes_read: u64) -> Self {
        Self { bytes_read, read: Box::new(|| Ok(records)) }
    }
}

/// Takes a chunk, in place of [`Emit`]. `None` has it pass on any that it is gathering.
type Defer<'a> = &'a mut dyn FnMut(Option<Deferred>) -> Result<()>;

/// What the reader of one unit works with.
pub struct Reader<'a> {
    input: &'a Input,
    options: &'a ReadOptions,
    cancel: &'a Cancel,
    bytes_read: &'a Arc<AtomicU64>,
    emit: Emit<'a>,
    defer: Option<Defer<'a>>,
    /// The archives around the file that is being read.
    depth: usize,
}

impl<'a> Reader<'a> {
    pub fn new(input: &'a Input, bytes_read: &'a Arc<AtomicU64>, emit: Emit<'a>) -> Self {
        Self {
            input,
            options: &input.options,
            cancel: &input.cancel,
            bytes_read,
            emit,
            defer: None,
            depth: 0,
        }
    }

    /// Lets it hand over chunks that it hasn't read.
    pub fn deferring(self, defer: Option<Defer<'a>>) -> Self {
        Self { defer, ..self }
    }

    pub fn read(&mut self, unit: &Unit) -> Result<()> {
        match unit {
            Unit::File(file, format) => {
                let body = file.open(self.bytes_read, self.cancel)?;
                extended::read(self, file, Media::All, |reader| {
                    reader.read_body(file, body, *format)
                })
            }
            Unit::Whole(files, format) => whole::read(self, files, *format),
            Unit::Shard(store, entry) => mds::read(self, store, entry),
        }
    }

    /// Reads a table of media as if those were empty. Gives the name of each record's file.
    pub fn read_without_media(&mut self, table: &InputFile) -> Result<Vec<String>> {
        let body = table.open(self.bytes_read, self.cancel)?;
        let mut named = Vec::new();
        extended::read(self, table, Media::Noted(&mut named), |reader| {
            reader.read_body(table, body, table.format())
        })?;
        Ok(named)
    }

    fn read_body(
        &mut self,
        file: &InputFile,
        body: Body<'_>,
        named: Option<InputFormat>,
    ) -> Result<()> {
        let place = file.place();
        let failed = |cause| unreadable(&place, cause);
        // Bare numbers may begin like anything.
        match named {
            Some(InputFormat::Megatron) => return megatron::read(self, file, body, None),
            Some(InputFormat::Bin)
                if self.options.bin_type.is_some() && !is_named_compressed(&file.name) =>
            {
                return tokens::read_flat(self, &place, body);
            }
            _ => {}
        }
        let mut body = body.decompressed().map_err(failed)?;
        // A pipe may have other files after such a one.
        if (file.is_repeatable() || matches!(file.whereabouts, Whereabouts::Member(_)))
            && let Some(kind) = own::kind_of(&mut body).map_err(failed)?
        {
            log::warn!("{place} is left out, since it is {kind}");
            return Ok(());
        }
        let found = binary_format(&body);
        let is_archive = found == Some(InputFormat::WebDataset);
        match found.filter(|_| is_archive || self.options.format.is_none()).or(named) {
            #[cfg(feature = "arrow")]
            Some(InputFormat::Parquet) => parquet::read(self, file, body),
            #[cfg(feature = "arrow")]
            Some(InputFormat::Arrow) => arrow::read(self, file, body),
            #[cfg(not(feature = "arrow"))]
            Some(format @ (InputFormat::Parquet | InputFormat::Arrow)) => Err(Error::Input(
                format!("{place}: this build can't read {format}: turn on the feature `arrow`"),
            )),
            Some(InputFormat::WebDataset) => archive::read(self, file, body),
            Some(InputFormat::Npy) => tokens::read_npy(self, &place, body),
            Some(InputFormat::Bin)
                if self.options.bin_type.is_some() || !json::may_be(body.start()) =>
            {
                tokens::read_flat(self, &place, body)
            }
            format => {
                let body = body.into_text().map_err(failed)?;
                let by_offset = ByOffset::open(self, file, &body)?;
                match format {
                    Some(InputFormat::Csv | InputFormat::Tsv) => {
                        text::read(self, &place, body, csv::Csv::new(self.options, file), 1, None)
                    }
                    Some(InputFormat::Lines) => {
                        text::read(self, &place, body, lines::Lines, 1, by_offset)
                    }
                    None if !json::may_be(body.start()) => Err(Error::Input(format!(
                        "{place}: neither its name nor its first bytes tell its format: pass --format"
                    ))),
                    _ => text::read(
                        self,
                        &place,
                        body,
                        json::Json::new(self.input, file),
                        1,
                        by_offset,
                    ),
                }
            }
        }
    }
}

fn binary_format(body: &Body<'_>) -> Option<InputFormat> {
    match body.start() {
        [b'P', b'A', b'R', b'1', 0x15, ..] => Some(InputFormat::Parquet),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
            Some(InputFormat::Arrow)
        }
        start if start.starts_with(tokens::NPY_MARK) => Some(InputFormat::Npy),
        start if start.starts_with(archive::ZIP_MARK) => Some(InputFormat::WebDataset),
        start if matches!(start.get(257..265), Some(b"ustar\x0000" | b"ustar  \0")) => {
            Some(InputFormat::WebDataset)
        }
        _ => None,
    }
}
