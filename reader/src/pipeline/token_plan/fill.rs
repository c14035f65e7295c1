//! How full rows get: the real packers are run on the lengths that were measured.

use std::sync::Arc;

use mds_transform::{Cell, Document, Numbers, Pack, PackMethod, Packer, Piece, Row};

use super::measuring::Measured;
use super::run::{Run, Supply};
use super::tally::Figure;
use crate::Result;
use crate::error::invalid;
use crate::order::Rng;
use crate::pipeline::counted::dealing::RowDealer;

/// So many documents are packed, or more if they are short, to make about so many rows.
const DOCUMENTS: [f64; 2] = [4096.0, 131_072.0];
const ROWS: f64 = 1024.0;

/// For each of the run's shapes, each stream's.
pub(super) fn supplies(run: &Run, measured: &[Measured]) -> Result<Vec<Vec<Supply>>> {
    let of_shape = |shape: usize| {
        let pack_of = |stream: usize| run.packs[stream].with_shape(run.shapes[shape]);
        let lengths = |stream: usize, epochs: f64| {
            measured[stream].by_shape[shape]
                .lengths
                .iter()
                .map(move |&(len, times)| (len, times * epochs))
        };
        let streams = 0..measured.len();
        let fills = if run.mixture.is_some() {
            let of_stream =
                |stream| fill(run, stream, &pack_of(stream), lengths(stream, 1.0).collect());
            streams.clone().map(of_stream).collect::<Result<_>>()?
        } else {
            // Rows have documents of all streams.
            let epochs = |stream| run.chosen[stream] / run.samples_of(stream).max(1.0);
            let all = streams.clone().flat_map(|stream| lengths(stream, epochs(stream)));
            vec![fill(run, 0, &pack_of(0), all.collect())?; measured.len()]
        };
        let supplies = streams.zip(fills).map(|(stream, fill): (usize, f64)| {
            let all = measured[stream].by_shape[shape].tally[Figure::Tokens];
            let tokens = all / run.samples_of(stream).max(1.0);
            Supply { tokens, rows: tokens / (fill * run.shapes[shape].length as f64) }
        });
        Ok(supplies.collect())
    };
    (0..run.shapes.len()).map(of_shape).collect()
}

/// The share of rows that tokens take.
fn fill(run: &Run, stream: usize, pack: &Pack, mut lengths: Vec<(usize, f64)>) -> Result<f64> {
    let is_concat = pack.method() == PackMethod::Concat;
    if lengths.is_empty() || is_concat && pack.multiple_of == 1 && pack.max_pieces.is_none() {
        return Ok(1.0);
    }
    run.source.cancel.check()?;
    let length = pack.length;
    let documents: f64 = lengths.iter().map(|own| own.1).sum();
    let tokens: f64 = lengths.iter().map(|&(len, times)| len as f64 * times).sum();
    let wanted = (ROWS * length as f64 * documents / tokens).clamp(DOCUMENTS[0], DOCUMENTS[1]);
    let is_counted = run.is_counted(stream);
    let is_whole_epoch = is_counted && documents <= wanted;
    let count = if is_whole_epoch { documents.round().max(1.0) } else { wanted.round() };

    lengths.sort_by_key(|own| own.0);
    let (mut drawn, mut seen) = (Vec::new(), 0.0);
    for (len, times) in lengths {
        seen += times;
        drawn.resize((seen / documents * count).round() as usize, len);
    }
    Rng::new(0).shuffle(&mut drawn);
    let tokens: usize = drawn.iter().sum();
    // The middle of a long document just fills whole rows.
    drawn
        .iter_mut()
        .filter(|len| **len > 2 * length)
        .for_each(|len| *len = length + 1 + (*len - 1) % length);
    let in_whole_rows = tokens - drawn.iter().sum::<usize>();

    let rows = if is_counted { planned(run, &drawn, pack) } else { as_they_come(&drawn, pack)? };
    // Otherwise further documents would fill up the emptiest row.
    let ends_there = is_whole_epoch && (!is_concat || pack.max_pieces.is_some());
    let unfilled = rows.iter().min().filter(|_| !ends_there).map_or(0, |least| length - least);
    Ok(tokens as f64 / (rows.len() * length + in_whole_rows - unfilled) as f64)
}

/// The tokens in each row of a counted epoch.
fn planned(run: &Run, lengths: &[usize], pack: &Pack) -> Vec<usize> {
    let pieces = (0..).zip(lengths).map(|(sample, &len)| Piece {
        sample,
        row: 0,
        start: 0,
        end: len as u32,
    });
    let packing = Some((pack.shape(), pack.method()));
    let dealer = RowDealer { lanes: run.lanes.count as usize, parts: 1, packing };
    let rows = dealer.planned(pieces.collect());
    rows.iter().map(|row| row.iter().map(Piece::tokens).sum()).collect()
}

/// The same for a lane that has no count.
fn as_they_come(lengths: &[usize], pack: &Pack) -> Result<Vec<usize>> {
    let ids_only = Pack::new(pack.length);
    let mut read = |number: u64| -> Result<Option<Arc<Document>>> {
        let Some(&len) = lengths.get(number as usize) else { return Ok(None) };
        let mut row = Row::default();
        row.set(ids_only.column.clone(), Cell::Numbers(Numbers::from_slice(&vec![0u8; len])));
        let document = Document::of(number, row, &ids_only, |_, _| false);
        Ok(Some(document.map_err(|cause| invalid!("{cause}"))?.into()))
    };
    let mut packer = Packer::new(pack, Default::default());
    let rows = std::iter::from_fn(|| packer.next_row(&mut read).transpose());
    rows.map(|row| Ok(row?.tokens())).collect()
}
