use std::path::PathBuf;

use anyhow::ensure;
use mds_reader::{Dataset, DatasetOptions, PeerCache, Stream};

use crate::corpus::CorpusFlags;
use crate::storage::{Opener, Storage};
use crate::terminal::plain;

/// Serve a cache to the nodes of jobs that name it in their `peer_cache`, until it is interrupted.
///
/// The token is read from MDS_PEER_TOKEN. The traffic is not encrypted. For an index without hashes, give
/// --remote as the jobs spell it, and run this as the user who filled the cache.
#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds index.json, and some or all of its shards. With --format, the jobs' `local`.
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// The address to listen at.
    #[arg(long, value_name = "HOST:PORT")]
    listen: String,

    /// What the folder is a cache of, as the jobs spell it. Needed unless the index has hashes.
    /// It is this that --format describes.
    #[arg(long, value_name = "URL")]
    remote: Option<String>,

    /// With --format: the data set's `columns`, if the jobs choose some.
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "format")]
    columns: Option<Vec<String>>,

    #[command(flatten)]
    corpus: CorpusFlags,

    #[command(flatten)]
    storage: Storage,
}

impl Args {
    pub fn run(self, opener: Opener) -> anyhow::Result<()> {
        let token = PeerCache::token_from_environment()?;
        let mut stream = Stream::local(&self.folder);
        match &self.remote {
            Some(url) => {
                stream.in_place = self.storage.in_place(opener, &self.corpus.stream_at(url)?)?;
                if stream.in_place.is_none() {
                    stream.remote = Some(self.storage.open(opener, url, false)?);
                }
            }
            None => {
                ensure!(self.corpus.format.is_none(), "with --format, give the corpus as --remote")
            }
        }
        let mut options = DatasetOptions::default();
        options.columns = self.columns;
        options.peer_cache = Some(PeerCache::new(vec![self.listen.clone()], 0, &token));
        // Nothing is decoded here.
        options.allow_unsafe_types = true;
        let dataset = Dataset::open(vec![stream], options)?;
        let has_hashes = || {
            dataset
                .indexes()
                .flat_map(|index| &index.shards)
                .all(|entry| !entry.raw_data.hashes.is_empty())
        };
        ensure!(
            self.remote.is_some() || has_hashes(),
            "the index has no hashes, so only its remote can tell whose shards these are: give --remote"
        );
        ensure!(dataset.is_serving_peers(), "{} is in use", self.listen);
        eprintln!("serving {} at {}", plain(self.folder.display().to_string()), self.listen);
        loop {
            std::thread::park();
        }
    }
}
