use std::fmt;
use std::sync::Arc;

use mds_format::Value;

use crate::image::editable::Editable;
use crate::image::formats::{self, Source, pil};
use crate::image::geometry::{Size, Turn};
use crate::image::mask::Mask;
use crate::image::picture::{DEFAULT_MAX_PIXELS, Picture};
use crate::{Cell, Context, Error, Named, Result, Transform};

/// Turns a JPEG, PNG, WebP, GIF, BMP or TIFF file, or a `pil` value, into RGB pixels, as Pillow's
/// `convert` does. Of 16 bits it takes the upper 8.
#[derive(Clone)]
#[non_exhaustive]
pub struct Decode {
    /// Whether the array is height x width x 3, and not 3 x height x width.
    pub channels_last: bool,
    /// Whether to turn the image as its EXIF data says, or else its XMP.
    pub apply_exif_orientation: bool,
    /// A larger image is refused. Unless set, Pillow's limit of 178,956,970.
    pub max_pixels: u64,
    /// The values that are masks. Each keeps its stored numbers, as an array of height x width, and
    /// later transforms only move them.
    pub masks: Vec<String>,
}

impl Default for Decode {
    fn default() -> Self {
        Self {
            channels_last: false,
            apply_exif_orientation: false,
            max_pixels: DEFAULT_MAX_PIXELS,
            masks: Vec::new(),
        }
    }
}

/// Saved states have a hash of this text, so it names `masks` only if there are any.
impl fmt::Debug for Decode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = f.debug_struct("Decode");
        text.field("channels_last", &self.channels_last)
            .field("apply_exif_orientation", &self.apply_exif_orientation)
            .field("max_pixels", &self.max_pixels);
        if !self.masks.is_empty() {
            text.field("masks", &self.masks);
        }
        text.finish()
    }
}

impl Decode {
    fn turn_of(&self, file: &[u8]) -> Turn {
        let orientation = formats::orientation(file, self.apply_exif_orientation);
        orientation.map(Turn::of_exif).unwrap_or_default()
    }

    fn open(&self, name: &str, cell: &Cell<'_>, is_mask: bool) -> Result<(Source, Turn)> {
        match cell.value()? {
            Some(Value::Bytes(file)) => {
                Ok((Source::open(file, self.max_pixels)?, self.turn_of(file)))
            }
            Some(Value::Image(raw)) => {
                Ok((Source::Packed(pil::decode(&raw, is_mask, self.max_pixels)?), Turn::default()))
            }
            _ => Err(Error::Invalid(format!(
                "`Decode` takes bytes, jpeg, png or pil, but {name:?} holds {}",
                cell.kind()
            ))),
        }
    }

    fn picture(&self, name: &str, cell: &Cell<'_>, is_outline: bool) -> Result<Picture> {
        let (source, turn) = match cell.value()? {
            Some(Value::Bytes(file)) if is_outline => {
                (Source::outline(file, self.max_pixels)?, self.turn_of(file))
            }
            _ => self.open(name, cell, false)?,
        };
        let source = if is_outline { Source::Outline(source.size()) } else { source };
        Picture::new(source, self.channels_last, self.max_pixels).upright(turn)
    }

    fn mask(&self, name: &str, cell: &Cell<'_>) -> Result<Mask> {
        if cell.is_numeric() {
            return Ok(Mask::of_array(name, cell, self.max_pixels)?.upright(Turn::default()));
        }
        let (source, turn) = self.open(name, cell, true)?;
        Ok(Mask::of_source(name, source, self.max_pixels)?.upright(turn))
    }
}

impl Transform for Decode {
    fn apply<'a>(&self, mut values: Named<'a>, context: &Context<'_, '_>) -> Result<Named<'a>> {
        let names = || values.iter().map(|(name, _)| name);
        if let Some(mask) = self.masks.iter().find(|&mask| names().all(|name| name != mask)) {
            let names = Vec::from_iter(names());
            return Err(Error::Invalid(format!(
                "`masks` has {mask:?}, but `Decode` gets {names:?}"
            )));
        }
        let mut first: Option<(&str, Size)> = None;
        for (name, cell) in &mut values {
            let size;
            (size, *cell) = if self.masks.contains(name) {
                let mask = self.mask(name, cell)?;
                (mask.size(), Cell::Deferred(Arc::new(mask)))
            } else {
                let picture = self.picture(name, cell, context.is_outline)?;
                (picture.size(), Cell::Deferred(Arc::new(picture)))
            };
            // The same draws would give them different boxes, and so wrong labels.
            let (other, expected) = *first.get_or_insert((name, size));
            if size != expected && !self.masks.is_empty() {
                return Err(Error::BadRow(format!(
                    "an image and its mask must be of one size, but {other:?} has {expected}, and {name:?} has {size}"
                )));
            }
        }
        Ok(values)
    }

    fn identity(&self) -> String {
        format!("{self:?}")
    }

    fn defers(&self) -> bool {
        true
    }
}
