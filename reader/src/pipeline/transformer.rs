//! A sample becomes rows: `where` is asked, its columns are read, the transforms run, and a failure
//! is named or skipped.

use std::sync::Arc;
use std::time::Instant;

use mds_transform::{BFloat16Array, Cell, Document, Origin, Pack, PackMethod, Row, Transforms};
use smallvec::{SmallVec, smallvec};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::bad_samples::{BadSamples, stand_ins};
use super::fetch::Seeded;
use super::grouping::Size;
use super::lanes::{Content, LaneRow};
use super::options::{BatchOptions, OnError};
use super::overlong::{Fitting, LostTokens};
use super::recipe::Recipe;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::shard::Sample;
use crate::stats::{Counter, Dropped};
use crate::{Error, Result};

pub(crate) struct Transformer {
    pub dataset: Dataset,
    /// Those that are read of any stream. `None` for all.
    pub columns: Option<Vec<String>>,
    /// One for each stream.
    pub recipes: Vec<Recipe>,
    is_plain: bool,
    /// Those that are padded, flattened, cast or sorted by, and so must be numbers even if stored as JSON.
    numeric: Vec<String>,
    /// The columns that give a row its length, each with the length that it is cut to.
    measured: Vec<(String, usize)>,
    must_measure: bool,
    /// A bucket's budget, and the multiple that its lengths are padded to.
    budget: Option<(u64, u64)>,
    /// Whether a [`Grouper`](super::grouping::Grouper) gets the rows, and the column of which it needs shapes.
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

/// A sample's row, or that of the one which stands in for it.
pub(super) struct RowOfBatch<'a> {
    pub id: u64,
    pub row: Row<'a>,
    /// Why it is another's.
    pub loss: Option<Loss>,
}

/// What a lane gets of one sample.
pub(crate) struct Outcome {
    pub rows: SmallVec<[Item; 1]>,
    pub loss: Option<Loss>,
    pub fitting: Fitting,
}

/// Why a sample gave no row of its own.
pub(crate) enum Loss {
    Where,
    Excluded,
    Transform,
    Bad(Error),
}

/// One row, as a lane takes it.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a box would cost an allocation for each row")]
pub(crate) enum Item {
    Document(Arc<Document>),
    Row {
        id: u64,
        row: Row<'static>,
        length: u64,
        /// A hash of the axes in which a bucket's rows must agree. It is never 0.
        shape: u32,
        stream: usize,
        is_padding: bool,
    },
}

