mod chart;
mod page;
mod report;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use mds_format::{Column, Index};
use mds_reader::StreamEntry;
use mds_reader::forecast::{Forecast, PlannedStream, Scenario, with_joined};

use self::report::Report;
use crate::job::{Job, JobFlags};
use crate::storage::{Opener, Storage};
use crate::terminal::{self, plain, print_json};

/// Forecast what a job will fetch and wait for, and the cache that it needs.
///
/// Only indexes are read. The real sample order and eviction policy are run on them.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limited").args(["cache_limit", "config"]).multiple(true))]
pub struct Args {
    /// DataLoader workers of each rank. [default: 0]
    #[arg(long, value_name = "N")]
    workers: Option<u64>,

    /// The job packs, in this many lanes. Give --batch-size as the documents in a batch, on average.
    #[arg(long, value_name = "N")]
    lanes: Option<u64>,

    /// The standard deviation of the documents' lengths, over their mean.
    #[arg(long, default_value_t = Scenario::default().length_spread, value_name = "RATIO", requires = "lanes")]
    length_spread: f64,

    /// Epochs, starting with an empty cache.
    #[arg(long, default_value_t = Scenario::default().epochs, value_name = "N")]
    epochs: u64,

    /// The most bytes in a node's cache, such as 100gb. [default: none]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    cache_limit: Option<u64>,

    /// Let a shard that must go keep its compressed form.
    #[arg(long, requires = "limited")]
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
    job: JobFlags,

    #[command(flatten)]
    storage: Storage,
}

impl Args {
    pub fn run(self, opener: Opener) -> anyhow::Result<()> {
        let job = self.job.read()?;
        self.storage.check_job(&job.file.streams)?;
        let indexes = job.file.streams.iter().map(|stream| self.index_of(stream, &job, opener));
        let indexes = indexes.collect::<anyhow::Result<Vec<_>>>()?;
        let streams =
            Vec::from_iter(job.file.streams.iter().zip(&indexes).map(|(stream, index)| {
                PlannedStream {
                    name: stream.name.as_deref(),
                    index,
                    weight: stream.weight,
                    subset: stream.subset.as_ref(),
                }
            }));
        let scenario = self.scenario(&job);
        // Before the work, so that a wrong path is refused at once.
        let page = self.html.as_deref().map(page::create).transpose()?;
        let bar = terminal::steps_bar(1);
        let forecast = Forecast::of_streams(&streams, &scenario, |done, all| {
            bar.set_length(all);
            bar.set_position(done);
        });
        bar.finish_and_clear();
        let forecast = forecast?;
        if job.file.pack.is_some() {
            terminal::report(
                "warning",
                "an index has no lengths, so a packed row counts as one document here. To forecast the cache, give --lanes, and --batch-size in documents",
            );
        }
        forecast.notices.iter().for_each(|notice| terminal::report("warning", notice));

        let report = Report { job: &job, streams, scenario, forecast };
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

    /// A stream's shards, with the bytes of what is joined to them.
    fn index_of(&self, stream: &StreamEntry, job: &Job, opener: Opener) -> anyhow::Result<Index> {
        let chosen = job.file.options.columns.as_deref();
        let read =
            |stream| anyhow::Ok(self.storage.scan_stream(opener, stream, chosen)?.index().clone());
        let is_read = |column: &Column| {
            stream.on.as_deref() != Some(column.name())
                && chosen.is_none_or(|names| names.iter().any(|name| name == column.name()))
        };
        let mut index = read(stream)?;
        for joined in &stream.join {
            let joined = read(joined)?;
            if joined
                .shards
                .first()
                .is_some_and(|entry| entry.settings.schema.columns().iter().any(is_read))
            {
                index = with_joined(index, &joined)?;
            }
        }
        Ok(index)
    }

    fn scenario(&self, job: &Job) -> Scenario {
        let options = &job.file.options;
        let mut scenario = Scenario::default();
        scenario.order = job.order.clone();
        scenario.nodes = job.nodes;
        scenario.ranks_per_node = job.ranks_per_node;
        scenario.workers = self.workers.or(job.file.workers).unwrap_or(0);
        scenario.lanes = self.lanes;
        scenario.length_spread = self.length_spread;
        scenario.epochs = self.epochs;
        scenario.epoch_size = options.epoch_size;
        scenario.subset = options.subset.clone();
        scenario.mixture = options.mixture.clone();
        scenario.predownload = self.predownload.or(options.predownload);
        scenario.cache_limit = self.cache_limit.or(options.cache_limit);
        scenario.compressed_cache = self.compressed_cache || options.compressed_cache;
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
