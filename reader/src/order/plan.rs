//! One rank's epoch.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use mds_store::Cancel;

use super::batching::Layout;
use super::memo::{Context, Lifetime, SharedWords};
use super::mix::Mix;
use super::mixture::Exhausted;
use super::packed::Packing;
use super::rng::Rng;
use super::sampling::Selection;
use super::sequence::Sequence;
use super::shuffle::Shuffled;
use super::{BatchingMethod, Epoch, MixtureOrder, MixtureWalk, Walk, Worker};
use crate::Result;
use crate::error::invalid;
use crate::key::Key;

/// Upstream's shuffles take one pass over an epoch before its first sample, which at this size is minutes.
const MOST_SHUFFLED: u64 = 100_000_000_000;

/// The order of one epoch, for one rank. Its size follows the number of shards.
pub struct Plan {
    mix: Arc<Mix>,
    pub(super) rank: u64,
    pub(super) layout: Layout,
    /// One for each of the layout's grids.
    pub(super) sequences: Vec<Sequence>,
    /// With the per-stream methods and several streams, the stream of each batch.
    pub(super) turns: Option<(Packing, SharedWords)>,
    /// A mixture, in place of the sequences.
    pub(super) mixed: Option<MixedPlan>,
    notices: Vec<String>,
}

pub(super) struct MixedPlan {
    pub order: Arc<MixtureOrder>,
    /// The epoch's positions.
    pub positions: Range<u64>,
}

impl Plan {
    pub(crate) fn new(mix: &Arc<Mix>, epoch: &Epoch, context: Context<'_>) -> Result<Self> {
        let mut notices = Vec::new();
        if epoch.settings.shuffle && mix.pass.is_none() && mix.epoch_size() > MOST_SHUFFLED {
            return Err(invalid!(
                "an epoch of {} samples is too long to shuffle in upstream's order, whose limit is {MOST_SHUFFLED}: use a `Mixture`, which starts at once at any size",
                mix.epoch_size()
            ));
        }
        let layout = Layout::new(mix, epoch, &mut notices)?;
        let mixed = mix.pass.as_ref().map(|pass| MixedPlan {
            order: pass.order(&mix.inventory),
            positions: pass.positions.clone(),
        });
        let rows = epoch.canonical_nodes;
        if mixed.is_some()
            && !rows.is_multiple_of(layout.nodes)
            && !layout.nodes.is_multiple_of(rows)
        {
            notices.push(format!(
                "{} nodes can't share {rows} canonical nodes, so several fetch each shard",
                layout.nodes
            ));
        }
        if let Some(end) = mix.pass.as_ref().and_then(|pass| pass.end) {
            notices.push(Exhausted(end).to_string());
        }
        let sequences = match &mix.listed {
            _ if mixed.is_some() => Vec::new(),
            Some(listed) => vec![Sequence::Listed(listed.clone())],
            None => shuffle_grids(mix, &layout, epoch, context, &mut notices)?,
        };
        let has_turns = layout.method.takes_turns() && mix.shares.len() > 1;
        let turns = has_turns.then(|| shuffle_turns(&layout, epoch, context)).transpose()?;
        notices.dedup();
        Ok(Self {
            mix: mix.clone(),
            rank: epoch.world.rank,
            layout,
            sequences,
            turns,
            mixed,
            notices,
        })
    }

    /// What a user should be told about this order, such as that samples are repeated.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The number of global batches.
    pub fn steps(&self) -> u64 {
        self.layout.steps
    }

    /// The steps in which one slot of the rank's batches has a sample. Only the last may have none.
    pub(crate) fn samples_in_slot(&self, slot: u64) -> u64 {
        let layout = &self.layout;
        let Some(last) = layout.steps.checked_sub(1) else { return 0 };
        let is_always_filled = layout.marks_padding || layout.method != BatchingMethod::Random;
        last + u64::from(is_always_filled || layout.spot(0, last, self.rank, slot).is_some())
    }

    /// In a mixture, the position at which the first step starts.
    pub(crate) fn origin(&self) -> Option<u64> {
        self.mixed.as_ref().map(|mixed| mixed.positions.start + self.layout.grids[0].skipped)
    }

    /// The id in each slot of each of the rank's batches, as one array. A short batch has gaps.
    pub fn slots(self: &Arc<Self>, cancel: &Cancel) -> Result<Vec<Option<u64>>> {
        let mut walk = Walk::new(self.clone(), Worker::ONLY);
        let mut slots = Vec::new();
        for step in 0..self.steps() {
            cancel.check()?;
            let batch = walk.slots((self.rank, step), Context { memo: None, cancel })?;
            slots.extend(
                batch.into_iter().map(|slot| slot.map(|due| self.mix.inventory.id_of(due.sample))),
            );
        }
        Ok(slots)
    }

