//! The rule that a reader gives the samples of the data set that it opened, or an error.
//!
//! A shard that arrives is checked by a hash from the index, or else by its version and time in
//! the store ([`witness`]). One that is found on disk is checked once in a run, by its note in the
//! [`ledger`] or else by its bytes ([`content`]). The folder as a whole is checked at the opening
//! ([`origin`]).

mod baseline;
mod content;
mod ledger;
mod on_disk;
mod origin;
mod validated;
mod witness;

use std::collections::HashMap;
use std::fs::{self, File};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use mds_format::{FileInfo, HashAlgorithm, INDEX_NAME, Index, Part};
use mds_store::fork::PerProcess;
use mds_store::{Cancel, Revision, Store};
use serde::{Deserialize, Serialize};

pub(crate) use self::baseline::Sighting;
use self::baseline::{Age, Baseline};
pub(crate) use self::content::{CachedFile, any_hash};
pub(crate) use self::ledger::{Confirmation, Stamp};
use self::ledger::{Ledger, Note};
pub(crate) use self::origin::{CameFrom, Origin, SpotCheck};
use self::witness::Witness;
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
    Read(SystemTime, Sighting),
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
    /// With the store's word for it, if there is any.
    Same(Option<Confirmation>),
    Other,
}

/// Decides whether files belong to one stream, as it was opened.
pub(crate) struct Identity {
    folder: Arc<Folder>,
    index: Arc<ShardTable>,
    witness: Witness,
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
    /// Whether the remote has each file that it was asked about, for eviction.
    is_at_remote: HashMap<Box<str>, (Stamp, bool)>,
    /// Taken once a remote that couldn't be reached has answered.
    late_baseline: Option<Baseline>,
    /// A later index on disk, which was found to be of the same data.
    index_stamp: Option<Stamp>,
}

impl Identity {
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
        let witness = Witness::new(store, index.clone());
        let (at_opening, was_unreached) = match opening {
            Opening::Read(time, sighting) => {
                folder.state.remove(REMOTE_IS_AWAY);
                (witness.take_baseline(time, sighting, cancel)?, false)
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
            witness,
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
        Origin::new(&self.folder, &self.witness.store)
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
    fn is_unreached(&self) -> bool {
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
        let (index, sighting) = witness::fetch_index(&self.witness.store, cancel)?;
        if !index.shards.starts_with(&self.index.whole().shards) {
            return Err(self.origin().mismatch("its index differs"));
        }
        if !self.witness.has_hashes()
            && let SpotCheck::CouldNotBeMade(error) =
                self.origin().check_a_shard(self.index.whole(), cancel)?
        {
            return Err(error);
        }
        let opened_at = self.at_opening.opened_at;
        let mut baseline = self.witness.take_baseline(opened_at, sighting, cancel)?;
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
        if on_disk.is_some_and(|index| !index.shards.starts_with(&self.index.whole().shards)) {
            return Err(origin.mismatch("another job has filled it since it was opened"));
        }
        match origin.came_from() {
            _ if self.witness.has_hashes() => Ok(()),
            CameFrom::ThisRemote => Ok(()),
            CameFrom::AnotherRemote => Err(origin.mismatch("another job has taken it over")),
            CameFrom::Unknown => match origin.check_a_shard(self.index.whole(), cancel)? {
                SpotCheck::Passed => Ok(()),
                SpotCheck::CouldNotBeMade(error) => Err(error),
            },
        }
    }

    /// Checks a stored file whose bytes are about to arrive. Gives a hash that they must match,
    /// where that is cheap or is all there is to go by.
    pub fn check_arrival(
        &self,
        stored: &FileInfo,
        revision: &Revision,
        cancel: &Cancel,
    ) -> Result<(Confirmation, Option<HashAlgorithm>)> {
        self.folder.state.remove(REMOTE_IS_AWAY);
        let sighting = Sighting::of(revision);
        let confirmation = self.confirmation(sighting);
        let baseline = self.baseline();
        if let Some(hash) = content::cheap_hash(stored) {
            return Ok((confirmation, Some(hash)));
        }
        let Some(slow_hash) = any_hash(stored) else {
            self.witness.check(&baseline, &stored.basename, sighting, cancel)?;
            return Ok((confirmation, None));
        };
        let is_old = baseline.age_of(sighting) == Age::Older
            && self.witness.check(&baseline, &stored.basename, sighting, cancel).is_ok();
        Ok((confirmation, (!is_old).then_some(slow_hash)))
    }

    /// Checks a range of a stored file. No hash can vouch for that, so its version and time have to.
    pub fn check_range(
        &self,
        stored: &FileInfo,
        revision: &Revision,
        cancel: &Cancel,
    ) -> Result<()> {
        self.check_may_fetch(cancel)?;
        if self.witness.is_faulty(&stored.basename) {
            return Err(self
                .witness
                .changed(format!("{} was missing or damaged", stored.basename)));
        }
        self.witness.check(&self.baseline(), &stored.basename, Sighting::of(revision), cancel)
    }

    /// Checks a peer's raw file, which it has made from the stored one of this version. Where the index
    /// has a hash, peers have agreed on that. Otherwise the store is asked, once.
    pub fn check_peers_copy(
        &self,
        part: Part<'_>,
        version: Option<u64>,
        cancel: &Cancel,
    ) -> Result<PeersCopy> {
        self.check_may_fetch(cancel)?;
        if self.witness.has_hashes() {
            let sighting = version.map(|_| Sighting { version, modified: None });
            return Ok(PeersCopy::Same(sighting.map(|sighting| self.confirmation(sighting))));
        }
        let name = &part.stored().basename;
        let ours = match self.witness.accepted(name) {
            Some(sighting) => sighting,
            None => Sighting::of(&self.witness.store.revision(name, cancel)?),
        };
        self.witness.check(&self.baseline(), name, ours, cancel)?;
        Ok(match version.is_some() && ours.version == version {
            true => PeersCopy::Same(Some(self.confirmation(ours))),
            false => PeersCopy::Other,
        })
    }

    /// Notes that the store's file was missing or damaged, so that a mended one is accepted.
    pub fn note_faulty(&self, stored: &FileInfo) {
        self.witness.note_faulty(&stored.basename);
    }

    fn confirmation(&self, sighting: Sighting) -> Confirmation {
        Confirmation {
            sighting,
            at: SystemTime::now(),
            data_id: self.baseline().data_id(),
            is_spot_check: false,
        }
    }

    /// Notes a file that was just made, before it gets its name.
    pub fn note_made(
        &self,
        info: &FileInfo,
        file: &File,
        confirmation: Option<Confirmation>,
    ) -> std::io::Result<()> {
        let stamp = Stamp::of(&file.metadata()?);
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
