//! A sample becomes rows: `where` is asked, its columns are read, the transforms run, and a failure
//! is named or skipped.

mod losses;
mod outcome;
mod sizes;
mod stand_ins;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use mds_transform::{
    BFloat16Array, Cell, Document, Head, Lock, Origin, Pack, PackMethod, Row, Transforms,
};
use smallvec::{SmallVec, smallvec};

pub(super) use self::outcome::{Begun, RowOfBatch};
pub(crate) use self::outcome::{Item, Loss, Outcome};
use super::bad_samples::BadSamples;
use super::fetch::{Seeded, reads_parts};
use super::options::{BatchOptions, OnError};
use super::overlong::{Fitting, LostTokens};
use super::recipe::Recipe;
use crate::dataset::Dataset;
use crate::shard::Sample;
use crate::stats::Counter;
use crate::{Error, Result};

pub(crate) struct Transformer {
    pub dataset: Dataset,
    /// Those that are read of any stream. `None` for all.
    pub columns: Option<Vec<String>>,
    /// One for each stream.
    pub recipes: Vec<Recipe>,
    is_plain: bool,
    is_light: bool,
    reads_parts: OnceLock<bool>,
    /// What the first transforms of any stream need.
    pub(super) lock_of_heads: Option<Lock>,
    /// Those that are padded, flattened, cast or sorted by, and so must be numbers even if stored as JSON.
    numeric: Vec<String>,
    /// The columns that give a row its length, each with the length that it is cut to.
    measured: Vec<(String, usize)>,
    must_measure: bool,
    /// A bucket's budget, and the multiple that its lengths are padded to.
    budget: Option<(u64, u64)>,
    /// Whether a [`Grouper`](crate::pipeline::grouping::Grouper) gets the rows, and the column of which it needs shapes.
    pub is_grouped: bool,
    shaped: Option<String>,
    /// Whether each sample must give one row, so that another stands in for a bad one.
    is_one_to_one: bool,
    on_error: OnError,
    /// Only if any are skipped.
    bad_samples: Option<BadSamples>,
    lost_tokens: LostTokens,
    /// Whether `columns` names the stored columns that a packed batch has.
    are_columns_chosen: bool,
    /// What templates print as today.
    pub date: Option<i64>,
    /// About those that are read in an epoch.
    samples: u64,
}

type Rows<'a> = SmallVec<[Row<'a>; 1]>;

impl Transformer {
    /// For one of `readers` that share the data. `date` is that of a run which has one already.
    pub fn new(
        dataset: &Dataset,
        readers: u64,
        options: &BatchOptions,
        recipes: Vec<Recipe>,
        date: Option<i64>,
    ) -> Self {
        let by = options.bucket.as_ref().and_then(|bucket| bucket.by.clone());
        let padded = options
            .padded()
            .map(|(name, own)| (name.clone(), own.max_length.unwrap_or(usize::MAX)));
        let mut measured =
            Vec::from_iter(padded.filter(|(name, _)| by.as_ref().is_none_or(|by| by == name)));
        if measured.is_empty() {
            measured.extend(by.clone().map(|by| (by, usize::MAX)));
        }
        let samples = dataset.num_samples().div_ceil(readers);
        let may_skip = options.on_error == OnError::Skip
            || recipes.iter().any(|own| own.transforms.makes_conversations());
        let columns = recipes.iter().map(|own| own.columns.clone()).reduce(|all, own| {
            let mut all = all?;
            all.extend(Vec::from_iter(own?.into_iter().filter(|name| !all.contains(name))));
            Some(all)
        });
        let own_date = recipes.iter().find_map(|own| own.transforms.date());
        Self {
            dataset: dataset.clone(),
            columns: columns.flatten(),
            is_plain: recipes
                .iter()
                .all(|own| own.transforms.is_empty() && own.excluded.is_empty()),
            is_light: recipes
                .iter()
                .all(|own| own.transforms.is_empty() && own.conditions.is_empty()),
            reads_parts: OnceLock::new(),
            lock_of_heads: recipes.iter().find_map(|own| own.transforms.lock_of_head()),
            numeric: options.ragged.keys().chain(options.casts.0.keys()).cloned().collect(),
            must_measure: by.is_some(),
            budget: options.budget().map(|budget| (budget, options.bucket_multiple())),
            is_grouped: options.groups(),
            shaped: by.filter(|_| options.is_by_shape),
            is_one_to_one: options.is_one_to_one(),
            on_error: options.on_error,
            bad_samples: may_skip.then(|| BadSamples::among(samples)),
            lost_tokens: LostTokens::default(),
            // The day alone, so that ranks agree on it.
            date: own_date.map(|own| date.unwrap_or(own - own.rem_euclid(86_400))),
            are_columns_chosen: options.columns.is_some() || dataset.columns().is_some(),
            samples,
            recipes,
            measured,
        }
    }

