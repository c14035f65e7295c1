use std::fmt;
use std::sync::Arc;

use mds_format::{Column, Value};

use super::arrays::{CLIP_AXES, one_or_clip, picture_of};
use crate::image::absent::Absent;
use crate::image::formats::{self, Source, pil};
use crate::image::geometry::{Size, Turn};
use crate::image::list::{for_each_image, listed_images};
use crate::image::mask::Mask;
use crate::image::picture::{DEFAULT_MAX_PIXELS, Picture};
use crate::image::stack::clip_of;
use crate::{Cell, Context, Deferred, Error, List, Named, Result, Transform};

/// Turns a JPEG, PNG, WebP, GIF, BMP or TIFF file, or a `pil` value, into RGB pixels, as Pillow's
/// `convert` does. Of 16 bits it takes the upper 8. A list of images becomes a [`List`].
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
    /// Whether a list is the frames of one clip, which share their draws.
    pub clip: bool,
}

impl Default for Decode {
    fn default() -> Self {
        Self {
            channels_last: false,
            apply_exif_orientation: false,
            max_pixels: DEFAULT_MAX_PIXELS,
            masks: Vec::new(),
            clip: false,
        }
    }
}

/// Saved states have a hash of this text, so it names `masks` and `clip` only if they are set.
impl fmt::Debug for Decode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = f.debug_struct("Decode");
        text.field("channels_last", &self.channels_last)
            .field("apply_exif_orientation", &self.apply_exif_orientation)
            .field("max_pixels", &self.max_pixels);
        if !self.masks.is_empty() {
            text.field("masks", &self.masks);
        }
        if self.clip {
            text.field("clip", &self.clip);
        }
        text.finish()
    }
}

/// What is made of a file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    Picture,
    /// A picture's size alone.
    Outline,
    /// Even in outline it is decoded, since its type depends on its values.
    Mask,
}

impl Wanted {
    fn of(is_mask: bool, is_outline: bool) -> Self {
        match (is_mask, is_outline) {
            (true, _) => Self::Mask,
            (false, true) => Self::Outline,
            (false, false) => Self::Picture,
        }
    }
}

