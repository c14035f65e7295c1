//! Reading a data set straight through, without a cache.

mod verify;

use std::path::Path;
use std::sync::Arc;

use mds_format::{INDEX_NAME, Index, Part, ShardEntry};
use mds_store::{Cancel, ErrorKind, Store};

use self::verify::Hashes;
use crate::cache::OpenShard;
use crate::cache::unpack::Arrival;
use crate::stats::Counter;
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
        Ok(Self::with_index(store, index, cancel))
    }

    /// Reads only the shards that `index` lists, such as some of the store's own.
    pub fn with_index(store: Store, index: Index, cancel: Cancel) -> Self {
        Self { store, index, cancel }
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
            samples_of(self.read(entry, false), first_id)
        })
    }

    fn read(&self, entry: &ShardEntry, checks_hashes: bool) -> Result<OpenShard> {
        let meta =
            entry.meta().map(|part| self.read_part(entry, part, checks_hashes)).transpose()?;
        let (bytes, place) = self.read_part(entry, entry.data(), checks_hashes)?;
        OpenShard::from_vec(bytes, meta.map(|(bytes, _)| bytes), Path::new(&place), entry)
    }

    /// A file's raw bytes, and where they came from.
    fn read_part(
        &self,
        entry: &ShardEntry,
        part: Part<'_>,
        checks_hashes: bool,
    ) -> Result<(Vec<u8>, String)> {
        let get = |part: Part<'_>| {
            self.store.get(&part.stored().basename, Some(part.stored().bytes), &self.cancel)
        };
        let raw = Part { zip: None, ..part };
        let (part, download) = match get(part) {
            // A cache holds the decompressed files alone.
            Err(error) if error.kind() == ErrorKind::NotFound && part.zip.is_some() => {
                (raw, get(raw).map_err(|_| error)?)
            }
            download => (part, download?),
        };
        let (place, mut bytes) =
            (self.store.location().join(&part.stored().basename).to_string(), Vec::new());
        let compression = part.zip.and(entry.settings.compression);
        let mut zip =
            part.zip.filter(|_| checks_hashes).map(|it| Hashes::of(it, &place)).transpose()?;
        let copies = Vec::from_iter(zip.as_mut().map(|it| (it as _, Counter::Decompress)));
        let (body, cancel) = (download.body, &self.cancel);
        Arrival {
            body,
            place: place.clone(),
            part,
            compression,
            hash: None,
            copies,
            timing: None,
            heartbeat: Default::default(),
            cancel,
        }
        .unpack(&mut bytes)?;
        if checks_hashes {
            let mut raw = Hashes::of(part.raw, &place)?;
            raw.update(&bytes);
            zip.into_iter().chain([raw]).try_for_each(|it| it.check(&place))?;
        }
        Ok((bytes, place))
    }
}

fn samples_of(shard: Result<OpenShard>, first_id: u64) -> impl Iterator<Item = Result<Sample>> {
    let (shard, error) = match shard {
        Ok(shard) => (Some(Arc::new(shard)), None),
        Err(error) => (None, Some(Err(error))),
    };
    let samples = shard.into_iter().flat_map(move |shard| {
        (0..shard.shard.len())
            .map(move |index| Ok(Sample::new(shard.clone(), index, first_id + index as u64)))
    });
    samples.chain(error)
}
