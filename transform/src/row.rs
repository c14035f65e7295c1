//! A row's values by name. Each borrows from a shard, or was computed and owns its memory.

use std::borrow::Cow;

use mds_format::{Array, Column, DType, Element, Encoding, Value};
use smallvec::SmallVec;

/// One sample's values.
#[derive(Debug, Clone, Default)]
pub struct Row<'a>(SmallVec<[(Cow<'a, str>, Cell<'a>); 2]>);

/// One value of a [`Row`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Cell<'a> {
    /// Bytes in a column's encoding.
    Stored(&'a Column, &'a [u8]),
    /// A number, or an array of them.
    Numbers(Numbers<'a>),
}

/// An array in row-major order, or with no axes one number. Its bytes need not be aligned.
#[derive(Debug, Clone, PartialEq)]
pub struct Numbers<'a> {
    /// The elements' type.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: SmallVec<[usize; 2]>,
    /// The elements.
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> Row<'a> {
    /// Sets a value, in place of any that has its name.
    pub fn set(&mut self, name: impl Into<Cow<'a, str>>, cell: Cell<'a>) {
        let name = name.into();
        self.0.retain(|(own, _)| *own != name);
        self.0.push((name, cell));
    }

    /// The value with this name.
    pub fn get(&self, name: &str) -> Option<&Cell<'a>> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, cell)| cell)
    }

    /// The values' names.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(|(name, _)| &**name)
    }
}

impl<'a> FromIterator<(&'a Column, &'a [u8])> for Row<'a> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = (&'a Column, &'a [u8])>>(fields: I) -> Self {
        let named =
            |(column, bytes): (&'a Column, _)| (column.name().into(), Cell::Stored(column, bytes));
        Self(fields.into_iter().map(named).collect())
    }
}

impl Cell<'_> {
    /// Whether [`Self::numbers`] gives any.
    pub fn is_numeric(&self) -> bool {
        match self {
            Self::Stored(column, _) => matches!(
                column.encoding(),
                Some(Encoding::Int | Encoding::Scalar(_) | Encoding::Array { .. })
            ),
            Self::Numbers(_) => true,
        }
    }

    /// The numbers that it holds, without a copy. `None` for text and the like.
    #[inline]
    pub fn numbers(&self) -> mds_format::Result<Option<Numbers<'_>>> {
        let (dtype, shape, bytes) = match *self {
            Self::Numbers(ref own) => (own.dtype, own.shape.clone(), &*own.bytes),
            Self::Stored(column, bytes) => match column.decode(bytes)? {
                Value::Int(_) => (DType::I64, SmallVec::new(), bytes),
                Value::Scalar(number) => (number.dtype(), SmallVec::new(), bytes),
                Value::Array(array) => (array.dtype(), array.shape().into(), array.as_bytes()),
                _ => return Ok(None),
            },
        };
        Ok(Some(Numbers { dtype, shape, bytes: bytes.into() }))
    }
}

impl Numbers<'_> {
    /// A copy of some elements, with one axis.
    pub fn from_slice<T: Element>(elements: &[T]) -> Self {
        let bytes = Array::from_slice(elements).as_bytes().to_vec().into();
        Self { dtype: T::DTYPE, shape: SmallVec::from_slice(&[elements.len()]), bytes }
    }

    /// The same numbers in another type. See [`DType::cast`].
    pub fn cast(&self, dtype: DType) -> mds_format::Result<Numbers<'static>> {
        let mut bytes = vec![0; self.bytes.len() / self.dtype.size() * dtype.size()];
        self.dtype.cast(&self.bytes, dtype, &mut bytes)?;
        Ok(Numbers { dtype, shape: self.shape.clone(), bytes: bytes.into() })
    }
}
