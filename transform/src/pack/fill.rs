//! The arrays of a batch of packed rows.

use std::ops::Range;

use mds_format::DType;

use super::{Document, Pack, PackLayout, PackedRow};
use crate::row::Numbers;
use crate::transform::{IGNORED, INPUT_IDS, LABELS};

/// An array that has a number for each token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PackedArray {
    /// The tokens, and then padding.
    InputIds,
    /// The same, but for those that no token of their own piece predicts, and for padding. In the
    /// shifted layout, what each token predicts.
    Labels,
    /// 1 where a token has a label, and otherwise 0.
    LossMask,
    /// From 0 in each piece, and in the padding at a row's end.
    PositionIds,
    /// The piece's number in its row, and -1 for padding.
    SequenceId,
    /// The same as transformers takes it, with the padding at a row's end as one more piece.
    SeqIdx,
}

impl PackedArray {
    /// Its name in a batch.
    pub fn name(self) -> &'static str {
        match self {
            Self::InputIds => INPUT_IDS,
            Self::Labels => LABELS,
            Self::LossMask => "loss_mask",
            Self::PositionIds => "position_ids",
            Self::SequenceId => "sequence_id",
            Self::SeqIdx => "seq_idx",
        }
    }

    /// Writes all of one row.
    pub fn fill(
        self,
        row: &PackedRow,
        pack: &Pack,
        mut target: &mut [i64],
    ) -> mds_format::Result<()> {
        for (number, (document, tokens)) in (0..).zip(&row.pieces) {
            let (room, rest) = target.split_at_mut(pack.shape().room_for(tokens.len()));
            let (piece, padding) = room.split_at_mut(tokens.len());
            match self {
                Self::InputIds => {
                    copy(&document.tokens, tokens.start, piece)?;
                    padding.fill(pack.pad);
                }
                Self::Labels => fill_labels(document, tokens, pack, room)?,
                Self::LossMask => {
                    fill_labels(document, tokens, pack, room)?;
                    room.iter_mut().for_each(|label| *label = i64::from(*label != IGNORED));
                }
                Self::PositionIds => count_up(room),
                Self::SequenceId => {
                    piece.fill(number);
                    padding.fill(-1);
                }
                Self::SeqIdx => room.fill(number),
            }
            target = rest;
        }
        match self {
            Self::InputIds => target.fill(pack.pad),
            Self::Labels => target.fill(IGNORED),
            Self::LossMask => target.fill(0),
            Self::PositionIds => count_up(target),
            Self::SequenceId => target.fill(-1),
            Self::SeqIdx => target.fill(row.pieces.len() as i64),
        }
        Ok(())
    }
}

/// The tokens that a piece predicts. Where labels are shifted, its last predicts the next piece's first.
fn predicted(document: &Document, piece: &Range<usize>, pack: &Pack) -> Range<usize> {
    let is_shifted = pack.layout == Some(PackLayout::Shifted);
    piece.start + 1..document.len().min(piece.end + usize::from(is_shifted))
}

fn fill_labels(
    document: &Document,
    piece: &Range<usize>,
    pack: &Pack,
    room: &mut [i64],
) -> mds_format::Result<()> {
    let predicted = predicted(document, piece, pack);
    let (before, rest) = room.split_at_mut(usize::from(pack.layout != Some(PackLayout::Shifted)));
    let (labels, after) = rest.split_at_mut(predicted.len());
    before.fill(IGNORED);
    after.fill(IGNORED);
    copy(document.labels.as_ref().unwrap_or(&document.tokens), predicted.start, labels)
}

/// The labels in some rows that count for the loss.
pub fn count_labels(rows: &[PackedRow], pack: &Pack) -> crate::Result<usize> {
    let pieces = rows.iter().flat_map(PackedRow::pieces);
    pieces.map(|(document, piece)| document.trained_in(predicted(document, piece, pack))).sum()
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

/// Where each piece starts among all rows' tokens, and where the last ends. The padding at a row's end
/// counts as a piece, so that these cover the batch, as FlashAttention needs.
///
/// With [`Pack::max_pieces`], empty pieces at the end give all batches of a size one shape.
pub fn cumulative_lengths(rows: &[PackedRow], pack: &Pack) -> Vec<u64> {
    let mut ends = vec![0];
    let mut end = 0;
    for row in rows {
        let row_end = end + pack.length as u64;
        for length in row.lengths() {
            end += pack.shape().room_for(length) as u64;
            ends.push(end);
        }
        ends.extend((end < row_end).then_some(row_end));
        end = row_end;
    }
    if let Some(most) = pack.max_pieces {
        ends.resize(rows.len() * (most + 1) + 1, end);
    }
    ends
}
