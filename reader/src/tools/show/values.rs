//! One row's values, each in the form that suits it.

use std::collections::BTreeSet;

use indicatif::{HumanBytes, HumanCount};
use mds_format::{Value, json};
use mds_transform::{Cell, LABELS, Row, Tokenizer, labels_of};

use super::batched::{Batched, Padded};
use super::images::Gallery;
use super::meanings::Meaning;
use super::media::Embedded;
use super::numbers::{floats, number, range_of};
use super::text::{self, caption, cut, fault};
use super::{chat, tokens};
use crate::tools::html::escape;

const SHOWN_NUMBERS: usize = 24;
const MOST_ITEMS: usize = 16;
const MOST_COLUMNS: usize = 200;

/// Beside one of these, an array of floats is taken for sound.
const RATE_COLUMNS: [&str; 2] = ["sampling_rate", "sample_rate"];

/// What the values of one page have in common.
#[derive(Default)]
pub(super) struct Values {
    pub embedded: Embedded,
    pub has_tokens: bool,
    pub chats: usize,
    /// Why some ids are shown as numbers.
    pub lacking_tokenizers: BTreeSet<String>,
}

/// A row, with all that it takes to show it.
pub(super) struct RowView<'a, 'r> {
    pub row: &'a Row<'r>,
    pub meaning: &'a Meaning,
    /// The values that a transform takes for masks.
    pub masks: &'a [String],
    pub batched: &'a Batched,
}

impl RowView<'_, '_> {
    fn ids(&self, name: &str) -> Option<Vec<i64>> {
        tokens::integers(self.row.get(name).filter(|_| self.meaning.has_tokens_in(name))?)
    }

    /// The name and values of the labels that have one place for each of some ids.
    fn labels(&self, name: &str, ids: usize) -> Option<(String, Vec<i64>)> {
        [labels_of(name), LABELS.into()].into_iter().find_map(|name| {
            let labels = tokens::integers(self.row.get(&name)?).filter(|own| own.len() == ids)?;
            Some((name, labels))
        })
    }
}

