//! `py1e`: each span is shuffled, each sample gets a key (its position, shifted at random by
//! less than a block), and each part is sorted by key.
//!
//! A window is a range of keys. Only the spans within a shift of that range can have samples in it.

use std::ops::Range;

use mds_store::Cancel;

use super::simple::skip_shuffles;
use super::{Inputs, MIN_WINDOW, Shuffle, Spans};
use crate::Result;
use crate::error::invalid;
use crate::order::intervals::{interval_of, running_totals};
use crate::order::memo::{SharedWords, reserve};
use crate::order::rng::{Rng, State};
use crate::order::sampling::Selection;

/// What the pass saves for each span.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Draws {
    before_shuffle: State,
    before_shifts: State,
    /// The block size that was drawn for the span.
    block: u64,
}

struct Py1e {
    rng: Rng,
    draws: SharedWords,
    /// The range of keys in a window.
    width: u64,
    /// No shift is as large.
    margin: u64,
    /// Each part's first position.
    part_starts: Vec<u64>,
    /// Each part's first window.
    first_windows: Vec<u64>,
}

pub(super) fn new(
    selection: Selection,
    inputs: Inputs<'_>,
    notices: &mut Vec<String>,
) -> Result<(Spans, Box<dyn Shuffle>)> {
    let sizes = inputs.block_sizes(0)?;
    let (spans, rng) = inputs.arrange(selection);
    if spans.samples() < inputs.parts {
        return Err(invalid!(
            "The number of samples assigned to a canonical node is 0, as there are {} for {} of them: lower `num_canonical_nodes`",
            spans.samples(),
            inputs.parts
        ));
    }
    let draws = inputs.pass(&spans, || {
        let mut rng = rng.clone();
        let mut draws = Vec::with_capacity(spans.list.len());
        for part in (0..spans.parts()).map(|part| spans.part(part)) {
            let lens = spans.list[part.clone()].iter().map(|span| span.len);
            skip_shuffles(lens.clone(), &mut rng, inputs.context.cancel, |before_shuffle| {
                draws.push(Draws { before_shuffle, before_shifts: State::default(), block: 0 });
            })?;
            for (draws, len) in draws[part].iter_mut().zip(lens) {
                draws.block = sizes.start + rng.below(sizes.end - sizes.start);
                draws.before_shifts = rng.save();
                rng.skip_uniforms(len.into());
            }
        }
        Ok(bytemuck::cast_vec(draws))
    })?;
    let drawn: &[Draws] = bytemuck::cast_slice(&draws);
    if drawn.iter().zip(&spans.list).any(|(draws, span)| draws.block < span.len.into()) {
        notices.push(
            "Shuffle block size was smaller than shard size, so some shards aren't mixed with others: raise `shuffle_block_size`".into(),
        );
    }

    let longest = spans.list.iter().map(|span| span.len).max().unwrap_or(0);
    let width = (inputs.block / 2).max(longest.into()).max(MIN_WINDOW);
    let parts = || (0..spans.parts()).map(|part| spans.positions(spans.part(part)));
    let part_starts = running_totals(parts().map(|part| part.end - part.start));
    let first_windows = running_totals(parts().map(|part| (part.end - part.start).div_ceil(width)));
    Ok((
        spans,
        Box::new(Py1e { rng, draws, width, margin: sizes.end / 2 + 2, part_starts, first_windows }),
    ))
}

impl Py1e {
    fn draws(&self, span: usize) -> &Draws {
        &bytemuck::cast_slice(&self.draws)[span]
    }

    fn part(&self, part: usize) -> Range<u64> {
        self.part_starts[part]..self.part_starts[part + 1]
    }

    /// How far a span's samples may move back, and how far forward, without leaving their part.
    fn shifts(&self, spans: &Spans, span: usize, part: &Range<u64>) -> (f64, f64) {
        let positions = spans.positions_of(span);
        let limit = self.draws(span).block.saturating_sub(spans.list[span].len.into()) as f64 / 2.0;
        (
            limit.min((positions.start - part.start) as f64),
            limit.min((part.end - positions.end) as f64),
        )
    }

    /// A window's part, and its keys, which count from that part's start.
    fn keys(&self, window: usize) -> (Range<u64>, Range<u64>) {
        let number = interval_of(&self.first_windows, window as u64);
        let part = self.part(number);
        let low = (window as u64 - self.first_windows[number]) * self.width;
        (part.clone(), low..(low + self.width).min(part.end - part.start))
    }
}

impl Shuffle for Py1e {
    fn window_near(&self, _: &Spans, position: u64) -> usize {
        let part = interval_of(&self.part_starts, position);
        (self.first_windows[part] + (position - self.part_starts[part]) / self.width) as usize
    }

    fn window_len(&self, _: &Spans, window: usize) -> u64 {
        let (_, keys) = self.keys(window);
        keys.end - keys.start
    }

