use super::draws::{Draws, check_probability};
use super::{Edit, report_flag};
use crate::image::editable::Editable;
use crate::{Context, Result};

/// Mirrors some of the images, from left to right.
#[derive(Debug, Clone)]
pub struct RandomHorizontalFlip {
    probability: f64,
    /// Whether to add `NAME_flipped` to the row, which is 1 or 0.
    pub report: bool,
}

impl RandomHorizontalFlip {
    /// Each image is flipped with this probability.
    pub fn new(probability: f64) -> Result<Self> {
        Ok(Self { probability: check_probability(probability)?, report: false })
    }
}

impl Edit for RandomHorizontalFlip {
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        let is_flipped = Draws::new(context.seed).happens(self.probability);
        if self.report {
            report_flag(context, format!("{name}_flipped"), is_flipped);
        }
        Ok(if is_flipped { picture.flipped() } else { picture })
    }
}

/// Mirrors some of the images, from top to bottom.
#[derive(Debug, Clone)]
pub struct RandomVerticalFlip {
    probability: f64,
    /// Whether to add `NAME_flipped_vertically` to the row, which is 1 or 0.
    pub report: bool,
}

impl RandomVerticalFlip {
    /// Each image is flipped with this probability.
    pub fn new(probability: f64) -> Result<Self> {
        Ok(Self { probability: check_probability(probability)?, report: false })
    }
}

impl Edit for RandomVerticalFlip {
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        let is_flipped = Draws::new(context.seed).happens(self.probability);
        if self.report {
            report_flag(context, format!("{name}_flipped_vertically"), is_flipped);
        }
        if is_flipped { picture.flipped_vertically() } else { Ok(picture) }
    }
}
