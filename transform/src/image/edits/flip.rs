use super::Edit;
use super::draws::Draws;
use crate::image::editable::Editable;
use crate::{Cell, Context, Error, Numbers, Result};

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
        if !(0.0..=1.0).contains(&probability) {
            return Err(Error::Invalid(format!("`p` must be from 0 to 1, but is {probability}")));
        }
        Ok(Self { probability, report: false })
    }
}

impl Edit for RandomHorizontalFlip {
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        let is_flipped = Draws::new(context.seed).fraction() < self.probability;
        if self.report {
            let mut number = Numbers::of_ids([i64::from(is_flipped)].into_iter());
            number.shape.clear();
            context.report(format!("{name}_flipped"), Cell::Numbers(number));
        }
        Ok(if is_flipped { picture.flipped() } else { picture })
    }
}
