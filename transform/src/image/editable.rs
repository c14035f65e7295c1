//! What the transforms do to a picture and to a mask alike.

use std::sync::Arc;

use super::geometry::{Rect, Size};
use super::output::Levels;
use super::padding::{Margins, PaddingMode};
use super::resample::Filter;
use crate::Result;

pub(super) trait Editable: Sized {
    fn size(&self) -> Size;

    /// Its size as `Decode` gave it. An array that a function gave has none.
    fn stored_size(&self) -> Option<Size>;

    /// `rect` must lie within it.
    fn cropped(self, rect: Rect) -> Self;

    fn resized(self, size: Size, filter: Filter) -> Result<Self>;

    fn flipped(self) -> Self;

    fn padded(self, margins: Margins, mode: PaddingMode, fill: [u8; 3]) -> Result<Self>;

    fn normalized(self, levels: Arc<Levels>) -> Self;
}
