//! Single shards from any store, with no cache, for engines that spread them over a cluster.

use mds_format::{Index, ShardEntry};
use mds_reader::Scan;
use pyo3::prelude::*;

use crate::decode::Decoder;
use crate::error::Result;
use crate::{blocking, storage};

/// The samples of the shard that `entry` describes.
#[pyfunction]
pub fn read_shard<'py>(
    remote: &Bound<'py, PyAny>,
    entry: &str,
    columns: Option<Vec<String>>,
) -> Result<Vec<Bound<'py, PyAny>>> {
    let py = remote.py();
    let index = Index { shards: vec![ShardEntry::from_json(entry.as_bytes())?] };
    let scan = Scan::with_index(storage::open(remote)?, index, blocking::on_signal());
    let samples: Vec<_> = blocking::call(py, || scan.samples().collect::<mds_reader::Result<_>>())?;
    let Some(first) = samples.first() else { return Ok(Vec::new()) };
    let decoder =
        Decoder::new(py, first.settings(), columns.as_deref(), &|cause| first.blame(cause))?;
    samples.iter().map(|sample| decoder.decode(py, sample)).collect()
}
