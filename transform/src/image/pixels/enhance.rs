//! Pillow's `ImageEnhance`: each operation blends the image with a duller one. A factor of 0 gives
//! that one, and 1 the image.

use fearless_simd::{Level, dispatch};

use super::{map_pixels, to_byte};
use crate::image::geometry::Size;
use crate::image::planes::{Plane, Planes};

/// ITU-R 601's weights, in 16 bits.
#[inline(always)]
fn luma([red, green, blue]: [u8; 3]) -> u8 {
    let sum = 19_595 * u32::from(red) + 38_470 * u32::from(green) + 7_471 * u32::from(blue);
    ((sum + (1 << 15)) >> 16) as u8
}

#[inline(always)]
fn blend(dull: u8, own: u8, factor: f32) -> u8 {
    to_byte(f32::from(dull) + factor * (f32::from(own) - f32::from(dull)))
}

fn blend_with_grey(planes: &mut Planes, grey: u8, factor: f32) {
    dispatch!(Level::new(), _simd => {
        for plane in planes {
            for byte in plane.rows_from_mut(0) {
                *byte = blend(grey, *byte, factor);
            }
        }
    });
}

pub fn grayscale(planes: &mut Planes) {
    dispatch!(Level::new(), _simd => map_pixels(planes, |pixel| [luma(pixel); 3]));
}

pub fn brightness(planes: &mut Planes, factor: f64) {
    blend_with_grey(planes, 0, factor as f32);
}

pub fn contrast(planes: &mut Planes, factor: f64) {
    let [red, green, blue] = &*planes;
    let Size { height, width } = red.size();
    let total = dispatch!(Level::new(), _simd => {
        let mut total = 0;
        for y in 0..height {
            // A row has at most 2^20 pixels.
            let mut sum = 0;
            for ((&red, &green), &blue) in red.row(y).iter().zip(green.row(y)).zip(blue.row(y)) {
                sum += u32::from(luma([red, green, blue]));
            }
            total += u64::from(sum);
        }
        total
    });
    let mean = total as f64 / (height * width) as f64;
    blend_with_grey(planes, (mean + 0.5) as u8, factor as f32);
}

pub fn saturation(planes: &mut Planes, factor: f64) {
    let factor = factor as f32;
    dispatch!(Level::new(), _simd => map_pixels(planes, #[inline(always)] |[red, green, blue]| {
        let grey = luma([red, green, blue]);
        [blend(grey, red, factor), blend(grey, green, factor), blend(grey, blue, factor)]
    }));
}

pub fn sharpness(planes: &mut Planes, factor: f64) {
    for plane in planes.iter_mut().filter(|plane| plane.size().width >= 3) {
        let source = plane.clone();
        dispatch!(Level::new(), _simd => blend_with_smooth(&source, plane, factor as f32));
    }
}

/// Pillow's `SMOOTH` counts a pixel five times and its neighbours once, and leaves the border alone.
#[inline(always)]
fn blend_with_smooth(source: &Plane, target: &mut Plane, factor: f32) {
    let Size { height, width } = source.size();
    let mut columns = vec![0; width];
    for y in 1..height - 1 {
        let rows = source.row(y - 1).iter().zip(source.row(y)).zip(source.row(y + 1));
        for (sum, ((&above, &own), &below)) in columns.iter_mut().zip(rows) {
            *sum = u16::from(above) + u16::from(own) + u16::from(below);
        }
        let around = columns.iter().zip(&columns[1..]).zip(&columns[2..]);
        for (byte, ((left, middle), right)) in target.row_mut(y)[1..].iter_mut().zip(around) {
            let smooth = (left + middle + right + 4 * u16::from(*byte) + 6) / 13;
            *byte = blend(smooth as u8, *byte, factor);
        }
    }
}
