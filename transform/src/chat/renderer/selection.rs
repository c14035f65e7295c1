//! Which of a conversation's answers are trained on.

use std::ops::Range;

use super::messages::{Messages, is_assistant, is_same};
use super::template::{Answer, Rendering};
use crate::chat::TrainOn;
use crate::{Error, Result};

/// The bytes to train on, in order.
pub fn trained_spans(
    messages: &Messages,
    rendering: &Rendering,
    answers: &[Answer],
    train_on: TrainOn,
) -> Result<Vec<Range<usize>>> {
    let list = &messages.list;
    let assistants = Vec::from_iter((0..list.len()).filter(|&at| is_assistant(&list[at])));
    let is_wanted = |at: usize| match train_on {
        _ if messages.is_weightless[at] => false,
        TrainOn::All => true,
        TrainOn::Assistant | TrainOn::Last => at >= messages.last_part,
    };
    let mut wanted = Vec::new();
    let mut unwanted = Vec::new();
    if train_on != TrainOn::Last && assistants.iter().all(|&at| is_wanted(at)) {
        wanted.extend(answers.iter().flat_map(|answer| answer.spans.clone()));
    } else {
        for (answer, sources) in answers.iter().zip(sources_of(answers, messages, &assistants)?) {
            if train_on == TrainOn::Last && sources.last() != assistants.last() {
                continue;
            }
            let is_trained = is_wanted(sources[0]);
            if sources.iter().any(|&at| is_wanted(at) != is_trained) {
                return Err(cannot_tell_apart());
            }
            if is_trained { &mut wanted } else { &mut unwanted }.extend(answer.spans.clone());
        }
    }
    if train_on != TrainOn::All {
        return Ok(wanted);
    }
    for at in (0..list.len()).filter(|&at| !is_wanted(at) && !is_assistant(&list[at])) {
        let turn = rendering.turns.iter().find(|turn| is_same(&turn.message, &list[at]));
        let range = turn.ok_or_else(cannot_tell_apart)?.range.clone();
        // Its first marker may be the stop of the answer before it.
        let stop = wanted.iter().find(|span| span.contains(&range.start));
        unwanted.push(stop.map_or(range.start, |span| span.end)..range.end);
    }
    Ok(complement(unwanted, rendering.text.len()))
}

/// For each answer, the indexes of the messages that it was made of.
fn sources_of<'a>(
    answers: &[Answer],
    messages: &Messages,
    assistants: &'a [usize],
) -> Result<Vec<&'a [usize]>> {
    let by_identity = answers.iter().map(|answer| {
        assistants.chunks(1).find(|at| is_same(&messages.list[at[0]], &answer.message))
    });
    // Some templates make their own messages, and merge those of one role that follow each other.
    let each = Vec::from_iter(assistants.chunks(1));
    let merged = Vec::from_iter(assistants.chunk_by(|one, next| one + 1 == *next));
    let by_order = || [each, merged].into_iter().find(|sources| sources.len() == answers.len());
    by_identity.collect::<Option<_>>().or_else(by_order).ok_or_else(cannot_tell_apart)
}

fn complement(mut spans: Vec<Range<usize>>, length: usize) -> Vec<Range<usize>> {
    spans.sort_by_key(|span| span.start);
    let mut rest = Vec::new();
    let mut start = 0;
    for span in spans.into_iter().chain(std::iter::once(length..length)) {
        rest.extend((start < span.start).then_some(start..span.start));
        start = start.max(span.end);
    }
    rest
}

fn cannot_tell_apart() -> Error {
    let cause = "the chat template merges messages that are trained on with some that are not";
    Error::BadRow(cause.into())
}
