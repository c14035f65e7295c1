use super::crop::place_at_random;
use super::draws::{Draws, check_probability};
use super::{Edit, report_integers, round};
use crate::image::Size;
use crate::image::editable::Editable;
use crate::image::geometry::Rect;
use crate::image::output::Patch;
use crate::{Context, Error, Result};

/// After so many boxes that don't fit, nothing is erased.
const TRIES: usize = 10;

/// What takes the place of erased pixels.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ErasedValue {
    /// Red, green and blue: bytes before [`Normalize`](super::Normalize), and any numbers after it.
    Constant([f32; 3]),
    /// Standard normal noise. It is only for normalised images.
    Random,
}

/// Overwrites a random box in some of the images. It may follow [`Normalize`](super::Normalize).
#[derive(Debug, Clone)]
pub struct RandomErasing {
    probability: f64,
    scale: [f64; 2],
    ratio: [f64; 2],
    value: ErasedValue,
    /// Whether to add `NAME_erased` (top, left, height, width) to the row. It is 0s for no box.
    pub report: bool,
}

impl RandomErasing {
    /// `scale` bounds a box's share of the area, and `ratio` its height over its width.
    pub fn new(
        probability: f64,
        scale: [f64; 2],
        ratio: [f64; 2],
        value: ErasedValue,
    ) -> Result<Self> {
        for (name, [low, high], allowed, rule) in [
            ("scale", scale, 0.0..=1.0, "numbers from 0 to 1"),
            ("ratio", ratio, f64::MIN_POSITIVE..=f64::MAX, "positive numbers"),
        ] {
            if !(allowed.contains(&low) && allowed.contains(&high) && low <= high) {
                return Err(Error::Invalid(format!(
                    "`{name}` must be two {rule}, the smaller first, but is ({low}, {high})"
                )));
            }
        }
        if let ErasedValue::Constant(color) = value
            && !color.iter().all(|number| number.is_finite())
        {
            return Err(Error::Invalid(format!("`value` must be finite, but is {color:?}")));
        }
        Ok(Self {
            probability: check_probability(probability)?,
            scale,
            ratio,
            value,
            report: false,
        })
    }

    fn choose_box(&self, image: Size, draws: &mut Draws) -> Option<Rect> {
        if !draws.happens(self.probability) {
            return None;
        }
        for _ in 0..TRIES {
            let area = (image.height * image.width) as f64 * draws.between(self.scale);
            let ratio = draws.between(self.ratio.map(f64::ln)).exp();
            let size =
                Size { height: round((area * ratio).sqrt()), width: round((area / ratio).sqrt()) };
            if size.height < image.height && size.width < image.width {
                return (size.height * size.width > 0).then(|| place_at_random(size, image, draws));
            }
        }
        None
    }

    fn fits_bytes(&self) -> bool {
        let is_byte = |number: &f32| f32::from(*number as u8) == *number;
        matches!(self.value, ErasedValue::Constant(color) if color.iter().all(is_byte))
    }
}

impl Edit for RandomErasing {
    const MAY_FOLLOW_NORMALIZE: bool = true;

    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        if picture.has_color_bytes() && !self.fits_bytes() {
            return Err(Error::Invalid(format!(
                "{name:?} is still bytes, so the `value` of `RandomErasing` must be whole numbers from 0 to 255: for any other, put it after `Normalize`"
            )));
        }
        let mut draws = Draws::new(context.seed);
        let rect = self.choose_box(picture.size(), &mut draws);
        if self.report {
            let numbers = rect.map(|own| [own.top, own.left, own.size.height, own.size.width]);
            report_integers(context, format!("{name}_erased"), &numbers.unwrap_or_default());
        }
        let Some(rect) = rect else { return Ok(picture) };
        let area = rect.size.height * rect.size.width;
        picture.patched(|| {
            let numbers = match self.value {
                ErasedValue::Constant(color) => color.map(|number| vec![number; area]).concat(),
                ErasedValue::Random => {
                    std::iter::repeat_with(|| draws.normals()).flatten().take(3 * area).collect()
                }
            };
            Patch { rect, numbers }
        })
    }
}
