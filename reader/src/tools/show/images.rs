//! A row's images, with each mask in colours and over its image.

use mds_transform::image::{Preview, Viewable};
use mds_transform::{Cell, Row};

use super::batched::Batched;
use super::media::Embedded;
use super::text::{caption, cut, fault};

/// Of one value, such as a clip.
const MOST_IMAGES: usize = 16;
const MOST_CLASSES: usize = 24;

/// An image of one channel is taken for a mask if its name has one of these.
const MASK_WORDS: [&str; 5] = ["mask", "seg", "label", "annotation", "class"];

/// The previews of a row's values.
pub(super) struct Gallery(Vec<Shown>);

struct Shown {
    name: String,
    previews: Vec<mds_transform::Result<Preview>>,
    left_out: usize,
}

impl Gallery {
    /// `masks` names the values that a transform takes for masks.
    pub fn of(row: &Row<'_>, masks: &[String], batched: &Batched) -> Self {
        let shown = |(name, cell): (&str, &Cell<'_>)| {
            let may_be_mask = masks.iter().any(|own| own == name)
                || MASK_WORDS.iter().any(|word| name.to_lowercase().contains(word));
            let range = batched.range(name);
            let preview = |image: &Viewable<'_>| match image.preview(may_be_mask, range)? {
                dark if dark.legend.is_empty() && dark.is_nearly_black() => {
                    image.preview(true, range)
                }
                preview => Ok(preview),
            };
            let (previews, all) = match Viewable::all_in(cell) {
                Ok(all) => (all.iter().take(MOST_IMAGES).map(preview).collect(), all.len()),
                Err(cause) => (vec![Err(cause)], 1),
            };
            let left_out = all.saturating_sub(MOST_IMAGES);
            (all > 0).then(|| Shown { name: name.into(), previews, left_out })
        };
        Self(row.iter().filter_map(shown).collect())
    }

    /// `None` if this value has no image.
    pub fn show(&self, name: &str, embedded: &mut Embedded) -> Option<String> {
        let shown = self.0.iter().find(|own| own.name == name)?;
        let mut html = String::new();
        for (at, preview) in shown.previews.iter().enumerate() {
            let preview = match preview {
                Ok(preview) => preview,
                Err(cause) => {
                    html += &fault(cause);
                    continue;
                }
            };
            html += &figure(preview, &describe(preview), embedded);
            let images = self.0.iter().filter_map(|own| own.previews.get(at)?.as_ref().ok());
            let mut images =
                images.filter(|own| own.legend.is_empty() && !preview.legend.is_empty());
            if let Some(both) = images.find_map(|image| image.under(preview)) {
                html += &figure(&both, &caption("over its image"), embedded);
            }
        }
        let left_out = if shown.left_out > 0 { cut(shown.left_out, "images") } else { "".into() };
        Some(format!("<div class=images>{html}{left_out}</div>"))
    }
}

fn figure(preview: &Preview, about: &str, embedded: &mut Embedded) -> String {
    match preview.encode() {
        Ok((kind, file)) => format!("<figure>{}{about}</figure>", embedded.add(kind, &file)),
        Err(cause) => fault(cause),
    }
}

fn describe(preview: &Preview) -> String {
    let shrunk = if preview.is_shrunk() { ", shown smaller" } else { "" };
    let guess = preview.guess.as_ref().map(|guess| format!(", {guess}"));
    let (width, height) = (preview.size.width, preview.size.height);
    let mut html = caption(format_args!("{width} × {height}{shrunk}{}", guess.unwrap_or_default()));
    for (value, [red, green, blue]) in preview.legend.iter().take(MOST_CLASSES) {
        html += &format!(
            "<span class=key><i style='background:rgb({red},{green},{blue})'></i>{value}</span>"
        );
    }
    if preview.legend.len() > MOST_CLASSES {
        html += &cut(preview.legend.len() - MOST_CLASSES, "values");
    }
    html
}

/// Whether `Decode` has made it as a mask.
pub(super) fn is_mask(cell: &Cell<'_>) -> bool {
    matches!(cell, Cell::Deferred(_))
        && Viewable::all_in(cell).is_ok_and(|all| all.iter().any(Viewable::is_mask))
}

/// The width and height of each of a value's images.
pub(super) fn sizes(cell: &Cell<'_>) -> Vec<(usize, usize)> {
    let sizes = Viewable::all_in(cell).into_iter().flatten().filter_map(|own| own.size().ok());
    sizes.map(|size| (size.width, size.height)).collect()
}
