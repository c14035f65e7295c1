//! Fetching some of a shard's samples, and little else of it.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use mds_format::{Codec, FRAME_BYTES, Format, SeekTable, ShardEntry, shard_header};
use mds_store::{Cancel, Download, ErrorKind, Observer, Revision, Store};

use super::{Error, Result};

/// A smaller shard takes about as long to fetch as a range of it.
const SMALLEST_SHARD: u64 = 1 << 20;

/// What one request is taken to cost, in bytes. At S3's prices, it costs about as much as sending
/// 5 KB out of the cloud, and it takes time besides.
pub const REQUEST_BYTES: u64 = 8 << 10;

/// Why samples can't be had by range. The whole shard then serves, or gives the right error.
#[derive(Debug)]
pub enum NoRanges {
    /// The caller has asked to stop, and must hear of it.
    Cancelled(mds_store::Error),
    /// The store has none, or the file has no seek table. Its data set's other shards are alike.
    Unsupported,
    Failed(String),
}

impl From<Error> for NoRanges {
    fn from(error: Error) -> Self {
        match error {
            Error::Store(error) if error.kind() == ErrorKind::Cancelled => Self::Cancelled(error),
            error => Self::Failed(error.to_string()),
        }
    }
}

/// Decides whether a range is of the data set that was opened.
pub type CheckRevision<'a> = &'a (dyn Fn(&Revision) -> Result<(), NoRanges> + Sync);

/// The surroundings of one read.
#[derive(Clone, Copy)]
pub struct RangeContext<'a> {
    pub observer: &'a Arc<dyn Observer>,
    pub check: CheckRevision<'a>,
    /// Hears of each range's bytes.
    pub count: &'a (dyn Fn(u64) + Sync),
    pub cancel: &'a Cancel,
}

/// What several reads need, and the first of them fetches.
type Shared<T> = Mutex<Option<Arc<T>>>;

/// One stored shard. Threads may read from it side by side.
pub struct RangedShard {
    store: Store,
    /// Its file's name there.
    name: Box<str>,
    entry: ShardEntry,
    keeps_offsets: bool,
    /// The version of the first range, which all others must have.
    version: Mutex<Option<String>>,
    offsets: Shared<Vec<u8>>,
    seek_table: Shared<SeekTable>,
    frames: Mutex<HashMap<usize, Arc<Shared<Vec<u8>>>>>,
    held_bytes: AtomicU64,
}

fn once<T>(
    shared: &Shared<T>,
    make: impl FnOnce() -> Result<T, NoRanges>,
) -> Result<Arc<T>, NoRanges> {
    let mut shared = shared.lock().unwrap_or_else(PoisonError::into_inner);
    let made = shared.take().map_or_else(|| make().map(Arc::new), Ok)?;
    Ok(shared.insert(made).clone())
}

impl RangedShard {
    /// Whether a shard may have ranges that are worth fetching.
    pub fn suits(entry: &ShardEntry) -> bool {
        entry.settings.format == Format::Mds
            && entry
                .settings
                .compression
                .is_none_or(|compression| compression.codec() == Codec::Zstd)
            && entry.stored().bytes >= SMALLEST_SHARD
            && entry.samples > 0
            && !entry.raw_data.is_converted()
    }

    /// About the bytes that fetching so many samples in so many runs takes, without the requests.
    pub fn bytes_for(entry: &ShardEntry, samples: u64, runs: u64) -> u64 {
        let raw = entry.raw_data.bytes.max(1);
        let own = raw as f64 * samples as f64 / f64::from(entry.samples.max(1));
        // Each run takes a frame of offsets, and at least one of samples.
        let around = if entry.zip_data.is_some() { 2 * FRAME_BYTES * runs } else { 0 };
        ((own + around as f64) * entry.stored().bytes as f64 / raw as f64) as u64
    }

    /// With `keeps_offsets`, all offsets are fetched at once, which saves a request for each run.
    pub fn new(store: Store, entry: ShardEntry, keeps_offsets: bool) -> Self {
        Self {
            store,
            name: entry.stored().basename.clone(),
            entry,
            keeps_offsets,
            version: Mutex::default(),
            offsets: Shared::default(),
            seek_table: Shared::default(),
            frames: Mutex::default(),
            held_bytes: 0.into(),
        }
    }

    /// The uncompressed form of a shard, which some store has under another name.
    pub fn of_raw_copy(store: Store, name: &str, mut entry: ShardEntry) -> Self {
        entry.zip_data = None;
        Self { name: name.into(), ..Self::new(store, entry, true) }
    }

    pub fn place(&self) -> String {
        self.store.location().join(&self.name).to_string()
    }

