//! Packing documents into rows of one length, as they are read.
//!
//! A [`Packer`]'s rows follow from its documents alone. So its [state](PackerState) is a few
//! numbers and never tokens, and another one goes on from there by reading those documents again.

mod fill;
mod packer;
mod subset_sum;

use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use mds_format::DType;

pub use self::fill::{PackedArray, cumulative_lengths};
pub use self::packer::{Packer, PackerState};
use crate::row::{Numbers, Row};
use crate::transform::{INPUT_IDS, LABELS, labels_of};
use crate::{Error, Result};

/// How to pack.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Pack {
    /// The tokens in a row.
    pub length: usize,
    /// The column with each document's ids: `input_ids` unless set. Its `labels` are carried along.
    pub column: String,
    /// Whether documents are cut.
    pub method: PackMethod,
    /// How many packers the rows come from in turn. Unless set, the first run's global batch size.
    pub lanes: Option<u64>,
    /// The id that fills a row up.
    pub pad: i64,
}

impl Pack {
    /// The longest row.
    pub const MAX_LENGTH: usize = 1 << 24;

    /// Rows of `length` tokens, across which documents are cut.
    pub fn new(length: usize) -> Self {
        Self { length, column: INPUT_IDS.into(), method: PackMethod::Concat, lanes: None, pad: 0 }
    }

    /// Refuses a length that no row can have.
    pub fn check(&self) -> Result<()> {
        match self.length {
            1..=Self::MAX_LENGTH => Ok(()),
            length => Err(Error::Invalid(format!(
                "a row's length must be from 1 to 2**24, but is {length}"
            ))),
        }
    }
}

/// Whether documents are cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PackMethod {
    /// Documents follow each other, and are cut where a row ends. Nothing is wasted.
    Concat,
    /// Each document that fits a row stays whole. Those that follow soon are chosen to fill it.
    BestFit,
}

impl PackMethod {
    /// What [`FromStr`] takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Concat => "concat",
            Self::BestFit => "best_fit",
        }
    }
}

impl FromStr for PackMethod {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = [Self::Concat, Self::BestFit].into_iter().find(|own| own.name() == name);
        found.ok_or_else(|| {
            Error::Invalid(format!("`method` must be concat or best_fit, but is {name:?}"))
        })
    }
}

/// One sample's tokens.
#[derive(Debug)]
pub struct Document {
    /// The sample's id.
    pub id: u64,
    tokens: Numbers<'static>,
    /// Without them, every token is trained on.
    labels: Option<Numbers<'static>>,
}

impl Document {
    /// Takes a row's ids, and its labels if it has any.
    pub fn of(id: u64, mut row: Row<'_>, pack: &Pack) -> Result<Self> {
        row.require(&pack.column)?;
        let mut others = row.names().filter(|name| name.ends_with(LABELS));
        let own_labels = others.find(|name| **name == labels_of(&pack.column)).map(String::from);
        drop(others);
        let labels = own_labels.or_else(|| row.get(LABELS).map(|_| LABELS.into()));
        let mut take = |name: &str| {
            let refuse = |what: &str| {
                format!("packing needs one axis of integers, but {name:?} holds {what}")
            };
            row.parse_numbers(name)?;
            let numbers = match row.remove(name) {
                Some(crate::Cell::Numbers(numbers)) => numbers.into_owned(),
                Some(cell) => {
                    let numbers =
                        cell.numbers()?.ok_or_else(|| Error::Invalid(refuse(cell.kind())))?;
                    numbers.into_owned()
                }
                None => return Err(Error::Invalid(refuse("nothing"))),
            };
            match numbers.shape.len() == 1 && !numbers.dtype.is_float() {
                true => Ok(numbers),
                false => Err(Error::Invalid(refuse(&format!(
                    "{} of the shape {:?}",
                    numbers.dtype, numbers.shape
                )))),
            }
        };
        let tokens = take(&pack.column)?;
        let labels = labels.map(|name| take(&name)).transpose()?;
        if let Some(labels) = labels.as_ref().filter(|labels| labels.shape != tokens.shape) {
            return Err(Error::BadRow(format!(
                "it has {} ids, but {} labels",
                tokens.shape[0], labels.shape[0]
            )));
        }
        Ok(Self { id, tokens, labels })
    }

    /// Stands for a sample that is left out.
    pub fn empty(id: u64) -> Self {
        let tokens = Numbers {
            dtype: DType::I64,
            shape: [0].into_iter().collect(),
            bytes: Vec::new().into(),
        };
        Self { id, tokens, labels: None }
    }

    /// The number of tokens.
    pub fn len(&self) -> usize {
        self.tokens.shape[0]
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// One row, before its tokens are copied anywhere.
#[derive(Debug, Default)]
pub struct PackedRow {
    /// Documents, each with those of its tokens that are in this row.
    pieces: Vec<(Arc<Document>, Range<usize>)>,
    tokens: usize,
}

impl PackedRow {
    /// The tokens in it, without padding.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// The sample id of each piece.
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.pieces.iter().map(|(document, _)| document.id)
    }

    /// The tokens in each piece.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.pieces.iter().map(|(_, tokens)| tokens.len())
    }

    fn push(&mut self, document: &Arc<Document>, tokens: Range<usize>) {
        if !tokens.is_empty() {
            self.tokens += tokens.len();
            self.pieces.push((document.clone(), tokens));
        }
    }
}
