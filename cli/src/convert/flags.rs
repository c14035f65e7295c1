//! The groups of flags that say how to read and to write.

use anyhow::anyhow;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use mds_format::{Compression, HashAlgorithm, ShardSettings};
use mds_writer::WriterOptions;
use mds_writer::convert::{Conversion, InputFormat};

#[derive(clap::Args)]
#[command(next_help_heading = "Reading")]
pub struct Reading {
    /// The inputs' format, where names and first bytes don't tell it.
    ///
    /// With `text` each file is a document, and with `lines` each line is.
    #[arg(long, value_parser = PossibleValuesParser::new(InputFormat::names()).try_map(|name| name.parse::<InputFormat>()))]
    format: Option<InputFormat>,

    /// The keys to keep, with commas between them. The others are left out.
    #[arg(long, value_delimiter = ',', value_name = "KEYS")]
    select: Option<Vec<String>>,

    /// Store a key under another name. Repeat for more.
    #[arg(long, value_name = "KEY=NAME", value_parser = parse_pair)]
    rename: Vec<(String, String)>,

    /// Set a column's encoding instead of inferring it. Repeat for more columns.
    ///
    /// Encodings: str, int, json, bytes, uint8 to uint64, int8 to int64, float16 to float64,
    /// ndarray[:DTYPE[:SHAPE]], str_int, str_float, str_decimal, and for image files jpeg and png.
    /// A column set to json stores null where a record lacks its key.
    #[arg(long = "column", value_name = "NAME=ENCODING", value_parser = parse_column)]
    columns: Vec<(String, String)>,

    /// The character between a table's cells, or `tab`.
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    delimiter: Option<u8>,

    /// The line that has a table's column names. Those before it are left out.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    header_line: Option<u64>,

    /// A table has no header. Its columns are named column_1, column_2 and so on.
    #[arg(long, conflicts_with = "header_line")]
    no_header: bool,

    /// Quotes in a table are ordinary text.
    #[arg(long)]
    no_quotes: bool,

    /// In a table, 1,5 is one and a half.
    #[arg(long)]
    decimal_comma: bool,
}

impl Reading {
    pub fn apply(self, conversion: &mut Conversion) {
        let read = &mut conversion.read;
        read.format = self.format;
        read.delimiter = self.delimiter;
        read.header_line = self.header_line.or(self.no_header.then_some(0));
        read.no_quotes = self.no_quotes;
        read.decimal_comma = self.decimal_comma;
        conversion.select = self.select;
        conversion.rename = self.rename;
        conversion.columns = self.columns;
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shards (with --append, the defaults are the data set's)")]
pub struct Shards {
    /// none, br[:0-11], bz2[:1-9], gz[:0-9], snappy or zstd[:1-22]. [default: none]
    #[arg(long, value_parser = parse_compression)]
    compression: Option<Choice>,

    /// Hashes to record for each shard, such as sha256,xxh64.
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    hashes: Option<Vec<HashAlgorithm>>,

    /// The most bytes in a shard, before compression. [default: 64mb]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    size_limit: Option<u64>,

    /// Give JPEGs restart markers, so that crops decode faster. Their pixels stay the same.
    #[arg(long)]
    jpeg_tiles: bool,
}

impl Shards {
    pub fn apply(
        self,
        output: &mut WriterOptions,
        appended: Option<&ShardSettings>,
    ) -> anyhow::Result<()> {
        if let Some(settings) = appended {
            output.compression = settings.compression;
            output.size_limit = settings.size_limit;
            output.hashes =
                settings.hashes.iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
        }
        output.compression = self.compression.unwrap_or(output.compression);
        output.size_limit = self.size_limit.or(output.size_limit);
        output.jpeg_tiles = self.jpeg_tiles;
        if let Some(hashes) = self.hashes {
            output.hashes = hashes;
        }
        output.hashes.sort_by_key(|hash| hash.name());
        output.hashes.dedup_by_key(|hash| hash.name());
        Ok(())
    }
}

/// Spelled out, clap would take it for a flag whose value may be left out.
type Choice = Option<Compression>;

fn parse_compression(text: &str) -> mds_format::Result<Choice> {
    (text != "none").then(|| text.parse()).transpose()
}

fn parse_size(text: &str) -> anyhow::Result<u64> {
    let bytes = u32::try_from(mds_format::parse_bytes(text)?).ok().filter(|&bytes| bytes > 0);
    bytes.map(u64::from).ok_or_else(|| anyhow!("a shard's size must be above 0 and below 4gb"))
}

fn parse_pair(text: &str) -> anyhow::Result<(String, String)> {
    let pair = text.rsplit_once('=').map(|(name, value)| (name.into(), value.into()));
    pair.ok_or_else(|| anyhow!("it needs a `=`"))
}

fn parse_column(text: &str) -> anyhow::Result<(String, String)> {
    let (name, encoding) = parse_pair(text)?;
    encoding.parse::<mds_format::Encoding>()?;
    Ok((name, encoding))
}

fn parse_delimiter(text: &str) -> anyhow::Result<u8> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err(anyhow!("it must be one ASCII character, and no quote or line break")),
    }
}
