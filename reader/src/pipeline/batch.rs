//! One batch, as a trainer gets it.

use mds_format::Value;
use mds_transform::{Cell, Row};

use super::sink::host::HostArray;
use crate::Result;
use crate::error::invalid;
use crate::shard::Sample;
use crate::state::{Checkpoint, Position};

/// Some samples, by column. Numbers and arrays are joined into one array each, and all else is a list.
pub struct Batch<A = HostArray> {
    pub(super) size: usize,
    pub(super) ids: Vec<u64>,
    pub(super) columns: Columns<A>,
    pub(super) position: Position,
}

pub(super) struct Columns<A> {
    pub arrays: Vec<(String, A)>,
    /// The names of all lists.
    pub lists: Vec<String>,
    /// Those of them that own their values.
    pub made: Vec<(String, Vec<Cell<'static>>)>,
    /// What the others are read from.
    pub samples: Vec<Sample>,
    /// In place of all those but the arrays of ids and marks, if the caller collates.
    pub rows: Vec<Row<'static>>,
    pub constants: Vec<(&'static str, Constant)>,
}

impl<A> Columns<A> {
    pub fn none() -> Self {
        let (arrays, lists, made, samples, rows, constants) = Default::default();
        Self { arrays, lists, made, samples, rows, constants }
    }
}

/// A value of a whole batch, which stays on the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Constant {
    /// Such as the length of the longest piece.
    Int(u64),
    /// A model's flag.
    Bool(bool),
}

impl<A> Batch<A> {
    /// The number of samples, or of packed rows.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The id of each sample. In packed rows, of each piece's.
    pub fn ids(&self) -> &[u64] {
        &self.ids
    }

    /// What gives [`Self::checkpoint`] later, without the batch.
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// Where reading goes on after this batch, for a rank's only reader.
    pub fn checkpoint(&self) -> Checkpoint {
        self.position.checkpoint()
    }

    /// A column of numbers or arrays, with an axis for the samples first; or a mask, or offsets.
    pub fn array(&self, name: &str) -> Result<&A> {
        let found = self.columns.arrays.iter().find(|(own, _)| own == name).map(|(_, array)| array);
        found.ok_or_else(|| {
            if self.columns.lists.iter().any(|own| own == name) {
                invalid!("{name:?} is no array but a list: use `Batch::list`")
            } else {
                invalid!("the batch has no array {name:?}")
            }
        })
    }

    /// All arrays, each after its name.
    pub fn arrays(&self) -> impl Iterator<Item = (&str, &A)> {
        self.columns.arrays.iter().map(|(name, array)| (&**name, array))
    }

    /// Takes the arrays out, each with its name, for keeping.
    pub fn take_arrays(&mut self) -> Vec<(String, A)> {
        std::mem::take(&mut self.columns.arrays)
    }

    /// Takes out the transformed rows, if [`collate`](crate::BatchOptions::collate) is off. The only
    /// arrays then are `sample_id`, `stream_id` and `is_padding`, where they are asked for.
    pub fn take_rows(&mut self) -> Vec<Row<'static>> {
        std::mem::take(&mut self.columns.rows)
    }

    /// What a packed batch's layout has besides arrays.
    pub fn constants(&self) -> &[(&'static str, Constant)] {
        &self.columns.constants
    }

    /// The names of the columns that are lists.
    pub fn list_names(&self) -> &[String] {
        &self.columns.lists
    }

    /// A column of text, bytes or the like. Its values are read from the shards, which stay open
    /// for as long as the batch lives.
    pub fn list(&self, name: &str) -> Result<Vec<Value<'_>>> {
        if !self.columns.lists.iter().any(|own| own == name) {
            return Err(invalid!("the batch has no list {name:?}"));
        }
        let Some(cells) = self.made_list(name) else {
            return self.columns.samples.iter().map(|sample| sample.get(name)).collect();
        };
        let values = cells.iter().map(|cell| match cell.value() {
            Ok(Some(value)) => Ok(value),
            Ok(None) => {
                Err(invalid!("the list {name:?} holds a transform's own objects: use `made_list`"))
            }
            Err(cause) => Err(invalid!("the list {name:?}: {cause}")),
        });
        values.collect()
    }

    /// A list that isn't read from the shards, such as one that a transform made.
    pub fn made_list(&self, name: &str) -> Option<&[Cell<'static>]> {
        self.columns.made.iter().find(|(own, _)| own == name).map(|(_, cells)| &cells[..])
    }

    /// The samples that the other lists are read from. Without such a list, there are none.
    pub fn listed_samples(&self) -> &[Sample] {
        &self.columns.samples
    }
}
