//! Making sure that a cache is a cache of the very data that is asked for.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use mds_format::{INDEX_NAME, Index, ShardEntry};
use mds_store::{Cancel, Store};

use super::folder::Folder;
use crate::error::invalid;
use crate::key::Key;
use crate::{Error, Result, node};

/// The tie between a cache and the remote that it was last checked against.
pub(super) struct Origin<'a> {
    folder: &'a Folder,
    remote: &'a Store,
    /// The remote, without secrets, and under one name however it was spelled.
    name: String,
    /// Outlives the run, so that the next one needn't check again.
    record: Option<PathBuf>,
}

impl<'a> Origin<'a> {
    /// The file that names the remote for which living processes use the cache.
    const IN_USE: &'static str = "remote";

    pub fn new(folder: &'a Folder, remote: &'a Store) -> Self {
        let real = remote.location().as_path().and_then(|path| path.canonicalize().ok());
        let name =
            real.map_or_else(|| remote.location().to_string(), |path| path.display().to_string());
        let record =
            node::root().map(|root| root.join("origins").join(Key::of(&folder.local).to_string()));
        Self { folder, remote, name: name.trim_end_matches('/').to_owned(), record }
    }

    /// Holds for as long as neither the remote's index nor the cached one changes.
    fn statement(&self, version: Option<&str>) -> Option<String> {
        let stat = self.folder.find(INDEX_NAME).metadata().ok()?;
        let stamp = Key::of((version?, stat.ino(), stat.len(), stat.ctime(), stat.ctime_nsec()));
        Some(format!("{stamp} {}", self.name))
    }

    fn recorded(&self) -> Option<String> {
        fs::read_to_string(self.record.as_ref()?).ok()
    }

    pub fn is_recorded(&self, version: Option<&str>) -> bool {
        self.statement(version).is_some_and(|statement| Some(statement) == self.recorded())
    }

    pub fn record(&self, version: Option<&str>) {
        if let Some((path, statement)) = self.record.as_ref().zip(self.statement(version)) {
            node::write_whole(path, statement.as_bytes());
        }
    }

    pub fn mismatch(&self, evidence: &str) -> Error {
        let recorded = self.recorded().unwrap_or_default();
        let theirs =
            recorded.split_once(' ').map(|(_, name)| name).filter(|name| *name != self.name);
        invalid!(
            "Reused local directory: {} caches {} vs {}, which is asked for ({evidence}). Provide a different one. Or delete it, if nothing else needs it",
            self.folder.local.display(),
            theirs.unwrap_or("another data set"),
            self.name
        )
    }

    pub fn note_in_use(&self) {
        self.folder.state.write(Self::IN_USE, self.name.as_bytes());
    }

    /// A process that hasn't fetched a shard yet has left nothing to compare, but is about to.
    pub fn check_other_users(&self) -> Result<()> {
        match self.folder.state.read(Self::IN_USE) {
            Some(theirs)
                if theirs != self.name.as_bytes() && self.folder.find(INDEX_NAME).exists() =>
            {
                Err(self.mismatch("it is in use for the other right now"))
            }
            _ => Ok(()),
        }
    }

    /// Compares the start of one cached shard, well into its samples, with the remote's.
    pub fn check_a_shard(&self, index: &Index, cancel: &Cancel) -> Result<()> {
        if !self.folder.holds_more_than_an_index() {
            return Ok(());
        }
        let open_whole = |entry: &ShardEntry| {
            [Some(&entry.raw_data), entry.zip_data.as_ref()].into_iter().flatten().find_map(
                |info| {
                    let file = File::open(self.folder.find(&info.basename)).ok()?;
                    (file.metadata().ok()?.len() == info.bytes)
                        .then_some((file, info == entry.stored()))
                },
            )
        };
        let mut filled = index.shards.iter().filter(|entry| entry.samples > 0);
        let Some((entry, (file, is_as_stored))) =
            filled.find_map(|entry| Some((entry, open_whole(entry)?)))
        else {
            return Ok(());
        };
        let start_of = |source: &mut dyn Read| {
            let mut start = Vec::new();
            source
                .take(4 * u64::from(entry.samples) + (1 << 17))
                .read_to_end(&mut start)
                .map(|_| start)
                .ok()
        };
        let theirs = self.remote.get(&entry.stored().basename, None, cancel).ok().and_then(
            |mut download| match entry.settings.compression.filter(|_| !is_as_stored) {
                Some(used) => {
                    start_of(&mut used.codec().decoder(download.body, entry.raw_data.bytes).ok()?)
                }
                None => start_of(&mut download.body),
            },
        );
        cancel.check()?;
        match theirs.zip(start_of(&mut &file)) {
            Some((theirs, ours)) if theirs != ours => {
                Err(self.mismatch(&format!("{} differs", entry.raw_data.basename)))
            }
            _ => Ok(()),
        }
    }
}
