//! The transforms. Their arguments, and the boxes that they choose, are torchvision's.

mod after_function;
mod crop;
mod decode;
mod draws;
mod flip;
mod normalize;
mod random_resized_crop;
mod resize;

use std::sync::Arc;

pub use self::after_function::AfterFunction;
pub use self::crop::{CenterCrop, RandomCrop};
pub use self::decode::Decode;
pub use self::flip::RandomHorizontalFlip;
pub use self::normalize::Normalize;
pub use self::random_resized_crop::RandomResizedCrop;
pub use self::resize::{Resize, ResizeTo};
use super::editable::Editable;
use super::geometry::{Rect, Size};
use super::mask::Mask;
use super::picture::{DEFAULT_MAX_PIXELS, Picture};
use crate::{Cell, Context, Error, Named, Numbers, Result, Transform};

/// A transform from a picture to a picture, or from a mask to a mask.
trait Edit: std::fmt::Debug {
    /// `name` is the value's, for any report.
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P>;
}

/// Each value gets the same draws, so that an image and its target stay aligned.
fn edit_each<'a>(
    transform: &impl Edit,
    mut values: Named<'a>,
    context: &Context<'_, '_>,
) -> Result<Named<'a>> {
    for (name, cell) in &mut values {
        if let Some(mask) = Mask::of_cell(cell) {
            *cell = Cell::Deferred(Arc::new(transform.edit(mask.clone(), name, context)?));
            continue;
        }
        let picture = Picture::of_cell(cell)?.ok_or_else(|| {
            Error::Invalid(format!(
                "{name:?} holds {}, but the transform needs an image from `Decode`, or a `uint8` array with three channels",
                cell.kind()
            ))
        })?;
        if picture.is_normalized() {
            return Err(Error::Invalid(format!(
                "`Normalize` must be the last image transform of {name:?}"
            )));
        }
        *cell = Cell::Deferred(Arc::new(transform.edit(picture, name, context)?));
    }
    Ok(values)
}

macro_rules! edits_are_transforms {
    ($($edit:ty),*) => {$(
        impl Transform for $edit {
            fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
                edit_each(self, values, context)
            }

            fn identity(&self) -> String {
                format!("{self:?}")
            }

            fn defers(&self) -> bool {
                true
            }
        }
    )*};
}

edits_are_transforms!(
    CenterCrop,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize
);

fn check_size(size: Size) -> Result<Size> {
    size.check(DEFAULT_MAX_PIXELS).map_err(|cause| Error::Invalid(format!("`size`: {cause}")))
}

/// Adds `NAME_box` and `NAME_size` to the row, and `NAME_stored_size` if that is known.
fn report_box(context: &Context<'_, '_>, name: &str, rect: Rect, of: &impl Editable) {
    let cell = |numbers: &[usize]| {
        Cell::Numbers(Numbers::of_ids(numbers.iter().map(|&number| number as i64)))
    };
    context.report(
        format!("{name}_box"),
        cell(&[rect.top, rect.left, rect.size.height, rect.size.width]),
    );
    context.report(format!("{name}_size"), cell(&[of.size().height, of.size().width]));
    if let Some(Size { height, width }) = of.stored_size() {
        context.report(format!("{name}_stored_size"), cell(&[height, width]));
    }
}

/// As Python's `round`.
fn round(number: f64) -> usize {
    number.round_ties_even() as usize
}
