//! Getting a stream's index, and making sure that its cache is a cache of that very data.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mds_format::{INDEX_NAME, Index, ShardEntry};
use mds_store::{Cancel, ErrorKind, StagedFile, Store};

use super::folder::Folder;
use crate::error::invalid;
use crate::key::Key;
use crate::node::{self, BRIEF, Lock};
use crate::{Error, IndexPin, Result};

/// A stream's index, and whether its remote was seen to hold it.
pub(super) struct Loaded {
    pub index: Index,
    pub is_remote_known: bool,
}

pub(super) fn load(
    folder: &Folder,
    remote: Option<&Store>,
    pin: Option<IndexPin>,
    cancel: &Cancel,
) -> Result<Loaded> {
    let path = folder.find(INDEX_NAME);
    let cached = || -> Result<Index> {
        let json = fs::read(&path).map_err(|cause| mds_store::Error::at_path(&path, cause))?;
        Index::from_json(&json).map_err(|cause| Error::damaged(path.display(), cause))
    };
    if let Some(pin) = pin
        && let Some(index) = cached().ok().and_then(|index| pinned(index, pin))
    {
        return Ok(Loaded { index, is_remote_known: pin.is_remote_known });
    }
    let mut loaded = match remote {
        Some(remote) => synchronise(folder, remote, cached, cancel)?,
        None if !path.exists() => {
            return Err(Error::NoData(format!(
                "No `remote` provided, but local file {} does not exist either",
                path.display()
            )));
        }
        None => Loaded { index: cached()?, is_remote_known: false },
    };
    if let Some(pin) = pin {
        let changed = || invalid!("{} has changed since the data set was opened", path.display());
        loaded.index = pinned(loaded.index, pin).ok_or_else(changed)?;
    }
    Ok(Loaded { is_remote_known: loaded.is_remote_known, ..given(loaded.index, folder)? })
}

/// Takes an index as it is, unless it is empty.
pub(super) fn given(index: Index, folder: &Folder) -> Result<Loaded> {
    if index.samples() == 0 {
        return Err(Error::NoData(format!(
            "Stream contains no samples: {}",
            folder.find(INDEX_NAME).display()
        )));
    }
    Ok(Loaded { index, is_remote_known: false })
}

pub(super) fn digest(shards: &[ShardEntry]) -> u64 {
    shards
        .iter()
        .fold(0, |digest, entry| Key::of((digest, entry.samples, &entry.raw_data)).0 as u64)
}

fn pinned(mut index: Index, pin: IndexPin) -> Option<Index> {
    index.shards.truncate(pin.shards);
    (digest(&index.shards) == pin.digest).then_some(index)
}

fn synchronise(
    folder: &Folder,
    remote: &Store,
    cached: impl Fn() -> Result<Index>,
    cancel: &Cancel,
) -> Result<Loaded> {
    let place = remote.location().join(INDEX_NAME);
    let origin = Origin::new(folder, remote);
    let fetch = || -> mds_store::Result<_> {
        let mut download = remote.get(INDEX_NAME, None, cancel)?;
        if origin.is_recorded(download.version.as_deref())
            && let Ok(index) = cached()
        {
            return Ok(Err(index));
        }
        let mut json = Vec::new();
        download
            .body
            .read_to_end(&mut json)
            .map_err(|cause| mds_store::Error::from_io(&place, cause))?;
        Ok(Ok((json, download.version)))
    };
    let (json, version) = match fetch() {
        Ok(Ok(fetched)) => fetched,
        Ok(Err(unchanged)) => return Ok(Loaded { index: unchanged, is_remote_known: true }),
        Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error.into()),
        Err(error) => {
            let Ok(index) = cached() else { return Err(error.into()) };
            log::warn!(
                "the remote can't be reached, so the cache in {} is used unchecked: {error}",
                folder.local.display()
            );
            return Ok(Loaded { index, is_remote_known: false });
        }
    };
    let index = Index::from_json(&json).map_err(|cause| Error::damaged(&place, cause))?;

    let _lock = Lock::wait(folder.state.lock_key(INDEX_NAME), BRIEF, cancel)?;
    // Another rank may have done all of this meanwhile.
    if !origin.is_recorded(version.as_deref()) || !has_contents(&folder.find(INDEX_NAME), &json) {
        let is_same = has_contents(&folder.find(INDEX_NAME), &json);
        let vouched_for = match is_same {
            true => Some(index.shards.len()),
            false => cached()
                .ok()
                .map(|old| {
                    if index.shards.starts_with(&old.shards) {
                        Ok(old.shards.len())
                    } else {
                        Err(origin.mismatch("its index differs"))
                    }
                })
                .transpose()?,
        };
        // Without hashes, two data sets of one shape have the same index.
        let has_hashes = index.shards.iter().all(|entry| !entry.raw_data.hashes.is_empty());
        if !(has_hashes && vouched_for.is_some()) {
            origin.check_other_users()?;
            origin.check_a_shard(&index, cancel)?;
        }
        if !is_same {
            StagedFile::write_durably(&folder.writable.join(INDEX_NAME), &json)?;
        }
        origin.record(version.as_deref());
    }
    folder.state.write(Origin::IN_USE, origin.name.as_bytes());
    Ok(Loaded { index, is_remote_known: true })
}

fn has_contents(path: &Path, expected: &[u8]) -> bool {
    let compare = || -> io::Result<bool> {
        let (mut file, mut buffer) = (File::open(path)?, vec![0; 1 << 16]);
        let mut is_same = file.metadata()?.len() == expected.len() as u64;
        for piece in expected.chunks(buffer.len()) {
            is_same = is_same
                && file.read_exact(&mut buffer[..piece.len()]).is_ok()
                && buffer[..piece.len()] == *piece;
        }
        Ok(is_same)
    };
    compare().unwrap_or(false)
}

/// The tie between a cache and the remote that it was last checked against.
struct Origin<'a> {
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

    fn new(folder: &'a Folder, remote: &'a Store) -> Self {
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

    fn is_recorded(&self, version: Option<&str>) -> bool {
        self.statement(version).is_some_and(|statement| Some(statement) == self.recorded())
    }

    fn record(&self, version: Option<&str>) {
        if let Some((path, statement)) = self.record.as_ref().zip(self.statement(version)) {
            node::write_whole(path, statement.as_bytes());
        }
    }

    fn mismatch(&self, evidence: &str) -> Error {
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

    /// A process that hasn't fetched a shard yet has left nothing to compare, but is about to.
    fn check_other_users(&self) -> Result<()> {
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
    fn check_a_shard(&self, index: &Index, cancel: &Cancel) -> Result<()> {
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
