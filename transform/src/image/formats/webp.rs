//! WebP.

use std::io::Cursor;

use image_webp::{DecodingError, WebPDecoder};

use super::{exif, size_of_image};
use crate::image::geometry::Size;
use crate::image::packed::{Layout, Packed};
use crate::{Error, Result};

pub(super) fn size(file: &[u8]) -> Result<Size> {
    let decoder = open(file).map_err(|cause| Error::undecodable("WebP", cause))?;
    let (width, height) = decoder.dimensions();
    Ok(size_of_image(width, height))
}

pub(super) fn decode(file: &[u8], max_pixels: u64) -> Result<Packed> {
    let damaged = |cause| Error::undecodable("WebP", cause);
    let mut decoder = open(file).map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    let size = size_of_image(width, height).check(max_pixels)?;
    let layout = if decoder.has_alpha() { Layout::RgbAlpha } else { Layout::Rgb };
    let mut bytes = vec![0; size.height * size.width * layout.bytes()];
    decoder.read_image(&mut bytes).map_err(damaged)?;
    Packed::new(size, layout, bytes)
}

pub(super) fn orientation(file: &[u8]) -> Option<u32> {
    let mut decoder = open(file).ok()?;
    let exif = decoder.exif_metadata().ok()?;
    exif::orientation(exif.as_deref(), decoder.xmp_metadata().ok().flatten().as_deref())
}

fn open(file: &[u8]) -> Result<WebPDecoder<Cursor<&[u8]>>, DecodingError> {
    let mut decoder = WebPDecoder::new(Cursor::new(file))?;
    // This bounds the chunks of metadata, whose headers could claim gigabytes.
    decoder.set_memory_limit(file.len());
    Ok(decoder)
}
