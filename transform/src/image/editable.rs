//! What the transforms do to a picture and to a mask alike.

use std::sync::Arc;

use super::geometry::{Rect, Size};
use super::output::{Levels, Patch};
use super::padding::{Margins, PaddingMode};
use super::pixels::affine::Affine;
use super::planes::Planes;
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

    fn flipped_vertically(self) -> Result<Self>;

    /// It keeps its size, and `fill` is for what is uncovered.
    fn warped(self, affine: Affine, filter: Filter, fill: [u8; 3]) -> Result<Self>;

    /// For a change that moves no pixel, and so leaves a mask alone.
    fn recolored(self, change: impl FnOnce(&mut Planes)) -> Result<Self>;

    /// Whether it is a picture that isn't normalised.
    fn has_color_bytes(&self) -> bool;

    /// Overwrites a part of a picture. A mask doesn't call `patch`.
    fn patched(self, patch: impl FnOnce() -> Patch) -> Result<Self>;

    fn padded(self, margins: Margins, mode: PaddingMode, fill: [u8; 3]) -> Result<Self>;

    fn normalized(self, levels: Arc<Levels>) -> Self;
}
