//! The rule that a reader gives the samples of the data set that it opened, or an error.
//!
//! A shard that arrives is checked by a hash from the index, or else by its version and time in
//! the store ([`change_detector`]). One that is found on disk is checked once in a run, by its note in the
//! [`ledger`] or else by its bytes ([`content`]). The folder as a whole is checked at the opening
//! ([`origin`]). Whether a file's bytes are still whole is for [`hashed`].

mod baseline;
mod change_detector;
mod content;
mod hashed;
mod ledger;
mod on_disk;
mod origin;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use mds_format::{FileInfo, HashAlgorithm, INDEX_NAME, Index, ShardPart};
use mds_store::fork::PerProcess;
use mds_store::{Cancel, Revision, Store};
use serde::{Deserialize, Serialize};

use self::baseline::Baseline;
pub(crate) use self::baseline::FileVersion;
use self::change_detector::ChangeDetector;
pub(crate) use self::content::CachedFile;
pub(crate) use self::hashed::ExpectedHash;
pub(crate) use self::ledger::{Confirmation, Stamp};
use self::ledger::{Ledger, Note};
pub(crate) use self::origin::{CameFrom, Origin, SpotCheck};
use super::table::ShardTable;
use crate::Result;
use crate::cache::folder::Folder;
use crate::key::Key;
use crate::node::Lock;

/// In the state folder while the remote doesn't answer, so that an outage costs one wait.
const REMOTE_IS_AWAY: &str = "away";

/// What a stream's opening saw of its store.
pub(crate) enum Opening {
    /// Its index, at this time.
    Read(SystemTime, FileVersion),
    /// Nothing, since the index was given.
    NotLookedAt(SystemTime),
    /// Nothing, since the remote couldn't be reached.
    Unreached(SystemTime),
    /// What the process that opened it first saw.
    Inherited(Opener),
}

/// What a process saw when it opened a stream, for its workers to go by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Opener {
    baseline: Baseline,
    is_unreached: bool,
    /// The same for all streams that were opened together, so that one lock serves them all.
    #[serde(default)]
    opening_id: u64,
}

impl Opener {
    /// A lock that is held while the stream is open, in that process or its workers.
    pub fn sign_of_life(&self) -> Key {
        Key::of(("opener", self.opening_id))
    }
}

/// How a peer's copy of a shard stands to the data set that was opened.
pub(crate) enum PeersCopy {
    /// It is of that data set. A copy that only its hash verifies has no `confirmation`.
    Verified { confirmation: Option<Confirmation> },
    /// It was made from another version of the remote's file.
    OtherVersion,
}

/// Decides whether files belong to one stream, as it was opened.
pub(crate) struct Verifier {
    folder: Arc<Folder>,
    index: Arc<ShardTable>,
    detector: ChangeDetector,
    has_remote: bool,
    /// A hash of the store's name, for the ledger.
    store_id: u64,
    ledger: Ledger,
    at_opening: Baseline,
    was_unreached: bool,
    /// The stamp of the index on disk, at the opening.
    index_stamp: Option<Stamp>,
    patience: Duration,
    memory: PerProcess<Mutex<Memory>>,
    opening_id: u64,
    _sign_of_life: Lock,
}

#[derive(Default)]
struct Memory {
    /// The files that this process may read.
    accepted: HashMap<Box<str>, (Stamp, Option<Confirmation>)>,
    /// Those that have failed their hash. Another thread may have been accepting one just then.
    failed: HashMap<Box<str>, Stamp>,
    /// The files that have passed a hash in this run, as keys of their stamps and that hash.
    hashed: HashSet<Key>,
    /// Whether the remote has each file that it was asked about, for eviction.
    is_at_remote: HashMap<Box<str>, (Stamp, bool)>,
    /// Taken once a remote that couldn't be reached has answered.
    late_baseline: Option<Baseline>,
    /// A later index on disk, which was found to be of the same data.
    index_stamp: Option<Stamp>,
}