impl Values {
    /// Those of a row's values that are `wanted`, after their names. Labels are marks on their ids.
    pub fn list(
        &mut self,
        view: &RowView<'_, '_>,
        wanted: &dyn Fn(&str, &Cell<'_>) -> bool,
    ) -> String {
        let cells = Vec::from_iter(view.row.iter().filter(|(name, cell)| wanted(name, cell)));
        let mut own = Row::default();
        cells.iter().take(MOST_COLUMNS).for_each(|&(name, cell)| own.set(name, cell.clone()));
        let labels = own.names().filter_map(|name| view.labels(name, view.ids(name)?.len()));
        let labels = Vec::from_iter(labels.map(|(name, _)| name));
        let gallery = Gallery::of(&own, view.masks, view.batched);
        let mut html = String::new();
        for (name, cell) in own.iter().filter(|(name, _)| !labels.iter().any(|own| own == name)) {
            let cast = view.batched.cast(name, cell);
            let cast =
                cast.map(|kind| caption(format_args!("{kind} in the batch"))).unwrap_or_default();
            let value = match (view.ids(name), gallery.show(name, &mut self.embedded)) {
                (Some(ids), _) => self.tokens(view, name, &ids),
                (None, Some(images)) => images + &about(cell) + &cast,
                (None, None) => self.value(view, name, cell) + &cast,
            };
            html += &format!("<dt>{}<dd>{value}", escape(name));
        }
        if cells.len() > MOST_COLUMNS {
            html += &format!("<dt><dd>{}", cut(cells.len() - MOST_COLUMNS, "columns"));
        }
        if html.is_empty() { html } else { format!("<dl>{html}</dl>") }
    }

    pub fn tokenizer<'a>(&mut self, meaning: &'a Meaning, name: &str) -> Option<&'a Tokenizer> {
        self.has_tokens = true;
        meaning
            .tokenizer_of(name)
            .map_err(|cause| self.lacking_tokenizers.insert(cause.clone()))
            .ok()
    }

    fn tokens(&mut self, view: &RowView<'_, '_>, name: &str, ids: &[i64]) -> String {
        let Padded { length, is_left } =
            view.batched.padded(name).unwrap_or(Padded { length: ids.len(), is_left: false });
        let count = ids.len().min(length);
        let kept = if is_left { ids.len() - count..ids.len() } else { 0..count };
        let labels = view.labels(name, ids.len());
        let labels = labels.as_ref().map(|(_, labels)| &labels[kept.clone()]);
        let runs = tokens::runs(&ids[kept], labels, self.tokenizer(view.meaning, name));
        let padding = tokens::padding(length - count);
        let both = if is_left { padding + &runs } else { runs + &padding };
        let mut about = format!("{} tokens", HumanCount(count as u64));
        about.extend(labels.map(|own| format!(", {} trained on", tokens::count_trained(own))));
        if count < ids.len() {
            about += &format!(". `Pad` cuts off {} more", ids.len() - count);
        }
        format!("<div class=text>{both}</div>{}", caption(about))
    }

    fn value(&mut self, view: &RowView<'_, '_>, name: &str, cell: &Cell<'_>) -> String {
        if cell.length().is_some() && cell.is_numeric() {
            return self.array(view.row, cell);
        }
        match cell.value() {
            Ok(Some(value)) => {
                let label = floats(cell).first().filter(|label| label.fract() == 0.0).copied();
                let class = label.and_then(|label| view.meaning.class_of(name, label as i64));
                self.plain(&value)
                    + &class.map(|own| format!("<b>{}</b>", escape(own))).unwrap_or_default()
            }
            Ok(None) => caption(cell.kind()),
            Err(cause) => fault(cause),
        }
    }

    fn plain(&mut self, value: &Value<'_>) -> String {
        match value {
            Value::Str(own) | Value::Json(own) => match chat::turns(own) {
                Some(turns) => {
                    self.chats += 1;
                    turns
                }
                // Stored JSON spells all but ASCII as escapes.
                None => match serde_json::from_str::<serde_json::Value>(own) {
                    Ok(parsed) if matches!(value, Value::Json(_)) && own.contains("\\u") => {
                        text::text(&parsed.to_string())
                    }
                    _ => text::text(own),
                },
            },
            Value::Bytes(file) => {
                self.embedded.add_if_media(file).unwrap_or_else(|| text::bytes(file))
            }
            Value::List(items) => {
                let mut html =
                    String::from_iter(items.iter().take(MOST_ITEMS).map(|it| self.plain(it)));
                html.extend(
                    (items.len() > MOST_ITEMS).then(|| cut(items.len() - MOST_ITEMS, "items")),
                );
                html + &caption(format_args!("{} items", items.len()))
            }
            other => {
                let mut shown = Vec::new();
                let rendered = json::render_value_briefly(other, &mut shown);
                rendered.map_or_else(fault, |()| text::text(&String::from_utf8_lossy(&shown)))
            }
        }
    }

    fn array(&mut self, row: &Row<'_>, cell: &Cell<'_>) -> String {
        let values = floats(cell);
        let first = Vec::from_iter(values.iter().take(SHOWN_NUMBERS).map(|&own| number(own)));
        let more = values.len() - first.len();
        let more = if more > 0 { cut(more, "values") } else { String::new() };
        let rate = RATE_COLUMNS.iter().find_map(|name| floats(row.get(name)?).pop());
        let is_waveform = cell.type_and_shape().is_ok_and(|own| {
            own.is_some_and(|(dtype, shape)| dtype.is_float() && matches!(shape[..], [_] | [1, _]))
        });
        let sound =
            rate.filter(|_| is_waveform).map(|it| self.embedded.add_waveform(&values, it as u32));
        let first = first.join("  ");
        format!("{}<div class=text>{first} {more}</div>{}", sound.unwrap_or_default(), about(cell))
    }
}

/// A file's size, or an array's type, shape and range.
fn about(cell: &Cell<'_>) -> String {
    let Ok(Some((dtype, shape))) = cell.type_and_shape() else {
        let bytes = cell.stored().map(|(_, bytes)| bytes.len()).or(cell.length());
        let size = |bytes| caption(format_args!("{}, {}", cell.kind(), HumanBytes(bytes as u64)));
        return bytes.map(size).unwrap_or_default();
    };
    let values = floats(cell);
    let range = range_of(&values);
    let range = range.map(|[least, most]| format!(", from {} to {}", number(least), number(most)));
    let html = caption(format_args!("{dtype} {shape:?}{}", range.unwrap_or_default()));
    match values.iter().filter(|value| !value.is_finite()).count() {
        0 => html,
        others => html + &fault(format_args!("{others} values are NaN or infinite")),
    }
}
