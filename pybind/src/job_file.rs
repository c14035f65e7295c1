//! A job file, for `StreamingDataset.from_config`.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::error::Result;

#[pyclass(frozen, module = "mds_streaming._native")]
pub struct JobFile(mds_reader::JobFile);

#[pymethods]
impl JobFile {
    #[staticmethod]
    fn read(path: PathBuf) -> Result<Self> {
        Ok(Self(mds_reader::JobFile::read(&path)?))
    }

    #[staticmethod]
    fn parse(text: &str) -> Result<Self> {
        Ok(Self(mds_reader::JobFile::parse(text)?))
    }

    /// The data set's arguments, as JSON.
    fn arguments(&self) -> &str {
        self.0.arguments()
    }

    /// Those of its `batches`.
    fn batch_arguments(&self) -> String {
        self.0.batch_arguments()
    }

    fn needed_batch_arguments(&self) -> Vec<&'static str> {
        self.0.needed_batch_arguments()
    }

    fn batch_size(&self, ranks: u64, replication: u64) -> Result<Option<u64>> {
        Ok(self.0.batch_size_on(ranks / replication.max(1))?)
    }
}
