//! Reading samples by their ids, without a cache.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use mds_format::{Index, ShardEntry};
use mds_sources::stored::{NoRanges, RangeContext, RangedShard};
use mds_store::{Cancel, Store};

use crate::shard::{OpenShard, Sample};
use crate::{Error, Result};

/// After so many runs by range, a shard is read whole.
const RUNS_BY_RANGE: u32 = 3;

pub(super) struct Picker<'a, ReadWhole> {
    store: &'a Store,
    index: &'a Index,
    cancel: &'a Cancel,
    read_whole: ReadWhole,
    /// The id after each shard's last.
    ends: Vec<u64>,
    /// What was read last, and the ids that it has.
    latest: Option<(Range<u64>, Arc<OpenShard>)>,
    /// For each shard that ranges were read of: how many runs, and the version that those had.
    visited: HashMap<usize, (u32, Option<String>)>,
    runs: u32,
    has_ranges: bool,
}

impl<'a, ReadWhole: Fn(&ShardEntry) -> Result<OpenShard>> Picker<'a, ReadWhole> {
    pub fn new(
        store: &'a Store,
        index: &'a Index,
        cancel: &'a Cancel,
        read_whole: ReadWhole,
    ) -> Self {
        let ends = index.shards.iter().scan(0, |end, entry| {
            *end += u64::from(entry.samples);
            Some(*end)
        });
        let has_ranges = store.has_ranges();
        Self {
            store,
            index,
            cancel,
            read_whole,
            ends: ends.collect(),
            latest: None,
            visited: HashMap::new(),
            runs: 0,
            has_ranges,
        }
    }

    /// Runs grow, since whoever wants many samples may yet stop after a few, as `head` does.
    pub fn next_run_len(&self) -> usize {
        16 << (2 * self.runs.min(5))
    }

    /// `run_len` ids from this one on are wanted next.
    pub fn sample(&mut self, id: u64, run_len: usize) -> Result<Sample> {
        let (ids, shard) = match self.latest.take().filter(|(ids, _)| ids.contains(&id)) {
            Some(latest) => latest,
            None => self.read(id, run_len as u64)?,
        };
        let sample = Sample::new(shard.clone(), (id - ids.start) as usize, id);
        self.latest = Some((ids, shard));
        Ok(sample)
    }

    fn read(&mut self, id: u64, run_len: u64) -> Result<(Range<u64>, Arc<OpenShard>)> {
        let number = self.ends.partition_point(|&end| end <= id);
        let beyond =
            || Error::OutOfRange(format!("there is no sample {id} among {}", self.index.samples()));
        let entry = self.index.shards.get(number).ok_or_else(beyond)?;
        let all = self.ends[number] - u64::from(entry.samples)..self.ends[number];
        let run = id..all.end.min(id.saturating_add(run_len));
        let is_short = RangedShard::bytes_for(entry, run_len, 1) < entry.stored().bytes / 8;
        let visits = self.visited.get(&number).map_or(0, |(visits, _)| *visits);
        self.runs += 1;
        // The longest runs are of a reader that goes on.
        if self.has_ranges
            && RangedShard::suits(entry)
            && is_short
            && visits < RUNS_BY_RANGE
            && run_len < 4096
        {
            let within = (run.start - all.start) as u32..(run.end - all.start) as u32;
            if let Some(excerpt) = self.read_range(number, entry, within)? {
                return Ok((run, excerpt.into()));
            }
        }
        let whole = (self.read_whole)(entry)?;
        if let Some((_, then @ Some(_))) = self.visited.get(&number)
            && self.store.revision(&entry.stored().basename, self.cancel)?.version != *then
        {
            let cause = mds_format::Error::Corrupt("it changed while it was being read".into());
            return Err(Error::damaged(whole.path().display(), cause));
        }
        Ok((all, whole.into()))
    }

    fn read_range(
        &mut self,
        number: usize,
        entry: &ShardEntry,
        run: Range<u32>,
    ) -> Result<Option<OpenShard>> {
        let ranged = RangedShard::new(self.store.clone(), entry.clone(), false);
        let context = RangeContext {
            observer: &(Arc::new(()) as _),
            check: &|_| Ok(()),
            count: &|_| (),
            cancel: self.cancel,
        };
        let (visits, version) = self.visited.entry(number).or_default();
        *visits += 1;
        match ranged.read(run.clone(), context) {
            Ok(bytes) if version.is_none() || *version == ranged.version() => {
                *version = ranged.version();
                return OpenShard::excerpt(bytes, run, &ranged.place(), entry).map(Some);
            }
            Err(NoRanges::Cancelled(error)) => return Err(error.into()),
            Err(NoRanges::Unsupported) => self.has_ranges = false,
            // Reading it whole tells what is wrong.
            Ok(_) | Err(NoRanges::Failed(_)) => {}
        }
        Ok(None)
    }
}
