//! Turns the states of format 2 into the present one. Those of format 1 are plain, and need nothing.

use serde::Deserialize;

use super::StoredShape;
use super::checkpoint::Details;
use super::{Checkpoint, History, Lanes, Origin, Place, Rule, Skip, Snapshot};
use crate::Result;
use crate::error::invalid;
use crate::order::{MixtureHistory, UNREACHED, check_count};

/// The keys that are now in one string.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Released {
    lanes: Option<ReleasedLanes>,
    mixture: Option<Box<MixtureHistory>>,
    steps_to_skip: Option<u64>,
    skipped_samples: Option<i64>,
}

#[derive(Clone, Deserialize)]
struct ReleasedLanes {
    count: u64,
    rows: u64,
    /// `pack COLUMN METHOD LENGTH transforms=HASH`, or `bucket WINDOW COLUMNS transforms=HASH`.
    making: String,
    /// Lane, epoch, document, offset and marks. A bucket had its given rows as the offset.
    places: Vec<[u64; 5]>,
    /// Under a mixture, the same with a stream in place of the epoch.
    #[serde(default)]
    in_streams: Vec<[u64; 5]>,
}

impl Released {
    pub fn migrate_into(mut self, own: &mut Checkpoint) -> Result<()> {
        self.mixture.iter_mut().for_each(|mixture| mixture.migrate_subset());
        let is_mixture = self.mixture.is_some();
        let lanes = self.lanes.map(|lanes| lanes.migrate(own, is_mixture)).transpose()?;
        let skip = self.steps_to_skip.filter(|_| lanes.is_some());
        own.details = Details {
            history: History {
                has_steps: own.step.is_some(),
                lanes: lanes.as_ref().map(|lanes| lanes.count),
                packs_as_format_2: lanes.is_some(),
                ..History::default()
            },
            skip: skip.map(|steps| Skip {
                steps,
                epoch: own.epoch.max(0) as u64,
                sample_in_epoch: 0,
                origin: Origin::Resumed,
            }),
            skipped_samples: self.skipped_samples,
            mixture: self.mixture,
            lanes,
            splits: Vec::new(),
        };
        own.has_fixed_keys = is_mixture || own.details.lanes.is_some();
        own.fingerprint.take_if(|_| is_mixture);
        Ok(())
    }
}

impl ReleasedLanes {
    fn migrate(self, own: &Checkpoint, is_mixture: bool) -> Result<Lanes> {
        let damaged = || invalid!("the state's lanes are damaged");
        check_count("lanes", self.count, 20)?;
        if self.places.iter().chain(&self.in_streams).flatten().any(|&n| n >= UNREACHED) {
            return Err(damaged());
        }
        let (making, window, shapes) = match self.making.strip_prefix("bucket ") {
            Some(rest) => {
                let window = rest.split(' ').next().and_then(|word| word.parse().ok());
                (self.making.clone(), window.ok_or_else(damaged)?, Vec::new())
            }
            None => {
                let (pack, transforms) = self.making.rsplit_once(' ').ok_or_else(damaged)?;
                let (pack, length) = pack.rsplit_once(' ').ok_or_else(damaged)?;
                let length = length.parse().map_err(|_| damaged())?;
                let shape = StoredShape::try_from([length, 1, 0]).map_err(|_| damaged())?;
                (format!("{pack} {transforms}"), 1, vec![(0, shape)])
            }
        };
        let is_bucket = shapes.is_empty();
        let crosses_epochs = own.step.is_some();
        Ok(Lanes {
            count: self.count,
            rows: self.rows,
            making,
            streams: Vec::new(),
            rule: Rule::Fixed,
            is_one_to_one: is_bucket,
            group_sizes: Vec::new(),
            is_counted: false,
            crosses_epochs,
            window,
            shapes,
            // It wasn't stored. A replay from a wrong one is refused, by the lanes that the state has.
            origin: (if crosses_epochs { 0 } else { own.epoch.max(0) as u64 }, 0),
            own: self.snapshot(is_bucket, is_mixture).into(),
            gathered: None,
        })
    }

    fn snapshot(&self, is_bucket: bool, is_mixture: bool) -> Snapshot {
        let mut snapshot = Snapshot { rows: self.rows, ..Snapshot::default() };
        for &[lane, epoch, sample, offset, taken] in &self.places {
            snapshot.lanes.push((lane, if is_bucket { offset } else { 0 }));
            if !is_mixture {
                let offset = if is_bucket { 0 } else { offset };
                snapshot.places.push(Place {
                    lane,
                    stream: 0,
                    epoch,
                    sample,
                    row: 0,
                    offset,
                    taken,
                });
                // A window may have reached into the next epoch.
                snapshot.reach_at_least(0, epoch + 1 + u64::from(is_bucket || taken != 0));
            }
        }
        // torch.distributed.checkpoint may have taken the two lists from different ranks.
        if !self.in_streams.is_empty() {
            snapshot.lanes = self.in_streams.iter().map(|place| (place[0], 0)).collect();
            snapshot.lanes.dedup();
        }
        for &[lane, stream, sample, offset, taken] in &self.in_streams {
            snapshot.places.push(Place { lane, stream, epoch: 0, sample, row: 0, offset, taken });
            let begun = (taken | u64::from(offset > 0)).checked_ilog2().map_or(0, |last| last + 1);
            if let Some(last) = (sample + u64::from(begun)).checked_sub(1) {
                let draw = last.saturating_mul(self.count).saturating_add(lane + 1);
                snapshot.reach_at_least((stream as usize).min(1 << 16), draw);
            }
        }
        snapshot
    }
}
