//! A rank's record: its progress, shared with its worker processes.
//!
//! Workers start from a copy of their parent, and may live on for many epochs, so they can't learn
//! the epoch from their own memory. The record is a file without a name. It reaches them as a
//! descriptor, and is gone when the last process that has it ends.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, PoisonError};

use mds_store::fork::PerProcess;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::order::{Progress, Start};
use crate::stats::Page;

/// A rank's [`Progress`], which its workers can see and advance, and room for its counters.
#[derive(Debug)]
pub struct RankRecord(pub(crate) File);

/// Names one pass over the data, alike in all the workers that share it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    /// The same for workers that were started together, and for no others.
    pub crew: u64,
    /// How many passes the worker has made before.
    pub number: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    progress: Progress,
    /// The latest passes, newest first, for workers that have yet to arrive at them.
    passes: VecDeque<(Pass, Start)>,
}

const PASSES_KEPT: usize = 16;

impl RankRecord {
    /// A record of its own, which starts at `progress`.
    pub fn new(progress: Progress) -> Result<Self> {
        let record = Self(unnamed_file().map_err(failed)?);
        record.0.set_len(Page::LEN).map_err(failed)?;
        record.update(|own| *own = progress)?;
        Ok(record)
    }

    /// The record behind a descriptor from [`Self::as_fd`].
    pub fn from_fd(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }

    /// The descriptor to hand to a spawned worker.
    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Reads or changes the progress, while no other process does.
    pub fn update<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> Result<T> {
        self.locked(|contents| change(&mut contents.progress))
    }

    /// Where a worker's pass starts. The first worker to arrive opens it, and the others join.
    pub fn join(&self, pass: Pass) -> Result<Start> {
        self.join_at(pass, None)
    }

    /// Like [`Self::join`], but a pass that isn't open yet starts from `resumed`, if that is given.
    pub fn join_at(&self, pass: Pass, resumed: Option<Progress>) -> Result<Start> {
        self.locked(|Contents { progress, passes }| {
            // The crew's earliest pass on record that isn't before this one. It is a later one
            // only for a worker that loops over the data by itself, and has fallen far behind.
            let known = passes
                .iter()
                .rfind(|(known, _)| known.crew == pass.crew && known.number >= pass.number);
            match known {
                Some((known, start)) if *known == pass => start.clone(),
                Some((known, start)) => {
                    start.moved_to(start.epoch().saturating_sub(known.number - pass.number))
                }
                None => {
                    if let Some(notice) = resumed.and_then(|it| progress.take_over(it)) {
                        log::warn!("{notice}");
                    }
                    let start = progress.begin();
                    passes.push_front((pass, start.clone()));
                    passes.truncate(PASSES_KEPT);
                    start
                }
            }
        })
    }

    fn locked<T>(&self, change: impl FnOnce(&mut Contents) -> T) -> Result<T> {
        // A POSIX lock keeps processes apart, and dies with its holder. This keeps threads apart.
        static THREADS: PerProcess<Mutex<()>> = PerProcess::new();
        let _alone = THREADS.get_or_default().lock().unwrap_or_else(PoisonError::into_inner);
        self.set_lock(libc::F_WRLCK)?;
        let result = self.rewrite(change);
        self.set_lock(libc::F_UNLCK)?;
        result
    }

    fn rewrite<T>(&self, change: impl FnOnce(&mut Contents) -> T) -> Result<T> {
        let mut old =
            vec![0; self.0.metadata().map_err(failed)?.len().saturating_sub(Page::LEN) as usize];
        self.0.read_exact_at(&mut old, Page::LEN).map_err(failed)?;
        let mut contents = if old.is_empty() {
            Contents::default()
        } else {
            serde_json::from_slice(&old).map_err(failed)?
        };
        let result = change(&mut contents);
        // Padded rather than truncated, so that the change is a single write.
        let mut new = serde_json::to_vec(&contents).map_err(failed)?;
        new.resize(new.len().max(old.len()), b' ');
        if new != old {
            self.0.write_all_at(&new, Page::LEN).map_err(failed)?;
        }
        Ok(result)
    }

    fn set_lock(&self, kind: impl Into<i32>) -> Result<()> {
        let whole = libc::flock {
            l_type: kind.into() as _,
            l_whence: libc::SEEK_SET as _,
            l_start: 0,
            l_len: 0,
            l_pid: 0,
        };
        loop {
            match fcntl(&self.0, FcntlArg::F_SETLKW(&whole)) {
                Err(nix::errno::Errno::EINTR) => {}
                result => return result.map(drop).map_err(failed),
            }
        }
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

    #[test]
    fn workers_agree_on_each_pass_whenever_they_arrive() {
        let record = RankRecord::new(Progress::default()).unwrap();
        let epoch_of = |crew, number| record.join(Pass { crew, number }).unwrap().epoch();
        // A crew whose second worker never arrives, and then two crews at once.
        assert_eq!([epoch_of(1, 0), epoch_of(2, 0), epoch_of(3, 0), epoch_of(2, 0)], [0, 1, 2, 1]);
        // One worker runs far ahead of the other.
        let ahead: Vec<u64> = (1..50).map(|number| epoch_of(3, number)).collect();
        let behind: Vec<u64> = (1..50).map(|number| epoch_of(3, number)).collect();
        assert_eq!(ahead, Vec::from_iter(3..52));
        assert_eq!(behind, ahead);
    }
}
