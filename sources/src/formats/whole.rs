//! Files that are one sample each: documents, images, sounds and videos.

use super::rows::{Content, Row, read_limited};
use super::text::skip_blanks;
use super::{Place, Reader, too_large};
use crate::input::{InputFile, InputFormat, class_of, unreadable};
use crate::{Error, Result};

pub fn read(
    reader: &mut Reader<'_>,
    files: &[InputFile],
    format: InputFormat,
    classes: &[String],
) -> Result<()> {
    let mut rows = Vec::new();
    for file in files {
        let place = file.place();
        let is_text = format == InputFormat::Text;
        let hint = if is_text { ". For a document on each line, pass --format lines" } else { "" };
        let mut body = file.open(reader.bytes_read, reader.cancel)?;
        if is_text {
            body = body
                .decompressed()
                .and_then(|body| body.into_text())
                .map_err(|cause| unreadable(&place, cause))?;
        }
        let bytes =
            read_limited(body, file.stat.size).map_err(|cause| unreadable(&place, cause))?;
        let bytes = bytes.ok_or_else(|| too_large(&place, hint))?;
        let mut values = Vec::new();
        if is_text {
            if reader.options.format.is_none() && starts_with_json_line(&bytes) {
                return Err(Error::Input(format!(
                    "{place} is named like text, but starts like JSON Lines: pass --format json, or --format text"
                )));
            }
            values.push(("text".into(), Content::Text, without_crlf(bytes)));
        } else {
            values.push((format.to_string(), Content::Bytes, bytes));
            values.push(("path".into(), Content::Text, file.name.clone().into()));
            if let Some(class) = class_of(file) {
                let label = classes.partition_point(|name| name.as_str() < class) as i64;
                values.push(("label".into(), Content::Int, label.to_le_bytes().into()));
                values.push(("class".into(), Content::Text, class.into()));
            }
        }
        rows.push(Row { place: Place::new(place.into(), Vec::new()), values });
    }
    (reader.emit)(Box::new(rows))
}

fn starts_with_json_line(text: &[u8]) -> bool {
    let line = skip_blanks(text).split(|&byte| byte == b'\n').next().unwrap_or_default();
    line.starts_with(b"{\"") && mds_format::json::respell(line, &mut Vec::new()).is_ok()
}

fn without_crlf(text: Vec<u8>) -> Vec<u8> {
    let mut kept = Vec::new();
    let mut start = 0;
    for at in memchr::memmem::find_iter(&text, b"\r\n") {
        kept.extend_from_slice(&text[std::mem::replace(&mut start, at + 1)..at]);
    }
    if start == 0 { text } else { [&kept, &text[start..]].concat() }
}
