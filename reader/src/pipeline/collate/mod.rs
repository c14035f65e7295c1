//! A group becomes a batch.

pub(super) mod array_plan;
mod joining;
mod layout;
mod media;
mod packed;
mod preparing;

use std::iter::repeat_n;
use std::sync::Arc;

use mds_format::DType;
use mds_transform::{ArrayType, Cell, PackedRow, Row, map_in_order};

use crate::Result;
use crate::dataset::Dataset;
use crate::order::OrderSettings;
use crate::pipeline::batch::{Batch, Columns};
use crate::pipeline::chunk::Pace;
use crate::pipeline::collate::array_plan::{ArrayPlan, Blame, Content};
use crate::pipeline::fetch::Seeded;
use crate::pipeline::group::{Group, Members};
use crate::pipeline::lanes::{self, LaneRow};
use crate::pipeline::options::BatchOptions;
use crate::pipeline::sink::Sink;
use crate::pipeline::transformer::{RowOfBatch, Transformer, is_as_stored};
use crate::stats::Counter;

/// Which of a batch's rows only fill it up, in a padded evaluation or at a counted epoch's end.
const IS_PADDING: &str = "is_padding";

pub(crate) struct Collator<S> {
    pub options: BatchOptions,
    pub transformer: Arc<Transformer>,
    pub sink: S,
    /// The most threads that work on one batch's samples.
    pub threads: usize,
    /// Whether `stats` hears of its tokens, as it does unless the batches are only looked at.
    pub is_counted: bool,
    pub(super) pace: Pace,
}

impl<S: Sink> Collator<S> {
    pub fn collate(&self, Group { members, position }: Group) -> Result<Batch<S::Array>> {
        let settings = position.job().settings();
        let lanes = position.start().lanes.as_ref();
        let has_whole_epochs = lanes.is_some_and(|own| own.is_counted && !own.crosses_epochs);
        let (size, ids, columns) = match (members, &self.options.pack) {
            (Members::Samples(samples), _) => {
                let (ids, columns) = self.of_samples(samples, settings)?;
                (ids.len(), ids, columns)
            }
            (Members::Rows(mut rows), None) => {
                self.prepare_rows(&mut rows, position.job().seed_of_run(position.start()))?;
                let has_short_steps =
                    lanes.is_some_and(|own| own.is_counted) && self.options.groups_by_number();
                let is_marked = settings.marks_padding()
                    || (has_whole_epochs || has_short_steps) && !settings.is_evaluation();
                let (ids, columns) = self.of_lane_rows(rows, settings, is_marked)?;
                (ids.len(), ids, columns)
            }
            (Members::Rows(rows), Some(pack)) => {
                let packed = rows.into_iter().map(|(_, row)| match row.content {
                    lanes::Content::Packed(row) => Ok(row),
                    _ => Err(of_dropped_stream()),
                });
                let mut rows: Vec<_> = packed.collect::<Result<_>>()?;
                self.prepare_packed(&mut rows)?;
                let ids = rows.iter().flat_map(PackedRow::ids).collect();
                (rows.len(), ids, self.of_packed(&rows, pack, has_whole_epochs)?)
            }
        };
        Ok(Batch { size, ids, columns, position })
    }

