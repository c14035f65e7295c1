//! Values of the encoding `pil`, which are the pixels as Pillow's `tobytes` gives them.

use mds_format::RawImage;

use super::size_of_image;
use crate::image::packed::{Layout, Packed};
use crate::{Error, Result};

/// A mask needs no palette, so it may have the mode `P`.
pub fn decode(image: &RawImage<'_>, is_mask: bool, max_pixels: u64) -> Result<Packed> {
    let size = size_of_image(image.width, image.height).check(max_pixels)?;
    let copy = |layout| Packed::new(size, layout, image.pixels.to_vec());
    let deep = |read| Packed::deep(size, Layout::Grey, image.pixels, read);
    match image.mode {
        "L" => copy(Layout::Grey),
        "LA" => copy(Layout::GreyAlpha),
        "RGB" => copy(Layout::Rgb),
        "RGBA" | "RGBX" => copy(Layout::RgbAlpha),
        "CMYK" => copy(Layout::Cmyk),
        "1" => Packed::shallow_grey(size, 1, image.pixels),
        "I;16" | "I;16L" => deep(u16::from_le_bytes),
        "I;16B" => deep(u16::from_be_bytes),
        "P" if is_mask => copy(Layout::Grey),
        "P" | "PA" => Err(Error::BadRow(
            "the encoding `pil` didn't store this image's palette: write it as `png`".into(),
        )),
        mode => Err(Error::BadRow(format!(
            "an image of the mode {mode:?} can't be decoded: convert it to RGB, and write it again"
        ))),
    }
}
