//! A sample becomes a row: its columns are read, the transforms run, and a failure is named or skipped.

use mds_transform::{Cell, Document, Origin, Pack, Row, Transforms};

use super::options::{BatchOptions, OnError};
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::pipeline::fetch::Seeded;
use crate::shard::Sample;
use crate::stats::Counter;
use crate::{Error, Result};

/// So many bad samples in a row are no accident, and skipping them all could take for ever.
pub(super) const MOST_SKIPPED_IN_A_ROW: usize = 1000;

pub(super) struct Transformer {
    pub dataset: Dataset,
    /// Those that are read. `None` for all.
    pub columns: Option<Vec<String>>,
    transforms: Transforms,
    /// Those that are padded, flattened or cast, and so must be numbers even if stored as JSON.
    numeric: Vec<String>,
    on_error: OnError,
}

/// A sample's row, or that of the one which stands in for it.
pub(super) struct Transformed<'a> {
    pub row: Row<'a>,
    pub stand_in: Option<Sample>,
}

impl Transformer {
    pub fn new(dataset: &Dataset, options: &BatchOptions) -> Result<Self> {
        let mut columns = options.columns.clone().or_else(|| dataset.columns().map(Vec::from));
        if options.transforms.changes_row_count() {
            return Err(invalid!("batches can't yet be made of transforms that drop or add rows"));
        }
        if options.transforms.has_source() {
            columns = Some(Vec::new());
        } else if let Some(columns) = &mut columns {
            for name in options.transforms.columns() {
                if !columns.iter().any(|chosen| chosen == name) {
                    columns.push(name.into());
                }
            }
        }
        if let Some(opened) = dataset.columns()
            && let Some(name) = columns.iter().flatten().find(|name| !opened.contains(name))
        {
            return Err(invalid!("the data set was opened without the column {name:?}"));
        }
        let transforms = options.transforms.clone();
        let numeric = options.ragged.keys().chain(options.casts.0.keys()).cloned().collect();
        Ok(Self {
            dataset: dataset.clone(),
            columns,
            transforms,
            numeric,
            on_error: options.on_error,
        })
    }

    /// Whether a sample's row is just what is stored.
    pub fn has_no_transforms(&self) -> bool {
        self.transforms.is_empty()
    }

    /// Whether a stored row has JSON that is to become numbers.
    #[inline]
    pub fn must_parse(&self, row: &Row<'_>) -> bool {
        self.numeric.iter().any(|name| row.get(name).is_some_and(Cell::is_json))
    }

    /// Whether another sample may stand in for a bad one.
    pub fn skips(&self) -> bool {
        self.on_error != OnError::Raise
    }

    /// One sample's row, whatever `on_error` says.
    fn row<'a>(&self, sample: &'a Sample, seed: u64) -> Result<Row<'a>> {
        let mut row = self.after_transforms(sample, seed)?;
        for name in &self.numeric {
            row.parse_numbers(name).map_err(|cause| self.blame(sample.id(), cause))?;
        }
        Ok(row)
    }

    fn after_transforms<'a>(&self, sample: &'a Sample, seed: u64) -> Result<Row<'a>> {
        let mut stored = Row::default();
        sample.read_row(self.columns.as_deref(), &mut stored)?;
        if self.has_no_transforms() {
            return Ok(stored);
        }
        let meter = self.dataset.meter();
        let origin = Origin { id: sample.id(), seed, stream: self.dataset.stream_of(sample.id()) };
        let applied = meter.time(Counter::Transform, || self.transforms.apply(stored, origin));
        let mut applied = applied.map_err(|cause| self.blame(sample.id(), cause))?;
        if !applied.decoding.is_zero() {
            meter.add_time(Counter::Decode, applied.decoding);
        }
        Ok(applied.rows.swap_remove(0))
    }

    pub fn row_or_stand_in<'a>(&self, seeded: &'a Seeded) -> Result<Transformed<'a>> {
        let fault = match self.row(&seeded.sample, seeded.seed) {
            Ok(row) => return Ok(Transformed { row, stand_in: None }),
            Err(fault) => self.skip(fault)?,
        };
        for neighbour in self.dataset.neighbours_of(&seeded.sample).take(MOST_SKIPPED_IN_A_ROW) {
            let neighbour = neighbour?;
            match self.row(&neighbour, seeded.seed).map(Row::into_owned) {
                Ok(row) => return Ok(Transformed { row, stand_in: Some(neighbour) }),
                // It is counted in its own turn.
                Err(fault) if is_of_one_sample(&fault) => {}
                Err(fault) => return Err(fault),
            }
        }
        Err(invalid!("{fault}. It can't be skipped, since the samples after it are all bad too"))
    }

    /// A sample's tokens, or the fault for which it is skipped.
    pub fn document(&self, seeded: &Seeded, pack: &Pack) -> Result<Result<Document>> {
        let id = seeded.sample.id();
        let document = self
            .row(&seeded.sample, seeded.seed)
            .and_then(|row| Document::of(id, row, pack).map_err(|cause| self.blame(id, cause)));
        match document {
            Ok(document) => Ok(Ok(document)),
            Err(fault) => self.skip(fault).map(Err),
        }
    }

    /// Counts and logs a fault, and gives it back. One that may not be skipped is an error.
    fn skip(&self, fault: Error) -> Result<Error> {
        if !self.skips() || !is_of_one_sample(&fault) {
            return Err(fault);
        }
        self.dataset.meter().add(Counter::Skipped, 1);
        log::warn!("skipped {fault}");
        Ok(fault)
    }

    pub fn blame(&self, id: u64, cause: impl Into<mds_transform::Error>) -> Error {
        Error::BadSample { place: self.dataset.describe_sample(id), cause: cause.into() }
    }
}

fn is_of_one_sample(fault: &Error) -> bool {
    matches!(fault, Error::BadSample { cause, .. } if cause.is_of_one_row())
}
