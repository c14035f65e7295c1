//! A TIFF's first page.

use std::borrow::Cow;
use std::io::Cursor;

use tiff::decoder::Decoder;
use tiff::tags::{SampleFormat, Tag};
use tiff::{ColorType, TiffError};

use super::{exif, size_of_image};
use crate::image::packed::{Layout, Packed};
use crate::{Error, Result};

const BLACK_IS_ZERO: u8 = 1;
const PALETTE: u32 = 3;
const PREMULTIPLIED: u16 = 1;
const LOWEST_BIT_FIRST: u16 = 2;
const XMP: u16 = 700;

type Reader<'a> = Decoder<Cursor<Cow<'a, [u8]>>>;

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::undecodable("TIFF", cause)
}

/// The crate refuses palettes, so it is told that the indexes are greys. Also gives whether they are.
fn open(file: &[u8]) -> Result<(Reader<'_>, bool), TiffError> {
    let colors = exif::find(file, Tag::PhotometricInterpretation.to_u16().into());
    let palette = colors.filter(|entry| entry.number == PALETTE);
    let mut file = Cow::Borrowed(file);
    if let Some(entry) = &palette {
        file.to_mut()[entry.low_byte] = BLACK_IS_ZERO;
    }
    Ok((Decoder::new(Cursor::new(file))?, palette.is_some()))
}

pub(super) fn decode(file: &[u8], max_pixels: u64) -> Result<Packed> {
    let (mut reader, is_indexed) = open(file).map_err(damaged)?;
    let (width, height) = reader.dimensions().map_err(damaged)?;
    let size = size_of_image(width, height).check(max_pixels)?;
    let (layout, bits) = match reader.colortype().map_err(damaged)? {
        ColorType::Gray(bits @ (1 | 2 | 4 | 8 | 16)) => (Layout::Grey, bits),
        ColorType::Multiband { bit_depth: 8, num_samples: 2 } => (Layout::GreyAlpha, 8),
        ColorType::RGB(bits @ (8 | 16)) => (Layout::Rgb, bits),
        ColorType::RGBA(bits @ (8 | 16)) => (Layout::RgbAlpha, bits),
        ColorType::CMYK(bits @ (8 | 16)) => (Layout::Cmyk, bits),
        other => return Err(damaged(format_args!("pixels of {other:?} aren't supported"))),
    };
    let mut first_of = |tag| reader.get_tag_u16_vec(tag).ok()?.first().copied();
    let is_premultiplied = first_of(Tag::ExtraSamples) == Some(PREMULTIPLIED);
    // The crate would take no notice of this, and give scrambled pixels.
    if first_of(Tag::FillOrder) == Some(LOWEST_BIT_FIRST) {
        return Err(damaged("a reversed order of bits isn't supported"));
    }
    let mut bytes = samples(&mut reader, layout.bytes(), bits)?;
    match (layout, bits) {
        (Layout::Grey, ..=8) if is_indexed => {
            Packed::indexed(size, bits, &bytes, &palette(&mut reader)?)
        }
        _ if is_indexed => Err(damaged("its palette is too large")),
        (_, 16) if is_premultiplied => Err(damaged("16 bits with premultiplied alpha")),
        (_, 16) => Packed::deep(size, layout, &bytes, u16::from_ne_bytes),
        (_, ..8) => Packed::shallow_grey(size, bits, &bytes),
        (Layout::RgbAlpha, _) if is_premultiplied => {
            bytes.as_chunks_mut().0.iter_mut().for_each(divide_by_alpha);
            Packed::new(size, layout, bytes)
        }
        _ => Packed::new(size, layout, bytes),
    }
}

/// Each pixel's side by side, also if the file has a plane for each channel.
fn samples(reader: &mut Reader<'_>, channels: usize, bits: u8) -> Result<Vec<u8>> {
    let buffer = reader.image_buffer_layout().map_err(damaged)?;
    if buffer.sample_format != SampleFormat::Uint || buffer.planes > channels {
        return Err(damaged("only unsigned integers in up to four channels are supported"));
    }
    let mut bytes = vec![0; buffer.complete_len];
    reader.read_image_bytes(&mut bytes).map_err(damaged)?;
    if buffer.planes <= 1 {
        return Ok(bytes);
    }
    let sample = usize::from(bits / 8);
    let plane = bytes.len() / buffer.planes;
    let mut pixels = Vec::with_capacity(bytes.len());
    for at in (0..plane).step_by(sample) {
        bytes.chunks_exact(plane).for_each(|plane| pixels.extend(&plane[at..at + sample]));
    }
    Ok(pixels)
}

/// The file has all reds, then all greens and then all blues, in 16 bits.
fn palette(reader: &mut Reader<'_>) -> Result<Vec<[u8; 3]>> {
    let levels = reader.get_tag_u16_vec(Tag::ColorMap).map_err(damaged)?;
    let count = levels.len() / 3;
    let color = |index| [0, 1, 2].map(|channel| (levels[channel * count + index] >> 8) as u8);
    Ok((0..count).map(color).collect())
}

fn divide_by_alpha([colors @ .., alpha]: &mut [u8; 4]) {
    for color in colors {
        let divided = (u32::from(*color) * 255).checked_div(u32::from(*alpha));
        *color = divided.unwrap_or(0).min(255) as u8;
    }
}

pub(super) fn orientation(file: &[u8]) -> Option<u32> {
    let (mut reader, _) = open(file).ok()?;
    reader.get_tag_u32(Tag::Orientation).ok().or_else(|| {
        let xmp = reader.get_tag_u8_vec(Tag::from_u16_exhaustive(XMP)).ok()?;
        exif::orientation(None, Some(&xmp))
    })
}
