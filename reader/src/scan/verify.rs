//! Checking all of a data set against its index.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mds_format::{FileInfo, HashAlgorithm, Hasher, ShardEntry, Value, json};

use super::Scan;
use crate::{Error, Result, Sample};

impl Scan {
    /// Checks each shard's sizes, offsets and hashes, and that its samples decode. Image files and
    /// pickles are not opened. `report` hears of every shard by its number, in any order.
    pub fn verify(&self, mut report: impl FnMut(usize, Result<()>)) {
        let (next, (done, results)) = (AtomicUsize::new(0), crossbeam_channel::unbounded());
        // Some more than one core needs, since fetching is mostly waiting.
        let threads = crate::parallel::cores().clamp(4, 32);
        std::thread::scope(|scope| {
            for done in std::iter::repeat_n(done, threads) {
                let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
                let mut shards = numbers.map_while(|at| Some((at, self.index.shards.get(at)?)));
                scope.spawn(move || {
                    shards.try_for_each(|(at, it)| done.send((at, self.verify_shard(it))).ok())
                });
            }
            results.iter().for_each(|(at, result)| report(at, result));
        });
    }

    fn verify_shard(&self, entry: &ShardEntry) -> Result<()> {
        super::samples_of(self.read(entry, true), 0).try_for_each(|sample| check_values(&sample?))
    }
}

fn check_values(sample: &Sample) -> Result<()> {
    for (column, value) in sample.schema().columns().iter().zip(sample.values()?) {
        let checked = match value {
            Value::Json(text) => json::respell(text.as_bytes(), &mut Vec::new()),
            Value::Number(text) if !is_number(column.encoding_name(), text.trim()) => {
                Err(mds_format::Error::Corrupt("it holds no number".into()))
            }
            _ => Ok(()),
        };
        checked
            .map_err(|cause| sample.blame(cause.at(format_args!("column {:?}", column.name()))))?;
    }
    Ok(())
}

fn is_number(encoding: &str, text: &str) -> bool {
    let is_integer = || !text.contains(|c: char| c == '.' || c.is_alphabetic());
    text == "sNaN" || text.parse::<f64>().is_ok() && (encoding != "str_int" || is_integer())
}

/// Every hash that the index has of one file.
pub(super) struct Hashes<'a>(&'a FileInfo, Vec<(HashAlgorithm, Hasher)>);

impl<'a> Hashes<'a> {
    pub fn of(file: &'a FileInfo, place: &str) -> Result<Self> {
        let hashers = file
            .hashes
            .iter()
            .map(|(name, _)| name.parse().map(|it: HashAlgorithm| (it, it.hasher())));
        let hashers =
            hashers.collect::<Result<_, _>>().map_err(|cause| Error::damaged(place, cause))?;
        Ok(Self(file, hashers))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.1.iter_mut().for_each(|(_, hasher)| hasher.update(bytes));
    }

    pub fn check(self, place: &str) -> Result<()> {
        let checked =
            self.1.into_iter().try_for_each(|(hash, hasher)| self.0.check_hash(hash, hasher));
        checked.map_err(|cause| Error::damaged(place, cause))
    }
}

impl Write for Hashes<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
