//! Pieces of the format that Python's own codecs and argument checks need.

use mds_format::{Encoding, RawImage};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::error::Result;

#[pyfunction]
pub fn parse_bytes(text: &str) -> Result<u128> {
    Ok(mds_format::parse_bytes(text)?)
}

#[pyfunction]
pub fn parse_count(text: &str) -> Result<u128> {
    Ok(mds_format::parse_count(text)?)
}

/// Checks a built-in encoding's name, and gives its values' size if they all have one.
#[pyfunction]
pub fn encoded_size(encoding: &str) -> Result<Option<usize>> {
    Ok(encoding.parse::<Encoding>()?.fixed_size())
}

#[pyfunction]
pub fn pack_image(mode: &str, width: u32, height: u32, pixels: &[u8]) -> Result<Vec<u8>> {
    let mut packed = Vec::new();
    RawImage { width, height, mode, pixels }.encode(&mut packed)?;
    Ok(packed)
}

#[pyfunction]
pub fn unpack_image(data: &[u8]) -> Result<(&str, (u32, u32), &[u8])> {
    let image = RawImage::decode(data)?;
    Ok((image.mode, (image.width, image.height), image.pixels))
}

#[pyfunction]
pub fn join_list(items: Vec<PyBackedBytes>, reserved: bool) -> Result<Vec<u8>> {
    let mut joined = Vec::new();
    mds_format::join_list(&items, reserved, &mut joined)?;
    Ok(joined)
}

#[pyfunction]
pub fn split_list(data: &[u8], reserved: bool) -> Result<Vec<&[u8]>> {
    Ok(mds_format::split_list(data, reserved)?)
}