impl Item {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Document(document) if document.is_empty())
    }

    /// Its tokens, or the length by which a bucket sorts it.
    pub fn length(&self) -> u64 {
        match self {
            Self::Document(document) => document.len() as u64,
            Self::Row { length, .. } => *length,
        }
    }

    pub fn into_document(self) -> Option<Arc<Document>> {
        if let Self::Document(document) = self { Some(document) } else { None }
    }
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
        self.recipes.iter().all(|own| own.transforms.is_empty() && own.conditions.is_empty())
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

    /// One sample's rows, whatever `on_error` says.
    fn rows<'a>(&self, sample: &'a Sample, seed: u64) -> Result<Rows<'a>> {
        let (id, recipe) = (sample.id(), self.recipe_of(sample.id()));
        let mut stored = Row::default();
        sample.read_row(recipe.columns.as_deref(), &mut stored)?;
        let mut rows = if recipe.transforms.is_empty() {
            smallvec![stored]
        } else {
            self.transformed(&recipe.transforms, stored, Origin { id, seed, date: self.date })?
        };
        for (row, name) in rows.iter_mut().map(|row| (row, &self.numeric)) {
            let parsed = name.iter().try_for_each(|name| row.parse_numbers(name));
            parsed.map_err(|cause| self.blame(id, cause))?;
        }
        Ok(rows)
    }

    fn transformed<'a>(&self, by: &Transforms, stored: Row<'a>, at: Origin) -> Result<Rows<'a>> {
        let meter = self.dataset.meter();
        let applied = meter.time(Counter::Transform, || by.apply(stored, at));
        let applied = applied.map_err(|cause| self.blame(at.id, cause))?;
        if !applied.decoding.is_zero() {
            meter.add_time(Counter::Decode, applied.decoding);
        }
        Ok(applied.rows)
    }

    /// The row of a sample that gives exactly one. The caller [counts](Self::count) its loss.
    pub(super) fn row_or_stand_in<'a>(&self, seeded: &'a Seeded) -> Result<RowOfBatch<'a>> {
        let id = seeded.sample.id();
        let loss = if self.is_excluded(id) {
            Loss::Excluded
        } else {
            match self.rows(&seeded.sample, seeded.seed) {
                Ok(mut rows) => return Ok(RowOfBatch { id, row: rows.swap_remove(0), loss: None }),
                Err(fault) => Loss::Bad(self.skippable(fault)?),
            }
        };
        match (self.stand_in(seeded)?, loss) {
            (Some((id, row)), loss) => Ok(RowOfBatch { id, row, loss: Some(loss) }),
            (None, Loss::Bad(fault)) => Err(invalid!(
                "{fault}. It can't be skipped, since the data is mostly bad: no sample could stand in"
            )),
            (None, _) => Err(self.mostly_excluded(id)),
        }
    }

    fn stand_in<'a>(&self, seeded: &Seeded) -> Result<Option<(u64, Row<'a>)>> {
        self.first_stand_in(seeded, |id, row| Ok(Some((id, row.into_owned()))))
    }

    /// What `accept` makes of the first stand-in of which it makes anything.
    fn first_stand_in<T>(
        &self,
        seeded: &Seeded,
        accept: impl Fn(u64, Row<'_>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        for other in stand_ins(&self.dataset, seeded) {
            let other = other?;
            let kept = self.is_kept(&other);
            let rows = kept
                .and_then(|it| if it { self.rows(&other, seeded.seed) } else { Ok(Rows::new()) });
            let first = rows.map(|rows| rows.into_iter().next());
            match first.and_then(|row| row.map_or(Ok(None), |row| accept(other.id(), row))) {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                // It is counted in its own turn.
                Err(fault) => drop(self.skippable(fault)?),
            }
        }
        Ok(None)
    }

    /// A row in the place of one that was made before its sample was excluded.
    pub fn row_in_place_of(&self, id: u64, seed: u64) -> Result<Item> {
        let seeded = Seeded { sample: self.dataset.get(id)?, seed, is_padding: false };
        let (other, row) = self.stand_in(&seeded)?.ok_or_else(|| self.mostly_excluded(id))?;
        self.item(other, row, true, &mut Fitting::default())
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

    /// A prepared row in the place of one that has turned out to be damaged. If it `must_fit`, it has
    /// the same shape, and keeps its batch within any budget.
    pub fn row_like(&self, bad: &LaneRow, seed: u64, must_fit: bool) -> Result<Option<Item>> {
        let Content::Sample { id, .. } = bad.content else { return Ok(None) };
        let seeded = Seeded { sample: self.dataset.get(id)?, seed, is_padding: false };
        self.first_stand_in(&seeded, |other, row| {
            let mut item = self.item(other, row, true, &mut Fitting::default())?;
            let Item::Row { row, length, shape, .. } = &mut item else { return Ok(None) };
            if must_fit && (*shape != bad.shape || self.budget.is_some() && *length > bad.size) {
                return Ok(None);
            }
            self.prepare(other, row).map(|()| Some(item))
        })
    }

    pub fn mostly_bad(&self, id: u64) -> Error {
        let sample = self.dataset.describe_sample(id);
        invalid!("no sample could stand in for {sample}, which is damaged: the data is mostly bad")
    }

    fn mostly_excluded(&self, id: u64) -> Error {
        let sample = self.dataset.describe_sample(id);
        invalid!("no sample could stand in for {sample}, since most of its stream is excluded")
    }

    /// What a lane gets of a sample. The lane [counts](Self::count) its loss, once it comes to it.
    pub fn outcome(&self, seeded: &Seeded) -> Result<Outcome> {
        let id = seeded.sample.id();
        let mut fitting = Fitting::default();
        if self.is_one_to_one {
            let RowOfBatch { id, row, loss } = self.row_or_stand_in(seeded)?;
            let item = self.item(id, row, seeded.is_padding || loss.is_some(), &mut fitting)?;
            return Ok(Outcome { rows: smallvec![item], loss, fitting });
        }
        if self.is_excluded(id) {
            return Ok(self.lost(id, self.places_of_excluded(seeded), Loss::Excluded));
        }
        let made = self.holds(&seeded.sample).and_then(|is_kept| {
            if !is_kept {
                return Ok(self.lost(id, 0, Loss::Where));
            }
            let rows = self.rows(&seeded.sample, seeded.seed)?;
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
                self.rows(&seeded.sample, seeded.seed).map_or(1, |rows| rows.len())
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
            row: row.into_owned(),
            length,
            shape,
            stream: self.dataset.stream_of(id),
            is_padding,
        })
    }

    /// What a bucket goes by.
    fn size_of(&self, row: &Row<'_>) -> mds_transform::Result<Size> {
        let mut size = (1, self.length_of(row)? as u64);
        let axes = match self.shaped.as_ref().and_then(|name| row.get(name)) {
            Some(Cell::Deferred(array)) => Some(array.shape()),
            Some(cell) => cell.numbers()?.map(|numbers| numbers.shape),
            None => None,
        };
        if let Some(axes) = axes {
            let hash = |seed, &axis: &usize| xxh3_64_with_seed(&(axis as u64).to_le_bytes(), seed);
            size =
                ((axes.iter().fold(0, hash) as u32).max(1), axes.iter().product::<usize>() as u64);
        }
        match self.budget.map(|(budget, multiple)| (budget, size.1.next_multiple_of(multiple))) {
            Some((budget, needed)) if needed > budget => {
                Err(mds_transform::Error::BadRow(format!(
                    "it alone needs {needed}, and the bucket's `budget` is {budget}: raise that, cut the sample with `Pad(max_length=...)` or a transform, or leave it out with `where`"
                )))
            }
            _ => Ok(size),
        }
    }

    /// That of its longest measured column. What can't be padded is refused when it is collated.
    fn length_of(&self, row: &Row<'_>) -> mds_transform::Result<usize> {
        let mut longest = 0;
        for (name, most) in &self.measured {
            match row.get(name).and_then(Cell::length) {
                Some(length) => longest = longest.max(length.min(*most)),
                None if self.must_measure => {
                    let kind = row.require(name)?.kind();
                    return Err(mds_transform::Error::Invalid(format!(
                        "`bucket` goes by the length of {name:?}, which holds {kind} and has none"
                    )));
                }
                None => {}
            }
        }
        Ok(longest)
    }

    /// Gives a fault back if its sample may be skipped. Any other is an error.
    pub fn skippable(&self, fault: Error) -> Result<Error> {
        let is_skipped = match &fault {
            Error::BadSample { cause: mds_transform::Error::NothingToLearn(_), .. } => {
                self.skips_bad()
            }
            Error::BadSample { cause, .. } => {
                self.on_error == OnError::Skip && cause.is_of_one_row()
            }
            _ => false,
        };
        if is_skipped { Ok(fault) } else { Err(fault) }
    }

    /// Counts what has become of a sample. See [`Self::judge`].
    pub fn count(&self, id: u64, loss: Option<Loss>) -> Result<()> {
        self.judge(loss)?.into_iter().for_each(|cause| self.count_dropped(id, cause));
        Ok(())
    }

    /// The same for a sample that has been counted as good.
    pub fn count_late(&self, id: u64, loss: Loss) -> Result<()> {
        self.bad_samples.iter().for_each(BadSamples::take_back_good);
        self.count(id, Some(loss))
    }

    /// Counts a document that was longer than a row. Losing too much with those is an error.
    pub fn count_fitting(&self, id: u64, fitting: Fitting) -> Result<()> {
        let Some(pack) = &self.recipe_of(id).pack else { return Ok(()) };
        self.lost_tokens.add(fitting);
        if !fitting.is_overlong {
            return Ok(());
        }
        self.count_dropped(id, Dropped::Overlong);
        self.lost_tokens.check(pack, self.samples)
    }

    pub fn count_dropped(&self, id: u64, cause: Dropped) {
        self.dataset.meter().count_dropped(self.dataset.stream_of(id), cause);
    }

    /// Why a sample gave no row, if it gave none. A bad one is logged, and too many are an error.
    pub fn judge(&self, loss: Option<Loss>) -> Result<Option<Dropped>> {
        Ok(match (&loss, &self.bad_samples) {
            (Some(Loss::Bad(fault)), Some(bad_samples)) => {
                bad_samples.count_bad(fault)?;
                log::warn!("skipped {fault}");
                Some(Dropped::Bad)
            }
            (Some(Loss::Where), _) => Some(Dropped::Where),
            (Some(Loss::Excluded), _) => Some(Dropped::Excluded),
            (_, bad_samples) => {
                bad_samples.iter().for_each(BadSamples::count_good);
                loss.map(|_| Dropped::Transform)
            }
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
