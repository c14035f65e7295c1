use mds_writer::Part;
use pyo3::prelude::*;

use crate::blocking::{self, on_signal};
use crate::error::Result;
use crate::storage;

/// The bookkeeping of `derive`.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Derivation(mds_writer::derive::Derivation);

#[pymethods]
impl Derivation {
    #[new]
    fn new(out: &Bound<'_, PyAny>, shard_sizes: Vec<u32>) -> Result<Self> {
        Ok(Self(mds_writer::derive::Derivation::new(storage::open(out)?, &shard_sizes)))
    }

    fn claim(&self, py: Python<'_>, origin: &str) -> Result<()> {
        blocking::call(py, || self.0.claim(origin, &on_signal()))
    }

    /// Each block that is yet to be written: its folder, its base shard, its first id and its end.
    fn begin(&self, py: Python<'_>, part: &str) -> Result<Vec<(String, usize, u64, u64)>> {
        let part: Part = part.parse()?;
        let blocks = blocking::call(py, || self.0.begin(part, &on_signal()))?;
        Ok(blocks
            .iter()
            .map(|block| (block.folder(), block.shard, block.samples.start, block.samples.end))
            .collect())
    }

    fn finish(&self, py: Python<'_>) -> Result<bool> {
        blocking::call(py, || self.0.finish(&on_signal()))
    }
}
