//! The orders whose windows are single spans, and `naive`, whose window is the epoch.

use std::ops::Range;

use mds_store::Cancel;

use super::{Inputs, Shuffle, Spans};
use crate::Result;
use crate::order::memo::{SharedWords, reserve};
use crate::order::rng::{Rng, State};
use crate::order::sampling::Selection;

/// A generator, and the state that it saved before each of its shuffles.
struct Replay {
    rng: Rng,
    states: SharedWords,
}

impl Replay {
    fn at(&self, shuffle: usize) -> Rng {
        self.rng.at(self.states.as_chunks().0[shuffle])
    }
}

/// Appends the state before each of some shuffles, and moves the generator past them.
pub(super) fn skip_shuffles(
    lens: impl Iterator<Item = u32>,
    rng: &mut Rng,
    cancel: &Cancel,
    mut keep: impl FnMut(State),
) -> Result<()> {
    for len in lens {
        cancel.check()?;
        keep(rng.save());
        rng.skip_shuffle(len.into());
    }
    Ok(())
}

struct BySpan {
    /// By unit: a shuffle before units are cut into spans, the same in every epoch.
    for_run: Option<Replay>,
    /// By span.
    for_epoch: Option<Replay>,
}

impl Shuffle for BySpan {
    fn window_near(&self, spans: &Spans, position: u64) -> usize {
        spans.span_at(position)
    }

    fn window_len(&self, spans: &Spans, window: usize) -> u64 {
        spans.list[window].len.into()
    }

    fn build(&self, spans: &Spans, window: usize, _: &Cancel) -> Result<Vec<u64>> {
        let span = spans.list[window];
        let positions = spans.positions_of(window);
        let mut words = vec![positions.start];
        match &self.for_run {
            None => spans.append(positions, &mut words),
            Some(for_run) => {
                let unit = span.unit as usize;
                let mut whole = Vec::new();
                spans.selection.append(unit, 0..spans.selection.units[unit].len, &mut whole);
                for_run.at(unit).shuffle(&mut whole);
                words.extend(&whole[span.from as usize..][..span.len as usize]);
            }
        }
        if let Some(for_epoch) = &self.for_epoch {
            for_epoch.at(window).shuffle(&mut words[1..]);
        }
        Ok(words)
    }

    fn reach(&self, spans: &Spans, span: usize) -> Range<u64> {
        spans.positions_of(span)
    }
}

pub(super) fn unshuffled(selection: Selection) -> (Spans, Box<dyn Shuffle>) {
    (Spans::stored(selection), Box::new(BySpan { for_run: None, for_epoch: None }))
}

pub(super) fn py1s(selection: Selection, inputs: Inputs<'_>) -> Result<(Spans, Box<dyn Shuffle>)> {
    let (spans, rng) = inputs.arrange(selection);
    let states = inputs.pass(&spans, || {
        let lens = spans.list.iter().map(|span| span.len);
        let mut states = Vec::new();
        skip_shuffles(lens, &mut rng.clone(), inputs.context.cancel, |state| states.extend(state))?;
        Ok(states)
    })?;
    Ok((spans, Box::new(BySpan { for_run: None, for_epoch: Some(Replay { rng, states }) })))
}

pub(super) fn py2s(selection: Selection, inputs: Inputs<'_>) -> Result<(Spans, Box<dyn Shuffle>)> {
    let cancel = inputs.context.cancel;
    let (order, rng) = inputs.run_order(&selection);
    let mut spans = Spans::cut(selection, &order, inputs.parts);

    let lens = Vec::from_iter(order.iter().map(|&unit| spans.selection.units[unit as usize].len));
    let for_run = Inputs { key: crate::key::Key::of(("py2s", &lens, inputs.run_seed)), ..inputs };
    let states = for_run.pass(&spans, || {
        let mut states = vec![State::default(); order.len()];
        let mut units = order.iter();
        skip_shuffles(lens.iter().copied(), &mut rng.clone(), cancel, |state| {
            if let Some(&unit) = units.next() {
                states[unit as usize] = state;
            }
        })?;
        Ok(states.into_flattened())
    })?;
    let for_run = Replay { rng, states };

    // Each part's spans are ordered after the samples of the part before, so the states for that
    // are saved too, behind the spans' own.
    let rng = Rng::new(inputs.epoch_seed);
    let states = inputs.pass(&spans, || {
        let mut rng = rng.clone();
        let mut states = Vec::new();
        let mut part_states = Vec::new();
        for part in 0..spans.parts() {
            part_states.extend(rng.save());
            let mut list = spans.list[spans.part(part)].to_vec();
            rng.shuffle(&mut list);
            skip_shuffles(list.iter().map(|span| span.len), &mut rng, cancel, |state| {
                states.extend(state)
            })?;
        }
        Ok([states, part_states].concat())
    })?;
    let for_epoch = Replay { rng, states };
    for part in 0..spans.parts() {
        spans.shuffle_part(part, &mut for_epoch.at(spans.list.len() + part));
    }
    Ok((spans, Box::new(BySpan { for_run: Some(for_run), for_epoch: Some(for_epoch) })))
}

struct Naive(Rng);

impl Shuffle for Naive {
    fn window_near(&self, _: &Spans, _: u64) -> usize {
        0
    }

    fn window_len(&self, spans: &Spans, _: usize) -> u64 {
        spans.samples()
    }

    fn build(&self, spans: &Spans, _: usize, cancel: &Cancel) -> Result<Vec<u64>> {
        let mut words = reserve(1 + spans.samples(), "the `naive` shuffle")?;
        words.push(0);
        spans.append(0..spans.samples(), &mut words);
        self.0.clone().shuffle_long(&mut words[1..], cancel)?;
        Ok(words)
    }

    fn reach(&self, spans: &Spans, _: usize) -> Range<u64> {
        0..spans.samples()
    }
}

pub(super) fn naive(selection: Selection, inputs: Inputs<'_>) -> (Spans, Box<dyn Shuffle>) {
    (Spans::stored(selection), Box::new(Naive(Rng::new(inputs.epoch_seed))))
}
