//! Sizes and rectangles, in pixels, and turns.

use std::fmt;
use std::ops::Range;

use crate::{Error, Result};

/// An image's size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size {
    /// Pixels down.
    pub height: usize,
    /// Pixels across.
    pub width: usize,
}

impl Size {
    /// As high as it is wide.
    pub fn square(side: usize) -> Self {
        Self { height: side, width: side }
    }

    pub(super) fn transposed(self) -> Self {
        Self { height: self.width, width: self.height }
    }

    /// Refuses an image with no pixels or too many, before there is memory for it.
    pub(super) fn check(self, max_pixels: u64) -> Result<Self> {
        // Rows are padded, so a very narrow image costs more than its pixels.
        const LONGEST_SIDE: usize = 1 << 20;
        let pixels = (self.height as u64).saturating_mul(self.width as u64);
        let fault = match pixels {
            0 => "is empty".into(),
            _ if pixels > max_pixels => format!("is over the limit `max_pixels`, {max_pixels}"),
            _ if self.height.max(self.width) > LONGEST_SIDE => {
                format!("has a side over the limit, {LONGEST_SIDE}")
            }
            _ => return Ok(self),
        };
        Err(Error::BadRow(format!("an image of {self} {fault}")))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "height {} and width {}", self.height, self.width)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Rect {
    pub top: usize,
    pub left: usize,
    pub size: Size,
}

impl Rect {
    pub fn whole(size: Size) -> Self {
        Self { top: 0, left: 0, size }
    }

    pub fn spanning(rows: Range<usize>, columns: Range<usize>) -> Self {
        let size = Size { height: rows.len(), width: columns.len() };
        Self { top: rows.start, left: columns.start, size }
    }

    pub fn rows(self) -> Range<usize> {
        self.top..self.top + self.size.height
    }

    pub fn columns(self) -> Range<usize> {
        self.left..self.left + self.size.width
    }

    /// Where a rectangle lies that is given from this one's corner.
    pub fn part(self, inner: Self) -> Self {
        Self { top: self.top + inner.top, left: self.left + inner.left, size: inner.size }
    }
}

/// What makes an image upright, in this order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Turn {
    pub transposes: bool,
    pub flips_horizontally: bool,
    pub flips_vertically: bool,
}

impl Turn {
    pub fn of_exif(orientation: u32) -> Self {
        Self {
            transposes: matches!(orientation, 5..=8),
            flips_horizontally: matches!(orientation, 2 | 3 | 6 | 7),
            flips_vertically: matches!(orientation, 3 | 4 | 7 | 8),
        }
    }
}
