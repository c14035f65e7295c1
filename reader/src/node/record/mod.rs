//! A rank's record: its progress, shared with its worker processes.
//!
//! Workers start from a copy of their parent, and may live on for many epochs, so they can't learn
//! the epoch from their own memory. The record is a file without a name. It reaches them as a
//! descriptor, and is gone when the last process that has it ends.

mod cell;
mod change_log;
mod steering;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::RwLock;

use serde::{Deserialize, Serialize};

use self::cell::{SharedCell, Version};
use crate::Result;
use crate::order::Job;
use crate::state::{Progress, Start};
use crate::stats::Page;

/// A rank's [`Progress`], which its workers can see and advance, and room for its counters.
#[derive(Debug)]
pub struct RankRecord {
    /// The counters' page comes first, and then the cell, among whose versions lies the log.
    file: File,
    cell: io::Result<SharedCell>,
    page: io::Result<Page>,
    /// The progress in the version of the cell that this process last read, and that version's
    /// place. Nobody waits for the lock, which a fork may have copied while it was held.
    known_progress: RwLock<(u64, Progress)>,
    known_changes: change_log::Known,
}

/// Names one pass over the data, alike in all the workers that share it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassId {
    /// The same for workers that were started together, and for no others.
    pub crew: u64,
    /// How many passes the worker has made before.
    pub number: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    /// In the cell it lacks the changes of weights, which are in the log.
    progress: Progress,
    /// The latest passes, newest first, for workers that have yet to arrive at them.
    passes: VecDeque<(PassId, Start)>,
}

const PASSES_KEPT: usize = 16;

impl RankRecord {
    /// A record of its own, which starts at `progress`.
    pub fn new(progress: Progress) -> Result<Self> {
        let file = unnamed_file().map_err(failed)?;
        file.set_len(Page::LEN + SharedCell::HEADER_LEN).map_err(failed)?;
        let record = Self::from_fd(file.into());
        record.update(|own| *own = progress)?;
        Ok(record)
    }

    /// The record behind a descriptor from [`Self::as_fd`].
    pub fn from_fd(descriptor: OwnedFd) -> Self {
        let file = File::from(descriptor);
        Self {
            cell: SharedCell::at(&file, Page::LEN),
            page: Page::over(&file),
            known_progress: RwLock::default(),
            known_changes: RwLock::default(),
            file,
        }
    }

    /// The descriptor to hand to a spawned worker.
    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// The progress as it is. This never waits, so any thread or signal handler may call it.
    pub fn progress(&self) -> Result<Progress> {
        let present = self.cell()?.present();
        let known = self.known_progress.try_read().ok().filter(|known| known.0 == present);
        let mut progress = match known.map(|known| known.1.clone()) {
            Some(progress) => progress,
            None => {
                let (version, Contents { progress, .. }) = self.read()?;
                if let Ok(mut known) = self.known_progress.try_write() {
                    *known = (version.place, progress.clone());
                }
                progress
            }
        };
        progress.changes = self.log()?.read().map_err(failed)?;
        Ok(progress)
    }

    /// Reads or changes the progress, while no other process does. If this process is stopped
    /// meanwhile and another passes it, the change fails.
    pub fn update<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> Result<T> {
        let result = self.try_change(|contents| change(&mut contents.progress))?;
        result.ok_or_else(|| failed(io::Error::other("another process changed it meanwhile")))
    }

    /// Like [`Self::update`], but `change` is called again where that would fail.
    pub fn change<T>(&self, change: impl Fn(&mut Progress) -> T) -> Result<T> {
        self.change_contents(|contents| change(&mut contents.progress))
    }

