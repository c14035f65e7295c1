use std::io::{self, Write};

use serde_json::json;

use crate::corpus::CorpusFlags;
use crate::storage::{Opener, Storage};
use crate::terminal::{bytes_bar, count, plain, print_json};

/// Check every shard's size and hashes, and that every sample decodes.
///
/// Names each bad shard, and then exits with 1. Image files and pickles are not opened.
#[derive(clap::Args)]
pub struct Args {
    /// The folder or URL that holds index.json.
    #[arg(value_name = "DIR")]
    dataset: String,

    /// Print the result as JSON.
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    corpus: CorpusFlags,

    #[command(flatten)]
    storage: Storage,
}

impl Args {
    pub fn run(self, opener: Opener) -> anyhow::Result<()> {
        let scan =
            self.storage.scan_stream(opener, &self.corpus.stream_at(&self.dataset)?, None)?;
        let index = scan.index();
        let mut bad = Vec::new();
        let size = |at: usize| index.shards[at].stored().bytes;
        let bar = bytes_bar(Some((0..index.shards.len()).map(size).fold(0, u64::saturating_add)));
        scan.verify(|at, result| {
            bad.extend(result.err().map(|error| (at, error)));
            bar.inc(size(at));
        });
        bar.finish_and_clear();
        bad.sort_by_key(|(at, _)| *at);

        let samples = index.samples();
        let shards = index.shards.len() as u64;
        let unhashed =
            index.shards.iter().filter(|entry| entry.raw_data.hashes.is_empty()).count() as u64;
        let printed = if self.json {
            let bad = bad.iter().map(|(at, error)| json!({"shard": index.shards[*at].stored().basename, "error": error.to_string()}));
            print_json(
                &json!({"samples": samples, "shards": shards, "shards_without_hashes": unhashed, "bad": Vec::from_iter(bad)}),
            )
        } else if bad.is_empty() {
            let note = if unhashed > 0 {
                format!(" ({} without a hash to check)", count(unhashed, "shard"))
            } else {
                String::new()
            };
            writeln!(
                io::stdout(),
                "verified {} in {}{note}",
                count(samples, "sample"),
                count(shards, "shard")
            )
        } else {
            bad.iter().try_for_each(|(_, error)| writeln!(io::stdout(), "{}", plain(error)))
        };
        // Before `printed`, since a closed pipe counts as success.
        anyhow::ensure!(bad.is_empty(), "{} of {} failed", bad.len(), count(shards, "shard"));
        Ok(printed?)
    }
}
