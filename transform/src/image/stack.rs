//! Several views of an image, as one array.

use std::sync::Arc;

use mds_format::DType;
use smallvec::SmallVec;

use crate::{ArrayType, Cell, Deferred, Error, Result};

/// At least one array, all of one shape and type. Each is written straight into the batch.
struct Stack(Vec<Arc<dyn Deferred>>);

/// Joins arrays along a new first axis. `name` is the result's, for errors.
pub(super) fn stacked(name: &str, cells: Vec<Cell<'_>>) -> Result<Cell<'static>> {
    let unlike = || {
        Error::Invalid(format!(
            "the views {name:?} differ in size or type: their transforms must give one size, as `RandomResizedCrop` does"
        ))
    };
    if let Some(Cell::Deferred(first)) = cells.first() {
        let prepared = cells.iter().map(|cell| match cell {
            Cell::Deferred(own) if (own.dtype(), own.shape()) == (first.dtype(), first.shape()) => {
                own.prepared()
            }
            _ => Err(unlike()),
        });
        return Ok(Cell::Deferred(Arc::new(Stack(prepared.collect::<Result<_>>()?))));
    }
    let mut arrays = cells.iter().map(|cell| cell.numbers()?.ok_or_else(unlike));
    let first = arrays.next().ok_or_else(unlike)??;
    let (dtype, mut shape, mut bytes) = (first.dtype, first.shape, first.bytes.into_owned());
    for array in arrays {
        let array = array?;
        if (array.dtype, &array.shape) != (dtype, &shape) {
            return Err(unlike());
        }
        bytes.extend_from_slice(&array.bytes);
    }
    shape.insert(0, cells.len());
    Ok(Cell::Numbers(crate::Numbers { dtype, shape, bytes: bytes.into() }))
}

impl Deferred for Stack {
    fn dtype(&self) -> DType {
        self.0[0].dtype()
    }

    fn shape(&self) -> SmallVec<[usize; 2]> {
        std::iter::once(self.0.len()).chain(self.0[0].shape()).collect()
    }

    fn prepared(&self) -> Result<Arc<dyn Deferred>> {
        Ok(Arc::new(Self(self.0.clone())))
    }

    fn write(&self, kind: ArrayType, target: &mut [u8]) -> mds_format::Result<()> {
        let parts = target.chunks_exact_mut((target.len() / self.0.len()).max(1));
        self.0.iter().zip(parts).try_for_each(|(view, part)| view.write(kind, part))
    }
}
