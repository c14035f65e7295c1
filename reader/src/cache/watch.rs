//! Checking the shards that a reader is using, off its hot loop.
//!
//! A thread hashes each one that hasn't been, and then looks now and again whether its file was
//! written to. That only raises the alarm early: a reader checks each shard as it closes it, and all
//! before its last samples.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use mds_store::Cancel;

use super::Cache;
use super::integrity::Hashing;
use crate::Result;
use crate::shard::OpenShard;

/// The least time between two looks at all open files.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);

/// One reader's open shards.
pub(crate) struct Watch {
    shared: Arc<Watched>,
    /// Tells the thread of each new shard. That starts with the first.
    opened: Option<Sender<usize>>,
}

pub(super) struct Watched {
    cache: Arc<Cache>,
    shards: Mutex<HashMap<usize, Entry>>,
    has_alarm: AtomicBool,
    is_over: Arc<AtomicBool>,
}

#[derive(Clone)]
struct Entry {
    open: Weak<OpenShard>,
    hashing: Hashing,
}

impl Watch {
    pub fn new(cache: &Arc<Cache>) -> Self {
        let shared = Arc::new(Watched {
            cache: cache.clone(),
            shards: Mutex::default(),
            has_alarm: false.into(),
            is_over: Arc::default(),
        });
        let mut watches = cache.watches();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Arc::downgrade(&shared));
        Self { shared, opened: None }
    }

    pub fn add(&mut self, number: usize, open: &Arc<OpenShard>, hashing: Hashing) {
        let entry = Entry { open: Arc::downgrade(open), hashing };
        self.shared.shards().insert(number, entry);
        let start = || {
            let (sender, opened) = crossbeam_channel::unbounded();
            let shared = self.shared.clone();
            let builder = std::thread::Builder::new().name("mds-check".into());
            let _ = builder.spawn(move || shared.run(&opened));
            sender
        };
        let _ = self.opened.get_or_insert_with(start).send(number);
    }

    /// Whether the thread has found a fault, which [`Self::check_all`] then gives.
    #[inline]
    pub fn has_alarm(&self) -> bool {
        self.shared.has_alarm.load(Relaxed)
    }

    /// Checks a shard for the last time, before it is closed.
    pub fn remove(&self, number: usize, cancel: &Cancel) -> Result<()> {
        self.shared.check(number, cancel)?;
        self.shared.shards().remove(&number);
        Ok(())
    }

    pub fn check_all(&self, cancel: &Cancel) -> Result<()> {
        self.shared.has_alarm.store(false, Relaxed);
        self.shared.check_all(cancel)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Relaxed);
    }
}

impl Watched {
    fn shards(&self) -> MutexGuard<'_, HashMap<usize, Entry>> {
        self.shards.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check(&self, number: usize, cancel: &Cancel) -> Result<()> {
        let entry = self.shards().get(&number).cloned();
        match entry.and_then(|entry| Some((entry.open.upgrade()?, entry.hashing))) {
            Some((open, hashing)) => self.cache.check(number, &open, &hashing, cancel),
            None => Ok(()),
        }
    }

    fn check_all(&self, cancel: &Cancel) -> Result<()> {
        let numbers = Vec::from_iter(self.shards().keys().copied());
        numbers.into_iter().try_for_each(|number| self.check(number, cancel))
    }

    fn run(&self, opened: &Receiver<usize>) {
        let is_over = self.is_over.clone();
        let cancel = &Cancel::when(move || is_over.load(Relaxed));
        let mut next_look = Instant::now() + SHORTEST_PAUSE;
        while cancel.check().is_ok() {
            let checked = match opened.recv_deadline(next_look) {
                Ok(number) => self.check(number, cancel),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let began = Instant::now();
                    let checked = self.check_all(cancel);
                    // A cluster's file system may take long for many files.
                    next_look = Instant::now() + SHORTEST_PAUSE.max(100 * began.elapsed());
                    checked
                }
            };
            self.has_alarm.fetch_or(checked.is_err(), Relaxed);
        }
    }
}

impl Cache {
    fn watches(&self) -> MutexGuard<'_, Vec<Weak<Watched>>> {
        self.watches.get_or_default().lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails if any shard that this process's readers are using is damaged.
    pub fn check_all_in_use(&self, cancel: &Cancel) -> Result<()> {
        let watches = Vec::from_iter(self.watches().iter().filter_map(Weak::upgrade));
        watches.iter().try_for_each(|watch| watch.check_all(cancel))
    }
}
