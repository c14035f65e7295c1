//! Getting a stream's index, from its cache or its remote.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use mds_format::{INDEX_NAME, Index, ShardEntry};
use mds_store::{Cancel, ErrorKind, StagedFile, Store};

use super::folder::Folder;
use super::origin::Origin;
use crate::error::invalid;
use crate::key::Key;
use crate::node::{BRIEF, Lock};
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

enum Fetched {
    /// The index's text, and its version.
    New(Vec<u8>, Option<String>),
    Unchanged(Index),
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
            return Ok(Fetched::Unchanged(index));
        }
        let mut json = Vec::new();
        download
            .body
            .read_to_end(&mut json)
            .map_err(|cause| mds_store::Error::from_io(&place, cause))?;
        Ok(Fetched::New(json, download.version))
    };
    let (json, version) = match fetch() {
        Ok(Fetched::New(json, version)) => (json, version),
        Ok(Fetched::Unchanged(index)) => return Ok(Loaded { index, is_remote_known: true }),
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
    let is_same = has_contents(&folder.find(INDEX_NAME), &json);
    if !(is_same && origin.is_recorded(version.as_deref())) {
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
    origin.note_in_use();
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
