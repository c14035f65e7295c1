//! The names of files in one value of a manifest.

use mds_format::Encoding;

use crate::bad_record::{BadRecord, excerpt};
use crate::field::{Field, Plain};
use crate::input_format::InputFormat;

#[derive(Default)]
pub struct Names {
    pub all: Vec<String>,
    pub is_list: bool,
}

impl Names {
    /// Null, empty text and an empty list all name no file.
    pub fn of(key: &str, field: Field<'_, '_>) -> Result<Self, BadRecord> {
        let found = match field {
            // A table's cell has a list as JSON. One like `17` is a name, and no number.
            Field::Cell(text, _) => {
                Ok(Self::of_list(text.as_bytes()).unwrap_or_else(|| Self::of_text(text.trim())))
            }
            Field::Typed(column, _)
                if !matches!(column.encoding(), Some(Encoding::Str | Encoding::Json)) =>
            {
                Err(format!("a value of the encoding {}", column.encoding_name()))
            }
            _ => field.with_plain(&mut |value| match value {
                Plain::Text(text) => Ok(Self::of_text(text)),
                Plain::Json(b"null") => Ok(Self::default()),
                Plain::Json(other) | Plain::Bytes(other) => {
                    Self::of_list(other).ok_or_else(|| excerpt(other))
                }
            })?,
        };
        found.map_err(|shown| {
            BadRecord::new(format!(
                "--load needs a file's name or a list of names under {key:?}, but there is {shown}"
            ))
        })
    }

    fn of_text(text: &str) -> Self {
        Self { all: Vec::from_iter((!text.is_empty()).then(|| text.into())), is_list: false }
    }

    fn of_list(json: &[u8]) -> Option<Self> {
        Some(Self { all: serde_json::from_slice(json).ok()?, is_list: true })
    }

    /// A list of one sound or video is stored as that file, since only images can be in a list.
    pub fn is_image_list(&self) -> bool {
        let is_image = |name: &String| InputFormat::of_name(name) == Some(InputFormat::Image);
        self.is_list && self.all.iter().any(is_image)
    }
}
