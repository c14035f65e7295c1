//! What is on disk. The folder itself is the count, so neither a killed process nor a deleted file
//! can put that wrong.

use std::collections::HashMap;
use std::fs;

use super::policy::Forms;
use crate::cache::cached_shard::Shards;
use crate::cache::cached_stream::CachedStream;

/// Each cached shard, with its bytes that count as cache.
pub(in crate::cache) fn look(shards: &Shards) -> Vec<(usize, Forms)> {
    let of_stream = |(stream, first): (_, usize)| {
        cached_shards(stream).into_iter().map(move |(own, bytes)| (first + own, bytes))
    };
    shards.by_stream().filter(|(stream, _)| stream.makes_files()).flat_map(of_stream).collect()
}

fn cached_shards(stream: &CachedStream) -> HashMap<usize, Forms> {
    let folder = &stream.folder;
    let mut present: HashMap<usize, Forms> = HashMap::new();
    for subfolder in &stream.index.summary.subfolders {
        for found in fs::read_dir(folder.new_path(subfolder)).into_iter().flatten().flatten() {
            let name = format!("{subfolder}{}", found.file_name().display());
            let Some((shard, file)) =
                stream.index.find(&name).filter(|&(shard, _)| stream.can_make(shard))
            else {
                continue;
            };
            let bytes = if file.is_converted() {
                found.metadata().map_or(0, |stat| stat.len())
            } else {
                file.bytes
            };
            let is_raw =
                stream.index.entry(shard).parts().any(|part| part.raw.basename == file.basename);
            let total = present.entry(shard).or_default();
            *total = total.plus(if is_raw {
                Forms { raw: bytes, zip: 0 }
            } else {
                Forms { raw: 0, zip: bytes }
            });
        }
    }
    // Without a remote, only raw files that can be decompressed again are cache.
    if !stream.has_remote() {
        present.retain(|_, bytes| bytes.zip > 0 || folder.writable != folder.local);
        for bytes in present.values_mut() {
            bytes.zip = 0;
        }
    }
    present.retain(|_, bytes| bytes.total() > 0);
    present
}
