use std::collections::BTreeMap;

use mds_format::{DType, Scalar};

use crate::Result;
use crate::error::invalid;

/// What to gather into each batch, and how. Its size is the order's `batch_size`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BatchOptions {
    /// The columns to read. Unless set, the data set's.
    pub columns: Option<Vec<String>>,
    /// How to join the arrays of each column in which they vary in length.
    pub ragged: BTreeMap<String, Ragged>,
    /// The type that an array gets, by its name. See [`DType::cast`].
    pub casts: BTreeMap<String, DType>,
    /// Encodings whose values stay a list even if they are numbers, such as `int` or `ndarray`.
    pub listed_encodings: Vec<String>,
    /// Whether to leave out a last batch that is short.
    pub drop_last: bool,
    /// How many batches are gathered ahead: 8 unless set.
    pub prefetch: usize,
    /// How many threads gather: 2 unless set.
    pub threads: usize,
    /// For a GPU, how many pinned buffers take turns: 2 unless set.
    pub pinned_buffers: usize,
}

/// How to join arrays whose first axes differ in length.
#[derive(Debug, Clone)]
pub enum Ragged {
    /// Each is padded to one length.
    Pad(Padding),
    /// They follow each other. The array of this name has their starts, and then the last's end.
    Flat {
        /// The name of that array, which is `int64` unless cast.
        offsets: String,
    },
}

/// Pads arrays at their ends, to the longest in the batch.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Padding {
    /// What to pad with: 0 unless set.
    pub value: Scalar,
    /// Longer arrays are cut to this.
    pub max_length: Option<usize>,
    /// The length is rounded up to a multiple of this.
    pub multiple_of: usize,
    /// The name of an array with 1 for values and 0 for padding: `attention_mask` unless set. It is
    /// `int64` unless cast.
    pub mask: Option<String>,
}

impl Default for Padding {
    fn default() -> Self {
        Self {
            value: Scalar::I64(0),
            max_length: None,
            multiple_of: 1,
            mask: Some("attention_mask".into()),
        }
    }
}

impl Default for BatchOptions {
    fn default() -> Self {
        Self {
            columns: None,
            ragged: BTreeMap::new(),
            casts: BTreeMap::new(),
            listed_encodings: Vec::new(),
            drop_last: false,
            prefetch: 8,
            threads: 2,
            pinned_buffers: 2,
        }
    }
}

impl BatchOptions {
    pub(super) fn check(&self) -> Result<()> {
        let counts = [
            ("prefetch", self.prefetch, 1),
            ("threads", self.threads, 1),
            ("pinned_buffers", self.pinned_buffers, 2),
        ];
        for (name, count, least) in counts {
            if !(least..=1024).contains(&count) {
                return Err(invalid!("`{name}` must be from {least} to 1024, but is {count}"));
            }
        }
        for (column, ragged) in &self.ragged {
            if let Ragged::Pad(Padding { max_length, multiple_of, .. }) = *ragged
                && (!(1..=1 << 24).contains(&multiple_of)
                    || max_length.is_some_and(|max| max == 0 || max % multiple_of != 0))
            {
                return Err(invalid!(
                    "padding {column:?}: `multiple_of` must be from 1 to 2^24, and `max_length` a positive multiple of it"
                ));
            }
        }
        Ok(())
    }
}
