//! Text and bytes, cut to what a person reads.

use std::fmt::Display;

use indicatif::{HumanBytes, HumanCount};

use crate::tools::html::{escape, escape_lines};

/// The characters that are kept of a long text's beginning, and of its end.
const KEPT: (usize, usize) = (1500, 500);
const SHOWN_BYTES: usize = 32;

/// Says that so many of something aren't shown.
pub(super) fn cut(count: usize, unit: &str) -> String {
    format!("<span class=cut>{} {unit} left out</span>", HumanCount(count as u64))
}

pub(super) fn fault(cause: impl Display) -> String {
    format!("<p class=fault>{}</p>", escape(mds_store::redact(&cause.to_string())))
}

/// A remark of ours on a value.
pub(super) fn caption(text: impl Display) -> String {
    format!("<small>{}</small>", escape(text))
}

pub(super) fn text(text: &str) -> String {
    let start_of = |nth| text.char_indices().nth(nth).map_or(text.len(), |(at, _)| at);
    let shown = match text.chars().count() {
        0 => return caption("empty"),
        count if count <= KEPT.0 + 2 * KEPT.1 => escape_lines(text),
        count => [
            escape_lines(&text[..start_of(KEPT.0)]),
            cut(count - KEPT.0 - KEPT.1, "characters"),
            escape_lines(&text[start_of(count - KEPT.1)..]),
        ]
        .concat(),
    };
    format!("<div class=text>{shown}</div>")
}

/// Bytes that are text are shown as that, and so is an SVG's or a web page's source.
pub(super) fn bytes(bytes: &[u8]) -> String {
    let size = caption(HumanBytes(bytes.len() as u64));
    if let Some(own) = str::from_utf8(bytes).ok().filter(|own| !own.contains('\0')) {
        return text(own) + &size;
    }
    let (first, rest) = bytes.split_at(bytes.len().min(SHOWN_BYTES));
    let digits = String::from_iter(first.iter().map(|byte| format!("{byte:02x} ")));
    let rest = if rest.is_empty() { String::new() } else { cut(rest.len(), "bytes") };
    format!("<div class=text>{digits}{rest}</div>{size}")
}
