//! Telling data sets apart without reading them through.

use mds_format::Index;
use xxhash_rust::xxh3::Xxh3Default;

use crate::{Dataset, Result, Sample, Scan};

/// Two packed corpora without hashes can have the same index, so some samples count too.
fn digest<'a>(
    indexes: impl Iterator<Item = &'a Index>,
    samples: impl Iterator<Item = Result<Sample>>,
) -> Result<u64> {
    let mut hasher = Xxh3Default::new();
    indexes.for_each(|index| hasher.update(&index.to_json()));
    for sample in samples {
        let sample = sample?;
        if sample.is_readable() {
            sample.fields()?.for_each(|field| hasher.update(field));
        }
    }
    Ok(hasher.digest())
}

fn first_and_last(count: u64) -> impl Iterator<Item = u64> {
    count.checked_sub(1).into_iter().flat_map(|last| [0, last])
}

impl Dataset {
    /// A hash of the indexes, and of the first and the last sample.
    pub fn content_digest(&self) -> Result<u64> {
        digest(self.indexes(), first_and_last(self.num_samples()).map(|id| self.get(id)))
    }
}

impl Scan {
    /// A hash of the index, and of the first and the last sample.
    pub fn content_digest(&self) -> Result<u64> {
        let samples = self.samples_at(first_and_last(self.index().samples()));
        digest([self.index()].into_iter(), samples)
    }
}
