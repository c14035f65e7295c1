//! Checkpoints: upstream's five keys, and a fingerprint that upstream ignores.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::progress::Run;
use super::settings::check_count;
use super::{BatchingMethod, Job, Start};
use crate::Result;
use crate::error::invalid;

/// A position in a run. As JSON, it is the dictionary that Python's `state_dict` gives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The epoch, or -1 before the first.
    pub epoch: i64,
    /// Samples that all ranks together have consumed in it, with replicas counted once.
    pub sample_in_epoch: u64,
    /// The run's number of canonical nodes.
    pub num_canonical_nodes: Option<u64>,
    /// The run's seed.
    pub shuffle_seed: u64,
    /// The number of nodes that the run started on.
    #[serde(default)]
    pub initial_physical_nodes: Option<u64>,
    /// What else the order depended on, as `name=value` words. Without it, the rest is trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
}

/// The part of a fingerprint that depends on the cluster.
const BATCHES: &str = "batches";

impl Job {
    /// The checkpoint for when all ranks together have consumed `samples` since `start`.
    pub fn checkpoint(&self, start: &Start, samples: u64) -> Checkpoint {
        let epoch = self.epoch(start);
        let parts =
            self.fingerprint(start).into_iter().map(|(name, value)| format!("{name}={value}"));
        let sample_in_epoch = start.sample_in_epoch.saturating_add(samples);
        Checkpoint {
            epoch: start.epoch as i64,
            sample_in_epoch,
            num_canonical_nodes: Some(epoch.canonical_nodes),
            shuffle_seed: epoch.settings.shuffle_seed,
            initial_physical_nodes: Some(epoch.initial_nodes.unwrap_or(self.world.nodes)),
            // A position that was only taken on trust isn't vouched for.
            fingerprint: (samples > 0 || start.fingerprint.is_some())
                .then(|| parts.collect::<Vec<_>>().join(" ")),
        }
    }

    /// The samples that all ranks together have consumed since `start`, once this one has had `own`.
    pub fn consumed_by_all(&self, start: &Start, own: u64) -> u64 {
        if !self.settings.evaluation {
            return own * self.world.size();
        }
        // Only a rank's last batch is short, and after it the others have none left either.
        let whole_batches = own.next_multiple_of(self.settings.batch_size) * self.world.size();
        whole_batches.min(self.mix.epoch_size().saturating_sub(start.sample_in_epoch))
    }

    /// Where a checkpoint resumes. It is refused if it was made with other data or settings.
    pub fn resume_point(&self, checkpoint: &Checkpoint) -> Result<Start> {
        let Checkpoint { epoch, sample_in_epoch, shuffle_seed, .. } = *checkpoint;
        if epoch < 0 && (epoch, sample_in_epoch) != (-1, 0) {
            return Err(invalid!(
                "the checkpoint is at sample {sample_in_epoch} of epoch {epoch}, which no run reaches"
            ));
        }
        let (canonical_nodes, initial_nodes) =
            (checkpoint.num_canonical_nodes, checkpoint.initial_physical_nodes);
        check_count("num_canonical_nodes", canonical_nodes.unwrap_or(1), 24)?;
        check_count("initial_physical_nodes", initial_nodes.unwrap_or(1), 24)?;
        let start = Start {
            epoch: epoch.max(0) as u64,
            sample_in_epoch,
            // Before the first epoch the cluster may not have been known yet, and no order was begun.
            run: Some(match epoch {
                -1 => Run { shuffle_seed, canonical_nodes: None, initial_nodes: None },
                _ => Run { shuffle_seed, canonical_nodes, initial_nodes },
            }),
            fingerprint: checkpoint.fingerprint.clone().filter(|_| sample_in_epoch > 0),
        };
        self.check_fingerprint(&start).map(|_| start)
    }

    /// Refuses other data or settings. Batches that this cluster cuts otherwise give a notice.
    pub(crate) fn check_fingerprint(&self, start: &Start) -> Result<Option<String>> {
        let Some(saved) = &start.fingerprint else { return Ok(None) };
        let (mut changes, mut notice) = (Vec::new(), None);
        for (name, now) in self.fingerprint(start) {
            let mut words = saved.split(' ').filter_map(|word| word.split_once('='));
            let Some((_, then)) =
                words.find(|&(saved_name, then)| saved_name == name && then != now)
            else {
                continue;
            };
            if name == BATCHES {
                notice = Some(format!(
                    "`{}` batching cuts other batches for this cluster and batch size than for the checkpoint's, so the rest of the epoch will repeat some samples and miss others",
                    self.settings.batching_method
                ));
            } else {
                changes.push(format!("{name} was {} and is {now}", then.escape_debug()));
            }
        }
        if !changes.is_empty() {
            return Err(invalid!(
                "the checkpoint can't give the same order here: {}. To resume all the same, remove its `fingerprint`",
                changes.join(", ")
            ));
        }
        Ok(notice)
    }

    /// Checkpoints keep these words, so a name's value must never change from release to release.
    fn fingerprint(&self, start: &Start) -> Vec<(&'static str, String)> {
        let (mix, epoch) = (&self.mix, self.epoch(start));
        let settings = &epoch.settings;
        let streams = || mix.shares.iter();
        let sizes = streams()
            .map(|share| share.shards.len() as u64)
            .chain(mix.shard_sizes.iter().map(|&n| n.into()));
        let shuffle = match settings.shuffle_algo {
            _ if !settings.shuffle => "off".into(),
            algo @ (super::ShuffleAlgo::Py1e | super::ShuffleAlgo::Py1br) => {
                format!("{algo}/{}", epoch.block)
            }
            algo => algo.to_string(),
        };
        let is_sampled = streams().any(|share| !share.choose.is_multiple_of(share.samples));
        let sampling = format!("{}/{}", settings.sampling_method, settings.sampling_granularity);
        let batching = if settings.evaluation {
            "evaluation".into()
        } else {
            settings.batching_method.to_string()
        };
        let mut parts = vec![
            ("data", format!("{}/{}", mix.samples(), digest(sizes))),
            (
                "weights",
                format!("{}/{}", mix.epoch_size(), digest(streams().map(|share| share.choose))),
            ),
            ("shuffle", shuffle),
            ("batching", batching),
        ];
        parts.extend(mix.subset_digest().map(|digest| ("subset", format!("{digest:016x}"))));
        let has_turns = settings.batching_method.takes_turns();
        if is_sampled || has_turns && settings.shuffle && mix.shares.len() > 1 {
            parts.push(("sampling", sampling));
        }
        if settings.batching_method != BatchingMethod::Random
            && let Ok(layout) = self.layout(start)
        {
            let shape = match layout.method {
                BatchingMethod::DevicePerStream => {
                    [layout.nodes, layout.ranks_per_node, layout.batch]
                }
                _ => [layout.global_batch, 0, 0],
            };
            parts.push((BATCHES, digest(shape.into_iter().chain(layout.counts))));
        }
        parts
    }
}

fn digest(numbers: impl Iterator<Item = u64>) -> String {
    let mut hasher = Xxh3Default::new();
    numbers.for_each(|number| hasher.update(&number.to_le_bytes()));
    format!("{:016x}", hasher.digest())
}
