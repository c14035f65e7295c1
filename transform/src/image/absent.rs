//! What an empty list has in place of an image.

use std::sync::Arc;

use mds_format::DType;
use smallvec::{SmallVec, smallvec};

use super::editable::Editable;
use super::geometry::{Rect, Size};
use super::output::{Levels, Output, Patch};
use super::padding::{Margins, PaddingMode};
use super::pixels::affine::Affine;
use super::planes::Planes;
use super::resample::Filter;
use crate::{ArrayType, Cell, Deferred, Result};

/// Large enough for any crop.
const SIDE: usize = 1 << 13;

/// An image with no pixels. It goes through the transforms, so that an empty list gets the same
/// type, axes and reports as the other lists in its batch.
#[derive(Clone)]
pub(super) struct Absent {
    size: Size,
    /// `None` for a mask.
    output: Option<Output>,
    stored_size: Option<Size>,
}

impl Absent {
    pub fn new(is_mask: bool, is_channels_last: bool) -> Self {
        let output = (!is_mask).then(|| Output { is_channels_last, ..Output::default() });
        Self { size: Size::square(SIDE), output, stored_size: None }
    }

    /// As `Decode` gives it.
    pub fn decoded(self) -> Self {
        Self { stored_size: Some(self.size), ..self }
    }

    pub fn of_cell<'a>(cell: &'a Cell<'_>) -> Option<&'a Self> {
        cell.deferred()
    }
}

impl Editable for Absent {
    fn size(&self) -> Size {
        self.size
    }

    fn stored_size(&self) -> Option<Size> {
        self.stored_size
    }

    fn cropped(self, rect: Rect) -> Self {
        Self { size: rect.size, ..self }
    }

    fn resized(self, size: Size, _: Filter) -> Result<Self> {
        Ok(Self { size, ..self })
    }

    fn flipped(self) -> Self {
        self
    }

    fn flipped_vertically(self) -> Result<Self> {
        Ok(self)
    }

    fn warped(self, _: Affine, _: Filter, _: [u8; 3]) -> Result<Self> {
        Ok(self)
    }

    fn recolored(self, _: impl FnOnce(&mut Planes)) -> Result<Self> {
        Ok(self)
    }

    fn has_color_bytes(&self) -> bool {
        false
    }

    fn patched(self, _: impl FnOnce() -> Patch) -> Result<Self> {
        Ok(self)
    }

    fn padded(self, margins: Margins, _: PaddingMode, _: [u8; 3]) -> Result<Self> {
        Ok(Self { size: margins.around(self.size), ..self })
    }

    fn normalized(self, levels: Arc<Levels>) -> Self {
        Self { output: self.output.map(|own| Output { levels: Some(levels), ..own }), ..self }
    }
}

impl Deferred for Absent {
    fn dtype(&self) -> DType {
        self.output.as_ref().map_or(DType::U8, Output::dtype)
    }

    fn shape(&self) -> SmallVec<[usize; 2]> {
        let of_mask = || smallvec![self.size.height, self.size.width];
        self.output.as_ref().map_or_else(of_mask, |own| own.shape(self.size))
    }

    fn prepared(&self) -> Result<Arc<dyn Deferred>> {
        Ok(Arc::new(self.clone()))
    }

    fn write(&self, _: ArrayType, target: &mut [u8]) -> mds_format::Result<()> {
        target.fill(0);
        Ok(())
    }
}
