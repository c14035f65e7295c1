use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use mds_format::{DType, Scalar};
use mds_transform::{ArrayType, Media, Pack, Transforms, labels_of};

use super::lanes::GROUPS;
use crate::error::invalid;
use crate::setters::setters;
use crate::state::{Origin, Start};
use crate::stream_options::StreamOptions;
use crate::{Dataset, Error, Result};

/// What to gather into each batch, and how. Its size is the order's `batch_size`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BatchOptions {
    /// The columns to read. Unless set, the data set's.
    pub columns: Option<Vec<String>>,
    /// How to join the arrays of each column in which they vary in length.
    pub ragged: BTreeMap<String, Ragged>,
    /// The types that arrays get.
    pub casts: Casts,
    /// Encodings whose values stay a list even if they are numbers, such as `int` or `ndarray`.
    pub listed_encodings: Vec<String>,
    /// Whether to leave out a last batch that is short.
    pub drop_last: bool,
    /// How many batches are gathered ahead: 8 unless set.
    pub prefetch: usize,
    /// How many threads work. Unless set, 2; or to transform or pack, the rank's share of the cores.
    pub threads: Option<usize>,
    /// For a GPU, how many pinned buffers take turns: 2 unless set.
    pub pinned_buffers: usize,
    /// Transforms that run on each sample, before padding, packing and casting.
    pub transforms: Transforms,
    /// What becomes of a sample on which a transform fails.
    pub on_error: OnError,
    /// Makes each batch `batch_size` rows of tokens.
    pub pack: Option<Pack>,
    /// Puts rows of like size into a batch.
    pub bucket: Option<Bucket>,
    /// Python's `where`: only the samples are read for which this holds. It has the language of
    /// `mds convert --where`, and needs the feature `in-place`.
    pub filter: Option<String>,
    /// The batches in all since the run's start, through any epochs. Unless set, one epoch's.
    pub steps: Option<u64>,
    /// Whether lengths are counted first, so that packed or filtered epochs are exact. Unless set, they
    /// are where ranks need whole epochs, and where the data is small.
    pub count: Option<bool>,
    /// Spreads each counted epoch over this many steps, for a trainer that takes all to be equal.
    pub epoch_steps: Option<u64>,
    /// Whether rows are joined into columns, as they are unless this is turned off. Otherwise the
    /// caller joins [`Batch::take_rows`](crate::Batch::take_rows).
    pub collate: bool,
    /// The longest wait for a batch, after which the batches end with [`Error::Timeout`].
    pub timeout: Option<Duration>,
    /// Each stream's own transforms, from a caller whose functions run only as long as the batches.
    #[doc(hidden)]
    pub stream_transforms: Vec<Transforms>,
    /// Each stream's own options, and whether they drop samples. See [`Self::with_streams_of`].
    pub(crate) streams: Arc<[StreamOptions]>,
    pub(crate) streams_drop: bool,
    /// That of any stream's transforms.
    pub(crate) media: Option<Arc<Media>>,
    /// Whether each batch has one shape of the bucket's column. That too is settled there.
    pub(crate) is_by_shape: bool,
}

/// Which rows go into a batch together. Packed rows are sorted by the cost of attention in them.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Bucket {
    /// Rows are sorted among those of this many global batches.
    pub window: usize,
    /// The column whose length counts. Unless set, a sample's longest padded one. If it holds arrays
    /// that are neither padded nor flattened, each batch has one shape of them.
    pub by: Option<String>,
    /// A batch has as many samples as fit this length in all, padding included, and not `batch_size`.
    /// Of arrays that aren't padded or flattened, all values count.
    pub budget: Option<u64>,
}

impl From<usize> for Bucket {
    fn from(window: usize) -> Self {
        Self { window, by: None, budget: None }
    }
}

/// The type that an array gets, by its name. See [`DType::cast`].
#[derive(Debug, Clone, Default)]
pub struct Casts(pub(super) BTreeMap<String, ArrayType>);

impl Casts {
    /// Takes a [`DType`], or an [`ArrayType`] such as `BFloat16`.
    pub fn insert(&mut self, name: String, to: impl Into<ArrayType>) {
        self.0.insert(name, to.into());
    }
}

