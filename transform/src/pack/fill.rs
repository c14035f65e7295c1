//! The arrays of a batch of packed rows.

use mds_format::DType;

use super::{Pack, PackedRow};
use crate::row::Numbers;
use crate::transform::{IGNORED, INPUT_IDS, LABELS};

/// An array that has a number for each token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PackedArray {
    /// The tokens, and then padding.
    InputIds,
    /// The same, but for those that no token of their own piece predicts, and for padding.
    Labels,
    /// From 0 in each piece, and in the padding.
    PositionIds,
    /// The piece's number in its row, and -1 for padding.
    SequenceId,
    /// The same as transformers takes it, with the padding as one more piece.
    SeqIdx,
}

impl PackedArray {
    /// Its name in a batch.
    pub fn name(self) -> &'static str {
        match self {
            Self::InputIds => INPUT_IDS,
            Self::Labels => LABELS,
            Self::PositionIds => "position_ids",
            Self::SequenceId => "sequence_id",
            Self::SeqIdx => "seq_idx",
        }
    }

    /// Writes all of one row, and reads none of it.
    pub fn fill(
        self,
        row: &PackedRow,
        pack: &Pack,
        mut target: &mut [i64],
    ) -> mds_format::Result<()> {
        for (number, (document, tokens)) in (0..).zip(&row.pieces) {
            let (piece, rest) = target.split_at_mut(tokens.len());
            match self {
                Self::InputIds => copy(&document.tokens, tokens.start, piece)?,
                Self::Labels => {
                    copy(
                        document.labels.as_ref().unwrap_or(&document.tokens),
                        tokens.start,
                        piece,
                    )?;
                    piece[0] = IGNORED;
                }
                Self::PositionIds => count_up(piece),
                Self::SequenceId | Self::SeqIdx => piece.fill(number),
            }
            target = rest;
        }
        match self {
            Self::InputIds => target.fill(pack.pad),
            Self::Labels => target.fill(IGNORED),
            Self::PositionIds => count_up(target),
            Self::SequenceId => target.fill(-1),
            Self::SeqIdx => target.fill(row.pieces.len() as i64),
        }
        Ok(())
    }
}

fn copy(numbers: &Numbers<'_>, start: usize, target: &mut [i64]) -> mds_format::Result<()> {
    let size = numbers.dtype.size();
    let bytes = &numbers.bytes[start * size..][..target.len() * size];
    numbers.dtype.cast(bytes, DType::I64, bytemuck::cast_slice_mut(target))
}

fn count_up(target: &mut [i64]) {
    for (position, place) in (0..).zip(target) {
        *place = position;
    }
}

/// Where each piece starts among all rows' tokens, and where the last ends. A row's padding counts
/// as a piece, so that these cover the batch, as FlashAttention needs.
pub fn cumulative_lengths(rows: &[PackedRow], pack: &Pack) -> Vec<u64> {
    let mut ends = vec![0];
    let mut end = 0;
    for row in rows {
        let lengths = row.pieces.iter().map(|(_, tokens)| tokens.len());
        for length in lengths.chain([pack.length - row.tokens]).filter(|&length| length > 0) {
            end += length as u64;
            ends.push(end);
        }
    }
    ends
}
