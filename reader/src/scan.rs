//! Reading a data set straight through, without a cache.

use std::path::Path;
use std::sync::Arc;

use mds_format::{INDEX_NAME, Index};
use mds_store::{Cancel, ErrorKind, Store};

use crate::cache::OpenShard;
use crate::cache::unpack::Arrival;
use crate::{Error, Result, Sample};

/// A data set read in stored order, a shard at a time, in memory. Nothing is written anywhere, so
/// it suits tools that look at data.
#[derive(Debug)]
pub struct Scan {
    store: Store,
    index: Index,
    cancel: Cancel,
}

impl Scan {
    /// Reads the index.
    pub fn open(store: Store, cancel: Cancel) -> Result<Self> {
        let json = store.read(INDEX_NAME, &cancel)?;
        let index = Index::from_json(&json)
            .map_err(|cause| Error::damaged(store.location().join(INDEX_NAME), cause))?;
        Ok(Self { store, index, cancel })
    }

    /// The index.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// All samples. A shard that can't be read gives one error in place of its samples.
    pub fn samples(&self) -> impl Iterator<Item = Result<Sample>> {
        let mut next_id = 0;
        self.index.shards.iter().flat_map(move |entry| {
            let first_id = next_id;
            next_id += u64::from(entry.samples);
            let (shard, error) = match self.read(entry) {
                Ok(shard) => (Some(Arc::new(shard)), None),
                Err(error) => (None, Some(Err(error))),
            };
            let samples = shard.into_iter().flat_map(move |shard| {
                (0..shard.shard.len()).map(move |index| {
                    Ok(Sample { shard: shard.clone(), index, id: first_id + index as u64 })
                })
            });
            samples.chain(error)
        })
    }

    fn read(&self, entry: &mds_format::ShardEntry) -> Result<OpenShard> {
        let get = |file: &mds_format::FileInfo| {
            self.store.get(&file.basename, Some(file.bytes), &self.cancel)
        };
        let place =
            |file: &mds_format::FileInfo| self.store.location().join(&file.basename).to_string();
        let body = match get(entry.stored()) {
            // A cache holds the decompressed files alone.
            Err(error) if error.kind() == ErrorKind::NotFound && entry.zip_data.is_some() => {
                let body = get(&entry.raw_data).map_err(|_| error)?.body;
                return OpenShard::copy(body, Path::new(&place(&entry.raw_data)), entry);
            }
            download => download?.body,
        };
        let (place, mut bytes) = (place(entry.stored()), Vec::new());
        Arrival { body, place: place.clone(), entry, hash: None, copy: None, cancel: &self.cancel }
            .unpack(&mut bytes)?;
        OpenShard::from_vec(bytes, Path::new(&place), entry)
    }
}