/// What becomes of a sample on which a transform fails.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// The batches end with an error that names it.
    #[default]
    Raise,
    /// It is counted and logged. Where each sample gives one row, a seeded draw among its shard's good
    /// samples stands in for it. Otherwise, and in an evaluation that marks no padding, it is left out.
    Skip,
}

impl FromStr for OnError {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "raise" => Ok(Self::Raise),
            "skip" => Ok(Self::Skip),
            _ => Err(invalid!("`on_error` must be raise or skip, but is {name:?}")),
        }
    }
}

/// How to join arrays whose first axes differ in length.
#[derive(Debug, Clone)]
pub enum Ragged {
    /// Each is padded to one length.
    Pad(Padding),
    /// They follow each other. The array of this name has their starts, and then the last's end.
    Flat {
        /// The name of that array, which is `int64` unless cast.
        offsets: String,
    },
}

/// Pads arrays to the longest in the batch.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Padding {
    /// What to pad with: 0 unless set.
    pub value: Scalar,
    /// Longer arrays are cut to this.
    pub max_length: Option<usize>,
    /// The length is rounded up to a multiple of this.
    pub multiple_of: usize,
    /// The name of an array with 1 for values and 0 for padding: `attention_mask` unless set. It is
    /// `int64` unless cast.
    pub mask: Option<String>,
    /// Whether the padding comes first, as prompts for generation need. Arrays are then cut there too.
    pub is_left: bool,
}

impl Default for Padding {
    fn default() -> Self {
        Self {
            value: Scalar::I64(0),
            max_length: None,
            multiple_of: 1,
            mask: Some("attention_mask".into()),
            is_left: false,
        }
    }
}

setters! {
    BatchOptions {
        ragged: BTreeMap<String, Ragged>,
        casts: Casts,
        listed_encodings: Vec<String>,
        drop_last: bool,
        prefetch: usize,
        pinned_buffers: usize,
        transforms: Transforms,
        on_error: OnError,
        collate: bool,
    }
    optional {
        columns: Vec<String>,
        pack: Pack,
        bucket: Bucket,
        filter: String,
        steps: u64,
        count: bool,
        epoch_steps: u64,
        threads: usize,
        timeout: Duration,
    }
}

impl Default for BatchOptions {
    fn default() -> Self {
        Self {
            columns: None,
            ragged: BTreeMap::new(),
            casts: Casts::default(),
            listed_encodings: Vec::new(),
            drop_last: false,
            prefetch: 8,
            threads: None,
            pinned_buffers: 2,
            transforms: Transforms::default(),
            on_error: OnError::Raise,
            pack: None,
            bucket: None,
            filter: None,
            steps: None,
            count: None,
            epoch_steps: None,
            collate: true,
            timeout: None,
            stream_transforms: Vec::new(),
            streams: Arc::default(),
            streams_drop: false,
            media: None,
            is_by_shape: false,
        }
    }
}

impl BatchOptions {
    /// The same with the streams' own options, in the run of `start`.
    ///
    /// A run that began with a row for each sample can't begin to drop any. So when it gets an
    /// `exclude`, other samples stand in for those.
    pub(crate) fn with_streams_of(&self, dataset: &Dataset, start: &Start) -> Self {
        let mut streams = dataset.stream_options().to_vec();
        for (own, given) in streams.iter_mut().zip(&self.stream_transforms) {
            own.transforms.clone_from(given);
        }
        let was_one_to_one = match &start.lanes {
            Some(lanes) => lanes.is_one_to_one,
            None => {
                let before = start.before_skip();
                start.origin_before_skip() == Origin::Resumed
                    && (before.epoch, before.sample_in_epoch) != (0, 0)
            }
        };
        let excludes = streams.iter().any(|own| own.exclude.is_some());
        let streams_drop = start.history.streams_drop.unwrap_or(excludes && !was_one_to_one)
            || streams.iter().any(|own| own.filter.is_some() || own.transforms.changes_row_count());
        // A run that sorts goes on so, also for a command that isn't told what it pads.
        let was_sorted = start.lanes.as_ref().is_some_and(|it| !it.making.starts_with(GROUPS));
        let is_by_shape = !was_sorted && self.has_unpadded_bucket(dataset, &streams);
        Self { streams: streams.into(), streams_drop, is_by_shape, ..self.clone() }
    }

