//! A mixture as a user gives it, and the same once it is checked against a data set's streams.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::counter::SavedCounts;
use super::history::CAP_UNIT;
use super::milestone::Milestone;
use super::sampler::POINTS;
use crate::Result;
use crate::error::invalid;
use crate::order::Inventory;
use crate::order::lanes::UNREACHED;

/// A number for each stream, such as its weight.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a number, a list of numbers, or streams' names with a number each")]
#[non_exhaustive]
pub enum ByStream {
    /// The same for all streams.
    All(f64),
    /// One for every stream, in their order. `None` is as if it were left out.
    List(Vec<Option<f64>>),
    /// For some streams, by name or by number.
    Named(BTreeMap<String, f64>),
}

impl From<Vec<f64>> for ByStream {
    fn from(numbers: Vec<f64>) -> Self {
        Self::List(numbers.into_iter().map(Some).collect())
    }
}

impl<const N: usize> From<[f64; N]> for ByStream {
    fn from(numbers: [f64; N]) -> Self {
        Vec::from(numbers).into()
    }
}

impl<const N: usize> From<[(&str, f64); N]> for ByStream {
    fn from(numbers: [(&str, f64); N]) -> Self {
        Self::Named(numbers.map(|(name, number)| (name.into(), number)).into())
    }
}

/// Weights that follow a schedule, over streams that each have a cursor and epochs of their own.
///
/// ```
/// use mds_reader::order::{Milestone, Mixture};
///
/// let mut mixture = Mixture::new([0.8, 0.2]).then(Milestone::Step(50_000), [0.5, 0.5]);
/// mixture.max_epochs = Some([("code", 4.0)].into());
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Mixture {
    /// The weights from each key on, counted from the run's start. If the first isn't 0, a
    /// checkpoint must give the weights before it. Of keys that fall on one position, the last holds.
    pub phases: BTreeMap<Milestone, ByStream>,
    /// Whether the weights move in a line from each phase's to the next's, in the unit of the later key.
    pub ramp: bool,
    /// The epochs after which a stream's weight goes to the others.
    pub max_epochs: Option<ByStream>,
}

impl Mixture {
    /// With these weights from the start. Only their ratios count.
    pub fn new(weights: impl Into<ByStream>) -> Self {
        Self::default().then(0, weights)
    }

    /// Adds a phase. A plain number is a position.
    pub fn then(mut self, key: impl Into<Milestone>, weights: impl Into<ByStream>) -> Self {
        self.phases.insert(key.into(), weights.into());
        self
    }
}

/// What tells a stream from the others, when a run resumes with more or fewer.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct StreamLabel {
    pub name: Option<String>,
    /// A hash of its remote or its folder.
    pub source: u64,
}

impl StreamLabel {
    /// Takes each stream's name and place.
    pub fn of_all(streams: impl Iterator<Item = (Option<String>, String)>) -> Result<Vec<Self>> {
        let mut names = HashSet::new();
        let labels = streams.map(|(name, place)| match name {
            Some(name) if !names.insert(name.clone()) => {
                Err(invalid!("two streams are named {name:?}"))
            }
            name => Ok(Self { name, source: xxh3_64(place.trim_end_matches('/').as_bytes()) }),
        });
        labels.collect()
    }
}

/// Its shares and caps are in the order of the data set's streams.
#[derive(Debug, PartialEq)]
pub(crate) struct Schedule {
    pub(super) labels: Vec<StreamLabel>,
    pub(super) keys: Vec<Key>,
    pub(super) ramp: bool,
    pub(super) caps: Vec<Option<u64>>,
    /// Kept here, since this outlives each epoch's history.
    pub(super) saved_counts: SavedCounts,
}

#[derive(Debug, PartialEq)]
pub(super) struct Key {
    pub milestone: Milestone,
    pub shares: Vec<u64>,
}

