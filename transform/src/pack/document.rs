//! One sample's tokens, and what goes with them into a packed row.

use std::borrow::Cow;
use std::ops::Range;

use mds_format::DType;

use super::{Overlong, Pack, as_integers};
use crate::row::{Cell, Numbers, Row};
use crate::transform::{IGNORED, LABELS, labels_of};
use crate::{Error, Result};

/// One sample's tokens.
#[derive(Debug, Clone)]
// A packer reads only the length, which so shares a cache line with an `Arc`'s count.
#[repr(C)]
pub struct Document {
    /// The tokens that are kept.
    len: usize,
    /// The sample's id.
    pub id: u64,
    pub(super) tokens: Numbers<'static>,
    /// Without them, every token is trained on.
    pub(super) labels: Option<Numbers<'static>>,
    /// The values of [`Pack::per_token`], in its order.
    pub per_token: Vec<Numbers<'static>>,
    /// Its other columns, which come once for each piece.
    pub others: Row<'static>,
}

impl Document {
    /// Takes a row's ids, its labels if it has any, and those of its other columns that it `keeps`.
    pub fn of(
        id: u64,
        mut row: Row<'_>,
        pack: &Pack,
        keeps: impl Fn(&str, &Cell<'_>) -> bool,
    ) -> Result<Self> {
        let own_labels = |name: &&str| name.ends_with(LABELS) && *name == labels_of(&pack.column);
        let labels = row.names().find(own_labels).map(String::from);
        let labels = labels.or_else(|| row.get(LABELS).map(|_| LABELS.into()));
        let tokens = take_ids(&mut row, &pack.column)?;
        let len = tokens.shape[0];
        let of_tokens = |name: &str, numbers: Numbers<'static>| match numbers.shape.first() {
            Some(&own) if own == len => Ok(numbers),
            own => {
                Err(Error::BadRow(format!("it has {len} ids, but {} {name}", own.unwrap_or(&1))))
            }
        };
        let labels =
            labels.map(|name| of_tokens(LABELS, take_ids(&mut row, &name)?)).transpose()?;
        let per_token = pack.per_token.iter().map(|name| of_tokens(name, take(&mut row, name)?));
        let per_token = per_token.collect::<Result<_>>()?;
        let mut others = Row::default();
        for (name, cell) in row.iter().filter(|(name, cell)| keeps(name, cell)) {
            others.set(name.to_owned(), cell.clone().into_owned());
        }
        Ok(Self { id, tokens, labels, per_token, others, len })
    }

    /// Stands for a sample that is left out.
    pub fn empty(id: u64) -> Self {
        let tokens = Numbers::from_slice::<i64>(&[]);
        Self { id, tokens, labels: None, per_token: Vec::new(), others: Row::default(), len: 0 }
    }

    /// The same with zeros for its damaged arrays, so that it can show which columns there are.
    pub fn without_damage(&self) -> Self {
        let mut own = self.clone();
        for cell in own.others.cells_mut() {
            if let Cell::Deferred(array) = cell
                && array.prepared().is_err()
            {
                let (dtype, shape) = (array.dtype(), array.shape());
                let bytes = vec![0; shape.iter().product::<usize>() * dtype.size()].into();
                *cell = Cell::Numbers(Numbers { dtype, shape, bytes });
            }
        }
        own
    }

    /// The number of tokens.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The tokens that are trained on.
    pub fn trained(&self) -> Result<usize> {
        self.trained_in(0..self.len)
    }

    /// Whether one token is.
    pub fn is_trained_at(&self, token: usize) -> bool {
        self.trained_in(token..token + 1).is_ok_and(|count| count == 1)
    }

    pub(super) fn trained_in(&self, tokens: Range<usize>) -> Result<usize> {
        let Some(labels) = &self.labels else { return Ok(tokens.len()) };
        let size = labels.dtype.size();
        let mut bytes = Cow::Borrowed(&labels.bytes[tokens.start * size..tokens.end * size]);
        if labels.dtype != DType::I64 {
            let mut cast = vec![0; tokens.len() * DType::I64.size()];
            labels.dtype.cast(&bytes, DType::I64, &mut cast)?;
            bytes = cast.into();
        }
        Ok(bytes.as_chunks().0.iter().filter(|&&label| label != IGNORED.to_le_bytes()).count())
    }

    /// Truncates or drops it, if it is longer than a row and isn't to be split.
    pub fn fit(&mut self, pack: &Pack) -> Result<()> {
        match pack.overlong() {
            _ if self.len <= pack.length => {}
            Overlong::Split => {}
            Overlong::Drop => self.len = 0,
            Overlong::Truncate => {
                self.len = pack.length;
                // The prompt alone fills the row.
                if self.trained()? == 0 || self.has_lost_an_image(pack)? {
                    self.len = 0;
                }
            }
        }
        Ok(())
    }

    fn has_lost_an_image(&self, pack: &Pack) -> Result<bool> {
        let Some(media) = &pack.media else { return Ok(false) };
        Ok(media.has_image(as_integers(&self.tokens)?.into_iter().skip(self.len)))
    }
}

fn take(row: &mut Row<'_>, name: &str) -> Result<Numbers<'static>> {
    row.require(name)?;
    row.parse_numbers(name)?;
    match row.remove(name) {
        Some(Cell::Numbers(numbers)) => Ok(numbers.into_owned()),
        cell => match cell.as_ref().map(Cell::numbers).transpose()?.flatten() {
            Some(numbers) => Ok(numbers.into_owned()),
            None => Err(Error::Invalid(format!(
                "packing needs numbers, but {name:?} holds {}",
                cell.as_ref().map_or("nothing", Cell::kind)
            ))),
        },
    }
}

fn take_ids(row: &mut Row<'_>, name: &str) -> Result<Numbers<'static>> {
    let numbers = take(row, name)?;
    if numbers.shape.len() == 1 && !numbers.dtype.is_float() {
        return Ok(numbers);
    }
    Err(Error::Invalid(format!(
        "packing needs one axis of integers, but {name:?} holds {} of the shape {:?}",
        numbers.dtype, numbers.shape
    )))
}
