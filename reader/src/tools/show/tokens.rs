//! Token ids as text, in runs that are trained on or not.

use std::ops::Range;

use indicatif::HumanCount;
use mds_format::{DType, Value, json};
use mds_transform::{Cell, IGNORED, Numbers, Tokenizer};

use super::text::cut;
use crate::tools::html::escape_lines;

/// The tokens that are kept of a long run's beginning, and of its end.
const KEPT: (usize, usize) = (300, 100);
const MOST_RUNS: usize = 400;
/// A token's text may depend on those before it, as a word's leading space does.
const CONTEXT: usize = 4;

pub(super) const LEGEND: &str = "<p class=legend><span class=trained>trained on</span> \
    <span class=untrained>not trained on</span> <span class=relabelled>its label is another token</span> \
    <span class=special>special token</span> <span class=unknown>not in the vocabulary</span> \
    <span class=padding>padding</span></p>";

/// A value's integers, if it has one axis of them.
pub(super) fn integers(cell: &Cell<'_>) -> Option<Vec<i64>> {
    let numbers = match cell.value().ok()? {
        Some(Value::Json(text)) => {
            let (dtype, shape, bytes) = json::as_numbers(text)?;
            Numbers { dtype, shape: shape.into(), bytes: bytes.into() }
        }
        _ => cell.numbers().ok()??,
    };
    let are_integers = numbers.shape.len() == 1 && !numbers.dtype.is_float();
    let cast = numbers.cast(DType::I64).ok().filter(|_| are_integers)?;
    Some(bytemuck::pod_collect_to_vec(&cast.bytes))
}

pub(super) fn padding(tokens: usize) -> String {
    if tokens == 0 {
        return String::new();
    }
    format!("<span class=padding>padding × {}</span>", HumanCount(tokens as u64))
}

pub(super) fn count_trained(labels: &[i64]) -> usize {
    labels.iter().filter(|&&label| label != IGNORED).count()
}

/// What the tokens of one run have in common.
#[derive(Clone, Copy, PartialEq)]
struct Kind {
    training: &'static str,
    /// A special token's own id, so that repeats of it can be counted.
    special: Option<i64>,
    is_unknown: bool,
}

/// `labels` has one for each id, in that id's own place. Without a tokenizer, ids stay numbers.
pub(super) fn runs(ids: &[i64], labels: Option<&[i64]>, tokenizer: Option<&Tokenizer>) -> String {
    let kind = |(at, &id): (usize, &i64)| {
        let known = tokenizer.zip(u32::try_from(id).ok()).filter(|(it, id)| *id <= it.largest_id());
        Kind {
            training: match labels.map(|labels| labels[at]) {
                None => "",
                Some(IGNORED) => "untrained",
                Some(label) if label == id => "trained",
                Some(_) => "relabelled",
            },
            special: known.filter(|(tokenizer, id)| tokenizer.is_added(*id)).map(|_| id),
            is_unknown: tokenizer.is_some() && known.is_none(),
        }
    };
    let kinds = Vec::from_iter(ids.iter().enumerate().map(kind));
    let (mut html, mut start) = (String::new(), 0);
    for run in kinds.chunk_by(|one, next| one == next).take(MOST_RUNS) {
        let (Kind { training, special, is_unknown }, end) = (run[0], start + run.len());
        let text = |tokens| escape_lines(&decode(ids, tokens, tokenizer));
        let shown = match run.len() {
            count @ 3.. if special.is_some() => format!("{} × {count}", text(start..start + 1)),
            count if count <= KEPT.0 + 2 * KEPT.1 => text(start..end),
            count => {
                let left_out = cut(count - KEPT.0 - KEPT.1, "tokens");
                [text(start..start + KEPT.0), left_out, text(end - KEPT.1..end)].concat()
            }
        };
        let other = if is_unknown { " unknown" } else { special.map_or("", |_| " special") };
        html.push_str(&format!("<span class='{training}{other}'>{shown}</span>"));
        start = end;
    }
    if start < ids.len() {
        html.push_str(&cut(ids.len() - start, "tokens"));
    }
    html
}

fn decode(ids: &[i64], tokens: Range<usize>, tokenizer: Option<&Tokenizer>) -> String {
    let text = |tokens: Range<usize>| {
        let ids = ids[tokens].iter().map(|&id| u32::try_from(id).ok());
        tokenizer?.decode(&ids.collect::<Option<Vec<_>>>()?).ok()
    };
    let first = tokens.start.saturating_sub(CONTEXT);
    let in_context = || {
        let before = text(first..tokens.start)?;
        text(first..tokens.end)?.strip_prefix(&before).map(String::from)
    };
    let numbers = || ids[tokens.clone()].iter().map(|id| format!("{id} ")).collect();
    in_context().or_else(|| text(tokens.clone())).unwrap_or_else(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_follow_the_labels_and_long_ones_are_cut() {
        assert_eq!(
            runs(&[1, 2, 3, 4], Some(&[IGNORED, 2, 3, 5]), None),
            "<span class='untrained'>1 </span><span class='trained'>2 3 </span><span class='relabelled'>4 </span>"
        );
        let long = runs(&Vec::from_iter(0..10_000), None, None);
        assert!(long.contains(" 299 <span class=cut>9,600 tokens left out</span>9900 "), "{long}");
        let labels = Vec::from_iter((0..1000).map(|at| if at % 2 == 0 { 7 } else { IGNORED }));
        assert!(runs(&[7; 1000], Some(&labels), None).ends_with("600 tokens left out</span>"));
    }
}
