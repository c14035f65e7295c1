//! Resizing in Pillow's fixed-point arithmetic: one axis, a rounding to bytes, and then the other.
//!
//! Only the vertical pass is written out, since it vectorises with no shuffles. The horizontal one
//! is the same on the transposed plane.

mod weights;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

pub use self::weights::Filter;
pub(super) use self::weights::nearest_sources;
use self::weights::{PRECISION, Weights};
use super::geometry::{Rect, Size};
use super::planes::Plane;

/// How one window of a resized image is made.
pub(super) struct Resampling {
    /// `None` for an axis that keeps its length.
    vertical: Option<Weights>,
    horizontal: Option<Weights>,
    is_vertical_first: bool,
    needed: Rect,
}

impl Resampling {
    pub fn new(filter: Filter, from: Size, to: Size, window: Rect) -> Self {
        let along = |from, to, wanted| (from != to).then(|| Weights::new(filter, from, to, wanted));
        let vertical = along(from.height, to.height, window.rows());
        let horizontal = along(from.width, to.width, window.columns());
        let needed = Rect::spanning(
            vertical.as_ref().map_or(window.rows(), |weights| weights.needed.clone()),
            horizontal.as_ref().map_or(window.columns(), |weights| weights.needed.clone()),
        );
        // The order shows in the rounding, so it follows Pillow's rule.
        let rows_lost = from.height.saturating_sub(to.height);
        let is_vertical_first = rows_lost > 2 * from.width.saturating_sub(to.width);
        Self { vertical, horizontal, is_vertical_first, needed }
    }

    /// The part of the source that the window needs.
    pub fn needed(&self) -> Rect {
        self.needed
    }

    /// The window, given just the part that is [needed](Self::needed). Flipping it here costs nothing.
    pub fn apply(&self, plane: Plane, is_flipped: bool) -> Plane {
        if self.is_vertical_first {
            self.across(self.down(plane), is_flipped)
        } else {
            self.down(self.across(plane, is_flipped))
        }
    }

    fn down(&self, plane: Plane) -> Plane {
        match &self.vertical {
            Some(weights) => mix_rows(&plane, weights, false),
            None => plane,
        }
    }

    fn across(&self, mut plane: Plane, is_flipped: bool) -> Plane {
        match &self.horizontal {
            Some(weights) => {
                plane = mix_rows(&plane.transposed(), weights, is_flipped).transposed()
            }
            None if is_flipped => plane.flip_horizontally(),
            None => {}
        }
        plane
    }
}

fn mix_rows(source: &Plane, weights: &Weights, is_reversed: bool) -> Plane {
    let mut mixed = Plane::new(Size { height: weights.len(), ..source.size() });
    dispatch!(Level::new(), simd => {
        for row in 0..weights.len() {
            let (first, row_weights) = weights.of(row);
            let target = mixed.rows_from_mut(if is_reversed { weights.len() - 1 - row } else { row });
            // The usual weights are few, and none is negative. They then stay in registers.
            match *row_weights {
                [a, b] if a | b >= 0 => mix_row::<_, false>(simd, source, first, &[a, b], target),
                [a, b, c] if a | b | c >= 0 => mix_row::<_, false>(simd, source, first, &[a, b, c], target),
                [a, b, c, d] if a | b | c | d >= 0 => mix_row::<_, false>(simd, source, first, &[a, b, c, d], target),
                _ => mix_row::<_, true>(simd, source, first, row_weights, target),
            }
        }
    });
    mixed
}

/// Each 32-bit lane holds four pixels, which are summed apart and then put back side by side.
#[inline(always)]
fn mix_row<S: Simd, const MAY_OVERSHOOT: bool>(
    simd: S,
    source: &Plane,
    first: usize,
    weights: &[i32],
    target: &mut [u8],
) {
    const SHIFTS: [u32; 4] = [0, 8, 16, 24];
    let pixels_at_once = S::u8s::LEN;
    let rows = source.rows_from(first);
    for left in (0..source.size().width).step_by(pixels_at_once) {
        let mut sums = [S::i32s::splat(simd, 1 << (PRECISION - 1)); 4];
        for (row, &weight) in weights.iter().enumerate() {
            let bytes = &rows[row * source.stride() + left..][..pixels_at_once];
            let lanes: S::i32s = S::u8s::from_slice(simd, bytes).bitcast();
            for (sum, shift) in sums.iter_mut().zip(SHIFTS) {
                *sum += ((lanes >> shift) & 0xff) * weight;
            }
        }
        let mut lanes = S::i32s::splat(simd, 0);
        for (sum, shift) in sums.into_iter().zip(SHIFTS) {
            let level = sum >> PRECISION;
            lanes |= if MAY_OVERSHOOT { level.max(0).min(255) } else { level } << shift;
        }
        lanes.bitcast::<S::u8s>().store_slice(&mut target[left..left + pixels_at_once]);
    }
}
