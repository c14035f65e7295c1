//! A planned row becomes a real one. `take` gives the transformed sample of each piece.

use mds_transform::{PackedRow, Piece};

use super::CountedEpoch;
use crate::Result;
use crate::error::invalid;
use crate::pipeline::lanes::{Content, LaneRow};
use crate::pipeline::source::Source;
use crate::pipeline::transformer::Item;

pub(super) fn make_row(
    epoch: &CountedEpoch,
    source: &Source,
    row: u64,
    mut take: impl FnMut(&Piece) -> Result<Item>,
) -> Result<LaneRow> {
    let (pieces, fills_up) = epoch.pieces_of(row, source);
    if source.options.pack.is_none() {
        let mut unpacked = |piece| -> Result<LaneRow> {
            let made = LaneRow::of_item(take(piece)?);
            let mut made = made.ok_or_else(|| invalid!("a planned row is missing"))?;
            if let Content::Sample { is_padding, .. } = &mut made.content {
                *is_padding = fills_up;
            }
            let unbucketed = epoch.unbucketed.get((row - epoch.first_row()) as usize);
            made.unbucketed_size = unbucketed.map_or(made.size, |&own| own.into());
            Ok(made)
        };
        return match pieces {
            [piece] => unpacked(piece),
            _ => Ok(LaneRow::of_group(pieces.iter().map(unpacked).collect::<Result<_>>()?, 0)),
        };
    }
    let mut packed = PackedRow::default();
    match pieces.first() {
        Some(piece) if fills_up => {
            take(piece)?.into_document().iter().for_each(|it| packed.push(it, 0..0));
        }
        _ => add_pieces(pieces, &mut packed, take)?,
    }
    Ok(LaneRow::of_packed(packed, 0))
}

pub(super) fn add_pieces(
    pieces: &[Piece],
    packed: &mut PackedRow,
    mut take: impl FnMut(&Piece) -> Result<Item>,
) -> Result<()> {
    for piece in pieces {
        let tokens = piece.start as usize..piece.end as usize;
        take(piece)?.into_document().iter().for_each(|it| packed.push(it, tokens.clone()));
    }
    Ok(())
}