    /// The samples' rows, chunk by chunk. There are none where they are just what is stored.
    fn transform<'a>(&self, samples: &'a [Seeded]) -> Vec<Vec<Result<RowOfBatch<'a>>>> {
        let transformer = &*self.transformer;
        if transformer.has_no_transforms() {
            transformer.page_in(samples.iter());
            return Vec::new();
        }
        let threads = self.threads.min(self.pace.threads_for(samples.len()));
        map_in_order(samples.chunks(self.pace.chunk_size()), threads, |chunk| {
            let row = |seeded, head| transformer.row_or_stand_in(seeded, head);
            self.pace.time(chunk.iter(), || transformer.each(chunk.iter(), row))
        })
    }

    fn of_samples(
        &self,
        mut samples: Vec<Seeded>,
        settings: &OrderSettings,
    ) -> Result<(Vec<u64>, Columns<S::Array>)> {
        let transformer = &*self.transformer;
        let mut ahead = self.transform(&samples).into_iter().flatten();
        let mut ids = Vec::with_capacity(samples.len());
        let mut rows = Vec::with_capacity(samples.len());
        // The samples that were bad or excluded, by their place.
        let mut bad = Vec::new();
        for (at, seeded) in samples.iter().enumerate() {
            // A row is large, and each call that hands it on copies it.
            if transformer.has_no_transforms() {
                let row = rows.push_mut(Row::default());
                seeded.sample.read_row(transformer.columns.as_deref(), row)?;
                if !transformer.must_parse(row) {
                    ids.push(seeded.sample.id());
                    continue;
                }
                rows.pop();
            }
            let RowOfBatch { id, row, loss } =
                ahead.next().unwrap_or_else(|| transformer.row_or_stand_in(seeded, None))?;
            bad.extend(loss.as_ref().map(|_| at));
            if loss.is_none() || !settings.leaves_out_bad() {
                ids.push(id);
                rows.push(row);
            }
            transformer.count(seeded.sample.id(), loss)?;
        }
        drop(ahead);
        let blame = |row: usize, cause| {
            if transformer.has_no_transforms() && bad.is_empty() {
                samples[row].sample.blame(cause)
            } else {
                transformer.blame(ids[row], cause)
            }
        };
        // A sample that stands in for a bad one also comes in its own turn, so it mustn't count here.
        let is_extra =
            |(at, seeded): (usize, &Seeded)| u8::from(seeded.is_padding || bad.contains(&at));
        let marks = settings
            .marks_padding()
            .then(|| Vec::from_iter(samples.iter().enumerate().map(is_extra)));
        let mut columns = self.of_rows(rows, &ids, marks.as_deref(), &blame)?;
        // A stand-in's row borrows nothing, so its batch has no list that is read from samples.
        if columns.lists.len() > columns.made.len() {
            bad.into_iter().rev().for_each(|at| drop(samples.remove(at)));
            columns.samples = samples.into_iter().map(|seeded| seeded.sample).collect();
        }
        Ok((ids, columns))
    }

    fn of_lane_rows(
        &self,
        mut of_lanes: Vec<(u64, LaneRow)>,
        settings: &OrderSettings,
        is_marked: bool,
    ) -> Result<(Vec<u64>, Columns<S::Array>)> {
        if settings.leaves_out_bad() {
            of_lanes.retain(|(_, row)| {
                !matches!(row.content, lanes::Content::Sample { is_padding: true, .. })
            });
        }
        self.count_padding(&of_lanes);
        let (mut ids, mut rows, mut marks) = (Vec::new(), Vec::new(), Vec::new());
        for (_, LaneRow { content, size, .. }) in of_lanes {
            let lanes::Content::Sample { id, row, is_padding } = content else {
                return Err(of_dropped_stream());
            };
            self.count_in_streams([(id, size as usize)].into_iter());
            ids.push(id);
            rows.push(*row);
            marks.push(u8::from(is_padding));
        }
        let marks = is_marked.then_some(&marks[..]);
        let columns =
            self.of_rows(rows, &ids, marks, &|row, cause| self.transformer.blame(ids[row], cause))?;
        Ok((ids, columns))
    }

    fn of_rows(
        &self,
        mut rows: Vec<Row<'_>>,
        ids: &[u64],
        padding_marks: Option<&[u8]>,
        blame: Blame<'_>,
    ) -> Result<Columns<S::Array>> {
        let collates = self.options.collate && !rows.is_empty();
        let mut of_images = Vec::new();
        if let Some(own) = self.options.media.as_ref().filter(|_| collates) {
            media::add_per_token(&mut rows, own);
            of_images = media::take(&mut rows, own.arrays.iter().map(String::as_str));
        }
        let (mut plans, lists) =
            if collates { layout::plan(&rows, &self.options, blame)? } else { Default::default() };
        plans.extend(media::plan_arrays(&of_images, &self.options, false, blame)?);
        plans.extend(self.arrays_of_ids(vec![ids.len()], ids.iter().map(|&id| (Some(id), 1))));
        plans.extend(padding_marks.map(array_of_marks));
        if collates {
            layout::check_names(&plans, &lists, &self.options)?;
        }
        let arrays = self.place(plans)?;
        let mut made = Vec::new();
        for name in &lists {
            if rows.iter().any(|row| !row.get(name).is_some_and(|cell| is_as_stored(name, cell))) {
                let cells = rows.iter_mut().filter_map(|row| row.remove(name));
                made.push((name.clone(), cells.map(Cell::into_owned).collect()));
            }
        }
        let uncollated = rows.into_iter().filter(|_| !self.options.collate);
        let rows = uncollated.map(Row::into_owned).collect();
        Ok(Columns { arrays, lists, made, rows, ..Columns::none() })
    }

    /// The arrays of `with_ids`, from each sample's id and how often it comes. Padding gets -1.
    fn arrays_of_ids(
        &self,
        shape: Vec<usize>,
        runs: impl Iterator<Item = (Option<u64>, usize)>,
    ) -> Vec<ArrayPlan<'static>> {
        let dataset = &self.transformer.dataset;
        if !dataset.is_with_ids() {
            return Vec::new();
        }
        let mut samples = Vec::new();
        let mut streams = Vec::new();
        for (id, count) in runs {
            samples.extend(repeat_n(id.map_or(-1, |id| id as i64), count));
            streams.extend(repeat_n(id.map_or(-1, |id| dataset.stream_of(id) as i64), count));
        }
        Vec::from([(Dataset::SAMPLE_ID, samples), (Dataset::STREAM_ID, streams)].map(
            |(name, ids)| ArrayPlan {
                name: name.into(),
                kind: self.options.type_of(name, DType::I64),
                shape: shape.clone(),
                content: Content::Ids(ids),
            },
        ))
    }

    /// Takes each sample's id and tokens.
    fn count_in_streams(&self, samples: impl Iterator<Item = (u64, usize)>) {
        let dataset = &self.transformer.dataset;
        if self.is_counted && dataset.counts_streams() {
            samples
                .for_each(|(id, tokens)| dataset.meter().add_tokens(dataset.stream_of(id), tokens));
        }
    }

    fn place(&self, plans: Vec<ArrayPlan<'_>>) -> Result<Vec<(String, S::Array)>> {
        let placed = self.sink.place(&plans)?;
        Ok(plans.into_iter().map(|plan| plan.name).zip(placed).collect())
    }

    fn count_padding(&self, rows: &[(u64, LaneRow)]) {
        let multiple_of = self.options.padded().map(|(_, padding)| padding.multiple_of).max();
        let padding_of = |size: fn(&LaneRow) -> u64| {
            let sizes = || rows.iter().map(|(_, row)| size(row) as usize);
            let padded = sizes().max().unwrap_or(0).next_multiple_of(multiple_of.unwrap_or(1));
            sizes().map(|size| padded - size).sum()
        };
        self.count(Counter::Tokens, rows.iter().map(|(_, row)| row.size as usize).sum());
        self.count(Counter::Padding, padding_of(|row| row.size));
        self.count(Counter::UnbucketedPadding, padding_of(|row| row.unbucketed_size));
    }

    fn count(&self, counter: Counter, count: usize) {
        if self.is_counted {
            self.transformer.dataset.meter().add(counter, count as u64);
        }
    }
}

fn array_of_marks(marks: &[u8]) -> ArrayPlan<'_> {
    let (shape, content) = (vec![marks.len()], Content::Bytes(marks));
    ArrayPlan { name: IS_PADDING.into(), kind: ArrayType::Bool, shape, content }
}

fn of_dropped_stream() -> crate::Error {
    crate::error::invalid!(
        "a bucket still holds rows of a stream that has been dropped: set its weight to 0, and drop it a window later"
    )
}
