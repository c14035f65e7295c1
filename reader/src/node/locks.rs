//! Locks that the kernel drops when their holder dies.
//!
//! Each is one byte of one file, locked the POSIX way, because a forked child doesn't inherit
//! those. They don't keep threads apart, and closing the file would drop them all, so each process
//! keeps a table of its own, and never closes the file.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mds_store::Cancel;
use mds_store::fork::{PerProcess, Process};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::Result;
use crate::key::Key;

struct Table {
    file: Option<File>,
    /// The number of holders in this process, for each byte.
    holders: HashMap<i64, usize>,
}

fn table() -> MutexGuard<'static, Table> {
    static TABLE: PerProcess<Mutex<Table>> = PerProcess::new();
    let open = || {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        let file = super::root().and_then(|root| options.open(root.join("locks")).ok());
        Mutex::new(Table { file, holders: HashMap::new() })
    };
    TABLE.get_or_init(open).lock().unwrap_or_else(PoisonError::into_inner)
}

fn byte_of(key: Key) -> i64 {
    (key.0 as u64 >> 2) as i64
}

fn request(kind: impl Into<i32>, byte: i64) -> libc::flock {
    libc::flock {
        l_type: kind.into() as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    }
}

/// Sets a POSIX lock on one byte of a file, and tells whether that is allowed. Where the file
/// system has no locks, it always is.
pub(super) fn set(file: Option<&File>, kind: impl Into<i32>, byte: i64) -> bool {
    let result = file.map(|file| fcntl(file, FcntlArg::F_SETLK(&request(kind, byte))));
    !matches!(result, Some(Err(Errno::EACCES | Errno::EAGAIN)))
}

/// A held lock.
pub(crate) struct Lock {
    byte: i64,
    process: Process,
}

impl Lock {
    /// Takes a lock, unless another thread or process has it.
    pub fn try_take(key: Key) -> Option<Self> {
        let (mut table, byte) = (table(), byte_of(key));
        let is_free =
            !table.holders.contains_key(&byte) && set(table.file.as_ref(), libc::F_WRLCK, byte);
        is_free.then(|| Self::enter(&mut table, byte))
    }

    /// Holds a lock together with others, as a sign of life. Nobody may take it alone.
    pub fn share(key: Key) -> Self {
        let (mut table, byte) = (table(), byte_of(key));
        set(table.file.as_ref(), libc::F_RDLCK, byte);
        Self::enter(&mut table, byte)
    }

    fn enter(table: &mut Table, byte: i64) -> Self {
        *table.holders.entry(byte).or_default() += 1;
        Self { byte, process: Process::current() }
    }

    pub fn is_held(key: Key) -> bool {
        let (table, byte) = (table(), byte_of(key));
        let mut probe = request(libc::F_WRLCK, byte);
        table.holders.contains_key(&byte)
            || table
                .file
                .as_ref()
                .is_some_and(|file| fcntl(file, FcntlArg::F_GETLK(&mut probe)).is_ok())
                && probe.l_type != request(libc::F_UNLCK, byte).l_type
    }

    /// Whether this process took the lock, rather than an ancestor.
    pub fn is_ours(&self) -> bool {
        self.process.is_current()
    }

    /// Waits for a lock. See [`Self::wait_unless`].
    pub fn wait(key: Key, patience: Duration, cancel: &Cancel) -> Result<Option<Self>> {
        Self::wait_unless(key, patience, cancel, || false)
    }

    /// Waits for a lock, or gives `None` once its holder's work `is_done`.
    ///
    /// A holder that is stopped or stuck can't hold the others up for ever: each time `patience`
    /// runs out they move on to a fresh lock, so that one more of them sets to work. The kernel's
    /// own wait can be neither timed nor cancelled, so this one tries at growing intervals.
    pub fn wait_unless(
        mut key: Key,
        patience: Duration,
        cancel: &Cancel,
        is_done: impl Fn() -> bool,
    ) -> Result<Option<Self>> {
        let (mut since, mut pause) = (Instant::now(), Duration::from_micros(100));
        loop {
            let lock = Self::try_take(key);
            if is_done() {
                return Ok(None);
            }
            if lock.is_some() {
                return Ok(lock);
            }
            cancel.sleep(pause)?;
            pause = (pause * 2).min(Duration::from_millis(8));
            if since.elapsed() > patience {
                (key, since) = (Key::of(key), Instant::now());
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if !self.is_ours() {
            return;
        }
        let mut table = table();
        let holders = table.holders.entry(self.byte).or_insert(1);
        *holders -= 1;
        if *holders == 0 {
            table.holders.remove(&self.byte);
            set(table.file.as_ref(), libc::F_UNLCK, self.byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_keeps_threads_apart_until_it_is_dropped() {
        let key = Key::of(("apart", std::process::id()));
        let lock = Lock::try_take(key).unwrap();
        assert!(std::thread::spawn(move || Lock::try_take(key).is_none()).join().unwrap());
        drop(lock);
        assert!(!Lock::is_held(key));
    }

    #[test]
    fn a_stuck_holder_is_outwaited() {
        let key = Key::of(("stuck", std::process::id()));
        let _stuck = Lock::try_take(key).unwrap();
        assert!(Lock::wait(key, Duration::from_millis(5), &Cancel::never()).unwrap().is_some());
        assert!(Lock::wait(key, Duration::MAX, &Cancel::when(|| true)).is_err());
    }
}