    /// Whether the bucket's column holds arrays that nothing pads. A caller who collates pads all but images.
    fn has_unpadded_bucket(&self, dataset: &Dataset, streams: &[StreamOptions]) -> bool {
        let Some(by) = self.bucket.as_ref().and_then(|own| own.by.as_ref()) else { return false };
        let mut all = streams.iter().map(|own| &own.transforms).chain([&self.transforms]);
        if !self.collate {
            return all.any(|own| own.makes_media_of(by));
        }
        let is_ragged = self.ragged.keys().any(|name| name == by || labels_of(name) == *by);
        let is_made = all.any(|own| own.has_source() || own.columns().any(|name| name == by));
        !is_ragged && (is_made || !dataset.has_text_column(by))
    }

    pub(super) fn budget(&self) -> Option<u64> {
        self.bucket.as_ref()?.budget
    }

    /// Whether a [`Grouper`](super::grouping::Grouper) chooses each batch's rows.
    pub(super) fn groups(&self) -> bool {
        self.is_by_shape || self.budget().is_some()
    }

    /// Whether it does so by their number, and not by a budget.
    pub(super) fn groups_by_number(&self) -> bool {
        self.is_by_shape && self.budget().is_none()
    }

    /// The rows of a lane that are sorted at a time.
    pub(super) fn sorting_window(&self) -> u64 {
        self.bucket.as_ref().filter(|_| !self.groups()).map_or(1, |bucket| bucket.window as u64)
    }

    /// What padding rounds the bucket's lengths up to.
    pub(super) fn bucket_multiple(&self) -> u64 {
        let by = self.bucket.as_ref().and_then(|own| own.by.as_ref());
        let measured = self.padded().filter(|(name, _)| by.is_none_or(|by| by == *name));
        measured.map(|(_, padding)| padding.multiple_of as u64).max().unwrap_or(1)
    }

    /// Whether rows come from lanes.
    pub(crate) fn has_lanes(&self) -> bool {
        self.bucket.is_some() || !self.is_one_to_one()
    }

    /// Whether images are decoded only for the batch that has them. A lane that just passes rows on
    /// holds few, so it decodes at once if that lets it skip a damaged one without a stand-in.
    pub(super) fn postpones(&self) -> bool {
        self.bucket.is_some()
            || self.pack.is_some()
            || self.has_lanes() && self.on_error == OnError::Raise
    }

    /// Whether only a batch's own position tells how far a job has come, and no count of samples.
    pub(super) fn needs_positions(&self, leaves_some_out: bool) -> bool {
        self.has_lanes() || self.steps.is_some() || leaves_some_out
    }

    /// Whether each sample gives exactly one row.
    pub(crate) fn is_one_to_one(&self) -> bool {
        self.pack.is_none()
            && self.filter.is_none()
            && !self.transforms.changes_row_count()
            && !self.streams_drop
            && !self.groups()
    }

    /// The type that the array of this name is cast to, if any.
    pub(super) fn cast_of(&self, name: &str) -> Option<ArrayType> {
        self.casts.0.get(name).copied()
    }

    /// The type of the array of this name, whose values have the type `own`.
    pub(super) fn type_of(&self, name: &str, own: DType) -> ArrayType {
        self.cast_of(name).unwrap_or(ArrayType::Stored(own))
    }

    /// The columns that are padded.
    pub(super) fn padded(&self) -> impl Iterator<Item = (&String, &Padding)> {
        self.ragged.iter().filter_map(|(name, ragged)| match ragged {
            Ragged::Pad(padding) => Some((name, padding)),
            Ragged::Flat { .. } => None,
        })
    }

