//! A split never changes sides during a run. A state records its splits, to see to that.

use mds_format::Identity;
use serde::{Deserialize, Serialize};

use super::fingerprint::{DATA, Fingerprint, SUBSET};
use super::selection::Selection;
use super::subset::{Chosen, Split, Subset};
use super::{Inventory, Job};

/// All that a split's sides follow from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SplitRecord {
    /// `None` for a split of the whole data set.
    stream: Option<usize>,
    /// It held out so many of so many samples.
    held_out: u64,
    samples: u64,
    /// As text, since it may be beyond what JSON's readers keep exact.
    seed: String,
    /// That of the shards with those samples.
    data: Option<Identity>,
}

impl Inventory {
    fn splits(&self) -> impl Iterator<Item = (Option<usize>, &Selection, Split)> {
        let own = self.of_streams.iter().enumerate().map(|(stream, it)| (Some(stream), it));
        let all = own.chain([(None, &self.overall)]);
        all.filter_map(|(stream, it)| Some((stream, it.as_ref()?, it.as_ref()?.split?.0)))
    }

    pub fn has_split_of(&self, stream: usize) -> bool {
        self.splits().any(|(own, ..)| own.is_none_or(|own| own == stream))
    }

    pub fn split_records(&self) -> Vec<SplitRecord> {
        let record = |(stream, selection, split): (_, &Selection, Split)| {
            let samples = split.samples.unwrap_or(selection.samples());
            SplitRecord {
                stream,
                held_out: split.count(samples) as u64,
                samples,
                seed: split.seed.to_string(),
                data: self.identity_of(selection.shards_holding(samples)),
            }
        };
        self.splits().map(record).collect()
    }

    /// Whether a selection's samples begin with those that a split was made of.
    fn has_data_of(&self, selection: &Selection, saved: &SplitRecord) -> bool {
        let now = || self.identity_of(selection.shards_holding(saved.samples));
        selection.samples() >= saved.samples
            && saved.data.zip(now()).is_none_or(|(then, now)| then.matches(now))
    }
}

impl Job {
    /// How today's splits would put samples on other sides than a state's did, if they would.
    pub(crate) fn change_of_sides(&self, saved: &[SplitRecord]) -> Option<String> {
        let inventory = self.mix.inventory();
        let records = inventory.split_records();
        let today = Vec::from_iter(inventory.splits().map(|(_, it, _)| it).zip(&records));
        saved.iter().find_map(|then| {
            let of_same_data = today.iter().filter(|(it, _)| inventory.has_data_of(it, then));
            let of_same_data = Vec::from_iter(of_same_data.map(|(_, record)| record));
            let draws = |it: &SplitRecord| (it.samples, it.held_out, it.seed.clone());
            if of_same_data.iter().any(|now| draws(now) == draws(then)) {
                return None;
            }
            let name = |record: &SplitRecord| match record.stream {
                Some(stream) if inventory.streams.len() > 1 => {
                    format!("the `Split` of stream {stream}")
                }
                _ => "the `Split`".into(),
            };
            match of_same_data.first() {
                Some(now) if now.samples != then.samples => {
                    Some(has_grown(&name(now), then.samples, now.samples))
                }
                Some(now) => Some(format!(
                    "{} held out {} samples with the seed {}, and now {} with {}",
                    name(now),
                    then.held_out,
                    then.seed.escape_debug(),
                    now.held_out,
                    now.seed
                )),
                // A mixture may drop one stream and gain another. But without a name, one of the very
                // same size is likely to have the same samples in another order.
                None if self.has_mixture() => {
                    let (_, now) = today.iter().find(|(selection, now)| {
                        selection.samples() == then.samples
                            && now.stream.is_some_and(|stream| !self.has_name_for(stream))
                            && saved.iter().all(|own| !inventory.has_data_of(selection, own))
                    })?;
                    Some(format!(
                        "{} is of other data with as many samples. If that is a new source, give its stream a `name`",
                        name(now)
                    ))
                }
                None => records
                    .iter()
                    .find(|now| now.stream == then.stream)
                    .map(|now| format!("{} is of other data", name(now))),
            }
        })
    }

    /// The same for a state of format 1 or 2, which has only a hash of the one subset that it had.
    pub(crate) fn change_of_sides_since(&self, saved: &Fingerprint) -> Option<String> {
        let inventory = self.mix.inventory();
        let (_, selection, split) = inventory.splits().next()?;
        let digest = u64::from_str_radix(saved.get(SUBSET)?, 16).ok()?;
        let is_train = selection.split?.1;
        let was_made_of = |&&samples: &&u64| {
            let held_out = split.count(samples) as u64;
            let chosen = if is_train { samples.checked_sub(held_out) } else { Some(held_out) };
            let split = Split { samples: None, ..split };
            let side = if is_train { Subset::Train(split) } else { Subset::Validation(split) };
            chosen == saved.count(DATA)
                && Chosen::with_digest(side, samples).is_ok_and(|(_, own)| own == digest)
        };
        (inventory.subset_digest() != Some(digest)).then(|| {
            match selection.first_ids.iter().find(was_made_of) {
                Some(&samples) => has_grown("the `Split`", samples, selection.samples()),
                None => "the `Split` isn't the subset that the state had".into(),
            }
        })
    }
}

fn has_grown(name: &str, then: u64, now: u64) -> String {
    format!(
        "{name} was of {then} samples, and is now of {now}. Give both its sides `samples={then}`, which keeps the later ones for training"
    )
}