impl Schedule {
    pub fn new(mixture: &Mixture, labels: Vec<StreamLabel>, inventory: &Inventory) -> Result<Self> {
        let mut schedule = Self {
            caps: vec![None; labels.len()],
            labels,
            keys: Vec::new(),
            ramp: mixture.ramp,
            saved_counts: SavedCounts::default(),
        };
        for (&key, weights) in &mixture.phases {
            let shares = schedule.shares_of(weights, inventory);
            let shares =
                shares.map_err(|cause| invalid!("the mixture's phase at {key}: {cause}"))?;
            let milestone = match key.count() {
                // The run's start needs no clock.
                0 => Milestone::Position(0),
                1..UNREACHED => key,
                _ => {
                    return Err(invalid!("a mixture's keys must be below 2**53, but one is {key}"));
                }
            };
            schedule.keys.push(Key { milestone, shares });
        }
        if schedule.keys.is_empty() {
            return Err(invalid!("a mixture needs at least one phase"));
        }
        if let Some(given) = &mixture.max_epochs {
            let epochs =
                schedule.listed(given).map_err(|cause| invalid!("`max_epochs`: {cause}"))?;
            let in_units =
                |epochs: f64| ((epochs * CAP_UNIT as f64).round() as u64).min(UNREACHED - 1);
            schedule.caps = epochs.into_iter().map(|epochs| epochs.map(in_units)).collect();
        }
        Ok(schedule)
    }

    /// Each stream's weight as a share of the sampler's points.
    pub(super) fn shares_of(&self, weights: &ByStream, inventory: &Inventory) -> Result<Vec<u64>> {
        let weights =
            Vec::from_iter(self.listed(weights)?.into_iter().map(Option::unwrap_or_default));
        let total: f64 = weights.iter().sum();
        if !(total > 0.0 && total.is_finite()) {
            return Err(invalid!("the weights add up to {total}"));
        }
        let is_empty = |stream: usize| inventory.samples_in(&inventory.streams[stream]) == 0;
        if let Some(stream) =
            (0..weights.len()).find(|&stream| weights[stream] > 0.0 && is_empty(stream))
        {
            return Err(invalid!(
                "{} has a weight, but no sample in the subset",
                self.describe(stream)
            ));
        }
        Ok(weights.iter().map(|weight| (weight / total * POINTS as f64).ceil() as u64).collect())
    }

    fn listed(&self, given: &ByStream) -> Result<Vec<Option<f64>>> {
        let streams = self.labels.len();
        let mut numbers = vec![None; streams];
        match given {
            ByStream::All(number) => numbers.fill(Some(*number)),
            ByStream::List(list) if list.len() == streams => numbers.clone_from(list),
            ByStream::List(list) => {
                return Err(invalid!("there are {} numbers for {streams} streams", list.len()));
            }
            ByStream::Named(named) => {
                let labels = self.labels.iter().enumerate();
                let by_name: HashMap<_, _> = labels
                    .filter_map(|(stream, label)| Some((label.name.as_ref()?, stream)))
                    .collect();
                for (name, &number) in named {
                    let stream = by_name
                        .get(name)
                        .copied()
                        .map_or_else(|| self.stream_numbered(name), Ok)?;
                    if numbers[stream].replace(number).is_some() {
                        return Err(invalid!("{} is given twice", self.describe(stream)));
                    }
                }
            }
        }
        let is_wrong = |number: f64| !(number.is_finite() && number >= 0.0);
        match (0..)
            .zip(&numbers)
            .find_map(|(stream, number)| Some((stream, number.filter(|&number| is_wrong(number))?)))
        {
            None => Ok(numbers),
            Some((stream, number)) => Err(invalid!(
                "{} has {number}, which must be non-negative and finite",
                self.describe(stream)
            )),
        }
    }

    fn stream_numbered(&self, name: &str) -> Result<usize> {
        name.parse().ok().filter(|&number| number < self.labels.len()).ok_or_else(|| {
            let names = Vec::from_iter(self.labels.iter().filter_map(|label| label.name.as_ref()));
            invalid!(
                "there is no stream {name:?} among {}, whose names are {names:?}",
                self.labels.len()
            )
        })
    }

    /// A stream, for messages.
    pub(super) fn describe(&self, stream: usize) -> String {
        match &self.labels[stream].name {
            Some(name) => format!("stream {name:?}"),
            None => format!("stream {stream}"),
        }
    }
}
