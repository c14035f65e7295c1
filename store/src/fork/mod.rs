//! Living with `fork`. A child has the parent's memory but none of its threads, so a mutex, pool
//! or connection that it inherits may be in any state, and must be left alone.

mod local;
mod uninherited;

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub use self::local::ForkLocal;
pub use self::uninherited::{Uninherited, between_forks};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Tells a process from its forked children, without a system call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process(u64);

impl Process {
    /// The calling process.
    pub fn current() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // Not a `Once`, which a fork could catch half-run. Counting each fork twice is harmless.
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.load(Ordering::Acquire) {
            // SAFETY: the handler only adds to an atomic, which a forked child may do.
            #[allow(unsafe_code)]
            unsafe {
                nix::libc::pthread_atfork(None, None, Some(count_fork));
            }
            WATCHING.store(true, Ordering::Release);
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this is still the calling process.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// A value that each process makes for itself. An ancestor's is never used, and never dropped.
pub struct PerProcess<T> {
    // A slot for each depth of forking, so that a child takes no lock that its parent may have held.
    slots: [OnceLock<(Process, Box<T>)>; DEPTHS],
}

const DEPTHS: usize = 64;

impl<T> PerProcess<T> {
    /// No process has a value yet.
    pub const fn new() -> Self {
        Self { slots: [const { OnceLock::new() }; DEPTHS] }
    }

    /// This process's value, made on first use.
    ///
    /// # Panics
    ///
    /// In a process that descends from the first user through dozens of nested forks.
    pub fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        let process = Process::current();
        let slot = &self.slots[process.0 as usize % DEPTHS];
        let (owner, value) = slot.get_or_init(|| (process, Box::new(init())));
        assert!(*owner == process, "forks are nested too deeply");
        value
    }

    /// This process's value, if it has made one.
    pub fn get(&self) -> Option<&T> {
        let (owner, value) = self.slots[Process::current().0 as usize % DEPTHS].get()?;
        owner.is_current().then_some(value)
    }
}

impl<T: Default> PerProcess<T> {
    /// This process's value, which starts as the default.
    pub fn get_or_default(&self) -> &T {
        self.get_or_init(T::default)
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        for slot in &mut self.slots {
            if slot.get().is_none_or(|(owner, _)| !owner.is_current()) {
                std::mem::forget(std::mem::take(slot));
            }
        }
    }
}

impl<T> fmt::Debug for PerProcess<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PerProcess")
    }
}
