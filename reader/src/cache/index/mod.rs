//! Loading a stream's index, from its cache or its remote, and proving whose it is.

mod cached;
mod pin;
mod table;
pub(super) mod verifier;

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;
use std::time::SystemTime;

use mds_format::{INDEX_NAME, Index};
use mds_sources::suggest_format;
use mds_store::{Cancel, Download, ErrorKind, Extent, StagedFile, Store};

pub use self::pin::IndexPin;
pub(crate) use self::table::{ShardTable, Sizes, Summary};
use self::verifier::{CameFrom, FileVersion, Opening, Origin, SpotCheck};
use super::folder::{Folder, Holds};
use crate::error::invalid;
use crate::node::{BRIEF, Lock};
use crate::{Error, Result};

/// A stream's index, and what was seen of its store.
pub(super) struct Loaded {
    pub index: ShardTable,
    pub opening: Opening,
    /// Whether its remote was seen to hold it.
    pub is_remote_known: bool,
}

pub(super) fn load(
    folder: &Folder,
    remote: Option<&Store>,
    pin: Option<IndexPin>,
    cancel: &Cancel,
) -> Result<Loaded> {
    if let Some(loaded) = pin.and_then(|pin| inherit(folder, pin, cancel)) {
        return Ok(loaded);
    }
    let path = folder.find(INDEX_NAME);
    let mut loaded = match remote {
        Some(remote) => synchronise(folder, remote, cancel)?,
        None if !path.exists() => {
            return Err(Error::NoData(format!(
                "No `remote` provided, but local file {} does not exist either{}",
                path.display(),
                suggest_format(&Store::folder(&folder.local)?, true)
            )));
        }
        None => {
            let opened_at = SystemTime::now();
            let (index, version) = cached::read(folder, cancel)?;
            Loaded { index, opening: Opening::Read(opened_at, version), is_remote_known: false }
        }
    };
    if let Some(pin) = pin {
        let changed = || invalid!("{} has changed since the data set was opened", path.display());
        loaded.index = pin.apply_to(loaded.index).ok_or_else(changed)?;
    }
    check_has_samples(&loaded.index, folder)?;
    Ok(loaded)
}

/// What the pin's maker saw, if that still runs on this node. Elsewhere or later, it means nothing.
fn inherit(folder: &Folder, pin: IndexPin, cancel: &Cancel) -> Option<Loaded> {
    let opener = pin.opener.filter(|opener| Lock::is_held(opener.sign_of_life()))?;
    let index = pin.apply_to(cached::read(folder, cancel).ok()?.0)?;
    Some(Loaded {
        index,
        opening: Opening::Inherited(opener),
        is_remote_known: pin.is_remote_known,
    })
}

/// Takes an index as it is, unless it is empty.
pub(super) fn given(index: Index, folder: &Folder) -> Result<Loaded> {
    let index = ShardTable::new(index);
    check_has_samples(&index, folder)?;
    Ok(Loaded { index, opening: Opening::NotLookedAt(SystemTime::now()), is_remote_known: false })
}

fn check_has_samples(index: &ShardTable, folder: &Folder) -> Result<()> {
    match index.summary.samples {
        0 => Err(Error::NoData(format!(
            "Stream contains no samples: {}",
            folder.find(INDEX_NAME).display()
        ))),
        _ => Ok(()),
    }
}

enum Fetched {
    /// The index's text, and for a large one the lock that keeps others from fetching it too.
    New(Vec<u8>, Option<Lock>),
    Unchanged(ShardTable),
}

/// Gets the remote's index, and makes the cached one the same, unless the cache is of other data.
fn synchronise(folder: &Folder, remote: &Store, cancel: &Cancel) -> Result<Loaded> {
    let opened_at = SystemTime::now();
    let place = remote.location().join(INDEX_NAME);
    let origin = Origin::new(folder, remote);
    let fetch = || -> Result<_> {
        let Download { mut body, revision } =
            remote.fetch(INDEX_NAME, Extent::Whole(None), Arc::new(()), cancel)?;
        let version = FileVersion::of(&revision);
        let mut lock = None;
        if revision.size >= Some(cached::LARGE_BYTES) && version.etag.is_some() {
            lock = Lock::wait(folder.state.lock_key("large index"), cached::PATIENCE, cancel)?;
        }
        if origin.is_checked_against(version) {
            match cached::read(folder, cancel) {
                Ok((index, _)) => return Ok((Fetched::Unchanged(index), version)),
                Err(error) if error.is_store(ErrorKind::Cancelled) => return Err(error),
                Err(_) => {}
            }
        }
        let heartbeat = lock.as_ref().map(Lock::heartbeat).unwrap_or_default();
        let mut json = Vec::new();
        loop {
            let read = (&mut body).take(cached::LARGE_BYTES).read_to_end(&mut json);
            if read.map_err(|cause| mds_store::Error::from_io(&place, cause))? == 0 {
                return Ok((Fetched::New(json, lock), version));
            }
            heartbeat.beat();
        }
    };
    let (fetched, version) = match fetch() {
        Ok(fetched) => fetched,
        Err(Error::Store(error)) if error.kind() != ErrorKind::Cancelled => {
            let index = fall_back_on_cache(folder, remote, &origin, error, cancel)?;
            let opening = Opening::Unreached(opened_at);
            return Ok(Loaded { index, opening, is_remote_known: false });
        }
        Err(error) => return Err(error),
    };
    let index = match fetched {
        Fetched::Unchanged(index) => index,
        Fetched::New(json, _lock) => {
            let index = Index::from_json(&json).map_err(|cause| Error::damaged(&place, cause))?;
            adopt(folder, &origin, &index, (&json, version), cancel)?;
            cached::table_of_fetched(folder, index, json)
        }
    };
    origin.note_in_use();
    Ok(Loaded { index, opening: Opening::Read(opened_at, version), is_remote_known: true })
}

