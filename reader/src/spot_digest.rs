//! A spot check of data without hashes, for `derive` and `export`. Its identity is only its shape,
//! which corrected labels don't change. Notes of format 2 have this digest alone.

use mds_format::Index;
use xxhash_rust::xxh3::Xxh3Default;

use crate::{Dataset, Result, Sample, Scan};

fn digest<'a>(
    indexes: impl Iterator<Item = &'a Index>,
    samples: impl Iterator<Item = Result<Sample>>,
) -> Result<u64> {
    let mut hasher = Xxh3Default::new();
    indexes.for_each(|index| hasher.update(&as_first_written(index).to_json()));
    for sample in samples {
        let sample = sample?;
        if sample.is_readable() {
            sample.fields()?.for_each(|field| hasher.update(field));
        }
    }
    Ok(hasher.digest())
}

/// An index without what may be added to it later.
fn as_first_written(index: &Index) -> Index {
    let mut index = index.clone();
    for entry in &mut index.shards {
        (entry.source_digest, entry.source_hash) = (None, None);
        if entry.settings.hashes.is_empty() {
            entry.files_mut().for_each(|file| file.hashes = Box::default());
        }
    }
    index
}

fn first_and_last(count: u64) -> impl Iterator<Item = u64> {
    count.checked_sub(1).into_iter().flat_map(|last| [0, last])
}

impl Dataset {
    /// A hash of the indexes, and of the first and the last sample.
    pub fn spot_digest(&self) -> Result<u64> {
        digest(self.indexes(), first_and_last(self.num_samples()).map(|id| self.get(id)))
    }
}

impl Scan {
    /// A hash of the index, and of the first and the last sample.
    pub fn spot_digest(&self) -> Result<u64> {
        let samples = self.samples_at(first_and_last(self.index().samples()));
        digest([self.index()].into_iter(), samples)
    }
}
