//! Records that get values from outside their file: from its folders' names, or the media that they
//! describe.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use mds_format::Column;

use super::{CHUNK_BYTES, Hints, Place, Reader, Records, Scratch, Visit};
use crate::Result;
use crate::bad_record::BadRecord;
use crate::field::{BYTES, Field, INT, JSON, Plain, STR};
use crate::input::{InputFile, InputFormat, read_whole, warn_of_left_out};

/// The column of a table that names each record's file, as Hugging Face has it.
pub const FILE_NAME: &str = "file_name";

struct Extended {
    records: Arc<dyn Records>,
    range: Range<usize>,
    partition: Arc<[(String, String)]>,
    /// For each record, its column and its file's bytes, or what is wrong. Empty without media.
    media: Vec<Result<(String, Vec<u8>), String>>,
}

/// Has `read` emit a file's records, and extends them on their way.
pub fn read(
    reader: &mut Reader<'_>,
    file: &InputFile,
    read: impl FnOnce(&mut Reader<'_>) -> Result<()>,
) -> Result<()> {
    let media = file.companions.iter().filter_map(|media| {
        let format = media.format().filter(|format| format.is_media())?;
        Some((media.name.strip_prefix(file.folder())?, Described { media, format, is_used: false }))
    });
    let mut media: HashMap<_, _> = media.collect();
    if file.partition.is_empty() && media.is_empty() {
        return read(reader);
    }
    let partition: Arc<[_]> = file.partition.clone().into();
    let Reader { input, bytes_read, cancel, .. } = *reader;
    let mut emit = |records: Box<dyn Records>| {
        let records: Arc<dyn Records> = records.into();
        let from = |start| Extended {
            records: records.clone(),
            range: start..records.len(),
            partition: partition.clone(),
            media: Vec::new(),
        };
        let mut chunk = from(0);
        let described = if media.is_empty() { 0 } else { records.len() };
        for at in 0..described {
            chunk.media.push(match file_of(&*records, at, &mut media) {
                Ok(found) => {
                    Ok((found.format.to_string(), read_whole(found.media, bytes_read, cancel)?))
                }
                Err(cause) => Err(cause),
            });
            if chunk.media_bytes() >= CHUNK_BYTES {
                chunk.range.end = at + 1;
                (reader.emit)(Box::new(std::mem::replace(&mut chunk, from(at + 1))))?;
            }
        }
        (reader.emit)(Box::new(chunk))
    };
    read(&mut Reader::new(input, bytes_read, &mut emit))?;
    let is_unused = |own: &&InputFile| {
        own.name
            .strip_prefix(file.folder())
            .and_then(|name| media.get(name))
            .is_some_and(|found| !found.is_used)
    };
    warn_of_left_out(
        file.companions.iter().filter(is_unused),
        &format!(": {} has no such row", file.base_name()),
    );
    Ok(())
}

#[derive(Clone, Copy)]
struct Described<'a> {
    media: &'a InputFile,
    format: InputFormat,
    is_used: bool,
}

/// Only files that the folder's listing has are found, so no table can name one outside it.
fn file_of<'a>(
    records: &dyn Records,
    at: usize,
    media: &mut HashMap<&str, Described<'a>>,
) -> Result<Described<'a>, String> {
    let mut name = None;
    let read = records.fields(at, &mut Scratch::default(), &mut |key, field| match key {
        FILE_NAME => field.with_plain(&mut |value| {
            if let Plain::Text(text) = value {
                name = Some(text.replace('\\', "/"));
            }
        }),
        _ => field.skip(),
    });
    read.map_err(|bad| bad.to_string())?;
    let name = name
        .ok_or_else(|| format!("the record has no {FILE_NAME:?} to say which file it describes"))?;
    let found = media.get_mut(name.trim_start_matches("./"));
    let found = found.ok_or_else(|| format!("its folder has no image, sound or video {name:?}"))?;
    found.is_used = true;
    Ok(*found)
}

/// A folder's name has an integer, text, or Hive's word for null.
fn partition_value(value: &str) -> (&'static Column, Cow<'_, [u8]>) {
    // `month=01` is 1, as Spark reads it.
    match value.parse::<i64>() {
        Ok(number) => (&INT, number.to_le_bytes().to_vec().into()),
        Err(_) if value == "__HIVE_DEFAULT_PARTITION__" => (&JSON, b"null".into()),
        Err(_) => (&STR, value.as_bytes().into()),
    }
}

/// The column that a folder named `key=value` gives.
#[cfg(feature = "arrow")]
pub fn partition_column(key: &str, value: &str) -> Column {
    let (natural, _) = partition_value(value);
    Column::with_size(key, natural.encoding_name(), natural.size())
}

impl Extended {
    fn media_bytes(&self) -> usize {
        self.media.iter().flatten().map(|(_, bytes)| bytes.len()).sum()
    }
}

impl Records for Extended {
    fn len(&self) -> usize {
        self.range.len()
    }

    fn bytes(&self) -> usize {
        self.records.bytes() * self.len() / self.records.len().max(1) + self.media_bytes()
    }

    fn place(&self, at: usize) -> Place {
        self.records.place(self.range.start + at)
    }

    fn fields(&self, at: usize, scratch: &mut Scratch, visit: Visit<'_>) -> Result<(), BadRecord> {
        let mut lacked = Vec::from_iter(self.partition.iter());
        self.records.fields(self.range.start + at, scratch, &mut |key, field| {
            lacked.retain(|(own, _)| own != key);
            visit(key, field)
        })?;
        for (key, value) in lacked {
            let (column, bytes) = partition_value(value);
            visit(key, Field::Typed(column, &bytes))?;
        }
        match self.media.get(at) {
            Some(Ok((key, bytes))) => visit(key, Field::Typed(&BYTES, bytes)),
            Some(Err(cause)) => Err(BadRecord::new(cause.clone())),
            None => Ok(()),
        }
    }

    fn text(&self, at: usize) -> Option<&[u8]> {
        self.records.text(self.range.start + at)
    }

    fn end(&self, at: usize) -> Option<u64> {
        self.records.end(self.range.start + at)
    }

    fn hints(&self) -> Option<&Hints> {
        self.records.hints()
    }
}
