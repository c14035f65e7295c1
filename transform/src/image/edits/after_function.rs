use std::sync::Arc;

use super::arrays::{masks_of, pixels_of};
use crate::image::absent::Absent;
use crate::image::picture::DEFAULT_MAX_PIXELS;
use crate::{Cell, Context, List, Named, Result, Transform};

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

impl AfterFunction {
    fn restored(&self, name: &str, cell: &Cell<'_>) -> Result<Cell<'static>> {
        if let Cell::Deferred(array) = cell
            && List::of(cell).is_none_or(|list| list.example.is_some())
        {
            // It is a native transform's, and knows what it is.
            return Ok(Cell::Deferred(array.clone()));
        }
        let is_mask = self.masks.iter().any(|mask| mask == name);
        if let Some(list) = List::of(cell) {
            let items = list.items.iter().map(|item| self.restored(name, item));
            let example = Cell::Deferred(Arc::new(Absent::new(is_mask, self.channels_last)));
            return Ok(List { items: items.collect::<Result<_>>()?, example: Some(example) }.into());
        }
        Ok(Cell::Deferred(if is_mask {
            masks_of(name, cell, DEFAULT_MAX_PIXELS)?
        } else {
            pixels_of(name, cell, self.channels_last)?
        }))
    }
}

impl Transform for AfterFunction {
    fn apply<'a>(&self, mut values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        for (name, cell) in &mut values {
            *cell = self.restored(name, cell)?;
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
