use super::draws::{Draws, check_probability};
use super::{Edit, report_flag, report_floats, report_integers};
use crate::image::editable::Editable;
use crate::image::pixels::{enhance, hue, tone};
use crate::{Context, Error, Result};

/// For brightness, contrast, saturation and hue, the factor that changes nothing.
const NEUTRAL: [f64; 4] = [1.0, 1.0, 1.0, 0.0];

/// Changes brightness, contrast, saturation and hue by random factors, in a random order.
#[derive(Debug, Clone)]
pub struct ColorJitter {
    bounds: [[f64; 2]; 4],
    /// Whether to add `NAME_jitter_factors` to the row, and `NAME_jitter_order`, which indexes them.
    pub report: bool,
}

impl ColorJitter {
    /// Each has the least and the most factor. `[1.0; 2]` leaves one out, or for the hue `[0.0; 2]`.
    pub fn new(
        brightness: [f64; 2],
        contrast: [f64; 2],
        saturation: [f64; 2],
        hue: [f64; 2],
    ) -> Result<Self> {
        let factors = (0.0..=f64::from(f32::MAX), "finite and not negative");
        for (name, [low, high], (allowed, rule)) in [
            ("brightness", brightness, &factors),
            ("contrast", contrast, &factors),
            ("saturation", saturation, &factors),
            ("hue", hue, &(-0.5..=0.5, "from -0.5 to 0.5")),
        ] {
            if !(allowed.contains(&low) && allowed.contains(&high) && low <= high) {
                return Err(Error::Invalid(format!(
                    "the bounds of `{name}` must be {rule}, the smaller first, but are ({low}, {high})"
                )));
            }
        }
        Ok(Self { bounds: [brightness, contrast, saturation, hue], report: false })
    }
}

impl Edit for ColorJitter {
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        let mut draws = Draws::new(context.seed);
        let factors = self.bounds.map(|bounds| draws.between(bounds));
        let mut order = [0, 1, 2, 3];
        for last in (1..order.len()).rev() {
            order.swap(last, draws.up_to(last));
        }
        if self.report {
            report_floats(context, format!("{name}_jitter_factors"), &[4], &factors);
            report_integers(context, format!("{name}_jitter_order"), &order);
        }
        let changes = [enhance::brightness, enhance::contrast, enhance::saturation, hue::shift];
        picture.recolored(|planes| {
            // Even a turn of 0 would round the colours.
            for at in order.into_iter().filter(|&at| self.bounds[at] != [NEUTRAL[at]; 2]) {
                changes[at](planes, factors[at]);
            }
        })
    }
}

/// Makes some of the images grey. They keep three channels.
#[derive(Debug, Clone)]
pub struct RandomGrayscale {
    probability: f64,
    /// Whether to add `NAME_grayscale` to the row, which is 1 or 0.
    pub report: bool,
}

impl RandomGrayscale {
    /// Each image becomes grey with this probability.
    pub fn new(probability: f64) -> Result<Self> {
        Ok(Self { probability: check_probability(probability)?, report: false })
    }
}

impl Edit for RandomGrayscale {
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        let is_chosen = Draws::new(context.seed).happens(self.probability);
        if self.report {
            report_flag(context, format!("{name}_grayscale"), is_chosen);
        }
        if is_chosen { picture.recolored(enhance::grayscale) } else { Ok(picture) }
    }
}

/// Inverts the bright bytes of some of the images.
#[derive(Debug, Clone)]
pub struct RandomSolarize {
    threshold: f64,
    probability: f64,
    /// Whether to add `NAME_solarized` to the row, which is 1 or 0.
    pub report: bool,
}

impl RandomSolarize {
    /// With this probability, an image's bytes from `threshold` up are inverted.
    pub fn new(threshold: f64, probability: f64) -> Result<Self> {
        if threshold.is_nan() {
            return Err(Error::Invalid("`threshold` must be a number, but is NaN".into()));
        }
        Ok(Self { threshold, probability: check_probability(probability)?, report: false })
    }
}

impl Edit for RandomSolarize {
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        let is_chosen = Draws::new(context.seed).happens(self.probability);
        if self.report {
            report_flag(context, format!("{name}_solarized"), is_chosen);
        }
        if !is_chosen {
            return Ok(picture);
        }
        picture.recolored(|planes| tone::solarize(planes, self.threshold))
    }
}
