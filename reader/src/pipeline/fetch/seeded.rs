use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::order::Due;
use crate::shard::Sample;

/// A sample, with the seed of all that steps draw for it.
pub(crate) struct Seeded {
    pub sample: Sample,
    pub seed: u64,
    pub is_padding: bool,
    /// Whether `stats` has counted it, and still lacks its bytes.
    pub is_counted: bool,
}

impl Seeded {
    /// `place` is the sample's in the epoch's order, whichever rank reads it.
    pub(crate) fn new(sample: Sample, seed_of_run: u64, epoch: u64, place: u64) -> Self {
        let bytes = [epoch.to_le_bytes(), place.to_le_bytes()];
        let seed = xxh3_64_with_seed(bytes.as_flattened(), seed_of_run);
        Self { is_padding: place == Due::PADDING, ..Self::with_seed(sample, seed) }
    }

    pub(crate) fn with_seed(sample: Sample, seed: u64) -> Self {
        Self { sample, seed, is_padding: false, is_counted: false }
    }
}
