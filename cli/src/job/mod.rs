//! The flags that describe a job, in place of a job file or over it.

mod opening;
mod run;
mod transforms;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use mds_reader::JobFile;
use mds_reader::order::{BatchingMethod, OrderSettings, ShuffleAlgo};
use mds_store::Location;

pub use self::opening::{Opened, Opening};
pub use self::run::RunFlags;
pub use self::transforms::functions_in;
use crate::corpus::CorpusFlags;

#[derive(clap::Args)]
#[command(next_help_heading = "Job")]
#[command(group = clap::ArgGroup::new("shuffled").args(["shuffle", "config"]).multiple(true))]
pub struct JobFlags {
    /// The folder or URL that holds index.json.
    #[arg(value_name = "DIR", required_unless_present = "config", help_heading = None)]
    dataset: Option<String>,

    /// A job file: streams, weights and settings in YAML. Flags overrule it, and DIR its one stream.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Machines, each with a cache of its own. [default: 1]
    #[arg(long, value_name = "N")]
    nodes: Option<u64>,

    /// Ranks on each node. [default: 1]
    #[arg(long, value_name = "N")]
    ranks: Option<u64>,

    /// Samples in one rank's batch.
    #[arg(long, value_name = "N", required_unless_present = "config")]
    batch_size: Option<u64>,

    /// Samples in an epoch, such as 10m. [default: by the streams]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    epoch_size: Option<u64>,

    /// Shuffle.
    #[arg(long)]
    shuffle: bool,

    /// py1e, py1br, py1s, py2s or naive. [default: py1e]
    #[arg(long, value_name = "NAME", requires = "shuffled")]
    shuffle_algo: Option<ShuffleAlgo>,

    /// How far samples move.
    #[arg(long, value_name = "SAMPLES", requires = "shuffled")]
    shuffle_block_size: Option<u64>,

    /// The seed of the shuffle. [default: 9176]
    #[arg(long, value_name = "N")]
    shuffle_seed: Option<u64>,

    /// The parts into which an epoch is cut, whatever the cluster.
    #[arg(long, value_name = "N")]
    num_canonical_nodes: Option<u64>,

    /// random, stratified, per_stream or device_per_stream. [default: random]
    #[arg(long, value_name = "NAME")]
    batching_method: Option<BatchingMethod>,

    /// How many consecutive ranks get the same samples. [default: 1]
    #[arg(long, value_name = "N")]
    replication: Option<u64>,

    /// The columns that the job reads, with commas between them. [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    columns: Option<Vec<String>>,

    #[command(flatten)]
    corpus: CorpusFlags,
}

/// A job file with the flags applied, and with nothing left open that an order needs.
pub struct Job {
    /// The file's or the data set's, without any secret.
    pub name: String,
    pub file: JobFile,
    pub order: OrderSettings,
    pub nodes: u64,
    pub ranks_per_node: u64,
}

impl JobFlags {
    pub fn read(&self) -> anyhow::Result<Job> {
        self.read_with_batch_size(None)
    }

    /// `unless_given` is the batch size of a command that makes no batch.
    pub fn read_with_batch_size(&self, unless_given: Option<u64>) -> anyhow::Result<Job> {
        let mut file = JobFile::default();
        if let Some(path) = &self.config {
            ensure!(self.corpus.format.is_none(), "a job file has each stream's `format` in it");
            file = JobFile::read_for(path, self.dataset.as_deref())?;
        } else {
            file.streams.push(self.corpus.stream_at(self.dataset.as_deref().unwrap_or_default())?);
        }
        file.options.columns = self.columns.clone().or(file.options.columns);
        let name = match &self.dataset {
            Some(place) => Location::new(place).to_string(),
            None => self.config.clone().unwrap_or_default().display().to_string(),
        };
        let nodes = self.nodes.or(file.nodes).unwrap_or(1);
        let ranks_per_node = self.ranks.or(file.ranks_per_node).unwrap_or(1);
        let mut order = file.order.clone();
        order.shuffle |= self.shuffle;
        order.shuffle_algo = self.shuffle_algo.unwrap_or(order.shuffle_algo);
        order.shuffle_block_size = self.shuffle_block_size.or(order.shuffle_block_size);
        order.shuffle_seed = self.shuffle_seed.unwrap_or(order.shuffle_seed);
        order.num_canonical_nodes = self.num_canonical_nodes.or(order.num_canonical_nodes);
        order.batching_method = self.batching_method.unwrap_or(order.batching_method);
        order.replication = self.replication.unwrap_or(order.replication);
        order.batch_size = match self.batch_size {
            Some(size) => size,
            None => {
                let ranks = nodes.saturating_mul(ranks_per_node) / order.replication.max(1);
                let size = file.batch_size_on(ranks)?.or(unless_given);
                size.with_context(|| format!("{name} has no `batch_size`: give --batch-size"))?
            }
        };
        file.options.seed = order.shuffle_seed;
        file.options.epoch_size = self.epoch_size.or(file.options.epoch_size);
        Ok(Job { name, file, order, nodes, ranks_per_node })
    }
}

impl Job {
    /// What to call a stream: its name, or else its number.
    pub fn stream_name(&self, number: usize) -> String {
        self.file.streams[number].name.clone().unwrap_or_else(|| number.to_string())
    }
}

pub fn parse_count(text: &str) -> anyhow::Result<u64> {
    Ok(mds_format::parse_count(text)?.try_into()?)
}