    fn check_count(&self) -> Result<()> {
        let asks = self.count == Some(true) || self.epoch_steps.is_some();
        if asks && self.is_one_to_one() {
            return Err(invalid!(
                "`count` and `epoch_steps` are for `pack`, `where`, generators, and buckets of one shape or with a budget. Without those, each sample is one row"
            ));
        }
        if self.epoch_steps.is_some() && (self.steps.is_some() || self.count == Some(false)) {
            return Err(invalid!(
                "`epoch_steps` is for counted epochs, so it can't go with `steps` or `count=False`"
            ));
        }
        self.epoch_steps.map_or(Ok(()), |steps| crate::order::check_count("epoch_steps", steps, 28))
    }

    fn check_lanes(&self) -> Result<()> {
        self.check_count()?;
        if let Some(pack) = &self.pack {
            pack.check().map_err(|cause| invalid!("`pack`: {cause}"))?;
            if self.budget().is_some() {
                return Err(invalid!(
                    "a packed batch has `batch_size` rows of one length, so a bucket's `budget` doesn't apply"
                ));
            }
            if !self.ragged.is_empty() || self.bucket.as_ref().is_some_and(|it| it.by.is_some()) {
                return Err(invalid!(
                    "packed rows have one length, so `pad`, `flat` and a bucket's `by` don't apply"
                ));
            }
        }
        match &self.bucket {
            Some(Bucket { by: None, .. })
                if self.pack.is_none() && self.padded().next().is_none() =>
            {
                Err(invalid!(
                    "`bucket` goes by lengths, so it needs `pad`, `pack`, or a column as in `Bucket(100, by=\"tokens\")`"
                ))
            }
            Some(Bucket { budget: Some(budget), .. }) if !(1..1 << 32).contains(budget) => {
                Err(invalid!("a bucket's `budget` must be from 1 to 2**32 - 1, but is {budget}"))
            }
            Some(Bucket { window, .. }) if !(1..=1 << 16).contains(window) => {
                Err(invalid!("`bucket` must be from 1 to 65536 batches, but is {window}"))
            }
            _ => Ok(()),
        }
    }

    /// Refuses what only collating would act on.
    fn check_uncollated(&self) -> Result<()> {
        if self.pack.is_some() {
            return Err(invalid!(
                "`pack` joins documents and makes a batch's arrays itself, so it takes no `collate_fn`: do that work in `transforms`, or on the finished batch"
            ));
        }
        if !self.casts.0.is_empty() || !self.ragged.is_empty() {
            return Err(invalid!(
                "a `collate_fn` makes a batch's arrays itself, so `pad`, `flat` and `dtypes` don't apply. To sort by a column's length, pass `bucket=Bucket(window, by=column)`"
            ));
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.transforms.has_source() && self.columns.is_some() {
            return Err(invalid!(
                "a source makes the rows, so `columns` has nothing to choose from"
            ));
        }
        if !self.collate {
            self.check_uncollated()?;
        }
        self.check_lanes()?;
        let counts = [
            ("prefetch", self.prefetch, 1),
            ("threads", self.threads.unwrap_or(1), 1),
            ("pinned_buffers", self.pinned_buffers, 2),
        ];
        for (name, count, least) in counts {
            if !(least..=1024).contains(&count) {
                return Err(invalid!("`{name}` must be from {least} to 1024, but is {count}"));
            }
        }
        for (column, ragged) in &self.ragged {
            if let Ragged::Pad(Padding { max_length, multiple_of, .. }) = *ragged
                && (!(1..=1 << 24).contains(&multiple_of)
                    || max_length.is_some_and(|max| max == 0 || max % multiple_of != 0))
            {
                return Err(invalid!(
                    "padding {column:?}: `multiple_of` must be from 1 to 2^24, and `max_length` a positive multiple of it"
                ));
            }
        }
        Ok(())
    }
}

impl Dataset {
    /// Whether the streams' own `where` or `exclude` drop samples, in the run of `start`.
    #[doc(hidden)]
    pub fn drops_samples(&self, start: &Start) -> bool {
        BatchOptions::default().with_streams_of(self, start).streams_drop
    }

    /// Whether these options give batches of one shape or within a budget, in the run of `start`.
    #[doc(hidden)]
    pub fn groups_samples(&self, start: &Start, options: &BatchOptions) -> bool {
        options.with_streams_of(self, start).groups()
    }
}
