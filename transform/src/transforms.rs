//! Running steps on a row's columns.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::row::{Cell, Row};
use crate::step::{Context, Named, Step};
use crate::{Error, Result};

/// Where a row stands in a run.
#[derive(Debug, Clone, Copy, Default)]
pub struct Origin {
    /// The sample's own seed.
    pub seed: u64,
    /// The number of its stream.
    pub stream: usize,
}

/// A row after its steps.
#[derive(Debug)]
pub struct Applied<'a> {
    /// The results, and the columns that no step read.
    pub row: Row<'a>,
    /// The time that went on decoding and resampling images.
    pub decoding: Duration,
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

    /// Runs the steps.
    pub fn apply<'a>(&self, mut row: Row<'a>, origin: Origin) -> Result<Applied<'a>> {
        let mut results = Named::new();
        let mut decoding = Duration::ZERO;
        for chain in &self.0 {
            results.extend(chain.run(&row, origin, &mut decoding)?);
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
        Ok(Applied { row, decoding })
    }
}

impl Chain {
    fn run<'a>(&self, row: &Row<'a>, origin: Origin, decoding: &mut Duration) -> Result<Named<'a>> {
        let named = |name: &String| Ok((name.clone(), row.require(name)?.clone()));
        let mut values = self.columns.iter().map(named).collect::<Result<_>>()?;
        // By name, so that adding a chain changes no other's draws.
        let mut seed =
            self.columns.iter().fold(origin.seed, |seed, name| mix(seed, name.as_bytes()));
        let reports = Default::default();
        for step in &self.steps {
            seed = mix(seed, b"next step");
            let context = Context { row, seed, stream: origin.stream, reports: &reports };
            if step.defers() {
                values = timed(decoding, || step.apply(values, &context))?;
            } else {
                prepare(&mut values, decoding)?;
                values = step.apply(values, &context)?;
            }
        }
        prepare(&mut values, decoding)?;
        values.extend(reports.into_inner());
        Ok(values)
    }
}

fn prepare(values: &mut Named<'_>, decoding: &mut Duration) -> Result<()> {
    for (_, cell) in values {
        if let Cell::Deferred(array) = cell {
            *array = timed(decoding, || array.prepared())?;
        }
    }
    Ok(())
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = work();
    *total += began.elapsed();
    result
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
    use crate::{INPUT_IDS, LABELS, Renamed};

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
        let with_seed = |seed| transforms.apply(row(), Origin { seed, stream: 0 }).unwrap().row;
        let result = with_seed(1);
        let names = ["kept", "chosen", "chosen_labels", "bad_input_ids", "bad_labels"];
        assert_eq!(Vec::from_iter(result.names()), names);
        let [_, chosen, chosen_seed, bad, bad_seed] =
            names.map(|name| text(result.get(name).unwrap()));
        assert_eq!([chosen, bad], ["pc", "pr"]);
        assert_ne!(chosen_seed, bad_seed);
        assert_ne!(text(with_seed(2).get("bad_labels").unwrap()), bad_seed);
    }

    #[test]
    fn no_value_is_overwritten_and_no_column_is_made_up() {
        for (column, output, expected) in
            [("prompt", "kept", "two values"), ("x", "y", "no column")]
        {
            let mut transforms = Transforms::default();
            let error = transforms
                .add([column], join_as(output))
                .apply(row(), Origin::default())
                .unwrap_err();
            assert!(!error.is_of_one_row() && error.to_string().contains(expected), "{error}");
        }
    }
}
