//! `py1br`: each part is shuffled in blocks of varying size, which start at a random stagger.

use std::ops::Range;

use mds_store::Cancel;

use super::{Inputs, MIN_WINDOW, Shuffle, Spans};
use crate::Result;
use crate::order::intervals::interval_of;
use crate::order::memo::SharedWords;
use crate::order::rng::Rng;
use crate::order::sampling::Selection;

/// A block's first position, its end, and the generator's state before its shuffle.
type Block = [u64; 5];

struct Py1br {
    rng: Rng,
    blocks: SharedWords,
    /// Positions that no block straddles. A part's first blocks overlap, and its last samples may
    /// be in none.
    cuts: Vec<u64>,
    /// The cuts at which windows start, and then the number of samples.
    windows: Vec<u64>,
}

pub(super) fn new(selection: Selection, inputs: Inputs<'_>) -> Result<(Spans, Box<dyn Shuffle>)> {
    let sizes = inputs.block_sizes(1)?;
    let (spans, rng) = inputs.arrange(selection);
    let blocks = inputs.pass(&spans, || {
        let mut rng = rng.clone();
        let mut blocks = Vec::<Block>::new();
        let staggers: Vec<u64> = (0..spans.parts()).map(|_| rng.below(sizes.start)).collect();
        for (part, stagger) in staggers.into_iter().enumerate() {
            let part = spans.positions(spans.part(part));
            let first_block = blocks.len();
            let mut covered = part.start;
            while covered < part.end {
                let size = sizes.start + rng.below(sizes.end - sizes.start);
                let start = covered.saturating_sub(stagger).max(part.start);
                let end = (covered + size - stagger).min(part.end);
                blocks.push([start, end, 0, 0, 0]);
                covered += end - start;
            }
            for [start, end, state @ ..] in &mut blocks[first_block..] {
                inputs.context.cancel.check()?;
                *state = rng.save();
                rng.skip_shuffle(*end - *start);
            }
        }
        Ok(blocks.into_flattened())
    })?;

    let mut cuts = Vec::new();
    let mut windows = vec![0];
    let mut reached = 0;
    for &[start, end, ..] in blocks.as_chunks::<5>().0 {
        if start >= reached {
            cuts.push(start);
            windows.extend((start >= windows[windows.len() - 1] + MIN_WINDOW).then_some(start));
        }
        reached = reached.max(end);
    }
    cuts.push(spans.samples());
    windows.push(spans.samples());
    Ok((spans, Box::new(Py1br { rng, blocks, cuts, windows })))
}

impl Shuffle for Py1br {
    fn window_near(&self, _: &Spans, position: u64) -> usize {
        interval_of(&self.windows, position)
    }

    fn window_len(&self, _: &Spans, window: usize) -> u64 {
        self.windows[window + 1] - self.windows[window]
    }

    fn build(&self, spans: &Spans, window: usize, cancel: &Cancel) -> Result<Vec<u64>> {
        let positions = self.windows[window]..self.windows[window + 1];
        let mut words =
            crate::order::memo::reserve(1 + self.window_len(spans, window), "the shuffle block")?;
        words.push(positions.start);
        spans.append(positions.clone(), &mut words);
        let blocks: &[Block] = self.blocks.as_chunks().0;
        let first = blocks.partition_point(|block| block[0] < positions.start);
        for &[start, end, a, b, c] in
            blocks[first..].iter().take_while(|block| block[0] < positions.end)
        {
            let block =
                &mut words[(1 + start - positions.start) as usize..][..(end - start) as usize];
            self.rng.at([a, b, c]).shuffle_long(block, cancel)?;
        }
        Ok(words)
    }

    fn reach(&self, spans: &Spans, span: usize) -> Range<u64> {
        let positions = spans.positions_of(span);
        self.cuts[interval_of(&self.cuts, positions.start)]
            ..self.cuts[interval_of(&self.cuts, positions.end - 1) + 1]
    }
}
