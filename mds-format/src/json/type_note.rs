//! JSON has no bytes and no `uint16`, so printed samples alone can't become the same samples again.
//!
//! A line may therefore end in a note of its columns' encodings, which holds for later lines too. The
//! note is written in spaces and tabs, which any reader of JSON passes over.

use crate::{Column, DType, Encoding, Result, Schema, Value};

/// Each of a note's bytes is eight blanks, and these are its first.
const MARK: &[u8] = b"mds";

/// A printed column.
#[derive(Debug, Clone, PartialEq)]
pub struct NotedColumn {
    /// Its name, encoding and size.
    pub column: Column,
    /// The type of the printed array, in a column whose arrays each have their own.
    pub dtype: Option<DType>,
}

type Entry<'a> =
    (std::borrow::Cow<'a, str>, std::borrow::Cow<'a, str>, Option<u32>, Option<&'a str>);

/// Ends the lines of one output.
#[derive(Debug, Default)]
pub struct TypeNotes {
    latest: Vec<u8>,
}

impl TypeNotes {
    /// Appends a note for a sample that has just been printed, unless the latest still holds.
    pub fn write(&mut self, schema: &Schema, sample: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let is_plain =
            |column: &Column| matches!(column.encoding(), Some(Encoding::Str | Encoding::Int));
        if self.latest.is_empty() && schema.columns().iter().all(is_plain) {
            return Ok(());
        }
        let mut entries: Vec<Entry<'_>> = Vec::new();
        for (column, bytes) in schema.columns().iter().zip(schema.fields(sample)?) {
            let has_own_type =
                matches!(column.encoding(), Some(Encoding::Array { dtype: None, .. }));
            let value = has_own_type.then(|| column.decode(bytes)).transpose()?;
            let dtype = value.as_ref().and_then(Value::as_array).map(|array| array.dtype().name());
            entries.push((
                column.name().into(),
                column.encoding_name().into(),
                column.size(),
                dtype,
            ));
        }
        let note = [MARK, &super::to_vec(&entries)].concat();
        if note != self.latest {
            let bits = note.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1));
            out.extend(bits.map(|bit| if bit == 1 { b'\t' } else { b' ' }));
            self.latest = note;
        }
        Ok(())
    }

    /// The note at the end of a line, if there is one.
    pub fn read(line: &[u8]) -> Option<Vec<NotedColumn>> {
        let blanks = &line[line.trim_ascii_end().len()..];
        let byte_of =
            |bits: &[u8]| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit == b'\t'));
        let note = Vec::from_iter(blanks.chunks_exact(8).map(byte_of));
        let entries: Vec<Entry<'_>> = serde_json::from_slice(note.strip_prefix(MARK)?).ok()?;
        let noted = entries.into_iter().map(|(name, encoding, size, dtype)| {
            let dtype = dtype.map(str::parse).transpose().ok()?;
            let known = Column::new(&name, &encoding);
            Some(NotedColumn {
                column: known.unwrap_or_else(|_| Column::with_size(&name, &encoding, size)),
                dtype,
            })
        });
        noted.collect()
    }
}
