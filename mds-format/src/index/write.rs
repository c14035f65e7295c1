//! Writing the index and a shard's settings, with keys sorted, as Python's `json` would.

use std::collections::BTreeMap;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::{FileInfo, Index, ShardEntry, ShardSettings, VERSION};
use crate::{Column, Format, json};

impl Index {
    /// The contents of `index.json`.
    pub fn to_json(&self) -> Vec<u8> {
        #[derive(serde::Serialize)]
        struct File<'a> {
            shards: Vec<Described<'a>>,
            version: u64,
        }
        let shards = self.shards.iter().map(|entry| Described(&entry.settings, Some(entry)));
        json::to_vec(&File { shards: shards.collect(), version: VERSION })
    }
}

impl ShardEntry {
    /// This entry as it stands in `index.json`.
    pub fn to_json(&self) -> Vec<u8> {
        json::to_vec(&Described(&self.settings, Some(self)))
    }
}

impl ShardSettings {
    /// The text that stands in each shard, between its offsets and its samples.
    pub fn to_json(&self) -> Vec<u8> {
        json::to_vec(&Described(self, None))
    }
}

/// Settings alone, or merged with the rest of an entry.
struct Described<'a>(&'a ShardSettings, Option<&'a ShardEntry>);

impl Serialize for Described<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let &Self(settings, entry) = self;
        let columns = || settings.schema.columns().iter();
        let mut map = serializer.serialize_map(None)?;
        let format = &settings.format;
        let meta = entry.and_then(ShardEntry::meta);
        let names = columns().map(Column::name);
        let encodings = columns().map(Column::encoding_name);
        if let Format::Json { .. } = format {
            map.serialize_entry("columns", &BTreeMap::from_iter(names.zip(encodings)))?;
        } else {
            map.serialize_entry("column_encodings", &Vec::from_iter(encodings))?;
            map.serialize_entry("column_names", &Vec::from_iter(names))?;
        }
        if let Format::Mds = format {
            map.serialize_entry("column_sizes", &Vec::from_iter(columns().map(Column::size)))?;
        }
        map.serialize_entry("compression", &settings.compression.map(|used| used.to_string()))?;
        map.serialize_entry("format", format.name())?;
        map.serialize_entry("hashes", &settings.hashes)?;
        format.newline().map_or(Ok(()), |newline| map.serialize_entry("newline", newline))?;
        if let Some(entry) = entry {
            map.serialize_entry("raw_data", &File(&entry.raw_data))?;
            meta.map_or(Ok(()), |meta| map.serialize_entry("raw_meta", &File(meta.raw)))?;
            map.serialize_entry("samples", &entry.samples)?;
        }
        if let Format::Separated { name: "xsv", separator, .. } = format {
            map.serialize_entry("separator", separator)?;
        }
        map.serialize_entry("size_limit", &settings.size_limit)?;
        if let Some(bytes) = entry.and_then(|entry| entry.source_bytes) {
            map.serialize_entry("source_bytes", &bytes)?;
        }
        if let Some(digest) = entry.and_then(|entry| entry.source_digest) {
            map.serialize_entry("source_digest", &digest)?;
        }
        if let Some(hash) = entry.and_then(|entry| entry.source_hash) {
            map.serialize_entry("source_hash", &hash)?;
        }
        map.serialize_entry("version", &VERSION)?;
        if let Some(entry) = entry {
            map.serialize_entry("zip_data", &entry.zip_data.as_ref().map(File))?;
            meta.map_or(Ok(()), |meta| map.serialize_entry("zip_meta", &meta.zip.map(File)))?;
        }
        map.end()
    }
}

struct File<'a>(&'a FileInfo);

impl Serialize for File<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let hashes = self.0.hashes.iter().map(|(name, digest)| (name, digest));
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("basename", &self.0.basename)?;
        map.serialize_entry("bytes", &self.0.bytes)?;
        map.serialize_entry("hashes", &BTreeMap::from_iter(hashes))?;
        map.end()
    }
}
