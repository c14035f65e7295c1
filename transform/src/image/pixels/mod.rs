//! Operations on decoded pixels, which round as Pillow's do. Nothing here draws at random.

pub(super) mod affine;
pub(super) mod blur;
pub(super) mod enhance;
pub(super) mod hue;
pub(super) mod tone;

use super::planes::Planes;

/// Rounds down, and clips. Unlike `as u8` it vectorises: adding 2^23 leaves a whole number in the
/// lowest bits.
#[inline(always)]
fn to_byte(number: f32) -> u8 {
    (number.clamp(0.0, 255.0).floor() + 8_388_608.0).to_bits() as u8
}

#[inline(always)]
fn map_pixels([red, green, blue]: &mut Planes, change: impl Fn([u8; 3]) -> [u8; 3]) {
    for y in 0..red.size().height {
        let pixels = red.row_mut(y).iter_mut().zip(green.row_mut(y)).zip(blue.row_mut(y));
        for ((red, green), blue) in pixels {
            [*red, *green, *blue] = change([*red, *green, *blue]);
        }
    }
}
