//! One reader's way through a mixture's order.

use std::ops::Range;
use std::sync::Arc;

use super::counter::{DrawCounter, Exhausted};
use super::order::MixtureOrder;
use super::per_stream::{StepSizes, congruent};
use super::stream::{Drawn, StreamCursor};
use crate::Result;

/// It is fastest with rising positions.
pub(crate) struct MixtureWalk {
    order: Arc<MixtureOrder>,
    counters: Counters,
    /// For each canonical node, one for each member, once that node is read from.
    cursors: Vec<Vec<StreamCursor>>,
    /// With `per_stream` batching, the latest step.
    step: PickedStep,
}

struct Counters {
    /// By number, once each is used.
    all: Vec<Option<Box<MarkedCounter>>>,
    /// The numbers of those that are.
    used: Vec<usize>,
}

struct MarkedCounter {
    now: DrawCounter,
    /// As of the latest [`MixtureWalk::mark`].
    marked: DrawCounter,
}

#[derive(Default)]
struct PickedStep {
    positions: Range<u64>,
    member: usize,
    first_draw: u64,
}

impl Counters {
    #[inline]
    fn get(&mut self, order: &MixtureOrder, number: u64) -> &mut DrawCounter {
        let counter = self.all[number as usize].get_or_insert_with(|| {
            self.used.push(number as usize);
            let now = DrawCounter::new(&order.history, order.sampler, number);
            Box::new(MarkedCounter { marked: now.clone(), now })
        });
        &mut counter.now
    }

    fn for_each_used(&mut self, mut act: impl FnMut(&mut MarkedCounter)) {
        for &number in &self.used {
            self.all[number].as_deref_mut().map(&mut act);
        }
    }

    fn pick_step(
        &mut self,
        order: &MixtureOrder,
        sizes: &StepSizes,
        at: u64,
    ) -> Result<PickedStep> {
        let step = sizes.step_at(at);
        let (member, first_draw) = self.get(order, 0).pick(&order.history, step)?;
        Ok(PickedStep { positions: sizes.positions_of(step), member, first_draw })
    }
}

impl MixtureWalk {
    pub fn new(order: Arc<MixtureOrder>) -> Self {
        let all = (0..order.sampler.ways()).map(|_| None).collect();
        Self {
            counters: Counters { all, used: Vec::new() },
            cursors: (0..order.nodes).map(|_| Vec::new()).collect(),
            step: PickedStep::default(),
            order,
        }
    }

    pub fn order(&self) -> &Arc<MixtureOrder> {
        &self.order
    }

    #[inline]
    pub fn sample_at(&mut self, position: u64) -> Result<Drawn> {
        let order = &*self.order;
        let (member, node, turn) = if let Some(sizes) = &order.history.per_stream {
            if !self.step.positions.contains(&position) {
                self.step = self.counters.pick_step(order, sizes, position)?;
            }
            let PickedStep { positions, member, first_draw } = &self.step;
            let draw = congruent(position, *first_draw, positions.end - positions.start);
            (*member, draw % order.nodes, draw / order.nodes)
        } else {
            let node = position % order.nodes;
            let counter = self.counters.get(order, node);
            let (member, turn) = counter.pick(&order.history, position / order.nodes)?;
            (member, node, turn)
        };
        let cursors = &mut self.cursors[node as usize];
        if cursors.is_empty() {
            cursors.resize_with(order.members(), StreamCursor::default);
        }
        order.draw(member, node, turn, &mut cursors[member])
    }

    /// Says that no change of weights will come for the positions so far.
    pub fn mark(&mut self) {
        self.counters.for_each_used(|counter| counter.marked.clone_from(&counter.now));
    }

    /// Goes on with changed weights from a position, which isn't before the latest mark. No further
    /// change will come for the positions before it.
    pub fn follow(&mut self, changed: Arc<MixtureOrder>, position: u64) {
        self.counters.for_each_used(|counter| {
            counter.marked.forget_shares();
            // If the mixture has ended, reading from there tells of it.
            let _ = counter.marked.move_to_position(&changed.history, position);
            counter.now.clone_from(&counter.marked);
        });
        for member in (0..changed.members()).filter(|&own| !changed.has_order_of(&self.order, own))
        {
            for cursor in self.cursors.iter_mut().filter_map(|cursors| cursors.get_mut(member)) {
                *cursor = StreamCursor::default();
            }
        }
        self.step = PickedStep::default();
        self.order = changed;
    }

    /// For each member, the draws that the slowest and the fastest of some canonical nodes are at,
    /// at a position that isn't before the latest mark.
    pub fn draws_at(&self, nodes: &[u64], position: u64) -> Result<Vec<Range<u64>>, Exhausted> {
        let order = &*self.order;
        let counters = order.sampler.ways();
        let mut slowest = vec![u64::MAX; order.members()];
        let mut fastest = vec![0; order.members()];
        for &number in if order.history.per_stream.is_some() { &[0] } else { nodes } {
            let mut counter = match &self.counters.all[number as usize] {
                Some(counter) => counter.marked.clone(),
                None => DrawCounter::new(&order.history, order.sampler, number),
            };
            counter.forget_shares();
            counter.move_to_position(&order.history, position)?;
            for (member, count) in counter.counts.into_iter().enumerate() {
                slowest[member] = slowest[member].min(count * counters);
                fastest[member] = fastest[member].max((count + 1) * counters);
            }
        }
        Ok(slowest.into_iter().zip(fastest).map(|(slowest, fastest)| slowest..fastest).collect())
    }
}
