//! JSON numbers, and the types that can hold them.

use half::f16;
use mds_format::{DType, Scalar};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Number {
    Integer(i128),
    Float(f64),
    /// An integer beyond 128 bits, or a float beyond `float64`.
    Huge,
}

impl Number {
    /// `text` has been checked by the parser.
    pub fn parse(text: &[u8]) -> Self {
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        let is_integer = digits.iter().all(u8::is_ascii_digit);
        if is_integer && digits.len() <= 18 {
            let size = digits.iter().fold(0i64, |size, digit| size * 10 + i64::from(digit - b'0'));
            return Self::Integer(if digits.len() < text.len() { -size } else { size }.into());
        }
        let text = std::str::from_utf8(text).unwrap_or_default();
        if is_integer {
            return text.parse().map_or(Self::Huge, Self::Integer);
        }
        let float =
            text.parse().ok().filter(|float: &f64| !float.is_infinite() || digits == b"Infinity");
        float.map_or(Self::Huge, Self::Float)
    }

    /// This number as `dtype`. A narrower float type may round a float, but an integer must come
    /// through exactly, and nothing may overflow.
    pub fn to_scalar(self, dtype: DType) -> Option<Scalar> {
        if dtype.is_float() {
            return self.to_float(dtype);
        }
        let integer = match self {
            Self::Integer(integer) => integer,
            // `3.0`, as data frames write integers. Past 2^53, digits may already have been lost.
            Self::Float(float) if float.fract() == 0.0 && float.abs() < 2f64.powi(53) => {
                float as i128
            }
            _ => return None,
        };
        Some(match dtype {
            DType::U8 => Scalar::U8(integer.try_into().ok()?),
            DType::I8 => Scalar::I8(integer.try_into().ok()?),
            DType::U16 => Scalar::U16(integer.try_into().ok()?),
            DType::I16 => Scalar::I16(integer.try_into().ok()?),
            DType::U32 => Scalar::U32(integer.try_into().ok()?),
            DType::I32 => Scalar::I32(integer.try_into().ok()?),
            DType::U64 => Scalar::U64(integer.try_into().ok()?),
            _ => Scalar::I64(integer.try_into().ok()?),
        })
    }

    fn to_float(self, dtype: DType) -> Option<Scalar> {
        let wide = match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
            Self::Huge => return None,
        };
        let (scalar, stored) = match dtype {
            DType::F16 => (Scalar::F16(f16::from_f64(wide)), f16::from_f64(wide).into()),
            DType::F32 => (Scalar::F32(wide as f32), (wide as f32).into()),
            _ => (Scalar::F64(wide), wide),
        };
        let is_kept = match self {
            Self::Integer(integer) => stored as i128 == integer && integer != i128::MAX,
            _ => f64::is_finite(stored) == wide.is_finite(),
        };
        is_kept.then_some(scalar)
    }
}
