//! A data set's own shards, to cut or compress them anew.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use mds_format::{Column, Format, HashAlgorithm, Part, Shard, ShardEntry, ShardSettings};
use mds_store::{ErrorKind, Store};

use super::{CHUNK_BYTES, Place, Reader, Records, Scratch, Visit};
use crate::convert::bad_record::BadRecord;
use crate::convert::field::{FLOAT, Field, INT, JSON, STR};
use crate::convert::input::unreadable;
use crate::{Error, Result};

struct Open {
    shard: Shard<Vec<u8>>,
    settings: Arc<ShardSettings>,
    place: Arc<str>,
}

struct Chunk(Arc<Open>, Range<usize>, usize);

pub fn read(reader: &mut Reader<'_>, store: &Store, entry: &ShardEntry) -> Result<()> {
    let place = store.location().join(&entry.stored().basename).to_string();
    let meta = entry.meta().map(|part| fetch(reader, store, entry, part)).transpose()?;
    let shard = Shard::for_entry(fetch(reader, store, entry, entry.data())?, meta, entry);
    let shard = shard.map_err(|cause| Error::Input(cause.at(&place).to_string()))?;
    let open = Arc::new(Open { shard, settings: entry.settings.clone(), place: place.into() });
    let (mut start, mut bytes) = (0, 0);
    for end in 1..=open.shard.len() {
        bytes += open.shard.sample(end - 1).map_or(0, <[u8]>::len);
        if bytes >= CHUNK_BYTES || end == open.shard.len() {
            (reader.emit)(Box::new(Chunk(open.clone(), start..end, bytes)))?;
            (start, bytes) = (end, 0);
        }
    }
    Ok(())
}

/// A file's raw bytes. Its hash is checked, since the new shards' hashes would hide any damage.
fn fetch(
    reader: &Reader<'_>,
    store: &Store,
    entry: &ShardEntry,
    part: Part<'_>,
) -> Result<Vec<u8>> {
    let get = |part: Part<'_>| {
        store.get(&part.stored().basename, Some(part.stored().bytes), reader.cancel)
    };
    let (download, compression) = match get(part) {
        // A cache holds the decompressed files alone.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            (get(Part { zip: None, ..part }).map_err(|_| error)?, None)
        }
        download => (download?, entry.settings.compression),
    };
    let (place, limit) =
        (store.location().join(&part.stored().basename).to_string(), part.raw.bytes);
    let read = || -> io::Result<_> {
        let body: Box<dyn Read> = match compression {
            Some(compression) => compression.codec().decoder(download.body, limit)?,
            None => download.body,
        };
        let mut bytes = Vec::with_capacity(limit.min(1 << 27) as usize);
        body.take(limit.saturating_add(1)).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = read().map_err(|cause| unreadable(&place, cause))?;
    reader.bytes_read.fetch_add(part.stored().bytes, Relaxed);
    let mut hashes =
        part.raw.hashes.iter().rev().filter_map(|(name, _)| name.parse::<HashAlgorithm>().ok());
    let checked = part.raw.check_len(bytes.len() as u64).and_then(|()| match hashes.next() {
        Some(hash) => {
            let mut hasher = hash.hasher();
            hasher.update(&bytes);
            part.raw.check_hash(hash, hasher)
        }
        None => Ok(()),
    });
    checked.map(|()| bytes).map_err(|cause| Error::Input(cause.at(place).to_string()))
}

impl Records for Chunk {
    fn len(&self) -> usize {
        self.1.len()
    }

    fn bytes(&self) -> usize {
        self.2
    }

    fn place(&self, at: usize) -> Place {
        Place(self.0.place.clone(), vec![("sample", (self.1.start + at + 1) as u64)])
    }

    fn fields(&self, at: usize, _: &mut Scratch, visit: Visit<'_>) -> Result<(), BadRecord> {
        let ShardSettings { format, schema, .. } = &*self.0.settings;
        let stored = self.0.shard.sample(self.1.start + at).unwrap_or_default();
        let parsed = (*format != Format::Mds).then(|| format.to_mds(schema, stored)).transpose()?;
        let mut fields =
            schema.columns().iter().zip(schema.fields(parsed.as_deref().unwrap_or(stored))?);
        fields.try_for_each(|(column, bytes)| {
            let natural: &Column = match (format, column.encoding_name()) {
                (Format::Mds, _) => column,
                (_, "int") => &INT,
                (_, "str") => &STR,
                (_, "float") => &FLOAT,
                _ => &JSON,
            };
            visit(column.name(), Field::Typed(natural, bytes))
        })
    }
}
