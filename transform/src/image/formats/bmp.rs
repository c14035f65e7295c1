//! BMP. It is read here, since `zune-bmp` gives wrong pixels for several kinds and no indexes, and
//! `image` brings a whole colour management library into the build.

use crate::image::geometry::Size;
use crate::image::packed::{Layout, Packed};
use crate::{Error, Result};

const FILE_HEADER_BYTES: usize = 14;
/// The size of OS/2's header, whose fields and colours are shorter.
const OLD_HEADER_BYTES: usize = 12;

const UNCOMPRESSED: usize = 0;
const RUNS_OF_8_BITS: usize = 1;
const RUNS_OF_4_BITS: usize = 2;
const BIT_FIELDS: usize = 3;

/// Text may begin with these letters too, so the header's size must be a known one.
pub(super) fn is_bmp(file: &[u8]) -> bool {
    file.starts_with(b"BM") && matches!(number(file, 14, 4), 12 | 40 | 52 | 56 | 64 | 108 | 124)
}

/// 0 beyond the end.
fn number(bytes: &[u8], at: usize, length: usize) -> usize {
    let bytes = bytes.get(at..at + length).unwrap_or_default();
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

fn cut_short() -> Error {
    Error::undecodable("BMP", "it ends before its last row")
}

struct Bmp<'a> {
    size: Size,
    is_top_down: bool,
    bits: usize,
    compression: usize,
    palette: Vec<[u8; 3]>,
    pixels: &'a [u8],
}

pub(super) fn decode(file: &[u8], max_pixels: u64) -> Result<Packed> {
    let bmp = Bmp::open(file, max_pixels)?;
    let Bmp { size, bits, ref palette, .. } = bmp;
    match (bmp.compression, bits) {
        (UNCOMPRESSED, 1 | 4 | 8) => {
            Packed::indexed(size, bits as u8, &bmp.stored_rows()?.concat(), palette)
        }
        (RUNS_OF_8_BITS, 8) | (RUNS_OF_4_BITS, 4) => {
            let indexes = bmp.expand_runs().ok_or_else(cut_short)?;
            let rows = bmp.top_down(indexes.chunks_exact(size.width));
            Packed::indexed(size, 8, &rows.concat(), palette)
        }
        (UNCOMPRESSED, 16) => bmp.colors([0x7c00, 0x3e0, 0x1f]),
        (UNCOMPRESSED, 24 | 32) => bmp.colors([0xff_0000, 0xff00, 0xff]),
        (BIT_FIELDS, 16 | 24 | 32) => match [54, 58, 62].map(|at| number(file, at, 4)) {
            [0, 0, 0] if bits == 32 => bmp.colors([0xff_0000, 0xff00, 0xff]),
            fields if fields.contains(&0) => Err(Error::undecodable("BMP", "a colour has no bits")),
            fields => bmp.colors(fields),
        },
        (compression, _) => Err(Error::undecodable(
            "BMP",
            format_args!("{bits} bits with the compression {compression} aren't supported"),
        )),
    }
}

impl<'a> Bmp<'a> {
    fn open(file: &'a [u8], max_pixels: u64) -> Result<Self> {
        let field = |at, length| number(file, at, length);
        let is_old = field(14, 4) == OLD_HEADER_BYTES;
        let (width, height, bits, compression, colors) = if is_old {
            (field(18, 2), field(20, 2), field(24, 2), UNCOMPRESSED, 0)
        } else {
            (field(18, 4), field(22, 4), field(28, 2), field(30, 4), field(46, 4))
        };
        let height = height as i32;
        let size = Size { height: height.unsigned_abs() as usize, width }.check(max_pixels)?;

        let colors = match (bits, colors) {
            (9.., _) => 0,
            (_, 0) => 1 << bits,
            _ => colors.min(256),
        };
        let color_bytes = if is_old { 3 } else { 4 };
        let palette_at = FILE_HEADER_BYTES + field(14, 4);
        let palette_end = palette_at + colors * color_bytes;
        let palette = file.get(palette_at..palette_end).ok_or_else(cut_short)?;
        let palette =
            palette.chunks_exact(color_bytes).map(|bgr| [bgr[2], bgr[1], bgr[0]]).collect();
        // Some writers leave this at 0, or don't count the palette in.
        let pixels_at = if field(10, 4) <= palette_at { palette_end } else { field(10, 4) };
        let pixels = file.get(pixels_at..).ok_or_else(cut_short)?;
        Ok(Self { size, is_top_down: height < 0, bits, compression, palette, pixels })
    }

    fn top_down<T>(&self, rows: impl DoubleEndedIterator<Item = T>) -> Vec<T> {
        if self.is_top_down { rows.collect() } else { rows.rev().collect() }
    }

    /// From the top, and without their padding to four bytes.
    fn stored_rows(&self) -> Result<Vec<&'a [u8]>> {
        let length = (self.size.width * self.bits).div_ceil(8);
        let starts = (0..self.size.height).map(|y| y * length.next_multiple_of(4));
        let rows = self.top_down(starts.map(|start| self.pixels.get(start..start + length)));
        rows.into_iter().collect::<Option<_>>().ok_or_else(cut_short)
    }

    /// `fields` has the bits of red, green and blue within a pixel.
    fn colors(&self, fields: [usize; 3]) -> Result<Packed> {
        let rows = self.stored_rows()?;
        let length = self.bits / 8;
        let mut rgb = Vec::with_capacity(self.size.height * self.size.width);
        for pixel in rows.iter().flat_map(|row| row.chunks_exact(length)) {
            let pixel = number(pixel, 0, length);
            rgb.push(fields.map(|field| {
                let shift = field.trailing_zeros();
                match ((pixel & field) >> shift, field >> shift) {
                    (level, 255) => level as u8,
                    (level, most) => (level * 255 / most) as u8,
                }
            }));
        }
        Packed::new(self.size, Layout::Rgb, rgb.into_flattened())
    }

    /// An index for each pixel, in the stored order of rows. `None` if the data ends too early.
    fn expand_runs(&self) -> Option<Vec<u8>> {
        let Size { height, width } = self.size;
        let mut indexes = vec![0; height * width];
        let (mut x, mut y) = (0, 0);
        let mut data = self.pixels;
        while y < height && (y + 1 < height || x < width) {
            // So many pixels, which repeat these bytes.
            let (count, bytes) = match data.split_off(..2)? {
                [0, 0] => {
                    (x, y) = (0, y + 1);
                    continue;
                }
                [0, 1] => break,
                [0, 2] => {
                    let skipped = data.split_off(..2)?;
                    (x, y) = (x + usize::from(skipped[0]), y + usize::from(skipped[1]));
                    continue;
                }
                &[0, count] => {
                    let length = (usize::from(count) * self.bits).div_ceil(16) * 2;
                    (count, data.split_off(..length)?)
                }
                run => (run[0], &run[1..]),
            };
            let row = &mut indexes[y * width..][..width];
            for (at, index) in row.iter_mut().skip(x).take(count.into()).enumerate() {
                let bit = at * self.bits;
                *index = (bytes[bit / 8 % bytes.len()] << (bit % 8)) >> (8 - self.bits);
            }
            x += usize::from(count);
        }
        Some(indexes)
    }
}
