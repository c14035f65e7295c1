//! What an order depends on besides upstream's five keys, as `name=value` words.
//!
//! Checkpoints keep these words, so a name's value must never change from release to release.

use std::fmt;

use mds_format::Identity;

use super::batching::Layout;
use super::inventory::digest_of;
use super::{BatchingMethod, Epoch, Mix, REDEFINED, ShuffleAlgo};

/// The number of samples, and a hash of all shards' sizes.
pub(crate) const DATA: &str = "data";
/// The identity of those shards.
pub(crate) const CONTENT: &str = "content";
/// A hash of the subsets.
pub(crate) const SUBSET: &str = "subset";
/// The epoch's size, and a hash of what each stream gives to it.
pub(crate) const WEIGHTS: &str = "weights";
/// A hash of how the cluster cuts batches. Another cluster costs only a warning.
pub(crate) const BATCHES: &str = "batches";

/// Each stream's number of shards, where there are several streams.
pub(crate) const SHARDS: &str = "shards";
/// A hash of the shards' subfolders, in a merged data set.
pub(crate) const PARTS: &str = "parts";
/// There if the weights had been changed since the data set was opened.
pub(crate) const REWEIGHED: &str = "reweighed";
/// There if batching had dropped the rest of the epoch.
pub(crate) const ENDED: &str = "ended";

/// These help to resume, and are not compared.
const HINTS: [&str; 4] = [SHARDS, PARTS, REWEIGHED, ENDED];

/// Upstream keeps a loaded state in 4 KiB.
const LONGEST_HINT: usize = 3000;

#[derive(Debug)]
pub(crate) struct Fingerprint(Vec<(String, String)>);

/// A word that has another value now.
pub(crate) struct Difference<'a> {
    pub name: &'a str,
    pub then: &'a str,
    pub now: &'a str,
}

impl Fingerprint {
    pub fn parse(text: &str) -> Self {
        let words = text.split(' ').filter_map(|word| word.split_once('='));
        Self(words.map(|(name, value)| (name.into(), value.into())).collect())
    }

    pub fn of(mix: &Mix, epoch: &Epoch) -> Self {
        let settings = &epoch.settings;
        let mut words = Self(Vec::new());
        words.add(DATA, data_word(mix));
        identity_of(mix).into_iter().for_each(|identity| words.add(CONTENT, identity));
        let counts = mix.shares.iter().map(|share| share.choose);
        words.add(WEIGHTS, format!("{}/{}", mix.epoch_size(), digest(counts)));
        match settings.shuffle_algo {
            _ if let Some(listed) = &mix.listed => {
                words.add("shuffle", format!("order/{:016x}", listed.digest));
            }
            _ if !settings.shuffle => words.add("shuffle", "off"),
            algo @ (ShuffleAlgo::Py1e | ShuffleAlgo::Py1br) => {
                words.add("shuffle", format!("{algo}/{}", epoch.block));
            }
            algo => words.add("shuffle", algo),
        }
        match settings.is_evaluation() {
            true if settings.batching_method != BatchingMethod::Random => {
                words.add("batching", format!("evaluation/{}", settings.batching_method));
            }
            true => words.add("batching", "evaluation"),
            false => words.add("batching", settings.batching_method),
        }
        if let Some(digest) = mix.inventory.subset_digest() {
            words.add(SUBSET, format!("{digest:016x}"));
        }
        let is_sampled = mix.shares.iter().any(|share| !share.choose.is_multiple_of(share.samples));
        let has_turns = settings.batching_method.takes_turns() && mix.shares.len() > 1;
        if is_sampled || has_turns && settings.shuffle {
            let granularity = settings.sampling_granularity;
            words.add("sampling", format!("{}/{granularity}", settings.sampling_method));
        }
        if settings.batching_method != BatchingMethod::Random
            && let Ok(layout) = Layout::new(mix, epoch, &mut Vec::new())
        {
            let shape = match layout.method {
                BatchingMethod::DevicePerStream => {
                    [layout.nodes, layout.ranks_per_node, layout.batch]
                }
                _ => [layout.global_batch, 0, 0],
            };
            words.add(BATCHES, digest(shape.into_iter().chain(layout.counts)));
            if layout.steps == 0 {
                words.add(ENDED, 1);
            }
        }
        words.add_hints_of_growth(mix);
        words
    }