    fn build(&self, spans: &Spans, window: usize, cancel: &Cancel) -> Result<Vec<u64>> {
        let (part, keys) = self.keys(window);
        let first_span = spans.span_at(part.start + keys.start.saturating_sub(self.margin));
        let last_span = spans.span_at((part.start + keys.end + self.margin).min(part.end - 1));
        let mut words = reserve(1 + keys.end - keys.start, "the shuffle block")?;
        let mut sorter = Sorter::new(keys.end - keys.start);
        let mut before_window = spans.positions_of(first_span).start;

        let mut samples = Vec::new();
        for span in first_span..=last_span {
            cancel.check()?;
            let (back, forward) = self.shifts(spans, span, &part);
            let positions = spans.positions_of(span);
            let offset = (positions.start - part.start) as i64;
            let end = (positions.end - part.start) as i64;
            if end as f64 + forward < keys.start as f64 {
                before_window += positions.end - positions.start;
                continue;
            }
            if offset as f64 - back > keys.end as f64 {
                continue;
            }
            samples.clear();
            spans.append(positions, &mut samples);
            self.rng.at(self.draws(span).before_shuffle).shuffle(&mut samples);
            let mut rng = self.rng.at(self.draws(span).before_shifts);
            // A key is never negative, and never past its part's last position.
            let keyed = (offset..end).zip(&samples).map(|(position, &sample)| {
                (position as f64 + rng.uniform(-back, forward + back), sample)
            });
            before_window += sorter.add(keyed, &keys);
        }
        words.push(before_window);
        sorter.drain_into(&mut words, keys.start, cancel)?;
        Ok(words)
    }

    fn reach(&self, spans: &Spans, span: usize) -> Range<u64> {
        let positions = spans.positions_of(span);
        let part = self.part(interval_of(&self.part_starts, positions.start));
        let (back, forward) = self.shifts(spans, span, &part);
        // A sample's place after sorting strays a little from its key.
        let slack = ((back + forward) / 16.0) as u64;
        (positions.start - back as u64).saturating_sub(slack).max(part.start)
            ..(positions.end + forward as u64 + slack).min(part.end)
    }
}

/// A stable sort of samples whose keys are spread about evenly, one to each unit of their range.
struct Sorter {
    buckets: Vec<Vec<(f64, u64)>>,
    kept: Vec<(f64, u64)>,
}

impl Sorter {
    const BUCKET: usize = 1 << 12;

    fn new(keys: u64) -> Self {
        let buckets = (0..keys.div_ceil(Self::BUCKET as u64))
            .map(|_| Vec::with_capacity(Self::BUCKET * 9 / 8));
        Self { buckets: buckets.collect(), kept: Vec::new() }
    }

    /// Keeps the samples whose keys are among `keys`, and counts those that come before.
    fn add(&mut self, keyed: impl Iterator<Item = (f64, u64)>, keys: &Range<u64>) -> u64 {
        let low = keys.start as f64;
        let high = keys.end as f64;
        self.kept.resize(keyed.size_hint().0, (0.0, 0));
        // Without branches, which would be mispredicted half of the time.
        let mut before = 0;
        let mut kept = 0;
        for item in keyed {
            self.kept[kept] = item;
            before += u64::from(item.0 < low);
            kept += usize::from((item.0 >= low) & (item.0 < high));
        }
        for &item in &self.kept[..kept] {
            self.buckets[(item.0 as i64 as u64 - keys.start) as usize / Self::BUCKET].push(item);
        }
        before
    }

    fn drain_into(self, out: &mut Vec<u64>, first_key: u64, cancel: &Cancel) -> Result<()> {
        let mut sorted = self.kept;
        let mut next = vec![0; Self::BUCKET + 1];
        for bucket in self.buckets {
            cancel.check()?;
            // A counting sort by whole keys leaves each sample a few places from its own.
            let slot = |key: f64| (key as i64 as u64 - first_key) as usize % Self::BUCKET;
            next.fill(0);
            bucket.iter().for_each(|item| next[slot(item.0) + 1] += 1);
            (0..Self::BUCKET).for_each(|slot| next[slot + 1] += next[slot]);
            sorted.resize(bucket.len(), (0.0, 0));
            for item in bucket {
                sorted[next[slot(item.0)]] = item;
                next[slot(item.0)] += 1;
            }
            for mut at in 1..sorted.len() {
                while at > 0 && sorted[at - 1].0 > sorted[at].0 {
                    sorted.swap(at - 1, at);
                    at -= 1;
                }
            }
            out.extend(sorted.iter().map(|item| item.1));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_keys_keep_their_order() {
        let keyed = [(5.5, 0), (9000.0, 1), (5.25, 2), (5.5, 3), (1.0, 4), (5.25, 5), (9002.0, 6)];
        let mut sorter = Sorter::new(9000);
        let mut sorted = Vec::new();
        assert_eq!(sorter.add(keyed.into_iter(), &(2..9002)), 1);
        sorter.drain_into(&mut sorted, 2, &Cancel::never()).unwrap();
        assert_eq!(sorted, [2, 5, 0, 3, 1]);
    }
}
