//! One canonical node's partition of one epoch of one stream.
//!
//! Its spans, which are shards or ranges of them, are shuffled. Each is shuffled within itself, and
//! cut into as many slices as there are spans open at a time. A window has one slice each of that
//! many consecutive spans, and is shuffled too. So each window opens one span and finishes one.

use std::ops::Range;

use super::permutation::{Permutation, derive};
use crate::order::intervals::{interval_of, running_totals};
use crate::order::inventory::SampleRef;

/// Consecutive samples of one shard.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span {
    pub first: SampleRef,
    pub len: u64,
}

pub(super) struct NodePartition {
    spans: Vec<Span>,
    /// The samples before each span, and then all.
    starts: Vec<u64>,
    /// The running totals of `starts`. They may wrap, as only differences are used.
    start_sums: Vec<u64>,
    open: usize,
    key: Option<u64>,
}

#[derive(Default)]
pub(super) struct Window {
    pub places: Range<u64>,
    order: Permutation,
    slice_starts: Vec<u64>,
    slices: Vec<Slice>,
}

struct Slice {
    first_of_span: SampleRef,
    /// The span's samples that earlier windows have.
    offset: u64,
    order: Permutation,
}

impl NodePartition {
    /// Without a key, nothing is shuffled.
    pub fn new(stored: &[Span], open: usize, key: Option<u64>) -> Self {
        let order = Permutation::new(stored.len() as u64, key.map(|key| derive(key, 0)));
        let spans =
            Vec::from_iter((0..stored.len() as u64).map(|at| stored[order.get(at) as usize]));
        let starts = running_totals(spans.iter().map(|span| span.len));
        let start_sums = starts
            .iter()
            .scan(0u64, |sum, &start| Some(std::mem::replace(sum, sum.wrapping_add(start))));
        let start_sums = start_sums.collect();
        Self { open: open.min(spans.len()), spans, starts, start_sums, key }
    }

    pub fn len(&self) -> u64 {
        self.starts[self.spans.len()]
    }

    fn windows(&self) -> usize {
        self.spans.len() - self.open + 1
    }

    /// How many of a span's samples the windows before this one have.
    fn given(&self, span: usize, window: usize) -> u64 {
        let slices = match window {
            0 => 0,
            _ if window == self.windows() => self.open,
            _ => (window + self.open - 1).saturating_sub(span).min(self.open),
        };
        self.spans[span].len * slices as u64 / self.open as u64
    }

    fn start_of(&self, window: usize) -> u64 {
        let in_open_spans = (window..window + self.open).map(|span| self.given(span, window));
        self.starts[window] + in_open_spans.sum::<u64>()
    }

    pub fn window_at(&self, place: u64) -> Window {
        let window = first_where(1..self.windows(), |window| self.start_of(window) > place) - 1;
        let spans = window..window + self.open;
        let lens =
            spans.clone().map(|span| self.given(span, window + 1) - self.given(span, window));
        let slice_starts = running_totals(lens);
        let key_of = |number: usize| self.key.map(|key| derive(key, number as u64));
        let slices = spans.map(|span| Slice {
            first_of_span: self.spans[span].first,
            offset: self.given(span, window),
            order: Permutation::new(self.spans[span].len, key_of(2 * span + 1)),
        });
        let start = self.start_of(window);
        let len = slice_starts[self.open];
        Window {
            places: start..start + len,
            order: Permutation::new(len, key_of(2 * window + 2)),
            slices: slices.collect(),
            slice_starts,
        }
    }

    /// A window's start without the rounding of slices. The true one is less than `open` before it.
    fn rough_start_of(&self, window: usize) -> u64 {
        match window {
            0 => 0,
            _ if window == self.windows() => self.len(),
            _ => {
                let sum = self.start_sums[window + self.open].wrapping_sub(self.start_sums[window]);
                sum / self.open as u64
            }
        }
    }

    /// Places beyond which a span has no sample.
    fn reach_of(&self, span: usize) -> Range<u64> {
        let first_window = (span + 1).saturating_sub(self.open);
        let last_window = span.min(self.windows() - 1);
        let start = self.rough_start_of(first_window).saturating_sub(self.open as u64 - 1);
        start..self.rough_start_of(last_window + 1)
    }

    /// The spans that may have a sample at some of these places, each with its reach.
    pub fn reaches(&self, places: Range<u64>) -> impl Iterator<Item = (Span, Range<u64>)> {
        let first = first_where(0..self.spans.len(), |span| self.reach_of(span).end > places.start);
        let reaches = (first..self.spans.len()).map(|span| (self.spans[span], self.reach_of(span)));
        reaches.take_while(move |(_, reach)| reach.start < places.end)
    }
}

impl Window {
    #[inline]
    pub fn get(&self, place: u64) -> SampleRef {
        let shuffled = self.order.get(place - self.places.start);
        let number = interval_of(&self.slice_starts, shuffled);
        let slice = &self.slices[number];
        let in_span = slice.order.get(slice.offset + shuffled - self.slice_starts[number]);
        SampleRef(slice.first_of_span.0 + in_span)
    }
}

/// A binary search: the first number from which on `holds` does, or else the range's end.
pub(super) fn first_where(mut range: Range<usize>, mut holds: impl FnMut(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start + range.len() / 2;
        range = if holds(middle) { range.start..middle } else { middle + 1..range.end };
    }
    range.start
}
