//! [RandAugment](https://arxiv.org/abs/1909.13719) and
//! [TrivialAugment](https://arxiv.org/abs/2103.10158), which draw from the same operations.

use super::draws::Draws;
use super::{Edit, report_floats, report_integers};
use crate::image::editable::Editable;
use crate::image::pixels::affine::Affine;
use crate::image::pixels::{enhance, tone};
use crate::image::{Filter, Size};
use crate::{Context, Error, Result};

/// Far above any in use. It bounds the time and memory that a mistake costs.
const MOST_OPERATIONS: usize = 1024;

/// Applies several random operations of one strength to each image.
#[derive(Debug, Clone)]
pub struct RandAugment {
    operations: usize,
    magnitude: usize,
    bins: usize,
    filter: Filter,
    /// The colour of what a shear, shift or rotation uncovers. Black unless set.
    pub fill: [u8; 3],
    /// Whether to add `NAME_operations` to the row, numbered in torchvision's order, and
    /// `NAME_magnitudes`.
    pub report: bool,
}

impl RandAugment {
    /// `magnitude` is one of so many `bins`, from 0.
    pub fn new(operations: usize, magnitude: usize, bins: usize, filter: Filter) -> Result<Self> {
        check(bins, filter)?;
        if magnitude >= bins {
            return Err(Error::Invalid(format!(
                "`magnitude` must be below `num_magnitude_bins`, {bins}, but is {magnitude}"
            )));
        }
        if operations > MOST_OPERATIONS {
            return Err(Error::Invalid(format!(
                "`num_ops` must be at most {MOST_OPERATIONS}, but is {operations}"
            )));
        }
        Ok(Self { operations, magnitude, bins, filter, fill: [0; 3], report: false })
    }
}

impl Edit for RandAugment {
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        let Size { height, width } = picture.size();
        let shift = [width, height].map(|side| 150.0 / 331.0 * side as f64);
        let limits = Limits { shear: 0.3, shift, degrees: 30.0, factor: 0.9, lost_bits: 4.0 };
        let mut draws = Draws::new(context.seed);
        let steps =
            (0..self.operations).map(|_| limits.draw(self.magnitude, self.bins, &mut draws));
        let steps = Vec::from_iter(steps);
        if self.report {
            report(context, name, &steps);
        }
        steps.iter().try_fold(picture, |picture, step| step.apply(picture, self.filter, self.fill))
    }
}

/// Applies one random operation of a random strength to each image.
#[derive(Debug, Clone)]
pub struct TrivialAugmentWide {
    bins: usize,
    filter: Filter,
    /// As [`RandAugment::fill`].
    pub fill: [u8; 3],
    /// As [`RandAugment::report`].
    pub report: bool,
}

impl TrivialAugmentWide {
    /// The strength is one of so many `bins`.
    pub fn new(bins: usize, filter: Filter) -> Result<Self> {
        check(bins, filter)?;
        Ok(Self { bins, filter, fill: [0; 3], report: false })
    }
}

impl Edit for TrivialAugmentWide {
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        let limits =
            Limits { shear: 0.99, shift: [32.0; 2], degrees: 135.0, factor: 0.99, lost_bits: 6.0 };
        let mut draws = Draws::new(context.seed);
        let step = limits.draw(draws.up_to(self.bins - 1), self.bins, &mut draws);
        if self.report {
            report(context, name, &[step]);
        }
        step.apply(picture, self.filter, self.fill)
    }
}

fn check(bins: usize, filter: Filter) -> Result<()> {
    if bins < 2 {
        return Err(Error::Invalid(format!(
            "`num_magnitude_bins` must be at least 2, but is {bins}"
        )));
    }
    if filter == Filter::Lanczos {
        let rule = "`interpolation` must be nearest, bilinear or bicubic, but is lanczos";
        return Err(Error::Invalid(rule.into()));
    }
    Ok(())
}

fn report(context: &Context<'_, '_>, name: &str, steps: &[Step]) {
    let operations = Vec::from_iter(steps.iter().map(|step| step.operation as usize));
    let magnitudes = Vec::from_iter(steps.iter().map(|step| step.magnitude));
    report_integers(context, format!("{name}_operations"), &operations);
    report_floats(context, format!("{name}_magnitudes"), &[steps.len()], &magnitudes);
}

