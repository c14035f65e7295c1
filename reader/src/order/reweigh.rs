//! Weights that are changed during a run.
//!
//! A program sets them one at a time, and what lies between may make no sense. So the changes are
//! collected, and worked out together when an epoch needs them.

use serde::{Deserialize, Serialize};

use super::mix::Mix;
use super::weights::{Weight, Weighting};
use crate::Result;
use crate::error::invalid;

/// One change to how an epoch is made up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum WeightChange {
    /// The stream with this number gets this weight.
    Stream(usize, Weight),
    /// The samples in an epoch, over all ranks.
    EpochSize(u64),
}

/// How an epoch's weights differ from those that the data set was opened with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reweighing {
    /// What earlier epochs' changes came to.
    settled: Option<Weighting>,
    changes: Vec<WeightChange>,
    /// Whether an epoch has begun with these changes.
    pub is_used: bool,
}

// A weight that isn't a number is refused before any order is made with it.
impl Eq for Reweighing {}

impl Reweighing {
    /// The change to just these weights.
    pub fn to(weighting: Weighting) -> Self {
        Self { settled: Some(weighting), ..Self::default() }
    }

    pub fn add(&mut self, opened: &Mix, change: WeightChange) {
        if std::mem::take(&mut self.is_used)
            && let Ok(mix) = self.apply_to(opened)
        {
            self.settled = Some(mix.weighting);
            self.changes.clear();
        }
        self.changes.retain(|earlier| !is_of_same_setting(*earlier, change));
        self.changes.push(change);
    }

    /// The epoch's size as a program should read it, which changes yet to be used don't move.
    pub fn epoch_size(&self, opened: &Mix) -> Result<u64> {
        match self.given_epoch_size() {
            Some(size) => Ok(size),
            None if self.is_used => Ok(self.apply_to(opened)?.epoch_size()),
            None => Ok(self.before_changes(opened)?.epoch_size()),
        }
    }

    fn given_epoch_size(&self) -> Option<u64> {
        self.changes.iter().find_map(|change| match change {
            WeightChange::EpochSize(size) => Some(*size),
            WeightChange::Stream(..) => None,
        })
    }

    fn before_changes(&self, opened: &Mix) -> Result<Mix> {
        self.settled.clone().map_or_else(|| Ok(opened.clone()), |settled| opened.reweighed(settled))
    }

    pub fn apply_to(&self, opened: &Mix) -> Result<Mix> {
        let before = self.before_changes(opened)?;
        if self.changes.is_empty() {
            return Ok(before);
        }
        let given = self.given_weights(before.shares.len())?;
        let given_size = self.given_epoch_size();
        let size = given_size.unwrap_or(before.epoch_size());
        let was_absolute = before.weighting.weights.iter().copied().any(is_absolute);
        let was_relative = !was_absolute && before.weighting.epoch_size.is_some()
            || matches!(before.weighting.weights[0], Weight::Proportion(_));
        let streams = given.iter().zip(&before.shares).zip(&before.weighting.weights);

        if given.iter().flatten().copied().any(is_absolute) {
            // The other streams go on giving what they gave.
            let weights = streams.map(|((given, share), &earlier)| match *given {
                Some(Weight::Proportion(part)) => Weight::Choose((part * size as f64) as u64),
                Some(weight) => weight,
                None if was_relative => Weight::Choose(share.choose),
                None => earlier,
            });
            let mix =
                opened.reweighed(Weighting { weights: weights.collect(), epoch_size: None })?;
            return match given_size.filter(|&size| size != mix.epoch_size()) {
                None => Ok(mix),
                Some(size) => Err(invalid!(
                    "`epoch_size` was set to {size}, but the streams' `choose` and `repeat` add up to {}",
                    mix.epoch_size()
                )),
            };
        }
        let weights = if was_absolute || given.iter().any(Option::is_some) {
            streams
                .map(|((given, share), _)| given.unwrap_or(Weight::Proportion(share.proportion)))
                .collect()
        } else {
            before.weighting.weights.clone()
        };
        opened.reweighed(Weighting { weights, epoch_size: Some(size) })
    }

