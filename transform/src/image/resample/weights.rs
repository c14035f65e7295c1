//! The weights of a resampling along one axis. Every rounding is where Pillow has it.

use std::ops::Range;
use std::str::FromStr;

use crate::{Error, Result};

/// The fractional bits of a weight.
pub(super) const PRECISION: u32 = 22;

/// How pixels are weighed. When an image shrinks, both widen so that it doesn't alias.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// A triangle.
    #[default]
    Bilinear,
    /// Keys's cubic, with a = -0.5.
    Bicubic,
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "bilinear" => Ok(Self::Bilinear),
            "bicubic" => Ok(Self::Bicubic),
            _ => Err(Error::Invalid(format!(
                "`interpolation` must be bilinear or bicubic, but is {name:?}"
            ))),
        }
    }
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
        }
    }

    fn at(self, distance: f64) -> f64 {
        let x = distance.abs();
        match self {
            Self::Bilinear => (1.0 - x).max(0.0),
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic if x < 2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            Self::Bicubic => 0.0,
        }
    }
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
        let scale = from as f64 / to as f64;
        let widening = scale.max(1.0);
        let radius = filter.radius() * widening;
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
                sources.map(|source| filter.at((source as f64 - center + 0.5) * narrowing)),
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
