//! Packed rows: where each piece begins, what is trained on, and what is padding.

use std::ops::Range;

use indicatif::HumanCount;
use mds_transform::{Document, IGNORED, Pack, PackLayout, PackedArray, PackedRow};

use super::tokens::count_trained;
use crate::Result;
use crate::error::invalid;

/// One document's part of a row, as the batch has it.
pub(super) struct Piece<'a> {
    pub document: &'a Document,
    /// Which of the document's tokens these are.
    pub tokens: Range<usize>,
    pub ids: Vec<i64>,
    /// Each in its own token's place, whatever the layout.
    pub labels: Vec<i64>,
    pub padding: usize,
}

pub(super) fn pieces_of<'a>(row: &'a PackedRow, pack: &Pack) -> Result<Vec<Piece<'a>>> {
    let filled = |array: PackedArray| {
        let mut values = vec![0; pack.length];
        array.fill(row, pack, &mut values).map_err(|cause| invalid!("packing: {cause}"))?;
        Ok::<_, crate::Error>(values)
    };
    let (ids, labels) = (filled(PackedArray::InputIds)?, filled(PackedArray::Labels)?);
    let mut start = 0;
    let piece = |(document, tokens): &'a (std::sync::Arc<Document>, Range<usize>)| {
        let (own, room) = (start..start + tokens.len(), pack.shape().room_for(tokens.len()));
        start += room;
        let mut labels = labels[own.clone()].to_vec();
        if pack.layout == Some(PackLayout::Shifted) {
            labels.rotate_right(1);
            // The row before this one predicts the first token of a piece that goes on.
            let goes_on = tokens.start > 0 && document.is_trained_at(tokens.start);
            labels[0] = if goes_on { ids[own.start] } else { IGNORED };
        }
        let (ids, padding) = (ids[own].to_vec(), room - tokens.len());
        Piece { document, tokens: tokens.clone(), ids, labels, padding }
    };
    Ok(row.pieces().iter().map(piece).collect())
}

impl Piece<'_> {
    pub fn describe(&self) -> String {
        let [start, end, all] = [self.tokens.start, self.tokens.end, self.document.len()]
            .map(|count| HumanCount(count as u64));
        let trained = HumanCount(count_trained(&self.labels) as u64);
        if self.tokens.len() == self.document.len() {
            format!("{all} tokens, {trained} trained on")
        } else {
            format!("tokens {start} to {end} of {all}, {trained} trained on")
        }
    }
}

/// A row from end to end, to scale. What is trained on is dark.
pub(super) fn bar(pieces: &[Piece<'_>], pack: &Pack) -> String {
    let padding = |tokens: usize| match tokens {
        0 => String::new(),
        _ => format!("<span class=padding style=flex:{tokens} title='{tokens} of padding'></span>"),
    };
    let piece = |piece: &Piece<'_>| {
        let runs = piece.labels.chunk_by(|one, next| (*one == IGNORED) == (*next == IGNORED));
        let run = |run: &[i64]| {
            let class = if run[0] == IGNORED { "" } else { " class=dark" };
            format!("<i{class} style=flex:{}></i>", run.len())
        };
        format!(
            "<span style=flex:{} title='sample {}: {}'>{}</span>{}",
            piece.ids.len(),
            piece.document.id,
            piece.describe(),
            String::from_iter(runs.map(run)),
            padding(piece.padding)
        )
    };
    let taken: usize = pieces.iter().map(|own| own.ids.len() + own.padding).sum();
    let pieces = String::from_iter(pieces.iter().map(piece));
    format!("<div class=bar>{pieces}{}</div>", padding(pack.length - taken))
}
