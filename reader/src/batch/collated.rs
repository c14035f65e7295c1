//! One batch, as a trainer gets it.

use mds_format::Value;

use super::host::HostArray;
use crate::Result;
use crate::error::invalid;
use crate::order::{Checkpoint, Position};
use crate::shard::Sample;

/// Some samples, by column. Numbers and arrays are joined into one array each, and all else is a list.
pub struct Batch<A = HostArray> {
    pub(super) ids: Vec<u64>,
    pub(super) arrays: Vec<(String, A)>,
    pub(super) lists: Vec<String>,
    pub(super) samples: Vec<Sample>,
    pub(super) position: Position,
}

impl<A> Batch<A> {
    /// The id of each sample.
    pub fn ids(&self) -> &[u64] {
        &self.ids
    }

    /// Where reading goes on after this batch.
    pub fn checkpoint(&self) -> Checkpoint {
        self.position.checkpoint()
    }

    /// A column of numbers or arrays, with an axis for the samples first; or a mask, or offsets.
    pub fn array(&self, name: &str) -> Result<&A> {
        let found = self.arrays.iter().find(|(own, _)| own == name).map(|(_, array)| array);
        found.ok_or_else(|| invalid!("the batch has no array {name:?}"))
    }

    /// Takes the arrays out, each with its name, for keeping.
    pub fn take_arrays(&mut self) -> Vec<(String, A)> {
        std::mem::take(&mut self.arrays)
    }

    /// The names of the columns that are lists.
    pub fn list_names(&self) -> &[String] {
        &self.lists
    }

    /// A column of text, bytes or the like. Its values are read from the shards, which stay open
    /// for as long as the batch lives.
    pub fn list(&self, name: &str) -> Result<Vec<Value<'_>>> {
        if !self.lists.iter().any(|own| own == name) {
            return Err(invalid!("the batch has no list {name:?}"));
        }
        self.samples.iter().map(|sample| sample.get(name)).collect()
    }

    /// The samples that the lists are read from. Without a list, there are none.
    pub fn listed_samples(&self) -> &[Sample] {
        &self.samples
    }
}