    /// The version that its ranges had.
    pub fn version(&self) -> Option<String> {
        self.version.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The memory that it keeps for later reads.
    pub fn held_bytes(&self) -> u64 {
        self.held_bytes.load(Relaxed)
    }

    /// Some consecutive samples, as a shard of just those.
    pub fn read(&self, run: Range<u32>, context: RangeContext<'_>) -> Result<Vec<u8>, NoRanges> {
        let table_end = 4 * (u64::from(self.entry.samples) + 2);
        let wanted = 4 * (u64::from(run.start) + 1)..4 * (u64::from(run.end) + 2);
        if run.is_empty() || wanted.end > table_end {
            return Err(self.damaged("it has no such samples"));
        }
        let words = if self.keeps_offsets {
            let fetch = || {
                self.raw_bytes(0..table_end, context).inspect(|_| {
                    self.held_bytes.fetch_add(table_end, Relaxed);
                })
            };
            once(&self.offsets, fetch)?[wanted.start as usize..wanted.end as usize].to_vec()
        } else {
            self.raw_bytes(wanted, context)?
        };
        let offsets =
            Vec::from_iter(words.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)));
        let bytes = u64::from(offsets[0])..u64::from(offsets[offsets.len() - 1]);
        if !offsets.is_sorted()
            || bytes.start < table_end
            || bytes.end > self.entry.raw_data.most_bytes()
        {
            return Err(self.damaged("its offsets are out of order"));
        }
        let ends = Vec::from_iter(offsets[1..].iter().map(|end| end - offsets[0]));
        let mut shard =
            shard_header(&self.entry.settings, &ends).map_err(|cause| self.damaged(cause))?;
        shard.extend(self.raw_bytes(bytes, context)?);
        Ok(shard)
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> NoRanges {
        NoRanges::Failed(format!("{}: {cause}", self.place()))
    }

    /// Bytes of the uncompressed shard, which must have them.
    fn raw_bytes(
        &self,
        wanted: Range<u64>,
        context: RangeContext<'_>,
    ) -> Result<Vec<u8>, NoRanges> {
        if self.entry.zip_data.is_none() || wanted.is_empty() {
            return self.stored_bytes(wanted, context);
        }
        let table = once(&self.seek_table, || self.fetch_seek_table(context))?;
        let mut bytes = Vec::new();
        for number in table.frames_with(wanted.clone()) {
            let shared = self
                .frames
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(number)
                .or_default()
                .clone();
            let frame = once(&shared, || {
                let stored = self.stored_bytes(table.stored(number), context)?;
                let raw = table.decompress(number, &stored).map_err(|cause| self.damaged(cause))?;
                self.held_bytes.fetch_add(raw.len() as u64, Relaxed);
                Ok(raw)
            })?;
            let own = table.raw(number);
            let [start, end] = [wanted.start.max(own.start), wanted.end.min(own.end)]
                .map(|byte| (byte - own.start) as usize);
            bytes.extend_from_slice(&frame[start..end]);
        }
        Ok(bytes)
    }

    fn fetch_seek_table(&self, context: RangeContext<'_>) -> Result<SeekTable, NoRanges> {
        let stored = self.entry.stored().bytes;
        let raw = self.entry.raw_data.bytes;
        let last_bytes =
            |count: u64| self.stored_bytes(stored.saturating_sub(count)..stored, context);
        let mut tail = last_bytes(64 + 12 * raw / FRAME_BYTES)?;
        let len = SeekTable::len_in(&tail).ok_or(NoRanges::Unsupported)?;
        if len > tail.len() as u64 {
            tail = last_bytes(len)?;
        }
        SeekTable::parse(&tail, stored, raw).map_err(|cause| self.damaged(cause))
    }

    fn stored_bytes(
        &self,
        range: Range<u64>,
        context: RangeContext<'_>,
    ) -> Result<Vec<u8>, NoRanges> {
        let len = range.end - range.start;
        let mut bytes = Vec::with_capacity(len as usize);
        if len == 0 {
            return Ok(bytes);
        }
        let stored = self.entry.stored();
        let fetched =
            self.store.fetch_range(&self.name, range, context.observer.clone(), context.cancel);
        let Download { mut body, revision } = fetched.map_err(Error::from)?;
        // Without versions, two ranges could be of two files.
        let version = revision
            .version
            .as_ref()
            .filter(|_| !revision.has_ignored_range)
            .ok_or(NoRanges::Unsupported)?;
        let mut first = self.version.lock().unwrap_or_else(PoisonError::into_inner);
        if revision.size.is_none_or(|size| stored.check_len(size).is_err())
            || first.get_or_insert_with(|| version.clone()) != version
        {
            return Err(self.damaged("it has another size or version now"));
        }
        drop(first);
        (context.check)(&revision)?;
        let read = body.read_to_end(&mut bytes);
        (context.count)(bytes.len() as u64);
        if read.map_err(|cause| Error::from(mds_store::Error::from_io(self.place(), cause)))? as u64
            == len
        {
            Ok(bytes)
        } else {
            Err(self.damaged("a range of it is cut short"))
        }
    }
}
