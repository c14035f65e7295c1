//! An image for a processor, of which only the size is read at first.

use std::sync::Arc;

use mds_format::Value;

use super::editable::Editable;
use super::formats::{self, Source, pil};
use super::geometry::{Size, Turn};
use super::list::listed_images;
use super::packed::{Layout, Packed};
use super::picture::{DEFAULT_MAX_PIXELS, Picture};
use super::transparency::{Transparency, put_on_white};
use crate::{Cell, Error, List, Result};

/// Its pixels are those that transformers makes of Pillow's `open`: RGB, on white where it is clear.
#[derive(Clone)]
pub(crate) struct Undecoded(Content);

#[derive(Clone)]
enum Content {
    File(Arc<[u8]>, Size),
    Pixels(Picture),
}

impl Undecoded {
    /// Those of a value that has a list of images, one image, or no bytes.
    pub fn all_in(name: &str, cell: &Cell<'_>) -> Result<Vec<Self>> {
        let unfit = || {
            Error::Invalid(format!(
                "`Chat` takes images as files, `pil` values or arrays of RGB bytes, but {name:?} holds {}",
                cell.kind()
            ))
        };
        if let Some(list) = List::of(cell) {
            let each = list.items.iter().map(|item| Self::all_in(name, item));
            return Ok(each.collect::<Result<Vec<_>>>()?.concat());
        }
        if cell.is_numeric() {
            let picture = Picture::of_cell(cell, false)?.filter(|own| !own.is_normalized());
            return Ok(vec![Self(Content::Pixels(picture.ok_or_else(unfit)?))]);
        }
        let values = match listed_images(name, cell)? {
            Some(values) => values,
            None => match cell.value()?.ok_or_else(unfit)? {
                Value::Bytes([]) => Vec::new(),
                one => vec![one],
            },
        };
        let image = |value| match value {
            Value::Bytes(file) => {
                let size = Source::outline(file, DEFAULT_MAX_PIXELS)?.size();
                let size = if turn_of(file).transposes { size.transposed() } else { size };
                Ok(Self(Content::File(file.into(), size)))
            }
            Value::Image(raw) => {
                let mut packed = pil::decode(&raw, false, DEFAULT_MAX_PIXELS)?;
                clip_deep_grey(&mut packed);
                if raw.mode.ends_with('A') {
                    put_on_white(&mut packed, &Transparency::default());
                }
                Ok(Self(Content::Pixels(picture_of(Source::Packed(packed)))))
            }
            _ => Err(unfit()),
        };
        values.into_iter().map(image).collect()
    }

    pub fn size(&self) -> Size {
        match &self.0 {
            Content::File(_, size) => *size,
            Content::Pixels(picture) => picture.size(),
        }
    }

    pub(super) fn picture(&self) -> Result<Picture> {
        let file = match &self.0 {
            Content::File(file, _) => file,
            Content::Pixels(picture) => return Ok(picture.clone()),
        };
        let mut source = Source::open(file, DEFAULT_MAX_PIXELS)?;
        if let Source::Packed(packed) = &mut source {
            clip_deep_grey(packed);
            put_on_white(packed, &Transparency::of(file));
        }
        picture_of(source).upright(turn_of(file))
    }
}

/// Pillow clips where `Decode` scales, and a model must see in training what it sees in use.
fn clip_deep_grey(image: &mut Packed) {
    if let (Layout::DeepGrey, bytes, _) = image.parts_mut() {
        for [lower, upper] in bytes.as_chunks_mut().0 {
            *upper = if *upper > 0 { u8::MAX } else { *lower };
        }
    }
}

fn picture_of(source: Source) -> Picture {
    Picture::new(source, false, DEFAULT_MAX_PIXELS)
}

fn turn_of(file: &[u8]) -> Turn {
    formats::orientation(file, false).map(Turn::of_exif).unwrap_or_default()
}