    /// The same, but a sample that is skipped gives no row.
    pub fn without_stand_ins(self: Arc<Self>) -> Self {
        Self { is_one_to_one: false, ..Arc::into_inner(self).expect("nothing has it yet") }
    }

    /// Whether a sample's row is just what is stored.
    pub fn has_no_transforms(&self) -> bool {
        self.is_plain
    }

    /// Whether a sample is so little work that handing it to another thread would cost more.
    pub fn is_light(&self) -> bool {
        self.is_light
    }

    /// Whether only some columns of large samples are read.
    pub(super) fn reads_parts(&self) -> bool {
        *self.reads_parts.get_or_init(|| reads_parts(&self.dataset, self.columns.is_some()))
    }

    fn recipe_of(&self, id: u64) -> &Recipe {
        match &self.recipes[..] {
            [only] => only,
            all => &all[self.dataset.stream_of(id)],
        }
    }

    /// How a stream is packed.
    pub fn pack_of(&self, stream: usize) -> Option<&Pack> {
        self.recipes[stream].pack.as_ref()
    }

    pub fn is_excluded(&self, id: u64) -> bool {
        let excluded = &self.recipe_of(id).excluded;
        !excluded.is_empty()
            && self.dataset.id_in_stream(id).is_ok_and(|own| excluded.binary_search(&own.1).is_ok())
    }

    /// Whether a stored row has JSON that is to become numbers.
    #[inline]
    pub fn must_parse(&self, row: &Row<'_>) -> bool {
        self.numeric.iter().any(|name| row.get(name).is_some_and(Cell::is_json))
    }

    /// Whether a bad sample is skipped.
    pub fn skips_bad(&self) -> bool {
        self.bad_samples.is_some()
    }

    /// Whether any sample may be skipped, as a bad one or by `exclude`.
    pub fn skips(&self) -> bool {
        self.skips_bad() || self.recipes.iter().any(|own| !own.excluded.is_empty())
    }

