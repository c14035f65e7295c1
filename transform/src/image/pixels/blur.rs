//! A Gaussian blur, down and then across, with one rounding at the end.

use fearless_simd::{Level, dispatch};

use super::to_byte;
use crate::image::geometry::Size;
use crate::image::planes::{Plane, Planes};

/// Further out, the weights together come to a fiftieth of a level.
const REACH_IN_SIGMAS: f64 = 4.0;

/// The sides of `kernel` are odd. The image is reflected at its edges.
pub fn gaussian(planes: &mut Planes, kernel: Size, sigma: f64) {
    let (down, across) = (weights(kernel.height, sigma), weights(kernel.width, sigma));
    for plane in planes {
        *plane = dispatch!(Level::new(), _simd => convolved(plane, &down, &across));
    }
}

/// By the distance from the middle.
fn weights(side: usize, sigma: f64) -> Vec<f32> {
    let reach = (side / 2).min((REACH_IN_SIGMAS * sigma).ceil() as usize);
    let bell = Vec::from_iter((0..=reach).map(|at| (-0.5 * (at as f64 / sigma).powi(2)).exp()));
    let total = 2.0 * bell.iter().sum::<f64>() - bell[0];
    // Tiny weights would be subnormal, which is slow to multiply.
    bell.iter().map(|weight| (weight / total) as f32).take_while(|&weight| weight > 1e-9).collect()
}

/// The pixel that is seen so far before the first. By symmetry, also so far after it.
fn reflected(distance: usize, length: usize) -> usize {
    let period = (2 * (length - 1)).max(1);
    let place = distance % period;
    place.min(period - place)
}

#[inline(always)]
fn convolved(source: &Plane, down: &[f32], across: &[f32]) -> Plane {
    let Size { height, width } = source.size();
    let reach = across.len() - 1;
    let margins = (0..reach).chain(reach + width..width + 2 * reach);
    let margins =
        Vec::from_iter(margins.map(|at| (at, reach + reflected(at.abs_diff(reach), width))));
    let mut target = Plane::new(source.size());
    let mut padded = vec![0.0; width + 2 * reach];
    let mut sums = vec![0.0; width];
    for y in 0..height {
        let inner = &mut padded[reach..][..width];
        for (sum, &byte) in inner.iter_mut().zip(source.row(y)) {
            *sum = down[0] * f32::from(byte);
        }
        for (distance, &weight) in down.iter().enumerate().skip(1) {
            let above = source.row(reflected(y.abs_diff(distance), height));
            let below = source.row(reflected(y + distance, height));
            for (sum, (&above, &below)) in inner.iter_mut().zip(above.iter().zip(below)) {
                *sum += weight * f32::from(u16::from(above) + u16::from(below));
            }
        }
        for &(margin, seen) in &margins {
            padded[margin] = padded[seen];
        }
        for (sum, own) in sums.iter_mut().zip(&padded[reach..]) {
            *sum = across[0] * own;
        }
        for (distance, &weight) in across.iter().enumerate().skip(1) {
            let sides = padded[reach - distance..].iter().zip(&padded[reach + distance..]);
            for (sum, (left, right)) in sums.iter_mut().zip(sides) {
                *sum += weight * (left + right);
            }
        }
        for (byte, sum) in target.row_mut(y).iter_mut().zip(&sums) {
            *byte = to_byte(sum + 0.5);
        }
    }
    target
}
