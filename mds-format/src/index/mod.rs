//! `index.json`: the list of a data set's shards.

mod read;
mod write;

use std::sync::Arc;

use crate::error::corrupt;
use crate::{Compression, Format, HashAlgorithm, Hasher, MAX_SHARD_BYTES, Result, Schema};

/// The index's file name.
pub const INDEX_NAME: &str = "index.json";

/// How the name of a shard ends that is converted from another format as it is read.
pub const CONVERTED_ENDING: &str = ".mds-converted";

/// The same, for a shard that the first releases may have made of as many samples, but of others.
pub const REDEFINED_ENDING: &str = ".2.mds-converted";

/// The version of the format that this crate reads and writes.
const VERSION: u64 = 2;

/// A data set's shards, in order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Index {
    /// The shards. Sample ids count through them in this order.
    pub shards: Vec<ShardEntry>,
}

impl Index {
    /// The number of samples in all shards.
    pub fn samples(&self) -> u64 {
        self.shards.iter().map(|shard| u64::from(shard.samples)).sum()
    }
}

/// What the index says of one shard.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ShardEntry {
    /// Shared by all entries of an index that have the same settings.
    pub settings: Arc<ShardSettings>,
    /// The number of samples.
    pub samples: u32,
    /// The shard itself.
    pub raw_data: FileInfo,
    /// Its compressed form. There is one exactly when the settings name a compression.
    pub zip_data: Option<FileInfo>,
    /// A text format's `.meta` file, and its compressed form.
    pub meta: Option<Box<(FileInfo, Option<FileInfo>)>>,
    /// For a [converted](FileInfo::is_converted) shard, the stored bytes that it is made from.
    pub source_bytes: Option<u64>,
    /// For such a shard, a hash of its files' names and sizes, and of its place in them.
    pub source_digest: Option<u64>,
    /// A hash of that file's bytes, where counting it has read them all.
    pub source_hash: Option<u64>,
}

/// One of a shard's files, in both its forms.
#[derive(Debug, Clone, Copy)]
pub struct ShardPart<'a> {
    /// The file as it is read.
    pub raw: &'a FileInfo,
    /// Its compressed form.
    pub zip: Option<&'a FileInfo>,
}

impl<'a> ShardPart<'a> {
    /// The form that the writer stored: the compressed one, if there is one.
    pub fn stored(self) -> &'a FileInfo {
        self.zip.unwrap_or(self.raw)
    }

    /// Both forms, the raw one first.
    pub fn files(self) -> impl Iterator<Item = &'a FileInfo> {
        [self.raw].into_iter().chain(self.zip)
    }
}

impl ShardEntry {
    /// An entry for a shard that was just written.
    pub fn new(
        settings: Arc<ShardSettings>,
        samples: u32,
        raw_data: FileInfo,
        zip_data: Option<FileInfo>,
    ) -> Self {
        Self {
            settings,
            samples,
            raw_data,
            zip_data,
            meta: None,
            source_bytes: None,
            source_digest: None,
            source_hash: None,
        }
    }

    /// The file that the writer stored: the compressed one, if there is one.
    pub fn stored(&self) -> &FileInfo {
        self.data().stored()
    }

    /// The bytes that come from the store, when it is fetched.
    pub fn fetched_bytes(&self) -> u64 {
        let stored = self.parts().map(|part| part.stored().bytes);
        self.source_bytes.unwrap_or(stored.fold(0, u64::saturating_add))
    }

