//! The flags that say which records are kept, and in what order.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use mds_writer::convert::Conversion;

use crate::job::parse_count;

#[derive(clap::Args)]
#[command(next_help_heading = "Preparing (in this order)")]
pub struct Preparing {
    /// Keep the records for which a Jinja expression is true, such as 'score > 0.5 and meta.lang == "en"'.
    #[arg(long = "where", value_name = "EXPRESSION")]
    filter: Option<String>,

    /// Of the records with one value in this column, keep the first.
    #[arg(long, value_name = "COLUMN")]
    dedupe: Option<String>,

    /// Deal the records to folders below DIR by a hash, such as train=0.99,validation=0.01.
    #[arg(long, value_delimiter = ',', value_name = "NAME=SHARE", value_parser = parse_split)]
    pub split: Vec<(String, f64)>,

    /// The column whose hash decides, so that records which share its value stay together. [default: all]
    #[arg(long, value_name = "COLUMN", requires = "split")]
    split_by: Option<String>,

    /// Shuffle all samples, with this seed.
    #[arg(long, value_name = "SEED")]
    shuffle: Option<u64>,

    /// Stop after this many samples, such as 10k.
    #[arg(long, value_name = "N", value_parser = parse_count)]
    limit: Option<u64>,

    /// The folder for what --shuffle and --dedupe can't keep in memory. [default: TMPDIR]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
}

impl Preparing {
    pub fn apply(self, conversion: &mut Conversion) -> anyhow::Result<()> {
        let total: f64 = self.split.iter().map(|(_, share)| share).sum();
        let is_whole = [1.0, 100.0].iter().any(|whole| (total / whole - 1.0).abs() < 1e-6);
        ensure!(
            self.split.is_empty() || is_whole,
            "the shares of --split add up to {total}, and not to 1"
        );
        for (at, (name, _)) in self.split.iter().enumerate() {
            ensure!(
                self.split[..at].iter().all(|(earlier, _)| earlier != name),
                "--split has {name:?} twice"
            );
        }
        ensure!(self.limit != Some(0), "--limit must be above 0");
        let preparing = &mut conversion.preparing;
        preparing.filter = self.filter;
        preparing.dedupe = self.dedupe;
        preparing.split_by = self.split_by;
        preparing.shuffle = self.shuffle;
        preparing.limit = self.limit;
        preparing.scratch = self.scratch;
        Ok(())
    }
}

fn parse_split(text: &str) -> anyhow::Result<(String, f64)> {
    let (name, share) = text.split_once('=').context("write it like train=0.99")?;
    let is_plain =
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    ensure!(is_plain, "a split's name may have letters, digits, - and _");
    Ok((name.into(), share.parse()?))
}