impl Verifier {
    pub fn new(
        folder: Arc<Folder>,
        index: Arc<ShardTable>,
        remote: Option<&Store>,
        opening: Opening,
        mut opening_id: u64,
        patience: Duration,
        cancel: &Cancel,
    ) -> Result<Self> {
        let store = remote.cloned().map_or_else(|| Store::folder(&folder.local), Ok)?;
        let store_id = Key::of(Origin::new(&folder, &store).lasting_name()).short();
        let detector = ChangeDetector::new(store, index.clone());
        let (at_opening, was_unreached) = match opening {
            Opening::Read(time, version) => {
                folder.state.remove(REMOTE_IS_AWAY);
                (detector.take_baseline(time, version, cancel)?, false)
            }
            Opening::NotLookedAt(time) => (Baseline::unseen(time), false),
            Opening::Unreached(time) => (Baseline::unseen(time), true),
            Opening::Inherited(opener) => {
                opening_id = opener.opening_id;
                (opener.baseline, opener.is_unreached)
            }
        };
        let opener = Opener { baseline: at_opening, is_unreached: was_unreached, opening_id };
        Ok(Self {
            _sign_of_life: Lock::share(opener.sign_of_life()),
            ledger: Ledger::of(&folder.local),
            index_stamp: stamp_of_index(&folder),
            has_remote: remote.is_some(),
            memory: PerProcess::new(),
            folder,
            index,
            detector,
            store_id,
            at_opening,
            was_unreached,
            opening_id,
            patience,
        })
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.get_or_default().lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn origin(&self) -> Origin<'_> {
        Origin::new(&self.folder, &self.detector.store)
    }

    pub fn opener(&self) -> Opener {
        Opener {
            baseline: self.baseline(),
            is_unreached: self.is_unreached(),
            opening_id: self.opening_id,
        }
    }

    fn baseline(&self) -> Baseline {
        self.memory().late_baseline.unwrap_or(self.at_opening)
    }

    /// Whether the remote has not answered since the opening.
    pub fn is_unreached(&self) -> bool {
        self.was_unreached && self.memory().late_baseline.is_none()
    }

    pub fn sweep(&self) {
        self.ledger.sweep_others();
    }

    /// To be called before a fetch. Fails if it would bring other data than the cache has served,
    /// or put this data among another job's.
    pub fn check_may_fetch(&self, cancel: &Cancel) -> Result<()> {
        if self.is_unreached() {
            self.check_returned_remote(cancel)?;
        }
        let stamp = stamp_of_index(&self.folder);
        if stamp.is_some() && stamp != self.index_stamp && stamp != self.memory().index_stamp {
            self.check_replaced_index(cancel)?;
            self.memory().index_stamp = stamp;
        }
        Ok(())
    }

    fn check_returned_remote(&self, cancel: &Cancel) -> Result<()> {
        let (index, version) = change_detector::fetch_index(&self.detector.store, cancel)?;
        if !index.begins_with(self.index.whole()) {
            return Err(self.origin().mismatch("its index differs"));
        }
        if !self.detector.has_hashes()
            && let SpotCheck::CouldNotBeMade(error) =
                self.origin().check_a_shard(self.index.whole(), cancel)?
        {
            return Err(error);
        }
        let opened_at = self.at_opening.opened_at;
        let mut baseline = self.detector.take_baseline(opened_at, version, cancel)?;
        baseline.written_until = baseline.written_until.min(Some(opened_at));
        self.memory().late_baseline = Some(baseline);
        Ok(())
    }

    fn check_replaced_index(&self, cancel: &Cancel) -> Result<()> {
        if self.at_opening.index.is_none() && !self.was_unreached {
            // The stream's shards were given, so the index on disk says nothing of them.
            return Ok(());
        }
        let origin = self.origin();
        let on_disk = fs::read(self.folder.find(INDEX_NAME)).ok();
        let on_disk = on_disk.and_then(|json| Index::from_json(&json).ok());
        if on_disk.is_some_and(|index| !index.begins_with(self.index.whole())) {
            return Err(origin.mismatch("another job has filled it since it was opened"));
        }
        match origin.came_from() {
            _ if self.detector.has_hashes() => Ok(()),
            CameFrom::ThisRemote => Ok(()),
            CameFrom::AnotherRemote => Err(origin.mismatch("another job has taken it over")),
            CameFrom::Unknown => match origin.check_a_shard(self.index.whole(), cancel)? {
                SpotCheck::Passed => Ok(()),
                SpotCheck::CouldNotBeMade(error) => Err(error),
            },
        }
    }

