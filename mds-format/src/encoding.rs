//! How a column's values become bytes.

use std::str::FromStr;

use crate::error::{corrupt, invalid};
use crate::value::array::{MAX_AXES, byte_len};
use crate::{Array, DType, Error, RawImage, Result, Scalar, Value, join_list, json, split_list};

/// The form in which an image is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ImageFormat {
    /// Uncompressed pixels.
    Pil,
    /// A JPEG file.
    Jpeg,
    /// A PNG file.
    Png,
}

/// A built-in encoding. Parse one from its name, such as `str` or `ndarray:int32:2048`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Encoding {
    /// `bytes`
    Bytes,
    /// `str`
    Str,
    /// `int`
    Int,
    /// `uint8` to `float64`
    Scalar(DType),
    /// `ndarray`, `ndarray:DTYPE` or `ndarray:DTYPE:SHAPE`
    Array {
        /// The elements' type, where the column fixes it.
        dtype: Option<DType>,
        /// The shape, where the column fixes it.
        shape: Option<Box<[usize]>>,
    },
    /// `str_int`
    StrInt,
    /// `str_float`
    StrFloat,
    /// `str_decimal`
    StrDecimal,
    /// `pil`, `jpeg` or `png`
    Image(ImageFormat),
    /// `list[pil]`, `list[jpeg]` or `list[png]`
    ImageList(ImageFormat),
    /// `jpeg_array` or `jpegarray`
    JpegArray,
    /// `pkl`. Unpickling runs code, so readers refuse it unless told otherwise.
    Pickle,
    /// `json`
    Json,
}

impl Encoding {
    /// Bytes in each value, where all values have one size.
    pub fn fixed_size(&self) -> Option<usize> {
        match self {
            Self::Int => Some(8),
            Self::Scalar(dtype) => Some(dtype.size()),
            Self::Array { dtype: Some(dtype), shape: Some(shape) } => byte_len(*dtype, shape),
            _ => None,
        }
    }

    /// Reads one value.
    #[inline]
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Result<Value<'a>> {
        let wrong_size = |size| corrupt!("the number has {} bytes, not {size}", bytes.len());
        Ok(match self {
            Self::Bytes | Self::Pickle | Self::Image(ImageFormat::Jpeg | ImageFormat::Png) => {
                Value::Bytes(bytes)
            }
            Self::Str => Value::Str(text(bytes)?),
            Self::Int => {
                Value::Int(i64::from_le_bytes(bytes.try_into().map_err(|_| wrong_size(8))?))
            }
            Self::Scalar(dtype) => Value::Scalar(
                Scalar::from_bytes(*dtype, bytes).ok_or_else(|| wrong_size(dtype.size()))?,
            ),
            Self::Array { dtype, shape } => {
                Value::Array(Array::decode(*dtype, shape.as_deref(), bytes)?)
            }
            Self::StrInt | Self::StrFloat | Self::StrDecimal => Value::Number(text(bytes)?),
            Self::Json => Value::Json(text(bytes)?),
            Self::Image(ImageFormat::Pil) => Value::Image(RawImage::decode(bytes)?),
            Self::ImageList(_) | Self::JpegArray => {
                let (item, reserved) = self.list_layout();
                let items = split_list(bytes, reserved)?.into_iter();
                Value::List(items.map(|bytes| item.decode(bytes)).collect::<Result<_>>()?)
            }
        })
    }

    /// Appends one value. After an error, `out` may end in a part of it.
    pub fn encode(&self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        match (self, value) {
            (_, Value::Bytes(bytes)) => out.extend_from_slice(bytes),
            (Self::Str, Value::Str(text))
            | (Self::StrInt | Self::StrFloat | Self::StrDecimal, Value::Number(text)) => {
                out.extend_from_slice(text.as_bytes());
            }
            (Self::Int | Self::Scalar(DType::I64), Value::Int(number)) => {
                out.extend(number.to_le_bytes());
            }
            (Self::Scalar(dtype), Value::Scalar(number)) if *dtype == number.dtype() => {
                out.extend_from_slice(number.as_bytes());
            }
            (Self::Array { dtype, shape }, Value::Array(array)) => {
                array.encode(*dtype, shape.as_deref(), out)?;
            }
            (Self::Json, Value::Json(text)) => json::respell(text.as_bytes(), out)?,
            (Self::Image(ImageFormat::Pil), Value::Image(image)) => image.encode(out)?,
            (Self::ImageList(_) | Self::JpegArray, Value::List(values)) => {
                let (item, reserved) = self.list_layout();
                let mut items = vec![Vec::new(); values.len()];
                values.iter().zip(&mut items).try_for_each(|(value, to)| item.encode(value, to))?;
                join_list(&items, reserved, out)?;
            }
            _ => return Err(invalid!("the encoding can't hold {}", value.kind())),
        }
        Ok(())
    }

    fn list_layout(&self) -> (Self, bool) {
        match self {
            Self::ImageList(format) => (Self::Image(*format), true),
            _ => (Self::Image(ImageFormat::Jpeg), false),
        }
    }

    fn parse_array(options: &str) -> Result<Self> {
        if options.is_empty() {
            return Ok(Self::Array { dtype: None, shape: None });
        }
        let Some((dtype, axes)) = options.split_once(':') else {
            return Ok(Self::Array { dtype: Some(options.parse()?), shape: None });
        };
        let dtype: DType = dtype.parse()?;
        let shape = axes.split(',').map(|axis| axis.trim().parse().ok().filter(|&n| n > 0));
        let shape = shape.collect::<Option<Box<[usize]>>>().filter(|shape| {
            shape.len() <= MAX_AXES
                && byte_len(dtype, shape).is_some_and(|n| n <= u32::MAX as usize)
        });
        match shape {
            Some(_) => Ok(Self::Array { dtype: Some(dtype), shape }),
            None => Err(invalid!(
                "{axes:?} is no array shape: give positive lengths with commas between them, \
                 for an array under 4 GiB"
            )),
        }
    }
}

#[inline]
pub(crate) fn text(bytes: &[u8]) -> Result<&str> {
    simdutf8::compat::from_utf8(bytes).map_err(|cause| corrupt!("the text is not UTF-8: {cause}"))
}

impl FromStr for Encoding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "bytes" => Self::Bytes,
            "str" => Self::Str,
            "int" => Self::Int,
            "ndarray" => Self::parse_array("")?,
            "str_int" => Self::StrInt,
            "str_float" => Self::StrFloat,
            "str_decimal" => Self::StrDecimal,
            "pil" => Self::Image(ImageFormat::Pil),
            "jpeg" => Self::Image(ImageFormat::Jpeg),
            "png" => Self::Image(ImageFormat::Png),
            "list[pil]" => Self::ImageList(ImageFormat::Pil),
            "list[jpeg]" => Self::ImageList(ImageFormat::Jpeg),
            "list[png]" => Self::ImageList(ImageFormat::Png),
            "jpeg_array" | "jpegarray" => Self::JpegArray,
            "pkl" => Self::Pickle,
            "json" => Self::Json,
            _ => match name.strip_prefix("ndarray:") {
                Some(options) => Self::parse_array(options)?,
                None => Self::Scalar(
                    name.parse().map_err(|_| invalid!("Unsupported encoding: {name:?}"))?,
                ),
            },
        })
    }
}
