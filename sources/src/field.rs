//! One value of any source, and its bytes in a column.
//!
//! A value that isn't in its column's encoding already goes by way of JSON, so the rules of what
//! fits where stand once.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType};
use mds_format::{Column, Encoding, Value, json};

use crate::bad_record::{BadRecord, excerpt, utf8};
use crate::kind::Kind;
use crate::value::{self, Refusal};

macro_rules! encodings {
    ($($name:ident $encoding:literal $size:expr,)*) => {$(
        pub static $name: LazyLock<Column> = LazyLock::new(|| Column::with_size("", $encoding, $size));
    )*};
}

encodings! {
    BYTES "bytes" None,
    FLOAT "float64" Some(8),
    INT "int" Some(8),
    JSON "json" None,
    STR "str" None,
}

pub enum Field<'a, 'json> {
    /// The parser's next value, which must be taken from it; and the whole record.
    Json(&'a mut Jiter<'json>, &'a [u8]),
    /// Text that may be a number, and whether that would have a decimal comma.
    Cell(&'a str, bool),
    /// Bytes in the encoding of this column, whose name doesn't count.
    Typed(&'a Column, &'a [u8]),
}

impl Field<'_, '_> {
    pub fn skip(self) -> Result<(), BadRecord> {
        match self {
            Self::Json(parser, record) => json_text(parser, record).map(drop),
            _ => Ok(()),
        }
    }

    /// Appends the value. `is_given` tells that the user chose the encoding.
    #[inline]
    pub fn encode(
        self,
        column: &Column,
        is_given: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), BadRecord> {
        match self {
            Self::Json(parser, record) => encode_json(parser, record, column, out),
            Self::Typed(natural, bytes) if natural.encoding_name() == column.encoding_name() => {
                out.extend_from_slice(bytes);
                Ok(())
            }
            Self::Typed(natural, bytes) => recode(natural, bytes, column, out),
            Self::Cell(text, has_comma) => encode_cell(text, has_comma, column, is_given, out),
        }
    }
}

pub fn json_text<'json>(
    parser: &mut Jiter<'json>,
    record: &[u8],
) -> Result<&'json [u8], BadRecord> {
    let text = parser.peek().and_then(|peek| value::skip(parser, peek));
    text.map_err(|cause| BadRecord::syntax(record, &cause))
}

#[inline]
fn encode_json(
    parser: &mut Jiter<'_>,
    record: &[u8],
    column: &Column,
    out: &mut Vec<u8>,
) -> Result<(), BadRecord> {
    let start = parser.current_index();
    let encoded = column
        .encoding()
        .map_or(Err(Refusal::Misfit), |encoding| value::encode(parser, encoding, out));
    encoded.map_err(|refusal| match refusal {
        Refusal::Syntax(cause) => BadRecord::syntax(record, &cause),
        Refusal::Misfit => {
            let mut parser = Jiter::new(&record[start..]).with_allow_inf_nan();
            match parser.peek().and_then(|peek| value::skip(&mut parser, peek)) {
                Ok(text) => misfit(column, text, Kind::of(text)),
                Err(cause) => {
                    BadRecord::syntax(record, &JiterError { index: start + cause.index, ..cause })
                }
            }
        }
        // Skipping doesn't look inside strings. A full parse says where the fault is.
        Refusal::Format(cause) => match Jiter::new(record).with_allow_inf_nan().next_value() {
            Err(cause)
                if cause.error_type
                    != JiterErrorType::JsonError(JsonErrorType::NumberOutOfRange) =>
            {
                BadRecord::syntax(record, &cause)
            }
            _ => BadRecord::new(format!("column {:?}: {cause}", column.name())),
        },
    })
}

fn encode_json_text(text: &[u8], column: &Column, out: &mut Vec<u8>) -> Result<(), BadRecord> {
    encode_json(&mut Jiter::new(text).with_allow_inf_nan(), text, column, out)
}

fn misfit(column: &Column, shown: &[u8], kind: Kind) -> BadRecord {
    let wider = column.encoding().map_or(Kind::Other, Kind::held_by).and(kind).encoding();
    refusal(column, shown, if wider == column.encoding_name() { "json" } else { wider })
}

fn refusal(column: &Column, shown: &[u8], cure: &str) -> BadRecord {
    let name = column.name();
    let encoding = column.encoding_name();
    let cause = format!("column {name:?} is {encoding}, which can't hold {}. Pass", excerpt(shown));
    BadRecord::cured_by(name, cure, cause)
}

