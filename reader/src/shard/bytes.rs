//! A file's bytes in memory, mapped or copied, and what the kernel is told of them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mds_store::fork::{ForkLocal, PerProcess, Uninherited, between_forks};
use memmap2::{Advice, Mmap};

use crate::Result;

pub(crate) enum Bytes {
    /// Forked children don't get the mapping, since they would keep its file from eviction.
    Mapped(ForkLocal<(Mmap, Counted)>),
    Copied(Vec<u8>),
}

/// Counts a mapping among those of all of this process's readers, while it lives.
pub(crate) struct Counted;

fn mappings() -> &'static AtomicUsize {
    static COUNT: PerProcess<AtomicUsize> = PerProcess::new();
    COUNT.get_or_default()
}

impl Counted {
    fn new() -> Self {
        mappings().fetch_add(1, Relaxed);
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        mappings().fetch_sub(1, Relaxed);
    }
}

/// Whether shards have taken their share of the mappings that the system allows a process.
pub(super) fn are_mappings_scarce() -> bool {
    static ALLOWED: PerProcess<usize> = PerProcess::new();
    let of_system =
        || std::fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok();
    mappings().load(Relaxed) > ALLOWED.get_or_init(|| of_system().unwrap_or(65_530)) / 4 * 3
}

impl AsRef<[u8]> for Bytes {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map.get().map_or(&[], |(map, _)| map),
            Self::Copied(bytes) => bytes,
        }
    }
}

impl Bytes {
    /// Maps a file, unless the user has turned that off.
    pub fn of_file(file: &File, path: &Path) -> Result<Self> {
        if is_mapping_off() {
            return read_whole(file, path).map(Self::Copied);
        }
        let map = map_file(file).map_err(|cause| mds_store::Error::at_path(path, cause))?;
        Ok(Self::Mapped(ForkLocal::new((map, Counted::new()))))
    }

    fn mapping(&self) -> Option<&Mmap> {
        match self {
            Self::Mapped(map) => map.get().map(|(map, _)| map),
            Self::Copied(_) => None,
        }
    }

    /// Has the kernel read and map the file 2 MiB at a time, which pays if all of it is used.
    pub fn use_huge_pages(&self) {
        #[cfg(target_os = "linux")]
        if let Some(map) = self.mapping() {
            let _ = map.advise(Advice::HugePage);
        }
    }

    /// Has the kernel start to read some of these bytes, and no more than their pages.
    pub fn ask_for(&self, some: &[u8]) {
        if let Some(map) = self.mapping() {
            let offset = some.as_ptr().addr() - map.as_ptr().addr();
            let _ = map.advise_range(Advice::WillNeed, offset, some.len());
        }
    }
}

/// Opens a file for reading. A forked child would keep it on disk, and from eviction.
pub(crate) fn open_file(path: &Path) -> Result<Uninherited<File>> {
    let file = Uninherited::open(|| File::open(path));
    Ok(file.map_err(|cause| mds_store::Error::at_path(path, cause))?)
}

fn map_file(file: &File) -> std::io::Result<Mmap> {
    between_forks(|| {
        // SAFETY: shards are replaced or unlinked, and never written in place. If another program
        // truncates one, reading it raises SIGBUS; `MDS_NO_MMAP` is for such places.
        #[allow(unsafe_code)]
        let map = unsafe { Mmap::map(file) }?;
        #[cfg(target_os = "linux")]
        let _ = map.advise(Advice::DontFork);
        Ok(map)
    })
}

/// Brings a file into the page cache from start to end, in huge pages where the kernel has them.
pub(crate) fn load_pages(path: &Path) {
    let map = open_file(path).ok().filter(|_| !is_mapping_off()).map(|file| map_file(&file));
    let Some(Ok(map)) = map else { return };
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let _ = map.advise(Advice::HugePage);
        // Asking for one page reads the huge one around it, and costs little if it is there.
        let mut starts = (0..map.len()).step_by(HUGE_PAGE);
        if starts.all(|at| map.advise_range(Advice::PopulateRead, at, 1).is_ok()) {
            return;
        }
    }
    let _ = map.advise(Advice::WillNeed);
}

/// Takes a file out of the page cache, but for what is mapped.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn forget_pages(file: &File) {
    #[cfg(target_os = "linux")]
    let _ =
        nix::fcntl::posix_fadvise(file, 0, 0, nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED);
}

pub(crate) fn read_whole(file: &File, path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let mut bytes = vec![0; file.metadata()?.len() as usize];
        file.read_exact_at(&mut bytes, 0).map(|()| bytes)
    };
    Ok(read().map_err(|cause| mds_store::Error::at_path(path, cause))?)
}

/// Whether the user has asked for shards to be read into memory instead.
pub(crate) fn is_mapping_off() -> bool {
    std::env::var_os("MDS_NO_MMAP").is_some_and(|value| !value.is_empty() && value != "0")
}
