use std::fmt;
use std::sync::Arc;

use super::Edit;
use crate::image::editable::Editable;
use crate::image::output::Levels;
use crate::{Context, Error, Result};

/// Makes each byte the `float32` (byte / 255 - mean) / std, as torchvision's `ToTensor` and
/// `Normalize` do together.
#[derive(Clone)]
pub struct Normalize {
    mean: [f32; 3],
    std: [f32; 3],
    levels: Arc<Levels>,
}

impl Normalize {
    /// Each has a number for red, green and blue.
    pub fn new(mean: [f32; 3], std: [f32; 3]) -> Result<Self> {
        let levels: Levels = std::array::from_fn(|channel| {
            std::array::from_fn(|byte| (byte as f32 / 255.0 - mean[channel]) / std[channel])
        });
        if !levels.as_flattened().iter().all(|level| level.is_finite()) {
            return Err(Error::Invalid(format!(
                "`mean` must be finite and `std` not 0, but they are {mean:?} and {std:?}"
            )));
        }
        Ok(Self { mean, std, levels: Arc::new(levels) })
    }
}

impl fmt::Debug for Normalize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Normalize({:?}, {:?})", self.mean, self.std)
    }
}

impl Edit for Normalize {
    fn edit<P: Editable>(&self, picture: P, _: &str, _: &Context<'_, '_>) -> Result<P> {
        Ok(picture.normalized(self.levels.clone()))
    }
}
