//! Counting the formats that have no footers, and finding the columns that hold all their values.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use mds_format::{About, Schema};
use mds_store::Cancel;
use mds_transform::side_by_side;

use super::catalog::{ColumnBytes, FileGroup, ListedColumn, Piece};
use super::counting::{Counting, Found};
use super::cutter::Cutter;
use super::listing::PIECE_BYTES;
use super::media;
use super::options::FormatOptions;
use super::root::Root;
use crate::formats::megatron::Documents;
use crate::formats::{Input, Reader, Slice, with_nested_keys};
use crate::input::InputFormat::{self, Csv, Json, Lines, Tsv};
use crate::input::{RunningHash, Unit};
use crate::keys::Keys;
use crate::reading::{Reading, guarded};
use crate::{Error, Inference, Inferred, RecordEncoder, Result, Survey, Widening};

pub(super) struct Scan<'a> {
    pub root: &'a Root,
    pub format: InputFormat,
    pub options: &'a FormatOptions,
    pub counting: &'a Counting<'a>,
}

impl Scan<'_> {
    /// The stored bytes that counting these parts would read.
    pub fn bytes_to_read(format: InputFormat, parts: &[FileGroup]) -> u64 {
        let files = parts.iter().flat_map(|part| &part.files);
        let sizes: Vec<_> = match format {
            InputFormat::Megatron => {
                files.flat_map(|file| &file.companions).filter_map(|index| index.size).collect()
            }
            _ => files.filter_map(|file| file.size).collect(),
        };
        sizes.into_iter().fold(0, u64::saturating_add)
    }

    pub fn count(&self, parts: &mut Vec<FileGroup>) -> Result<Found> {
        if self.format == InputFormat::Megatron {
            return self.count_documents(parts);
        }
        let inferred = self.infer(parts)?;
        if self.format.is_whole_file() && !parts.iter().any(FileGroup::is_described) {
            let widening = media::widening_for_captions(parts, &inferred);
            widening.warn();
            let (columns, keys) = widening.apply(&inferred.columns, &inferred.keys)?;
            parts
                .iter_mut()
                .for_each(|part| part.pieces = vec![media::piece_of_files(part, &columns)]);
            return Ok(Found {
                columns: ListedColumn::all_of(&columns, &keys),
                about: inferred.about,
            });
        }
        let mut widening = Widening::default();
        loop {
            let (columns, keys) = widening.apply(&inferred.columns, &inferred.keys)?;
            let mut survey = Survey::new(columns.clone(), &keys, true);
            let cutter = Cutter::new(
                self.format,
                RecordEncoder::new(columns.clone(), &keys),
                columns.len(),
                survey.clone(),
            );
            let all_bytes = Self::bytes_to_read(self.format, parts);
            let scan = |part, cancel: &Cancel| {
                self.scan_part(part, parts.len() == 1, cutter.clone(), all_bytes, cancel)
            };
            let cutters = side_by_side(
                parts.iter().collect(),
                mds_store::cores().max(4),
                self.counting.cancel,
                scan,
            )?;
            cutters.iter().for_each(|cutter| survey.merge(&cutter.survey));
            let Some(misfit) = cutters.iter().find_map(|cutter| cutter.first_misfit.clone()) else {
                widening.warn();
                for (mut part, mut cutter) in std::mem::take(parts).into_iter().zip(cutters) {
                    let named = std::mem::take(&mut cutter.media);
                    part.hash = cutter.hash;
                    part.pieces = cutter.finish(part.bytes());
                    if part.is_described() {
                        parts.extend(media::cut_table(part, &named, &columns));
                    } else {
                        parts.push(part);
                    }
                }
                return Ok(Found {
                    columns: ListedColumn::all_of(&columns, &keys),
                    about: inferred.about,
                });
            };
            let before = widening.clone();
            widening.extend(survey.widening());
            if widening == before {
                return Err(Error::Input(misfit));
            }
        }
    }

    fn input(&self, units: Vec<Unit>, is_one_file: bool, cancel: &Cancel) -> Result<Input> {
        let options = self.options.read_options(Some(self.format))?;
        let (_, keys) = self.options.given()?;
        Ok(Input {
            units: units.into(),
            is_one_file,
            options,
            keys,
            is_packed: false,
            workers: None,
            cancel: cancel.clone(),
        })
    }

    /// From the corpus's first records, as `mds convert` does.
    pub fn infer(&self, parts: &[FileGroup]) -> Result<Inferred> {
        let (given, keys) = self.options.given()?;
        let mut inference = Inference::new(&keys, false);
        for part in parts {
            let units = self.root.units(part, self.format, Arc::new(()));
            let mut reading =
                Reading::new(self.input(units, parts.len() == 1, self.counting.cancel)?.into());
            while inference.wants_more()
                && let Some(chunk) = reading.next().transpose()?
            {
                guarded(
                    || chunk.records.place(0).to_string(),
                    || inference.look_at(&*chunk.records),
                )?;
            }
            if !inference.wants_more() {
                break;
            }
        }
        inference.finish(given)
    }

    fn scan_part(
        &self,
        part: &FileGroup,
        is_one_file: bool,
        mut cutter: Cutter,
        all_bytes: u64,
        cancel: &Cancel,
    ) -> Result<Cutter> {
        let mut units = self.root.units(part, self.format, Arc::new(()));
        // Other formats may be read in part, and more or less of them from another store.
        let is_read_through =
            matches!(self.format, Json | Csv | Tsv | Lines) && !part.is_described();
        let hash = match &mut units[0] {
            Unit::File(file, _) if is_read_through => {
                Some(file.hash.insert(RunningHash::default()).clone())
            }
            _ => None,
        };
        let input = self.input(units, is_one_file, cancel)?;
        let nested_keys: Arc<[String]> = input.keys.nested().into();
        let bytes_read = Arc::<AtomicU64>::default();
        let mut reported = 0;
        let mut emit = |records| {
            cancel.check()?;
            let read = bytes_read.load(Relaxed);
            (self.counting.progress)(
                read.saturating_sub(std::mem::replace(&mut reported, read)),
                all_bytes,
            );
            cutter.take(&*with_nested_keys(records, &nested_keys))
        };
        let unit = &input.units[0];
        let read = guarded(
            || unit.place(),
            || {
                let mut reader = Reader::new(&input, &bytes_read, &mut emit);
                match unit {
                    Unit::File(table, _) if part.is_described() => reader.read_without_media(table),
                    _ => reader.read(unit).map(|()| Vec::new()),
                }
            },
        );
        let cutter = read.map(|media| {
            cutter.media = media;
            cutter.hash = hash.and_then(|hash| hash.of_so_many(part.files[0].size?));
            cutter
        });
        self.root.unless_changed(part, cutter, cancel)
    }

    /// Megatron's own index has all that is needed.
    fn count_documents(&self, parts: &mut [FileGroup]) -> Result<Found> {
        let all_bytes = Self::bytes_to_read(self.format, parts);
        let counted = side_by_side(
            parts.iter().collect(),
            mds_store::cores().max(4),
            self.counting.cancel,
            |part, cancel| {
                let counted = self.cut_documents(part, cancel);
                (self.counting.progress)(
                    Self::bytes_to_read(self.format, std::slice::from_ref(part)),
                    all_bytes,
                );
                self.root.unless_changed(part, counted, cancel)
            },
        )?;
        let schemas = Vec::from_iter(counted.iter().map(|(schema, _)| schema));
        let first = schemas.first().map_or(&[][..], |schema| schema.columns());
        let (columns, keys) = Widening::between(&schemas).apply(first, &Keys::default())?;
        for (part, (_, pieces)) in parts.iter_mut().zip(counted) {
            part.pieces = pieces;
        }
        Ok(Found { columns: ListedColumn::all_of(&columns, &keys), about: About::default() })
    }

    fn cut_documents(&self, part: &FileGroup, cancel: &Cancel) -> Result<(Schema, Vec<Piece>)> {
        let file = self.root.open(part, Arc::new(())).remove(0);
        let mut documents = Documents::open(&file, None, cancel)?;
        let mut pieces = Vec::new();
        let mut start = documents.at;
        loop {
            let is_last = documents.next().transpose()?.is_none();
            let end = documents.at;
            let stored_bytes = end.byte - start.byte;
            if stored_bytes >= PIECE_BYTES || (is_last && stored_bytes > 0) {
                cancel.check()?;
                (self.counting.progress)(0, 0);
                let samples = (end.documents - start.documents) as u32;
                let column_bytes = vec![ColumnBytes(stored_bytes, 0)];
                pieces.push(Piece {
                    samples,
                    slice: Slice::Documents(start..end),
                    stored_bytes,
                    column_bytes,
                });
                start = end;
            }
            if is_last {
                break;
            }
        }
        if file.stat.size.is_some_and(|size| size != documents.at.byte) {
            return Err(Error::Input(format!(
                "{} doesn't have the {} bytes that its index tells of",
                file.place(),
                documents.at.byte
            )));
        }
        documents.warn_of_empty_ones();
        Ok((Schema::from_columns(vec![documents.column(&file)?])?, pieces))
    }
}
