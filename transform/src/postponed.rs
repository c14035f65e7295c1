//! Images that stay encoded while their row waits for its batch.
//!
//! The image transforms at a chain's end first run *in outline*: on a size from the file's header, with
//! no pixels. That gives each result's shape and all reports. A [`Postponed`] array keeps the
//! transforms, their seed and the file, and runs them again when its pixels are wanted.

use std::sync::Arc;

use mds_format::DType;
use smallvec::SmallVec;

use crate::chain::{Origin, run_tail};
use crate::{ArrayType, Cell, Deferred, Error, List, Named, Result, Row, Transform};

/// Transforms that [defer](Transform::defers), with all that their results follow from.
pub(crate) struct Tail {
    pub transforms: Vec<Arc<dyn Transform>>,
    pub values: Named<'static>,
    /// Its seed is that of the transform before them.
    pub origin: Origin,
}

impl Tail {
    /// Whether these values are files. Arrays are no smaller than what is cut from them.
    pub fn is_worth_keeping(values: &Named<'_>) -> bool {
        values.iter().any(|(_, cell)| has_file(cell))
    }

    /// Its results, without their pixels.
    pub fn postpone(self, outlines: &mut Named<'_>) {
        let tail = Arc::new(self);
        for (at, (_, cell)) in outlines.iter_mut().enumerate() {
            if let Cell::Deferred(array) = cell {
                let (dtype, shape) = (array.dtype(), array.shape());
                *array = Arc::new(Postponed { tail: tail.clone(), at, dtype, shape });
            }
        }
    }
}

fn has_file(cell: &Cell<'_>) -> bool {
    match (cell, List::of(cell)) {
        (_, Some(list)) => list.items.iter().any(has_file),
        (Cell::Deferred(_), _) => Postponed::of(cell).is_some(),
        (Cell::Foreign(_), _) => false,
        _ => !cell.is_numeric(),
    }
}

/// One of a [`Tail`]'s results.
pub(crate) struct Postponed {
    tail: Arc<Tail>,
    at: usize,
    dtype: DType,
    shape: SmallVec<[usize; 2]>,
}

impl Postponed {
    pub fn of<'a>(cell: &'a Cell<'_>) -> Option<&'a Self> {
        cell.deferred()
    }

    /// The array as its transforms leave it, for further ones to go on with.
    pub fn resumed(&self, is_outline: bool) -> Result<Arc<dyn Deferred>> {
        self.among(&run_tail(&self.tail, is_outline)?)
    }

    fn among(&self, results: &Named<'_>) -> Result<Arc<dyn Deferred>> {
        match results.get(self.at) {
            Some((_, Cell::Deferred(array)))
                if array.dtype() == self.dtype && array.shape() == self.shape =>
            {
                Ok(array.clone())
            }
            _ => Err(Error::BadRow("the image has another size than its header says".into())),
        }
    }
}

impl Deferred for Postponed {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self) -> SmallVec<[usize; 2]> {
        self.shape.clone()
    }

    fn prepared(&self) -> Result<Arc<dyn Deferred>> {
        self.resumed(false)?.prepared()
    }

    fn write(&self, kind: ArrayType, target: &mut [u8]) -> mds_format::Result<()> {
        let corrupt = |cause: Error| mds_format::Error::Corrupt(cause.to_string());
        self.resumed(false).map_err(corrupt)?.write(kind, target)
    }
}

impl Row<'_> {
    /// Whether it has any [deferred](Deferred) array.
    pub fn has_deferred(&self) -> bool {
        self.iter().any(|(_, cell)| matches!(cell, Cell::Deferred(_)))
    }

    /// [Prepares](Deferred::prepared) its deferred arrays. Those of one chain are decoded once.
    pub fn prepare(&mut self) -> Result<()> {
        let mut done: Vec<(Arc<Tail>, Named<'static>)> = Vec::new();
        for cell in self.cells_mut() {
            let array = match (Postponed::of(cell), &*cell) {
                (Some(own), _) => {
                    let at = done.iter().position(|(tail, _)| Arc::ptr_eq(tail, &own.tail));
                    let at = at.unwrap_or(done.len());
                    if at == done.len() {
                        done.push((own.tail.clone(), run_tail(&own.tail, false)?));
                    }
                    own.among(&done[at].1)?
                }
                (None, Cell::Deferred(array)) => array.clone(),
                _ => continue,
            };
            *cell = Cell::Deferred(array.prepared()?);
        }
        Ok(())
    }
}