    /// Checks a stored file whose bytes are about to arrive, unless a hash will.
    pub fn check_arrival(
        &self,
        stored: &FileInfo,
        revision: &Revision,
        cancel: &Cancel,
    ) -> Result<Confirmation> {
        self.folder.state.remove(REMOTE_IS_AWAY);
        let version = FileVersion::of(revision);
        if stored.cheapest_hash().is_none() {
            self.detector.check(&self.baseline(), &stored.basename, version, cancel)?;
        }
        Ok(self.confirmation(version))
    }

    /// Checks a range of a stored file. No hash covers that, so its version and time have to.
    pub fn check_range(
        &self,
        stored: &FileInfo,
        revision: &Revision,
        cancel: &Cancel,
    ) -> Result<()> {
        self.check_may_fetch(cancel)?;
        if self.detector.is_faulty(&stored.basename) {
            return Err(self
                .detector
                .changed(format!("{} was missing or damaged", stored.basename)));
        }
        self.detector.check(&self.baseline(), &stored.basename, FileVersion::of(revision), cancel)
    }

    /// Checks a peer's raw file, which it has made from the stored one of this version. Where the index
    /// has a hash, peers have agreed on that. Otherwise the store is asked, once.
    pub fn verify_peers_copy(
        &self,
        part: ShardPart<'_>,
        etag: Option<u64>,
        cancel: &Cancel,
    ) -> Result<PeersCopy> {
        self.check_may_fetch(cancel)?;
        if self.detector.has_hashes() {
            let version = etag.map(|_| FileVersion { etag, modified: None });
            let confirmation = version.map(|version| self.confirmation(version));
            return Ok(PeersCopy::Verified { confirmation });
        }
        let name = &part.stored().basename;
        let ours = match self.detector.accepted(name) {
            Some(version) => version,
            None => FileVersion::of(&self.detector.store.revision(name, cancel)?),
        };
        self.detector.check(&self.baseline(), name, ours, cancel)?;
        Ok(if etag.is_some() && ours.etag == etag {
            PeersCopy::Verified { confirmation: Some(self.confirmation(ours)) }
        } else {
            PeersCopy::OtherVersion
        })
    }

    /// Notes that the store's file was missing or damaged, so that a mended one is accepted.
    pub fn note_faulty(&self, stored: &FileInfo) {
        self.detector.note_faulty(&stored.basename);
    }

    fn confirmation(&self, version: FileVersion) -> Confirmation {
        Confirmation {
            remote_version: version,
            at: SystemTime::now(),
            data_id: self.baseline().data_id(),
            is_spot_check: false,
        }
    }

    /// Notes a file that was just made, before it gets its name. Its stored form has passed `hash`.
    pub fn note_made(
        &self,
        info: &FileInfo,
        file: &File,
        confirmation: Option<Confirmation>,
        hash: Option<HashAlgorithm>,
    ) -> std::io::Result<()> {
        let stamp = Stamp::of(&file.metadata()?);
        hash.into_iter().for_each(|hash| self.note_hashed(ExpectedHash { info, stamp, hash }));
        self.ledger.write(info, stamp, Note { store: self.store_id, confirmation });
        self.memory().accepted.insert(info.basename.clone(), (stamp, confirmation));
        Ok(())
    }

    pub fn note_removed(&self, info: &FileInfo) {
        self.ledger.remove(info);
        self.memory().accepted.remove(&info.basename);
    }
}

fn stamp_of_index(folder: &Folder) -> Option<Stamp> {
    folder.find(INDEX_NAME).metadata().ok().map(|stat| Stamp::of(&stat))
}
