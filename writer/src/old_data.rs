//! What a writer does about an earlier data set in its place: it refuses, unless told to replace it.

use std::path::Path;
use std::{fs, io};

use mds_format::{ABOUT_NAME, INDEX_NAME};
use mds_store::{Cancel, Error, ErrorKind, Location, Result, Revision, Store};

use crate::WriterOptions;

/// Takes an index's place where that can't be deleted. No reader accepts it.
pub(crate) const TOMBSTONE: &[u8] =
    br#"{"unfinished": "A writer is replacing this data set, or was stopped while it did."}"#;

/// Does to an output what a writer does before its first shard, for one who stores shards in another
/// way: refuses a data set that is there, or with `exist_ok` takes it away.
pub fn clear_output(options: &WriterOptions) -> Result<()> {
    make_room(options)?;
    let replaced = options.remote.as_ref().filter(|_| options.exist_ok);
    replaced.map_or(Ok(()), |remote| withdraw(remote, &options.cancel))
}

/// A remote's data set stays whole until [`withdraw`].
pub(crate) fn make_room(options: &WriterOptions) -> Result<()> {
    if let Some(local) = &options.local {
        Location::new(local.to_string_lossy()).check_not_mistyped()?;
    }
    if options.exist_ok {
        let clear = |folder: &Path| empty(folder).map_err(|cause| Error::at_path(folder, cause));
        return options.local.as_deref().map_or(Ok(()), clear);
    }
    options.local.as_deref().map_or(Ok(()), check_empty)?;
    match &options.remote {
        Some(remote) if has_index(remote, &options.cancel)? == Some(true) => {
            let way_on = ". It has a data set: write elsewhere, or replace that with `exist_ok`";
            Err(not_empty(remote.location()).adding(way_on))
        }
        _ => Ok(()),
    }
}

pub(crate) fn check_empty(folder: &Path) -> Result<()> {
    match fs::read_dir(folder).map(|mut entries| entries.next()) {
        Ok(None) => Ok(()),
        Ok(Some(_)) => Err(not_empty(folder.display())),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(cause) => Err(Error::at_path(folder, cause)),
    }
}

pub(crate) fn not_empty(folder: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Exists, format_args!("Directory is not empty: {folder}"))
}

/// The folder itself stays, as it may be a link or a mount.
fn empty(folder: &Path) -> io::Result<()> {
    let mut entries = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    // If this is cut off, no index may be left of shards that are gone.
    entries.sort_by_key(|entry| entry.file_name() != INDEX_NAME);
    entries.iter().try_for_each(|entry| {
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())
        } else {
            fs::remove_file(entry.path())
        }
    })
}

/// Gets an earlier index out of the way, before its shards are overwritten. If the writer then
/// failed, that index would show a mixture of old and new shards as a whole data set.
pub(crate) fn withdraw(remote: &Store, cancel: &Cancel) -> Result<()> {
    // Credentials that may only add files are common, and so is a remote that is new.
    let denial = match remote.delete(INDEX_NAME, cancel) {
        Err(error) if error.kind() == ErrorKind::Denied => error,
        // The earlier classes and vocabulary would pass for those of the new shards.
        deleted => return deleted.and_then(|()| remote.delete(ABOUT_NAME, cancel)),
    };
    // Elsewhere, one who may not delete may not overwrite either, and a tombstone would stay.
    let can_always_overwrite = remote.location().scheme() == Some("s3");
    match has_index(remote, cancel)? {
        Some(false) => Ok(()),
        None if !can_always_overwrite => {
            log::warn!(
                "if {} holds an earlier data set, that will be a mixture of old and new shards until this writer has finished: {denial}",
                remote.location()
            );
            Ok(())
        }
        _ => remote.write(INDEX_NAME, TOMBSTONE, cancel).map_err(|error| {
            error.adding(". An earlier index there can't be deleted either, so no shard is stored")
        }),
    }
}

/// `None` if the store won't tell. A tombstone is no index, so a failed job can be run again.
fn has_index(remote: &Store, cancel: &Cancel) -> Result<Option<bool>> {
    let is_no_answer = |error: &Error| error.kind() == ErrorKind::Cancelled || error.may_pass();
    let is_index = |size: Option<u64>| size != Some(TOMBSTONE.len() as u64);
    match remote.revision(INDEX_NAME, cancel) {
        Ok(revision) if revision != Revision::default() => {
            return Ok(Some(is_index(revision.size)));
        }
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Some(false)),
        Err(error) if is_no_answer(&error) => return Err(error),
        _ => {}
    }
    match remote.list_stats(cancel) {
        Err(error) if is_no_answer(&error) => Err(error),
        listed => Ok(listed.ok().map(|files| {
            files.iter().any(|(name, stat)| name == INDEX_NAME && is_index(stat.size))
        })),
    }
}
