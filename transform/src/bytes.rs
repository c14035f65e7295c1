//! A column of bytes that are really numbers.

use mds_format::{DType, Value};

use crate::row::{Cell, Numbers};
use crate::transform::{Context, Named, Transform};
use crate::{Error, Result};

/// Reads bytes as little-endian numbers, as `numpy.frombuffer` does.
#[derive(Debug, Clone)]
pub struct FromBytes {
    dtype: DType,
    shape: Vec<Option<usize>>,
}

impl FromBytes {
    /// One axis of `shape` may be `None`, and is then as long as the bytes allow.
    pub fn new(dtype: DType, shape: Vec<Option<usize>>) -> Result<Self> {
        let open_axes = shape.iter().filter(|axis| axis.is_none()).count();
        if open_axes > 1 || shape.contains(&Some(0)) {
            let cause = "a shape can leave one axis open, and the others must be above 0";
            return Err(Error::Invalid(cause.into()));
        }
        Ok(Self { dtype, shape })
    }

    fn read<'a>(&self, name: &str, cell: Cell<'a>) -> Result<Numbers<'a>> {
        let bytes: std::borrow::Cow<'a, [u8]> = match (&cell, cell.value()?) {
            (&Cell::Stored(_, bytes), Some(Value::Bytes(_))) => bytes.into(),
            (_, Some(Value::Bytes(bytes))) => bytes.to_vec().into(),
            _ => {
                let kind = cell.kind();
                return Err(Error::Invalid(format!(
                    "FromBytes needs bytes, but {name:?} holds {kind}"
                )));
            }
        };
        let fixed = self
            .shape
            .iter()
            .flatten()
            .fold(self.dtype.size(), |all, &axis| all.saturating_mul(axis));
        let open = if self.shape.contains(&None) { bytes.len() / fixed } else { 1 };
        if open * fixed != bytes.len() {
            let shape =
                Vec::from_iter(self.shape.iter().map(|axis| axis.map_or(-1, |axis| axis as i64)));
            return Err(Error::BadRow(format!(
                "the {} bytes of {name:?} are no array of {} with the shape {shape:?}",
                bytes.len(),
                self.dtype
            )));
        }
        let shape = self.shape.iter().map(|axis| axis.unwrap_or(open)).collect();
        Ok(Numbers { dtype: self.dtype, shape, bytes })
    }
}

impl Transform for FromBytes {
    fn apply<'a>(&self, values: Named<'a>, _: &Context<'_, '_>) -> Result<Named<'a>> {
        let read = |(name, cell): (String, Cell<'a>)| {
            let numbers = self.read(&name, cell)?;
            Ok((name, Cell::Numbers(numbers)))
        };
        values.into_iter().map(read).collect()
    }

    fn identity(&self) -> String {
        format!("bytes as {}", self.dtype)
    }

    fn identity_of_lengths(&self) -> Option<String> {
        Some(format!("{} {:?}", self.identity(), self.shape))
    }
}
