//! Files that are one sample each: documents, images, sounds and videos.

use super::rows::{Content, Row};
use super::text::skip_blanks;
use super::{Place, Reader, binary_format};
use crate::input::{
    InputFile, InputFormat, extension, read_limited, read_whole, too_large, unreadable,
};
use crate::{Error, Result};

pub fn read(reader: &mut Reader<'_>, files: &[InputFile], format: InputFormat) -> Result<()> {
    let mut rows = Vec::new();
    for file in files {
        let values = match format {
            InputFormat::Text => vec![("text".into(), Content::Text, read_document(reader, file)?)],
            _ => read_media(reader, file, format)?,
        };
        let mut place = Place::new(file.place().into(), Vec::new());
        place.given_name = file.path.is_some().then(|| file.name.as_str().into());
        rows.push(Row { place, values, end: None });
    }
    (reader.emit)(Box::new(rows))
}

fn read_text(reader: &Reader<'_>, file: &InputFile, hint: &str) -> Result<Vec<u8>> {
    let place = file.place();
    let failed = |cause| unreadable(&place, cause);
    let body = file.open(reader.bytes_read, reader.cancel)?.decompressed().map_err(failed)?;
    if binary_format(&body) == Some(InputFormat::WebDataset) {
        return Err(Error::Input(format!(
            "{place} is an archive, and no document: pass --format webdataset, or --format lines"
        )));
    }
    let bytes = read_limited(body.into_text().map_err(failed)?, file.stat.size).map_err(failed)?;
    bytes.map(without_crlf).ok_or_else(|| too_large(&place, hint))
}

fn read_document(reader: &Reader<'_>, file: &InputFile) -> Result<Vec<u8>> {
    let text = read_text(reader, file, ". For a document on each line, pass --format lines")?;
    if reader.options.format.is_none() && starts_with_json_line(&text) {
        return Err(Error::Input(format!(
            "{} is named like text, but starts like JSON Lines: pass --format json, or --format text",
            file.place()
        )));
    }
    Ok(text)
}

fn read_media(
    reader: &Reader<'_>,
    file: &InputFile,
    format: InputFormat,
) -> Result<Vec<(String, Content, Vec<u8>)>> {
    let mut values = vec![
        (format.to_string(), Content::Bytes, read_whole(file, reader.bytes_read, reader.cancel)?),
        ("path".into(), Content::Text, file.path.as_ref().unwrap_or(&file.name).clone().into()),
    ];
    if let Some((class, label)) = &file.class {
        values.push(("label".into(), Content::Int, label.to_le_bytes().into()));
        values.push(("class".into(), Content::Text, class.clone().into()));
    }
    for caption in &file.companions {
        let key = extension(&caption.name).unwrap_or_default();
        let content = if key == "caption" { Content::Text } else { Content::of_extension(&key) };
        values.push((key, content, read_text(reader, caption, "")?));
    }
    Ok(values)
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
