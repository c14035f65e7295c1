//! Cutting a file into pieces as its records go by. Orders and checkpoints depend on the pieces, so
//! the rule never changes.

use super::catalog::{ColumnBytes, Piece};
use super::listing::PIECE_BYTES;
use crate::formats::{Boundary, Records, Slice};
use crate::input::InputFormat;
use crate::{Error, RecordEncoder, Result, Survey};

/// Each piece of a file that can't be sought reads all before it again, so those are large.
const UNSOUGHT_PIECE_BYTES: u64 = 1 << 30;

/// Cuts one file, and notes how its records fail to fit.
#[derive(Clone)]
pub(super) struct Cutter {
    format: InputFormat,
    encoder: RecordEncoder,
    pub survey: Survey,
    pub first_misfit: Option<String>,
    /// For a table of media, the path of each record's file.
    pub media: Vec<String>,
    /// See [`FileGroup::hash`](super::catalog::FileGroup::hash).
    pub hash: Option<u64>,
    pieces: Vec<Piece>,
    /// The piece that is being filled.
    samples: u32,
    column_bytes: Vec<ColumnBytes>,
    value_bytes: u64,
    start: Boundary,
    /// Where the latest record ends. Once one can't tell, the rest of the file can't be sought.
    end: Option<u64>,
    records_before: u64,
}

impl Cutter {
    pub fn new(
        format: InputFormat,
        encoder: RecordEncoder,
        columns: usize,
        survey: Survey,
    ) -> Self {
        Self {
            format,
            encoder,
            survey,
            first_misfit: None,
            media: Vec::new(),
            hash: None,
            pieces: Vec::new(),
            samples: 0,
            column_bytes: vec![ColumnBytes::default(); columns],
            value_bytes: 0,
            start: Boundary::default(),
            end: Some(0),
            records_before: 0,
        }
    }

    pub fn take(&mut self, records: &dyn Records) -> Result<()> {
        for at in 0..records.len() {
            if let Err(bad) = self.encoder.read(records, at) {
                let described = |bad| format!("{}: {bad}", records.place(at));
                self.survey
                    .look_at(records, at)
                    .map_err(|hopeless| Error::Input(described(hopeless)))?;
                self.first_misfit.get_or_insert_with(|| described(bad));
            }
            for (column, ColumnBytes(values, _)) in self.column_bytes.iter_mut().enumerate() {
                let len = self.encoder.value(column).len() as u64;
                *values += len;
                self.value_bytes += len + 4;
            }
            self.samples += 1;
            self.end = self.end.and(records.end(at));
            let is_full = self.end.is_some_and(|end| end - self.start.byte >= PIECE_BYTES);
            if is_full || self.value_bytes >= UNSOUGHT_PIECE_BYTES {
                self.end_piece(records.place(at).numbers.first().map_or(0, |(_, number)| *number));
            }
        }
        Ok(())
    }

    /// `number` is the latest record's line, or its number in a tar.
    fn end_piece(&mut self, number: u64) {
        let end = Boundary { byte: self.end.unwrap_or(self.start.byte), number };
        let start = std::mem::replace(&mut self.start, end);
        let slice = match (self.end, self.format) {
            (None, _) => Slice::After(self.records_before),
            (Some(_), InputFormat::WebDataset) => Slice::Samples(start..end),
            (Some(_), _) => Slice::Lines(start..end),
        };
        let samples = std::mem::take(&mut self.samples);
        let column_bytes = self.column_bytes.iter_mut().map(std::mem::take).collect();
        self.pieces.push(Piece {
            samples,
            slice,
            stored_bytes: end.byte - start.byte,
            column_bytes,
        });
        self.records_before += u64::from(samples);
        self.value_bytes = 0;
    }

    pub fn finish(mut self, file_bytes: u64) -> Vec<Piece> {
        if self.samples > 0 {
            self.end_piece(0);
        }
        for piece in &mut self.pieces {
            if let Slice::After(before) = piece.slice {
                let share = (before + u64::from(piece.samples)) as f64 / self.records_before as f64;
                piece.stored_bytes = (file_bytes as f64 * share) as u64;
            }
        }
        self.pieces
    }
}
