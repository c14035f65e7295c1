//! Reading a file that is one record, or a part of one.

use std::fmt::Display;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use mds_store::Cancel;

use super::file::{InputFile, unreadable};
use crate::{Error, Result};

/// The largest record that is read.
pub const MAX_RECORD_BYTES: usize = 256 << 20;

pub fn too_large(place: impl Display, hint: &str) -> Error {
    Error::Input(format!("{place}: the record is longer than 256 MiB, the limit{hint}"))
}

/// All that is left of a file, or `None` if that is more than a record may have.
pub fn read_limited(file: impl Read, size: Option<u64>) -> io::Result<Option<Vec<u8>>> {
    let limit = MAX_RECORD_BYTES as u64;
    if size > Some(limit) {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(size.unwrap_or(0) as usize);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() <= MAX_RECORD_BYTES).then_some(bytes))
}

/// A file's bytes as they are stored, up to the most that a record may have.
pub fn read_whole(file: &InputFile, count: &Arc<AtomicU64>, cancel: &Cancel) -> Result<Vec<u8>> {
    let bytes = read_limited(file.open(count, cancel)?, file.stat.size);
    bytes
        .map_err(|cause| unreadable(&file.place(), cause))?
        .ok_or_else(|| too_large(file.place(), ""))
}
