//! Several views of an image, or a clip's frames, as one array.

use std::borrow::Cow;
use std::sync::Arc;

use mds_format::DType;
use smallvec::SmallVec;

use crate::{ArrayType, Cell, Deferred, Error, Numbers, Result};

/// At least one array, all of one shape and type. Each is written straight into the batch.
struct Stack(Vec<Arc<dyn Deferred>>);

/// The parts of a stack, or of a plain array that has `axes` axes, along the first of them.
pub(super) fn frames_of<'a>(cell: &'a Cell<'_>, axes: usize) -> Result<Option<Vec<Cell<'a>>>> {
    if let Cell::Deferred(_) = cell {
        let stack = cell.deferred::<Stack>();
        return Ok(stack.map(|own| own.0.iter().cloned().map(Cell::Deferred).collect()));
    }
    let Some(Numbers { dtype, shape, bytes: Cow::Borrowed(bytes) }) = cell.numbers()? else {
        return Ok(None);
    };
    if shape.len() != axes {
        return Ok(None);
    }
    if bytes.is_empty() {
        return Err(Error::BadRow(format!("a clip of the shape {shape:?} has no pixels")));
    }
    let frame = |own: &'a [u8]| Numbers { dtype, shape: shape[1..].into(), bytes: own.into() };
    Ok(Some(bytes.chunks_exact(bytes.len() / shape[0]).map(frame).map(Cell::Numbers).collect()))
}

/// A clip of these frames.
pub(super) fn clip_of(name: &str, frames: Vec<Arc<dyn Deferred>>) -> Result<Arc<dyn Deferred>> {
    let kind = |frame: &Arc<dyn Deferred>| (frame.dtype(), frame.shape());
    let Some(first) = frames.first().map(kind) else {
        return Err(Error::BadRow(format!("the clip {name:?} has no frames")));
    };
    if let Some(odd) = frames.iter().map(kind).find(|own| *own != first) {
        return Err(Error::BadRow(format!(
            "the frames of the clip {name:?} differ: one has {} of the shape {:?}, and another {} of {:?}",
            first.0, first.1, odd.0, odd.1
        )));
    }
    Ok(Arc::new(Stack(frames)))
}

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
    Ok(Cell::Numbers(Numbers { dtype, shape, bytes: bytes.into() }))
}

impl Deferred for Stack {
    fn dtype(&self) -> DType {
        self.0[0].dtype()
    }

    fn shape(&self) -> SmallVec<[usize; 2]> {
        std::iter::once(self.0.len()).chain(self.0[0].shape()).collect()
    }

    fn prepared(&self) -> Result<Arc<dyn Deferred>> {
        Ok(Arc::new(Self(self.0.iter().map(|own| own.prepared()).collect::<Result<_>>()?)))
    }

    fn write(&self, kind: ArrayType, target: &mut [u8]) -> mds_format::Result<()> {
        let parts = target.chunks_exact_mut((target.len() / self.0.len()).max(1));
        self.0.iter().zip(parts).try_for_each(|(view, part)| view.write(kind, part))
    }
}
