//! One node's run, from one shard's use to the next.

use std::collections::VecDeque;

use super::disk::Imagined;
use super::setup::Setup;
use super::{Moment, NodeForecast};
use crate::cache::policy::{Forms, Need};
use crate::order::Use;
use crate::pipeline::fetch::{due_by_rates, steps_ahead};

/// About how many moments are kept for charts.
const MOMENTS: u64 = 300;

pub(super) struct Simulation<'a> {
    setup: &'a Setup<'a>,
    cache: Imagined,
    room: u64,
    samples_per_step: u64,
    /// The steps at which uses end or begin, in order: whether one begins, and its shard.
    changes: VecDeque<(u64, bool, usize)>,
    /// The number of shards in use, and their raw and their stored bytes.
    in_use: [u64; 3],
    /// For each download, the step that needs it and the second at which it ends.
    arrivals: VecDeque<(u64, f64)>,
    link_free_at: f64,
    /// The seconds before the first batch, which are no stall.
    start_seconds: f64,
    result: NodeForecast,
}

impl<'a> Simulation<'a> {
    pub fn run(
        setup: &'a Setup,
        node: u64,
        limit: Option<u64>,
        start_seconds: f64,
    ) -> NodeForecast {
        let scenario = setup.scenario;
        let limit = limit.unwrap_or(u64::MAX);
        let room = setup.totals.room(limit);
        let samples_per_step = scenario.order.batch_size * scenario.ranks_per_node;
        let keeps_zips = scenario.compressed_cache && setup.totals.gains_from_zips(limit);
        let mut simulation = Self {
            setup,
            cache: Imagined::new(room, samples_per_step, keeps_zips, setup.totals.largest),
            room,
            samples_per_step,
            changes: VecDeque::new(),
            in_use: [0; 3],
            arrivals: VecDeque::new(),
            link_free_at: 0.0,
            start_seconds,
            result: NodeForecast::default(),
        };
        let mut uses = setup.uses(node, 0);
        for epoch in 1..=scenario.epochs {
            let next = setup.uses(node, epoch as usize);
            simulation.cache.follow([&uses[..], &next[..]].concat(), &setup.sizes);
            simulation.run_epoch(std::mem::replace(&mut uses, next));
            simulation.advance(epoch * setup.plans[0].steps());
        }
        simulation.result
    }

    fn run_epoch(&mut self, mut uses: Vec<Use>) {
        let scenario = self.setup.scenario;
        let sizes = &self.setup.sizes;
        let changes = uses.iter().flat_map(|span| {
            [(span.first, true, span.shard as usize), (span.last + 1, false, span.shard as usize)]
        });
        self.changes = changes.collect();
        self.changes.make_contiguous().sort_unstable();
        self.result.fetched.push(0);
        uses.sort_unstable_by_key(|span| (span.first, span.last));
        for (at, span) in uses.iter().enumerate() {
            let shard = span.shard as usize;
            let stored = self.setup.stored_bytes(span.shard as usize);
            let seconds = scenario.latency.as_secs_f64() + stored as f64 / scenario.bandwidth;
            self.advance(match scenario.predownload {
                Some(samples) => span.first.saturating_sub(steps_ahead(
                    samples,
                    scenario.order.batch_size,
                    scenario.workers.max(1),
                )),
                None => due_by_rates(&uses, at, seconds / scenario.step_time.as_secs_f64()),
            });
            if self.cache.bytes(shard).raw > 0 {
                continue;
            }
            let wanted =
                Forms { zip: sizes[shard].zip * u64::from(self.cache.keeps_zips), ..sizes[shard] };
            self.await_room(shard, wanted, span.first);
            if self.cache.bytes(shard).zip == 0 {
                self.download(stored, span.first);
            }
            self.cache.set(shard, wanted, self.cache.step);
        }
    }

    fn await_room(&mut self, shard: usize, wanted: Forms, first: u64) {
        loop {
            let bytes = wanted.total() - self.cache.bytes(shard).total();
            let steps = first.saturating_sub(self.cache.step);
            if self.cache.admit(bytes, Need::Ahead(steps.saturating_mul(self.samples_per_step))) {
                return;
            }
            if steps == 0 {
                self.cache.admit(bytes, Need::Now);
                return;
            }
            let closing = self
                .changes
                .iter()
                .take_while(|(step, ..)| *step < first)
                .find(|(_, begins, _)| !begins);
            self.advance(closing.map_or(first, |(step, ..)| *step));
        }
    }

    /// Downloads overlap, so each waits for its first byte while the link serves others.
    fn download(&mut self, bytes: u64, needed_at: u64) {
        let scenario = self.setup.scenario;
        let asked_at = if self.cache.step == 0 { 0.0 } else { self.seconds_at(self.cache.step) };
        let begins_at = (asked_at + scenario.latency.as_secs_f64()).max(self.link_free_at);
        self.link_free_at = begins_at + bytes as f64 / scenario.bandwidth;
        self.arrivals.push_back((needed_at, self.link_free_at));
        self.count(bytes);
    }

    fn count(&mut self, bytes: u64) {
        self.result
            .fetched
            .last_mut()
            .into_iter()
            .for_each(|fetched| *fetched = fetched.saturating_add(bytes));
    }

    fn seconds_at(&self, step: u64) -> f64 {
        let training = step as f64 * self.setup.scenario.step_time.as_secs_f64();
        self.start_seconds + training + self.result.stall_seconds
    }

    /// Trains on, up to the start of `step`.
    fn advance(&mut self, step: u64) {
        while let Some((at, begins, shard)) = self.changes.pop_front_if(|(at, ..)| *at <= step) {
            self.train_until(at);
            let own = [1, self.setup.sizes[shard].raw, self.setup.stored_bytes(shard)];
            for (all, own) in self.in_use.iter_mut().zip(own) {
                *all = if begins { *all + own } else { *all - own };
            }
            if !begins {
                self.cache.set(shard, self.cache.bytes(shard), at);
                self.cache.admit(0, Need::Now);
            }
        }
        self.train_until(step);
    }

    /// Takes steps in which no use begins or ends.
    fn train_until(&mut self, step: u64) {
        let Some(steps) = step.checked_sub(self.cache.step).filter(|&steps| steps > 0) else {
            return;
        };
        while let Some((needed_at, arrives_at)) =
            self.arrivals.pop_front_if(|(needed_at, _)| *needed_at < step)
        {
            self.result.stall_seconds += (arrives_at - self.seconds_at(needed_at)).max(0.0);
        }
        let [shards, raw, stored] = self.in_use;
        let scenario = self.setup.scenario;
        if raw > self.room {
            // Each sample is as likely to be in any of them, and only some can be there.
            let misses =
                (steps * self.samples_per_step) as f64 * (1.0 - self.room as f64 / raw as f64);
            let bytes = misses * stored as f64 / shards as f64;
            self.count(bytes as u64);
            self.result.stall_seconds +=
                bytes / scenario.bandwidth + misses * scenario.latency.as_secs_f64();
            self.result.is_thrashing = true;
        }
        self.cache.step = step;
        let all_steps = scenario.epochs * self.setup.plans[0].steps();
        let is_due = |last: &Moment| step == all_steps || step - last.step >= all_steps / MOMENTS;
        if self.result.timeline.last().is_none_or(is_due) {
            let cached = self.cache.used.min(self.room) + self.setup.totals.indexes;
            let stall_seconds = self.result.stall_seconds;
            self.result.timeline.push(Moment { step, cached, in_use: raw, stall_seconds });
        }
    }
}
