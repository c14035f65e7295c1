//! The groups of flags that say how to read and to write.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::builder::PossibleValuesParser;
use mds_format::{Compression, DType, HashAlgorithm, ShardSettings};
use mds_reader::Scan;
use mds_sources::InputFormat;
use mds_store::Cancel;
use mds_writer::WriterOptions;
use mds_writer::convert::Conversion;

use super::schema::SchemaFlags;

#[derive(clap::Args)]
#[command(next_help_heading = "Reading")]
pub struct Reading {
    /// The inputs' format, where names and first bytes don't tell it.
    ///
    /// With `text` each file is a document, and with `lines` each line is.
    #[arg(long, value_parser = PossibleValuesParser::new(InputFormat::names().chain(["jsonl"])))]
    format: Option<String>,

    /// Stop at a record that doesn't fit the first ones' columns, instead of widening those.
    #[arg(long)]
    strict: bool,

    /// The JSON was printed from this data set, so give its values the same encodings.
    #[arg(long, value_name = "DIR")]
    like: Option<String>,

    /// The type of the tokens in a flat .bin file, such as uint16.
    #[arg(long, value_name = "TYPE")]
    bin_type: Option<DType>,

    /// Store the files that this key names, one or a list, in place of their names. Repeat for more.
    #[arg(long, value_name = "COLUMN")]
    load: Vec<String>,

    /// The folder that those names count from, and may not leave. [default: the manifest's]
    #[arg(long, value_name = "DIR", requires = "load")]
    root: Option<PathBuf>,

    #[command(flatten)]
    schema: SchemaFlags,
}

impl Reading {
    pub fn apply(self, conversion: &mut Conversion) -> anyhow::Result<()> {
        let open = conversion.opener.clone();
        self.schema.apply(conversion)?;
        let read = &mut conversion.read;
        if let Some(like) = &self.like {
            let scan = Scan::open(open(like)?, Cancel::never())?;
            read.printed_from =
                scan.index().shards.first().map(|entry| entry.settings.schema.clone());
        }
        read.format = self.format.as_deref().map(str::parse).transpose()?;
        read.bin_type = self.bin_type;
        read.root = self.root;
        conversion.load = self.load;
        conversion.strict = self.strict;
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shards (with --append, the defaults are the data set's)")]
pub struct Shards {
    /// none, br[:0-11], bz2[:1-9], gz[:0-9], snappy or zstd[:1-22]. [default: none]
    #[arg(long, value_parser = parse_choice::<Compression>)]
    compression: Option<Choice<Compression>>,

    /// Write zstd in frames, so that readers can fetch single samples.
    #[arg(long)]
    seekable: bool,

    /// Hashes to record for each shard, such as sha256,xxh64; or none. [default: xxh3_64]
    #[arg(long, value_delimiter = ',', value_name = "NAMES", value_parser = parse_choice::<HashAlgorithm>)]
    hashes: Option<Vec<Choice<HashAlgorithm>>>,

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
            let hashes = settings.hashes.iter().map(|name| name.parse());
            output.hashes = (hashes.len() > 0).then(|| hashes.collect()).transpose()?;
        }
        output.compression = self.compression.unwrap_or(output.compression);
        output.size_limit = self.size_limit.or(output.size_limit);
        output.seekable = self.seekable;
        output.jpeg_tiles = self.jpeg_tiles;
        if let Some(hashes) = &self.hashes {
            anyhow::ensure!(
                hashes.len() == 1 || hashes.iter().all(Option::is_some),
                "--hashes takes names, or else none"
            );
            output.hashes = Some(hashes.iter().flatten().copied().collect());
        }
        if let Some(hashes) = &mut output.hashes {
            hashes.sort_by_key(|hash| hash.name());
            hashes.dedup_by_key(|hash| hash.name());
        }
        Ok(())
    }
}

/// Spelled out, clap would take it for a flag whose value may be left out.
type Choice<T> = Option<T>;

fn parse_choice<T: std::str::FromStr>(text: &str) -> Result<Choice<T>, T::Err> {
    (text != "none").then(|| text.parse()).transpose()
}

fn parse_size(text: &str) -> anyhow::Result<u64> {
    let bytes = u32::try_from(mds_format::parse_bytes(text)?).ok().filter(|&bytes| bytes > 0);
    bytes.map(u64::from).ok_or_else(|| anyhow!("a shard's size must be above 0 and below 4gb"))
}
