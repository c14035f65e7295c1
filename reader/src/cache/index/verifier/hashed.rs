//! Checking a file against its hash. In a run, one process on a node does it, and leaves word for
//! the others.

use std::path::Path;
use std::time::SystemTime;

use mds_format::{FileInfo, HashAlgorithm};
use mds_store::Cancel;

use super::Verifier;
use super::content::CachedFile;
use super::ledger::Stamp;
use crate::key::Key;
use crate::node::Lock;
use crate::{Error, Result};

/// So many bytes are hashed between two signs of progress.
const BYTES_PER_HEARTBEAT: usize = 8 << 20;

/// One state of one file, and a hash that it must have.
#[derive(Clone, Copy)]
pub(crate) struct ExpectedHash<'a> {
    pub info: &'a FileInfo,
    pub stamp: Stamp,
    pub hash: HashAlgorithm,
}

impl ExpectedHash<'_> {
    fn key(self) -> Key {
        Key::of((self.info, self.stamp, self.hash.name()))
    }

    /// The state file that tells when it was last seen to hold.
    fn note_name(self) -> String {
        format!("hashed/{}", Key::of((&self.info.basename, self.hash.name())))
    }
}

/// The state file that tells that a converted shard has failed its own hash, which no opening checks.
fn name_of_failure(info: &FileInfo, stamp: Stamp) -> String {
    format!("failed/{}", Key::of((&info.basename, stamp)))
}

type TakePiece<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

impl Verifier {
    /// Fails unless a file on disk has the index's hash.
    pub fn check_file(
        &self,
        cached: CachedFile<'_>,
        hash: HashAlgorithm,
        cancel: &Cancel,
    ) -> Result<()> {
        let stamp = Stamp::of(&cached.file.metadata().map_err(|cause| cached.failed(cause))?);
        let expected = ExpectedHash { info: cached.info, stamp, hash };
        self.check_once(expected, cached.path, |take| cached.read_through(take), cancel)
    }

    /// The same for one that is in memory.
    pub fn check_bytes(
        &self,
        expected: ExpectedHash<'_>,
        (path, bytes): (&Path, &[u8]),
        cancel: &Cancel,
    ) -> Result<()> {
        let read = |take: TakePiece<'_>| bytes.chunks(BYTES_PER_HEARTBEAT).try_for_each(take);
        self.check_once(expected, path, read, cancel)
    }

    fn check_once(
        &self,
        expected: ExpectedHash<'_>,
        path: &Path,
        read: impl FnOnce(TakePiece<'_>) -> Result<()>,
        cancel: &Cancel,
    ) -> Result<()> {
        let is_done = || self.is_hashed(expected);
        if is_done() {
            return Ok(());
        }
        let key = self.folder.state.lock_key(expected.note_name());
        let Some(lock) = Lock::wait_unless(key, self.patience, cancel, is_done)? else {
            return Ok(());
        };
        let heartbeat = lock.heartbeat();
        let mut hasher = expected.hash.hasher();
        let mut hashed_bytes = 0;
        read(&mut |piece| {
            hasher.update(piece);
            hashed_bytes += piece.len();
            if hashed_bytes % BYTES_PER_HEARTBEAT == 0 {
                heartbeat.beat();
            }
            Ok(cancel.check()?)
        })?;
        if let Err(cause) = expected.info.check_hash(expected.hash, hasher) {
            // A cached file without a note is hashed before it is opened, and then made again.
            self.memory().failed.insert(expected.info.basename.clone(), expected.stamp);
            self.note_removed(expected.info);
            if expected.info.is_converted() {
                self.folder.state.mark(&name_of_failure(expected.info, expected.stamp));
            }
            return Err(Error::damaged(path.display(), cause));
        }
        self.note_hashed(expected);
        Ok(())
    }

    /// Whether a file has passed its hash on this node, since the data set was opened.
    pub fn is_hashed(&self, expected: ExpectedHash<'_>) -> bool {
        if self.memory().hashed.contains(&expected.key()) {
            return true;
        }
        let note = self.folder.state.read(&expected.note_name());
        let note = note.and_then(|json| serde_json::from_slice::<(u128, SystemTime)>(&json).ok());
        let has_passed = note
            .is_some_and(|(key, at)| Key(key) == expected.key() && at >= self.at_opening.opened_at);
        self.memory().hashed.extend(has_passed.then(|| expected.key()));
        has_passed
    }

    pub(super) fn has_failed_own_hash(&self, info: &FileInfo, stamp: Stamp) -> bool {
        info.is_converted() && self.folder.state.read(&name_of_failure(info, stamp)).is_some()
    }

    /// Leaves word that a file has passed its hash.
    pub(super) fn note_hashed(&self, expected: ExpectedHash<'_>) {
        let note = serde_json::to_vec(&(expected.key().0, SystemTime::now())).unwrap_or_default();
        self.folder.state.write(&expected.note_name(), &note);
        self.memory().hashed.insert(expected.key());
    }
}
