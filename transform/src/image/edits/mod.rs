//! The transforms. Their arguments, and the boxes that they choose, are torchvision's.

mod after_function;
mod arrays;
mod aspect_crop;
mod auto_augment;
mod color;
mod crop;
mod decode;
mod draws;
mod flip;
mod gaussian_blur;
mod normalize;
mod random_apply;
mod random_erasing;
mod random_resized_crop;
mod resize;
mod views;

use std::cell::RefCell;
use std::sync::Arc;

use mds_format::DType;

pub use self::after_function::AfterFunction;
use self::arrays::{CLIP_AXES, picture_of};
pub use self::aspect_crop::AspectCrop;
pub use self::auto_augment::{RandAugment, TrivialAugmentWide};
pub use self::color::{ColorJitter, RandomGrayscale, RandomSolarize};
pub use self::crop::{CenterCrop, RandomCrop};
pub use self::decode::Decode;
pub use self::flip::{RandomHorizontalFlip, RandomVerticalFlip};
pub use self::gaussian_blur::GaussianBlur;
pub use self::normalize::Normalize;
pub use self::random_apply::RandomApply;
pub use self::random_erasing::{ErasedValue, RandomErasing};
pub use self::random_resized_crop::RandomResizedCrop;
pub use self::resize::{Resize, ResizeTo};
pub use self::views::{ViewGroup, Views};
use super::absent::Absent;
use super::editable::Editable;
use super::geometry::{Rect, Size};
use super::list::for_each_image;
use super::mask::Mask;
use super::picture::DEFAULT_MAX_PIXELS;
use super::stack::{clip_of, frames_of};
use crate::chain::mix;
use crate::{Cell, Context, Deferred, Error, Named, Numbers, Result, Transform};

/// A transform from a picture to a picture, or from a mask to a mask.
trait Edit: std::fmt::Debug {
    const MAY_FOLLOW_NORMALIZE: bool = false;

    /// `name` is the value's, for any report.
    fn edit<P: Editable>(&self, picture: P, name: &str, context: &Context<'_, '_>) -> Result<P>;
}

/// Each value gets the same draws, so that an image and its target stay aligned.
fn edit_each<'a, E: Edit>(
    transform: &E,
    values: Named<'a>,
    context: &Context<'_, '_>,
) -> Result<Named<'a>> {
    for_each_image(values, context, |mut values, context| {
        for (name, cell) in &mut values {
            *cell = Cell::Deferred(edit_one(transform, name, cell, context)?);
        }
        Ok(values)
    })
}

fn edit_one<E: Edit>(
    transform: &E,
    name: &str,
    cell: &Cell<'_>,
    context: &Context<'_, '_>,
) -> Result<Arc<dyn Deferred>> {
    if let Some(frames) = frames_of(cell, CLIP_AXES)? {
        // All frames draw from one seed, so the first one's reports hold for the clip.
        let repeated = RefCell::default();
        let later = Context { reports: &repeated, ..*context };
        let contexts = std::iter::once(context).chain(std::iter::repeat(&later));
        let edited =
            frames.iter().zip(contexts).map(|(frame, own)| edit_one(transform, name, frame, own));
        return clip_of(name, edited.collect::<Result<_>>()?);
    }
    if let Some(mask) = Mask::of_cell(cell) {
        return Ok(Arc::new(transform.edit(mask.clone(), name, context)?));
    }
    if let Some(absent) = Absent::of_cell(cell) {
        return Ok(Arc::new(transform.edit(absent.clone(), name, context)?));
    }
    let picture = picture_of(name, cell, false)?;
    if picture.is_normalized() && !E::MAY_FOLLOW_NORMALIZE {
        return Err(Error::Invalid(format!(
            "`Normalize` must be the last image transform of {name:?}, except for `RandomErasing`"
        )));
    }
    Ok(Arc::new(transform.edit(picture, name, context)?))
}

/// For the transforms within another. Each gets its own seed.
fn apply_in_turn<'a>(
    transforms: &[Arc<dyn Transform>],
    mut values: Named<'a>,
    context: &Context<'_, '_>,
) -> Result<Named<'a>> {
    let mut seed = context.seed;
    for transform in transforms {
        // Not the bytes that a chain mixes in, or these would draw as the transforms after them do.
        seed = mix(seed, b"inner step");
        values = transform.apply(values, &Context { seed, ..*context })?;
    }
    Ok(values)
}

fn identities(transforms: &[Arc<dyn Transform>]) -> Vec<String> {
    transforms.iter().map(|transform| transform.identity()).collect()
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

            fn identity_of_lengths(&self) -> Option<String> {
                Some(self.identity())
            }

            fn defers(&self) -> bool {
                true
            }
        }
    )*};
}

edits_are_transforms!(
    AspectCrop,
    CenterCrop,
    ColorJitter,
    GaussianBlur,
    Normalize,
    RandAugment,
    RandomCrop,
    RandomErasing,
    RandomGrayscale,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomSolarize,
    RandomVerticalFlip,
    Resize,
    TrivialAugmentWide
);

fn check_size(size: Size) -> Result<Size> {
    size.check(DEFAULT_MAX_PIXELS).map_err(|cause| Error::Invalid(format!("`size`: {cause}")))
}

/// Adds `NAME_box` and `NAME_size` to the row, and `NAME_stored_size` if that is known.
fn report_box(context: &Context<'_, '_>, name: &str, rect: Rect, of: &impl Editable) {
    let Rect { top, left, size } = rect;
    report_integers(context, format!("{name}_box"), &[top, left, size.height, size.width]);
    report_integers(context, format!("{name}_size"), &[of.size().height, of.size().width]);
    if let Some(Size { height, width }) = of.stored_size() {
        report_integers(context, format!("{name}_stored_size"), &[height, width]);
    }
}

fn report_integers(context: &Context<'_, '_>, name: String, numbers: &[usize]) {
    let numbers = Numbers::of_ids(numbers.iter().map(|&number| number as i64));
    context.report(name, Cell::Numbers(numbers));
}

fn report_flag(context: &Context<'_, '_>, name: String, is_set: bool) {
    let mut number = Numbers::of_ids([i64::from(is_set)].into_iter());
    number.shape.clear();
    context.report(name, Cell::Numbers(number));
}

fn report_floats(context: &Context<'_, '_>, name: String, shape: &[usize], numbers: &[f64]) {
    let bytes = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
    context.report(name, Cell::Numbers(Numbers { dtype: DType::F64, shape: shape.into(), bytes }));
}

/// As Python's `round`.
fn round(number: f64) -> usize {
    number.round_ties_even() as usize
}
