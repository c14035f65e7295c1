//! Columns that have a list of image files in each sample.

use base64::Engine;
use jiter::{Jiter, Peek};
use mds_format::{Column, Encoding, ImageFormat, join_list};

use crate::bad_record::{BadRecord, flag};
use crate::field::parser_of;

/// MDS has no list of bytes. Readers open this one's items by their content, whatever their format.
pub const IMAGE_LIST: &str = "list[jpeg]";

/// All that [`is_image`] looks at.
pub const SIGNATURE_BYTES: usize = 12;

pub fn is_image_list(column: &Column) -> bool {
    matches!(column.encoding(), Some(Encoding::ImageList(ImageFormat::Jpeg | ImageFormat::Png)))
}

/// Whether a file begins like an image that Pillow opens.
pub fn is_image(file: &[u8]) -> bool {
    let starts: [&[u8]; _] = [b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"BM", b"II*\0", b"MM\0*"];
    starts.iter().any(|start| file.starts_with(start))
        || matches!(file, [b'P', b'1'..=b'6', b'\n' | b'\r' | b' ', ..])
        || (file.starts_with(b"RIFF") && file.get(8..12) == Some(b"WEBP"))
        || file.get(4..12) == Some(b"ftypavif")
}

/// Appends a list whose items are Base64, or objects with that under `bytes`. Null is an empty list.
///
/// Arrow's lists reach this as JSON because `--split` hashes that, and a record must keep its side.
pub fn encode_from_json(json: &[u8], column: &Column, out: &mut Vec<u8>) -> Result<(), BadRecord> {
    let files = if json == b"null" { Some(Vec::new()) } else { files_in(&mut parser_of(json)) };
    let Some(files) = files.filter(|files| files.iter().all(|file| is_image(file))) else {
        let name = column.name();
        return Err(BadRecord::new(format!(
            "column {name:?} is {}, but this value is no list of images' bytes. To store it as it is, pass {}. For names of files, use --load",
            column.encoding_name(),
            flag(name, "json")
        )));
    };
    Ok(join_list(&files, true, out)?)
}

fn files_in(parser: &mut Jiter<'_>) -> Option<Vec<Vec<u8>>> {
    let mut files = Vec::new();
    let mut next = parser.next_array().ok()?;
    while let Some(peek) = next {
        files.push(if peek == Peek::Object {
            file_in_object(parser)
        } else {
            from_base64(parser)
        }?);
        next = parser.array_step().ok()?;
    }
    Some(files)
}

fn file_in_object(parser: &mut Jiter<'_>) -> Option<Vec<u8>> {
    let mut file = None;
    let mut next = parser.known_object().ok()?.map(|key| key == "bytes");
    while let Some(is_file) = next {
        if is_file {
            file = Some(from_base64(parser)?);
        } else {
            parser.next_skip().ok()?;
        }
        next = parser.next_key().ok()?.map(|key| key == "bytes");
    }
    file
}

fn from_base64(parser: &mut Jiter<'_>) -> Option<Vec<u8>> {
    base64::engine::general_purpose::STANDARD.decode(parser.next_str().ok()?).ok()
}
