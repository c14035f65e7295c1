//! A row's values by name. Each borrows from a shard, or was computed and owns its memory.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use mds_format::{Array, Column, DType, Element, Encoding, Value, json};
use smallvec::SmallVec;

use crate::{ArrayType, BFloat16Array, Error, Result};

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
    /// A copy of a stored value, which outlives its shard.
    Copied(Arc<(Column, Vec<u8>)>),
    /// Text that a transform made.
    Text(String),
    /// Bytes that a transform made.
    Bytes(Vec<u8>),
    /// Whatever else a user's own transform made.
    Foreign(Foreign),
    /// An array that is written only where it is needed, such as an image's pixels.
    Deferred(Arc<dyn Deferred>),
}

/// An array whose transforms are noted and then done together, so that no work is wasted.
pub trait Deferred: Any + Send + Sync {
    /// The elements' type, unless they are cast.
    fn dtype(&self) -> DType;

    /// The length of each axis.
    fn shape(&self) -> SmallVec<[usize; 2]>;

    /// The same array, with all the work done that takes long or finds a damaged value.
    fn prepared(&self) -> Result<Arc<dyn Deferred>>;

    /// Writes the elements in row-major order. `target` has just the room for them.
    fn write(&self, kind: ArrayType, target: &mut [u8]) -> mds_format::Result<()>;
}

impl std::fmt::Debug for dyn Deferred {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Deferred({}, {:?})", self.dtype(), self.shape())
    }
}

/// A value that only the transform which made it understands, such as a Python object.
#[derive(Clone)]
pub struct Foreign(Arc<dyn AnyValue>);

trait AnyValue: Any + Send + Sync {}

impl<T: Any + Send + Sync> AnyValue for T {}

impl Foreign {
    /// Wraps a value.
    pub fn new(value: impl Any + Send + Sync) -> Self {
        Self(Arc::new(value))
    }

    /// The value, if it has this type.
    pub fn get<T: Any>(&self) -> Option<&T> {
        (&*self.0 as &dyn Any).downcast_ref()
    }
}

impl std::fmt::Debug for Foreign {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Foreign")
    }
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

    /// The value with this name, or an error that lists the names that there are.
    pub fn require(&self, name: &str) -> Result<&Cell<'a>> {
        self.get(name).ok_or_else(|| {
            let names = Vec::from_iter(self.names());
            Error::Invalid(format!("there is no column {name:?}, but {names:?}"))
        })
    }

    /// Takes out the value with this name.
    pub fn remove(&mut self, name: &str) -> Option<Cell<'a>> {
        let at = self.0.iter().position(|(own, _)| own == name)?;
        Some(self.0.remove(at).1)
    }

    /// Makes an array of a value in JSON, as a list of ids is once another in its column is empty.
    /// Any other value stays as it is.
    pub fn parse_numbers(&mut self, name: &str) -> Result<()> {
        let found = self.0.iter_mut().find(|(own, cell)| own == name && cell.is_json());
        if let Some((_, cell)) = found
            && let Some(Value::Json(text)) = cell.value()?
        {
            let (dtype, shape, bytes) = json::as_numbers(text).ok_or_else(|| {
                Error::BadRow(format!("{name:?} holds {text:.60}, which is no array of numbers"))
            })?;
            *cell = Cell::Numbers(Numbers { dtype, shape: shape.into(), bytes: bytes.into() });
        }
        Ok(())
    }

    /// The same values, none of which borrows.
    pub fn into_owned<'any>(self) -> Row<'any> {
        let owned =
            self.0.into_iter().map(|(name, cell)| (name.into_owned().into(), cell.into_owned()));
        Row(owned.collect())
    }

    /// The values, with their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Cell<'a>)> {
        self.0.iter().map(|(name, cell)| (&**name, cell))
    }

    pub(crate) fn cells_mut(&mut self) -> impl Iterator<Item = &mut Cell<'a>> {
        self.0.iter_mut().map(|(_, cell)| cell)
    }

    /// The values' names.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(|(name, _)| &**name)
    }
}

impl<'a> Extend<(&'a Column, &'a [u8])> for Row<'a> {
    #[inline]
    fn extend<I: IntoIterator<Item = (&'a Column, &'a [u8])>>(&mut self, fields: I) {
        for (column, bytes) in fields {
            let array = BFloat16Array::stored_in(column, bytes);
            self.0.push((
                column.name().into(),
                array.map_or(Cell::Stored(column, bytes), Cell::from),
            ));
        }
    }
}

