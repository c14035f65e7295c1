//! One JSON value, in a given encoding.

use jiter::{Jiter, JiterError, Peek};
use mds_format::{Array, DType, Encoding, Value, json};

use crate::number::Number;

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
        let mut next = parser.known_array()?;
        let mut len = 0;
        while let Some(peek) = next {
            if peek == Peek::Array {
                self.read(parser, depth + 1)?;
            } else if *self.number_depth.get_or_insert(depth) == depth {
                encode_number(parser, peek, self.dtype, &mut self.data)?;
            } else {
                return Err(Refusal::Misfit);
            }
            next = parser.array_step()?;
            len += 1;
        }
        match std::mem::replace(&mut self.shape[depth], len) {
            before if len > 0 && (before == 0 || before == len) => Ok(()),
            _ => Err(Refusal::Misfit),
        }
    }
}
