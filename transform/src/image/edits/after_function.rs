use std::sync::Arc;

use crate::image::mask::Mask;
use crate::image::picture::{DEFAULT_MAX_PIXELS, Picture};
use crate::{Cell, Context, Named, Result, Transform};

/// An image transform that follows a user's function. That gives bare arrays, so this puts back what
/// [`Decode`](super::Decode) was told about them.
#[derive(Clone)]
pub struct AfterFunction {
    /// The transform that gets the images.
    pub transform: Arc<dyn Transform>,
    /// Whether an array of 3 x N x 3 has its channels last.
    pub channels_last: bool,
    /// The values that are masks.
    pub masks: Vec<String>,
}

impl Transform for AfterFunction {
    fn apply<'a>(&self, mut values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        for (name, cell) in &mut values {
            if self.masks.contains(name) {
                *cell = Cell::Deferred(Arc::new(Mask::of_array(name, cell, DEFAULT_MAX_PIXELS)?));
            } else if let Some(picture) = Picture::of_array(cell, self.channels_last)? {
                *cell = Cell::Deferred(Arc::new(picture));
            }
        }
        self.transform.apply(values, context)
    }

    fn identity(&self) -> String {
        self.transform.identity()
    }

    fn defers(&self) -> bool {
        true
    }

    fn for_stream(&self, stream: usize, streams: usize) -> Result<Option<Arc<dyn Transform>>> {
        let chosen = self.transform.for_stream(stream, streams)?;
        Ok(chosen.map(|transform| Arc::new(Self { transform, ..self.clone() }) as _))
    }
}
