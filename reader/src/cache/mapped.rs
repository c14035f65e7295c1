//! A shard in memory, mapped or copied.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mds_format::{Shard, ShardEntry, ShardSettings};
use mds_store::fork::{Process, Uninherited, between_forks};
use memmap2::Mmap;

use crate::{Error, Result};

/// A shard whose offsets have been checked. While it is open, no process evicts its file.
pub(crate) struct OpenShard {
    pub shard: Shard<Bytes>,
    pub settings: Arc<ShardSettings>,
    pub path: PathBuf,
    process: Process,
}

pub(crate) enum Bytes {
    Mapped(Mapping),
    Copied(Vec<u8>),
}

/// A mapping that forked children don't get. They would keep its file on disk, and from eviction.
pub(crate) struct Mapping(Option<Mmap>, Process);

impl AsRef<[u8]> for Bytes {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Mapped(Mapping(Some(map), process)) if process.is_current() => map,
            Self::Mapped(_) => &[],
            Self::Copied(bytes) => bytes,
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // In a child, something else may be at those addresses by now.
        if !self.1.is_current() {
            std::mem::forget(self.0.take());
        }
    }
}

impl OpenShard {
    /// Opens a shard whose files are in a folder that is no cache.
    pub fn open(entry: &ShardEntry, folder: &Path) -> Result<Self> {
        let path = folder.join(&*entry.raw_data.basename);
        let file = open_file(&path)?;
        let meta = entry.meta().map(|part| {
            let path = folder.join(&*part.raw.basename);
            read_whole(&*open_file(&path)?, &path)
        });
        Self::map(&file, meta.transpose()?, &path, entry, false)
    }

    /// Maps `file`, which is or will be at `path`, and checks it against its entry. One that
    /// `is_cache` is locked against eviction.
    pub fn map(
        file: &File,
        meta: Option<Vec<u8>>,
        path: &Path,
        entry: &ShardEntry,
        is_cache: bool,
    ) -> Result<Self> {
        let at_path = |cause| mds_store::Error::at_path(path, cause);
        let len = file.metadata().map_err(at_path)?.len();
        entry.raw_data.check_len(len).map_err(|cause| Error::damaged(path.display(), cause))?;
        // The lock belongs to the open file, which the mapping keeps alive: it lasts exactly as
        // long as the disk space is in use. An evictor that got there first is about to unlink the
        // file, which doesn't harm a mapping.
        if is_cache {
            let _ = file.try_lock_shared();
        }
        let bytes = if is_mapping_off() {
            Bytes::Copied(read_whole(file, path)?)
        } else {
            let map = map_shard(file).map_err(at_path)?;
            Bytes::Mapped(Mapping(Some(map), Process::current()))
        };
        Self::check(bytes, meta, path, entry)
    }

    pub fn from_vec(
        bytes: Vec<u8>,
        meta: Option<Vec<u8>>,
        path: &Path,
        entry: &ShardEntry,
    ) -> Result<Self> {
        Self::check(Bytes::Copied(bytes), meta, path, entry)
    }

    fn check(bytes: Bytes, meta: Option<Vec<u8>>, path: &Path, entry: &ShardEntry) -> Result<Self> {
        let shard = Shard::for_entry(bytes, meta, entry)
            .map_err(|cause| Error::damaged(path.display(), cause))?;
        Ok(Self {
            shard,
            settings: entry.settings.clone(),
            path: path.to_owned(),
            process: Process::current(),
        })
    }

    /// Has the kernel read and map the file 2 MiB at a time, which pays if all of it is used.
    pub fn use_huge_pages(&self) {
        #[cfg(target_os = "linux")]
        if let Bytes::Mapped(Mapping(Some(map), _)) = self.shard.bytes() {
            let _ = map.advise(memmap2::Advice::HugePage);
        }
    }

    /// Has the kernel start to read one sample, and no more than its pages.
    pub fn ask_for(&self, sample: usize) {
        if let (Bytes::Mapped(Mapping(Some(map), _)), Some(bytes)) =
            (self.shard.bytes(), self.shard.sample(sample))
        {
            let offset = bytes.as_ptr().addr() - map.as_ptr().addr();
            let _ = map.advise_range(memmap2::Advice::WillNeed, offset, bytes.len());
        }
    }

    pub fn bytes(&self) -> &[u8] {
        self.shard.bytes().as_ref()
    }

    /// Whether this process opened it, rather than an ancestor.
    #[inline]
    pub fn is_ours(&self) -> bool {
        self.process.is_current()
    }
}

/// Opens a file for reading. A forked child would keep it on disk, and from eviction.
pub(super) fn open_file(path: &Path) -> Result<Uninherited<File>> {
    let file = Uninherited::open(|| File::open(path));
    Ok(file.map_err(|cause| mds_store::Error::at_path(path, cause))?)
}

fn map_shard(file: &File) -> std::io::Result<Mmap> {
    between_forks(|| {
        // SAFETY: shards are replaced or unlinked, and never written in place. If another program
        // truncates one, reading it raises SIGBUS; `MDS_NO_MMAP` is for such places.
        #[allow(unsafe_code)]
        let map = unsafe { Mmap::map(file) }?;
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::DontFork);
        Ok(map)
    })
}

/// Brings a file into the page cache from start to end, in huge pages where the kernel has them.
pub(super) fn load_pages(path: &Path) {
    let map = open_file(path).ok().filter(|_| !is_mapping_off()).map(|file| map_shard(&file));
    let Some(Ok(map)) = map else { return };
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let _ = map.advise(memmap2::Advice::HugePage);
        // Asking for one page reads the huge one around it, and costs little if it is there.
        let mut starts = (0..map.len()).step_by(HUGE_PAGE);
        if starts.all(|at| map.advise_range(memmap2::Advice::PopulateRead, at, 1).is_ok()) {
            return;
        }
    }
    let _ = map.advise(memmap2::Advice::WillNeed);
}

/// Takes a file out of the page cache, but for what is mapped.
pub(crate) fn forget_pages(file: &File) {
    #[cfg(target_os = "linux")]
    let _ =
        nix::fcntl::posix_fadvise(file, 0, 0, nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED);
}

pub(super) fn read_whole(file: &File, path: &Path) -> Result<Vec<u8>> {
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