    /// The file with the samples.
    pub fn data(&self) -> ShardPart<'_> {
        ShardPart { raw: &self.raw_data, zip: self.zip_data.as_ref() }
    }

    /// The file with their offsets, in a text format.
    pub fn meta(&self) -> Option<ShardPart<'_>> {
        self.meta.as_deref().map(|(raw, zip)| ShardPart { raw, zip: zip.as_ref() })
    }

    /// All its files, the one with the samples first.
    pub fn parts(&self) -> impl Iterator<Item = ShardPart<'_>> {
        [self.data()].into_iter().chain(self.meta())
    }

    /// Each of those in each of its forms.
    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut FileInfo> {
        let meta =
            self.meta.iter_mut().flat_map(|meta| [&mut meta.0].into_iter().chain(&mut meta.1));
        [&mut self.raw_data].into_iter().chain(&mut self.zip_data).chain(meta)
    }

    /// The entry for an index that has this one's folder at `folder` below its own.
    pub fn moved_into(mut self, folder: &str) -> Result<Self> {
        for file in self.files_mut().filter(|_| !folder.is_empty()) {
            file.basename = format!("{folder}/{}", file.basename).into();
            read::check_name(&file.basename)?;
        }
        Ok(self)
    }
}

/// The options that a shard was written with.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ShardSettings {
    /// How the samples are stored.
    pub format: Format,
    /// The columns.
    pub schema: Schema,
    /// How the stored file is compressed.
    pub compression: Option<Compression>,
    /// The names of the hashes that the writer was asked for. The index may have others.
    pub hashes: Vec<String>,
    /// The most bytes in an uncompressed shard, unless one sample alone has more.
    pub size_limit: Option<u64>,
}

impl ShardSettings {
    /// The defaults: MDS, no compression, no hashes, and shards of 64 MiB.
    pub fn new(schema: Schema) -> Self {
        Self {
            format: Format::Mds,
            schema,
            compression: None,
            hashes: Vec::new(),
            size_limit: Some(1 << 26),
        }
    }
}

/// One file of a shard.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FileInfo {
    /// Its path below the index's folder. In a parsed index, it never leaves that folder.
    pub basename: Box<str>,
    /// Its size.
    pub bytes: u64,
    /// Hexadecimal digests, each after its algorithm's name, sorted by name.
    pub hashes: Box<[(Box<str>, Box<str>)]>,
}

impl FileInfo {
    /// Whether it is made from another format as it is read. Its name then tells its content, and
    /// its size is only an estimate.
    pub fn is_converted(&self) -> bool {
        self.basename.ends_with(CONVERTED_ENDING)
    }

    /// The most bytes that the real file may have.
    pub fn most_bytes(&self) -> u64 {
        if self.is_converted() { MAX_SHARD_BYTES } else { self.bytes }
    }

    /// The digest that the index records for this algorithm.
    pub fn hash(&self, algorithm: &str) -> Option<&str> {
        self.hashes.iter().find(|(name, _)| **name == *algorithm).map(|(_, digest)| &**digest)
    }

    /// Of the hashes that the index records, the one that is quickest to check.
    pub fn cheapest_hash(&self) -> Option<HashAlgorithm> {
        crate::hash::BY_SPEED.iter().find(|name| self.hash(name).is_some())?.parse().ok()
    }

    /// The same, if it is a [fast](HashAlgorithm::is_fast) one.
    pub fn fast_hash(&self) -> Option<HashAlgorithm> {
        self.cheapest_hash().filter(|hash| hash.is_fast())
    }

    /// Checks the hash of a file's real bytes against the recorded one.
    pub fn check_hash(&self, algorithm: HashAlgorithm, hasher: Hasher) -> Result<()> {
        let name = algorithm.name();
        let found = hasher.finish();
        let listed = self.hash(name).unwrap_or_default();
        if found.eq_ignore_ascii_case(listed) {
            Ok(())
        } else {
            let source = if self.is_converted() { "its end" } else { "the index" };
            Err(corrupt!("Checksum failure: its {name} is {found}, but {source} says {listed:?}"))
        }
    }

    /// Checks a file's real size against the recorded one.
    pub fn check_len(&self, len: u64) -> Result<()> {
        match len.cmp(&self.bytes) {
            _ if self.is_converted() && len <= MAX_SHARD_BYTES => Ok(()),
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Less => {
                Err(corrupt!("it is truncated: {len} bytes, where the index says {}", self.bytes))
            }
            std::cmp::Ordering::Greater => {
                Err(corrupt!("it is longer than the {} bytes that the index says", self.bytes))
            }
        }
    }
}
