use std::sync::Arc;

use mds_format::Value;

use crate::image::formats::Opened;
use crate::image::picture::{DEFAULT_MAX_PIXELS, Picture};
use crate::{Cell, Context, Error, Named, Result, Transform};

/// Turns a JPEG, PNG or WebP file, or a `pil` value, into RGB pixels, as Pillow's `convert` does.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Decode {
    /// Whether the array is height x width x 3, and not 3 x height x width.
    pub channels_last: bool,
    /// Whether to turn the image as its EXIF data says.
    pub apply_exif_orientation: bool,
    /// A larger image is refused. Unless set, Pillow's limit of 178,956,970.
    pub max_pixels: u64,
}

impl Default for Decode {
    fn default() -> Self {
        Self { channels_last: false, apply_exif_orientation: false, max_pixels: DEFAULT_MAX_PIXELS }
    }
}

impl Decode {
    fn open(&self, name: &str, cell: &Cell<'_>) -> Result<Picture> {
        let opened = match cell.value()? {
            Some(Value::Bytes(file)) => Opened::file(file, self.max_pixels)?,
            Some(Value::Image(raw)) => Opened::raw(&raw, self.max_pixels)?,
            _ => {
                return Err(Error::Invalid(format!(
                    "`Decode` takes bytes, jpeg, png or pil, but {name:?} holds {}",
                    cell.kind()
                )));
            }
        };
        let orientation = opened.orientation().filter(|_| self.apply_exif_orientation);
        let picture = Picture::new(opened.source, self.channels_last, self.max_pixels);
        picture.upright(orientation.unwrap_or(1))
    }
}

impl Transform for Decode {
    fn apply<'a>(&self, mut values: Named<'a>, _: &Context<'_, '_>) -> Result<Named<'a>> {
        for (name, cell) in &mut values {
            *cell = Cell::Deferred(Arc::new(self.open(name, cell)?));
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
