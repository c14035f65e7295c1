mod chart;
mod page;
mod report;
mod tokens;

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use mds_format::{Column, Index};
use mds_reader::StreamEntry;
use mds_reader::forecast::{Forecast, InDocuments, PlannedStream, Scenario, with_joined};

use self::report::Report;
use crate::job::{Job, JobFlags, Opening, parse_count};
use crate::storage::{Opener, Storage};
use crate::terminal::{self, plain, print_json};

/// Forecast a job: its streams' tokens, what it will fetch and wait for, and the cache that it needs.
///
/// The real sample order and eviction policy are run on the indexes. If the job file has `pack`, its
/// transforms also run on a sample of each stream.
///
/// With a fixed `predownload`, the bytes fetched are within 5% of a real run's. Otherwise slow fetches
/// widen the look-ahead, so for a small cache give the true --step-time and --latency. Decompression
/// and disks are not modelled.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limited").args(["cache_limit", "config"]).multiple(true))]
pub struct Args {
    /// DataLoader workers of each rank. [default: 0]
    #[arg(long, value_name = "N")]
    workers: Option<u64>,

    /// The job packs in this many lanes, and nothing is to be measured. Give --batch-size as the
    /// documents in a batch, on average.
    #[arg(long, value_name = "N")]
    lanes: Option<u64>,

    /// The standard deviation of the documents' lengths, over their mean.
    #[arg(long, default_value_t = Scenario::default().length_spread, value_name = "RATIO", requires = "lanes")]
    length_spread: f64,

    /// Epochs, starting with an empty cache, for a job without `steps`. [default: 2]
    #[arg(long, value_name = "N", conflicts_with = "steps")]
    epochs: Option<u64>,

    /// The job's steps, such as 250k.
    #[arg(long, value_name = "N", value_parser = parse_count)]
    steps: Option<u64>,

    /// Measure every sample of a packed job, however long that takes.
    #[arg(long, conflicts_with = "lanes")]
    exact: bool,

    /// A folder that keeps the shards that are fetched to be measured. [default: a temporary one]
    #[arg(long, value_name = "DIR", conflicts_with = "lanes")]
    cache: Option<PathBuf>,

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
        let mut job = self.job.read()?;
        self.storage.check_job(&job.file.streams)?;
        job.file.steps = self.steps.or(job.file.steps);
        let is_measured = job.file.pack.is_some() && self.lanes.is_none();
        self.check(&job, is_measured)?;
        // Before the work, so that a wrong path is refused at once.
        let page = self.html.as_deref().map(mds_reader::internal::html::create).transpose()?;
        let opening = Opening { storage: &self.storage, opener, cache: self.cache.as_deref() };
        let opened = is_measured.then(|| opening.open(&job)).transpose()?;
        let tokens = opened.as_ref().map(|it| tokens::plan(&job, it, self.exact)).transpose()?;
        let mut known = opened.iter().flat_map(|it| it.dataset.indexes());
        let indexes = job.file.streams.iter().map(|stream| match known.next() {
            Some(index) if stream.join.is_empty() => Ok(Cow::Borrowed(index)),
            _ => self.index_of(stream, &job, opener).map(Cow::Owned),
        });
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
        let mut scenario = self.scenario(&job);
        let has_steps = job.file.steps.is_some();
        let in_documents =
            tokens.as_ref().map(|it| InDocuments::new(&scenario, &streams, it, has_steps));
        let in_documents = in_documents.transpose()?;
        if let Some(steps) = job.file.steps.filter(|_| !is_measured) {
            scenario.cover(&streams, steps)?;
        }
        let simulated = in_documents.as_ref().map_or(&scenario, |it| &it.scenario);
        let bar = terminal::steps_bar(1);
        let forecast = Forecast::of_streams(&streams, simulated, |done, all| {
            bar.set_length(all);
            bar.set_position(done);
        });
        bar.finish_and_clear();
        let mut forecast = forecast?;
        scenario.lanes = simulated.lanes;
        if let Some((in_documents, tokens)) = in_documents.as_ref().zip(tokens.as_ref()) {
            in_documents.restate(&mut forecast, tokens);
        } else {
            forecast.notices.extend(tokens::notice_of_unmeasured(&job));
        }
        forecast.notices.iter().for_each(|notice| terminal::report("warning", notice));

        let report = Report { job: &job, streams, scenario, forecast, tokens };
        if let Some(mut page) = page {
            page.write_all(page::render(&report).as_bytes())?;
            page.publish()?;
        }
        if self.json {
            return Ok(print_json(&report.to_json())?);
        }
        let mut out = io::stdout().lock();
        report.tokens.iter().try_for_each(|tokens| writeln!(out, "{tokens}\n"))?;
        for (label, text) in report.rows() {
            writeln!(out, "{label:<22}{}", plain(text))?;
        }
        Ok(report.advice().iter().try_for_each(|line| writeln!(out, "\n{line}"))?)
    }

    fn check(&self, job: &Job, is_measured: bool) -> anyhow::Result<()> {
        ensure!(
            is_measured || !self.exact && self.cache.is_none(),
            "--exact and --cache are for a job file that has `pack`"
        );
        let needs_steps = is_measured && job.file.options.mixture.is_some();
        ensure!(
            self.epochs.is_none() || job.file.steps.is_none() && !needs_steps,
            "this job's length is its `steps`: give --steps in place of --epochs"
        );
        ensure!(job.file.steps != Some(0), "`steps` must be above 0");
        Ok(())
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
        scenario.epochs = self.epochs.unwrap_or(scenario.epochs);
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
