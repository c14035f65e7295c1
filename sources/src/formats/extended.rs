//! Records that get values from outside their file: from its folders' names, or the media that they
//! describe.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use mds_format::Column;
use mds_transform::side_by_side;

use super::{CHUNK_BYTES, Hints, Place, Reader, Records, Scratch, Visit};
use crate::Result;
use crate::bad_record::BadRecord;
use crate::field::{BYTES, Field, INT, JSON, Plain, STR};
use crate::input::{
    InputFile, REQUESTS_AT_ONCE, Whereabouts, read_whole, split_of, warn_of_left_out,
};

/// The column of a table that names each record's file, as Hugging Face has it.
pub const FILE_NAME: &str = "file_name";

/// Media at a URL are fetched side by side, up to about so many bytes.
const FETCHED_TOGETHER_BYTES: u64 = 16 << 20;

/// Which of a table's media are read.
pub enum Media<'a> {
    All,
    /// Those that the table has as its companions. The other rows are left out.
    Listed,
    /// None, and each is taken to be empty. Each record's file is noted here.
    Noted(&'a mut Vec<String>),
}

/// A record's chunk, and its number there.
type Row = (usize, usize);

/// A record's file, or what is wrong.
type Described<'a> = Result<&'a InputFile, String>;

struct Extended {
    chunks: Arc<[Box<dyn Records>]>,
    /// The records of those that it has.
    chosen: Vec<Row>,
    partition: Arc<[(String, String)]>,
    /// For each record, its column and its file's bytes, or what is wrong. Empty without media.
    media: Vec<Result<(String, Vec<u8>), String>>,
}

