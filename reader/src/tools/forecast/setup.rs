//! What follows from the order and the shards' sizes alone, with no cache to simulate.

use std::collections::HashMap;
use std::sync::Arc;

use mds_store::cores;
use mds_transform::map_in_order;

use super::drift::Drift;
use super::{Limits, Mixing, PROBES, Scenario};
use crate::Result;
use crate::cache::Totals;
use crate::cache::policy::Forms;
use crate::order::{Plan, Use, working_set};

/// What all nodes' simulations share.
#[derive(Clone)]
pub(super) struct Setup<'a> {
    pub scenario: &'a Scenario,
    pub sizes: Vec<Forms>,
    /// The bytes that fetching each shard takes.
    pub fetched: Vec<u64>,
    pub totals: Totals,
    /// One more than there are epochs, since eviction looks into the next.
    pub plans: Vec<Arc<Plan>>,
    pub drift: &'a dyn Drift,
}

impl Setup<'_> {
    pub fn stored_bytes(&self, shard: usize) -> u64 {
        self.fetched[shard]
    }

    /// A node's uses in an epoch, with steps counted from the first epoch's start.
    pub fn uses(&self, node: u64, epoch: usize) -> Vec<Use> {
        let plan = &self.plans[epoch];
        let steps = self.plans[0].steps();
        let start = steps * epoch as u64;
        let end = start + steps.saturating_sub(1);
        // Each worker is up to two batches ahead of the trainer, so shards stay open that much longer.
        let lead = 2 * self.scenario.workers;
        let mut uses = plan.uses_of(self.scenario.ranks_of(node));
        for span in &mut uses {
            let (fastest, _) = self.drift.reach(node, start + span.first);
            let (_, slowest) = self.drift.reach(node, start + span.last);
            span.first = fastest.clamp(start, end);
            span.last = slowest.saturating_add(lead).clamp(span.first, end);
        }
        // One shard's uses may overlap now.
        uses.dedup_by(|next, kept| {
            next.shard == kept.shard && next.first <= kept.last && kept.absorb(next)
        });
        uses
    }

    /// The stored bytes of the shards that a node reads, and the limits that it needs.
    pub fn needs(&self, node: u64) -> (u64, Limits) {
        let raw = |shard: usize| self.sizes[shard].raw;
        let mut whole = HashMap::new();
        let mut in_use = 0;
        let mut in_an_epoch = 0;
        for epoch in 0..self.scenario.epochs as usize {
            let mut uses = self.uses(node, epoch);
            in_use = in_use.max(working_set(uses.iter(), self.sizes.len(), raw));
            uses.dedup_by(|next, kept| next.shard == kept.shard && kept.absorb(next));
            in_an_epoch = in_an_epoch.max(working_set(uses.iter(), self.sizes.len(), raw));
            for span in uses {
                whole.entry(span.shard).or_insert(span).absorb(&span);
            }
        }
        let shards = || whole.keys().map(|&shard| shard as usize);
        // Eviction looks one epoch ahead, so beyond that any shard may be the wrong one to lose.
        let in_all_epochs = match self.scenario.epochs {
            ..=2 => working_set(whole.values(), self.sizes.len(), raw),
            _ => shards().map(raw).sum(),
        };
        let smallest_form =
            |shard: usize| Some(self.sizes[shard].zip).filter(|&zip| zip > 0).unwrap_or(raw(shard));
        let compressed = in_use + shards().map(smallest_form).sum::<u64>();
        // Threads race for room, so the last two shards' worth can't be counted on.
        let Totals { indexes, largest, .. } = self.totals;
        let limit = |bytes: u64| (bytes + indexes + 2 * largest).max(4 * largest);
        let limits = Limits {
            in_an_epoch: limit(in_an_epoch),
            in_all_epochs: limit(in_all_epochs),
            compressed: limit(compressed.min(in_all_epochs)),
        };
        (shards().map(|shard| self.stored_bytes(shard)).sum(), limits)
    }

    pub fn mixing(&self) -> Result<Mixing> {
        let plan = &self.plans[0];
        let scenario = self.scenario;
        let ranks = self.scenario.ranks_of(0);
        let counts = map_in_order(0..PROBES, cores(), |at| {
            let step = plan.steps() * (2 * at + 1) / (2 * PROBES);
            plan.shards_in_batch(ranks.clone(), step).map(|shards| shards.len() as f64)
        });
        let all = plan.uses_of(0..scenario.ranks_of(scenario.nodes - 1).end);
        let steps_in_use: f64 = all.iter().map(|span| (span.last - span.first + 1) as f64).sum();
        let batch = (ranks.end - ranks.start) * scenario.order.batch_size;
        let shards = self.sizes.len() as f64;
        Ok(Mixing {
            batch,
            shards_in_batch: counts.into_iter().sum::<Result<f64>>()? / PROBES as f64,
            shards_in_perfect_batch: shards * (1.0 - (1.0 - 1.0 / shards).powf(batch as f64)),
            shards_in_use: steps_in_use / plan.steps().max(1) as f64,
        })
    }
}
