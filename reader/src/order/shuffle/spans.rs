//! Spans: units laid end to end, and cut where one canonical node's part meets the next.

use std::ops::Range;

use crate::order::intervals::{interval_of, running_totals};
use crate::order::partition::part_start;
use crate::order::rng::Rng;
use crate::order::sampling::Selection;

/// Consecutive places in one unit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    pub unit: u32,
    pub from: u32,
    pub len: u32,
}

pub(crate) struct Spans {
    pub selection: Selection,
    pub list: Vec<Span>,
    /// The first span of each canonical node's part, and then the number of spans.
    firsts: Vec<usize>,
    /// The position of each span's first sample, and then the number of samples.
    starts: Vec<u64>,
}

impl Spans {
    /// The units in stored order, as one part.
    pub fn stored(selection: Selection) -> Self {
        let order: Vec<u32> = (0..selection.units.len() as u32).collect();
        Self::cut(selection, &order, 1)
    }

    /// The units in the given order, cut into `parts` of equal size.
    pub fn cut(selection: Selection, order: &[u32], parts: u64) -> Self {
        let samples = selection.units.iter().map(|unit| u64::from(unit.len)).sum();
        let mut units = order.iter().map(|&unit| Span {
            unit,
            from: 0,
            len: selection.units[unit as usize].len,
        });
        let mut list = Vec::with_capacity(order.len() + parts as usize);
        let mut firsts = vec![0];
        let mut rest_of_unit = None;
        for part in 0..parts {
            let mut room = part_start(part + 1, parts, samples) - part_start(part, parts, samples);
            while room > 0
                && let Some(span) = rest_of_unit.take().or_else(|| units.next())
            {
                let len = room.min(span.len.into()) as u32;
                list.push(Span { len, ..span });
                rest_of_unit = (len < span.len).then(|| Span {
                    from: span.from + len,
                    len: span.len - len,
                    ..span
                });
                room -= u64::from(len);
            }
            firsts.push(list.len());
        }
        let starts = running_totals(list.iter().map(|span| span.len.into()));
        Self { selection, list, firsts, starts }
    }

    /// Reorders the spans of one part.
    pub fn shuffle_part(&mut self, part: usize, rng: &mut Rng) {
        let spans = self.part(part);
        rng.shuffle(&mut self.list[spans.clone()]);
        for span in spans {
            self.starts[span + 1] = self.starts[span] + u64::from(self.list[span].len);
        }
    }

    pub fn parts(&self) -> usize {
        self.firsts.len() - 1
    }

    /// The spans of one part.
    pub fn part(&self, part: usize) -> Range<usize> {
        self.firsts[part]..self.firsts[part + 1]
    }

    pub fn samples(&self) -> u64 {
        self.starts[self.list.len()]
    }

    /// The positions that some spans cover.
    pub fn positions(&self, spans: Range<usize>) -> Range<u64> {
        self.starts[spans.start]..self.starts[spans.end]
    }

    /// The positions that one span covers.
    pub fn positions_of(&self, span: usize) -> Range<u64> {
        self.positions(span..span + 1)
    }

    pub fn span_at(&self, position: u64) -> usize {
        interval_of(&self.starts, position)
    }

    /// Appends the samples that lie at `positions`, before any shuffle within or among spans.
    pub fn append(&self, positions: Range<u64>, out: &mut Vec<u64>) {
        for at in self.span_at(positions.start)..=self.span_at(positions.end - 1) {
            let span = self.list[at];
            let covered = self.positions_of(at);
            let place = |position: u64| {
                span.from + (position.clamp(covered.start, covered.end) - covered.start) as u32
            };
            self.selection.append(
                span.unit as usize,
                place(positions.start)..place(positions.end),
                out,
            );
        }
    }
}
