use std::sync::Arc;

use super::draws::{Draws, check_probability};
use super::{apply_in_turn, identities, report_flag};
use crate::image::list::for_each_image;
use crate::{Context, Named, Result, Transform};

/// Applies some image transforms to some of the rows: all of them, or none.
#[derive(Clone)]
pub struct RandomApply {
    transforms: Vec<Arc<dyn Transform>>,
    probability: f64,
    /// Whether to add `NAME_applied` to the row, which is 1 or 0.
    pub report: bool,
}

impl RandomApply {
    /// The transforms shouldn't report, or rename their values, since only some rows would show it.
    pub fn new(transforms: Vec<Arc<dyn Transform>>, probability: f64) -> Result<Self> {
        Ok(Self { transforms, probability: check_probability(probability)?, report: false })
    }

    fn to_one<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        let is_chosen = Draws::new(context.seed).happens(self.probability);
        if self.report {
            for (name, _) in &values {
                report_flag(context, format!("{name}_applied"), is_chosen);
            }
        }
        if is_chosen { apply_in_turn(&self.transforms, values, context) } else { Ok(values) }
    }
}

impl Transform for RandomApply {
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        for_each_image(values, context, |values, context| self.to_one(values, context))
    }

    fn identity(&self) -> String {
        let Self { transforms, probability, report } = self;
        format!("RandomApply({:?}, {probability}, {report})", identities(transforms))
    }

    fn defers(&self) -> bool {
        true
    }
}
