//! The counts that a node keeps, for its other ranks and for later runs.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use mds_store::Cancel;
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;
use crate::key::Key;
use crate::node::{self, Heartbeat, Lock};

/// A rank that has counted no sample for this long is no longer waited for.
const PATIENCE: Duration = Duration::from_secs(60);

fn path_of(key: Key) -> Option<PathBuf> {
    node::root().map(|root| root.join("counts").join(key.to_string()))
}

/// The words that are kept under a key. One process on the node makes them, while the others wait.
pub(super) fn recall(
    key: Key,
    is_whole: impl Fn(&[u32]) -> bool,
    make: impl FnOnce(&Heartbeat) -> Result<Vec<u32>>,
    cancel: &Cancel,
) -> Result<Vec<u32>> {
    let Some(path) = path_of(key) else { return make(&Heartbeat::default()) };
    let lock = Lock::wait_unless(key, PATIENCE, cancel, || path.exists())?;
    let file = fs::read(&path).unwrap_or_default();
    if let Some((bytes, hash)) = file.split_last_chunk()
        && xxh3_64(bytes).to_le_bytes() == *hash
        && let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes))
        && is_whole(&words)
    {
        return Ok(words);
    }
    let words = make(&lock.as_ref().map(Lock::heartbeat).unwrap_or_default())?;
    let bytes: &[u8] = bytemuck::cast_slice(&words);
    node::trim(path.parent().into_iter().flat_map(fs::read_dir).flatten().flatten());
    node::write_whole(&path, &[bytes, &xxh3_64(bytes).to_le_bytes()].concat());
    Ok(words)
}

/// Removes a count that has turned out to be wrong.
pub(super) fn forget(key: Key) {
    let _ = path_of(key).map(fs::remove_file);
}