fn recode(
    natural: &Column,
    bytes: &[u8],
    column: &Column,
    out: &mut Vec<u8>,
) -> Result<(), BadRecord> {
    let value = natural.decode(bytes)?;
    match (&value, column.encoding()) {
        (Value::Bytes(bytes), Some(Encoding::Str)) => {
            out.extend_from_slice(utf8(bytes)?.as_bytes())
        }
        (Value::Bytes(bytes), encoding) if encoding != Some(&Encoding::Json) => {
            column.decode(bytes).map_err(|_| refusal(column, b"these bytes", "bytes"))?;
            out.extend_from_slice(bytes);
        }
        (Value::Array(array), Some(Encoding::Array { dtype: Some(dtype), .. }))
            if !array.dtype().is_float() && !dtype.is_float() =>
        {
            let mut cast = vec![0; array.as_bytes().len() / array.dtype().size() * dtype.size()];
            let fitted = array.dtype().cast(array.as_bytes(), *dtype, &mut cast).and_then(|()| {
                column.encode(
                    &Value::Array(mds_format::Array::new(*dtype, array.shape(), &cast)?),
                    out,
                )
            });
            fitted.map_err(|cause| {
                refusal(
                    column,
                    format!("this array ({cause})").as_bytes(),
                    &format!("ndarray:{}", array.dtype()),
                )
            })?;
        }
        (Value::Array(array), Some(Encoding::Array { dtype, .. }))
            if dtype.is_none_or(|wanted| wanted == array.dtype()) =>
        {
            column.encode(&value, out)?;
        }
        _ => {
            let mut text = Vec::new();
            json::render_value(&value, &mut text)?;
            encode_json_text(&text, column, out)?;
        }
    }
    Ok(())
}

fn encode_cell(
    text: &str,
    has_comma: bool,
    column: &Column,
    is_given: bool,
    out: &mut Vec<u8>,
) -> Result<(), BadRecord> {
    if matches!(column.encoding(), Some(Encoding::Str | Encoding::Bytes)) {
        out.extend_from_slice(text.as_bytes());
        return Ok(());
    }
    let is_json = column.encoding() == Some(&Encoding::Json);
    let spelled = with_point(text, has_comma);
    let spelled =
        if is_given && !is_json { without_padding(&spelled) } else { spelled.as_ref().into() };
    match as_number(spelled.as_bytes()) {
        Some(number) => encode_json_text(number, column, out),
        None if text.trim().is_empty() => encode_json_text(b"null", column, out)
            .map_err(|_| refusal(column, b"an empty cell", "json")),
        None if is_given && json::respell(text.as_bytes(), &mut Vec::new()).is_ok() => {
            encode_json_text(text.as_bytes(), column, out)
        }
        None if is_given && is_json => recode(&STR, text.as_bytes(), column, out),
        None => Err(refusal(column, format!("{text:?}").as_bytes(), "str")),
    }
}

/// A cell as it would be with a decimal point. With a decimal comma, a point makes it no number.
pub fn with_point(cell: &str, has_comma: bool) -> Cow<'_, str> {
    match has_comma {
        true => cell.replace('.', "'").replace(',', ".").into(),
        false => cell.into(),
    }
}

/// `+007` as `7`, and `.5` as `0.5`, for a user who has said that these are numbers.
fn without_padding(cell: &str) -> Cow<'_, str> {
    let cell = cell.trim();
    let (sign, unsigned) = cell.split_at(usize::from(cell.starts_with(['+', '-'])));
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return cell.into();
    }
    let digits = unsigned.trim_start_matches('0');
    let zero = if digits.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "0" };
    format!("{}{zero}{digits}", sign.trim_matches('+')).into()
}

/// A cell in JSON's spelling, if it is plainly a number. `007` and `+1` are not.
pub fn as_number(cell: &[u8]) -> Option<&[u8]> {
    let text: &[u8] = match cell.trim_ascii() {
        b"nan" => b"NaN",
        b"inf" | b"Inf" => b"Infinity",
        b"-inf" | b"-Inf" => b"-Infinity",
        text => text,
    };
    let mut parser = Jiter::new(text).with_allow_inf_nan();
    let peek = parser.peek().ok().filter(|peek| peek.is_num())?;
    parser.known_skip(peek).and_then(|()| parser.finish()).ok().map(|()| text)
}
