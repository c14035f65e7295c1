//! PNG.

use std::borrow::Cow;
use std::io::Cursor;

use png::{ColorType, Decoder, Info};

use super::{exif, size_of_image};
use crate::image::geometry::Size;
use crate::image::packed::{Layout, Packed};
use crate::{Error, Result};

/// The last chunk: its length, its name and its checksum.
const END: &[u8] = b"\0\0\0\0IEND\xae\x42\x60\x82";
const SIGNATURE_BYTES: usize = 8;

pub(super) fn size(file: &[u8]) -> Result<Size> {
    let mut decoder = Decoder::new(Cursor::new(file));
    let header = decoder.read_header_info().map_err(|cause| Error::undecodable("PNG", cause))?;
    Ok(size_of_image(header.width, header.height))
}

pub(super) fn decode(file: &[u8], max_pixels: u64) -> Result<Packed> {
    let damaged = |cause| Error::undecodable("PNG", cause);
    let mut decoder = Decoder::new(Cursor::new(with_end(file)));
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let header = decoder.read_header_info().map_err(damaged)?;
    let size = size_of_image(header.width, header.height).check(max_pixels)?;
    let mut reader = decoder.read_info().map_err(damaged)?;
    let mut bytes = vec![0; reader.output_buffer_size().unwrap_or(0)];
    let frame = reader.next_frame(&mut bytes).map_err(damaged)?;
    let bits = frame.bit_depth as u8;
    let layout = match frame.color_type {
        ColorType::Indexed => {
            let palette = reader.info().palette.as_deref();
            let palette = palette.ok_or_else(|| Error::undecodable("PNG", "it has no palette"))?;
            return Packed::indexed(size, bits, &bytes, palette.as_chunks().0);
        }
        ColorType::Grayscale if bits < 8 => return Packed::shallow_grey(size, bits, &bytes),
        ColorType::Grayscale => Layout::Grey,
        ColorType::GrayscaleAlpha => Layout::GreyAlpha,
        ColorType::Rgb => Layout::Rgb,
        ColorType::Rgba => Layout::RgbAlpha,
    };
    if bits == 16 {
        return Packed::deep(size, layout, &bytes, u16::from_be_bytes);
    }
    Packed::new(size, layout, bytes)
}

/// Pillow reads a file that is cut short after its pixels, but the crate wants a chunk after them.
fn with_end(file: &[u8]) -> Cow<'_, [u8]> {
    let mut whole = SIGNATURE_BYTES.min(file.len());
    while let Some(length) = file[whole..].first_chunk().copied().map(u32::from_be_bytes)
        && let Some(chunk) = file[whole..].get(..length as usize + END.len())
    {
        if &chunk[4..8] == b"IEND" {
            return file.into();
        }
        whole += chunk.len();
    }
    [&file[..whole], END].concat().into()
}

pub(super) fn orientation(file: &[u8]) -> Option<u32> {
    let mut decoder = Decoder::new(Cursor::new(with_end(file)));
    decoder.set_ignore_iccp_chunk(true);
    let mut reader = decoder.read_info().ok()?;
    // Metadata may follow the pixels. What was read before any damage still counts.
    let _ = reader.finish();
    let info = reader.info();
    let exif = info.exif_metadata.as_deref().map(Vec::from).or_else(|| exif_in_text(info));
    let xmp = text(info, "XML:com.adobe.xmp");
    exif::orientation(exif.as_deref(), xmp.as_deref().map(str::as_bytes))
}

/// ImageMagick's way: three lines of heading, and then hexadecimal digits.
fn exif_in_text(info: &Info<'_>) -> Option<Vec<u8>> {
    let text = text(info, "Raw profile type exif")?;
    let digits = text.split('\n').skip(3).flat_map(str::chars).map(|digit| digit.to_digit(16));
    let digits: Vec<u32> = digits.collect::<Option<_>>()?;
    Some(digits.as_chunks().0.iter().map(|[high, low]| (high << 4 | low) as u8).collect())
}

/// `decompress_text` has a limit, which `get_text` alone lacks.
fn text(info: &Info<'_>, keyword: &str) -> Option<String> {
    if let Some(mut chunk) = info.utf8_text.iter().find(|own| own.keyword == keyword).cloned() {
        return chunk.decompress_text().and_then(|()| chunk.get_text()).ok();
    }
    if let Some(chunk) = info.compressed_latin1_text.iter().find(|own| own.keyword == keyword) {
        let mut chunk = chunk.clone();
        return chunk.decompress_text().and_then(|()| chunk.get_text()).ok();
    }
    let plain = info.uncompressed_latin1_text.iter().find(|own| own.keyword == keyword);
    plain.map(|chunk| chunk.text.clone())
}