    fn add_hints_of_growth(&mut self, mix: &Mix) {
        let counts = mix.shares.iter().map(|share| mix.shards_of(share).count().to_string());
        let counts = Vec::from_iter(counts).join(",");
        if mix.shares.len() > 1 && counts.len() <= LONGEST_HINT {
            self.add(SHARDS, counts);
        }
        if let Some(parts) = parts_word(mix) {
            self.add(PARTS, parts);
        }
    }

    pub fn add(&mut self, name: &str, value: impl fmt::Display) {
        self.0.push((name.into(), value.to_string()));
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// The number at the start of [`DATA`] or [`WEIGHTS`].
    pub fn count(&self, name: &str) -> Option<u64> {
        self.get(name)?.split_once('/')?.0.parse().ok()
    }

    /// Takes another's identity, which may know hashes that this one doesn't.
    pub fn renew_content(&mut self, newer: &Self) {
        self.0.retain(|(name, _)| name != CONTENT);
        let content = newer.0.iter().filter(|(name, _)| name == CONTENT).cloned();
        self.0.splice(1.min(self.0.len())..1.min(self.0.len()), content);
    }

    /// Whether it may be of the shards that take part in a mix.
    pub fn may_have_content_of(&self, mix: &Mix) -> bool {
        let both = self.get(CONTENT).zip(identity_of(mix));
        both.is_none_or(|(then, now)| is_same(CONTENT, then, &now.to_string()))
    }

    /// The words that both have, with other values.
    pub fn differences<'a>(&'a self, saved: &'a Self) -> impl Iterator<Item = Difference<'a>> {
        let compared = self.0.iter().filter(|(name, _)| !HINTS.contains(&name.as_str()));
        compared.filter_map(|(name, now)| {
            let then = saved.get(name).filter(|then| !is_same(name, then, now))?;
            Some(Difference { name, then, now })
        })
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.0.iter().map(|(name, value)| format!("{name}={value}"));
        f.write_str(&Vec::from_iter(words).join(" "))
    }
}

fn is_same(name: &str, then: &str, now: &str) -> bool {
    let identities = || then.parse::<Identity>().ok().zip(now.parse().ok());
    then == now || name == CONTENT && identities().is_some_and(|(then, now)| then.matches(now))
}

fn identity_of(mix: &Mix) -> Option<Identity> {
    mix.inventory.identity_of(all_shards(mix))
}

fn all_shards(mix: &Mix) -> impl Iterator<Item = usize> {
    mix.shares.iter().flat_map(|share| mix.shards_of(share))
}

pub(crate) fn data_word(mix: &Mix) -> String {
    let samples: u64 = mix.shares.iter().map(|share| share.samples).sum();
    let counts = mix.shares.iter().map(|share| mix.shards_of(share).count() as u64);
    let sizes = all_shards(mix).map(|shard| {
        let is_redefined = mix.inventory.folders.get(shard) == Some(&REDEFINED);
        u64::from(mix.shard_sizes()[shard]) | u64::from(is_redefined) << 32
    });
    format!("{samples}/{}", digest(counts.chain(sizes)))
}

pub(crate) fn parts_word(mix: &Mix) -> Option<String> {
    let folders = &mix.inventory.folders;
    (!folders.is_empty()).then(|| digest(all_shards(mix).map(|shard| folders[shard])))
}

pub(crate) fn digest(numbers: impl Iterator<Item = u64>) -> String {
    format!("{:016x}", digest_of(numbers))
}
