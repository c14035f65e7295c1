//! The kinds of input, and the names that their files have.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use crate::{Error, Result};

/// A kind of input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum InputFormat {
    /// JSON Lines, or an array of objects.
    Json,
    /// A table with any delimiter.
    Csv,
    /// A table with tabs between its cells.
    Tsv,
    /// Parquet.
    Parquet,
    /// Arrow's file or stream format.
    Arrow,
    /// Text, with a document in each file.
    Text,
    /// Text, with a document on each line.
    Lines,
    /// A tar or a zip, whose members that share a name make one sample.
    WebDataset,
    /// An image in each file.
    Image,
    /// A sound in each file.
    Audio,
    /// A video in each file.
    Video,
    /// A data set.
    Mds,
    /// Megatron's tokens: a `.bin` file, with an `.idx` file beside it.
    Megatron,
    /// Tokens of one type, with nothing around them.
    Bin,
    /// An array that numpy has saved.
    Npy,
}

/// Each format's name, and its extensions.
const FORMATS: &[(InputFormat, &str, &str)] = &[
    (InputFormat::Json, "json", "json jsonl ndjson jsonlines"),
    (InputFormat::Csv, "csv", "csv tsv tab psv"),
    (InputFormat::Tsv, "tsv", ""),
    (InputFormat::Parquet, "parquet", "parquet parq pq"),
    (InputFormat::Arrow, "arrow", "arrow arrows feather ipc"),
    (InputFormat::Text, "text", "txt text md rst"),
    (InputFormat::Lines, "lines", ""),
    (InputFormat::WebDataset, "webdataset", "tar tgz tbz2 txz tzst zip"),
    (InputFormat::Image, "image", "jpg jpeg jfif png gif bmp webp tif tiff ppm pgm avif heic jxl"),
    (InputFormat::Audio, "audio", "wav flac mp3 ogg oga opus m4a aac aif aiff wma"),
    (InputFormat::Video, "video", "mp4 m4v mkv webm avi mov mpg mpeg flv wmv"),
    (InputFormat::Mds, "mds", ""),
    (InputFormat::Megatron, "megatron", "idx"),
    (InputFormat::Bin, "bin", "bin"),
    (InputFormat::Npy, "npy", "npy"),
];

impl InputFormat {
    /// The name of every format.
    pub fn names() -> impl Iterator<Item = &'static str> {
        FORMATS.iter().map(|(_, name, _)| *name)
    }

    /// The format that a file's name suggests.
    pub(crate) fn of_name(name: &str) -> Option<Self> {
        // It is asked several times for each of millions of images.
        static BY_EXTENSION: LazyLock<HashMap<&str, InputFormat>> = LazyLock::new(|| {
            let all = FORMATS
                .iter()
                .flat_map(|(format, _, known)| known.split_whitespace().map(|own| (own, *format)));
            all.collect()
        });
        BY_EXTENSION.get(&*extension(name)?).copied()
    }

    /// The format that the names of its files suggest.
    pub(crate) fn as_named(self) -> Self {
        match self {
            Self::Lines => Self::Text,
            Self::Tsv => Self::Csv,
            other => other,
        }
    }

    pub(crate) fn is_media(self) -> bool {
        matches!(self, Self::Image | Self::Audio | Self::Video)
    }

    /// Whether a file is one sample.
    pub(crate) fn is_whole_file(self) -> bool {
        self == Self::Text || self.is_media()
    }
}

const COMPRESSIONS: [&str; 6] = ["gz", "gzip", "zst", "zstd", "bz2", "xz"];

pub(crate) fn is_named_compressed(name: &str) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, last)| COMPRESSIONS.contains(&&*last.to_ascii_lowercase()))
}

pub(crate) fn without_compression(name: &str) -> &str {
    name.rsplit_once('.').filter(|_| is_named_compressed(name)).map_or(name, |(plain, _)| plain)
}

/// A file's extension in lower case, before that of its compression.
pub(crate) fn extension(name: &str) -> Option<String> {
    let name = name.rsplit('/').next()?.to_ascii_lowercase();
    name.split_once('.')?
        .1
        .rsplit('.')
        .find(|extension| !COMPRESSIONS.contains(extension))
        .map(String::from)
}

impl fmt::Display for InputFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            FORMATS.iter().find(|(format, ..)| format == self).map_or("", |(_, name, _)| name),
        )
    }
}

impl FromStr for InputFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let name = match name {
            "jsonl" => "json",
            "tar" => "webdataset",
            name => name,
        };
        let found = FORMATS.iter().find(|(_, own, _)| *own == name).map(|(format, ..)| *format);
        found.ok_or_else(|| {
            Error::Input(format!(
                "{name:?} is not a format, but {:?} are",
                Vec::from_iter(Self::names())
            ))
        })
    }
}
