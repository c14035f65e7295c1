//! What a row alone doesn't tell of its values: their padding, type and range in the batch.

use std::collections::BTreeMap;

use mds_transform::Cell;

use super::numbers::{floats, range_of};
use crate::Ragged;
use crate::pipeline::{MadeRow, RankBatch};

/// By the values' names. For a row that is in no batch, it is empty.
#[derive(Default)]
pub(super) struct Batched {
    padded: BTreeMap<String, Padded>,
    types: BTreeMap<String, &'static str>,
    ranges: BTreeMap<String, [f64; 2]>,
}

/// The length that a batch gives an array, and whether padding comes first.
#[derive(Clone, Copy)]
pub(super) struct Padded {
    pub length: usize,
    pub is_left: bool,
}

impl Batched {
    pub fn of(RankBatch { rows, collated, options, .. }: &RankBatch) -> Self {
        let mut own = Self::default();
        for (name, array) in collated.iter().flat_map(|batch| batch.arrays()) {
            own.types.insert(name.into(), array.kind().name());
            if let Some(Ragged::Pad(padding)) = options.ragged.get(name)
                && let Some(&length) = array.shape().get(1)
            {
                own.padded.insert(name.into(), Padded { length, is_left: padding.is_left });
            }
        }
        for row in rows {
            let MadeRow::Sample { row, .. } = row else { continue };
            for (name, cell) in row.iter().filter(|(_, cell)| matches!(cell, Cell::Numbers(_))) {
                let so_far = own.ranges.get(name).into_iter().flatten();
                if let Some(range) = range_of(floats(cell).iter().chain(so_far)) {
                    own.ranges.insert(name.into(), range);
                }
            }
        }
        own
    }

    pub fn padded(&self, name: &str) -> Option<Padded> {
        self.padded.get(name).copied()
    }

    /// The type in the batch, if the row has another.
    pub fn cast(&self, name: &str, cell: &Cell<'_>) -> Option<&'static str> {
        let (own, _) = cell.type_and_shape().ok()??;
        self.types.get(name).copied().filter(|&kind| kind != own.to_string())
    }

    #[cfg(feature = "images")]
    pub fn range(&self, name: &str) -> Option<[f64; 2]> {
        self.ranges.get(name).copied()
    }
}
