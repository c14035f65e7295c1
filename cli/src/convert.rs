use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use mds_format::{Compression, HashAlgorithm, Schema};
use mds_store::Location;
use mds_writer::WriterOptions;
use mds_writer::convert::{Conversion, Observer, Progress};

use crate::storage::{Opener, Storage};
use crate::terminal::{count, plain, write_columns};

/// Convert JSON Lines into a data set.
///
/// Each key becomes a column. Encodings are inferred from the first 10,000 records: `int` for
/// integers, `float64` for other numbers, `str` for text, `ndarray` for lists of numbers, and
/// `json` for anything else. A record that doesn't fit stops the run, and the message names the
/// flag that would make it fit.
#[derive(clap::Args)]
pub struct Args {
    /// Files with one JSON object on each line: plain, or compressed with gzip or zstd.
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// The folder or URL to write. It must be empty or absent.
    #[arg(long, value_name = "DIR")]
    out: String,

    /// none, br[:0-11], bz2[:1-9], gz[:0-9], snappy or zstd[:1-22].
    #[arg(long, default_value = "none", value_parser = parse_compression)]
    compression: std::option::Option<Compression>,

    /// Hashes to record for each shard, such as sha256,xxh64.
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    hashes: Vec<HashAlgorithm>,

    /// The most bytes in a shard, before compression.
    #[arg(long, default_value = "64mb", value_name = "SIZE", value_parser = parse_size)]
    size_limit: u64,

    /// Set a column's encoding instead of inferring it. Repeat for more columns.
    ///
    /// Encodings: str, int, json, bytes, uint8 to uint64, int8 to int64, float16 to float64,
    /// ndarray[:DTYPE[:SHAPE]], str_int, str_float, str_decimal. A column set to json stores null
    /// where a record lacks its key.
    #[arg(long = "column", value_name = "NAME=ENCODING", value_parser = parse_column)]
    columns: Vec<(String, String)>,

    #[command(flatten)]
    storage: Storage,
}

impl Args {
    pub fn run(mut self, opener: Opener) -> anyhow::Result<()> {
        let (store, out) = (self.storage.open(opener, &self.out, true)?, Location::new(self.out));
        let mut output =
            out.as_path().map_or_else(|| WriterOptions::for_remote(store), WriterOptions::new);
        self.hashes.sort_by_key(|hash| hash.name());
        self.hashes.dedup_by_key(|hash| hash.name());
        (output.compression, output.hashes, output.size_limit) =
            (self.compression, self.hashes, Some(self.size_limit));
        let mut conversion = Conversion::new(self.inputs, output);
        conversion.columns = self.columns;

        let (started, mut display) = (Instant::now(), Display(None));
        let converted = conversion.run(&mut display);
        display.0.iter().for_each(ProgressBar::finish_and_clear);
        let index = converted?;
        Ok(writeln!(
            io::stdout(),
            "wrote {} in {} ({}) to {} in {:.1} s",
            count(index.samples(), "sample"),
            count(index.shards.len() as u64, "shard"),
            HumanBytes(index.shards.iter().map(|entry| entry.stored().bytes).sum()),
            plain(out),
            started.elapsed().as_secs_f64()
        )?)
    }
}

/// The bar draws itself on standard error, and only if that is a terminal.
struct Display(Option<ProgressBar>);

impl Observer for Display {
    fn schema(&mut self, schema: &Schema) {
        // The conversion matters more than whether anyone reads this.
        let mut out = io::stdout().lock();
        let _ = writeln!(out, "columns").and_then(|()| write_columns(schema, &mut out));
    }

    fn progress(&mut self, progress: Progress) {
        let bar = self.0.get_or_insert_with(|| {
            let (bar, template) = match progress.bytes_total {
                Some(total) => (
                    ProgressBar::new(total),
                    "{wide_bar} {percent:>3}%  {bytes_per_sec}  {eta} left  {msg}",
                ),
                None => (ProgressBar::new_spinner(), "{spinner} {bytes}  {bytes_per_sec}  {msg}"),
            };
            bar.with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
        });
        bar.set_position(progress.bytes_read);
        bar.set_message(count(progress.samples, "sample"));
    }
}

fn parse_compression(text: &str) -> mds_format::Result<Option<Compression>> {
    (text != "none").then(|| text.parse()).transpose()
}

fn parse_size(text: &str) -> anyhow::Result<u64> {
    let bytes = u32::try_from(mds_format::parse_bytes(text)?).ok().filter(|&bytes| bytes > 0);
    bytes
        .map(u64::from)
        .ok_or_else(|| anyhow::anyhow!("a shard's size must be above 0 and below 4gb"))
}

fn parse_column(text: &str) -> anyhow::Result<(String, String)> {
    let (name, encoding) =
        text.rsplit_once('=').ok_or_else(|| anyhow::anyhow!("write it like text=str"))?;
    encoding.parse::<mds_format::Encoding>()?;
    Ok((name.into(), encoding.into()))
}