    /// Where a stream was given several kinds of weight, the most exact one counts.
    fn given_weights(&self, streams: usize) -> Result<Vec<Option<Weight>>> {
        let mut given: Vec<Option<Weight>> = vec![None; streams];
        for change in &self.changes {
            let WeightChange::Stream(stream, weight) = *change else { continue };
            let slot =
                given.get_mut(stream).ok_or_else(|| invalid!("there is no stream {stream}"))?;
            let weight = if weight == Weight::Natural { Weight::Repeat(1.0) } else { weight };
            if slot.is_none_or(|other| exactness(other) <= exactness(weight)) {
                *slot = Some(weight);
            }
        }
        Ok(given)
    }
}

fn is_absolute(weight: Weight) -> bool {
    matches!(weight, Weight::Repeat(_) | Weight::Choose(_))
}

fn exactness(weight: Weight) -> u8 {
    match weight {
        Weight::Proportion(_) => 0,
        Weight::Natural | Weight::Repeat(_) => 1,
        Weight::Choose(_) => 2,
    }
}

fn is_of_same_setting(first: WeightChange, second: WeightChange) -> bool {
    use WeightChange::{EpochSize, Stream};
    match (first, second) {
        (Stream(stream, weight), Stream(other_stream, other_weight)) => {
            stream == other_stream && exactness(weight) == exactness(other_weight)
        }
        (EpochSize(_), EpochSize(_)) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::WeightChange::{EpochSize, Stream};
    use super::*;
    use crate::order::Weight::{Choose, Natural, Proportion, Repeat};

    /// The counts of streams of 100 and 300 samples, after each epoch's changes.
    fn counts(weights: [Weight; 2], epochs: &[&[WeightChange]]) -> Result<Vec<u64>> {
        let opened = Mix::new(&[(vec![100], weights[0]), (vec![300], weights[1])], None, 0)?;
        let mut reweighing = Reweighing::default();
        for changes in epochs {
            changes.iter().for_each(|&change| reweighing.add(&opened, change));
            reweighing.is_used = true;
        }
        Ok(reweighing.apply_to(&opened)?.shares.iter().map(|share| share.choose).collect())
    }

    #[test]
    fn a_stream_that_is_left_alone_gives_what_it_gave() {
        let halves = [Proportion(0.5); 2];
        assert_eq!(counts(halves, &[&[Stream(0, Choose(7))]]).unwrap(), [7, 200]);
        assert_eq!(counts([Natural; 2], &[&[Stream(1, Repeat(2.0))]]).unwrap(), [100, 600]);
    }

    #[test]
    fn proportions_share_the_epoch_that_there_was() {
        let swap = [Stream(0, Proportion(3.0)), Stream(1, Proportion(1.0))];
        assert_eq!(counts([Choose(10), Choose(30)], &[&swap]).unwrap(), [30, 10]);
        assert_eq!(counts([Choose(10), Choose(30)], &[&[EpochSize(80)]]).unwrap(), [20, 60]);
        assert_eq!(counts([Natural; 2], &[&[EpochSize(40)], &swap]).unwrap(), [30, 10]);
    }

    #[test]
    fn choose_wins_within_an_epoch_and_the_later_epoch_wins() {
        let both = [Stream(0, Choose(33)), Stream(0, Proportion(0.5))];
        assert_eq!(counts([Natural; 2], &[&both]).unwrap(), [33, 300]);
        let even = [Stream(0, Proportion(1.0)), Stream(1, Proportion(1.0))];
        assert_eq!(counts([Natural; 2], &[&[Stream(0, Choose(20))], &even]).unwrap(), [160, 160]);
    }

    #[test]
    fn an_epoch_size_that_contradicts_the_counts_is_refused() {
        let error = counts([Natural; 2], &[&[Stream(0, Choose(1)), EpochSize(5)]]).unwrap_err();
        assert!(error.to_string().contains("set to 5, but"), "{error}");
    }
}
