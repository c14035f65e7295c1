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
fn convert_row(samples: [&[u8]; 3], red: &mut [u8], green: &mut [u8], blue: &mut [u8]) {
    const AT_ONCE: usize = 32;
    let Some(last) = red.len().checked_sub(AT_ONCE) else {
        return convert(samples, red, green, blue);
    };
    // The last overlaps the one before, so that no pixels are left to be done one by one.
    for left in (0..last).step_by(AT_ONCE).chain([last]) {
        let [luma, cb, cr] = samples;
        let mut rgb = [[0; AT_ONCE]; 3];
        let [r, g, b] = &mut rgb;
        convert(
            [&luma[left..][..AT_ONCE], &cb[left..][..AT_ONCE], &cr[left..][..AT_ONCE]],
            r,
            g,
            b,
        );
        red[left..][..AT_ONCE].copy_from_slice(r);
        green[left..][..AT_ONCE].copy_from_slice(g);
        blue[left..][..AT_ONCE].copy_from_slice(b);
    }
}

#[inline(always)]
fn convert([luma, cb, cr]: [&[u8]; 3], red: &mut [u8], green: &mut [u8], blue: &mut [u8]) {
    let samples = luma.iter().zip(cb).zip(cr);
    let pixels = red.iter_mut().zip(green).zip(blue);
    for (((&luma, &cb), &cr), ((red, green), blue)) in samples.zip(pixels) {
        let [to_red, to_green, to_blue] = offsets(i16::from(cb) - 128, i16::from(cr) - 128);
        let add = |offset: i16| i16::from(luma).wrapping_add(offset).clamp(0, 255) as u8;
        (*red, *green, *blue) = (add(to_red), add(to_green), add(to_blue));
    }
}

/// What chroma adds to red, green and blue. JFIF's factors have 16 fractional bits. Without their
/// nearest whole numbers they fit 16-bit lanes, of which a vector has twice as many.
#[inline(always)]
pub(super) fn offsets(cb: i16, cr: i16) -> [i16; 3] {
    let upper = |value: i16, factor: i16| ((i32::from(value) * i32::from(factor)) >> 16) as i16;
    let rounded = |value: i16, factor| (upper(2 * value, factor) + 1) >> 1;
    // Green rounds a sum. Both its factors are even, so halves of the products' lower parts are exact.
    let half_of_lower = |value: i16, factor| value.wrapping_mul(factor) as u16 >> 1;
    let carry = (((half_of_lower(cb, -22_554) + half_of_lower(cr, 18_734)) >> 14) + 1) >> 1;
    [
        cr + rounded(cr, 26_345),
        upper(cb, -22_554) + upper(cr, 18_734) + carry as i16 - cr,
        2 * cb + rounded(cb, -14_942),
    ]
}

/// A chroma plane, which gives rows as wide as the luma's.
pub(super) struct Chroma<'a> {
    plane: &'a Plane,
    is_half_width: bool,
    is_half_height: bool,
    last_row: usize,
    /// A row after the vertical interpolation, times four, with its ends repeated.
    blended: Vec<u16>,
    widened: Vec<[u8; 2]>,
}

impl<'a> Chroma<'a> {
    pub fn new(plane: &'a Plane, luma: Size, real: Size) -> Self {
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
    pub fn row(&mut self, row: usize) -> &[u8] {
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

#[cfg(test)]
mod tests {
    #[test]
    fn all_colours_are_rounded_as_in_32_bits() {
        for (cb, cr) in (-128..128).flat_map(|cb| (-128..128).map(move |cr| (cb, cr))) {
            let exact = [91_881 * cr, -22_554 * cb - 46_802 * cr, 116_130 * cb];
            let rounded = exact.map(|offset: i32| ((offset + (1 << 15)) >> 16) as i16);
            assert_eq!(super::offsets(cb as i16, cr as i16), rounded);
        }
    }
}
