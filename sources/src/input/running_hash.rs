//! A file's hash, as a by-product of reading it.

use std::sync::{Arc, Mutex, PoisonError};

use xxhash_rust::xxh3::Xxh3Default;

/// The hash of the bytes so far, and their number. Its clones share them.
#[derive(Clone, Default)]
pub struct RunningHash(Arc<Mutex<(Xxh3Default, u64)>>);

impl RunningHash {
    pub(super) fn add(&self, bytes: &[u8]) {
        let (hasher, count) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        hasher.update(bytes);
        *count += bytes.len() as u64;
    }

    /// The hash, if it is of just so many bytes.
    pub fn of_so_many(&self, bytes: u64) -> Option<u64> {
        let (hasher, count) = &*self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (*count == bytes).then(|| hasher.digest())
    }
}

impl std::fmt::Debug for RunningHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("RunningHash")
    }
}