    /// Where a worker's pass starts. The first worker to arrive opens it, and the others join.
    ///
    /// A pass that isn't open yet starts from `resumed`, if that is given.
    pub fn join(&self, job: &Job, pass: PassId, resumed: Option<Progress>) -> Result<Start> {
        let (start, notice) = self.change_contents(|Contents { progress, passes, .. }| {
            // The crew's earliest pass on record that isn't before this one. It is a later one
            // only for a worker that loops over the data by itself, and has fallen far behind.
            let known = passes
                .iter()
                .rfind(|(known, _)| known.crew == pass.crew && known.number >= pass.number);
            match known {
                Some((known, start)) if *known == pass => (start.clone(), None),
                Some((known, start)) => {
                    let epoch = start.epoch().saturating_sub(known.number - pass.number);
                    (start.moved_to(epoch), None)
                }
                None => {
                    let notice = resumed.clone().and_then(|resumed| progress.take_over(resumed));
                    let start = progress.begin(job);
                    passes.push_front((pass, start.clone()));
                    passes.truncate(PASSES_KEPT);
                    (start, notice)
                }
            }
        })?;
        if let Some(notice) = notice {
            log::warn!("{notice}");
        }
        Ok(start)
    }

    fn cell(&self) -> Result<&SharedCell> {
        self.cell.as_ref().map_err(|cause| failed(io::Error::new(cause.kind(), cause.to_string())))
    }

    fn read(&self) -> Result<(Version, Contents)> {
        let version = self.cell()?.read(&self.file).map_err(failed)?;
        let contents = if version.bytes.is_empty() {
            Contents::default()
        } else {
            serde_json::from_slice(&version.bytes).map_err(failed)?
        };
        Ok((version, contents))
    }

    fn change_contents<T>(&self, change: impl Fn(&mut Contents) -> T) -> Result<T> {
        loop {
            if let Some(result) = self.try_change(&change)? {
                return Ok(result);
            }
        }
    }

    /// `None` if another process changed the contents first.
    fn try_change<T>(&self, change: impl FnOnce(&mut Contents) -> T) -> Result<Option<T>> {
        let cell = self.cell()?;
        let _turn = cell.take_turn(&self.file);
        let (old, mut contents) = self.read()?;
        let log = self.log()?;
        let logged = log.read().map_err(failed)?;
        contents.progress.changes = logged.clone();
        let result = change(&mut contents);
        let changes = std::mem::take(&mut contents.progress.changes);
        let new = serde_json::to_vec(&contents).map_err(failed)?;
        let is_done = new == old.bytes || cell.replace(&self.file, &old, &new).map_err(failed)?;
        if is_done && changes != logged {
            log.restart(&changes).map_err(failed)?;
        }
        Ok(is_done.then_some(result))
    }
}

pub(crate) fn unnamed_file() -> std::io::Result<File> {
    #[cfg(target_os = "linux")]
    if let Ok(file) =
        nix::sys::memfd::memfd_create("mds-rank", nix::sys::memfd::MFdFlags::MFD_CLOEXEC)
    {
        return Ok(file.into());
    }
    tempfile::tempfile()
}

pub(crate) fn failed(cause: impl Into<std::io::Error>) -> crate::Error {
    mds_store::Error::from_io("the rank's record", cause.into()).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::{Mix, OrderSettings, Weight, World};

    #[test]
    fn workers_agree_on_each_pass_whenever_they_arrive() {
        let record = RankRecord::new(Progress::default()).unwrap();
        let mix = Mix::new(&[(vec![10], Weight::Natural)], None, 0).unwrap();
        let job = Job::new(mix.into(), OrderSettings::default(), World::ALONE).unwrap();
        let epoch_of =
            |crew, number| record.join(&job, PassId { crew, number }, None).unwrap().epoch();
        // A crew whose second worker never arrives, and then two crews at once.
        assert_eq!([epoch_of(1, 0), epoch_of(2, 0), epoch_of(3, 0), epoch_of(2, 0)], [0, 1, 2, 1]);
        // One worker runs far ahead of the other.
        let ahead: Vec<u64> = (1..50).map(|number| epoch_of(3, number)).collect();
        let behind: Vec<u64> = (1..50).map(|number| epoch_of(3, number)).collect();
        assert_eq!(ahead, Vec::from_iter(3..52));
        assert_eq!(behind, ahead);
    }
}
