//! Plain arrays as images, masks and clips of them.

use std::sync::Arc;

use crate::image::mask::Mask;
use crate::image::picture::Picture;
use crate::image::stack::{clip_of, frames_of};
use crate::{Cell, Deferred, Error, Result};

/// Frames, channels, height and width.
pub(super) const CLIP_AXES: usize = 4;

pub(super) fn picture_of(name: &str, cell: &Cell<'_>, is_channels_last: bool) -> Result<Picture> {
    Picture::of_cell(cell, is_channels_last)?.ok_or_else(|| {
        let held = match cell.numbers() {
            Ok(Some(own)) => format!("{} of the shape {:?}", own.dtype, own.shape),
            _ => cell.kind().into(),
        };
        Error::Invalid(format!(
            "{name:?} holds {held}, but the transform needs an image from `Decode`, or a `uint8` image or clip with three channels. Name a mask in `Decode(masks=...)`. To keep other values beside an image, make them in a stream's own `transforms`"
        ))
    })
}

/// An image, or a clip.
pub(super) fn pixels_of(
    name: &str,
    cell: &Cell<'_>,
    is_channels_last: bool,
) -> Result<Arc<dyn Deferred>> {
    one_or_clip(name, cell, CLIP_AXES, |own| Ok(Arc::new(picture_of(name, own, is_channels_last)?)))
}

/// A mask, or a clip's masks.
pub(super) fn masks_of(name: &str, cell: &Cell<'_>, max_pixels: u64) -> Result<Arc<dyn Deferred>> {
    one_or_clip(name, cell, CLIP_AXES - 1, |own| {
        Ok(Arc::new(Mask::of_array(name, own, max_pixels)?))
    })
}

/// It is a clip if it has so many axes.
pub(super) fn one_or_clip(
    name: &str,
    cell: &Cell<'_>,
    axes: usize,
    open: impl Fn(&Cell<'_>) -> Result<Arc<dyn Deferred>>,
) -> Result<Arc<dyn Deferred>> {
    match frames_of(cell, axes)? {
        Some(frames) => clip_of(name, frames.iter().map(open).collect::<Result<_>>()?),
        None => open(cell),
    }
}
