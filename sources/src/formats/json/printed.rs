//! A value that `mds cat` has printed, as it was stored.

use base64::Engine;
use jiter::Jiter;
use mds_format::json::NotedColumn;
use mds_format::{Column, Encoding, ImageFormat, RawImage, Value};

use super::sole::{items_of, members_of};
use crate::bad_record::{BadRecord, excerpt};
use crate::field::{Field, encode_json_text, json_text, parser_of};
use crate::formats::Visit;

/// Visits the parser's next value in its column's encoding. One that has been edited since, and no
/// longer fits, is visited as the JSON that it is.
pub fn visit_as_stored(
    noted: &NotedColumn,
    parser: &mut Jiter<'_>,
    record: &[u8],
    visit: Visit<'_>,
) -> Result<(), BadRecord> {
    let column = &noted.column;
    let text = json_text(parser, record)?;
    let mut stored = Vec::new();
    match store(noted, text, &mut stored) {
        Some(()) => visit(column.name(), Field::Typed(column, &stored)),
        None if text.starts_with(b"\"") && is_base64(column) => Err(BadRecord::new(format!(
            "{:?} was printed as Base64, but is {}",
            column.name(),
            excerpt(text)
        ))),
        None => visit(column.name(), Field::Json(&mut parser_of(text), text)),
    }
}

fn is_base64(column: &Column) -> bool {
    matches!(
        column.encoding(),
        None | Some(
            Encoding::Bytes
                | Encoding::Pickle
                | Encoding::Image(ImageFormat::Jpeg | ImageFormat::Png)
        )
    )
}

fn from_base64(text: &[u8]) -> Option<Vec<u8>> {
    base64::engine::general_purpose::STANDARD.decode(parser_of(text).next_str().ok()?).ok()
}

/// A `pil` value, or else a file's bytes.
fn image_bytes(text: &[u8]) -> Option<Vec<u8>> {
    let Some(members) = members_of(text) else { return from_base64(text) };
    let value_of =
        |wanted: &str| members.iter().find(|(key, _)| key == wanted).map(|(_, value)| *value);
    let number = |key| str::from_utf8(value_of(key)?).ok()?.parse().ok();
    let mode = parser_of(value_of("mode")?).next_str().ok()?.to_owned();
    let pixels = from_base64(value_of("pixels")?)?;
    let mut stored = Vec::new();
    let image = RawImage {
        width: number("width")?,
        height: number("height")?,
        mode: &mode,
        pixels: &pixels,
    };
    image.encode(&mut stored).ok().map(|()| stored)
}

fn store(
    NotedColumn { column, dtype }: &NotedColumn,
    text: &[u8],
    out: &mut Vec<u8>,
) -> Option<()> {
    match (column.encoding(), dtype) {
        (Some(Encoding::Image(_)), _) => *out = image_bytes(text)?,
        _ if is_base64(column) => *out = from_base64(text)?,
        (Some(Encoding::ImageList(_) | Encoding::JpegArray), _) => {
            let images =
                items_of(text)?.into_iter().map(image_bytes).collect::<Option<Vec<_>>>()?;
            column
                .encode(&Value::List(images.iter().map(|image| Value::Bytes(image)).collect()), out)
                .ok()?;
        }
        (Some(Encoding::StrInt | Encoding::StrFloat | Encoding::StrDecimal), _)
            if text != b"null" =>
        {
            out.extend(parser_of(text).next_str().map_or(text, str::as_bytes));
        }
        (_, Some(dtype)) => {
            let typed = Column::new(column.name(), &format!("ndarray:{dtype}")).ok()?;
            let mut array = Vec::new();
            encode_json_text(text, &typed, &mut array).ok()?;
            column.encode(&typed.decode(&array).ok()?, out).ok()?;
        }
        _ => encode_json_text(text, column, out).ok()?,
    }
    Some(())
}
