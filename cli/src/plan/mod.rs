mod chart;
mod page;
mod report;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use mds_reader::forecast::{Forecast, Scenario};
use mds_reader::order::{OrderSettings, ShuffleAlgo};
use mds_store::{Location, StagedFile};

use self::report::Report;
use crate::storage::{Opener, Storage};
use crate::terminal::{self, plain, print_json};

/// Forecast what a job will fetch and wait for, and the cache that it needs.
///
/// Only the index is read. The real sample order and eviction policy are run on it.
#[derive(clap::Args)]
pub struct Args {
    /// The folder or URL that holds index.json.
    #[arg(value_name = "DIR")]
    dataset: String,

    /// Machines, each with a cache of its own.
    #[arg(long, default_value_t = 1, value_name = "N")]
    nodes: u64,

    /// Ranks on each node.
    #[arg(long, default_value_t = 1, value_name = "N")]
    ranks: u64,

    /// DataLoader workers of each rank.
    #[arg(long, default_value_t = 0, value_name = "N")]
    workers: u64,

    /// Samples in one rank's batch.
    #[arg(long, value_name = "N")]
    batch_size: u64,

    /// The job packs, in this many lanes. Give --batch-size as the documents in a batch, on average.
    #[arg(long, value_name = "N")]
    lanes: Option<u64>,

    /// The standard deviation of the documents' lengths, over their mean.
    #[arg(long, default_value_t = Scenario::default().length_spread, value_name = "RATIO", requires = "lanes")]
    length_spread: f64,

    /// Epochs, starting with an empty cache.
    #[arg(long, default_value_t = Scenario::default().epochs, value_name = "N")]
    epochs: u64,

    /// Shuffle.
    #[arg(long)]
    shuffle: bool,

    /// py1e, py1br, py1s, py2s or naive.
    #[arg(long, default_value_t, value_name = "NAME", requires = "shuffle")]
    shuffle_algo: ShuffleAlgo,

    /// How far samples move.
    #[arg(long, value_name = "SAMPLES", requires = "shuffle")]
    shuffle_block_size: Option<u64>,

    /// The seed of the shuffle.
    #[arg(long, default_value_t = OrderSettings::default().shuffle_seed, value_name = "N")]
    shuffle_seed: u64,

    /// The parts into which an epoch is cut, whatever the cluster.
    #[arg(long, value_name = "N")]
    num_canonical_nodes: Option<u64>,

    /// The most bytes in a node's cache, such as 100gb. [default: none]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    cache_limit: Option<u64>,

    /// Let a shard that must go keep its compressed form.
    #[arg(long, requires = "cache_limit")]
    compressed_cache: bool,

    /// How many samples ahead of each worker to fetch. [default: by the rates]
    #[arg(long, value_name = "SAMPLES")]
    predownload: Option<u64>,

    /// Bytes a second from the remote to one node. `mds doctor` measures it.
    #[arg(long, default_value = "1gb", value_name = "SIZE", value_parser = parse_bytes)]
    bandwidth: u64,

    /// Seconds from a request to its first byte.
    #[arg(long, default_value = "0.05", value_name = "SECONDS", value_parser = parse_seconds)]
    latency: Duration,

    /// Seconds of training on one batch.
    #[arg(long, default_value = "0.1", value_name = "SECONDS", value_parser = parse_seconds)]
    step_time: Duration,

    /// Also write a page of charts, as one file.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Print the result as JSON.
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    storage: Storage,
}

impl Args {
    pub fn run(self, opener: Opener) -> anyhow::Result<()> {
        let scan = self.storage.scan(opener, &self.dataset)?;
        let scenario = self.scenario();
        // Before the work, so that a wrong path is refused at once.
        let page = self.html.as_deref().map(StagedFile::create).transpose()?;
        let bar = terminal::steps_bar(1);
        let forecast = Forecast::of(scan.index(), &scenario, |done, all| {
            bar.set_length(all);
            bar.set_position(done);
        });
        bar.finish_and_clear();
        let forecast = forecast?;
        let name = Location::new(&self.dataset).to_string();
        forecast.notices.iter().for_each(|notice| terminal::report("warning", notice));

        let report = Report { name, index: scan.index(), scenario, forecast };
        if let Some(mut page) = page {
            page.write_all(page::render(&report).as_bytes())?;
            page.publish()?;
        }
        if self.json {
            return Ok(print_json(&report.to_json())?);
        }
        let mut out = io::stdout().lock();
        for (label, text) in report.rows() {
            writeln!(out, "{label:<22}{}", plain(text))?;
        }
        Ok(report.advice().iter().try_for_each(|line| writeln!(out, "\n{line}"))?)
    }

    fn scenario(&self) -> Scenario {
        let mut scenario = Scenario::default();
        scenario.nodes = self.nodes;
        scenario.ranks_per_node = self.ranks;
        scenario.workers = self.workers;
        scenario.order.batch_size = self.batch_size;
        scenario.lanes = self.lanes;
        scenario.length_spread = self.length_spread;
        scenario.epochs = self.epochs;
        scenario.order.shuffle = self.shuffle;
        scenario.order.shuffle_algo = self.shuffle_algo;
        scenario.order.shuffle_block_size = self.shuffle_block_size;
        scenario.predownload = self.predownload;
        scenario.order.shuffle_seed = self.shuffle_seed;
        scenario.order.num_canonical_nodes = self.num_canonical_nodes;
        scenario.cache_limit = self.cache_limit;
        scenario.compressed_cache = self.compressed_cache;
        scenario.bandwidth = self.bandwidth as f64;
        scenario.latency = self.latency;
        scenario.step_time = self.step_time;
        scenario
    }
}

fn parse_bytes(text: &str) -> anyhow::Result<u64> {
    let bytes = mds_format::parse_bytes(text.strip_suffix("/s").unwrap_or(text))?;
    ensure!(bytes > 0, "it must be above 0");
    Ok(bytes.try_into()?)
}

fn parse_seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
