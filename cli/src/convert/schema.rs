//! The flags that say how records become samples, which `mds convert` and `mds index` share.

use anyhow::{Context, anyhow};
use mds_reader::Scan;
use mds_reader::in_place::FormatOptions;
use mds_sources::Opener;
use mds_store::{Cancel, Location};
use mds_writer::convert::Conversion;

const COLUMN_HELP: &str = "Set a column's encoding instead of inferring it. Repeat for more columns. \
    Where a record lacks its key, a column set to json stores null, and one set to bytes none.";

const ENCODINGS: &str = "The encodings are str, int, json, bytes, uint8 to uint64, int8 to int64, \
    float16 to float64, ndarray[:DTYPE[:SHAPE]], str_int, str_float, str_decimal, and for image files jpeg, png and list[jpeg].";

#[derive(clap::Args)]
#[command(next_help_heading = "Reading")]
pub struct SchemaFlags {
    /// The split to read, of a folder that has several such as train and test. Give more with commas.
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    input_split: Vec<String>,

    /// The config to read, of a folder whose data set card (README.md) has several.
    #[arg(long, value_name = "NAME")]
    config: Option<String>,

    /// The classes of media in folders, in the order of their labels: names with commas between them,
    /// a file with one on each line, or a data set that has them.
    #[arg(long, value_name = "NAMES")]
    classes: Option<String>,

    /// The key under which a JSON file has its records. With `.`, the whole file is one.
    #[arg(long, value_name = "KEY")]
    records: Option<String>,

    /// The members of a tar's samples are not all together.
    #[arg(long)]
    unsorted: bool,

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

impl SchemaFlags {
    pub fn into_options(self, open: &Opener) -> anyhow::Result<FormatOptions> {
        let mut options = FormatOptions::default();
        options.select = self.select;
        options.rename = self.rename.into_iter().collect();
        options.column = self.columns.into_iter().collect();
        options.input_split = self.input_split;
        options.config = self.config;
        options.classes = self.classes.map(|given| read_classes(&given, open)).transpose()?;
        options.records = self.records;
        options.unsorted = self.unsorted;
        options.delimiter = self.delimiter.map(char::from);
        options.header_line = self.header_line;
        options.no_header = self.no_header;
        options.no_quotes = self.no_quotes;
        options.trust_quotes = self.trust_quotes;
        options.decimal_comma = self.decimal_comma;
        Ok(options)
    }

    pub fn apply(self, conversion: &mut Conversion) -> anyhow::Result<()> {
        // As they were given, since a journal records their order.
        conversion.rename = self.rename.clone();
        conversion.columns = self.columns.clone();
        let options = self.into_options(&conversion.opener)?;
        conversion.read = options.read_options(None)?;
        conversion.classes = options.classes;
        conversion.select = options.select;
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
