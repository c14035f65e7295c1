use super::draws::Draws;
use super::{Edit, report_floats};
use crate::image::Size;
use crate::image::editable::Editable;
use crate::image::pixels::blur;
use crate::{Context, Error, Result};

/// Far above any in use. It bounds the time and memory that a mistake costs.
const LONGEST_KERNEL: usize = 4095;

/// Blurs each image with a Gaussian of random width.
#[derive(Debug, Clone)]
pub struct GaussianBlur {
    kernel: Size,
    sigma: [f64; 2],
    /// Whether to add `NAME_sigma` to the row.
    pub report: bool,
}

impl GaussianBlur {
    /// The sides of `kernel` must be odd. `sigma` bounds the standard deviation, in pixels.
    pub fn new(kernel: Size, sigma: [f64; 2]) -> Result<Self> {
        for side in [kernel.width, kernel.height] {
            if side.is_multiple_of(2) || side > LONGEST_KERNEL {
                return Err(Error::Invalid(format!(
                    "`kernel_size` must be odd and at most {LONGEST_KERNEL}, but is {side}"
                )));
            }
        }
        let [low, high] = sigma;
        if !(0.0 < low && low <= high && high.is_finite()) {
            return Err(Error::Invalid(format!(
                "`sigma` must be two positive numbers, the smaller first, but is ({low}, {high})"
            )));
        }
        Ok(Self { kernel, sigma, report: false })
    }
}

impl Edit for GaussianBlur {
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P> {
        let sigma = Draws::new(context.seed).between(self.sigma);
        if self.report {
            report_floats(context, format!("{name}_sigma"), &[], &[sigma]);
        }
        picture.recolored(|planes| blur::gaussian(planes, self.kernel, sigma))
    }
}
