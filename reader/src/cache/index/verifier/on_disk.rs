//! Files that are found on disk: whether they may be read, and whether they may be evicted.

use mds_format::FileInfo;
use mds_store::{Cancel, ErrorKind, Revision};

use super::baseline::{Age, FileVersion};
use super::content::{CachedFile, Depth};
use super::ledger::{Confirmation, Note, Stamp};
use super::{REMOTE_IS_AWAY, Verifier, stamp_of_index};
use crate::node::Lock;
use crate::{Error, Result};

/// What the store says of a file on disk.
enum Answer {
    Same(FileVersion),
    /// We fetched the file, and the store has another version by now.
    Replaced(FileVersion),
    Differs,
    /// The store has no whole file of that name.
    Missing,
    Unreachable,
}

impl Verifier {
    /// Fails unless a file on disk is of the data set that was opened. The error is a curable one
    /// if making the file again would mend it. Tells when the store last confirmed it, if ever.
    pub fn verify(&self, cached: CachedFile<'_>, cancel: &Cancel) -> Result<Option<Confirmation>> {
        let stat = cached.file.metadata().map_err(|cause| cached.failed(cause))?;
        let stamp = Stamp::of(&stat);
        let name = &cached.info.basename;
        let has_failed = self.memory().failed.get(name) == Some(&stamp);
        if !has_failed
            && let Some(&(accepted, confirmation)) = self.memory().accepted.get(name)
            && accepted == stamp
        {
            return Ok(confirmation);
        }
        let on_disk = FileVersion::of(&Revision::of_file(&stat));
        let confirmation = if !self.has_remote && cached.is_as_stored() {
            Some(self.verify_own(cached, on_disk, cancel)?)
        } else {
            self.verify_copy(cached, stamp, on_disk, cancel)?
        };
        self.memory().accepted.insert(name.clone(), (stamp, confirmation));
        Ok(confirmation)
    }

    /// For a file of a stream without a remote, which is the user's own.
    fn verify_own(
        &self,
        cached: CachedFile<'_>,
        on_disk: FileVersion,
        cancel: &Cancel,
    ) -> Result<Confirmation> {
        let checked = self.detector.check(&self.baseline(), &cached.info.basename, on_disk, cancel);
        match (checked, cached.info.cheapest_hash()) {
            (Err(Error::Invalid(_)), Some(hash)) => self.check_file(cached, hash, cancel)?,
            (checked, _) => checked?,
        }
        Ok(self.confirmation(on_disk))
    }

    /// For a file that was fetched or decompressed, by whomever.
    fn verify_copy(
        &self,
        cached: CachedFile<'_>,
        stamp: Stamp,
        on_disk: FileVersion,
        cancel: &Cancel,
    ) -> Result<Option<Confirmation>> {
        let info = cached.info;
        let outdated = |cause: &str| {
            Error::damaged(cached.path.display(), mds_format::Error::Corrupt(cause.into()))
        };
        if self.has_failed_own_hash(info, stamp) {
            return Err(outdated("it has changed since it was converted"));
        }
        let hash = info.cheapest_hash();
        // A note is tied to the index's hash of its file, so with one it never goes stale.
        let is_enough = |note: &Note| hash.is_some() || self.is_of_this_run(note);
        let is_verified = || self.ledger.read(info, stamp).as_ref().is_some_and(is_enough);
        let mut _lock = None;
        if !is_verified() {
            let key = self.folder.state.lock_key(("verify", &info.basename));
            _lock = Lock::wait_unless(key, self.patience, cancel, is_verified)?;
        }
        let note = self.ledger.read(info, stamp);
        if let Some(note) = note.filter(is_enough) {
            return Ok(note.confirmation.filter(|_| note.store == self.store_id));
        }
        if let Some(hash) = hash {
            self.check_file(cached, hash, cancel)?;
            self.ledger.write(info, stamp, Note { store: self.store_id, confirmation: None });
            return Ok(None);
        }
        let stored = &cached.part.stored().basename;
        match self.ask_store(cached, note, cancel)? {
            Answer::Same(version) => {
                self.detector.check(&self.baseline(), stored, version, cancel)?;
                Ok(Some(self.confirm(info, stamp, version, note)))
            }
            Answer::Replaced(version) => {
                self.detector.check(&self.baseline(), stored, version, cancel)?;
                Err(outdated(&format!("{stored} has been written again since")))
            }
            Answer::Differs if self.has_remote => {
                Err(self.origin().mismatch(format!("{} differs", info.basename)))
            }
            Answer::Differs => Err(outdated(&format!("it is not what {stored} holds"))),
            Answer::Missing | Answer::Unreachable if !self.has_remote => {
                self.verify_own(cached, on_disk, cancel).map(|_| None)
            }
            Answer::Missing | Answer::Unreachable => self.use_unchecked(info, note, on_disk),
        }
    }

    /// A file that the remote can't confirm still serves, unless something speaks against it.
    fn use_unchecked(
        &self,
        info: &FileInfo,
        note: Option<Note>,
        on_disk: FileVersion,
    ) -> Result<Option<Confirmation>> {
        let baseline = self.baseline();
        let is_of_a_rewrite =
            |confirmation: Confirmation| baseline.age_of(confirmation.remote_version) == Age::Newer;
        let doubt = match note {
            Some(note) if note.store != self.store_id => "is from another remote",
            Some(note) if note.confirmation.is_some_and(is_of_a_rewrite) => "is of a later rewrite",
            None if on_disk.modified > Some(baseline.opened_at) => {
                "was put there after the opening"
            }
            _ => return Ok(note.and_then(|note| note.confirmation)),
        };
        Err(self.origin().mismatch(format!("{} {doubt}, and can't be checked", info.basename)))
    }

