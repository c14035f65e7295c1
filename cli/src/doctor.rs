use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount};
use mds_format::Index;
use mds_reader::Scan;
use mds_reader::checkup::{Checkup, Stage};
use mds_store::{Cancel, Error, ErrorKind};
use serde_json::json;

use crate::corpus::CorpusFlags;
use crate::storage::{Opener, Storage};
use crate::terminal::{plain, print_json, seconds, spinner};

/// Time each stage of reading on this machine, and name the slowest.
///
/// It fetches shards for a while, and leaves nothing behind. A folder of few shards looks faster than
/// it is, since threads then share pages.
#[derive(clap::Args)]
pub struct Args {
    /// The folder or URL that holds index.json.
    #[arg(value_name = "DIR")]
    dataset: String,

    /// Where the cache would be, to time its disk. Without it, a folder of uncompressed shards
    /// is taken to be read in place, and anything else to be cached among temporary files.
    #[arg(long, value_name = "DIR")]
    local: Option<PathBuf>,

    /// The most time to spend measuring.
    #[arg(long, default_value_t = 30, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: u32,

    /// Print the result as JSON.
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    corpus: CorpusFlags,

    #[command(flatten)]
    storage: Storage,
}

/// With the default time for measuring, this keeps the whole under a minute.
const INDEX_PATIENCE: Duration = Duration::from_secs(20);

impl Args {
    pub fn run(self, opener: Opener) -> anyhow::Result<()> {
        let store =
            self.storage.open_stream(opener, &self.corpus.stream_at(&self.dataset)?, None)?;
        let time = Duration::from_secs(self.seconds.into());
        let began = Instant::now();
        let patience = INDEX_PATIENCE.max(time / 2);
        let place = store.location().clone();
        let cancel = Cancel::with_check(move || {
            if began.elapsed() < patience {
                Ok(())
            } else {
                Err(Error::new(
                    ErrorKind::Cancelled,
                    format_args!(
                        "the remote is the slowest stage: the index of {place} didn't arrive in {patience:?}"
                    ),
                ))
            }
        });
        let scan = Scan::open(store.clone(), cancel)?;
        let bar = spinner();
        let is_raw = scan
            .index()
            .shards
            .iter()
            .all(|entry| entry.zip_data.is_none() && !entry.raw_data.is_converted());
        let is_in_place = self.local.is_none() && store.location().as_path().is_some() && is_raw;
        let cache = (!is_in_place).then(|| self.local.unwrap_or_else(std::env::temp_dir));
        let checkup = Checkup::run(&store, scan.index(), cache.as_deref(), time, |stage| {
            bar.set_message(format!("timing: {}", name(stage)));
        });
        bar.finish_and_clear();
        let checkup = checkup?;
        let advice = advice(&checkup, scan.index(), is_in_place);
        Ok(if self.json {
            print_json(&to_json(&checkup, &advice))
        } else {
            print(&checkup, &advice)
        }?)
    }
}

fn name(stage: Stage) -> &'static str {
    match stage {
        Stage::Remote => "remote",
        Stage::Decompression => "decompression",
        Stage::DiskWrite => "disk write",
        Stage::DiskRead => "disk read",
        Stage::ImageDecoding => "image decoding",
        _ => "gather",
    }
}

