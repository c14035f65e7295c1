//! A shard in memory, whose offsets have been checked.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mds_format::{FileInfo, Format, Shard, ShardEntry, ShardSettings, shard_header};
use mds_store::fork::Process;

use super::bytes::{Bytes, open_file, read_whole};
use super::joined::{FieldList, Joined};
use crate::{Error, Result};

/// From this size of a sample on, leaving out a column leaves out whole reads.
pub(crate) const LARGE_SAMPLE: u64 = 64 << 10;

const READS_BETWEEN_CHECKS: usize = 1024;

pub(crate) struct OpenShard {
    samples: Shard<Bytes>,
    settings: Arc<ShardSettings>,
    path: PathBuf,
    opener: Process,
    joined: Option<Joined<Self>>,
    /// For an excerpt, which has only some of a stored shard's samples: the number of its first.
    excerpt_from: Option<u32>,
    /// Its file as it was at the opening, if it has that file's very bytes.
    stat: Option<Box<Metadata>>,
    reads_until_check: AtomicUsize,
}

/// Whose a shard's file is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    /// It is locked while it is mapped, so that `cache_limit` doesn't evict it.
    Cache,
    User,
}

impl OpenShard {
    /// Opens a shard whose files are in a folder that is no cache.
    pub fn open(entry: &ShardEntry, folder: &Path) -> Result<Self> {
        let path = folder.join(&*entry.raw_data.basename);
        let file = open_file(&path)?;
        let meta = entry.meta().map(|part| {
            let path = folder.join(&*part.raw.basename);
            read_whole(&*open_file(&path)?, &path)
        });
        Self::map(&file, meta.transpose()?, &path, entry, Owner::User)
    }

    /// Maps `file`, which is or will be at `path`, and checks it against its entry. `meta` is the
    /// second file of a text format.
    pub fn map(
        file: &File,
        meta: Option<Vec<u8>>,
        path: &Path,
        entry: &ShardEntry,
        owner: Owner,
    ) -> Result<Self> {
        let stat = file.metadata().map_err(|cause| mds_store::Error::at_path(path, cause))?;
        entry
            .raw_data
            .check_len(stat.len())
            .map_err(|cause| Error::damaged(path.display(), cause))?;
        // The lock belongs to the open file, which the mapping keeps alive: it lasts exactly as
        // long as the disk space is in use. An evictor that got there first is about to unlink the
        // file, which doesn't harm a mapping.
        if owner == Owner::Cache {
            let _ = file.try_lock_shared();
        }
        let open = Self::check(Bytes::of_file(file, path)?, meta, path, entry)?;
        Ok(Self { stat: Some(stat.into()), ..open })
    }

    /// For a file that was mapped while it was written. A network file system sets its time later.
    pub fn published(self) -> Self {
        let stat = self.path.metadata().ok().filter(|now| self.is_same_file(now));
        Self { stat: stat.map(Box::new), ..self }
    }

    fn is_same_file(&self, now: &Metadata) -> bool {
        self.stat().is_some_and(|then| (then.dev(), then.ino()) == (now.dev(), now.ino()))
    }

    /// Its file as it was at the opening, if it has that file's very bytes.
    pub fn stat(&self) -> Option<&Metadata> {
        self.stat.as_deref()
    }

    /// Its file as it is now, if writing to that would change its bytes.
    pub fn stat_of_mapped_file(&self) -> Option<Metadata> {
        let is_mapped = matches!(self.samples.bytes(), Bytes::Mapped(_));
        is_mapped.then(|| self.path.metadata().ok())?.filter(|now| self.is_same_file(now))
    }

    /// Counts a sample that is read by its id, unless the shard is due for a check. A thin reader never
    /// gets there, and each of a node's many workers does.
    #[inline]
    pub fn count_read_by_id(&self) -> bool {
        let count = |left: usize| left.checked_sub(1);
        self.reads_until_check.fetch_update(Relaxed, Relaxed, count).is_ok()
    }

    /// From now on, checks are only for writes to the file.
    pub fn note_checked(&self) {
        self.reads_until_check.store(self.len().max(READS_BETWEEN_CHECKS), Relaxed);
    }

    pub fn from_vec(
        bytes: Vec<u8>,
        meta: Option<Vec<u8>>,
        path: &Path,
        entry: &ShardEntry,
    ) -> Result<Self> {
        Self::check(Bytes::Copied(bytes), meta, path, entry)
    }

    fn check(bytes: Bytes, meta: Option<Vec<u8>>, path: &Path, entry: &ShardEntry) -> Result<Self> {
        let samples = Shard::for_entry(bytes, meta, entry)
            .map_err(|cause| Error::damaged(path.display(), cause))?;
        let settings = entry.settings.clone();
        Ok(Self {
            samples,
            settings,
            path: path.to_owned(),
            opener: Process::current(),
            joined: None,
            excerpt_from: None,
            stat: None,
            reads_until_check: (entry.samples as usize / 16).into(),
        })
    }

    /// A run of a stored shard's samples, as `RangedShard::read` gives it.
    pub fn excerpt(
        bytes: Vec<u8>,
        run: Range<u32>,
        place: &str,
        entry: &ShardEntry,
    ) -> Result<Self> {
        let file = FileInfo { bytes: bytes.len() as u64, ..entry.raw_data.clone() };
        let own = ShardEntry::new(entry.settings.clone(), run.end - run.start, file, None);
        Ok(Self {
            excerpt_from: Some(run.start),
            ..Self::from_vec(bytes, None, Path::new(place), &own)?
        })
    }

