//! A value that processes share through a file, and that no stopped process can keep from them.
//!
//! Each version is written to a place of its own, and then one word is swapped to point at it. So
//! reading takes no lock. Writers take turns, but one that overstays is passed, and its swap fails.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mds_store::fork::PerProcess;
use memmap2::{MmapOptions, MmapRaw};

use crate::node::posix::{self, Hold};

/// A writer's turn takes microseconds, so one that lasts this long is stopped.
const LONGEST_TURN: Duration = Duration::from_secs(1);

/// Versions start at multiples of this, so that an old one's memory can be given back.
const BLOCK: u64 = 4096;

#[repr(C)]
struct Header {
    /// Where the present version is, or 0 before the first.
    present: AtomicU64,
    /// The bytes that have been reserved.
    used: AtomicU64,
    /// The byte that a writer locks. It moves on when a stopped one is passed.
    turn: AtomicU64,
}

#[derive(Debug)]
pub(super) struct SharedCell {
    header: MmapRaw,
    /// Where the versions begin in the file.
    base: u64,
}

/// One version of the value.
pub(super) struct Version {
    /// No other version ever has the same.
    pub place: u64,
    pub bytes: Vec<u8>,
}

/// One writer's turn.
pub(super) struct Turn<'a> {
    file: &'a File,
    byte: i64,
    _threads: MutexGuard<'static, ()>,
}

impl SharedCell {
    pub const HEADER_LEN: u64 = size_of::<Header>() as u64;

    /// The cell whose header is at `offset`, a multiple of 8. The rest of the file is its own.
    pub fn at(file: &File, offset: u64) -> io::Result<Self> {
        if file.metadata()?.len() < offset + Self::HEADER_LEN {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let header = MmapOptions::new().offset(offset).len(size_of::<Header>()).map_raw(file)?;
        Ok(Self { header, base: (offset + Self::HEADER_LEN).next_multiple_of(BLOCK) })
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping is as long as `Header` and aligned for it, any bits are valid for it,
        // and every process changes it through these atomics alone. The file never shrinks.
        #[allow(unsafe_code)]
        unsafe {
            &*self.header.as_ptr().cast()
        }
    }

    /// The [place](Version::place) of the present version.
    pub fn present(&self) -> u64 {
        self.header().present.load(SeqCst)
    }

    /// A place in the file for so many bytes, which is never given out again.
    pub fn reserve(&self, len: u64, alignment: u64) -> u64 {
        let after = |used: u64| Some(used.next_multiple_of(alignment) + len);
        let (Ok(used) | Err(used)) = self.header().used.fetch_update(SeqCst, SeqCst, after);
        self.base + used.next_multiple_of(alignment)
    }

    pub fn read(&self, file: &File) -> io::Result<Version> {
        loop {
            let place = self.present();
            let mut bytes = Vec::new();
            if place != 0 {
                let mut len = [0; 4];
                file.read_exact_at(&mut len, place)?;
                bytes.resize(u32::from_ne_bytes(len) as usize, 0);
                file.read_exact_at(&mut bytes, place + 4)?;
            }
            // Otherwise it has been replaced meanwhile, and may have been zeroed.
            if self.present() == place {
                return Ok(Version { place, bytes });
            }
        }
    }

    /// Tells whether `old` was still the present version. If it wasn't, nothing has changed.
    pub fn replace(&self, file: &File, old: &Version, bytes: &[u8]) -> io::Result<bool> {
        let place = self.reserve(room_for(bytes), BLOCK);
        file.write_all_at(&[&(bytes.len() as u32).to_ne_bytes(), bytes].concat(), place)?;
        let is_swapped = self.header().present.compare_exchange(old.place, place, SeqCst, SeqCst);
        match is_swapped {
            Ok(0) => {}
            Ok(_) => free(file, old.place, room_for(&old.bytes)),
            Err(_) => free(file, place, room_for(bytes)),
        }
        Ok(is_swapped.is_ok())
    }

    /// Waits until no other writer is at work, or the one that is has overstayed.
    pub fn take_turn<'a>(&self, file: &'a File) -> Turn<'a> {
        // A POSIX lock doesn't keep threads apart.
        static THREADS: PerProcess<Mutex<()>> = PerProcess::new();
        let threads = THREADS.get_or_default().lock().unwrap_or_else(PoisonError::into_inner);
        let mut since = Instant::now();
        loop {
            let turn = self.header().turn.load(SeqCst);
            let byte = turn as i64;
            if posix::try_set(file, Hold::Alone, byte..byte + 1) {
                return Turn { file, byte, _threads: threads };
            }
            if since.elapsed() > LONGEST_TURN {
                let _ = self.header().turn.compare_exchange(turn, turn + 1, SeqCst, SeqCst);
                since = Instant::now();
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        posix::try_set(self.file, Hold::Released, self.byte..self.byte + 1);
    }
}

fn room_for(bytes: &[u8]) -> u64 {
    (bytes.len() as u64 + 4).next_multiple_of(BLOCK)
}

#[cfg(target_os = "linux")]
fn free(file: &File, place: u64, len: u64) {
    use nix::fcntl::{FallocateFlags, fallocate};
    let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    let _ = fallocate(file, hole, place as i64, len as i64);
}

#[cfg(not(target_os = "linux"))]
fn free(_: &File, _: u64, _: u64) {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_that_was_passed_changes_nothing() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(64 + SharedCell::HEADER_LEN).unwrap();
        let cell = SharedCell::at(&file, 64).unwrap();
        assert!(cell.replace(&file, &cell.read(&file).unwrap(), b"first").unwrap());

        let read_before_stopping = cell.read(&file).unwrap();
        assert!(cell.replace(&file, &cell.read(&file).unwrap(), b"second").unwrap());
        assert!(!cell.replace(&file, &read_before_stopping, b"stale").unwrap());
        assert_eq!(cell.read(&file).unwrap().bytes, b"second");
    }
}
