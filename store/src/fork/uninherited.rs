//! Open files that a forked child doesn't get.
//!
//! A child's copy of a descriptor keeps the file's `flock` and its disk space for as long as the
//! child lives, though it never reads. So in each child, these descriptors become `/dev/null`.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};

use nix::libc;

/// A fork holds this for writing, so it never comes between opening a file and listing it.
static GATE: RwLock<()> = RwLock::new(());

/// Only locked inside the gate, so it is free at every fork.
static DESCRIPTORS: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    /// The gate, while this thread forks.
    static CLOSED_GATE: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
}

/// Runs `work` while no thread forks. It should be brief, and must not call this again.
pub fn between_forks<T>(work: impl FnOnce() -> T) -> T {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Ordering::AcqRel) {
        // SAFETY: the handlers touch only the statics above, and the gate keeps those consistent.
        #[allow(unsafe_code)]
        unsafe {
            libc::pthread_atfork(Some(close_gate), Some(open_gate), Some(disown_in_child));
        }
    }
    let _inside = GATE.read().unwrap_or_else(PoisonError::into_inner);
    work()
}

extern "C" fn close_gate() {
    CLOSED_GATE.set(Some(GATE.write().unwrap_or_else(PoisonError::into_inner)));
}

extern "C" fn open_gate() {
    CLOSED_GATE.take();
}

extern "C" fn disown_in_child() {
    for descriptor in descriptors().drain(..) {
        // SAFETY: a forked child may make these calls. The descriptor stays open, on another
        // file, so its owner can still close it.
        #[allow(unsafe_code)]
        unsafe {
            let nothing = libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY);
            libc::dup2(nothing, descriptor);
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            libc::close(nothing);
        }
    }
    open_gate();
}

fn descriptors() -> MutexGuard<'static, Vec<RawFd>> {
    DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An open file that a forked child doesn't get.
#[derive(Debug)]
pub struct Uninherited<T: AsFd>(Option<T>);

impl<T: AsFd> Uninherited<T> {
    /// Keeps the file that `open` opens from all children.
    pub fn open<E>(open: impl FnOnce() -> Result<T, E>) -> Result<Self, E> {
        between_forks(|| {
            let file = open()?;
            descriptors().push(file.as_fd().as_raw_fd());
            Ok(Self(Some(file)))
        })
    }

    /// Hands the file to `last_use`, which must close it.
    pub fn close_with<R>(mut self, last_use: impl FnOnce(T) -> R) -> R {
        Self::release(self.0.take().expect(OPEN), last_use)
    }

    fn release<R>(file: T, last_use: impl FnOnce(T) -> R) -> R {
        between_forks(|| {
            descriptors().retain(|&listed| listed != file.as_fd().as_raw_fd());
            last_use(file)
        })
    }
}

const OPEN: &str = "the file is taken only when its owner ends";

impl<T: AsFd> Deref for Uninherited<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect(OPEN)
    }
}

impl<T: AsFd> DerefMut for Uninherited<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect(OPEN)
    }
}

impl<T: AsFd> Drop for Uninherited<T> {
    fn drop(&mut self) {
        if let Some(file) = self.0.take() {
            Self::release(file, drop);
        }
    }
}
