//! The index that is on disk. A large one is parsed once for a node.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use mds_format::{INDEX_NAME, Index};
use mds_store::{Cancel, Revision};

use super::table::ShardTable;
use super::verifier::FileVersion;
use crate::cache::folder::Folder;
use crate::key::Key;
use crate::node::{Lock, map_words};
use crate::{Error, Result};

/// A smaller index is parsed in a few milliseconds.
pub(super) const LARGE_BYTES: u64 = 1 << 20;

/// How long a process that parses may seem stuck.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

/// The table of this very file, in the node's folder.
fn table_name(file: &File) -> io::Result<String> {
    use std::os::unix::fs::MetadataExt;
    let stat = file.metadata()?;
    Ok(format!(
        "table/{}",
        Key::of((Revision::of_file(&stat).version, stat.ctime(), stat.ctime_nsec()))
    ))
}

pub(super) fn read(folder: &Folder, cancel: &Cancel) -> Result<(ShardTable, FileVersion)> {
    let path = folder.find(INDEX_NAME);
    let failed = |cause| mds_store::Error::at_path(&path, cause);
    let mut file = File::open(&path).map_err(failed)?;
    let revision = Revision::of_file(&file.metadata().map_err(failed)?);
    let name = table_name(&file).map_err(failed)?;
    let is_large = revision.size >= Some(LARGE_BYTES);
    let mut _lock = None;
    if is_large {
        let exists = || folder.state.path(&name).is_some_and(|path| path.exists());
        _lock = Lock::wait_unless(folder.state.lock_key(&name), PATIENCE, cancel, exists)?;
        if let Some(table) = map_words(&folder.state, &name).and_then(ShardTable::of_words) {
            return Ok((table, FileVersion::of(&revision)));
        }
    }
    let mut json = Vec::new();
    file.read_to_end(&mut json).map_err(failed)?;
    let index = Index::from_json(&json).map_err(|cause| Error::damaged(path.display(), cause))?;
    drop(json);
    let table = if is_large { share(folder, &name, index) } else { ShardTable::new(index) };
    Ok((table, FileVersion::of(&revision)))
}

/// The table of an index that has just been fetched, which the others get too if it is large.
pub(super) fn table_of_fetched(folder: &Folder, index: Index, json: Vec<u8>) -> ShardTable {
    let large =
        File::open(folder.find(INDEX_NAME)).ok().filter(|_| json.len() as u64 >= LARGE_BYTES);
    let name = large.filter(|file| file_has(file, &json)).and_then(|file| table_name(&file).ok());
    drop(json);
    match name {
        Some(name) => share(folder, &name, index),
        None => ShardTable::new(index),
    }
}

fn share(folder: &Folder, name: &str, index: Index) -> ShardTable {
    let is_stored = folder.state.write(name, bytemuck::cast_slice(&ShardTable::words_of(&index)));
    let mapped =
        is_stored.then(|| map_words(&folder.state, name)).flatten().and_then(ShardTable::of_words);
    mapped.unwrap_or_else(|| ShardTable::new(index))
}

pub(super) fn has_contents(path: &Path, expected: &[u8]) -> bool {
    File::open(path).is_ok_and(|file| file_has(&file, expected))
}

fn file_has(mut file: &File, expected: &[u8]) -> bool {
    let mut buffer = vec![0; 1 << 16];
    file.metadata().is_ok_and(|stat| stat.len() == expected.len() as u64)
        && expected.chunks(buffer.len()).all(|piece| {
            file.read_exact(&mut buffer[..piece.len()]).is_ok() && buffer[..piece.len()] == *piece
        })
}
