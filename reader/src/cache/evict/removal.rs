//! Which of a shard's files count as cache, and removing those that can be made again.

use std::fs;

use mds_format::{FileInfo, ShardPart};
use mds_store::{Cancel, ErrorKind};

use super::policy::{Forms, Loss};
use crate::Result;
use crate::cache::cached_shard::CachedShard;
use crate::cache::index::Sizes;
use crate::cache::index::verifier::{CachedFile, Stamp};
use crate::shard::open_file;

impl<'a> CachedShard<'a> {
    /// The bytes of its forms that count as cache while they are here.
    pub fn footprint(self) -> Forms {
        let Sizes { raw, zip, .. } = self.sizes();
        Forms {
            raw: if self.can_be_made() { raw } else { 0 },
            zip: if self.stream.has_remote() { zip } else { 0 },
        }
    }

    /// The bytes that it takes in the cache, once it has been made.
    pub(super) fn bytes_needed(self) -> u64 {
        let bytes = self.footprint();
        if self.settings().keep_zip || self.has_zip() { bytes.total() } else { bytes.raw }
    }

    /// As much of its cached bytes as can be made again.
    pub(super) fn evictable(self, cached: Forms) -> Forms {
        if self.stream.is_remote_known() {
            cached
        } else {
            Forms { raw: if self.has_zip() { cached.raw } else { 0 }, zip: 0 }
        }
    }

    /// The files that it loses, the raw one first.
    fn evictable_files(self, loss: Loss) -> Vec<(ShardPart<'a>, &'a FileInfo)> {
        let parts = self.entry().parts();
        if self.stream.is_remote_known() && loss == Loss::All {
            parts.flat_map(|part| part.files().map(move |file| (part, file))).collect()
        } else if self.stream.is_remote_known() || self.has_zip() {
            parts.map(|part| (part, part.raw)).collect()
        } else {
            Vec::new()
        }
    }

    /// Those of them that are on disk, and that only the remote could give back.
    fn last_copies(self, loss: Loss) -> Vec<(ShardPart<'a>, &'a FileInfo, Stamp)> {
        if self.has_zip() && (loss == Loss::Raw || !self.stream.is_remote_known()) {
            return Vec::new();
        }
        let on_disk = self.evictable_files(loss).into_iter().filter_map(|(part, file)| {
            let stat = self.folder().new_path(&file.basename).metadata().ok()?;
            Some((part, file, Stamp::of(&stat)))
        });
        on_disk.collect()
    }

    /// Whether what it would lose can be made again. `None` if the remote has to be asked.
    pub(super) fn is_known_replaceable(self, loss: Loss) -> Option<bool> {
        let mut is_replaceable = true;
        for (_, file, stamp) in self.last_copies(loss) {
            is_replaceable &= self.verifier().is_known_at_remote(file, stamp)?;
        }
        Some(is_replaceable)
    }

    /// Whether it has files to lose, all of which can be made again. May ask the remote.
    pub fn ask_if_replaceable(self, loss: Loss, cancel: &Cancel) -> Result<bool> {
        for (part, info, _) in self.last_copies(loss) {
            let path = &self.folder().new_path(&info.basename);
            let file = match open_file(path) {
                Err(error) if error.is_store(ErrorKind::NotFound) => continue,
                file => file?,
            };
            let cached = CachedFile { entry: self.entry(), part, info, file: &file, path };
            if !self.verifier().ask_if_at_remote(cached, cancel)? {
                return Ok(false);
            }
        }
        Ok(!self.evictable_files(loss).is_empty())
    }

    /// Removes the files that it loses. The caller has seen to it that they are replaceable.
    pub fn remove(self, loss: Loss) -> Result<()> {
        self.evictable_files(loss).into_iter().try_for_each(|(_, file)| self.remove_file(file))
    }

    pub fn remove_file(self, file: &FileInfo) -> Result<()> {
        let path = self.folder().new_path(&file.basename);
        // First, or it could be the note of a file that has been fetched again meanwhile.
        self.verifier().note_removed(file);
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                Err(mds_store::Error::at_path(&path, cause).into())
            }
            _ => Ok(()),
        }
    }
}
