use std::path::Path;
use std::sync::Arc;

use mds_format::ShardEntry;

use super::open::OpenShard;
use super::sample::Sample;
use crate::{Error, Result};

/// One uncompressed shard on disk, read without a data set or a cache.
pub struct ShardFile(Arc<OpenShard>);

impl ShardFile {
    /// Opens and checks the shard that `entry` describes, below the index's `folder`.
    pub fn open(folder: &Path, entry: &ShardEntry) -> Result<Self> {
        OpenShard::open(entry, folder).map(|open| Self(open.into()))
    }

    /// One sample. Its id is its number in this shard.
    pub fn get(&self, index: usize) -> Result<Sample> {
        if index < self.0.len() {
            Ok(Sample::new(self.0.clone(), index, index as u64))
        } else {
            Err(Error::OutOfRange(format!(
                "Relative sample index {index} is not present in {}",
                self.0.path().display()
            )))
        }
    }
}
