//! A data set's own shards, to cut or compress them anew.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use mds_format::{Column, Format, Shard, ShardEntry, ShardSettings};
use mds_store::Store;

use super::{CHUNK_BYTES, Place, Reader, Records, Scratch, Visit};
use crate::bad_record::BadRecord;
use crate::field::{FLOAT, Field, INT, JSON, STR};
use crate::stored::{HashCheck, RawShard, read_shard};
use crate::{Error, Result};

struct OpenShard {
    samples: Shard<Vec<u8>>,
    settings: Arc<ShardSettings>,
    place: Arc<str>,
}

struct Chunk {
    shard: Arc<OpenShard>,
    samples: Range<usize>,
    bytes: usize,
}

pub fn read(reader: &mut Reader<'_>, store: &Store, entry: &ShardEntry) -> Result<()> {
    // The new shards' hashes would hide any damage, so an old one is checked.
    let RawShard { data, meta, place, .. } =
        read_shard(store, entry, HashCheck::One, reader.cancel)?;
    reader.bytes_read.fetch_add(entry.parts().map(|part| part.stored().bytes).sum(), Relaxed);
    let samples = Shard::for_entry(data, meta, entry);
    let samples = samples.map_err(|cause| Error::Input(cause.at(&place).to_string()))?;
    let count = samples.len();
    let shard =
        Arc::new(OpenShard { samples, settings: entry.settings.clone(), place: place.into() });
    let mut start = 0;
    let mut bytes = 0;
    for end in 1..=count {
        bytes += shard.samples.sample(end - 1).map_or(0, <[u8]>::len);
        if bytes >= CHUNK_BYTES || end == count {
            (reader.emit)(Box::new(Chunk { shard: shard.clone(), samples: start..end, bytes }))?;
            start = end;
            bytes = 0;
        }
    }
    Ok(())
}

impl Records for Chunk {
    fn len(&self) -> usize {
        self.samples.len()
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn place(&self, at: usize) -> Place {
        Place::new(self.shard.place.clone(), vec![("sample", (self.samples.start + at + 1) as u64)])
    }

    fn fields(&self, at: usize, _: &mut Scratch, visit: Visit<'_>) -> Result<(), BadRecord> {
        let ShardSettings { format, schema, .. } = &*self.shard.settings;
        let stored = self.shard.samples.sample(self.samples.start + at).unwrap_or_default();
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
