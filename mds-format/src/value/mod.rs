//! One column of one sample.

pub(crate) mod array;
mod cast;
mod dtype;
mod image;

pub use array::Array;
pub use dtype::{DType, Element, Scalar};
pub use image::{RawImage, join_list, split_list};

/// A value, borrowed from the sample that holds it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// `bytes`, `jpeg`, `png`, `pkl` and users' own encodings. When written, it goes into a column
    /// of any encoding as it is.
    Bytes(&'a [u8]),
    /// `str`
    Str(&'a str),
    /// `int`
    Int(i64),
    /// `uint8` to `float64`
    Scalar(Scalar),
    /// `ndarray`
    Array(Array<'a>),
    /// `str_int`, `str_float` and `str_decimal`, as Python spells the number.
    Number(&'a str),
    /// `json`, as text. It may hold `NaN`, `Infinity` and integers of any size.
    Json(&'a str),
    /// `pil`
    Image(RawImage<'a>),
    /// `list[pil]`, `list[jpeg]`, `list[png]` and `jpeg_array`
    List(Vec<Value<'a>>),
}

impl<'a> Value<'a> {
    /// The bytes of a [`Value::Bytes`].
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// The text of a [`Value::Str`].
    pub fn as_str(&self) -> Option<&'a str> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    /// The number in a [`Value::Int`].
    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(number) = self { Some(*number) } else { None }
    }

    /// The array in a [`Value::Array`].
    pub fn as_array(&self) -> Option<&Array<'a>> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Bytes(_) => "bytes",
            Self::Str(_) => "text",
            Self::Int(_) => "int",
            Self::Scalar(scalar) => scalar.dtype().name(),
            Self::Array(_) => "an array",
            Self::Number(_) => "a number as text",
            Self::Json(_) => "JSON",
            Self::Image(_) => "raw pixels",
            Self::List(_) => "a list",
        }
    }
}
