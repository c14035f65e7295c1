//! Looking up packed or bucketed steps, by making all ranks' rows again.

use std::sync::Arc;

use super::group::{Groups, Members};
use super::lanes;
use super::options::BatchOptions;
use super::transformer::Transformer;
use crate::Result;
use crate::dataset::Dataset;
use crate::error::invalid;
use crate::order::{GlobalBatch, Job, Start, World};
use crate::pipeline::fetch::Stopper;

/// A run's global batches, from one step on and through any epochs.
pub struct Replay {
    groups: Groups,
    world: World,
    stopper: Stopper,
}

impl Dataset {
    /// The packed or bucketed batches from `step` on, which counts from the beginning of `epoch`.
    ///
    /// All rows before them are made again, and so their shards read: from `run` on, if that is a
    /// checkpoint of all lanes and no later, or else from the beginning.
    #[doc(hidden)]
    pub fn replay(
        &self,
        job: &Job,
        run: &Start,
        epoch: u64,
        step: u64,
        options: &BatchOptions,
    ) -> Result<Replay> {
        options.check()?;
        if !options.has_lanes() {
            return Err(invalid!(
                "only packed or bucketed batches are replayed: others need no shard"
            ));
        }
        let (whole, mut start) = job.for_replay(run, epoch, step)?;
        let steps_done =
            start.lanes.as_ref().map_or(0, |lanes| lanes.rows / job.global_batch_size());
        start.steps_to_skip = step - steps_done;
        let options = BatchOptions { steps: Some(u64::MAX), drop_last: false, ..options.clone() };
        let transformer = Arc::new(Transformer::new(self, &options)?);
        let threads = options.threads.unwrap_or_else(mds_store::cores);
        let stopper = Stopper::default();
        let groups = lanes::groups(&transformer, &whole, &start, &options, threads, &stopper);
        let groups = groups.inspect_err(|_| stopper.stop())?;
        Ok(Replay { groups, world: job.world(), stopper })
    }
}

impl Iterator for Replay {
    type Item = Result<GlobalBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let epoch = self.groups.position.epoch();
        Some(self.groups.each.next()?.map(|group| {
            let ids_by_row: Vec<Vec<u64>> = match &group.members {
                Members::Packed(rows) => rows.iter().map(|row| row.ids().collect()).collect(),
                Members::Bucketed(rows) => rows.iter().map(|row| vec![row.id]).collect(),
                Members::Samples(samples) => {
                    samples.iter().map(|seeded| vec![seeded.sample.id()]).collect()
                }
            };
            let mut ids_by_rank = vec![Vec::new(); self.world.size() as usize];
            for (row, ids) in (0..).zip(ids_by_row) {
                ids_by_rank[self.world.rank_at(row) as usize].extend(ids);
            }
            self.groups.position = group.position;
            GlobalBatch { epoch, ids_by_rank }
        }))
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.stopper.stop();
    }
}
