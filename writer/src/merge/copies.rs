//! Deleting the local files of a merged data set, as far as they are copies of the remote's.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use mds_format::{INDEX_NAME, Index};
use mds_store::{Cancel, Error, ErrorKind, Result, Store};

/// Deletes each part's files in `local` if `remote` has the same bytes for all of them, and then
/// the folders that this empties.
pub fn remove_copies(joined: &Index, local: &Path, remote: &Store, cancel: &Cancel) -> Result<()> {
    let mut parts = BTreeMap::from([("", Vec::new())]);
    for file in joined.shards.iter().flat_map(|entry| entry.parts()).map(|part| part.stored()) {
        let (folder, _) = file.basename.rsplit_once('/').unwrap_or_default();
        parts.entry(folder).or_default().push(file.basename.to_string());
    }
    // The deepest come first, so that their parents are empty in turn.
    for (folder, mut names) in parts.into_iter().rev() {
        names.sort();
        names.dedup();
        names.insert(0, Path::new(folder).join(INDEX_NAME).to_string_lossy().into());
        names.retain(|name| local.join(name).exists());
        if let Some(reason) = reason_to_keep(&names, local, remote, cancel)? {
            log::warn!("{} is kept, since {reason}", local.join(folder).display());
            continue;
        }
        for path in names.iter().map(|name| local.join(name)) {
            fs::remove_file(&path).map_err(|cause| Error::at_path(&path, cause))?;
        }
        // This stops at the first that holds something else.
        let _ = Path::new(folder).ancestors().try_for_each(|up| fs::remove_dir(local.join(up)));
    }
    Ok(())
}

fn reason_to_keep(
    names: &[String],
    local: &Path,
    remote: &Store,
    cancel: &Cancel,
) -> Result<Option<String>> {
    for name in names {
        match is_copy(&local.join(name), name, remote, cancel) {
            Ok(true) => {}
            Ok(false) => return Ok(Some(format!("{} differs", remote.location().join(name)))),
            Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
            Err(error) => {
                return Ok(Some(format!("it can't be compared with the remote: {error}")));
            }
        }
    }
    Ok(None)
}

fn is_copy(path: &Path, name: &str, remote: &Store, cancel: &Cancel) -> Result<bool> {
    let file = File::open(path).map_err(|cause| Error::at_path(path, cause))?;
    let body = remote.get(name, None, cancel)?.body;
    have_same_bytes(BufReader::with_capacity(1 << 20, file), body)
        .map_err(|cause| Error::from_io(remote.location().join(name), cause))
}

fn have_same_bytes(mut own: impl BufRead, mut other: impl Read) -> io::Result<bool> {
    let mut theirs = Vec::new();
    loop {
        let piece = own.fill_buf()?;
        theirs.clear();
        other.by_ref().take(piece.len().max(1) as u64).read_to_end(&mut theirs)?;
        if piece != theirs || piece.is_empty() {
            return Ok(piece == theirs);
        }
        own.consume(theirs.len());
    }
}
