//! Which encoding suits some JSON values.

use jiter::{Jiter, JiterError, Peek};
use mds_format::{DType, Encoding};

use crate::number::Number;
use crate::value::skip;

/// What a column has to hold, as far as has been seen.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Number(Holds),
    List(Holds),
    Other,
}

/// Which of the two inferred number types keep some numbers as they are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Holds {
    int64: bool,
    float64: bool,
}

impl Kind {
    /// The kind of a value that the parser has already checked.
    pub fn of(text: &[u8]) -> Self {
        if text.starts_with(b"\"") {
            return Self::Text;
        }
        let mut parser = Jiter::new(text).with_allow_inf_nan();
        let mut read = || -> Result<Self, JiterError> {
            let peek = parser.peek()?;
            if peek != Peek::Array {
                return Self::of_item(&mut parser, peek);
            }
            let mut next = parser.known_array()?;
            let mut all = None;
            while let Some(peek) = next {
                let item = Self::of_item(&mut parser, peek)?;
                all = Some(item.and(all.unwrap_or(item)));
                next = parser.array_step()?;
            }
            Ok(if let Some(Self::Number(holds)) = all { Self::List(holds) } else { Self::Other })
        };
        read().unwrap_or(Self::Other)
    }

    fn of_item(parser: &mut Jiter<'_>, peek: Peek) -> Result<Self, JiterError> {
        let text = skip(parser, peek)?;
        if !peek.is_num() {
            return Ok(if peek == Peek::String { Self::Text } else { Self::Other });
        }
        let number = Number::parse(text);
        Ok(Self::Number(Holds {
            int64: matches!(number, Number::Integer(_)) && number.to_scalar(DType::I64).is_some(),
            float64: number.to_scalar(DType::F64).is_some()
                && !matches!(number, Number::Integer(integer) if i64::try_from(integer).is_err()),
        }))
    }

    /// The kind of the values that an encoding has taken so far.
    pub fn held_by(encoding: &Encoding) -> Self {
        let holds =
            |dtype: DType| Holds { int64: !dtype.is_float() && dtype != DType::U64, float64: true };
        match encoding {
            Encoding::Str => Self::Text,
            Encoding::Int => Self::Number(holds(DType::I64)),
            Encoding::Scalar(dtype) => Self::Number(holds(*dtype)),
            Encoding::Array { dtype: Some(dtype), .. } => Self::List(holds(*dtype)),
            _ => Self::Other,
        }
    }

    /// The kind that covers both.
    pub fn and(self, other: Self) -> Self {
        let both = |a: Holds, b: Holds| Holds {
            int64: a.int64 && b.int64,
            float64: a.float64 && b.float64,
        };
        match (self, other) {
            (Self::Text, Self::Text) => Self::Text,
            (Self::Number(a), Self::Number(b)) => Self::Number(both(a, b)),
            (Self::List(a), Self::List(b)) => Self::List(both(a, b)),
            _ => Self::Other,
        }
    }

    pub fn encoding(self) -> &'static str {
        match self {
            Self::Text => "str",
            Self::Number(Holds { int64: true, .. }) => "int",
            Self::Number(Holds { float64: true, .. }) => "float64",
            Self::List(Holds { int64: true, .. }) => "ndarray:int64",
            Self::List(Holds { float64: true, .. }) => "ndarray:float64",
            _ => "json",
        }
    }
}
