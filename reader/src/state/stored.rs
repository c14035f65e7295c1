//! A checkpoint's keys: upstream's five, `step`, and one versioned string with all else.

use serde::{Deserialize, Serialize};

use super::checkpoint::Details;
use super::migration::Released;
use super::{Checkpoint, History};
use crate::error::invalid;
use crate::order::UNREACHED;
use crate::{Error, Result};

const VERSION: &str = "3";

/// Upstream keeps a loaded state in 4 KiB, as JSON with a space after each comma and colon.
const UPSTREAMS_LIMIT: usize = 4096 - 32;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stored {
    epoch: i64,
    sample_in_epoch: u64,
    num_canonical_nodes: Option<u64>,
    shuffle_seed: u64,
    #[serde(default)]
    initial_physical_nodes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fingerprint: Option<String>,
    /// Among fixed keys, it is there even where it isn't known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    step: Option<Option<u64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    mds_state: Option<String>,
    #[serde(flatten, skip_serializing)]
    released: Released,
}

/// What follows the version in the string.
#[derive(Serialize, Deserialize)]
struct Text {
    details: Details,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fixed: Option<Fixed>,
}

/// What only a state with fixed keys has in its string.
#[derive(Serialize, Deserialize)]
struct Fixed {
    fingerprint: Option<String>,
    /// The keys as they were saved, which tell whether the string was loaded along with them.
    epoch: i64,
    sample_in_epoch: u64,
    step: Option<u64>,
}

impl From<Checkpoint> for Stored {
    fn from(own: Checkpoint) -> Self {
        let mut stored = Self {
            epoch: own.epoch,
            sample_in_epoch: own.sample_in_epoch,
            num_canonical_nodes: own.num_canonical_nodes,
            shuffle_seed: own.shuffle_seed,
            initial_physical_nodes: own.initial_physical_nodes,
            fingerprint: None,
            step: own.step.map(Some),
            mds_state: None,
            released: Released::default(),
        };
        let Checkpoint { epoch, sample_in_epoch, step, .. } = own;
        if own.has_fixed_keys {
            let fixed = Some(Fixed { fingerprint: own.fingerprint, epoch, sample_in_epoch, step });
            stored.step = Some(step);
            stored.mds_state = Some(encode(&Text { details: own.details, fixed }));
        } else if !own.is_at_the_beginning() && own.details != Details::default() {
            stored.fingerprint = own.fingerprint;
            stored.add_what_fits(own.details);
        } else {
            stored.fingerprint = own.fingerprint;
        }
        stored
    }
}

impl Stored {
    /// Upstream must be able to load a plain run's state, so the oldest of its history may go.
    fn add_what_fits(&mut self, details: Details) {
        let mut text = Text { details, fixed: None };
        loop {
            self.mds_state = Some(encode(&text));
            let length = serde_json::to_string(self).map_or(0, |json| json.len());
            if length <= UPSTREAMS_LIMIT || !forget_oldest(&mut text.details.history) {
                return;
            }
        }
    }
}

/// Tells whether anything was left to forget.
fn forget_oldest(history: &mut History) -> bool {
    if history.periods.len() > 1 {
        history.periods.remove(0);
        let first_epoch = history.periods[0].epoch;
        let begun = history.versions.partition_point(|version| version.first_epoch <= first_epoch);
        history.versions.drain(..begun.saturating_sub(1));
        return true;
    }
    // The latest period lies within one version, which the key `fingerprint` describes too.
    history.versions.len() == 1 && history.versions.pop().is_some()
}

fn encode(text: &Text) -> String {
    format!("{VERSION}:{}", serde_json::to_string(text).expect("all its maps have text for keys"))
}

fn decode(string: &str) -> Result<Text> {
    let damaged = |cause: &dyn std::fmt::Display| invalid!("its `mds_state` is damaged: {cause}");
    match string.split_once(':') {
        Some((VERSION, json)) => serde_json::from_str(json).map_err(|cause| damaged(&cause)),
        Some((version, _)) if version.parse::<u64>().is_ok() => {
            Err(invalid!("it is of version {version}, so it needs a later release"))
        }
        _ => Err(damaged(&"it has no version")),
    }
}

impl TryFrom<Stored> for Checkpoint {
    type Error = Error;

    fn try_from(stored: Stored) -> Result<Self> {
        let mut own = Self {
            epoch: stored.epoch,
            sample_in_epoch: stored.sample_in_epoch,
            num_canonical_nodes: stored.num_canonical_nodes,
            shuffle_seed: stored.shuffle_seed,
            initial_physical_nodes: stored.initial_physical_nodes,
            fingerprint: stored.fingerprint,
            step: stored.step.flatten(),
            details: Details::default(),
            has_fixed_keys: false,
        };
        match stored.mds_state {
            None => stored.released.migrate_into(&mut own)?,
            Some(string) => {
                let Text { details, fixed } = decode(&string)?;
                own.details = details;
                if let Some(fixed) = fixed {
                    fixed.check(&own)?;
                    own.fingerprint = fixed.fingerprint;
                    own.has_fixed_keys = true;
                }
            }
        }
        own.details.history.check()?;
        match &own.details.lanes {
            Some(lanes) => lanes.check()?,
            None if own.sample_in_epoch == UNREACHED => {
                return Err(invalid!(
                    "it is of a run with lanes, but lacks their key, `mds_state`"
                ));
            }
            None => {}
        }
        let steps = [own.step, own.details.skip.map(|skip| skip.steps)];
        if own.epoch >= UNREACHED as i64 || steps.into_iter().any(|it| it >= Some(UNREACHED)) {
            return Err(invalid!("steps and epochs must be below 2**53"));
        }
        Ok(own)
    }
}

impl Fixed {
    /// Edits to a position win. But lanes can't follow one, and a fresh string beside an advanced
    /// position was left out of a load.
    fn check(&self, own: &Checkpoint) -> Result<()> {
        let lanes = own.details.lanes.as_ref();
        // `torch.distributed.checkpoint` may take each key from another rank.
        let epochs_differ = lanes.is_some_and(|lanes| lanes.crosses_epochs);
        let is_as_saved = (self.sample_in_epoch, self.step) == (own.sample_in_epoch, own.step)
            && (epochs_differ || self.epoch.max(0) == own.epoch.max(0));
        let was_fresh = self.epoch <= 0 && self.sample_in_epoch == 0 && self.step == Some(0);
        if is_as_saved || lanes.is_none() && !was_fresh {
            return Ok(());
        }
        let describe = |step: Option<u64>, epoch: i64, sample: u64| match step
            .filter(|_| lanes.is_some() || sample == 0)
        {
            Some(step) => format!("step {step} in epoch {}", epoch.max(0)),
            None => format!("sample {sample} of epoch {}", epoch.max(0)),
        };
        Err(invalid!(
            "its `mds_state` was saved at {}, but its other keys are of {}. Load all keys from one checkpoint, and move on by `skip_steps`. For an earlier release's torch.distributed.checkpoint, use `load_dcp_state`",
            describe(self.step, self.epoch, self.sample_in_epoch),
            describe(own.step, own.epoch, own.sample_in_epoch)
        ))
    }
}
