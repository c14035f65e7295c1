//! Several values in one, such as a sample's images.

use std::sync::Arc;

use mds_format::DType;
use smallvec::{SmallVec, smallvec};

use crate::{ArrayType, Cell, Deferred, Result};

/// Values that may differ in shape. In a batch they are one array, and so must agree by then.
#[derive(Debug, Clone)]
pub struct List {
    /// The values.
    pub items: Vec<Cell<'static>>,
    /// For an empty list, a value with the type and shape that an item would have.
    pub(crate) example: Option<Cell<'static>>,
}

impl List {
    /// A list of these values.
    pub fn new(items: Vec<Cell<'static>>) -> Self {
        Self { items, example: None }
    }

    /// The list that a cell holds, if it holds one.
    pub fn of<'a>(cell: &'a Cell<'_>) -> Option<&'a Self> {
        cell.deferred()
    }

    /// The type and shape in which all items agree.
    fn common(&self) -> Option<(DType, SmallVec<[usize; 2]>)> {
        let of = |item: &Cell<'_>| item.type_and_shape().ok()?;
        let first = of(self.items.first().or(self.example.as_ref())?)?;
        self.items.iter().all(|item| of(item).as_ref() == Some(&first)).then_some(first)
    }
}

impl From<List> for Cell<'_> {
    fn from(list: List) -> Self {
        Self::Deferred(Arc::new(list))
    }
}

impl Deferred for List {
    fn dtype(&self) -> DType {
        self.common().map_or(DType::U8, |(dtype, _)| dtype)
    }

    fn shape(&self) -> SmallVec<[usize; 2]> {
        let mut shape = smallvec![self.items.len()];
        SmallVec::extend(&mut shape, self.common().into_iter().flat_map(|(_, shape)| shape));
        shape
    }

    fn prepared(&self) -> Result<Arc<dyn Deferred>> {
        let items = self.items.iter().map(|item| match item {
            Cell::Deferred(array) => array.prepared().map(Cell::Deferred),
            other => Ok(other.clone()),
        });
        Ok(Arc::new(Self { items: items.collect::<Result<_>>()?, example: self.example.clone() }))
    }

    fn write(&self, kind: ArrayType, target: &mut [u8]) -> mds_format::Result<()> {
        if self.items.is_empty() {
            return Ok(());
        }
        if self.common().is_none() {
            let shapes = self.items.iter().filter_map(|item| Some(item.type_and_shape().ok()??.1));
            return Err(mds_format::Error::Invalid(format!(
                "a list has images of the shapes {:?}, which make no array: resize or crop them to one size, or pass a `collate_fn`",
                Vec::from_iter(shapes)
            )));
        }
        let places = target.chunks_exact_mut((target.len() / self.items.len()).max(1));
        self.items.iter().zip(places).try_for_each(|(item, place)| match item {
            Cell::Deferred(array) => array.write(kind, place),
            _ => item.numbers()?.map_or(Ok(()), |own| kind.cast_from(own.dtype, &own.bytes, place)),
        })
    }
}
