//! Shuffles, as maps from a position in the epoch to a sample.
//!
//! Upstream draws a whole epoch from one generator. Here one pass runs that generator without
//! moving any sample, and saves its state at each span. After that, any window of the epoch can be
//! built alone.

mod py1br;
mod py1e;
mod simple;
mod spans;

use std::cmp::Ordering;
use std::ops::Range;

use mds_store::Cancel;

use self::spans::Spans;
use super::inventory::SampleRef;
use super::memo::{Context, Lifetime, SharedWords};
use super::rng::Rng;
use super::sampling::Selection;
use super::window::Window;
use super::{Epoch, ShuffleAlgo};
use crate::Result;
use crate::error::invalid;
use crate::key::Key;

/// Windows of the block shuffles have at least this many samples, so that their cost is spread.
const MIN_WINDOW: u64 = 1 << 16;

/// A way to shuffle, in windows that are numbered along the epoch.
trait Shuffle: Send + Sync {
    /// The window that holds `position`, or one close to it.
    fn window_near(&self, spans: &Spans, position: u64) -> usize;

    /// About how many samples a window has.
    fn window_len(&self, spans: &Spans, window: usize) -> u64;

    /// A window's first position, followed by its samples.
    fn build(&self, spans: &Spans, window: usize, cancel: &Cancel) -> Result<Vec<u64>>;

    /// The positions at which a span's samples can be expected.
    fn reach(&self, spans: &Spans, span: usize) -> Range<u64>;
}

/// What a shuffle starts from.
#[derive(Clone, Copy)]
struct Inputs<'a> {
    /// Names all the inputs.
    key: Key,
    run_seed: u128,
    epoch_seed: u128,
    parts: u64,
    block: u64,
    context: Context<'a>,
}

impl Inputs<'_> {
    /// Deals units to parts, alike in every epoch, and orders each part's spans for this epoch.
    /// Also gives the epoch's generator, where that leaves it.
    fn arrange(&self, selection: Selection) -> (Spans, Rng) {
        let (order, _) = self.run_order(&selection);
        let mut spans = Spans::cut(selection, &order, self.parts);
        let mut rng = Rng::new(self.epoch_seed);
        (0..spans.parts()).for_each(|part| spans.shuffle_part(part, &mut rng));
        (spans, rng)
    }

    fn run_order(&self, selection: &Selection) -> (Vec<u32>, Rng) {
        let mut order = Vec::from_iter(0..selection.units.len() as u32);
        let mut rng = Rng::new(self.run_seed);
        rng.shuffle(&mut order);
        (order, rng)
    }

    /// The costly pass, which a node does once.
    fn pass(&self, spans: &Spans, run: impl Fn() -> Result<Vec<u64>>) -> Result<SharedWords> {
        self.context.recall(self.key, Lifetime::Epoch, spans.samples(), run)
    }

    /// The range from which block sizes are drawn, which must start at `least` or above.
    fn block_sizes(&self, least: u64) -> Result<Range<u64>> {
        let sizes = (0.75 * self.block as f64) as u64..(1.25 * self.block as f64) as u64;
        if sizes.is_empty() || sizes.start < least {
            return Err(invalid!(
                "a shuffle block of {} samples is too small: raise `shuffle_block_size`, or the stream's proportion",
                self.block
            ));
        }
        Ok(sizes)
    }
}

/// The samples of an epoch, or of one stream in it, in upstream's order.
pub(crate) struct Shuffled {
    spans: Spans,
    shuffle: Box<dyn Shuffle>,
    key: Key,
    is_shuffled: bool,
}

impl Shuffled {
    pub fn new(
        selection: Selection,
        epoch: &Epoch,
        block: u64,
        context: Context<'_>,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let algo = epoch.settings.shuffle.then_some(epoch.settings.shuffle_algo);
        let run_seed = epoch.settings.shuffle_seed.into();
        let epoch_seed = epoch.seed();
        let parts = epoch.canonical_nodes;
        let key = Key::of((selection.key, algo, run_seed, epoch_seed, parts, block));
        let inputs = Inputs { key, run_seed, epoch_seed, parts, block, context };
        let (spans, shuffle) = match algo {
            None => simple::unshuffled(selection),
            Some(ShuffleAlgo::Naive) => simple::naive(selection, inputs),
            Some(ShuffleAlgo::Py1s) => simple::py1s(selection, inputs)?,
            Some(ShuffleAlgo::Py2s) => simple::py2s(selection, inputs)?,
            Some(ShuffleAlgo::Py1br) => py1br::new(selection, inputs)?,
            Some(ShuffleAlgo::Py1e) => py1e::new(selection, inputs, notices)?,
        };
        Ok(Self { spans, shuffle, key, is_shuffled: algo.is_some() })
    }

    pub fn len(&self) -> u64 {
        self.spans.samples()
    }

    /// The window that holds `position`.
    pub fn window_at(&self, position: u64, context: Context<'_>) -> Result<Window> {
        let mut number = self.shuffle.window_near(&self.spans, position);
        if !self.is_shuffled {
            let unit = self.spans.selection.units[number];
            if !unit.is_partial() {
                let positions = self.spans.positions_of(number);
                return Ok(Window::consecutive(positions, SampleRef::new(unit.shard, 0)));
            }
        }
        loop {
            let work = self.shuffle.window_len(&self.spans, number);
            let words =
                context.recall(Key::of((self.key, number)), Lifetime::Window, work, || {
                    self.shuffle.build(&self.spans, number, context.cancel)
                })?;
            let positions = words[0]..words[0] + words.len() as u64 - 1;
            match (position.cmp(&positions.start), position.cmp(&positions.end)) {
                (Ordering::Less, _) => number -= 1,
                (_, Ordering::Less) => {
                    return Ok(Window::of_words(words));
                }
                _ => number += 1,
            }
        }
    }

    /// Each span's shard, and the positions at which its samples can be expected.
    pub fn reaches(&self) -> impl Iterator<Item = (u32, Range<u64>)> {
        self.spans.list.iter().enumerate().map(|(at, span)| {
            (
                self.spans.selection.units[span.unit as usize].shard,
                self.shuffle.reach(&self.spans, at),
            )
        })
    }
}
