//! The memory that a rank and its workers count in.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::unistd::Pid;

use super::counter::COUNTERS;

/// Four to each doubling of microseconds, up to over an hour.
pub(super) const LATENCY_BUCKETS: usize = 128;

/// Streams beyond these get no figures of their own.
const MOST_STREAMS: usize = 4096;

#[repr(C)]
pub(super) struct Counts {
    pub counters: [AtomicU64; COUNTERS.len()],
    pub latencies: [AtomicU64; LATENCY_BUCKETS],
    /// When the first reader began, in nanoseconds since 1970.
    pub began_at: AtomicU64,
    pub batches_ready: AtomicU64,
    /// One for each fetch that is under way.
    pub fetches: [Seat; 256],
    /// One for each reader, so that counting a sample takes no atomic addition.
    pub lanes: [Lane; 256],
    /// The ranks that share the data, with replicas counted once.
    pub ranks: AtomicU64,
    pub streams: [StreamCounts; MOST_STREAMS],
    steering: Steering,
}

#[repr(C)]
pub(super) struct StreamCounts {
    pub samples: AtomicU64,
    pub tokens: AtomicU64,
    /// By [`Dropped`](super::Dropped).
    pub dropped: [AtomicU64; 5],
    /// In a mixture, the bits of an `f32`: how far the stream has come since the run's start.
    pub epochs: AtomicU64,
}

/// What a mixture's readers share with whoever sets its weights.
#[repr(C, align(64))]
pub(crate) struct Steering {
    /// No reader has handed out a sample at or beyond this position.
    pub claimed: AtomicU64,
    /// The head of the record's log of changes.
    pub head: AtomicU64,
}

/// Its counts stay for the next owner to add to.
#[repr(C, align(64))]
pub(super) struct Lane {
    pub seat: Seat,
    pub samples: AtomicU64,
    pub bytes: AtomicU64,
}

/// A place that one process has. Workers are often killed, so a dead owner's is free.
#[repr(transparent)]
pub(super) struct Seat(AtomicU64);

impl Seat {
    pub fn take(&self) -> bool {
        let owner = self.0.load(Relaxed);
        !is_alive(owner)
            && self.0.compare_exchange(owner, std::process::id().into(), Relaxed, Relaxed).is_ok()
    }

    pub fn is_taken(&self) -> bool {
        is_alive(self.0.load(Relaxed))
    }

    /// Does nothing in a forked child of the owner.
    pub fn leave(&self) {
        let _ = self.0.compare_exchange(std::process::id().into(), 0, Relaxed, Relaxed);
    }
}

fn is_alive(process: u64) -> bool {
    process != 0 && nix::sys::signal::kill(Pid::from_raw(process as i32), None) != Err(Errno::ESRCH)
}

#[derive(Debug)]
pub(crate) struct Page {
    map: MmapRaw,
    /// Tells this page's file from any other.
    pub(super) inode: u64,
}

impl Page {
    /// The bytes at the start of a file that a page takes.
    pub const LEN: u64 = size_of::<Counts>() as u64;

    pub fn over(file: &File) -> std::io::Result<Self> {
        let stat = file.metadata()?;
        if stat.len() < Self::LEN {
            file.set_len(Self::LEN)?;
        }
        let map = MmapOptions::new().len(Self::LEN as usize).map_raw(file)?;
        Ok(Self { map, inode: stat.ino() })
    }

    #[inline]
    pub fn steering(&self) -> &Steering {
        &self.counts().steering
    }

    #[inline]
    pub(super) fn counts(&self) -> &Counts {
        // SAFETY: the mapping is as long as `Counts` and aligned to a page, any bits are valid for
        // it, and every process changes it through these atomics alone. The file has no name, and
        // never shrinks.
        #[allow(unsafe_code)]
        unsafe {
            &*self.map.as_ptr().cast()
        }
    }
}
