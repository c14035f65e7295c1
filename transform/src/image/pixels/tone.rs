//! Pillow's `ImageOps`, in which a byte's new value follows from its old one.

use fearless_simd::{Level, dispatch};

use crate::image::planes::{Plane, Planes};

/// Inverts the bytes from `threshold` up.
pub fn solarize(planes: &mut Planes, threshold: f64) {
    if threshold <= 255.0 {
        let least = threshold.ceil() as u8;
        map_bytes(planes, |byte| if byte < least { byte } else { !byte });
    }
}

/// Keeps so many of the highest bits, from 1 to 8.
pub fn posterize(planes: &mut Planes, bits: u8) {
    let kept = u8::MAX << (8 - bits);
    map_bytes(planes, |byte| byte & kept);
}

/// Stretches each channel from black to white.
pub fn autocontrast(planes: &mut Planes) {
    for plane in planes {
        let (low, high) = dispatch!(Level::new(), _simd => {
            let (mut low, mut high) = (u8::MAX, 0);
            for y in 0..plane.size().height {
                for &byte in plane.row(y) {
                    (low, high) = (low.min(byte), high.max(byte));
                }
            }
            (low, high)
        });
        if low < high {
            let scale = 255.0 / f64::from(high - low);
            let offset = f64::from(low) * scale;
            look_up(plane, &std::array::from_fn(|byte| (byte as f64 * scale - offset) as u8));
        }
    }
}

/// Flattens each channel's histogram.
pub fn equalize(planes: &mut Planes) {
    for plane in planes {
        let mut counts = [0u64; 256];
        for y in 0..plane.size().height {
            plane.row(y).iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        }
        let below_brightest: u64 = counts.iter().rev().filter(|&&count| count > 0).skip(1).sum();
        let step = below_brightest / 255;
        if step == 0 {
            continue;
        }
        let mut darker = 0;
        let table = counts.map(|count| {
            let level = (darker + step / 2) / step;
            darker += count;
            level.min(255) as u8
        });
        look_up(plane, &table);
    }
}

#[inline(always)]
fn map_bytes(planes: &mut Planes, change: impl Fn(u8) -> u8) {
    dispatch!(Level::new(), _simd => {
        for plane in planes {
            for byte in plane.rows_from_mut(0) {
                *byte = change(*byte);
            }
        }
    });
}

fn look_up(plane: &mut Plane, table: &[u8; 256]) {
    for y in 0..plane.size().height {
        plane.row_mut(y).iter_mut().for_each(|byte| *byte = table[usize::from(*byte)]);
    }
}