/// Has `read` emit a file's records, and extends them on their way.
pub fn read(
    reader: &mut Reader<'_>,
    file: &InputFile,
    mut wanted: Media<'_>,
    read: impl FnOnce(&mut Reader<'_>) -> Result<()>,
) -> Result<()> {
    let media = file.companions.iter().filter(|media| media.is_media());
    let media = media.filter_map(|media| Some((media.name.strip_prefix(file.folder())?, media)));
    let media: HashMap<_, _> = media.collect();
    if file.partition.is_empty() && media.is_empty() {
        return read(reader);
    }
    let partition: Arc<[_]> = file.partition.clone().into();
    let Reader { input, bytes_read, cancel, .. } = *reader;
    if media.is_empty() {
        let mut emit = |records: Box<dyn Records>| {
            let chosen = (0..records.len()).map(|at| (0, at)).collect();
            let (chunks, partition) = (Arc::from([records]), partition.clone());
            (reader.emit)(Box::new(Extended { chunks, chosen, partition, media: Vec::new() }))
        };
        return read(&mut Reader::new(input, bytes_read, &mut emit));
    }
    // A format for media gives the order of their names, with or without a table, and checkpoints
    // depend on that. The table is then read whole first.
    let is_by_name = input.options.format.is_some();
    // One table may describe the files of all splits.
    let mut kept_splits = HashSet::from_iter(input.options.splits.iter().map(String::as_str));
    if !kept_splits.is_empty() {
        kept_splits.extend(media.keys().filter_map(|name| split_of(name)));
    }
    let takes_all_rows = !matches!(wanted, Media::Listed);
    let mut used = HashSet::new();
    let mut emit_rows = |chunks: Vec<Box<dyn Records>>, described: Vec<(Row, Described<'_>)>| {
        for own in described.iter().filter_map(|(_, found)| found.as_ref().ok()) {
            used.insert(own.name.clone());
            if let Media::Noted(named) = &mut wanted {
                named.push(own.name.clone());
            }
        }
        let chunks: Arc<[_]> = chunks.into();
        let empty = || Extended {
            chunks: chunks.clone(),
            chosen: Vec::new(),
            partition: partition.clone(),
            media: Vec::new(),
        };
        let is_read = !matches!(wanted, Media::Noted(_));
        let mut chunk = empty();
        let mut rest = &described[..];
        while !rest.is_empty() {
            let together = rest
                .split_off(..if is_read { fetched_together(rest) } else { 1 })
                .unwrap_or_default();
            let values =
                side_by_side(together.into(), REQUESTS_AT_ONCE, cancel, |(at, found), cancel| {
                    let value = match found {
                        Ok(own) => {
                            let bytes = if is_read {
                                read_whole(own, bytes_read, cancel)?
                            } else {
                                Vec::new()
                            };
                            Ok((
                                own.format().map(|format| format.to_string()).unwrap_or_default(),
                                bytes,
                            ))
                        }
                        Err(cause) => Err(cause),
                    };
                    Result::<_>::Ok((at, value))
                })?;
            for (at, value) in values {
                chunk.chosen.push(at);
                chunk.media.push(value);
                if is_read && chunk.media_bytes() >= CHUNK_BYTES {
                    (reader.emit)(Box::new(std::mem::replace(&mut chunk, empty())))?;
                }
            }
        }
        // Even an empty one, since journals count chunks.
        if chunks.is_empty() { Ok(()) } else { (reader.emit)(Box::new(chunk)) }
    };
    let (mut chunks, mut described) = (Vec::new(), Vec::new());
    let mut take = |records: Box<dyn Records>| {
        cancel.check()?;
        let before = described.len();
        for at in 0..records.len() {
            let found = file_of(&*records, at, &media, &kept_splits);
            let found = found.filter(|found| takes_all_rows || found.is_ok());
            described.extend(found.map(|found| ((chunks.len(), at), found)));
        }
        chunks.extend((!is_by_name || described.len() > before).then_some(records));
        if is_by_name {
            return Ok(());
        }
        emit_rows(std::mem::take(&mut chunks), std::mem::take(&mut described))
    };
    read(&mut Reader::new(input, bytes_read, &mut take))?;
    described.sort_by_key(|(_, found)| found.as_ref().ok().map(|&own| &own.name));
    emit_rows(chunks, described)?;
    warn_of_left_out(
        file.companions.iter().filter(|own| own.is_media() && !used.contains(&own.name)),
        &format!(": {} has no such row", file.base_name()),
    );
    Ok(())
}

/// How many of these records' files are read at once.
fn fetched_together(described: &[(Row, Described<'_>)]) -> usize {
    let sizes = described.iter().take(REQUESTS_AT_ONCE).map_while(|(_, found)| {
        found
            .as_ref()
            .ok()
            .filter(|own| matches!(own.whereabouts, Whereabouts::Stored(..)))?
            .stat
            .size
    });
    let sums = sizes.scan(0u64, |sum, size| {
        *sum = sum.saturating_add(size);
        Some(*sum)
    });
    sums.take_while(|&sum| sum <= FETCHED_TOGETHER_BYTES).count().max(1)
}

/// `None` for a record of a split that was left out. Only files that the folder's listing
/// has are found, so no table can name one outside it.
fn file_of<'a>(
    records: &dyn Records,
    at: usize,
    media: &HashMap<&str, &'a InputFile>,
    kept_splits: &HashSet<&str>,
) -> Option<Described<'a>> {
    let mut name = None;
    let read = records.fields(at, &mut Scratch::default(), &mut |key, field| match key {
        FILE_NAME => field.with_plain(&mut |value| {
            if let Plain::Text(text) = value {
                name = Some(text.replace('\\', "/"));
            }
        }),
        _ => field.skip(),
    });
    let name = match (read, name) {
        (Err(bad), _) => return Some(Err(bad.to_string())),
        (Ok(()), Some(name)) => name,
        (Ok(()), None) => {
            return Some(Err(format!(
                "the record has no {FILE_NAME:?} to say which file it describes. To read the files without this table, give a pattern like 'DIR/**/*.jpg'"
            )));
        }
    };
    if let Some(found) = media.get(name.trim_start_matches("./")) {
        return Some(Ok(found));
    }
    let is_of_other_split = !kept_splits.is_empty()
        && split_of(&name).is_some_and(|split| !kept_splits.contains(split));
    (!is_of_other_split).then(|| Err(format!("its folder has no image, sound or video {name:?}")))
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
    /// A record's chunk, and its number there.
    fn locate(&self, at: usize) -> (&dyn Records, usize) {
        let (chunk, at) = self.chosen.get(at).copied().unwrap_or_default();
        (&*self.chunks[chunk], at)
    }

    fn media_bytes(&self) -> usize {
        self.media.iter().flatten().map(|(_, bytes)| bytes.len()).sum()
    }
}

impl Records for Extended {
    fn len(&self) -> usize {
        self.chosen.len()
    }

    fn bytes(&self) -> usize {
        let (records, _) = self.locate(0);
        records.bytes() * self.len() / records.len().max(1) + self.media_bytes()
    }

    fn place(&self, at: usize) -> Place {
        let (records, at) = self.locate(at);
        records.place(at)
    }

    fn fields(&self, at: usize, scratch: &mut Scratch, visit: Visit<'_>) -> Result<(), BadRecord> {
        let mut lacked = Vec::from_iter(self.partition.iter());
        let (records, row) = self.locate(at);
        records.fields(row, scratch, &mut |key, field| {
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
        let (records, at) = self.locate(at);
        records.text(at)
    }

    fn end(&self, at: usize) -> Option<u64> {
        let (records, at) = self.locate(at);
        records.end(at).filter(|_| self.media.is_empty())
    }

    fn hints(&self) -> Option<&Hints> {
        self.locate(0).0.hints()
    }
}
