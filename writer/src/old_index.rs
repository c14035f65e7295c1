//! Getting an earlier data set's index out of the way, before its shards are overwritten. If the
//! writer then failed, that index would show a mixture of old and new shards as a whole data set.

use mds_format::INDEX_NAME;
use mds_store::{Cancel, ErrorKind, Result, Revision, Store};

/// Takes an index's place where that can't be deleted. No reader accepts it.
const TOMBSTONE: &[u8] =
    br#"{"unfinished": "A writer is replacing this data set, or was stopped while it did."}"#;

pub(crate) fn withdraw(remote: &Store, cancel: &Cancel) -> Result<()> {
    // Credentials that may only add files are common, and so is a remote that is new.
    let denial = match remote.delete(INDEX_NAME, cancel) {
        Err(error) if error.kind() == ErrorKind::Denied => error,
        deleted => return deleted,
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

/// `None` if the store won't tell.
fn has_index(remote: &Store, cancel: &Cancel) -> Result<Option<bool>> {
    match remote.revision(INDEX_NAME, cancel) {
        Ok(revision) if revision != Revision::default() => return Ok(Some(true)),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Some(false)),
        Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
        _ => {}
    }
    match remote.list(cancel) {
        Err(error) if error.kind() == ErrorKind::Cancelled => Err(error),
        listed => Ok(listed.ok().map(|names| names.iter().any(|name| name == INDEX_NAME))),
    }
}
