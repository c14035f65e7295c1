//! Margins around an image, as torchvision's `pad` adds them.

use std::str::FromStr;

use super::geometry::Size;
use super::planes::Plane;
use crate::{Error, Result};

/// Pixels to add on each side.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Margins {
    pub left: usize,
    pub top: usize,
    pub right: usize,
    pub bottom: usize,
}

impl Margins {
    pub(super) fn around(self, size: Size) -> Size {
        Size {
            height: size.height.saturating_add(self.top).saturating_add(self.bottom),
            width: size.width.saturating_add(self.left).saturating_add(self.right),
        }
    }
}

/// What margins are made of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PaddingMode {
    /// One colour.
    #[default]
    Constant,
    /// The nearest pixel.
    Edge,
    /// A mirror image, without the outermost pixel.
    Reflect,
    /// A mirror image, with it.
    Symmetric,
}

impl FromStr for PaddingMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "constant" => Ok(Self::Constant),
            "edge" => Ok(Self::Edge),
            "reflect" => Ok(Self::Reflect),
            "symmetric" => Ok(Self::Symmetric),
            _ => Err(Error::Invalid(format!(
                "`padding_mode` must be constant, edge, reflect or symmetric, but is {name:?}"
            ))),
        }
    }
}

impl PaddingMode {
    /// The pixel that is shown at a place of a padded axis, if any is.
    pub(super) fn source(self, place: usize, margin: usize, length: usize) -> Option<usize> {
        let at = place as isize - margin as isize;
        let last = length as isize - 1;
        let source = match self {
            Self::Constant if !(0..=last).contains(&at) => return None,
            Self::Constant | Self::Edge => at.clamp(0, last),
            Self::Reflect => last - (at.rem_euclid((2 * last).max(1)) - last).abs(),
            Self::Symmetric => {
                let within_period = at.rem_euclid(2 * last + 2);
                within_period.min(2 * last + 1 - within_period)
            }
        };
        Some(source as usize)
    }

    pub(super) fn pad(self, plane: &Plane, margins: Margins, fill: u8) -> Plane {
        let size = plane.size();
        let mut padded = Plane::new(margins.around(size));
        let columns = (0..padded.size().width).map(|x| self.source(x, margins.left, size.width));
        let columns = Vec::from_iter(columns);
        for y in 0..padded.size().height {
            let row = self.source(y, margins.top, size.height).map(|row| plane.row(row));
            for (pixel, &column) in padded.row_mut(y).iter_mut().zip(&columns) {
                *pixel = row.zip(column).map_or(fill, |(row, column)| row[column]);
            }
        }
        padded
    }
}
