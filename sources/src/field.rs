//! One value of any source, and its bytes in a column.
//!
//! A value that isn't in its column's encoding already goes by way of JSON, so the rules of what
//! fits where stand once.

use std::sync::LazyLock;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use mds_format::{Column, Encoding, Value, json};

use crate::bad_record::{BadRecord, Misfit, excerpt, utf8};
use crate::cell::{as_number, with_point, without_padding};
use crate::image_list::{IMAGE_LIST, is_image_list};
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

/// A value, whatever it was read from.
#[derive(Clone, Copy)]
pub enum Plain<'a> {
    Text(&'a str),
    Bytes(&'a [u8]),
    /// Anything else.
    Json(&'a [u8]),
}

/// Whether a column's values would be Base64 in JSON.
pub fn is_binary(column: &Column) -> bool {
    use mds_format::ImageFormat::{Jpeg, Png};
    matches!(column.encoding(), Some(Encoding::Bytes | Encoding::Image(Jpeg | Png)))
}

/// The encoding that holds a column's values, and also none.
pub fn holding_none(column: &Column) -> &'static str {
    if is_binary(column) {
        "bytes"
    } else if is_image_list(column) {
        IMAGE_LIST
    } else {
        "json"
    }
}

pub fn parser_of(json: &[u8]) -> Jiter<'_> {
    Jiter::new(json).with_allow_inf_nan()
}

impl Field<'_, '_> {
    pub fn is_null(&mut self) -> bool {
        match self {
            Self::Json(parser, _) => parser.peek().is_ok_and(|peek| peek == Peek::Null),
            Self::Typed(column, bytes) => {
                *bytes == b"null" && column.encoding() == Some(&Encoding::Json)
            }
            Self::Cell(..) => false,
        }
    }

    pub fn with_plain<R>(self, take: &mut dyn FnMut(Plain<'_>) -> R) -> Result<R, BadRecord> {
        match self {
            Self::Json(parser, record) => {
                let syntax = |cause| BadRecord::syntax(record, &cause);
                if parser.peek().map_err(syntax)? == Peek::String {
                    return Ok(take(Plain::Text(parser.known_str().map_err(syntax)?)));
                }
                let mut spelled = Vec::new();
                json::respell(json_text(parser, record)?, &mut spelled)?;
                Ok(take(Plain::Json(&spelled)))
            }
            Self::Cell(text, _) if text.trim().is_empty() => Ok(take(Plain::Json(b"null"))),
            Self::Cell(text, has_comma) => {
                let spelled = with_point(text, has_comma);
                Ok(take(as_number(spelled.as_bytes()).map_or(Plain::Text(text), Plain::Json)))
            }
            Self::Typed(column, bytes) => match column.decode(bytes)? {
                Value::Str(text) => Ok(take(Plain::Text(text))),
                Value::Bytes(bytes) => Ok(take(Plain::Bytes(bytes))),
                value => {
                    let mut text = Vec::new();
                    json::render_value(&value, &mut text)?;
                    Field::Json(&mut parser_of(&text), &text).with_plain(take)
                }
            },
        }
    }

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

pub fn encode_json_text(text: &[u8], column: &Column, out: &mut Vec<u8>) -> Result<(), BadRecord> {
    encode_json(&mut parser_of(text), text, column, out)
}

fn misfit(column: &Column, shown: &[u8], kind: Kind) -> BadRecord {
    let both = column.encoding().map_or(Kind::Other, Kind::held_by).and(kind);
    let is_empty_list = shown.starts_with(b"[") && shown[1..].trim_ascii_start() == b"]";
    let misfit = match both {
        _ if shown == b"null" || is_empty_list => Misfit::Absent,
        Kind::Number(_) | Kind::List(_) => Misfit::Wider,
        _ => Misfit::Clash,
    };
    let cure = match both.encoding() {
        _ if is_binary(column) && misfit == Misfit::Absent => "bytes",
        same if same == column.encoding_name() => "json",
        wider => wider,
    };
    refusal(column, shown, cure, misfit)
}

fn refusal(column: &Column, shown: &[u8], cure: &str, misfit: Misfit) -> BadRecord {
    let name = column.name();
    let encoding = column.encoding_name();
    let cause = format!("column {name:?} is {encoding}, which can't hold {}. Pass", excerpt(shown));
    BadRecord::cured_by(name, cure, misfit, cause)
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
            column
                .decode(bytes)
                .map_err(|_| refusal(column, b"these bytes", "bytes", Misfit::Clash))?;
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
                    Misfit::Wider,
                )
            })?;
        }
        (Value::Array(array), Some(Encoding::Array { dtype, .. }))
            if dtype.is_none_or(|wanted| wanted == array.dtype()) =>
        {
            let cure = format!("ndarray:{}", array.dtype());
            let shown = || format!("an array of the shape {:?}", array.shape());
            column
                .encode(&value, out)
                .map_err(|_| refusal(column, shown().as_bytes(), &cure, Misfit::Wider))?;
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
            .map_err(|_| refusal(column, b"an empty cell", "json", Misfit::Blank)),
        None if is_given && json::respell(text.as_bytes(), &mut Vec::new()).is_ok() => {
            encode_json_text(text.as_bytes(), column, out)
        }
        None if is_given && is_json => recode(&STR, text.as_bytes(), column, out),
        None => Err(refusal(column, format!("{text:?}").as_bytes(), "str", Misfit::Clash)),
    }
}
