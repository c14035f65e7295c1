use super::{Edit, check_size};
use crate::image::editable::Editable;
use crate::image::{Filter, Size};
use crate::{Context, Error, Result};

/// What size an image gets.
#[derive(Debug, Clone, Copy)]
pub enum ResizeTo {
    /// This one, whatever its proportions.
    Exactly(Size),
    /// It keeps its proportions, and its shorter side gets this length.
    Shorter {
        /// That length.
        length: usize,
        /// If the longer side would pass this, it gets this length instead.
        max_size: Option<usize>,
    },
    /// It keeps its proportions, and its longer side gets this length.
    Longer(usize),
}

/// Resizes each image.
#[derive(Debug, Clone)]
pub struct Resize {
    to: ResizeTo,
    /// Bilinear unless set.
    pub filter: Filter,
}

impl Resize {
    /// Checks the size.
    pub fn new(to: ResizeTo) -> Result<Self> {
        match to {
            ResizeTo::Exactly(size) => check_size(size)?,
            ResizeTo::Shorter { length, max_size: Some(max_size) } if max_size <= length => {
                return Err(Error::Invalid(format!(
                    "`max_size` must be above `size`, {length}, but is {max_size}"
                )));
            }
            ResizeTo::Shorter { length, .. } | ResizeTo::Longer(length) => {
                check_size(Size::square(length))?
            }
        };
        Ok(Self { to, filter: Filter::default() })
    }

    fn size_for(&self, from: Size) -> Size {
        let shorter = from.height.min(from.width);
        let longer = from.height.max(from.width);
        let (shorter, longer) = match self.to {
            ResizeTo::Exactly(size) => return size,
            ResizeTo::Longer(length) => (length * shorter / longer, length),
            ResizeTo::Shorter { length, max_size } => match (length * longer / shorter, max_size) {
                (longer, Some(max_size)) if longer > max_size => {
                    (max_size * length / longer, max_size)
                }
                (longer, _) => (length, longer),
            },
        };
        let upright = Size { height: longer, width: shorter };
        if from.width <= from.height { upright } else { upright.transposed() }
    }
}

impl Edit for Resize {
    fn edit<P: Editable>(&self, picture: P, _: &str, _: &Context<'_, '_>) -> Result<P> {
        let size = self.size_for(picture.size());
        if size.height == 0 || size.width == 0 {
            let from = picture.size();
            return Err(Error::BadRow(format!("an image of {from} would be resized to nothing")));
        }
        picture.resized(size, self.filter)
    }
}
