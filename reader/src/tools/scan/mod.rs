//! Reading a data set straight through, without a cache.

mod picker;
mod verify;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use mds_format::{About, INDEX_NAME, Index, ShardEntry};
use mds_sources::stored::{HashCheck, RawShard, read_about, read_shard};
use mds_sources::suggest_format;
use mds_store::{Cancel, ErrorKind, Store};

use self::picker::Picker;
use crate::shard::{OpenShard, Sample};
use crate::{Error, Result};

/// Files' names, each with a hash of its bytes.
type Digests = Vec<(Box<str>, String)>;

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
        let json = store.read(INDEX_NAME, &cancel).map_err(|error| {
            let suggestion = suggest_format(&store, error.kind() == ErrorKind::NotFound);
            error.adding(suggestion)
        })?;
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
            samples_of(self.read(entry), first_id)
        })
    }

    /// What is recorded beside the index, such as its tokenizer.
    pub fn about(&self) -> Result<About> {
        Ok(read_about(&self.store, "", &self.cancel)?)
    }

    /// The samples with these ids, in this order. The first few runs of ids in a large shard come by
    /// range. Otherwise a shard is read whole, once for each run of ids that lie in it.
    pub fn samples_at(
        &self,
        ids: impl Iterator<Item = u64>,
    ) -> impl Iterator<Item = Result<Sample>> {
        let mut picker =
            Picker::new(&self.store, &self.index, &self.cancel, |entry| self.read(entry));
        let mut ids = ids.peekable();
        let mut waiting = VecDeque::new();
        std::iter::from_fn(move || {
            if waiting.is_empty() {
                let first = ids.next()?;
                waiting.push_back(first);
                let follows = |id: &u64, taken: usize| {
                    taken < picker.next_run_len() && first.checked_add(taken as u64) == Some(*id)
                };
                while let Some(id) = ids.next_if(|id| follows(id, waiting.len())) {
                    waiting.push_back(id);
                }
            }
            let run_len = waiting.len();
            Some(picker.sample(waiting.pop_front()?, run_len))
        })
    }

    fn read(&self, entry: &ShardEntry) -> Result<OpenShard> {
        self.read_checking(entry, HashCheck::One).map(|(shard, _)| shard)
    }

    fn read_checking(&self, entry: &ShardEntry, check: HashCheck) -> Result<(OpenShard, Digests)> {
        let RawShard { data, meta, place, digests } =
            read_shard(&self.store, entry, check, &self.cancel)?;
        Ok((OpenShard::from_vec(data, meta, Path::new(&place), entry)?, digests))
    }
}

fn samples_of(shard: Result<OpenShard>, first_id: u64) -> impl Iterator<Item = Result<Sample>> {
    let (shard, error) = match shard {
        Ok(shard) => (Some(Arc::new(shard)), None),
        Err(error) => (None, Some(Err(error))),
    };
    let samples = shard.into_iter().flat_map(move |shard| {
        (0..shard.len())
            .map(move |index| Ok(Sample::new(shard.clone(), index, first_id + index as u64)))
    });
    samples.chain(error)
}
