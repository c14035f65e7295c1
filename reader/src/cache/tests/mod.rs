//! The cache as a whole, over a store in memory that behaves as S3 does.

mod eviction;
mod fetching;
mod prefetching;
mod verifier;

use std::collections::BTreeMap;
use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use mds_format::{Schema, Value};
use mds_store::{Backend, Cancel, Download, Error, ErrorKind, Extent, Observer, Revision, Store};
use mds_writer::{Writer, WriterOptions};

use crate::{Dataset, DatasetOptions, Result, Stream};

const SHARDS: usize = 8;
const SAMPLES_PER_SHARD: u64 = 4;
const SAMPLES: u64 = SHARDS as u64 * SAMPLES_PER_SHARD;

/// How a data set is written. Whatever its letter, it has the same index unless it has hashes.
#[derive(Clone, Copy, Default)]
struct Recipe {
    hash: Option<&'static str>,
    compression: Option<&'static str>,
}

impl Recipe {
    /// Each sample is a thousand of `letter`.
    fn write(self, folder: &Path, letter: u8) {
        let mut options = WriterOptions::new(folder);
        options.size_limit = Some(4500);
        options.hashes = Some(self.hash.iter().map(|name| name.parse().unwrap()).collect());
        options.compression = self.compression.map(|name| name.parse().unwrap());
        let mut writer = Writer::create(Schema::new([("x", "bytes")]).unwrap(), options).unwrap();
        for _ in 0..SAMPLES {
            writer.write(&[("x", Value::Bytes(&[letter; 1000]))]).unwrap();
        }
        assert_eq!(writer.finish().unwrap().shards.len(), SHARDS);
    }
}

/// A version is a hash of the content, so the same bytes keep theirs when they are stored again.
#[derive(Clone, Default)]
struct Bucket(Arc<Mutex<Objects>>);

#[derive(Default)]
struct Objects {
    files: BTreeMap<String, (Vec<u8>, SystemTime)>,
    refusal: Option<ErrorKind>,
    /// Each like `GET index.json`.
    requests: Vec<String>,
}

impl Bucket {
    /// One that has held a data set for an hour.
    fn holding(recipe: Recipe, letter: u8) -> Self {
        let bucket = Self::default();
        bucket.upload(recipe, letter, |_| Some(minutes_ago(60)));
        bucket
    }

    fn objects(&self) -> MutexGuard<'_, Objects> {
        self.0.lock().unwrap()
    }

    /// Stores those files of a data set for which `time_of` gives a time.
    fn upload(&self, recipe: Recipe, letter: u8, time_of: impl Fn(&str) -> Option<SystemTime>) {
        let folder = tempfile::tempdir().unwrap();
        recipe.write(folder.path(), letter);
        for name in names_in(folder.path()) {
            if let Some(time) = time_of(&name) {
                let bytes = fs::read(folder.path().join(&name)).unwrap();
                self.objects().files.insert(name, (bytes, time));
            }
        }
    }

    fn rewrite(&self, recipe: Recipe, letter: u8) {
        self.upload(recipe, letter, |_| Some(SystemTime::now()));
    }

    /// Counts the requests so far that start like this, and forgets them all.
    fn take_requests(&self, start: &str) -> usize {
        let requests = std::mem::take(&mut self.objects().requests);
        requests.iter().filter(|request| request.starts_with(start)).count()
    }

    fn answer(&self, method: &str, name: &str) -> mds_store::Result<(Vec<u8>, Revision)> {
        let mut objects = self.objects();
        objects.requests.push(format!("{method} {name}"));
        if let Some(kind) = objects.refusal {
            return Err(Error::new(kind, "refused"));
        }
        let missing = || Error::new(ErrorKind::NotFound, "no such key");
        let (bytes, time) = objects.files.get(name).ok_or_else(missing)?.clone();
        let version = xxhash_rust::xxh3::xxh3_64(&bytes).to_string();
        let revision = Revision::new(Some(bytes.len() as u64), Some(version), Some(time));
        Ok((bytes, revision))
    }

    fn stream(&self, url: &str, cache: &Path) -> Stream {
        Stream::remote(Store::with_backend(url, self.clone()), cache)
    }

    fn open(&self, cache: &Path) -> Result<Dataset> {
        open(self.stream("s3://bucket/data", cache), None)
    }
}

impl Backend for Bucket {
    fn fetch(
        &self,
        name: &str,
        _: Extent,
        _: Arc<dyn Observer>,
        _: &Cancel,
    ) -> mds_store::Result<Download> {
        let (bytes, revision) = self.answer("GET", name)?;
        Ok(Download { body: Box::new(Cursor::new(bytes)), revision })
    }

    fn revision(&self, name: &str, _: &Cancel) -> mds_store::Result<Revision> {
        Ok(self.answer("HEAD", name)?.1)
    }

    fn put(&self, _: &str, _: &Path, _: &Cancel) -> mds_store::Result<()> {
        panic!("a reader stored a file")
    }

    fn delete(&self, _: &str, _: &Cancel) -> mds_store::Result<()> {
        panic!("a reader deleted a file")
    }

    fn list(&self, _: &Cancel) -> mds_store::Result<Vec<String>> {
        panic!("a reader needs no permission to list")
    }
}

fn minutes_ago(minutes: u64) -> SystemTime {
    SystemTime::now() - Duration::from_secs(60 * minutes)
}

/// File times move in ticks of some milliseconds.
fn let_the_clock_tick() {
    std::thread::sleep(Duration::from_millis(20));
}

fn open(stream: Stream, cache_limit: Option<u64>) -> Result<Dataset> {
    Dataset::open(vec![stream], DatasetOptions { cache_limit, ..DatasetOptions::default() })
}

/// The letter in a shard's samples.
fn letter(dataset: &Dataset, shard: usize) -> Result<char> {
    let sample = dataset.get(shard as u64 * SAMPLES_PER_SHARD)?;
    Ok(sample.get("x")?.as_bytes().unwrap()[999].into())
}

/// Each shard's letter, or `!` where reading it fails.
fn letters(dataset: &Dataset) -> String {
    (0..SHARDS).map(|shard| letter(dataset, shard).unwrap_or('!')).collect()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

fn shard_path(folder: &Path, shard: usize) -> PathBuf {
    folder.join(format!("shard.{shard:05}.mds"))
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("it should have failed").to_string();
    assert!(message.contains(expected), "{message}");
}
