//! Shearing, shifting and rotating within the image's frame, as Pillow's `transform` does.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x4};

use crate::image::Filter;
use crate::image::geometry::Size;
use crate::image::planes::{Plane, Planes};

/// An index that no image has, for a pixel whose source lies outside.
const OUTSIDE: usize = usize::MAX;

/// From a point of the result to its source. Each has the factors of x and y, and a constant.
#[derive(Debug, Clone, Copy)]
pub struct Affine {
    x: [f64; 3],
    y: [f64; 3],
}

impl Affine {
    /// About the top left corner.
    pub fn shear(across: f64, down: f64) -> Self {
        // torchvision goes by way of degrees, which shows in the last bit.
        let [across, down] = [across, down].map(|slope| slope.atan().to_degrees().to_radians());
        Self { x: [1.0, across.tan(), 0.0], y: [down.sin() / down.cos(), 1.0, 0.0] }
    }

    pub fn translation(right: f64, down: f64) -> Self {
        Self { x: [1.0, 0.0, -right], y: [0.0, 1.0, -down] }
    }

    /// Anticlockwise, about the middle.
    pub fn rotation(degrees: f64, size: Size) -> Self {
        let angle = -degrees.rem_euclid(360.0).to_radians();
        // Pillow rounds to 15 decimals, so that right angles are exact.
        let [sin, cos] =
            [angle.sin(), angle.cos()].map(|exact| format!("{exact:.15}").parse().unwrap_or(exact));
        let (x, y) = (size.width as f64 / 2.0, size.height as f64 / 2.0);
        Self { x: [cos, sin, cos * -x + sin * -y + x], y: [-sin, cos, sin * x + cos * -y + y] }
    }

    #[inline(always)]
    fn source(&self, x: f64, y: f64) -> [f64; 2] {
        [self.x[0] * x + self.x[1] * y + self.x[2], self.y[0] * x + self.y[1] * y + self.y[2]]
    }

    /// Gives `row` each row's number and its pixels' nearest sources, as indexes into rows that are
    /// `stride` apart. A source outside the image has an index past any end.
    pub fn nearest_rows(&self, size: Size, stride: usize, mut row: impl FnMut(usize, &[usize])) {
        let (width, height) = (size.width as f64, size.height as f64);
        let corners = [(0.0, 0.0), (width, 0.0), (0.0, height), (width, height)];
        let mut sources = vec![OUTSIDE; size.width];
        let index = |x: usize, y: usize| {
            if (x < size.width) & (y < size.height) { y * stride + x } else { OUTSIDE }
        };
        // Pillow steps in 16.16 fixed point where that fits, and the rounding shows.
        if corners.iter().flat_map(|&(x, y)| self.source(x, y)).all(|far| far.abs() < 32_768.0) {
            let [xs, ys] = [self.x, self.y].map(|[across, down, constant]| {
                [across, down, constant + across * 0.5 + down * 0.5]
                    .map(|number| (number * 65_536.0 + 0.5).floor() as i64)
            });
            for number in 0..size.height {
                let [mut x, mut y] = [xs, ys].map(|[_, down, first]| first + down * number as i64);
                dispatch!(Level::new(), _simd => {
                    for source in &mut sources {
                        // Negative numbers wrap to large ones, which lie outside too.
                        *source = index((x as u64 >> 16) as usize, (y as u64 >> 16) as usize);
                        (x, y) = (x + xs[0], y + ys[0]);
                    }
                });
                row(number, &sources);
            }
            return;
        }
        let whole = |place: f64| if place < 0.0 { OUTSIDE } else { place as usize };
        let mut first =
            [self.x, self.y].map(|[across, down, constant]| constant + down * 0.5 + across * 0.5);
        for number in 0..size.height {
            let [mut x, mut y] = first;
            for source in &mut sources {
                *source = index(whole(x), whole(y));
                (x, y) = (x + self.x[0], y + self.y[0]);
            }
            first = [first[0] + self.x[1], first[1] + self.y[1]];
            row(number, &sources);
        }
    }

