//! What a transform is.

use std::cell::RefCell;
use std::sync::Arc;

use crate::row::{Cell, Row};
use crate::{Error, Media, Result, Tokenizer};

/// The name that transforms give to token ids.
pub const INPUT_IDS: &str = "input_ids";
/// The name that transforms give to the ids to train on.
pub const LABELS: &str = "labels";
/// The label of a token that isn't trained on, as torch's cross entropy takes it.
pub const IGNORED: i64 = -100;

/// The name of the labels of some ids: `chosen_labels` beside `chosen` or `chosen_input_ids`.
pub fn labels_of(ids: &str) -> String {
    match ids.strip_suffix(INPUT_IDS) {
        Some(prefix) => format!("{prefix}{LABELS}"),
        None => format!("{ids}_{LABELS}"),
    }
}

/// Values on their way through transforms, each with the name that it would have in the row.
pub type Named<'a> = Vec<(String, Cell<'a>)>;

/// What a transform may go by, besides its values.
pub struct Context<'a, 'shard> {
    /// The sample as it is stored.
    pub row: &'a Row<'shard>,
    /// For any random draw. It follows from the sample's place in the run, and from the transform's.
    pub seed: u64,
    /// The sample's id in its data set.
    pub id: u64,
    /// The [date](Transform::date) with which the run began, if it isn't the transform's own.
    pub date: Option<i64>,
    pub(crate) reports: &'a RefCell<Named<'static>>,
    /// Whether only shapes and reports are wanted of an image transform, and no pixels.
    #[cfg_attr(not(feature = "images"), allow(dead_code))]
    pub(crate) is_outline: bool,
}

impl Context<'_, '_> {
    /// Adds a value to the row, such as a crop's box, which the following transforms don't get.
    pub fn report(&self, name: String, value: Cell<'static>) {
        self.reports.borrow_mut().push((name, value));
    }
}

/// Runs some work while it holds a lock, such as Python's GIL. It may decline to.
pub type Lock = fn(&mut dyn FnMut());

/// Turns some of a row's values into others. The result must follow from the arguments alone, or
/// a resumed run would differ from an unbroken one.
pub trait Transform: Send + Sync {
    /// The values that take the place of these.
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>>;

    /// Whether it may give no row, or several. [`Self::flat_map`] is then called, and never `apply`.
    fn changes_row_count(&self) -> bool {
        false
    }

    /// The values of each row that takes the place of this one.
    fn flat_map<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Vec<Named<'a>>> {
        Ok(vec![self.apply(values, context)?])
    }

    /// The same for transforms that give the same results. A packed run's state keeps a hash of it.
    fn identity(&self) -> String;

    /// A lock that each call takes, and that may be held around many. Threads would otherwise hand it
    /// to and fro for each sample.
    #[doc(hidden)]
    fn lock(&self) -> Option<Lock> {
        None
    }

    /// A column that it reads from [`Context::row`], and that is used up by that.
    fn also_takes(&self) -> Option<&str> {
        None
    }

    /// Whether it only notes its work in [deferred](crate::Deferred) arrays. Any other transform gets
    /// them prepared. Where rows wait for their batch, it runs twice: for shapes, and then for values.
    fn defers(&self) -> bool {
        false
    }

    /// All that decides its rows' number and lengths besides the sample, unless the seed has a say. A
    /// count of those is stored under it, and used for every epoch.
    fn identity_of_lengths(&self) -> Option<String> {
        None
    }

    /// Whether it makes so many columns into a prompt and its answers, which packing keeps together.
    fn makes_conversations(&self, _columns: usize) -> bool {
        false
    }

    /// The columns that it gives beside a conversation's ids and labels, if it takes images.
    fn media(&self) -> Option<&Media> {
        None
    }

    /// The name of the ids that it makes, if it makes any, and their tokenizer.
    fn tokens(&self) -> Option<(&str, &Tokenizer)> {
        None
    }

    /// The local time that it prints, if it prints any, as seconds since 1970 in that time zone. A
    /// state keeps it, and gives it back as [`Context::date`].
    fn date(&self) -> Option<i64> {
        None
    }

    /// What takes its place for one of so many streams, if it only chooses among others.
    #[doc(hidden)]
    fn for_stream(&self, _stream: usize, _streams: usize) -> Result<Option<Arc<dyn Transform>>> {
        Ok(None)
    }
}

/// A transform whose results get other names, so that two columns can both be tokenised.
pub struct Renamed {
    transform: Arc<dyn Transform>,
    names: Vec<String>,
}

impl Renamed {
    /// A name for each result in turn. Labels that get none are [named after the ids](labels_of).
    pub fn new(transform: Arc<dyn Transform>, names: Vec<String>) -> Self {
        Self { transform, names }
    }

    fn rename<'a>(&self, mut results: Named<'a>) -> Result<Named<'a>> {
        if self.transform.media().is_some() {
            let cause =
                "a processor's results have the names that its model takes: leave out `output`";
            return Err(Error::Invalid(cause.into()));
        }
        match (&self.names[..], &mut results[..]) {
            ([name], [(ids, _), (labels, _)]) if labels == LABELS => {
                *labels = labels_of(name);
                ids.clone_from(name);
            }
            // Under any other name, padding and packing wouldn't know them for labels.
            ([ids, name], [_, (labels, _)])
                if labels == LABELS && name != LABELS && *name != labels_of(ids) =>
            {
                let expected = labels_of(ids);
                return Err(Error::Invalid(format!(
                    "the labels of {ids:?} must be named {expected:?}, not {name:?}"
                )));
            }
            (names, results) if names.len() == results.len() => {
                for ((old, _), new) in results.iter_mut().zip(names) {
                    old.clone_from(new);
                }
            }
            (names, results) => {
                let own = Vec::from_iter(results.iter().map(|(name, _)| name));
                return Err(Error::Invalid(format!(
                    "`output` is {names:?}, but the transform gives {own:?}"
                )));
            }
        }
        Ok(results)
    }
}

impl Transform for Renamed {
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        self.rename(self.transform.apply(values, context)?)
    }

    fn changes_row_count(&self) -> bool {
        self.transform.changes_row_count()
    }

    fn flat_map<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Vec<Named<'a>>> {
        self.transform.flat_map(values, context)?.into_iter().map(|row| self.rename(row)).collect()
    }

    fn identity(&self) -> String {
        self.transform.identity()
    }

    fn lock(&self) -> Option<Lock> {
        self.transform.lock()
    }

    fn also_takes(&self) -> Option<&str> {
        self.transform.also_takes()
    }

    fn defers(&self) -> bool {
        self.transform.defers()
    }

    fn identity_of_lengths(&self) -> Option<String> {
        self.transform.identity_of_lengths().map(|own| format!("{own} as {:?}", self.names))
    }

    fn makes_conversations(&self, columns: usize) -> bool {
        self.transform.makes_conversations(columns)
    }

    fn tokens(&self) -> Option<(&str, &Tokenizer)> {
        Some((self.names.first()?, self.transform.tokens()?.1))
    }

    fn date(&self) -> Option<i64> {
        self.transform.date()
    }

    fn for_stream(&self, stream: usize, streams: usize) -> Result<Option<Arc<dyn Transform>>> {
        let chosen = self.transform.for_stream(stream, streams)?;
        Ok(chosen.map(|own| Arc::new(Self::new(own, self.names.clone())) as _))
    }
}