    /// The shards in some ranks' batches at one step. With `device_per_stream`, those are of this
    /// rank's list of turns.
    pub(crate) fn shards_in_batch(
        self: &Arc<Self>,
        ranks: Range<u64>,
        step: u64,
    ) -> Result<BTreeSet<usize>> {
        let mut walk = Walk::new(self.clone(), Worker::ONLY);
        let mut shards = BTreeSet::new();
        let context = Context { memo: None, cancel: &Cancel::never() };
        for rank in ranks.filter(|_| step < self.steps()) {
            let batch = walk.slots((rank, step), context)?;
            shards.extend(batch.into_iter().flatten().map(|due| due.sample.shard()));
        }
        Ok(shards)
    }

    /// The ids of the whole epoch as it is shuffled, before it is dealt out. With a batching
    /// method other than `random`, each stream's follow the last one's.
    pub fn sequence(&self, cancel: &Cancel) -> Result<Vec<u64>> {
        let mut ids = Vec::new();
        if let Some(MixedPlan { order, positions }) = &self.mixed {
            let mut walk = MixtureWalk::new(order.clone());
            for position in positions.clone() {
                cancel.check()?;
                ids.push(self.mix.inventory.id_of(walk.sample_at(position)?.sample));
            }
        }
        for sequence in &self.sequences {
            let first = ids.len();
            while ((ids.len() - first) as u64) < sequence.len() {
                let position = (ids.len() - first) as u64;
                let window = sequence.window_at(position, Context { memo: None, cancel })?;
                ids.extend(
                    (position..)
                        .map_while(|at| window.get(at))
                        .map(|sample| self.mix.inventory.id_of(sample)),
                );
            }
        }
        Ok(ids)
    }

    /// The ids of a worker's samples, in order.
    pub fn ids(self: &Arc<Self>, worker: Worker) -> impl Iterator<Item = Result<u64>> + use<> {
        let mix = self.mix.clone();
        let mut walk = Walk::new(self.clone(), worker);
        let mut ready = Vec::new().into_iter();
        let cancel = Cancel::never();
        std::iter::from_fn(move || {
            if ready.len() == 0 {
                let mut next = Vec::new();
                if let Err(error) = walk.fill(&mut next, Context { memo: None, cancel: &cancel }) {
                    return Some(Err(error));
                }
                ready = next.into_iter();
            }
            ready.next().map(|due| Ok(mix.inventory.id_of(due.sample)))
        })
    }
}

fn shuffle_grids(
    mix: &Mix,
    layout: &Layout,
    epoch: &Epoch,
    context: Context<'_>,
    notices: &mut Vec<String>,
) -> Result<Vec<Sequence>> {
    let mut sequences = Vec::new();
    for grid in 0..layout.grids.len() {
        let (streams, block) = match layout.method {
            BatchingMethod::Random => (0..mix.shares.len(), epoch.block),
            _ => (grid..grid + 1, (epoch.block as f64 * mix.shares[grid].proportion) as u64),
        };
        if block == 0 && epoch.settings.shuffle && layout.method == BatchingMethod::DevicePerStream
        {
            return Err(invalid!(
                "Samples from stream {grid} are not being used: raise `shuffle_block_size`, or its proportion"
            ));
        }
        let selection = Selection::new(mix, streams, epoch, context)?;
        let shuffled = Shuffled::new(selection, epoch, block, context, notices)?;
        sequences.push(Sequence::Shuffled(Box::new(shuffled)));
    }
    Ok(sequences)
}

fn shuffle_turns(
    layout: &Layout,
    epoch: &Epoch,
    context: Context<'_>,
) -> Result<(Packing, SharedWords)> {
    let packing = Packing::below(layout.counts.len());
    let node = layout.source_node(epoch.world.rank);
    let key = Key::of(("turns", &layout.counts, epoch.mixing_seed(), node));
    let turns = context.recall(key, Lifetime::Epoch, layout.total_count() * (node + 1), || {
        // One generator shuffles each node's list in turn.
        let mut rng = Rng::new(epoch.mixing_seed());
        for _ in 0..node {
            context.cancel.check()?;
            rng.skip_shuffle(layout.total_count());
        }
        packing.shuffled(
            &Vec::from_iter((0..).zip(layout.counts.iter().copied())),
            0,
            &mut rng,
            context.cancel,
        )
    })?;
    Ok((packing, turns))
}
