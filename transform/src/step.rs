//! What a step is.

use std::cell::RefCell;
use std::sync::Arc;

use crate::row::{Cell, Row};
use crate::{Error, Result};

/// The name that steps give to token ids.
pub const INPUT_IDS: &str = "input_ids";
/// The name that steps give to the ids to train on.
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

/// Values on their way through steps, each with the name that it would have in the row.
pub type Named<'a> = Vec<(String, Cell<'a>)>;

/// What a step may go by, besides its values.
pub struct Context<'a, 'shard> {
    /// The sample as it is stored.
    pub row: &'a Row<'shard>,
    /// For any random draw. It follows from the sample's place in the run, and from the step's.
    pub seed: u64,
    /// The number of the sample's stream.
    pub stream: usize,
    pub(crate) reports: &'a RefCell<Named<'static>>,
}

impl Context<'_, '_> {
    /// Adds a value to the row, such as a crop's box, which the following steps don't get.
    pub fn report(&self, name: String, value: Cell<'static>) {
        self.reports.borrow_mut().push((name, value));
    }
}

/// Turns some of a row's values into others. The result must follow from the arguments alone, or
/// a resumed run would differ from an unbroken one.
pub trait Step: Send + Sync {
    /// The values that take the place of these.
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>>;

    /// The same for steps that give the same results. A packed run's state keeps a hash of it.
    fn identity(&self) -> String;

    /// A column that it reads from [`Context::row`], and that is used up by that.
    fn also_takes(&self) -> Option<&str> {
        None
    }

    /// Whether it only notes its work in [deferred](crate::Deferred) arrays. Any other step gets
    /// them prepared.
    fn defers(&self) -> bool {
        false
    }
}

/// A step whose results get other names, so that two columns can both be tokenised.
pub struct Renamed {
    step: Arc<dyn Step>,
    names: Vec<String>,
}

impl Renamed {
    /// A name for each result in turn. Labels that get none are [named after the ids](labels_of).
    pub fn new(step: Arc<dyn Step>, names: Vec<String>) -> Self {
        Self { step, names }
    }
}

impl Step for Renamed {
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        let mut results = self.step.apply(values, context)?;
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
                    "`output` is {names:?}, but the step gives {own:?}"
                )));
            }
        }
        Ok(results)
    }

    fn identity(&self) -> String {
        self.step.identity()
    }

    fn also_takes(&self) -> Option<&str> {
        self.step.also_takes()
    }

    fn defers(&self) -> bool {
        self.step.defers()
    }
}
