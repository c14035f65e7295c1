//! From a file's bytes, or a `pil` value, to something that gives any region's pixels.

use std::io::Cursor;

use libjpeg_turbo_rs::common::exif::parse_orientation;
use mds_format::RawImage;

use super::geometry::{Rect, Size};
use super::jpeg::{self, Header, Scan};
use super::packed::{Layout, Packed};
use super::planes::Planes;
use crate::{Error, Result};

/// An image whose size is known and within the limit.
pub(super) enum Source {
    /// A JPEG that is decoded only where it is asked for.
    Scan(Box<Scan>),
    Packed(Packed),
    Planes(Planes),
}

/// A source, and the EXIF data of its file.
pub(super) struct Opened {
    pub source: Source,
    pub exif: Option<Vec<u8>>,
}

#[derive(Clone, Copy)]
enum Format {
    Jpeg,
    Png,
    WebP,
}

impl Format {
    /// By the content, since files are often misnamed.
    fn of(file: &[u8]) -> Option<Self> {
        match file {
            _ if jpeg::is_jpeg(file) => Some(Self::Jpeg),
            [0x89, b'P', b'N', b'G', ..] => Some(Self::Png),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Self::WebP),
            _ => None,
        }
    }
}

/// Whether these bytes begin as a file that [`Decode`](super::Decode) reads.
pub fn is_decodable(file: &[u8]) -> bool {
    Format::of(file).is_some()
}

impl Source {
    pub fn size(&self) -> Size {
        match self {
            Self::Scan(scan) => scan.size(),
            Self::Packed(packed) => packed.size(),
            Self::Planes([red, ..]) => red.size(),
        }
    }

    pub fn region(&self, rect: Rect) -> Result<Planes> {
        match self {
            Self::Scan(scan) => scan.region(rect),
            Self::Packed(packed) => Ok(packed.region(rect)),
            Self::Planes(planes) => Ok(planes.each_ref().map(|plane| plane.crop(rect))),
        }
    }
}

impl Opened {
    pub fn file(file: &[u8], max_pixels: u64) -> Result<Self> {
        match Format::of(file) {
            Some(Format::Jpeg) => open_jpeg(file, max_pixels),
            Some(Format::Png) => open_png(file, max_pixels),
            Some(Format::WebP) => open_webp(file, max_pixels),
            None => Err(Error::BadRow(format!(
                "the image is no JPEG, PNG or WebP: its {} bytes begin with \"{}\"",
                file.len(),
                file[..file.len().min(12)].escape_ascii()
            ))),
        }
    }

    pub fn raw(image: &RawImage<'_>, max_pixels: u64) -> Result<Self> {
        let size = size_of_image(image.width, image.height).check(max_pixels)?;
        let copy = |layout| (layout, image.pixels.to_vec());
        let (layout, bytes) = match image.mode {
            "L" => copy(Layout::Grey),
            "LA" => copy(Layout::GreyAlpha),
            "RGB" => copy(Layout::Rgb),
            "RGBA" | "RGBX" => copy(Layout::RgbAlpha),
            "CMYK" => copy(Layout::Cmyk),
            "1" => (Layout::Grey, unpack_bits(image.pixels, size.width)),
            "I;16" => (Layout::Grey, clip_to_bytes(image.pixels, u16::from_le_bytes)),
            "P" | "PA" => {
                return Err(Error::BadRow(
                    "the encoding `pil` didn't store this image's palette: write it as `png`"
                        .into(),
                ));
            }
            mode => {
                return Err(Error::BadRow(format!(
                    "an image of the mode {mode:?} can't be decoded: convert it to RGB, and write it again"
                )));
            }
        };
        Ok(Self { source: Source::Packed(Packed::new(size, layout, bytes)?), exif: None })
    }

    /// EXIF's number for how the image is turned, from 1 to 8.
    pub fn orientation(&self) -> Option<u8> {
        let exif = self.exif.as_deref()?;
        parse_orientation(exif.strip_prefix(b"Exif\0\0").unwrap_or(exif))
    }
}

fn size_of_image(width: u32, height: u32) -> Size {
    Size { height: height as usize, width: width as usize }
}

fn open_jpeg(file: &[u8], max_pixels: u64) -> Result<Opened> {
    let mut header = Header::read(file, max_pixels)?;
    let exif = header.take_exif();
    let source = match Scan::new(file, &header)? {
        Some(scan) => Source::Scan(Box::new(scan)),
        None => Source::Packed(jpeg::decode_whole(file, &header)?),
    };
    Ok(Opened { source, exif })
}

fn open_png(file: &[u8], max_pixels: u64) -> Result<Opened> {
    use png::{BitDepth, ColorType, Transformations};

    let damaged = |cause| Error::undecodable("PNG", cause);
    let mut decoder = png::Decoder::new(Cursor::new(file));
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let header = decoder.read_header_info().map_err(damaged)?;
    let size = size_of_image(header.width, header.height).check(max_pixels)?;
    // Pillow clips these to 255, but takes the upper byte of all other 16-bit images.
    let is_deep_grey =
        (header.color_type, header.bit_depth) == (ColorType::Grayscale, BitDepth::Sixteen);
    if !is_deep_grey {
        decoder.set_transformations(Transformations::normalize_to_color8());
    }
    let mut reader = decoder.read_info().map_err(damaged)?;
    let mut bytes = vec![0; reader.output_buffer_size().unwrap_or(0)];
    let frame = reader.next_frame(&mut bytes).map_err(damaged)?;
    if is_deep_grey {
        bytes = clip_to_bytes(&bytes, u16::from_be_bytes);
    }
    let layout = match frame.color_type {
        ColorType::Grayscale => Layout::Grey,
        ColorType::GrayscaleAlpha => Layout::GreyAlpha,
        ColorType::Rgb | ColorType::Indexed => Layout::Rgb,
        ColorType::Rgba => Layout::RgbAlpha,
    };
    let exif = reader.info().exif_metadata.as_deref().map(Vec::from);
    Ok(Opened { source: Source::Packed(Packed::new(size, layout, bytes)?), exif })
}

fn open_webp(file: &[u8], max_pixels: u64) -> Result<Opened> {
    let damaged = |cause| Error::undecodable("WebP", cause);
    let mut decoder = image_webp::WebPDecoder::new(Cursor::new(file)).map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    let size = size_of_image(width, height).check(max_pixels)?;
    // This bounds the EXIF chunk, whose header could claim gigabytes.
    decoder.set_memory_limit(file.len());
    let layout = if decoder.has_alpha() { Layout::RgbAlpha } else { Layout::Rgb };
    let mut bytes = vec![0; size.height * size.width * layout.bytes()];
    decoder.read_image(&mut bytes).map_err(damaged)?;
    let exif = decoder.exif_metadata().map_err(damaged)?;
    Ok(Opened { source: Source::Packed(Packed::new(size, layout, bytes)?), exif })
}

fn clip_to_bytes(deep: &[u8], read: fn([u8; 2]) -> u16) -> Vec<u8> {
    deep.as_chunks().0.iter().map(|&pixel| read(pixel).min(255) as u8).collect()
}

/// Each row starts a new byte, and a byte's highest bit comes first.
fn unpack_bits(bits: &[u8], width: usize) -> Vec<u8> {
    let rows = bits.chunks_exact(width.div_ceil(8));
    rows.flat_map(|row| (0..width).map(|x| (row[x / 8] >> (7 - x % 8) & 1) * 255)).collect()
}