    /// Whether the store confirmed a file during this run, for a reader that opened the same data.
    fn is_of_this_run(&self, note: &Note) -> bool {
        let baseline = self.baseline();
        note.store == self.store_id
            && note.confirmation.is_some_and(|confirmation| {
                confirmation.at >= baseline.opened_at
                    && confirmation.data_id == baseline.data_id()
                    && baseline.age_of(confirmation.remote_version) != Age::Newer
            })
    }

    fn confirm(
        &self,
        info: &FileInfo,
        stamp: Stamp,
        version: FileVersion,
        earlier: Option<Note>,
    ) -> Confirmation {
        let earlier =
            earlier.filter(|note| note.store == self.store_id).and_then(|note| note.confirmation);
        let was_fetched = earlier
            .is_some_and(|earlier| !earlier.is_spot_check && earlier.remote_version == version);
        let confirmation =
            Confirmation { is_spot_check: !was_fetched, ..self.confirmation(version) };
        self.ledger.write(
            info,
            stamp,
            Note { store: self.store_id, confirmation: Some(confirmation) },
        );
        confirmation
    }

    fn ask_store(
        &self,
        cached: CachedFile<'_>,
        note: Option<Note>,
        cancel: &Cancel,
    ) -> Result<Answer> {
        if self.is_unreached() || self.folder.state.read(REMOTE_IS_AWAY).is_some() {
            return Ok(Answer::Unreachable);
        }
        let confirmation = note.filter(|note| note.store == self.store_id);
        let confirmation = confirmation.and_then(|note| note.confirmation);
        let answer = match confirmation {
            Some(confirmation) => self.ask_for_version(cached, confirmation.remote_version, cancel),
            None => self.ask_for_bytes(cached, cancel),
        };
        match answer {
            Err(error) if error.is_store(ErrorKind::Cancelled) => Err(error),
            // Its source has changed.
            Err(error) if error.is_store(ErrorKind::Invalid) && cached.info.is_converted() => {
                Err(error)
            }
            Err(error) if error.is_curable() || !self.has_remote => Ok(Answer::Missing),
            Err(error) => {
                if !self.folder.state.mark(REMOTE_IS_AWAY) {
                    log::warn!(
                        "the remote can't be reached, so the cache in {} is used unchecked: {error}",
                        self.folder.local.display()
                    );
                }
                Ok(Answer::Unreachable)
            }
            answer => answer,
        }
    }

    fn ask_for_version(
        &self,
        cached: CachedFile<'_>,
        then: FileVersion,
        cancel: &Cancel,
    ) -> Result<Answer> {
        // Such a store can tell no more than the one shard that the opening compared.
        if then.tells_nothing() {
            return Ok(Answer::Same(then));
        }
        let Some(now) = self.detector.look_at(&cached.part.stored().basename, cancel)? else {
            return Ok(Answer::Missing);
        };
        match now.has_content_of(then) {
            // The same bytes, stored again, are as old as they were.
            Some(true) => Ok(Answer::Same(then)),
            Some(false) => Ok(Answer::Replaced(now)),
            None => self.ask_for_bytes(cached, cancel),
        }
    }

    fn ask_for_bytes(&self, cached: CachedFile<'_>, cancel: &Cancel) -> Result<Answer> {
        let was_refilled = stamp_of_index(&self.folder) != self.index_stamp;
        let depth = if was_refilled { Depth::Whole } else { Depth::Start };
        let compared = cached.compare(&self.detector.store, depth, cancel)?;
        Ok(compared.map_or(Answer::Differs, Answer::Same))
    }

    /// Whether the remote is known to have a file, or not to. `None` if it has to be asked.
    pub fn is_known_at_remote(&self, info: &FileInfo, stamp: Stamp) -> Option<bool> {
        let is_recent = |confirmation: Confirmation| confirmation.at >= self.at_opening.opened_at;
        let accepted = self.memory().accepted.get(&info.basename).copied();
        let remembered = accepted.filter(|(accepted, _)| *accepted == stamp);
        let noted = || self.ledger.read(info, stamp).filter(|note| note.store == self.store_id);
        if remembered.and_then(|(_, confirmation)| confirmation).is_some_and(is_recent)
            || noted().and_then(|note| note.confirmation).is_some_and(is_recent)
        {
            return Some(true);
        }
        let asked = self.memory().is_at_remote.get(&info.basename).copied();
        asked.filter(|(asked, _)| *asked == stamp).map(|(_, is_there)| is_there)
    }

    /// Asks whether the remote has a file, so that it may be evicted.
    pub fn ask_if_at_remote(&self, cached: CachedFile<'_>, cancel: &Cancel) -> Result<bool> {
        let info = cached.info;
        let stamp = Stamp::of(&cached.file.metadata().map_err(|cause| cached.failed(cause))?);
        if let Some(is_known) = self.is_known_at_remote(info, stamp) {
            return Ok(is_known);
        }
        let note = self.ledger.read(info, stamp);
        let is_there = match self.ask_store(cached, note, cancel)? {
            Answer::Same(_) | Answer::Replaced(_) => true,
            Answer::Missing | Answer::Differs => false,
            Answer::Unreachable => return Ok(false),
        };
        if !is_there && !self.folder.state.mark("warned-of-only-copy") {
            log::warn!(
                "{} doesn't have the same {}, so such files are not evicted from {}",
                self.detector.store.location(),
                cached.part.stored().basename,
                self.folder.local.display()
            );
        }
        self.memory().is_at_remote.insert(info.basename.clone(), (stamp, is_there));
        Ok(is_there)
    }
}