impl Cell<'_> {
    /// Its column and its bytes, if it is as a shard has it.
    #[inline]
    pub fn stored(&self) -> Option<(&Column, &[u8])> {
        match self {
            Self::Stored(column, bytes) => Some((column, bytes)),
            Self::Copied(copy) => Some((&copy.0, &copy.1)),
            _ => None,
        }
    }

    /// Its deferred array, if that is of this kind.
    pub(crate) fn deferred<T: Deferred>(&self) -> Option<&T> {
        let Self::Deferred(array) = self else { return None };
        (&**array as &dyn Any).downcast_ref()
    }

    /// Those of its numbers, if it holds any. A deferred array stays so.
    pub fn type_and_shape(&self) -> mds_format::Result<Option<(DType, SmallVec<[usize; 2]>)>> {
        Ok(match self {
            Self::Deferred(array) => Some((array.dtype(), array.shape())),
            _ => self.numbers()?.map(|numbers| (numbers.dtype, numbers.shape)),
        })
    }

    /// Whether it is from a column of the encoding `json`.
    #[inline]
    pub fn is_json(&self) -> bool {
        self.stored().is_some_and(|(column, _)| column.encoding() == Some(&Encoding::Json))
    }

    /// Whether [`Self::numbers`] gives any.
    pub fn is_numeric(&self) -> bool {
        let encoding = self.stored().and_then(|(column, _)| column.encoding());
        matches!(self, Self::Numbers(_) | Self::Deferred(_))
            || matches!(
                encoding,
                Some(Encoding::Int | Encoding::Scalar(_) | Encoding::Array { .. })
            )
    }

    /// The numbers that it holds, which are borrowed unless deferred. `None` for text and the like.
    #[inline]
    pub fn numbers(&self) -> mds_format::Result<Option<Numbers<'_>>> {
        let (dtype, shape, bytes) = match (self, self.stored()) {
            (Self::Numbers(own), _) => (own.dtype, own.shape.clone(), &*own.bytes),
            (Self::Deferred(deferred), _) => return Numbers::written_by(&**deferred).map(Some),
            (_, None) => return Ok(None),
            (_, Some((column, bytes))) => match column.decode(bytes)? {
                Value::Int(_) => (DType::I64, SmallVec::new(), bytes),
                Value::Scalar(number) => (number.dtype(), SmallVec::new(), bytes),
                Value::Array(array) => (array.dtype(), array.shape().into(), array.as_bytes()),
                _ => return Ok(None),
            },
        };
        Ok(Some(Numbers { dtype, shape, bytes: bytes.into() }))
    }

    /// The length of an array's first axis, or the bytes of a text. A deferred array stays so.
    pub fn length(&self) -> Option<usize> {
        match self {
            Self::Deferred(array) => array.shape().first().copied(),
            _ if self.is_numeric() => self.numbers().ok()??.shape.first().copied(),
            _ => match self.value().ok()?? {
                Value::Str(text) => Some(text.len()),
                Value::Bytes(bytes) => Some(bytes.len()),
                _ => None,
            },
        }
    }

    /// Its value. `None` for what a user's own transform made, which has no such form.
    pub fn value(&self) -> mds_format::Result<Option<Value<'_>>> {
        Ok(Some(match (self, self.stored()) {
            (_, Some((column, bytes))) => column.decode(bytes)?,
            (Self::Numbers(own), _) => Value::Array(Array::new(own.dtype, &own.shape, &own.bytes)?),
            (Self::Text(text), _) => Value::Str(text),
            (Self::Bytes(bytes), _) => Value::Bytes(bytes),
            _ => return Ok(None),
        }))
    }

    /// What it holds, for messages.
    pub fn kind(&self) -> &str {
        match (self, self.stored()) {
            (_, Some((column, _))) => column.encoding_name(),
            (Self::Numbers(_) | Self::Deferred(_), _) => "numbers",
            (Self::Text(_), _) => "text",
            (Self::Bytes(_), _) => "bytes",
            _ => "an object",
        }
    }

    /// The same value, which doesn't borrow.
    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Stored(column, bytes) => Cell::Copied(Arc::new((column.clone(), bytes.into()))),
            Self::Numbers(numbers) => Cell::Numbers(numbers.into_owned()),
            Self::Copied(copy) => Cell::Copied(copy),
            Self::Text(text) => Cell::Text(text),
            Self::Bytes(bytes) => Cell::Bytes(bytes),
            Self::Foreign(value) => Cell::Foreign(value),
            Self::Deferred(array) => Cell::Deferred(array),
        }
    }
}

impl Numbers<'_> {
    /// A copy of some elements, with one axis.
    pub fn from_slice<T: Element>(elements: &[T]) -> Self {
        let bytes = Array::from_slice(elements).as_bytes().to_vec().into();
        Self { dtype: T::DTYPE, shape: SmallVec::from_slice(&[elements.len()]), bytes }
    }

    fn written_by(deferred: &dyn Deferred) -> mds_format::Result<Self> {
        let dtype = deferred.dtype();
        let shape = deferred.shape();
        let mut bytes = vec![0; shape.iter().product::<usize>() * dtype.size()];
        deferred.write(ArrayType::Stored(dtype), &mut bytes)?;
        Ok(Self { dtype, shape, bytes: bytes.into() })
    }

    /// Token ids or labels as `int64`, which is what models take.
    pub(crate) fn of_ids(ids: impl Iterator<Item = i64>) -> Self {
        let bytes = Vec::from_iter(ids.map(i64::to_le_bytes)).into_flattened();
        Self {
            dtype: DType::I64,
            shape: SmallVec::from_slice(&[bytes.len() / 8]),
            bytes: bytes.into(),
        }
    }

    /// The same numbers, which don't borrow.
    pub fn into_owned(self) -> Numbers<'static> {
        Numbers { dtype: self.dtype, shape: self.shape, bytes: self.bytes.into_owned().into() }
    }

    /// The same numbers in another type. See [`DType::cast`].
    pub fn cast(&self, dtype: DType) -> mds_format::Result<Numbers<'static>> {
        let mut bytes = vec![0; self.bytes.len() / self.dtype.size() * dtype.size()];
        self.dtype.cast(&self.bytes, dtype, &mut bytes)?;
        Ok(Numbers { dtype, shape: self.shape.clone(), bytes: bytes.into() })
    }
}
