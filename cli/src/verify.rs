use std::collections::HashMap;
use std::io::{self, Write};

use mds_store::Cancel;
use serde_json::json;

use crate::corpus::CorpusFlags;
use crate::storage::{Opener, Storage};
use crate::terminal::{bytes_bar, count, plain, print_json};

/// Check every shard's size and hashes, and that every sample decodes.
///
/// Names each bad shard, and then exits with 1. Image files and pickles are not opened. Without
/// hashes, a changed value that still decodes can't be seen.
#[derive(clap::Args)]
pub struct Args {
    /// The folder or URL that holds index.json.
    #[arg(value_name = "DIR")]
    dataset: String,

    /// If all is well, put an xxh3_64 into the index for each file that has no xxh hash.
    ///
    /// The shards stay as they are, and so do caches and checkpoints.
    #[arg(long, conflicts_with = "format")]
    add_hashes: bool,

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
        let open_for_writing = || self.storage.open(opener, &self.dataset, true);
        let store = self.add_hashes.then(open_for_writing).transpose()?;
        // Before hours of work.
        store.iter().try_for_each(|store| store.check_writable(&Cancel::never()))?;
        let mut bad = Vec::new();
        let mut digests = HashMap::new();
        let mut newly_hashed = 0;
        let size = |at: usize| index.shards[at].stored().bytes;
        let bar = bytes_bar(Some((0..index.shards.len()).map(size).fold(0, u64::saturating_add)));
        scan.verify(|at, result| {
            match result {
                Ok(own) if self.add_hashes && !own.is_empty() => {
                    digests.extend(own);
                    newly_hashed += 1;
                }
                Ok(_) => {}
                Err(error) => bad.push((at, error)),
            }
            bar.inc(size(at));
        });
        bar.finish_and_clear();
        bad.sort_by_key(|(at, _)| *at);

        let samples = index.samples();
        let shards = index.shards.len() as u64;
        let mut unhashed =
            index.shards.iter().filter(|entry| entry.raw_data.hashes.is_empty()).count() as u64;
        match store.filter(|_| bad.is_empty() && newly_hashed > 0) {
            Some(store) => {
                mds_writer::add_hashes(&store, index, &digests, &Cancel::never())?;
                unhashed = 0;
            }
            None => newly_hashed = 0,
        }
        let printed = if self.json {
            let bad = bad.iter().map(|(at, error)| json!({"shard": index.shards[*at].stored().basename, "error": error.to_string()}));
            print_json(
                &json!({"samples": samples, "shards": shards, "shards_without_hashes": unhashed, "shards_given_hashes": newly_hashed, "bad": Vec::from_iter(bad)}),
            )
        } else if bad.is_empty() {
            let note = if newly_hashed > 0 {
                format!(", and added the hashes of {}", count(newly_hashed, "shard"))
            } else if unhashed > 0 {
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