impl Decode {
    /// Each place in a list is decoded with those of the other lists, such as its mask.
    fn of_one<'a>(&self, mut values: Named<'a>, is_outline: bool) -> Result<Named<'a>> {
        let mut first: Option<(&str, Size)> = None;
        for (name, cell) in &mut values {
            let is_mask = self.masks.contains(name);
            let decoded = self.decoded(name, cell, Wanted::of(is_mask, is_outline))?;
            let shape = decoded.shape();
            let end = shape.len() - usize::from(self.channels_last && !is_mask);
            let size = Size { height: shape[end - 2], width: shape[end - 1] };
            *cell = Cell::Deferred(decoded);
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

    fn decoded(&self, name: &str, cell: &Cell<'_>, wanted: Wanted) -> Result<Arc<dyn Deferred>> {
        let is_mask = wanted == Wanted::Mask;
        if let Some(absent) = Absent::of_cell(cell) {
            return Ok(Arc::new(absent.clone()));
        }
        if let Some(frames) = List::of(cell) {
            let frames = frames.items.iter().map(|frame| self.decoded(name, frame, wanted));
            return clip_of(name, frames.collect::<Result<_>>()?);
        }
        if cell.is_numeric() {
            let axes = CLIP_AXES - usize::from(is_mask);
            return one_or_clip(name, cell, axes, |own| self.of_array(name, own, is_mask));
        }
        if let Some(frames) = listed_images(name, cell)? {
            let frames = frames.iter().map(|frame| self.of_file(name, frame, wanted));
            return clip_of(name, frames.collect::<Result<_>>()?);
        }
        match cell.value()? {
            Some(file @ (Value::Bytes(_) | Value::Image(_))) => self.of_file(name, &file, wanted),
            _ => Err(no_image(name, cell.kind())),
        }
    }

    fn of_array(&self, name: &str, cell: &Cell<'_>, is_mask: bool) -> Result<Arc<dyn Deferred>> {
        if is_mask {
            return Ok(Arc::new(
                Mask::of_array(name, cell, self.max_pixels)?.upright(Turn::default()),
            ));
        }
        let picture = picture_of(name, cell, self.channels_last)?;
        Ok(Arc::new(
            picture.arranged(self.channels_last, self.max_pixels)?.upright(Turn::default())?,
        ))
    }

    fn of_file(&self, name: &str, file: &Value<'_>, wanted: Wanted) -> Result<Arc<dyn Deferred>> {
        let (source, turn) = self.open(name, file, wanted)?;
        Ok(if wanted == Wanted::Mask {
            Arc::new(Mask::of_source(name, source, self.max_pixels)?.upright(turn))
        } else {
            Arc::new(Picture::new(source, self.channels_last, self.max_pixels).upright(turn)?)
        })
    }

    fn open(&self, name: &str, file: &Value<'_>, wanted: Wanted) -> Result<(Source, Turn)> {
        match file {
            Value::Bytes(file) => {
                let open = if wanted == Wanted::Outline { Source::outline } else { Source::open };
                let source = open(file, self.max_pixels)?;
                let orientation = formats::orientation(file, self.apply_exif_orientation);
                Ok((source, orientation.map(Turn::of_exif).unwrap_or_default()))
            }
            Value::Image(raw) => {
                let packed = pil::decode(raw, wanted == Wanted::Mask, self.max_pixels)?;
                let source = match wanted {
                    Wanted::Outline => Source::Outline(packed.size()),
                    _ => Source::Packed(packed),
                };
                Ok((source, Turn::default()))
            }
            _ => Err(no_image(name, "a list of other values")),
        }
    }

    /// A stored list as a list of cells. Any other value stays as it is.
    fn split(&self, name: &str, cell: &mut Cell<'_>) -> Result<()> {
        let is_mask = self.masks.iter().any(|mask| mask == name);
        let items = match List::of(cell) {
            Some(list) => list.items.clone(),
            None if cell.is_numeric() => return Ok(()),
            None => match listed_images(name, cell)? {
                Some(files) => files.iter().map(cell_of_file).collect::<Result<_>>()?,
                None => return Ok(()),
            },
        };
        let example = Arc::new(Absent::new(is_mask, self.channels_last).decoded());
        *cell = List { items, example: Some(Cell::Deferred(example)) }.into();
        Ok(())
    }
}

fn cell_of_file(file: &Value<'_>) -> Result<Cell<'static>> {
    let Value::Image(raw) = file else {
        return Ok(Cell::Bytes(file.as_bytes().unwrap_or_default().into()));
    };
    let mut bytes = Vec::new();
    raw.encode(&mut bytes)?;
    Ok(Cell::Copied(Arc::new((Column::with_size("image", "pil", None), bytes))))
}

fn is_one_file(cell: &Cell<'_>) -> bool {
    matches!(cell.value(), Ok(Some(Value::Bytes(_) | Value::Image(_))))
}

fn no_image(name: &str, kind: &str) -> Error {
    Error::Invalid(format!(
        "`Decode` takes bytes, jpeg, png, pil, arrays of pixels or a list of those, but {name:?} holds {kind}"
    ))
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
        if self.clip {
            if let Some((name, _)) = values.iter().find(|(_, cell)| is_one_file(cell)) {
                return Err(Error::Invalid(format!(
                    "`clip` is for a list of frames, but {name:?} is one file: decode a video in a function"
                )));
            }
            return self.of_one(values, context.is_outline);
        }
        values.iter_mut().try_for_each(|(name, cell)| self.split(name, cell))?;
        for_each_image(values, context, |values, own| self.of_one(values, own.is_outline))
    }

    fn identity(&self) -> String {
        format!("{self:?}")
    }

    fn identity_of_lengths(&self) -> Option<String> {
        Some(self.identity())
    }

    fn defers(&self) -> bool {
        true
    }
}