    /// Pillow has no Lanczos for this, so the transforms refuse that beforehand.
    pub fn warp(&self, planes: &Planes, filter: Filter, fill: [u8; 3]) -> Planes {
        let shifts_whole_pixels = self.x[..2] == [1.0, 0.0]
            && self.y[..2] == [0.0, 1.0]
            && [self.x[2].fract(), self.y[2].fract()] == [0.0; 2];
        if filter == Filter::Nearest || shifts_whole_pixels {
            self.nearest(planes, fill)
        } else if filter == Filter::Bilinear {
            dispatch!(Level::new(), simd => self.interpolated::<_, 2>(simd, planes, fill))
        } else {
            dispatch!(Level::new(), simd => self.interpolated::<_, 4>(simd, planes, fill))
        }
    }

    fn nearest(&self, planes: &Planes, fill: [u8; 3]) -> Planes {
        let size = planes[0].size();
        let mut targets = [size; 3].map(Plane::new);
        self.nearest_rows(size, planes[0].stride(), |y, sources| {
            for ((target, plane), fill) in targets.iter_mut().zip(planes).zip(fill) {
                let bytes = plane.rows_from(0);
                for (byte, &source) in target.row_mut(y).iter_mut().zip(sources) {
                    *byte = bytes.get(source).copied().unwrap_or(fill);
                }
            }
        });
        targets
    }

    /// From `N` x `N` neighbours. One vector holds a pixel's red, green and blue.
    #[inline(always)]
    fn interpolated<S: Simd, const N: usize>(
        &self,
        simd: S,
        planes: &Planes,
        fill: [u8; 3],
    ) -> Planes {
        let size @ Size { height, width } = planes[0].size();
        let [red, green, blue] = planes;
        let mut pixels = Vec::with_capacity(height * width);
        for y in 0..height {
            let row = red.row(y).iter().zip(green.row(y)).zip(blue.row(y));
            pixels.extend(row.map(|((&red, &green), &blue)| [red, green, blue, 0]));
        }
        let mut targets = [size; 3].map(Plane::new);
        for y in 0..height {
            let [red, green, blue] = targets.each_mut().map(|target| target.row_mut(y));
            for (x, ((red, green), blue)) in red.iter_mut().zip(green).zip(blue).enumerate() {
                let [across, down] = self.source(x as f64 + 0.5, y as f64 + 0.5);
                if !(0.0..width as f64).contains(&across) || !(0.0..height as f64).contains(&down) {
                    [*red, *green, *blue] = fill;
                    continue;
                }
                let (columns, rightwards) = neighbours::<N>(across, width);
                let (rows, downwards) = neighbours::<N>(down, height);
                let zeros = [f64x4::splat(simd, 0.0); N];
                let (mut along_rows, mut points) = (zeros, zeros);
                for at in weighted::<N>(downwards) {
                    let row = &pixels[rows[at] * width..][..width];
                    for at in weighted::<N>(rightwards) {
                        points[at] = f64x4::from_slice(simd, &row[columns[at]].map(f64::from));
                    }
                    along_rows[at] = curve(&points, rightwards);
                }
                let pixel = curve(&along_rows, downwards);
                [*red, *green, *blue] = [pixel[0] as u8, pixel[1] as u8, pixel[2] as u8];
            }
        }
        targets
    }
}

/// The pixels around a place, and how far it is from the one before it to the one after.
#[inline(always)]
fn neighbours<const N: usize>(place: f64, length: usize) -> ([usize; N], f64) {
    let before = (place - 0.5).floor();
    let first = before as isize + 1 - N as isize / 2;
    let clipped = |at: usize| ((first + at as isize).max(0) as usize).min(length - 1);
    (std::array::from_fn(clipped), place - 0.5 - before)
}

/// The neighbours that count. Across a shear, only one does.
#[inline(always)]
fn weighted<const N: usize>(share: f64) -> std::ops::Range<usize> {
    if share == 0.0 { N / 2 - 1..N / 2 } else { 0..N }
}

/// A point between the middle two: on a line, or by Keys's cubic convolution with a = -1.
#[inline(always)]
fn curve<S: Simd, const N: usize>(points: &[f64x4<S>; N], share: f64) -> f64x4<S> {
    let (from, to) = (points[N / 2 - 1], points[N / 2]);
    if share == 0.0 {
        return from;
    }
    if N == 2 {
        return from + (to - from) * share;
    }
    let (before, after) = (points[0], points[N - 1]);
    let square = (before - from) * 2.0 + to - after;
    let cube = from - before - to + after;
    from + (to - before + (square + cube * share) * share) * share
}
