//! What fits a packed row.

use crate::{Error, Result};

/// The part of a [`Pack`](super::Pack) that a resume may change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RowShape {
    /// The tokens in a row.
    pub length: usize,
    /// Each piece is padded to a multiple of this.
    pub multiple_of: usize,
    /// No row has more pieces.
    pub max_pieces: Option<usize>,
}

impl RowShape {
    /// The longest row.
    pub const MAX_LENGTH: usize = 1 << 24;

    /// Rows with any number of pieces, which follow each other without a gap.
    pub fn of_length(length: usize) -> Self {
        Self { length, multiple_of: 1, max_pieces: None }
    }

    /// Refuses a shape that no row can have.
    pub fn check(self) -> Result<()> {
        let Self { length, multiple_of, max_pieces } = self;
        Err(Error::Invalid(match max_pieces {
            _ if !(1..=Self::MAX_LENGTH).contains(&length) => {
                format!("a row's length must be from 1 to 2**24, but is {length}")
            }
            _ if !length.is_multiple_of(multiple_of) => {
                format!(
                    "`multiple_of` must divide the row's length, {length}, but is {multiple_of}"
                )
            }
            Some(most) if !(1..=length).contains(&most) => {
                format!("`max_pieces` must be from 1 to the row's length, {length}, but is {most}")
            }
            _ => return Ok(()),
        }))
    }

    /// The room that a piece of so many tokens takes.
    #[inline]
    pub fn room_for(self, tokens: usize) -> usize {
        if self.multiple_of == 1 { tokens } else { tokens.next_multiple_of(self.multiple_of) }
    }

    /// How many pieces a row may get, if it has so many.
    pub(super) fn pieces_after(self, pieces: usize) -> usize {
        self.max_pieces.unwrap_or(usize::MAX) - pieces
    }
}
