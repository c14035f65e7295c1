//! Which inputs have been appended to a data set: a hidden file beside its index.
//!
//! An append that is killed before its first journal leaves nothing behind, and one that finishes
//! removes its journal. A receipt is what lets `--resume` tell the two apart.

use std::hash::{Hash, Hasher};

use mds_format::{Index, ShardEntry};
use mds_sources::Unit;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

pub const RECEIPTS_NAME: &str = ".mds-appended.json";

/// The files that a conversion reads, as hashes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct InputKey {
    /// Of their places and sizes.
    places: u64,
    /// Of their versions and sizes, if all have a version.
    versions: Option<u64>,
}

impl InputKey {
    pub fn of(units: &[Unit]) -> Self {
        let mut places = Xxh3::new();
        let mut versions = Some(Xxh3::new());
        for file in units.iter().flat_map(Unit::files) {
            (file.place(), file.stat.size).hash(&mut places);
            versions.take_if(|_| file.stat.version.is_none());
            if let Some(versions) = &mut versions {
                (&file.stat.version, file.stat.size).hash(versions);
            }
        }
        Self { places: places.finish(), versions: versions.map(|hasher| hasher.finish()) }
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Receipt {
    input: InputKey,
    /// A hash of the last entry that the append added. Once the index lacks that, this is void.
    last_shard: u64,
}

/// Whether a data set has an input's records.
#[derive(Debug, PartialEq)]
pub enum Appended {
    Yes,
    /// An input of the same names and sizes was appended, but it can't be shown to be this one.
    Perhaps,
    No,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Receipts(Vec<Receipt>);

impl Receipts {
    pub fn add(&mut self, input: InputKey, last_shard: &ShardEntry) {
        let receipt = Receipt { input, last_shard: xxh3_64(&last_shard.to_json()) };
        if !self.0.contains(&receipt) {
            self.0.push(receipt);
        }
    }

    pub fn look_up(&self, input: InputKey, index: &Index) -> Appended {
        let shards = Vec::from_iter(index.shards.iter().map(|entry| xxh3_64(&entry.to_json())));
        let valid = self.0.iter().filter(|receipt| shards.contains(&receipt.last_shard));
        let mut appended = valid.map(|receipt| receipt.input);
        if input.versions.is_some() && appended.clone().any(|old| old.versions == input.versions) {
            Appended::Yes
        } else if appended.any(|old| old.places == input.places) {
            Appended::Perhaps
        } else {
            Appended::No
        }
    }
}
