//! The number types of scalars and arrays.

use std::fmt;
use std::str::FromStr;

use half::f16;

use crate::error::invalid;
use crate::{Error, Result};

/// A Rust type that MDS can store as a scalar, or as an array's element.
pub trait Element: bytemuck::Pod + Into<Scalar> {
    /// How the format names this type.
    const DTYPE: DType;
}

macro_rules! number_types {
    ($($variant:ident $rust:ident $name:literal $code:literal,)*) => {
        /// A number type, named as numpy names it.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum DType {
            $(#[doc = $name] $variant,)*
        }

        /// One number of any [`DType`].
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub enum Scalar {
            $(#[doc = $name] $variant($rust),)*
        }

        impl DType {
            /// Every number type.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The name in an encoding, such as `int32`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Bytes in one number.
            #[inline]
            pub fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$rust>(),)* }
            }

            /// The byte that stands for this type in a self-describing array.
            pub(crate) fn code(self) -> u8 {
                match self { $(Self::$variant => $code,)* }
            }
        }

        impl Scalar {
            /// The number's type.
            pub fn dtype(&self) -> DType {
                match self { $(Self::$variant(_) => DType::$variant,)* }
            }

            /// The number as it is stored.
            pub fn as_bytes(&self) -> &[u8] {
                match self { $(Self::$variant(number) => bytemuck::bytes_of(number),)* }
            }

            /// Reads a number, if `bytes` has exactly its size.
            pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Option<Self> {
                Some(match dtype {
                    $(DType::$variant => Self::$variant($rust::from_le_bytes(bytes.try_into().ok()?)),)*
                })
            }
        }

        $(
            impl Element for $rust {
                const DTYPE: DType = DType::$variant;
            }

            impl From<$rust> for Scalar {
                fn from(number: $rust) -> Self {
                    Self::$variant(number)
                }
            }
        )*
    };
}

number_types! {
    U8 u8 "uint8" 8,
    I8 i8 "int8" 9,
    U16 u16 "uint16" 16,
    I16 i16 "int16" 17,
    F16 f16 "float16" 18,
    U32 u32 "uint32" 32,
    I32 i32 "int32" 33,
    F32 f32 "float32" 34,
    U64 u64 "uint64" 64,
    I64 i64 "int64" 65,
    F64 f64 "float64" 66,
}

impl DType {
    /// Whether this is one of the floating-point types.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|dtype| dtype.name() == name);
        found.ok_or_else(|| invalid!("Unsupported dtype: {name:?}"))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