/// The cached index, for a remote that gave `error`.
fn fall_back_on_cache(
    folder: &Folder,
    remote: &Store,
    origin: &Origin<'_>,
    error: mds_store::Error,
    cancel: &Cancel,
) -> Result<ShardTable> {
    let index = match (folder.holds, cached::read(folder, cancel)) {
        (Holds::Copies, Ok((index, _))) => index,
        (Holds::Copies, Err(_)) => {
            let suggestion = suggest_format(remote, error.kind() == ErrorKind::NotFound);
            return Err(error.adding(suggestion).into());
        }
        // A corpus that was reached, and is at fault, is not one that is away.
        (Holds::Conversions, Ok((index, _))) if error.kind() != ErrorKind::Invalid => index,
        _ => return Err(error.into()),
    };
    if origin.came_from() == CameFrom::AnotherRemote {
        return Err(origin.mismatch(format!("and can't be read: {error}")));
    }
    log::warn!(
        "the remote can't be reached, so the cache in {} is used unchecked: {error}",
        folder.local.display()
    );
    Ok(index)
}

/// Makes the folder a cache of the remote whose index this is.
fn adopt(
    folder: &Folder,
    origin: &Origin<'_>,
    index: &Index,
    (json, version): (&[u8], FileVersion),
    cancel: &Cancel,
) -> Result<()> {
    let _lock = Lock::wait(folder.state.lock_key(INDEX_NAME), BRIEF, cancel)?;
    // Another rank may have done all of this meanwhile.
    let is_same = cached::has_contents(&folder.find(INDEX_NAME), json);
    if is_same && origin.is_checked_against(version) {
        return Ok(());
    }
    let cache_has_same_hashes = is_same
        || match cached::read(folder, cancel) {
            Ok((cached, _)) if index.begins_with(cached.whole()) => {
                index.shards.starts_with(&cached.whole().shards)
            }
            Ok((cached, _)) if may_be_converted_anew(folder, origin, cached.whole(), index) => {
                remove_outdated(folder, cached.whole(), index);
                true
            }
            Ok(_) => return Err(origin.mismatch("its index differs")),
            Err(error) if error.is_curable() => {
                if origin.came_from() == CameFrom::Unknown {
                    let kind = "a data set's index";
                    let store = Store::folder(&folder.writable)?;
                    store.check_replaceable(INDEX_NAME, kind, Index::is_start_of_one, cancel)?;
                }
                false
            }
            Err(error) => return Err(error),
        };
    // Without hashes, two data sets of one shape have the same index.
    let has_hashes = index.shards.iter().all(|entry| entry.raw_data.cheapest_hash().is_some());
    let spot_check = if has_hashes && cache_has_same_hashes {
        SpotCheck::Passed
    } else {
        origin.check_other_users()?;
        origin.check_a_shard(index, cancel)?
    };
    let to_record = match (spot_check, origin.came_from()) {
        (SpotCheck::Passed, _) => Some(version),
        (SpotCheck::CouldNotBeMade(error), CameFrom::AnotherRemote) => {
            return Err(origin.mismatch(format!("and can't be compared with it: {error}")));
        }
        (SpotCheck::CouldNotBeMade(error), came_from) => {
            log::warn!("the cache in {} can't be checked: {error}", folder.local.display());
            // The remote's name stays on record, but no writing of its index as checked.
            (came_from == CameFrom::ThisRemote).then(FileVersion::default)
        }
    };
    if !is_same {
        StagedFile::write_durably(&folder.writable.join(INDEX_NAME), json)?;
    }
    if let Some(version) = to_record {
        origin.record(version);
    }
    Ok(())
}

/// A corpus whose files were written again has other shards' names. Where it has the same shape, its
/// shards are made again, as an MDS remote's would be fetched again.
fn may_be_converted_anew(
    folder: &Folder,
    origin: &Origin<'_>,
    cached: &Index,
    index: &Index,
) -> bool {
    let sizes = |index: &Index| Vec::from_iter(index.shards.iter().map(|entry| entry.samples));
    match folder.holds {
        Holds::Copies => false,
        Holds::Conversions => {
            origin.came_from() != CameFrom::AnotherRemote
                && sizes(index).starts_with(&sizes(cached))
        }
        Holds::UnaskedConversions => true,
    }
}

fn remove_outdated(folder: &Folder, cached: &Index, index: &Index) {
    log::warn!(
        "the files that {} was converted from have changed, so they are read again",
        folder.local.display()
    );
    let current: HashSet<_> = index.shards.iter().map(|entry| &entry.raw_data.basename).collect();
    let files = cached.shards.iter().map(|entry| &entry.raw_data);
    for outdated in files.filter(|file| file.is_converted() && !current.contains(&file.basename)) {
        // Most were never made.
        let _ = std::fs::remove_file(folder.new_path(&outdated.basename));
    }
}
