//! An array of `bfloat16` in a row. It is [stored as bytes](mds_format::bfloat16), or a user's function gave it.

use std::sync::Arc;

use mds_format::{Column, DType, Encoding, bfloat16};
use smallvec::SmallVec;

use crate::{ArrayType, Cell, Deferred, Result};

/// Whatever reads it as [numbers](Cell::numbers) gets the `float32`s that equal it.
#[derive(Clone)]
pub struct BFloat16Array {
    /// The length of each axis.
    pub shape: SmallVec<[usize; 2]>,
    /// The elements in row-major order, two bytes each.
    pub bytes: Arc<[u8]>,
}

impl BFloat16Array {
    /// The array that a value of a column is, if it is one. A damaged one stays bytes.
    #[inline]
    pub(crate) fn stored_in(column: &Column, value: &[u8]) -> Option<Self> {
        if !matches!(column.encoding(), Some(Encoding::Bytes)) || !bfloat16::is_marked(value) {
            return None;
        }
        let (shape, bytes) = bfloat16::decode(value).ok()?;
        Some(Self { shape: shape.into(), bytes: bytes.into() })
    }

    /// The array that a cell holds, if it is of this type.
    pub fn of<'a>(cell: &'a Cell<'_>) -> Option<&'a Self> {
        cell.deferred()
    }
}

impl From<BFloat16Array> for Cell<'_> {
    fn from(array: BFloat16Array) -> Self {
        Self::Deferred(Arc::new(array))
    }
}

impl Deferred for BFloat16Array {
    fn dtype(&self) -> DType {
        DType::F32
    }

    fn shape(&self) -> SmallVec<[usize; 2]> {
        self.shape.clone()
    }

    fn prepared(&self) -> Result<Arc<dyn Deferred>> {
        Ok(Arc::new(self.clone()))
    }

    fn write(&self, kind: ArrayType, target: &mut [u8]) -> mds_format::Result<()> {
        if kind == ArrayType::BFloat16 {
            target.copy_from_slice(&self.bytes);
            return Ok(());
        }
        let floats = self.bytes.as_chunks().0.iter().map(|&[low, high]| [0, 0, low, high]);
        kind.cast_from(DType::F32, Vec::from_iter(floats).as_flattened(), target)
    }
}
