//! Pixels as decoders give them, and their conversion to RGB as Pillow's `convert` does it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fearless_simd::{Level, dispatch};
use mds_format::DType;

use super::geometry::{Rect, Size};
use super::planes::{Plane, Planes};
use crate::{Error, Result};

/// Runs a library's decoder. A file that trips it up is one bad sample, and must not end the run.
pub(super) fn guarded<T>(format: &str, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(Error::undecodable(format, "its decoder panicked")))
}

/// The bytes of one pixel. Alpha is dropped, and not blended with any background.
#[derive(Debug, Clone, Copy)]
pub(super) enum Layout {
    Grey,
    /// 16 bits, the lower byte first.
    DeepGrey,
    /// A place in the palette.
    Index,
    GreyAlpha,
    Rgb,
    RgbAlpha,
    Cmyk,
}

impl Layout {
    pub fn bytes(self) -> usize {
        match self {
            Self::Grey | Self::Index => 1,
            Self::GreyAlpha | Self::DeepGrey => 2,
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
    /// For indexes, all 256 colours.
    palette: Vec<[u8; 3]>,
    is_narrowed: bool,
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
        Ok(Self { size, layout, bytes, palette: Vec::new(), is_narrowed: false })
    }

    /// From indexes of so many bits. Each row starts a new byte, whose highest bits come first.
    pub fn indexed(size: Size, bits: u8, rows: &[u8], palette: &[[u8; 3]]) -> Result<Self> {
        let bits = usize::from(bits);
        let index = |row: &[u8], at: usize| (row[at / 8] << (at % 8)) >> (8 - bits);
        let indexes = if bits == 8 {
            rows.to_vec()
        } else {
            let rows = rows.chunks_exact((size.width * bits).div_ceil(8));
            rows.flat_map(|row| (0..size.width).map(move |x| index(row, x * bits))).collect()
        };
        let mut palette = palette.to_vec();
        palette.resize(256, [0; 3]);
        Ok(Self { palette, ..Self::new(size, Layout::Index, indexes)? })
    }

    /// From greys of 1, 2 or 4 bits. They are kept as indexes, so that a mask has them as stored.
    pub fn shallow_grey(size: Size, bits: u8, rows: &[u8]) -> Result<Self> {
        let white = (1 << bits) - 1;
        let greys = Vec::from_iter((0..=white).map(|grey| [grey * (u8::MAX / white); 3]));
        Self::indexed(size, bits, rows, &greys)
    }

    /// From samples of 16 bits. Only grey keeps them all, since it may be a mask.
    pub fn deep(
        size: Size,
        layout: Layout,
        bytes: &[u8],
        read: fn([u8; 2]) -> u16,
    ) -> Result<Self> {
        let samples = bytes.as_chunks().0.iter().map(|&sample| read(sample));
        if matches!(layout, Layout::Grey) {
            return Self::new(size, Layout::DeepGrey, samples.flat_map(u16::to_le_bytes).collect());
        }
        let upper = samples.map(|sample| (sample >> 8) as u8).collect();
        Ok(Self { is_narrowed: true, ..Self::new(size, layout, upper)? })
    }

    /// Whether the file had more bits than these.
    pub fn is_narrowed(&self) -> bool {
        self.is_narrowed
    }

    /// The stored values, if a pixel has just one. Otherwise it gives itself back.
    pub fn into_one_channel(self) -> Result<(DType, Vec<u8>), Self> {
        match self.layout {
            Layout::Grey | Layout::Index => Ok((DType::U8, self.bytes)),
            Layout::DeepGrey => Ok((DType::U16, self.bytes)),
            _ => Err(self),
        }
    }

    /// Its pixels, and any palette.
    pub fn parts_mut(&mut self) -> (Layout, &mut [u8], &mut [[u8; 3]]) {
        (self.layout, &mut self.bytes, &mut self.palette)
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn region(&self, rect: Rect) -> Planes {
        dispatch!(Level::new(), _simd => match self.layout {
            Layout::Grey => self.convert(rect, |[grey]| [grey; 3]),
            Layout::DeepGrey => self.convert(rect, |[_, upper]| [upper; 3]),
            Layout::Index => self.convert(rect, |[index]| self.palette[usize::from(index)]),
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
