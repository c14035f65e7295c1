//! A lock that other nodes see too, where their file system honours it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use mds_store::Cancel;
use mds_store::fork::Process;
use nix::libc;

use crate::Result;

/// A POSIX lock on a file that exists for it alone.
pub(crate) struct FileLock {
    path: PathBuf,
    process: Process,
    _file: File,
}

impl FileLock {
    /// Waits for the lock. Gives `None` once its holder's work `is_done`, or `patience` has run
    /// out, or if there can be no such file.
    pub fn wait_unless(
        path: PathBuf,
        patience: Duration,
        cancel: &Cancel,
        is_done: impl Fn() -> bool,
    ) -> Result<Option<Self>> {
        let (since, mut pause) = (Instant::now(), Duration::from_millis(1));
        while !is_done() && since.elapsed() < patience {
            // Opened anew each time, since a holder removes the file when it is done.
            let Ok(file) = File::options().append(true).create(true).open(&path) else { break };
            if super::locks::set(Some(&file), libc::F_WRLCK, 0) {
                let lock = Self { path, process: Process::current(), _file: file };
                return Ok((!is_done()).then_some(lock));
            }
            cancel.sleep(pause)?;
            // Each try is a call to a file server that many nodes share.
            pause = (pause * 2).min(Duration::from_millis(100));
        }
        Ok(None)
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        if self.process.is_current() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
