//! Packing documents into rows of one length.
//!
//! A [`Packer`] does that as they are read. Its rows follow from its documents alone, so its
//! [state](PackerState) is a few numbers and never tokens. Where all lengths are known beforehand,
//! [`plan_rows`] packs those, and can choose among far more documents.

mod document;
mod fill;
mod media;
mod options;
mod packer;
mod plan;
mod shape;
mod subset_sum;

use std::ops::Range;
use std::sync::Arc;

pub use self::document::Document;
pub use self::fill::{PackedArray, count_labels, cumulative_lengths};
pub(crate) use self::media::as_integers;
pub use self::media::{media_per_token, rope_positions};
pub use self::options::{Overlong, Pack, PackLayout, PackMethod};
pub use self::packer::{Packer, PackerState};
pub use self::plan::{Piece, PlannedRow, plan_rows, take_front};
pub use self::shape::RowShape;

/// One row, before its tokens are copied anywhere.
#[derive(Debug, Clone, Default)]
pub struct PackedRow {
    pieces: Vec<(Arc<Document>, Range<usize>)>,
    tokens: usize,
    /// In a row without pieces, a document that shows which columns there are.
    example: Option<Arc<Document>>,
}

impl PackedRow {
    /// The tokens in it, without padding.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// Documents, each with those of its tokens that are in this row.
    pub fn pieces(&self) -> &[(Arc<Document>, Range<usize>)] {
        &self.pieces
    }

    /// Any document that was pushed, even if none of its tokens was.
    pub fn example(&self) -> Option<&Document> {
        self.pieces.first().map(|(document, _)| document).or(self.example.as_ref()).map(|it| &**it)
    }

    /// The sample id of each piece.
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.pieces.iter().map(|(document, _)| document.id)
    }

    /// The tokens in each piece.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.pieces.iter().map(|(_, tokens)| tokens.len())
    }

    /// The room that its pieces take, each with its own padding.
    pub fn room_taken(&self, shape: RowShape) -> usize {
        self.lengths().map(|tokens| shape.room_for(tokens)).sum()
    }

    /// Leaves out the pieces of some samples, by their ids.
    pub fn leave_out(&mut self, is_left_out: impl Fn(u64) -> bool) {
        for (document, tokens) in std::mem::take(self).pieces {
            self.push(&document, if is_left_out(document.id) { 0..0 } else { tokens });
        }
    }

    /// Adds some of a document's tokens.
    pub fn push(&mut self, document: &Arc<Document>, tokens: Range<usize>) {
        if tokens.is_empty() {
            self.example = Some(document.clone());
        } else {
            self.tokens += tokens.len();
            self.pieces.push((document.clone(), tokens));
        }
    }
}
