use std::path::PathBuf;

use mds_format::{
    Codec, Compression, Format, HashAlgorithm, MAX_SHARD_BYTES, Schema, ShardSettings,
};
use mds_store::{Cancel, Store};

use crate::Result;

/// Where and how to write a data set.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct WriterOptions {
    /// The folder to write into, which must be empty or absent. With a `remote` it may be `None`,
    /// for a temporary one.
    pub local: Option<PathBuf>,
    /// Where to upload each file once it is written.
    pub remote: Option<Store>,
    /// Whether to delete what `local` holds, and to replace a data set at `remote`. Otherwise
    /// either is refused.
    pub exist_ok: bool,
    /// Whether files stay in `local` after their upload.
    pub keep_local: bool,
    /// MDS, unless set. A text format takes its lines through [`write_encoded`](crate::Writer::write_encoded).
    pub format: Format,
    /// How to compress each shard.
    pub compression: Option<Compression>,
    /// Whether zstd shards are written in frames, so that readers can fetch single samples. Upstream
    /// reads those only with a recent `zstd` package.
    pub seekable: bool,
    /// The hashes to record in the index. Unless set, it gets `xxh3_64`, of which the shards say
    /// nothing, so that they are upstream's defaults. An empty list gives upstream's very index.
    pub hashes: Option<Vec<HashAlgorithm>>,
    /// The most bytes in an uncompressed shard: 64 MiB unless set. `None` fills the format's 4 GiB.
    pub size_limit: Option<u64>,
    /// Whether JPEGs get restart markers, so that crops of them decode faster. They keep their
    /// pixels. This needs the feature `images`.
    pub jpeg_tiles: bool,
    /// How many shards may be compressed, hashed and uploaded at once, each held in memory.
    pub max_workers: Option<usize>,
    /// Stops a wait for those shards.
    pub cancel: Cancel,
}

impl WriterOptions {
    /// The defaults, for writing into a folder.
    pub fn new(local: impl Into<PathBuf>) -> Self {
        Self { local: Some(local.into()), ..Self::unplaced() }
    }

    /// The defaults, for uploading to a store through a temporary folder.
    pub fn for_remote(remote: Store) -> Self {
        Self { remote: Some(remote), ..Self::unplaced() }
    }

    fn unplaced() -> Self {
        Self {
            local: None,
            remote: None,
            exist_ok: false,
            keep_local: false,
            format: Format::Mds,
            compression: None,
            seekable: false,
            hashes: None,
            size_limit: Some(1 << 26),
            jpeg_tiles: false,
            max_workers: None,
            cancel: Cancel::never(),
        }
    }

    /// Checks the options, without touching any file.
    pub fn check(&self) -> Result<()> {
        if self.seekable
            && self.compression.is_some_and(|compression| compression.codec() != Codec::Zstd)
        {
            return Err(mds_format::Error::Invalid("only zstd can be `seekable`".into()).into());
        }
        if let Some(limit) = self.size_limit.filter(|&limit| limit > MAX_SHARD_BYTES) {
            let message = format!(
                "`size_limit` must be less than 2**32, as offsets have 32 bits, but is {limit}"
            );
            return Err(mds_format::Error::Invalid(message).into());
        }
        Ok(())
    }

    /// Like [`Self::check`], and also checks that the options suit these columns.
    pub fn check_for(&self, schema: &Schema) -> Result<()> {
        self.check()?;
        if self.jpeg_tiles { crate::tiles::check(schema) } else { Ok(()) }
    }

    pub(crate) fn settings(&self, schema: Schema) -> Result<ShardSettings> {
        self.check_for(&schema)?;
        let mut settings = ShardSettings::new(schema);
        settings.format = self.format.clone();
        settings.compression = self.compression;
        settings.size_limit = self.size_limit.filter(|&limit| limit > 0);
        settings.hashes = self.hashes.iter().flatten().map(|hash| hash.name().to_owned()).collect();
        settings.hashes.sort();
        Ok(settings)
    }

    /// How many shards are stored at once, where so many threads make the samples.
    pub(crate) fn workers(&self, encoding_threads: usize) -> usize {
        let has_slow_hash = self.hashes.iter().flatten().any(|hash| !hash.is_fast());
        let is_cpu_bound = self.compression.is_some() || has_slow_hash;
        let uploads = if self.remote.is_some() { 4 } else { 2 };
        // Hashing and writing a shard take under a quarter of the CPU that encoding it does. Each
        // holds a shard's memory, and eight write more than most disks take.
        let writers = (encoding_threads / 4).clamp(uploads, 8);
        let default = if is_cpu_bound { mds_store::cores().max(writers) } else { writers };
        self.max_workers.unwrap_or(default).max(1)
    }
}
