//! Locks that the kernel drops when their holder dies.
//!
//! Each starts at a byte of its own in one file. Closing that file would drop them all, and they
//! don't keep threads apart, so each process keeps a table of its own, and never closes the file.
//!
//! A lock's length is the time of its holder's last progress. So whoever meets a holder that is
//! stopped (Ctrl-Z, a debugger) can see how long that has lasted, and needn't wait for it again.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use mds_store::Cancel;
use mds_store::fork::{ForkLocal, PerProcess};

use super::Heartbeat;
use super::posix::{self, Hold};
use crate::Result;
use crate::key::Key;

/// Times are milliseconds modulo this, which is twelve days.
const CLOCK_PERIOD: i64 = 1 << 30;

struct Table {
    file: Option<File>,
    /// This process's locks, by their first byte.
    held: HashMap<i64, Holding>,
}

struct Holding {
    holders: usize,
    last_progress: i64,
}

impl Table {
    fn try_set(&self, hold: Hold, start: i64, len: i64) -> bool {
        self.file.as_ref().is_none_or(|file| posix::try_set(file, hold, start..start + len))
    }

    /// When a lock's holder last made progress, if it has a holder.
    fn last_progress(&self, start: i64) -> Option<i64> {
        let own = self.held.get(&start).map(|held| held.last_progress);
        own.or_else(|| Some(posix::held_around(self.file.as_ref()?, start)?.end - start - 1))
    }

    fn enter(&mut self, start: i64, last_progress: i64) -> Lock {
        self.held.entry(start).or_insert(Holding { holders: 0, last_progress }).holders += 1;
        Lock { start: ForkLocal::new(start) }
    }
}

fn table() -> MutexGuard<'static, Table> {
    static TABLE: PerProcess<Mutex<Table>> = PerProcess::new();
    let open = || {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        let file = super::root().and_then(|root| options.open(root.join("locks")).ok());
        Mutex::new(Table { file, held: HashMap::new() })
    };
    TABLE.get_or_init(open).lock().unwrap_or_else(PoisonError::into_inner)
}

fn start_of(key: Key) -> i64 {
    (key.short() >> 2) as i64
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64 % CLOCK_PERIOD
}

/// A held lock.
pub(crate) struct Lock {
    /// Its first byte. A forked child holds none of its parent's locks.
    start: ForkLocal<i64>,
}

impl Lock {
    /// Takes a lock, unless another thread or process has it.
    pub fn try_take(key: Key) -> Option<Self> {
        let mut table = table();
        let start = start_of(key);
        let now = now();
        let is_free =
            !table.held.contains_key(&start) && table.try_set(Hold::Alone, start, now + 1);
        is_free.then(|| table.enter(start, now))
    }

    /// Holds a lock together with others, as a sign of life. Nobody may take it alone.
    pub fn share(key: Key) -> Self {
        let mut table = table();
        table.try_set(Hold::Shared, start_of(key), 1);
        table.enter(start_of(key), 0)
    }

    pub fn is_held(key: Key) -> bool {
        table().last_progress(start_of(key)).is_some()
    }

    /// Whether this process took the lock, rather than an ancestor.
    pub fn is_ours(&self) -> bool {
        !self.start.is_inherited()
    }

    /// What keeps those who wait for this lock from giving up on it.
    pub fn heartbeat(&self) -> Heartbeat {
        let Some(&start) = self.start.get() else { return Heartbeat::default() };
        Heartbeat::new(move || {
            let mut table = table();
            let now = now();
            let Some(held) = table.held.get_mut(&start) else { return };
            held.last_progress = now;
            table.try_set(Hold::Alone, start, now + 1);
            // The lock gets shorter when the clock comes round.
            table.try_set(Hold::Released, start + now + 1, CLOCK_PERIOD - now);
        })
    }

    /// Waits for a lock. See [`Self::wait_unless`].
    pub fn wait(key: Key, patience: Duration, cancel: &Cancel) -> Result<Option<Self>> {
        Self::wait_unless(key, patience, cancel, || false)
    }

    /// Waits for a lock, or gives `None` once its holder's work `is_done`.
    ///
    /// If the holder has made no progress for `patience`, the waiters move on to a fresh lock, so
    /// that one more of them sets to work. The kernel's own wait can be neither timed nor
    /// cancelled, so this one tries at growing intervals.
    pub fn wait_unless(
        mut key: Key,
        patience: Duration,
        cancel: &Cancel,
        is_done: impl Fn() -> bool,
    ) -> Result<Option<Self>> {
        let mut pause = Duration::from_micros(100);
        let mut seen_progress = None;
        let mut seen_at = Instant::now();
        loop {
            let lock = Self::try_take(key);
            if is_done() {
                return Ok(None);
            }
            if lock.is_some() {
                return Ok(lock);
            }
            let last_progress = table().last_progress(start_of(key));
            if last_progress != seen_progress {
                seen_progress = last_progress;
                seen_at = Instant::now();
            }
            let idle_ms = last_progress.map_or(0, |time| (now() - time).rem_euclid(CLOCK_PERIOD));
            // The second measure holds where the kernel doesn't tell who is in the way.
            if Duration::from_millis(idle_ms as u64).max(seen_at.elapsed()) > patience {
                key = Key::of(key);
                seen_progress = None;
                seen_at = Instant::now();
                continue;
            }
            cancel.sleep(pause)?;
            pause = (pause * 2).min(Duration::from_millis(8));
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let Some(start) = self.start.take() else { return };
        let mut table = table();
        let Some(held) = table.held.get_mut(&start) else { return };
        held.holders -= 1;
        if held.holders == 0 {
            table.held.remove(&start);
            table.try_set(Hold::Released, start, CLOCK_PERIOD + 1);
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
        // A wait would ask whether to stop, so this shows that there is no second one.
        let no_waiting = Cancel::when(|| true);
        assert!(Lock::wait(key, Duration::from_millis(4), &no_waiting).unwrap().is_some());
    }

    #[test]
    fn a_holder_that_makes_progress_is_waited_for() {
        let key = Key::of(("slow", std::process::id()));
        let patience = Duration::from_millis(500);
        let holder = Lock::try_take(key).unwrap();
        let heartbeat = holder.heartbeat();
        let began = Instant::now();
        let is_done = || {
            heartbeat.beat();
            began.elapsed() > 2 * patience
        };
        assert!(Lock::wait_unless(key, patience, &Cancel::never(), is_done).unwrap().is_none());
    }
}
