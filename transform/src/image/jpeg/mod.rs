//! JPEG, with libjpeg-turbo's pixels.
//!
//! The usual kinds are read as a [`Scan`], which decodes only a region. All others, such as
//! progressive and CMYK ones, are decoded whole by `libjpeg-turbo-rs`.

mod color;
mod huffman;
mod inks;
mod scan;
mod segments;
mod tiles;

use libjpeg_turbo_rs::decode::marker::MarkerReader;
use libjpeg_turbo_rs::{Decoder, PixelFormat};

pub(super) use self::scan::Scan;
pub use self::tiles::{is_untiled_jpeg, tile_jpeg};
use super::geometry::Size;
use super::packed::{Layout, Packed, guarded};
use crate::{Error, Result};

/// Real files have about ten. Each costs a pass over the image, so thousands would be a hang.
const MOST_SCANS: usize = 500;

pub(super) fn is_jpeg(file: &[u8]) -> bool {
    file.starts_with(&[0xff, 0xd8, 0xff])
}

pub(super) struct Header {
    pub size: Size,
    metadata: libjpeg_turbo_rs::decode::marker::JpegMetadata,
}

impl Header {
    pub fn read(file: &[u8], max_pixels: u64) -> Result<Self> {
        let mut markers = MarkerReader::new(file);
        markers.set_scan_cap(MOST_SCANS);
        let metadata = markers.read_markers().map_err(damaged)?;
        let frame = &metadata.frame;
        if frame.precision != 8 {
            return Err(damaged(format_args!("it has {} bits a sample, not 8", frame.precision)));
        }
        let size = Size { height: frame.height.into(), width: frame.width.into() };
        Ok(Self { size: size.check(max_pixels)?, metadata })
    }

    pub fn exif(&self) -> Option<&[u8]> {
        self.metadata.exif_data.as_deref()
    }

    pub fn xmp(&self) -> Option<&[u8]> {
        self.metadata.xmp_data.as_deref()
    }

    /// The pixels of a minimum coded unit, which has at least one block of each component.
    fn unit(&self) -> Size {
        let components = &self.metadata.frame.components;
        // With one component, the sampling factors mean nothing.
        let sampled = components.iter().filter(|_| components.len() > 1);
        sampled.fold(Size::square(8), |unit, component| Size {
            height: unit.height.max(8 * usize::from(component.vertical_sampling)),
            width: unit.width.max(8 * usize::from(component.horizontal_sampling)),
        })
    }
}

pub(super) fn decode_whole(file: &[u8], header: &Header) -> Result<Packed> {
    guarded("JPEG", || {
        let decoder = Decoder::new(file).map_err(damaged)?.with_block_smoothing(true);
        let (format, layout) = match header.metadata.frame.components.len() {
            1 => (PixelFormat::Grayscale, Layout::Grey),
            4 => {
                let raw = decoder.decode_raw().map_err(damaged)?;
                return Packed::new(header.size, Layout::Cmyk, inks::inks(&raw, header)?);
            }
            _ => (PixelFormat::Rgb, Layout::Rgb),
        };
        let image = decoder.with_output_format(format).decode_image().map_err(damaged)?;
        Packed::new(header.size, layout, image.into_vec())
    })
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::undecodable("JPEG", cause)
}
