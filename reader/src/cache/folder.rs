//! A stream's `local` folder.

use std::fs;
use std::path::{Path, PathBuf};

use mds_format::INDEX_NAME;
use mds_store::{Cancel, ErrorKind, StagedFile};

use crate::Result;
use crate::key::Key;
use crate::node::{self, StateFolder};

/// What kind of files a folder has.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "in-place"), allow(dead_code))]
pub(crate) enum Holds {
    /// A data set, or copies of its files.
    Copies,
    /// Shards that were converted from a corpus.
    Conversions,
    /// The same, in a folder that the user never named, and so can't be asked to clear.
    UnaskedConversions,
}

pub(crate) struct Folder {
    pub holds: Holds,
    /// The folder that the user named, by its real path.
    pub local: PathBuf,
    /// Where new files go: `local`, unless that is read-only.
    pub writable: PathBuf,
    pub state: StateFolder,
}

impl Folder {
    pub fn open(local: &Path, should_exist: bool, cancel: &Cancel) -> Result<Self> {
        if should_exist {
            // If this fails, so will the first write, which then finds another place or says why.
            let _ = fs::create_dir_all(local);
        }
        let real = local.canonicalize().or_else(|_| std::path::absolute(local));
        let local = real.map_err(|cause| mds_store::Error::at_path(local, cause))?;
        let state = StateFolder::join(Key::of(("cache", &local)), cancel)?;
        Ok(Self { holds: Holds::Copies, writable: local.clone(), local, state })
    }

    /// Makes sure of a place for new files. `data` tells apart all that `local` may come to hold.
    pub fn make_writable(&mut self, data: Key) -> Result<()> {
        match (StagedFile::create(&self.local.join(INDEX_NAME)), node::root()) {
            (Err(error), Some(root)) if error.kind() == ErrorKind::Denied => {
                self.writable = root.join("spill").join(Key::of((&self.local, data)).to_string());
                log::warn!(
                    "{} is read-only, so shards are cached in {}",
                    self.local.display(),
                    self.writable.display()
                );
                fs::create_dir_all(&self.writable)
                    .map_err(|cause| mds_store::Error::at_path(&self.writable, cause))?;
            }
            // A full disk is no reason to refuse what is cached already.
            _ => {}
        }
        Ok(())
    }

    /// Where a new file of this name goes.
    pub fn new_path(&self, name: &str) -> PathBuf {
        self.writable.join(name)
    }

    /// Where a file is, or else where it would be in `local`.
    pub fn find(&self, name: &str) -> PathBuf {
        let written = self.writable.join(name);
        if self.writable == self.local || written.exists() {
            written
        } else {
            self.local.join(name)
        }
    }

    pub fn holds_more_than_an_index(&self) -> bool {
        let mut entries =
            [&self.local, &self.writable].into_iter().flat_map(fs::read_dir).flatten().flatten();
        entries.any(|entry| entry.file_name() != INDEX_NAME)
    }
}
