//! From a file's bytes, or a `pil` value, to something that gives any region's pixels.

mod bmp;
mod exif;
mod gif;
pub(super) mod pil;
mod png;
mod tiff;
mod webp;

use super::geometry::{Rect, Size};
use super::jpeg::{self, Header, Scan};
use super::packed::{Packed, guarded};
use super::planes::Planes;
use crate::{Error, Result};

/// An image whose size is known and within the limit.
pub(super) enum Source {
    /// A JPEG that is decoded only where it is asked for.
    Scan(Box<Scan>),
    Packed(Packed),
    Planes(Planes),
    /// It has no pixels, since only the shapes of what is made of it are wanted.
    Outline(Size),
}

/// Decodes a whole file, unless it has more than so many pixels.
type Decoder = fn(&[u8], u64) -> Result<Packed>;

#[derive(Clone, Copy)]
enum Format {
    Jpeg,
    Png,
    WebP,
    Gif,
    Bmp,
    Tiff,
}

impl Format {
    /// By the content, since files are often misnamed.
    fn of(file: &[u8]) -> Option<Self> {
        match file {
            _ if jpeg::is_jpeg(file) => Some(Self::Jpeg),
            [0x89, b'P', b'N', b'G', ..] => Some(Self::Png),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Self::WebP),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some(Self::Gif),
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Some(Self::Tiff),
            _ => bmp::is_bmp(file).then_some(Self::Bmp),
        }
    }
}

/// Whether these bytes begin as a file that [`Decode`](super::Decode) reads.
pub fn is_decodable(file: &[u8]) -> bool {
    Format::of(file).is_some()
}

impl Source {
    pub fn open(file: &[u8], max_pixels: u64) -> Result<Self> {
        let (name, decode): (_, Decoder) = match Format::of(file) {
            Some(Format::Jpeg) => return open_jpeg(file, max_pixels),
            Some(Format::Png) => ("PNG", png::decode),
            Some(Format::WebP) => ("WebP", webp::decode),
            Some(Format::Gif) => ("GIF", gif::decode),
            Some(Format::Bmp) => ("BMP", bmp::decode),
            Some(Format::Tiff) => ("TIFF", tiff::decode),
            None => {
                return Err(Error::BadRow(format!(
                    "the image is no JPEG, PNG, WebP, GIF, BMP or TIFF: its {} bytes begin with \"{}\"",
                    file.len(),
                    file[..file.len().min(12)].escape_ascii()
                )));
            }
        };
        guarded(name, || decode(file, max_pixels)).map(Self::Packed)
    }

    /// Only a file's size. Of JPEG, PNG and WebP, no more than the header is read.
    pub fn outline(file: &[u8], max_pixels: u64) -> Result<Self> {
        let size = match Format::of(file) {
            Some(Format::Jpeg) => Header::read(file, max_pixels)?.size,
            Some(Format::Png) => png::size(file)?,
            Some(Format::WebP) => webp::size(file)?,
            _ => Self::open(file, max_pixels)?.size(),
        };
        size.check(max_pixels).map(Self::Outline)
    }

    pub fn size(&self) -> Size {
        match self {
            Self::Outline(size) => *size,
            Self::Scan(scan) => scan.size(),
            Self::Packed(packed) => packed.size(),
            Self::Planes([red, ..]) => red.size(),
        }
    }

    pub fn region(&self, rect: Rect) -> Result<Planes> {
        match self {
            Self::Outline(_) => Err(Error::Invalid("an image's outline has no pixels".into())),
            Self::Scan(scan) => scan.region(rect),
            Self::Packed(packed) => Ok(packed.region(rect)),
            Self::Planes(planes) => Ok(planes.each_ref().map(|plane| plane.crop(rect))),
        }
    }
}

/// EXIF's number for how the image is to be turned. Pillow turns a TIFF even if it isn't asked to.
pub(super) fn orientation(file: &[u8], is_asked: bool) -> Option<u32> {
    match Format::of(file)? {
        Format::Tiff => tiff::orientation(file),
        Format::Jpeg if is_asked => {
            let header = Header::read(file, u64::MAX).ok()?;
            exif::orientation(header.exif(), header.xmp())
        }
        Format::Png if is_asked => png::orientation(file),
        Format::WebP if is_asked => webp::orientation(file),
        _ => None,
    }
}

fn size_of_image(width: u32, height: u32) -> Size {
    Size { height: height as usize, width: width as usize }
}

fn open_jpeg(file: &[u8], max_pixels: u64) -> Result<Source> {
    let header = Header::read(file, max_pixels)?;
    Ok(match Scan::new(file, &header)? {
        Some(scan) => Source::Scan(Box::new(scan)),
        None => Source::Packed(jpeg::decode_whole(file, &header)?),
    })
}
