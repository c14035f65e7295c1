//! Compression and hashes, of bytes in memory.

use std::io::Read;

use mds_format::{Codec, Compression, HashAlgorithm};
use pyo3::prelude::*;

use crate::error::Result;

/// Each codec's name, and its levels.
#[pyfunction]
pub fn compression_levels() -> Vec<(&'static str, Vec<u32>)> {
    let levels = |codec: &Codec| codec.levels().into_iter().flatten().map(u32::from).collect();
    Codec::ALL.iter().map(|codec| (codec.extension(), levels(codec))).collect()
}

/// Checks a name such as `zstd:7`, and gives its codec's.
#[pyfunction]
pub fn compression_extension(name: &str) -> Result<&'static str> {
    Ok(name.parse::<Compression>()?.codec().extension())
}

#[pyfunction]
pub fn compress(py: Python<'_>, name: &str, data: &[u8]) -> Result<Vec<u8>> {
    let compression: Compression = name.parse()?;
    let mut out = Vec::new();
    py.detach(|| compression.compress(&[data], &mut out)).map_err(PyErr::from)?;
    Ok(out)
}

#[pyfunction]
pub fn decompress(py: Python<'_>, name: &str, data: &[u8]) -> Result<Vec<u8>> {
    let codec = name.parse::<Compression>()?.codec();
    let mut out = Vec::new();
    py.detach(|| codec.decoder(data, u64::MAX)?.read_to_end(&mut out)).map_err(|cause| {
        mds_format::Error::Corrupt(format!("the data can't be decompressed as {name}: {cause}"))
    })?;
    Ok(out)
}

#[pyfunction]
pub fn hash_names() -> Vec<&'static str> {
    HashAlgorithm::ALL.iter().map(|hash| hash.name()).collect()
}

#[pyfunction]
pub fn hex_digest(py: Python<'_>, name: &str, data: &[u8]) -> Result<String> {
    let hash: HashAlgorithm = name.parse()?;
    Ok(py.detach(|| hash.hex_digest(data)))
}
