//! `validate_hash`: one process on a node hashes a file, and leaves word for the others.

use std::fs::File;
use std::io;

use mds_format::{FileInfo, HashAlgorithm};
use mds_store::Cancel;

use super::Identity;
use super::content::CachedFile;
use super::ledger::Stamp;
use crate::Result;
use crate::key::Key;
use crate::node::Lock;

impl Identity {
    /// Fails unless a file that was found on disk has the index's hash.
    pub fn validate(
        &self,
        cached: CachedFile<'_>,
        hash: HashAlgorithm,
        cancel: &Cancel,
    ) -> Result<()> {
        let (name, proof) =
            proof(cached.info, cached.file).map_err(|cause| cached.failed(cause))?;
        let state = &self.folder.state;
        let is_proven = || state.read(&name).is_some_and(|seen| seen == proof);
        let lock = Lock::wait_unless(state.lock_key(&name), self.patience, cancel, is_proven)?;
        if lock.is_some() {
            cached.check_hash(hash, cancel)?;
            state.write(&name, &proof);
        }
        Ok(())
    }

    /// Leaves word that a file which was just made has passed its hash.
    pub fn note_validated(&self, info: &FileInfo, file: &File) {
        if let Ok((name, proof)) = proof(info, file) {
            self.folder.state.write(&name, &proof);
        }
    }
}

/// The state file that says a file has passed its hash, and what it holds for this very file.
fn proof(info: &FileInfo, file: &File) -> io::Result<(String, Vec<u8>)> {
    let stamp = Stamp::of(&file.metadata()?);
    let name = format!("hashed/{}", Key::of(&info.basename));
    Ok((name, Key::of((info, stamp)).to_string().into_bytes()))
}
