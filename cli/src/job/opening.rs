//! A job's data set and the options of its batches, as its program has them.

use std::path::{Path, PathBuf};

use mds_reader::order::World;
use mds_reader::{BatchOptions, Dataset, Scan, Stream, StreamEntry};
use mds_store::Cancel;
use tempfile::TempDir;

use super::Job;
use super::transforms::TransformBuilder;
use crate::storage::{Opener, Storage};

pub struct Opened {
    pub dataset: Dataset,
    pub options: BatchOptions,
    /// The first rank's.
    pub world: World,
    /// After the data set, which must be closed before its cache goes.
    _scratch: TempDir,
}

pub struct Opening<'a> {
    pub storage: &'a Storage,
    pub opener: Opener,
    /// A folder for the shards, in place of a temporary one.
    pub cache: Option<&'a Path>,
}

impl Opening<'_> {
    /// The job may be running, so its own caches are left alone. Its Python functions are left out.
    pub fn open(&self, job: &Job) -> anyhow::Result<Opened> {
        let ranks = job.nodes.saturating_mul(job.ranks_per_node);
        let world = World::new(0, ranks, job.ranks_per_node)?;
        let file = &job.file;
        let mut builder = TransformBuilder::new(self.opener);
        let mut options = BatchOptions::default();
        options.transforms = builder.build(&file.transforms)?;
        options.filter = file.filter.clone();
        options.pack = file.pack.clone();
        options.bucket = file.bucket.clone();
        options.ragged = file.ragged.clone();
        options.on_error = file.on_error;
        options.count = file.count;
        options.steps = file.steps;

        let scratch = tempfile::tempdir()?;
        let cache = self.cache.unwrap_or(scratch.path());
        let mut streams = Vec::new();
        for (number, entry) in file.streams.iter().enumerate() {
            let mut stream = self.stream(entry, cache.join(number.to_string()))?;
            for (side, joined) in entry.join.iter().enumerate() {
                stream
                    .join
                    .push(self.stream(joined, cache.join(format!("{number}-joined-{side}")))?);
            }
            stream.on = entry.on.clone();
            stream.name = entry.name.clone();
            stream.weight = entry.weight;
            stream.subset = entry.subset.clone();
            stream.filter = entry.filter.clone();
            stream.exclude = entry.exclude.clone();
            stream.transforms = builder.build(&entry.transforms)?;
            streams.push(stream);
        }
        let mut of_dataset = file.options.clone();
        // Pickles are printed as Base64, and never run.
        of_dataset.allow_unsafe_types = true;
        of_dataset.cache_limit_of_job = of_dataset.cache_limit;
        of_dataset.cache_limit = of_dataset.cache_limit.filter(|_| {
            streams.iter().all(|stream| stream.remote.is_some() || stream.in_place.is_some())
        });
        Ok(Opened {
            dataset: Dataset::open(streams, of_dataset)?,
            options,
            world,
            _scratch: scratch,
        })
    }

    fn stream(&self, entry: &StreamEntry, cache: PathBuf) -> anyhow::Result<Stream> {
        if let Some(source) = self.storage.in_place(self.opener, entry)? {
            let mut stream = Stream::in_place(source);
            stream.local = cache;
            return Ok(stream);
        }
        let store = self.storage.open_stream(self.opener, entry, None)?;
        if let Some(folder) = store.location().as_path() {
            let scan = Scan::open(store.clone(), Cancel::never())?;
            if scan.index().shards.iter().all(|shard| shard.zip_data.is_none()) {
                return Ok(Stream::local(std::path::absolute(folder)?));
            }
        }
        Ok(Stream::remote(store, cache))
    }
}
