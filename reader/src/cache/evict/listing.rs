//! What is on disk. The folder itself is the count, so neither a killed process nor a deleted file
//! can put that wrong.

use std::collections::HashMap;
use std::fs;

use mds_format::CONVERTED_ENDING;
use mds_store::fork::PerProcess;

use super::policy::Forms;
use crate::cache::cached_shard::Shards;
use crate::cache::cached_stream::CachedStream;

/// For each name of a file that a stream can make: its shard, and its bytes as one of the forms.
type Names = HashMap<Box<str>, (usize, Forms)>;

#[derive(Default)]
pub(crate) struct Listing {
    names_by_stream: PerProcess<Vec<Names>>,
}

impl Listing {
    /// Each cached shard, with its bytes that count as cache.
    pub(in crate::cache) fn look(&self, shards: &Shards) -> Vec<(usize, Forms)> {
        let all_names = self.names_by_stream.get_or_init(|| {
            shards.by_stream().map(|(stream, first)| names_of(stream, first)).collect()
        });
        let streams = shards.streams.iter().zip(all_names).filter(|(_, names)| !names.is_empty());
        streams.flat_map(|(stream, names)| cached_shards(stream, names)).collect()
    }
}

fn names_of(stream: &CachedStream, first_shard: usize) -> Names {
    let mut names = Names::new();
    let entries = (first_shard..).zip(&stream.index.shards);
    for (shard, entry) in entries.filter(|(_, entry)| stream.can_make(entry)) {
        for part in entry.parts() {
            names.insert(part.raw.basename.clone(), (shard, Forms { raw: part.raw.bytes, zip: 0 }));
            if let Some(zip) = part.zip {
                names.insert(zip.basename.clone(), (shard, Forms { raw: 0, zip: zip.bytes }));
            }
        }
    }
    names
}

fn cached_shards(stream: &CachedStream, names: &Names) -> HashMap<usize, Forms> {
    let folder = &stream.folder;
    let mut present: HashMap<usize, Forms> = HashMap::new();
    for subfolder in &stream.subfolders {
        for file in fs::read_dir(folder.new_path(subfolder)).into_iter().flatten().flatten() {
            let name = format!("{subfolder}{}", file.file_name().display());
            if let Some(&(shard, mut bytes)) = names.get(&*name) {
                if name.ends_with(CONVERTED_ENDING) {
                    bytes.raw = file.metadata().map_or(0, |stat| stat.len());
                }
                let total = present.entry(shard).or_default();
                *total = total.plus(bytes);
            }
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