/// In torchvision's order.
#[derive(Clone, Copy)]
enum Operation {
    Identity,
    ShearX,
    ShearY,
    TranslateX,
    TranslateY,
    Rotate,
    Brightness,
    Color,
    Contrast,
    Sharpness,
    Posterize,
    Solarize,
    AutoContrast,
    Equalize,
}

impl Operation {
    const ALL: [Self; 14] = [
        Self::Identity,
        Self::ShearX,
        Self::ShearY,
        Self::TranslateX,
        Self::TranslateY,
        Self::Rotate,
        Self::Brightness,
        Self::Color,
        Self::Contrast,
        Self::Sharpness,
        Self::Posterize,
        Self::Solarize,
        Self::AutoContrast,
        Self::Equalize,
    ];
}

/// The magnitudes of the last bin.
struct Limits {
    shear: f64,
    /// Across and down.
    shift: [f64; 2],
    degrees: f64,
    factor: f64,
    lost_bits: f64,
}

impl Limits {
    fn draw(&self, bin: usize, bins: usize, draws: &mut Draws) -> Step {
        let operation = Operation::ALL[draws.up_to(Operation::ALL.len() - 1)];
        let sign = if draws.happens(0.5) { -1.0 } else { 1.0 };
        let signed = |limit: f64| sign * linspace(0.0, limit as f32, bins, bin);
        let magnitude = match operation {
            Operation::Identity | Operation::AutoContrast | Operation::Equalize => 0.0,
            Operation::ShearX | Operation::ShearY => signed(self.shear),
            Operation::TranslateX => signed(self.shift[0]),
            Operation::TranslateY => signed(self.shift[1]),
            Operation::Rotate => signed(self.degrees),
            Operation::Brightness
            | Operation::Color
            | Operation::Contrast
            | Operation::Sharpness => signed(self.factor),
            Operation::Posterize => {
                let bins_per_bit = ((bins - 1) as f64 / self.lost_bits) as f32;
                f64::from((8.0 - bin as f32 / bins_per_bit).round_ties_even())
            }
            Operation::Solarize => linspace(1.0, 0.0, bins, bin),
        };
        Step { operation, magnitude }
    }
}

/// `torch.linspace(start, end, count)[at]`, which counts from the nearer end. Its last bit can decide
/// a whole pixel of a shift.
fn linspace(start: f32, end: f32, count: usize, at: usize) -> f64 {
    let step = (end - start) / (count - 1) as f32;
    f64::from(if at < count / 2 {
        step.mul_add(at as f32, start)
    } else {
        (-step).mul_add((count - 1 - at) as f32, end)
    })
}

#[derive(Clone, Copy)]
struct Step {
    operation: Operation,
    magnitude: f64,
}

impl Step {
    fn apply<P: Editable>(self, picture: P, filter: Filter, fill: [u8; 3]) -> Result<P> {
        let Self { operation, magnitude } = self;
        let (size, factor) = (picture.size(), 1.0 + magnitude);
        let warp = |picture: P, affine| picture.warped(affine, filter, fill);
        match operation {
            Operation::Identity => Ok(picture),
            Operation::ShearX => warp(picture, Affine::shear(magnitude, 0.0)),
            Operation::ShearY => warp(picture, Affine::shear(0.0, magnitude)),
            Operation::TranslateX => warp(picture, Affine::translation(magnitude.trunc(), 0.0)),
            Operation::TranslateY => warp(picture, Affine::translation(0.0, magnitude.trunc())),
            Operation::Rotate => warp(picture, Affine::rotation(magnitude, size)),
            Operation::Brightness => picture.recolored(|own| enhance::brightness(own, factor)),
            Operation::Color => picture.recolored(|own| enhance::saturation(own, factor)),
            Operation::Contrast => picture.recolored(|own| enhance::contrast(own, factor)),
            Operation::Sharpness => picture.recolored(|own| enhance::sharpness(own, factor)),
            Operation::Posterize => picture.recolored(|own| tone::posterize(own, magnitude as u8)),
            Operation::Solarize => picture.recolored(|own| tone::solarize(own, 255.0 * magnitude)),
            Operation::AutoContrast => picture.recolored(tone::autocontrast),
            Operation::Equalize => picture.recolored(tone::equalize),
        }
    }
}
