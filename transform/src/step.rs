//! Steps, and running them on a row's columns.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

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
}

/// Turns some of a row's values into others. The result must follow from the arguments alone, or
/// a resumed run would differ from an unbroken one.
pub trait Step: Send + Sync + RefUnwindSafe {
    /// The values that take the place of these.
    fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>>;

    /// The same for steps that give the same results. A packed run's state keeps a hash of it.
    fn identity(&self) -> String;

    /// A column that it reads from [`Context::row`], and that is used up by that.
    fn also_takes(&self) -> Option<&str> {
        None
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
}

/// Chains of steps, each for some columns. All read the row as it is stored, so several can share
/// a column. Their results then take the place of the columns that were read.
#[derive(Clone, Default)]
pub struct Transforms(Vec<Chain>);

#[derive(Clone)]
struct Chain {
    columns: Vec<String>,
    steps: Vec<Arc<dyn Step>>,
}

impl Transforms {
    /// Adds steps that run in turn. The first gets the values of `columns`.
    pub fn add(
        &mut self,
        columns: impl IntoIterator<Item = impl Into<String>>,
        steps: impl IntoIterator<Item = Arc<dyn Step>>,
    ) -> &mut Self {
        let columns = columns.into_iter().map(Into::into).collect();
        self.0.push(Chain { columns, steps: steps.into_iter().collect() });
        self
    }

    /// Whether rows stay as they are.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The columns that the steps read.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|chain| {
            let others = chain.steps.iter().filter_map(|step| step.also_takes());
            chain.columns.iter().map(String::as_str).chain(others)
        })
    }

    /// See [`Step::identity`].
    pub fn identity(&self) -> String {
        let chains = self.0.iter().map(|chain| {
            let steps = Vec::from_iter(chain.steps.iter().map(|step| step.identity()));
            format!("{}: {}", chain.columns.join(","), steps.join(", "))
        });
        Vec::from_iter(chains).join("; ")
    }

    /// Runs the steps. `seed` is the sample's own.
    pub fn apply<'a>(&self, mut row: Row<'a>, seed: u64) -> Result<Row<'a>> {
        let mut results = Named::new();
        for chain in &self.0 {
            let named = |name: &String| Ok((name.clone(), row.require(name)?.clone()));
            let mut values = chain.columns.iter().map(named).collect::<Result<_>>()?;
            // By name, so that adding a chain changes no other's draws.
            let mut seed = chain.columns.iter().fold(seed, |seed, name| mix(seed, name.as_bytes()));
            for step in &chain.steps {
                seed = mix(seed, b"next step");
                values = step.apply(values, &Context { row: &row, seed })?;
            }
            results.extend(values);
        }
        for name in self.columns() {
            row.remove(name);
        }
        for (name, cell) in results {
            if row.get(&name).is_some() {
                return Err(Error::Invalid(format!(
                    "a sample would have two values named {name:?}: give a step another `output`, or leave the stored one out with `columns`"
                )));
            }
            row.set(name, cell);
        }
        Ok(row)
    }
}

fn mix(seed: u64, bytes: &[u8]) -> u64 {
    xxh3_64_with_seed(bytes, seed)
}

impl fmt::Debug for Transforms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Transforms({})", self.identity())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives its values joined as `input_ids`, and its seed as `labels`.
    struct Join;

    impl Step for Join {
        fn apply<'a>(&self, values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
            let joined = values.iter().map(|(_, cell)| text(cell)).collect();
            let seed = context.seed.to_string();
            Ok(vec![(INPUT_IDS.into(), Cell::Text(joined)), (LABELS.into(), Cell::Text(seed))])
        }

        fn identity(&self) -> String {
            "join".into()
        }
    }

    fn text(cell: &Cell<'_>) -> String {
        cell.value().unwrap().unwrap().as_str().unwrap().into()
    }

    fn join_as(name: &str) -> [Arc<dyn Step>; 1] {
        [Arc::new(Renamed::new(Arc::new(Join), vec![name.into()]))]
    }

    fn row() -> Row<'static> {
        let mut row = Row::default();
        for name in ["prompt", "chosen", "rejected", "kept"] {
            row.set(name, Cell::Text(name[..1].into()));
        }
        row
    }

    #[test]
    fn chains_share_a_column_and_draw_apart() {
        let mut transforms = Transforms::default();
        transforms.add(["prompt", "chosen"], join_as("chosen"));
        transforms.add(["prompt", "rejected"], join_as("bad_input_ids"));
        let result = transforms.apply(row(), 1).unwrap();
        let names = ["kept", "chosen", "chosen_labels", "bad_input_ids", "bad_labels"];
        assert_eq!(Vec::from_iter(result.names()), names);
        let [_, chosen, chosen_seed, bad, bad_seed] =
            names.map(|name| text(result.get(name).unwrap()));
        assert_eq!([chosen, bad], ["pc", "pr"]);
        assert_ne!(chosen_seed, bad_seed);
        assert_ne!(text(transforms.apply(row(), 2).unwrap().get("bad_labels").unwrap()), bad_seed);
    }

    #[test]
    fn no_value_is_overwritten_and_no_column_is_made_up() {
        for (column, output, expected) in
            [("prompt", "kept", "two values"), ("x", "y", "no column")]
        {
            let mut transforms = Transforms::default();
            let error = transforms.add([column], join_as(output)).apply(row(), 0).unwrap_err();
            assert!(!error.is_of_one_row() && error.to_string().contains(expected), "{error}");
        }
    }
}