fn advice(checkup: &Checkup, index: &Index, is_in_place: bool) -> Vec<String> {
    let compression = index.shards.iter().find_map(|entry| entry.settings.compression);
    let rewrite = |flags| format!("mds convert DIR --out NEW {flags}");
    let mut advice = Vec::new();
    match checkup.slowest() {
        Stage::Remote if is_in_place => {
            advice.push("give the folder as `remote`, with a `local` on a faster disk".into());
        }
        Stage::Remote if index.shards.iter().any(|entry| entry.raw_data.is_converted()) => {
            advice.extend(
                checkup
                    .better_fetches()
                    .map(|count| format!("parallel_fetches={count} gave more bandwidth")),
            );
            advice.push(
                "this stage also converts: columns=[...] leaves less to fetch and to convert"
                    .into(),
            );
            advice.push(
                "shared_cache=FOLDER lets nodes, and later jobs, convert each piece once".into(),
            );
            advice.push("mds convert DIR --out NEW does it once for all".into());
        }
        Stage::Remote => {
            advice.extend(
                checkup
                    .better_fetches()
                    .map(|count| format!("parallel_fetches={count} gave more bandwidth")),
            );
            let stored: f64 = index.shards.iter().map(|entry| entry.stored().bytes as f64).sum();
            let seconds_each = stored / index.shards.len() as f64 / checkup.bandwidths[0].1;
            if checkup.latency.as_secs_f64() > seconds_each / 2.0
                && stored < 32e6 * index.shards.len() as f64
            {
                advice.push(format!(
                    "larger shards would need fewer requests: {}",
                    rewrite("--size-limit 64mb")
                ));
            }
            advice.push(match compression {
                None => format!(
                    "compression would leave less to fetch: {}",
                    rewrite("--compression zstd")
                ),
                Some(_) => {
                    "compressed_cache=True spares later epochs their fetches, under a cache_limit"
                        .into()
                }
            });
            advice.push(
                "shared_cache=FOLDER lets nodes, and later jobs, fetch each shard once".into(),
            );
        }
        Stage::Decompression => {
            let flags = if compression
                .is_some_and(|compression| compression.codec() == mds_format::Codec::Zstd)
            {
                "--compression none"
            } else {
                "--compression zstd"
            };
            advice.push(format!("another codec would be faster: {}", rewrite(flags)));
            advice.push(
                "a cache_limit that holds all raw shards spares later epochs the work".into(),
            );
        }
        Stage::DiskWrite | Stage::DiskRead => {
            advice.push("put `local` on a faster disk, or in /dev/shm with a cache_limit".into());
            advice.push("a cache_limit below the free memory keeps reads in the page cache".into());
        }
        Stage::ImageDecoding => {
            if checkup.has_untiled_jpegs {
                advice.push(format!(
                    "tiled JPEGs decode faster, to the same pixels: {}",
                    rewrite("--jpeg-tiles")
                ));
            }
            advice.push(
                "this is the rate of batches(transforms=...) with Decode: Pillow is slower".into(),
            );
            advice
                .push("images that are stored nearer the size that is trained on cost less".into());
        }
        _ => {
            advice
                .push("batches(threads=N) or more DataLoader workers gather on more cores".into());
            advice.push("columns=[...] skips what isn't needed".into());
        }
    }
    advice
}

fn print(checkup: &Checkup, advice: &[String]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let rate = |bytes: f64| format!("{}/s", HumanBytes(bytes as u64));
    writeln!(out, "{:<22}{:>14}", "latency", seconds(checkup.latency.as_secs_f64()))?;
    for &(at_once, bytes) in &checkup.bandwidths {
        writeln!(out, "{:<22}{:>14}", format!("bandwidth, {at_once} at once"), rate(bytes))?;
    }
    writeln!(out, "\n{:<22}{:>14}{:>14}", "stage", "raw bytes", "samples/s")?;
    for &(stage, bytes) in &checkup.stages {
        let samples = HumanCount((bytes / checkup.sample_bytes) as u64).to_string();
        writeln!(out, "{:<22}{:>14}{samples:>14}", name(stage), rate(bytes))?;
    }
    let slowest = name(checkup.slowest());
    writeln!(out, "\nslowest: {slowest}. If this node trains on more samples a second than that:")?;
    advice.iter().try_for_each(|line| writeln!(out, "  - {}", plain(line)))
}

fn to_json(checkup: &Checkup, advice: &[String]) -> serde_json::Value {
    let bandwidths = checkup
        .bandwidths
        .iter()
        .map(|(at_once, rate)| json!({"at_once": at_once, "bytes_per_second": rate}));
    let stages = checkup.stages.iter().map(|&(stage, rate)| {
        (
            name(stage),
            json!({"bytes_per_second": rate, "samples_per_second": rate / checkup.sample_bytes}),
        )
    });
    json!({
        "latency_seconds": checkup.latency.as_secs_f64(),
        "bandwidths": Vec::from_iter(bandwidths),
        "stages": serde_json::Value::from_iter(stages),
        "slowest": name(checkup.slowest()),
        "advice": advice,
    })
}
