//! One JSON value: which encoding suits it, and its bytes in a given one.

use jiter::{Jiter, JiterError, Peek};
use mds_format::{Array, DType, Encoding, Value, json};

use super::number::Number;

/// Why a value was not encoded.
pub enum Refusal {
    Syntax(JiterError),
    /// The value is fine, but not for this encoding.
    Misfit,
    Format(mds_format::Error),
}

impl From<JiterError> for Refusal {
    fn from(cause: JiterError) -> Self {
        Self::Syntax(cause)
    }
}

/// Appends the parser's next value.
#[inline]
pub fn encode(
    parser: &mut Jiter<'_>,
    encoding: &Encoding,
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    let peek = parser.peek()?;
    match encoding {
        Encoding::Str | Encoding::Bytes if peek == Peek::String => {
            out.extend_from_slice(parser.known_str()?.as_bytes());
        }
        Encoding::Int => encode_number(parser, peek, DType::I64, out)?,
        Encoding::Scalar(dtype) => encode_number(parser, peek, *dtype, out)?,
        Encoding::Array { dtype, .. } if peek == Peek::Array => match dtype {
            Some(dtype) => encode_array(parser, *dtype, encoding, out)?,
            None => {
                let text = skip(parser, peek)?;
                let has_float = text.iter().any(|byte| b".eEIN".contains(byte));
                let dtype = if has_float { DType::F64 } else { DType::I64 };
                let mut again = Jiter::new(text).with_allow_inf_nan();
                again.peek()?;
                encode_array(&mut again, dtype, encoding, out)?;
            }
        },
        Encoding::StrInt | Encoding::StrFloat | Encoding::StrDecimal if peek.is_num() => {
            let text = parser.known_number_bytes(peek)?;
            match (encoding, Number::parse(text).to_scalar(DType::F64)) {
                (Encoding::StrFloat, Some(mds_format::Scalar::F64(float))) => {
                    json::write_float_repr(float, out)
                }
                (Encoding::StrDecimal, _) => out.extend_from_slice(text),
                (Encoding::StrInt, _)
                    if text.iter().all(|&byte| byte == b'-' || byte.is_ascii_digit()) =>
                {
                    out.extend_from_slice(text);
                }
                _ => return Err(Refusal::Misfit),
            }
        }
        Encoding::Json => json::respell(skip(parser, peek)?, out).map_err(Refusal::Format)?,
        _ => return Err(Refusal::Misfit),
    }
    Ok(())
}

/// Passes over the next value, and gives its text.
pub fn skip<'a>(parser: &mut Jiter<'a>, peek: Peek) -> Result<&'a [u8], JiterError> {
    let start = parser.current_index();
    parser.known_skip(peek)?;
    Ok(parser.slice_to_current(start))
}

fn encode_number(
    parser: &mut Jiter<'_>,
    peek: Peek,
    dtype: DType,
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    if !peek.is_num() {
        return Err(Refusal::Misfit);
    }
    let number = Number::parse(parser.known_number_bytes(peek)?);
    out.extend_from_slice(number.to_scalar(dtype).ok_or(Refusal::Misfit)?.as_bytes());
    Ok(())
}

fn encode_array(
    parser: &mut Jiter<'_>,
    dtype: DType,
    encoding: &Encoding,
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    let mut nested = NestedLists { dtype, shape: Vec::new(), number_depth: None, data: Vec::new() };
    nested.read(parser, 0)?;
    Array::new(dtype, &nested.shape, &nested.data)
        .and_then(|array| encoding.encode(&Value::Array(array), out))
        .map_err(|_| Refusal::Misfit)
}

/// Lists of lists, which must be rectangular to make an array.
struct NestedLists {
    dtype: DType,
    /// Zero stands for an axis whose first list hasn't ended yet.
    shape: Vec<usize>,
    number_depth: Option<usize>,
    data: Vec<u8>,
}

impl NestedLists {
    fn read(&mut self, parser: &mut Jiter<'_>, depth: usize) -> Result<(), Refusal> {
        if depth >= 63 {
            return Err(Refusal::Misfit);
        }
        if depth == self.shape.len() {
            self.shape.push(0);
        }
        let (mut next, mut len) = (parser.known_array()?, 0);
        while let Some(peek) = next {
            if peek == Peek::Array {
                self.read(parser, depth + 1)?;
            } else if *self.number_depth.get_or_insert(depth) == depth {
                encode_number(parser, peek, self.dtype, &mut self.data)?;
            } else {
                return Err(Refusal::Misfit);
            }
            (next, len) = (parser.array_step()?, len + 1);
        }
        match std::mem::replace(&mut self.shape[depth], len) {
            before if len > 0 && (before == 0 || before == len) => Ok(()),
            _ => Err(Refusal::Misfit),
        }
    }
}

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
        let mut parser = Jiter::new(text).with_allow_inf_nan();
        let mut read = || -> Result<Self, JiterError> {
            let peek = parser.peek()?;
            if peek != Peek::Array {
                return Self::of_item(&mut parser, peek);
            }
            let (mut next, mut all) = (parser.known_array()?, None);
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
