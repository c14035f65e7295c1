//! Reading each format as chunks of records. Cutting is quick, and parsing is left to other threads.

#[cfg(feature = "arrow")]
pub mod arrow;
mod csv;
mod json;
mod lines;
mod mds;
#[cfg(feature = "arrow")]
mod parquet;
mod rows;
mod tar;
mod text;
mod whole;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use mds_store::Cancel;

pub use self::json::Scratch;
use crate::bad_record::BadRecord;
use crate::field::Field;
use crate::input::{Body, InputFile, InputFormat, Unit, unreadable};
use crate::keys::Keys;
use crate::options::ReadOptions;
use crate::{Error, Result};

/// The largest record that is read.
pub const MAX_RECORD_BYTES: usize = 256 << 20;

/// Small enough to stay in the processor's cache from reading to parsing.
const CHUNK_BYTES: usize = 1 << 19;

/// Takes a record's key and value.
pub type Visit<'a> = &'a mut dyn FnMut(&str, Field<'_, '_>) -> Result<(), BadRecord>;

/// Consecutive records of one [`Unit`]. Where they are cut depends on the input alone.
pub trait Records: Send {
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

    /// Keys that are known to be null somewhere, here or later on.
    fn keys_with_nulls(&self) -> &[String] {
        &[]
    }
}

/// Where a record is.
#[derive(Clone)]
pub struct Place {
    pub(crate) file: Arc<str>,
    /// Such as its line, counted from 1.
    pub(crate) numbers: Vec<(&'static str, u64)>,
}

impl Place {
    fn new(file: Arc<str>, numbers: Vec<(&'static str, u64)>) -> Self {
        Self { file, numbers }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.numbers.iter().try_for_each(|(unit, number)| write!(f, ", {unit} {number}"))
    }
}

/// What the reader of one unit works with.
pub struct Reader<'a> {
    pub options: &'a ReadOptions,
    #[cfg_attr(not(feature = "arrow"), allow(dead_code))]
    pub keys: &'a Keys,
    pub cancel: &'a Cancel,
    pub bytes_read: &'a Arc<AtomicU64>,
    /// Fails once nobody wants more.
    pub emit: &'a mut dyn FnMut(Box<dyn Records>) -> Result<()>,
}

impl Reader<'_> {
    pub fn read(&mut self, unit: &Unit) -> Result<()> {
        match unit {
            Unit::File(file, format) => self.read_file(file, *format),
            Unit::Whole(files, format, classes) => whole::read(self, files, *format, classes),
            Unit::Shard(store, entry) => mds::read(self, store, entry),
        }
    }

    fn read_file(&mut self, file: &InputFile, named: Option<InputFormat>) -> Result<()> {
        let place = file.place();
        let failed = |cause| unreadable(&place, cause);
        let body = file.open(self.bytes_read, self.cancel)?.decompressed().map_err(failed)?;
        match binary_format(&body).filter(|_| self.options.format.is_none()).or(named) {
            #[cfg(feature = "arrow")]
            Some(InputFormat::Parquet) => parquet::read(self, file, body),
            #[cfg(feature = "arrow")]
            Some(InputFormat::Arrow) => arrow::read(self, file, body),
            #[cfg(not(feature = "arrow"))]
            Some(format @ (InputFormat::Parquet | InputFormat::Arrow)) => Err(Error::Input(
                format!("{place}: this build can't read {format}: turn on the feature `arrow`"),
            )),
            Some(InputFormat::WebDataset) => tar::read(self, &place, body),
            format => {
                let body = body.into_text().map_err(failed)?;
                let is_json = matches!(text::skip_blanks(body.start()), [] | [b'{' | b'[', ..]);
                match format {
                    Some(InputFormat::Csv) => {
                        text::read(self, &place, body, csv::Csv::new(self.options, file))
                    }
                    Some(InputFormat::Lines) => text::read(self, &place, body, lines::Lines),
                    None if !is_json => Err(Error::Input(format!(
                        "{place}: neither its name nor its first bytes tell its format: pass --format"
                    ))),
                    _ => text::read(self, &place, body, json::Json::default()),
                }
            }
        }
    }
}

fn binary_format(body: &Body) -> Option<InputFormat> {
    match body.start() {
        [b'P', b'A', b'R', b'1', 0x15, ..] => Some(InputFormat::Parquet),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
            Some(InputFormat::Arrow)
        }
        start if matches!(start.get(257..265), Some(b"ustar\x0000" | b"ustar  \0")) => {
            Some(InputFormat::WebDataset)
        }
        _ => None,
    }
}

fn too_large(place: impl fmt::Display, hint: &str) -> Error {
    Error::Input(format!("{place}: the record is longer than 256 MiB, the limit{hint}"))
}
