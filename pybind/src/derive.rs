use mds_writer::Part;
use mds_writer::origin::Origin;
use pyo3::prelude::*;

use crate::blocking::{self, on_signal};
use crate::dataset::Dataset;
use crate::error::Result;
use crate::storage;

/// The bookkeeping of `derive`.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Derivation(mds_writer::derive::Derivation);

#[pymethods]
impl Derivation {
    /// Refuses a folder with results of other data, columns or functions.
    #[new]
    fn new(
        out: &Bound<'_, PyAny>,
        base: &Dataset,
        output: String,
        function: String,
    ) -> Result<Self> {
        let (store, base) = (storage::open(out)?, &base.dataset);
        let shard_sizes = Vec::from_iter(base.stored_shard_sizes());
        let read = || base.lineage().and_then(|lineage| Ok((lineage, base.spot_digest()?)));
        let (lineage, spot_digest) = blocking::call(out.py(), read)?;
        let derivation =
            mds_writer::derive::Derivation::new(store, &shard_sizes).lining_up_with(lineage);
        let origin =
            Origin { data: base.identities(), spot_digest, output, function: Some(function) };
        blocking::call(out.py(), || derivation.claim(&origin, &on_signal()))?;
        Ok(Self(derivation))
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
