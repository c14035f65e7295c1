//! From YCbCr samples to RGB, with libjpeg's interpolation of chroma and its rounding.

use fearless_simd::{Level, dispatch};

use crate::image::geometry::{Rect, Size};
use crate::image::planes::{Plane, Planes};

/// The pixels in `rect`. Of the luma, only the size `real` is image: the rest fills up its blocks.
pub(super) fn to_rgb([luma, blue, red]: [&Plane; 3], real: Size, rect: Rect) -> Planes {
    let mut blue = Chroma::new(blue, luma.size(), real);
    let mut red = Chroma::new(red, luma.size(), real);
    let mut rgb = [rect.size; 3].map(Plane::new);
    let [rgb_red, rgb_green, rgb_blue] = &mut rgb;
    dispatch!(Level::new(), _simd => {
        for (y, row) in rect.rows().enumerate() {
            convert_row(
                [&luma.row(row)[rect.columns()], &blue.row(row)[rect.columns()], &red.row(row)[rect.columns()]],
                rgb_red.row_mut(y),
                rgb_green.row_mut(y),
                rgb_blue.row_mut(y),
            );
        }
    });
    rgb
}

#[inline(always)]
fn convert_row([luma, cb, cr]: [&[u8]; 3], red: &mut [u8], green: &mut [u8], blue: &mut [u8]) {
    // JFIF's factors, with 16 fractional bits.
    const RED_OF_CR: i32 = 91_881;
    const GREEN_OF_CB: i32 = -22_554;
    const GREEN_OF_CR: i32 = -46_802;
    const BLUE_OF_CB: i32 = 116_130;
    let samples = luma.iter().zip(cb).zip(cr);
    let pixels = red.iter_mut().zip(green).zip(blue);
    for (((&luma, &cb), &cr), ((red, green), blue)) in samples.zip(pixels) {
        let cb = i32::from(cb) - 128;
        let cr = i32::from(cr) - 128;
        let add =
            |offset: i32| (i32::from(luma) + ((offset + (1 << 15)) >> 16)).clamp(0, 255) as u8;
        *red = add(RED_OF_CR * cr);
        *green = add(GREEN_OF_CB * cb + GREEN_OF_CR * cr);
        *blue = add(BLUE_OF_CB * cb);
    }
}

/// A chroma plane, which gives rows as wide as the luma's.
struct Chroma<'a> {
    plane: &'a Plane,
    is_half_width: bool,
    is_half_height: bool,
    last_row: usize,
    /// A row after the vertical interpolation, times four, with its ends repeated.
    blended: Vec<u16>,
    widened: Vec<[u8; 2]>,
}

impl<'a> Chroma<'a> {
    fn new(plane: &'a Plane, luma: Size, real: Size) -> Self {
        let width = real.width.div_ceil(2);
        Self {
            plane,
            is_half_width: plane.size().width < luma.width,
            is_half_height: plane.size().height < luma.height,
            last_row: (real.height - 1) / 2,
            blended: vec![0; width + 2],
            widened: vec![[0; 2]; width],
        }
    }

    /// Along each halved axis, a pixel is three parts of its own sample and one of the next nearest.
    #[inline(always)]
    fn row(&mut self, row: usize) -> &[u8] {
        if !self.is_half_width {
            return self.plane.row(row);
        }
        let (near, far) = match (self.is_half_height, row % 2) {
            (false, _) => (row, row),
            (true, 0) => (row / 2, (row / 2).saturating_sub(1)),
            (true, _) => (row / 2, (row / 2 + 1).min(self.last_row)),
        };
        let width = self.widened.len();
        let samples = self.plane.row(near).iter().zip(self.plane.row(far));
        for (sum, (&near, &far)) in self.blended[1..=width].iter_mut().zip(samples) {
            *sum = 3 * u16::from(near) + u16::from(far);
        }
        self.blended[0] = self.blended[1];
        self.blended[width + 1] = self.blended[width];

        // libjpeg rounds neighbouring pixels differently, so as to have no bias.
        let (left_rounding, right_rounding) = if self.is_half_height { (8, 7) } else { (4, 8) };
        let neighbours = self.blended.iter().zip(&self.blended[1..]).zip(&self.blended[2..]);
        for (pair, ((&left, &own), &right)) in self.widened.iter_mut().zip(neighbours) {
            *pair = [
                ((3 * own + left + left_rounding) >> 4) as u8,
                ((3 * own + right + right_rounding) >> 4) as u8,
            ];
        }
        self.widened.as_flattened()
    }
}