    /// Some of a whole shard's samples, as an excerpt in MDS's format.
    pub fn copy_of(&self, run: Range<u32>) -> Result<Self> {
        let damaged = |cause| Error::damaged(self.path.display(), cause);
        let corrupt = |cause: &str| damaged(mds_format::Error::Corrupt(cause.into()));
        let mut values = Vec::new();
        let mut ends = Vec::new();
        for index in run.clone() {
            let stored = self.sample(index as usize);
            let stored = stored.ok_or_else(|| corrupt("the file changed while it was open"))?;
            let sample = self.settings.format.to_mds(&self.settings.schema, stored);
            values
                .extend(sample.map_err(|cause| damaged(cause.at(format_args!("sample {index}"))))?);
            ends.push(
                u32::try_from(values.len()).map_err(|_| corrupt("it has over 4 GiB as MDS"))?,
            );
        }
        let mut settings = ShardSettings::clone(&self.settings);
        settings.format = Format::Mds;
        let mut bytes = shard_header(&settings, &ends).map_err(damaged)?;
        bytes.append(&mut values);
        Ok(Self {
            samples: Shard::new(Bytes::Copied(bytes)).map_err(damaged)?,
            settings: settings.into(),
            path: self.path.clone(),
            opener: Process::current(),
            joined: None,
            excerpt_from: Some(run.start),
            stat: None,
            reads_until_check: (run.len() / 16).into(),
        })
    }

    /// A join reads MDS's fields, so it parses a whole JSON or CSV shard at once, into memory.
    pub fn into_mds(self) -> Result<Self> {
        if self.settings.format == Format::Mds {
            return Ok(self);
        }
        Ok(Self { excerpt_from: None, ..self.copy_of(0..self.len() as u32)? })
    }

    /// The number in the stored shard of its first sample, if it is an excerpt.
    pub fn excerpt_from(&self) -> Option<usize> {
        self.excerpt_from.map(|first| first as usize)
    }

    pub fn with_joined(self, joined: Joined<Self>) -> Self {
        Self { settings: joined.layout.settings.clone(), joined: Some(joined), ..self }
    }

    #[inline]
    pub fn is_joined(&self) -> bool {
        self.joined.is_some()
    }

    /// What each joined data set has for one sample, as it is stored.
    #[inline]
    pub fn joined_samples(&self, index: usize) -> impl Iterator<Item = &[u8]> {
        let places = self.joined.iter().flat_map(move |joined| joined.places(index));
        places.map(|(shard, index)| shard.sample(index).unwrap_or_default())
    }

    /// The columns of a joined sample, whose own part is `own`. `None` if nothing is joined.
    #[inline]
    pub fn joined_fields<'a>(
        &'a self,
        index: usize,
        own: &'a [u8],
    ) -> Option<Result<FieldList<'a>>> {
        let joined = self.joined.as_ref()?;
        let samples = [own].into_iter().chain(self.joined_samples(index));
        Some(joined.layout.fields(joined.first_sample + index as u64, samples))
    }

    pub fn joined_shards(&self) -> impl Iterator<Item = &Self> {
        self.joined.iter().flat_map(|joined| &joined.sides).flatten().map(|stretch| &*stretch.shard)
    }

    /// Whether reading these columns reads most of its own file, to judge by one sample.
    pub fn is_mostly_read_with(&self, columns: &[String]) -> bool {
        let schema =
            self.joined.as_ref().map_or(&self.settings.schema, |it| it.layout.base_schema());
        let sample = self.sample(0).filter(|_| self.settings.format == Format::Mds);
        let Some((sample, Ok(fields))) = sample.map(|it| (it, schema.fields(it))) else {
            return true;
        };
        let fields = schema.columns().iter().zip(fields);
        let chosen = fields.filter(|(column, _)| columns.iter().any(|name| name == column.name()));
        (sample.len() as u64) < LARGE_SAMPLE
            || 2 * chosen.map(|(_, bytes)| bytes.len()).sum::<usize>() >= sample.len()
    }

    /// The bytes that it keeps in use.
    pub fn held_bytes(&self) -> u64 {
        [self].into_iter().chain(self.joined_shards()).map(|shard| shard.bytes().len() as u64).sum()
    }

    /// The number of samples.
    pub fn len(&self) -> usize {
        self.samples.len()
    }

    /// One sample as it is stored.
    #[inline]
    pub fn sample(&self, index: usize) -> Option<&[u8]> {
        self.samples.sample(index)
    }

    #[inline]
    pub fn settings(&self) -> &Arc<ShardSettings> {
        &self.settings
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        self.samples.bytes().as_ref()
    }

    /// See [`Shard::own_hash`].
    pub fn own_hash(&self) -> Option<(&[u8], &[u8])> {
        self.samples.own_hash()
    }

    /// See [`Bytes::use_huge_pages`].
    pub fn use_huge_pages(&self) {
        self.samples.bytes().use_huge_pages();
        self.joined_shards().for_each(Self::use_huge_pages);
    }

    /// Has the kernel start to read one sample.
    pub fn ask_for(&self, index: usize) {
        if let Some(sample) = self.sample(index) {
            self.samples.bytes().ask_for(sample);
        }
        for (shard, index) in self.joined.iter().flat_map(|joined| joined.places(index)) {
            shard.ask_for(index);
        }
    }

    /// Whether this process opened it, rather than an ancestor.
    #[inline]
    pub fn is_ours(&self) -> bool {
        self.opener.is_current()
    }
}
