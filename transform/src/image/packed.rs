//! Pixels as decoders give them, and their conversion to RGB as Pillow's `convert` does it.

use fearless_simd::{Level, dispatch};

use super::geometry::{Rect, Size};
use super::planes::{Plane, Planes};
use crate::{Error, Result};

/// The bytes of one pixel. Alpha is dropped, and not blended with any background.
#[derive(Debug, Clone, Copy)]
pub(super) enum Layout {
    Grey,
    GreyAlpha,
    Rgb,
    RgbAlpha,
    Cmyk,
}

impl Layout {
    pub fn bytes(self) -> usize {
        match self {
            Self::Grey => 1,
            Self::GreyAlpha => 2,
            Self::Rgb => 3,
            Self::RgbAlpha | Self::Cmyk => 4,
        }
    }
}

/// Rows of pixels, each with its channels side by side.
pub(super) struct Packed {
    size: Size,
    layout: Layout,
    bytes: Vec<u8>,
}

impl Packed {
    pub fn new(size: Size, layout: Layout, bytes: Vec<u8>) -> Result<Self> {
        let expected = size.height * size.width * layout.bytes();
        if bytes.len() != expected {
            let found = bytes.len();
            return Err(Error::BadRow(format!(
                "an image of {size} needs {expected} bytes, but has {found}"
            )));
        }
        Ok(Self { size, layout, bytes })
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn region(&self, rect: Rect) -> Planes {
        dispatch!(Level::new(), _simd => match self.layout {
            Layout::Grey => self.convert(rect, |[grey]| [grey; 3]),
            Layout::GreyAlpha => self.convert(rect, |[grey, _]| [grey; 3]),
            Layout::Rgb => self.convert(rect, |rgb| rgb),
            Layout::RgbAlpha => self.convert(rect, |[red, green, blue, _]| [red, green, blue]),
            Layout::Cmyk => self.convert(rect, |[cyan, magenta, yellow, black]| {
                [cyan, magenta, yellow].map(|ink| light_left(ink, black))
            }),
        })
    }

    #[inline(always)]
    fn convert<const N: usize>(&self, rect: Rect, to_rgb: impl Fn([u8; N]) -> [u8; 3]) -> Planes {
        let pixels = self.bytes.as_chunks::<N>().0;
        let [mut red, mut green, mut blue] = [rect.size; 3].map(Plane::new);
        for (row, own_row) in rect.rows().enumerate() {
            let source = &pixels[own_row * self.size.width..][rect.columns()];
            let targets =
                red.row_mut(row).iter_mut().zip(green.row_mut(row)).zip(blue.row_mut(row));
            for (&pixel, ((red, green), blue)) in source.iter().zip(targets) {
                [*red, *green, *blue] = to_rgb(pixel);
            }
        }
        [red, green, blue]
    }
}

#[inline(always)]
fn light_left(ink: u8, black: u8) -> u8 {
    let white = u32::from(255 - black);
    let absorbed = (u32::from(ink) * white + 127) / 255;
    (white - absorbed) as u8
}
