//! Copying numbers into another type.

use bytemuck::Pod;
use half::f16;

use super::DType;
use crate::Result;
use crate::error::invalid;

trait Number: Pod {
    const IS_FLOAT: bool;

    fn to_integer(self) -> i128;
    fn to_float(self) -> f64;
    fn from_integer(integer: i128) -> Self;
    fn from_float(float: f64) -> Self;
}

macro_rules! numbers {
    ($is_float:literal: $($rust:ty),*) => {$(
        impl Number for $rust {
            const IS_FLOAT: bool = $is_float;

            fn to_integer(self) -> i128 { self as i128 }
            fn to_float(self) -> f64 { self as f64 }
            fn from_integer(integer: i128) -> Self { integer as Self }
            fn from_float(float: f64) -> Self { float as Self }
        }
    )*};
}

numbers!(false: u8, i8, u16, i16, u32, i32, u64, i64);
numbers!(true: f32, f64);

impl Number for f16 {
    const IS_FLOAT: bool = true;

    fn to_integer(self) -> i128 {
        self.to_f64() as i128
    }

    fn to_float(self) -> f64 {
        self.to_f64()
    }

    fn from_integer(integer: i128) -> Self {
        Self::from_f64(integer as f64)
    }

    fn from_float(float: f64) -> Self {
        Self::from_f64(float)
    }
}

/// The number in another type, and whether it fits there.
#[inline]
fn convert<From: Number, To: Number>(from: From) -> (To, bool) {
    if To::IS_FLOAT {
        let to = To::from_float(from.to_float());
        return (to, to.to_float().is_finite() | !from.to_float().is_finite());
    }
    let to = To::from_integer(from.to_integer());
    (
        to,
        (to.to_integer() == from.to_integer())
            & (!From::IS_FLOAT || from.to_float().fract() == 0.0),
    )
}

/// The first number that doesn't fit, if any.
fn convert_all<From: Number, To: Number>(source: &[u8], target: &mut [u8]) -> Option<f64> {
    let numbers =
        || source.chunks_exact(size_of::<From>()).map(bytemuck::pod_read_unaligned::<From>);
    // Without an early exit, so that it is vectorised.
    let mut all_fit = true;
    for (from, place) in numbers().zip(target.chunks_exact_mut(size_of::<To>())) {
        let (to, fits) = convert::<From, To>(from);
        place.copy_from_slice(bytemuck::bytes_of(&to));
        all_fit &= fits;
    }
    (!all_fit).then(|| numbers().find(|&from| !convert::<From, To>(from).1))?.map(From::to_float)
}

macro_rules! with_type {
    ($dtype:expr, $name:ident, $body:expr) => {
        with_type!($dtype, $name, $body; U8 u8, I8 i8, U16 u16, I16 i16, F16 f16, U32 u32, I32 i32, F32 f32, U64 u64, I64 i64, F64 f64)
    };
    ($dtype:expr, $name:ident, $body:expr; $($variant:ident $rust:ty),*) => {
        match $dtype { $(DType::$variant => { type $name = $rust; $body })* }
    };
}

impl DType {
    /// Copies numbers of this type into `target`, as numbers of the type `to`.
    ///
    /// Floats are rounded to the nearest. A number that `to` can't hold otherwise is an error.
    #[inline]
    pub fn cast(self, source: &[u8], to: Self, target: &mut [u8]) -> Result<()> {
        if source.len() * to.size() != target.len() * self.size() {
            return Err(invalid!(
                "{} bytes of {self} don't make {} of {to}",
                source.len(),
                target.len()
            ));
        }
        if self == to {
            target.copy_from_slice(source);
            return Ok(());
        }
        match with_type!(self, From, with_type!(to, To, convert_all::<From, To>(source, target))) {
            None => Ok(()),
            Some(number) => Err(invalid!("{to} can't hold the number {number}")),
        }
    }
}
