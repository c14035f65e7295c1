//! Records whose values are whole files.

use super::{Place, Records, Scratch, Visit};
use crate::bad_record::{BadRecord, utf8};
use crate::field::{BYTES, Field, INT, JSON, STR};
use crate::formats::text::BOM;

#[derive(Clone, Copy)]
pub enum Content {
    Bytes,
    Text,
    Json,
    Int,
    /// Text that may be a number.
    Cell,
}

pub struct Row {
    pub place: Place,
    pub values: Vec<(String, Content, Vec<u8>)>,
    /// See [`Records::end`].
    pub end: Option<u64>,
}

impl Content {
    /// What a file with this extension holds, by WebDataset's customs.
    pub fn of_extension(extension: &str) -> Self {
        match extension.rsplit('.').next() {
            Some("txt" | "text" | "transcript") => Self::Text,
            Some("json") => Self::Json,
            Some("cls" | "cls2" | "index" | "inx" | "id") => Self::Cell,
            _ => Self::Bytes,
        }
    }
}

impl Row {
    pub fn bytes(&self) -> usize {
        self.values.iter().map(|(name, _, bytes)| name.len() + bytes.len()).sum()
    }
}

impl Records for Vec<Row> {
    fn len(&self) -> usize {
        self.len()
    }

    fn bytes(&self) -> usize {
        self.iter().map(Row::bytes).sum()
    }

    fn place(&self, at: usize) -> Place {
        self[at].place.clone()
    }

    fn end(&self, at: usize) -> Option<u64> {
        self[at].end
    }

    fn fields(&self, at: usize, scratch: &mut Scratch, visit: Visit<'_>) -> Result<(), BadRecord> {
        self[at].values.iter().try_for_each(|(name, content, bytes)| {
            let in_value = |bad: BadRecord| BadRecord::new(format!("in {name:?}, {bad}"));
            let text = || utf8(bytes.strip_prefix(BOM).unwrap_or(bytes)).map_err(in_value);
            match content {
                Content::Bytes => visit(name, Field::Typed(&BYTES, bytes)),
                Content::Int => visit(name, Field::Typed(&INT, bytes)),
                Content::Text => visit(name, Field::Typed(&STR, text()?.as_bytes())),
                Content::Cell => visit(name, Field::Cell(text()?.trim(), false)),
                Content::Json => {
                    scratch.bytes.clear();
                    mds_format::json::respell(text()?.as_bytes(), &mut scratch.bytes)
                        .map_err(|cause| in_value(cause.into()))?;
                    visit(name, Field::Typed(&JSON, &scratch.bytes))
                }
            }
        })
    }
}
