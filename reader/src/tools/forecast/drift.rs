//! How far the lanes of a packed job drift apart.
//!
//! All lanes give tokens at one rate, so a lane with shorter documents gets ahead in the order. A
//! shard is in use from when a node's fastest lane reaches it until the slowest has left it.

use super::Scenario;

/// When lanes reach a place in the order. Both are counted in steps of the unpacked job.
pub(super) trait Drift: Sync {
    /// The steps at which a node's fastest and slowest lanes get to where `step` would read.
    fn reach(&self, node: u64, step: u64) -> (u64, u64);
}

/// Nothing is packed.
pub(super) struct InStep;

impl Drift for InStep {
    fn reach(&self, _: u64, step: u64) -> (u64, u64) {
        (step, step)
    }
}

/// Each lane's place is a random walk, which spreads as the root of its documents.
pub(super) struct Expected {
    steps_per_root_of_step: f64,
}

impl Expected {
    pub fn of(scenario: &Scenario, lanes: u64) -> Self {
        let ranks = scenario.nodes * scenario.ranks_per_node / scenario.order.replication;
        let global_batch = (scenario.order.batch_size * ranks) as f64;
        // The largest of so many normal draws is a little below the root. The rest is a margin,
        // since one node that thrashes stalls them all.
        let deviations = (2.0 * (lanes as f64).ln()).sqrt() + 0.5;
        // A lane has read `step * global_batch / lanes` documents, and each is `lanes` places.
        let deviation = scenario.length_spread * (lanes as f64 / global_batch).sqrt();
        Self { steps_per_root_of_step: deviations * deviation }
    }
}

impl Drift for Expected {
    fn reach(&self, _: u64, step: u64) -> (u64, u64) {
        let apart = (self.steps_per_root_of_step * (step as f64).sqrt()).ceil() as u64;
        (step.saturating_sub(apart), step.saturating_add(apart))
    }
}

#[cfg(test)]
mod tests;
