//! Checking all of a data set against its index.

use mds_format::{ShardEntry, Value, json};
use mds_sources::stored::HashCheck;
use mds_transform::for_each_in_order;

use super::{Digests, Scan};
use crate::{Result, Sample};

impl Scan {
    /// Checks each shard's sizes, offsets and hashes, and that its samples decode. Image files and
    /// pickles are not opened. `report` hears of every shard by its number, in any order. For a good
    /// one, it gets the name and the `xxh3_64` of each file that has no `xxh` hash in the index.
    pub fn verify(&self, mut report: impl FnMut(usize, Result<Digests>)) {
        // Some more than one core needs, since fetching is mostly waiting.
        let threads = mds_store::cores().clamp(4, 32);
        let verify = |(number, entry)| (number, self.verify_shard(entry));
        let shards = self.index.shards.iter().enumerate();
        for_each_in_order(shards, threads, verify, |(number, result)| report(number, result));
    }

    fn verify_shard(&self, entry: &ShardEntry) -> Result<Digests> {
        let (shard, digests) = self.read_checking(entry, HashCheck::All)?;
        super::samples_of(Ok(shard), 0).try_for_each(|sample| check_values(&sample?))?;
        Ok(digests)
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
