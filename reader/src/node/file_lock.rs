//! A lock that other nodes see too, where their file system honours it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use mds_store::Cancel;
use mds_store::fork::ForkLocal;

use super::Heartbeat;
use super::posix::{self, Hold};
use crate::Result;

/// A POSIX lock on a file that exists for it alone. The file's time is its holder's last progress.
pub(crate) struct FileLock {
    path: ForkLocal<PathBuf>,
    file: Arc<File>,
}

impl FileLock {
    /// Waits for the lock, and passes its holder's progress on to `heartbeat`. Gives `None` once
    /// that holder's work `is_done`, or it has made no progress for `patience`, or if there can be
    /// no such file.
    pub fn wait_unless(
        path: PathBuf,
        patience: Duration,
        heartbeat: &Heartbeat,
        cancel: &Cancel,
        is_done: impl Fn() -> bool,
    ) -> Result<Option<Self>> {
        let mut pause = Duration::from_millis(1);
        let mut seen_progress = None;
        let mut seen_at = Instant::now();
        // Nodes' clocks differ, so only a change of the file's time counts.
        while !is_done() && seen_at.elapsed() < patience {
            // Opened anew each time, since a holder removes the file when it is done.
            let Ok(file) = File::options().append(true).create(true).open(&path) else { break };
            if posix::try_set(&file, Hold::Alone, 0..1) {
                let lock = Self { path: ForkLocal::new(path), file: file.into() };
                return Ok((!is_done()).then_some(lock));
            }
            let last_progress = file.metadata().and_then(|stat| stat.modified()).ok();
            if last_progress != seen_progress {
                seen_progress = last_progress;
                seen_at = Instant::now();
                heartbeat.beat();
            }
            cancel.sleep(pause)?;
            // Each try is a call to a file server that many nodes share.
            pause = (pause * 2).min(Duration::from_millis(100));
        }
        Ok(None)
    }

    /// What keeps other nodes from giving up on this one.
    pub fn heartbeat(&self) -> Heartbeat {
        let file = Arc::downgrade(&self.file);
        Heartbeat::new(move || {
            if let Some(file) = file.upgrade() {
                let _ = file.set_modified(SystemTime::now());
            }
        })
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        if let Some(path) = self.path.get() {
            let _ = fs::remove_file(path);
        }
    }
}
