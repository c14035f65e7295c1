//! The groups of flags that say how to read and to write.

use anyhow::{Context, anyhow};
use clap::builder::PossibleValuesParser;
use mds_format::{Compression, DType, HashAlgorithm, ShardSettings};
use mds_reader::Scan;
use mds_store::{Cancel, Location};
use mds_writer::WriterOptions;
use mds_writer::convert::{Conversion, InputFormat, Opener};

const COLUMN_HELP: &str = "Set a column's encoding instead of inferring it. Repeat for more columns. \
    Where a record lacks its key, a column set to json stores null, and one set to bytes none.";

const ENCODINGS: &str = "The encodings are str, int, json, bytes, uint8 to uint64, int8 to int64, \
    float16 to float64, ndarray[:DTYPE[:SHAPE]], str_int, str_float, str_decimal, and for image files jpeg and png.";

#[derive(clap::Args)]
#[command(next_help_heading = "Reading")]
pub struct Reading {
    /// The inputs' format, where names and first bytes don't tell it.
    ///
    /// With `text` each file is a document, and with `lines` each line is.
    #[arg(long, value_parser = PossibleValuesParser::new(InputFormat::names().chain(["jsonl", "tsv"])))]
    format: Option<String>,

    /// The split to read, of a folder that has several such as train and test. Give more with commas.
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    input_split: Vec<String>,

    /// The classes of media in folders, in the order of their labels: names with commas between them,
    /// a file with one on each line, or a data set that has them.
    #[arg(long, value_name = "NAMES")]
    classes: Option<String>,

    /// Stop at a record that doesn't fit the first ones' columns, instead of widening those.
    #[arg(long)]
    strict: bool,

    /// The key under which a JSON file has its records. With `.`, the whole file is one.
    #[arg(long, value_name = "KEY")]
    records: Option<String>,

    /// The JSON was printed from this data set, so give its values the same encodings.
    #[arg(long, value_name = "DIR")]
    like: Option<String>,

    /// The members of a tar's samples are not all together.
    #[arg(long)]
    unsorted: bool,

    /// The type of the tokens in a flat .bin file, such as uint16.
    #[arg(long, value_name = "TYPE")]
    bin_type: Option<DType>,

    /// The keys to keep, with commas between them. One like meta.source lies within another.
    #[arg(long, value_delimiter = ',', value_name = "KEYS")]
    select: Option<Vec<String>>,

    /// Store a key under another name. Repeat for more.
    #[arg(long, value_name = "KEY=NAME", value_parser = parse_pair)]
    rename: Vec<(String, String)>,

    /// Set a column's encoding instead of inferring it. Repeat for more columns.
    #[arg(long = "column", value_name = "NAME=ENCODING", value_parser = parse_column, long_help = format!("{COLUMN_HELP}\n\n{ENCODINGS}"))]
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

    /// A table's quoted cell may span lines that each look like a row.
    #[arg(long, conflicts_with = "no_quotes")]
    trust_quotes: bool,

    /// In a table, 1,5 is one and a half.
    #[arg(long)]
    decimal_comma: bool,
}

impl Reading {
    pub fn apply(self, conversion: &mut Conversion) -> anyhow::Result<()> {
        let open = &conversion.opener;
        conversion.classes = self.classes.map(|given| read_classes(&given, open)).transpose()?;
        let read = &mut conversion.read;
        if let Some(like) = &self.like {
            let scan = Scan::open(open(like)?, Cancel::never())?;
            read.printed_from =
                scan.index().shards.first().map(|entry| entry.settings.schema.clone());
        }
        let (format, delimiter) = match self.format.as_deref() {
            Some("jsonl") => (Some("json"), None),
            Some("tsv") => (Some("csv"), Some(b'\t')),
            name => (name, None),
        };
        read.format = format.map(str::parse).transpose()?;
        read.delimiter = self.delimiter.or(delimiter);
        read.splits = self.input_split;
        read.records_key = self.records;
        read.is_unsorted = self.unsorted;
        read.bin_type = self.bin_type;
        read.trusts_quotes = self.trust_quotes;
        read.header_line = self.header_line.or(self.no_header.then_some(0));
        read.no_quotes = self.no_quotes;
        read.decimal_comma = self.decimal_comma;
        conversion.select = self.select;
        conversion.rename = self.rename;
        conversion.columns = self.columns;
        conversion.strict = self.strict;
        Ok(())
    }
}

fn read_classes(given: &str, open: &Opener) -> anyhow::Result<Vec<String>> {
    let location = Location::new(given);
    let listed = match location.as_path() {
        Some(path) if path.is_file() => {
            let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
            Vec::from_iter(
                text.trim_start_matches('\u{feff}').lines().map(|name| name.trim().to_owned()),
            )
        }
        Some(path) if !path.is_dir() && !given.contains('/') => {
            given.split(',').map(String::from).collect()
        }
        _ => {
            let mut recorded = Scan::open(open(given)?, Cancel::never())?.about()?.classes;
            let names = recorded.remove("label").or_else(|| recorded.into_values().next());
            return names.with_context(|| format!("{location} has no record of its classes"));
        }
    };
    let names = Vec::from_iter(listed.into_iter().filter(|name| !name.is_empty()));
    let mut seen = std::collections::HashSet::new();
    match names.iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(anyhow!("--classes has {name:?} twice")),
        None => Ok(names),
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
        &self,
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
        if let Some(hashes) = &self.hashes {
            output.hashes = hashes.clone();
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
    encoding.parse::<mds_format::Encoding>().map_err(|cause| anyhow!("{cause}. {ENCODINGS}"))?;
    Ok((name, encoding))
}

fn parse_delimiter(text: &str) -> anyhow::Result<u8> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err(anyhow!("it must be one ASCII character, and no quote or line break")),
    }
}
