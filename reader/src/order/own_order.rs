//! The parts of upstream's order, for a program that puts them together in its own way.

use std::sync::Arc;

use mds_store::Cancel;

use super::memo::Context;
use super::sampling::Selection;
use super::{EpochStart, Job, OrderSettings, SampleRef, World};
use crate::Result;
use crate::error::invalid;

impl Job {
    /// An epoch before it is shuffled, of all streams or of one: the length of each pass over a
    /// shard, and the ids of all those passes.
    pub fn unshuffled(
        &self,
        start: &EpochStart,
        stream: Option<usize>,
        cancel: &Cancel,
    ) -> Result<(Vec<u32>, Vec<u64>)> {
        let mix = self.mix_at(start)?;
        if let Some(argument) = mix.own_order() {
            return Err(invalid!("with `{argument}`, no epoch is sampled and then shuffled"));
        }
        let count = mix.shares.len();
        let streams = match stream {
            None => 0..count,
            Some(stream) if stream < count => stream..stream + 1,
            Some(stream) => return Err(invalid!("there is no stream {stream} among {count}")),
        };
        let selection =
            Selection::new(&mix, streams, &self.epoch(start), Context { memo: None, cancel })?;
        let lengths = Vec::from_iter(selection.units.iter().map(|unit| unit.len));
        let mut ids = Vec::new();
        for (unit, &length) in lengths.iter().enumerate() {
            selection.append(unit, 0..length, &mut ids);
        }
        ids.iter_mut().for_each(|word| *word = mix.inventory.id_of(SampleRef(*word)));
        Ok((lengths, ids))
    }

    /// The job that shuffles and batches passes of these lengths, for each stream. Its ids count
    /// through the passes.
    pub fn over_passes(&self, lengths_by_stream: Vec<Vec<u32>>) -> Result<Self> {
        Ok(Self { mix: Arc::new(self.mix.with_shards(lengths_by_stream)?), ..self.clone() })
    }

    /// The job in which one of the rank's `workers` reads just these ids, as a rank's only reader.
    pub fn of_one_reader(&self, ids: &[u64], workers: u64) -> Result<Self> {
        Ok(Self {
            mix: Arc::new(self.mix.in_order(ids)?),
            settings: OrderSettings { batch_size: self.batch_size(), ..OrderSettings::default() },
            world: World::ALONE,
            cluster_nodes: 1,
            ranks_on_node: self.ranks_on_node * workers,
            dealing: super::batching::Dealing::Exact,
            is_aside: false,
            updates: None,
        })
    }
}