    /// Runs any first transforms that need a lock. What else may fail is left for later.
    pub(super) fn head<'a>(&self, seeded: &'a Seeded) -> Begun<'a> {
        let (id, recipe) = (seeded.sample.id(), self.recipe_of(seeded.sample.id()));
        let mut stored = Row::default();
        seeded.sample.read_row(recipe.columns.as_deref(), &mut stored).ok()?;
        let origin = Origin { id, seed: seeded.seed, date: self.date };
        Some(recipe.transforms.run_head(&stored, origin)?.map_err(|cause| self.blame(id, cause)))
    }

    /// One sample's rows, whatever `on_error` says.
    fn rows<'a>(&self, sample: &'a Sample, seed: u64, head: Begun<'a>) -> Result<Rows<'a>> {
        let (id, recipe) = (sample.id(), self.recipe_of(sample.id()));
        let mut stored = Row::default();
        sample.read_row(recipe.columns.as_deref(), &mut stored)?;
        let mut rows = if recipe.transforms.is_empty() {
            smallvec![stored]
        } else {
            let origin = Origin { id, seed, date: self.date };
            self.transformed(&recipe.transforms, stored, origin, head.transpose()?)?
        };
        for (row, name) in rows.iter_mut().map(|row| (row, &self.numeric)) {
            let parsed = name.iter().try_for_each(|name| row.parse_numbers(name));
            parsed.map_err(|cause| self.blame(id, cause))?;
        }
        Ok(rows)
    }

    fn transformed<'a>(
        &self,
        by: &Transforms,
        stored: Row<'a>,
        at: Origin,
        head: Option<Head<'a>>,
    ) -> Result<Rows<'a>> {
        let applied = by.apply_after(stored, at, head).map_err(|cause| self.blame(at.id, cause))?;
        if !applied.decoding.is_zero() {
            self.dataset.meter().add_time(Counter::Decode, applied.decoding);
        }
        Ok(applied.rows)
    }

    /// Decodes what a sample's row has postponed.
    pub fn prepare(&self, id: u64, row: &mut Row<'_>) -> Result<()> {
        let (meter, began) = (self.dataset.meter(), Instant::now());
        let prepared = row.prepare();
        for counter in [Counter::Transform, Counter::Decode] {
            meter.add_time(counter, began.elapsed());
        }
        prepared.map_err(|cause| self.blame(id, cause))
    }

    /// What a lane gets of a sample. The lane [counts](Self::count) its loss, once it comes to it.
    pub(super) fn outcome<'a>(&self, seeded: &'a Seeded, head: Begun<'a>) -> Result<Outcome> {
        let id = seeded.sample.id();
        let mut fitting = Fitting::default();
        if self.is_one_to_one {
            let RowOfBatch { id, row, loss } = self.row_or_stand_in(seeded, head)?;
            let item = self.item(id, row, seeded.is_padding || loss.is_some(), &mut fitting)?;
            return Ok(Outcome { rows: smallvec![item], loss, fitting });
        }
        if self.is_excluded(id) {
            return Ok(self.lost(id, self.places_of_excluded(seeded), Loss::Excluded));
        }
        let is_kept = if head.is_some() { Ok(true) } else { self.holds(&seeded.sample) };
        let made = is_kept.and_then(|is_kept| {
            if !is_kept {
                return Ok(self.lost(id, 0, Loss::Where));
            }
            let rows = self.rows(&seeded.sample, seeded.seed, head)?;
            let loss = rows.is_empty().then_some(Loss::Transform);
            let items = rows.into_iter().map(|row| self.item(id, row, false, &mut fitting));
            Ok(Outcome { rows: items.collect::<Result<_>>()?, loss, fitting })
        });
        made.or_else(|fault| Ok(self.lost(id, 1, Loss::Bad(self.skippable(fault)?))))
    }

    /// A lost sample keeps its places in a packer's or grouper's window, which states have marks for.
    fn lost(&self, id: u64, places: usize, loss: Loss) -> Outcome {
        let places = if self.recipe_of(id).pack.is_some() || self.is_grouped { places } else { 0 };
        let rows = (0..places).map(|_| Item::Document(Document::empty(id).into())).collect();
        Outcome { rows, loss: Some(loss), fitting: Fitting::default() }
    }

    /// As many as it had before it was excluded. It may have been excluded because it fails.
    fn places_of_excluded(&self, seeded: &Seeded) -> usize {
        let Recipe { transforms, pack, .. } = self.recipe_of(seeded.sample.id());
        let has_marks = self.is_grouped
            || pack.as_ref().is_some_and(|pack| pack.method() == PackMethod::BestFit);
        match self.holds(&seeded.sample) {
            Ok(false) => 0,
            Ok(true) if has_marks && transforms.changes_row_count() => {
                self.rows(&seeded.sample, seeded.seed, None).map_or(1, |rows| rows.len())
            }
            _ => 1,
        }
    }

    /// Whether a sample isn't excluded, and `where` holds for it.
    pub fn is_kept(&self, sample: &Sample) -> Result<bool> {
        Ok(!self.is_excluded(sample.id()) && self.holds(sample)?)
    }

    fn holds(&self, sample: &Sample) -> Result<bool> {
        let blame = |cause| self.blame(sample.id(), mds_transform::Error::BadRow(cause));
        for condition in &self.recipe_of(sample.id()).conditions {
            if !condition.keeps(sample)?.map_err(blame)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn item(&self, id: u64, row: Row<'_>, is_padding: bool, fitting: &mut Fitting) -> Result<Item> {
        if let Some(pack) = &self.recipe_of(id).pack {
            let keeps = |name: &str, cell: &Cell<'_>| {
                let is_stored = is_as_stored(name, cell)
                    || BFloat16Array::of(cell).is_some()
                        && self.dataset.has_column(name)
                        && self.recipe_of(id).transforms.columns().all(|read| read != name);
                self.are_columns_chosen || !is_stored
            };
            let fitted = Document::of(id, row, pack, keeps).and_then(|mut document| {
                fitting.fit(&mut document, pack).map(|()| Item::Document(document.into()))
            });
            return fitted.map_err(|cause| self.blame(id, cause));
        }
        let (shape, length) = self.size_of(&row).map_err(|cause| self.blame(id, cause))?;
        Ok(Item::Row {
            id,
            row: row.into_owned().into(),
            length,
            shape,
            stream: self.dataset.stream_of(id),
            is_padding,
        })
    }

    pub fn blame(&self, id: u64, cause: impl Into<mds_transform::Error>) -> Error {
        Error::BadSample { place: self.dataset.describe_sample(id), cause: cause.into() }
    }
}

/// Whether reading the sample again by this name gives the value. A transform may hand on one stored
/// value under the name of another.
pub(super) fn is_as_stored(name: &str, cell: &Cell<'_>) -> bool {
    matches!(cell, Cell::Stored(column, _) if column.name() == name)
}
