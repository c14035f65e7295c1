//! The weights of a resampling along one axis. Every rounding is where Pillow has it.

use std::f64::consts::PI;
use std::ops::Range;
use std::str::FromStr;

use crate::{Error, Result};

/// The fractional bits of a weight.
pub(super) const PRECISION: u32 = 22;

/// How pixels are weighed. When an image shrinks, all but `Nearest` widen so that it doesn't alias.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// A triangle.
    #[default]
    Bilinear,
    /// Keys's cubic, with a = -0.5.
    Bicubic,
    /// The pixel under the centre.
    Nearest,
    /// A windowed sinc, with three lobes.
    Lanczos,
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "bilinear" => Ok(Self::Bilinear),
            "bicubic" => Ok(Self::Bicubic),
            "nearest" => Ok(Self::Nearest),
            "lanczos" => Ok(Self::Lanczos),
            _ => Err(Error::Invalid(format!(
                "`interpolation` must be nearest, bilinear, bicubic or lanczos, but is {name:?}"
            ))),
        }
    }
}

fn triangle(x: f64) -> f64 {
    (1.0 - x).max(0.0)
}

fn cubic(x: f64) -> f64 {
    match x {
        ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        ..2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
        _ => 0.0,
    }
}

fn lanczos(x: f64) -> f64 {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
    if x < 3.0 { sinc(x) * sinc(x / 3.0) } else { 0.0 }
}

/// The source of each pixel, by nearest neighbour. Pillow adds the steps up, which shows at ties.
pub fn nearest_sources(from: usize, to: usize) -> impl Iterator<Item = usize> {
    let step = from as f64 / to as f64;
    let centers = std::iter::successors(Some(step * 0.5), move |center| Some(center + step));
    centers.take(to).map(move |center| (center as usize).min(from - 1))
}

/// For some pixels of the result, which pixels of the source make each, and how much.
pub(super) struct Weights {
    /// The source's pixels that any of them needs.
    pub needed: Range<usize>,
    /// Each one's first source pixel, and its part of `values`.
    spans: Vec<(usize, Range<usize>)>,
    values: Vec<i32>,
}

impl Weights {
    /// For the pixels `wanted`, of an axis that goes from `from` pixels to `to`.
    pub fn new(filter: Filter, from: usize, to: usize, wanted: Range<usize>) -> Self {
        match filter {
            Filter::Nearest => Self::nearest(from, to, wanted),
            Filter::Bilinear => Self::of_kernel(triangle, 1.0, from, to, wanted),
            Filter::Bicubic => Self::of_kernel(cubic, 2.0, from, to, wanted),
            Filter::Lanczos => Self::of_kernel(lanczos, 3.0, from, to, wanted),
        }
    }

    fn nearest(from: usize, to: usize, wanted: Range<usize>) -> Self {
        let sources = Vec::from_iter(nearest_sources(from, to).take(wanted.end).skip(wanted.start));
        let needed = sources[0]..sources[sources.len() - 1] + 1;
        let spans = sources.iter().map(|source| (source - needed.start, 0..1)).collect();
        Self { needed, spans, values: vec![to_fixed_point(1.0)] }
    }

    /// `kernel` gives the weight at a distance, which is 0 from `radius` on.
    fn of_kernel(
        kernel: impl Fn(f64) -> f64,
        radius: f64,
        from: usize,
        to: usize,
        wanted: Range<usize>,
    ) -> Self {
        let scale = from as f64 / to as f64;
        let widening = scale.max(1.0);
        let radius = radius * widening;
        let narrowing = 1.0 / widening;
        let reach = |pixel: usize| {
            let center = (pixel as f64 + 0.5) * scale;
            let first = (center - radius + 0.5) as usize;
            (center, first..from.min((center + radius + 0.5) as usize))
        };
        let needed = reach(wanted.start).1.start..reach(wanted.end - 1).1.end;

        let mut spans = Vec::with_capacity(wanted.len());
        let mut values = Vec::with_capacity(wanted.len() * (2 * radius as usize + 1));
        let mut exact = Vec::new();
        for (center, sources) in wanted.map(reach) {
            let first = sources.start;
            exact.clear();
            exact.extend(
                sources.map(|source| kernel((source as f64 - center + 0.5).abs() * narrowing)),
            );
            let sum: f64 = exact.iter().sum();
            spans.push((first - needed.start, values.len()..values.len() + exact.len()));
            values.extend(exact.iter().map(|weight| to_fixed_point(weight / sum)));
        }
        Self { needed, spans, values }
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// A wanted pixel's first source, counted from the first that is needed; and its weights.
    #[inline(always)]
    pub fn of(&self, pixel: usize) -> (usize, &[i32]) {
        let (first, span) = &self.spans[pixel];
        (*first, &self.values[span.clone()])
    }
}

fn to_fixed_point(weight: f64) -> i32 {
    (weight * f64::from(1 << PRECISION) + 0.5f64.copysign(weight)) as i32
}
