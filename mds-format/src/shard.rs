//! A shard file: a count, offsets, the settings as JSON, then the samples. A text format
//! has the first three in a file of their own.

use crate::error::{corrupt, invalid};
use crate::{Result, ShardEntry, ShardSettings};

/// Offsets have 32 bits, so no shard is larger.
pub const MAX_SHARD_BYTES: u64 = u32::MAX as u64;

/// No index knows the hash of a [converted](crate::FileInfo::is_converted) shard. So its file ends with
/// the [default](crate::HashAlgorithm::DEFAULT) hash of all before, in so many hexadecimal digits.
const OWN_HASH_BYTES: usize = 16;

/// A shard whose offsets have been checked, over any bytes: a vector, a slice or a mapping.
#[derive(Debug)]
pub struct Shard<B> {
    bytes: B,
    /// The count and the offsets, where they are not in `bytes`.
    meta: Option<Vec<u8>>,
    samples: usize,
    /// A foreign format has none, and each of its samples reads as empty.
    has_offsets: bool,
    has_own_hash: bool,
}

impl<B: AsRef<[u8]>> Shard<B> {
    /// Checks that the offsets rise, and that they end where the bytes do.
    pub fn new(bytes: B) -> Result<Self> {
        Self::with_meta(bytes, None, false)
    }

    fn with_meta(bytes: B, meta: Option<Vec<u8>>, may_have_hash: bool) -> Result<Self> {
        let data = bytes.as_ref();
        let table = meta.as_deref().unwrap_or(data);
        let (words, _) = table.as_chunks();
        let samples = words.first().map_or(0, |&count| u32::from_le_bytes(count) as usize);
        let offsets = words.get(1..samples + 2).ok_or_else(|| {
            corrupt!("its {} bytes can't hold the offsets of {samples} samples", table.len())
        })?;
        let start = if meta.is_some() { 0 } else { 4 * (samples + 2) };
        let offset = |word: &[u8; 4]| u32::from_le_bytes(*word);
        let pairs = || offsets.iter().map(offset).zip(offsets[1..].iter().map(offset));
        // Without an early exit, so that it is vectorised: every worker checks every shard.
        if (offset(&offsets[0]) as usize) < start
            || pairs().fold(false, |any, (from, to)| any | (to < from))
        {
            let froms = [start].into_iter().chain(pairs().map(|(from, _)| from as usize));
            let mut steps = froms.zip(offsets.iter().map(|word| offset(word) as usize)).enumerate();
            let (sample, (from, to)) = steps.find(|(_, (from, to))| to < from).unwrap_or_default();
            return Err(corrupt!("offset {sample} runs backwards, from {from} to {to}"));
        }
        let end = offset(&offsets[samples]) as usize;
        let has_own_hash = may_have_hash && end + OWN_HASH_BYTES == data.len();
        if end != data.len() && !has_own_hash {
            return Err(corrupt!("its samples end at byte {end}, but it has {}", data.len()));
        }
        Ok(Self { bytes, meta, samples, has_offsets: true, has_own_hash })
    }

    /// Like [`Self::new`], and checks that the shard is the one that the index describes.
    /// `meta` holds a text format's `.meta` file.
    pub fn for_entry(bytes: B, meta: Option<Vec<u8>>, entry: &ShardEntry) -> Result<Self> {
        entry.raw_data.check_len(bytes.as_ref().len() as u64)?;
        if let Some(part) = entry.meta() {
            part.raw
                .check_len(meta.as_ref().map_or(0, Vec::len) as u64)
                .map_err(|cause| cause.at(&part.raw.basename))?;
        }
        if entry.settings.format.is_foreign() {
            return Ok(Self {
                bytes,
                meta,
                samples: entry.samples as usize,
                has_offsets: false,
                has_own_hash: false,
            });
        }
        let shard = Self::with_meta(bytes, meta, entry.raw_data.is_converted())?;
        if shard.samples != entry.samples as usize {
            let found = shard.samples;
            let listed = entry.samples;
            return Err(corrupt!("it holds {found} samples, but the index says {listed}"));
        }
        Ok(shard)
    }

    /// The number of samples.
    pub fn len(&self) -> usize {
        self.samples
    }

    /// Whether there are no samples.
    pub fn is_empty(&self) -> bool {
        self.samples == 0
    }

    /// One sample's bytes, or `None` past the last.
    #[inline]
    pub fn sample(&self, index: usize) -> Option<&[u8]> {
        if index >= self.samples {
            return None;
        }
        if !self.has_offsets {
            return Some(&[]);
        }
        let data = self.bytes.as_ref();
        let (words, _) = self.meta.as_deref().unwrap_or(data).as_chunks();
        let offset = |at: usize| words.get(at).map(|&word| u32::from_le_bytes(word) as usize);
        data.get(offset(index + 1)?..offset(index + 2)?)
    }

    /// For a converted shard, the bytes that its own hash is of, and that hash. Format 2's have none.
    pub fn own_hash(&self) -> Option<(&[u8], &[u8])> {
        let bytes = self.bytes.as_ref();
        self.has_own_hash.then(|| bytes.split_at(bytes.len() - OWN_HASH_BYTES))
    }

    /// The bytes underneath.
    pub fn bytes(&self) -> &B {
        &self.bytes
    }
}

/// Cuts samples into shards by their lengths alone. The caller keeps their bytes.
#[derive(Debug)]
pub struct ShardLayout {
    settings_json: Vec<u8>,
    /// What starts the data file, in a text format.
    text_header: Option<Vec<u8>>,
    size_limit: u64,
    ends: Vec<u32>,
}

/// A finished shard. The file is `header`, then `body`.
#[derive(Debug)]
pub struct BuiltShard<B = Vec<u8>> {
    /// The number of samples.
    pub samples: u32,
    /// The count, the offsets and the settings; or what precedes a text format's first line.
    pub header: Vec<u8>,
    /// A text format's `.meta` file.
    pub meta: Option<Vec<u8>>,
    /// The samples.
    pub body: B,
}

impl ShardLayout {
    /// An empty shard with these settings.
    pub fn new(settings: &ShardSettings) -> Self {
        let text_header =
            settings.format.newline().map(|_| settings.format.header(&settings.schema));
        // A text format's limit is for its samples alone.
        let uncounted = text_header.as_ref().map_or(0, Vec::len) as u64;
        Self {
            settings_json: settings.to_json(),
            text_header,
            size_limit: settings
                .size_limit
                .unwrap_or(u64::MAX)
                .saturating_add(uncounted)
                .min(MAX_SHARD_BYTES),
            ends: Vec::new(),
        }
    }

    /// Whether no sample has been added since the last [`Self::take`].
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Whether a sample of this many bytes would leave the shard within its size limit.
    #[inline]
    pub fn has_room_for(&self, sample_len: usize) -> bool {
        self.len_with(1, sample_len) <= self.size_limit
    }

    /// Checks that a sample of this many bytes can be stored at all, in a shard of its own.
    #[inline]
    pub fn check_storable(&self, sample_len: usize) -> Result<()> {
        if (self.header_len(1) + sample_len) as u64 > MAX_SHARD_BYTES {
            return Err(invalid!("a sample of {sample_len} bytes can't fit a shard of 4 GiB"));
        }
        Ok(())
    }

    /// Adds a sample, even past the size limit, but never past [`MAX_SHARD_BYTES`].
    #[inline]
    pub fn push(&mut self, sample_len: usize) -> Result<()> {
        if self.len_with(1, sample_len) > MAX_SHARD_BYTES {
            return Err(invalid!("{sample_len} more bytes would take the shard past 4 GiB"));
        }
        self.ends.push((self.body_len() + sample_len) as u32);
        Ok(())
    }

    /// Adds as many consecutive samples as the size limit allows, and tells how many. The first one
    /// begins at `start`, and each ends at one of `ends`.
    pub fn fill(&mut self, start: usize, ends: &[usize]) -> usize {
        let fits = |count: usize| self.len_with(count, ends[count - 1] - start) <= self.size_limit;
        let count = if ends.is_empty() || fits(ends.len()) {
            ends.len()
        } else {
            (1..ends.len()).take_while(|&count| fits(count)).count()
        };
        let before = self.body_len();
        self.ends.extend(ends[..count].iter().map(|end| (end - start + before) as u32));
        count
    }

    /// Hands over the shard so far, whose samples are in `body`, and starts the next.
    pub fn take<B>(&mut self, body: B) -> BuiltShard<B> {
        let samples = self.ends.len() as u32;
        let start = self.header_len(self.ends.len()) as u32;
        let header = offset_table(start, &self.ends, &self.settings_json);
        self.ends.clear();
        let (header, meta) = match self.text_header.clone() {
            Some(text_header) => (text_header, Some(header)),
            None => (header, None),
        };
        BuiltShard { samples, header, meta, body }
    }

    fn header_len(&self, samples: usize) -> usize {
        self.text_header.as_ref().map_or(4 * (samples + 2) + self.settings_json.len(), Vec::len)
    }

    fn body_len(&self) -> usize {
        self.ends.last().map_or(0, |&end| end as usize)
    }

    /// The shard's length with some more samples, which have so many bytes together.
    fn len_with(&self, samples: usize, bytes: usize) -> u64 {
        (self.header_len(self.ends.len() + samples) + self.body_len() + bytes) as u64
    }
}

/// Gathers encoded samples into shards, in memory.
#[derive(Debug)]
pub struct ShardBuilder {
    layout: ShardLayout,
    body: Vec<u8>,
}

impl ShardBuilder {
    /// An empty shard with these settings.
    pub fn new(settings: &ShardSettings) -> Self {
        Self { layout: ShardLayout::new(settings), body: Vec::new() }
    }

    /// Whether a sample of this many bytes would leave the shard within its size limit.
    pub fn has_room_for(&self, sample_len: usize) -> bool {
        self.layout.has_room_for(sample_len)
    }

    /// Adds a sample, even past the size limit, but never past [`MAX_SHARD_BYTES`].
    pub fn push(&mut self, sample: &[u8]) -> Result<()> {
        self.layout.push(sample.len()).map(|()| self.body.extend_from_slice(sample))
    }

    /// Hands over the shard so far, and starts the next in the memory of `spare`.
    pub fn take(&mut self, mut spare: Vec<u8>) -> BuiltShard {
        spare.clear();
        self.layout.take(std::mem::replace(&mut self.body, spare))
    }
}

/// What precedes the samples of an MDS shard, for a writer that keeps those elsewhere. `ends` are
/// counted from the first sample's start.
pub fn shard_header(settings: &ShardSettings, ends: &[u32]) -> Result<Vec<u8>> {
    let settings_json = settings.to_json();
    let start = 4 * (ends.len() + 2) + settings_json.len();
    match start as u64 + u64::from(ends.last().copied().unwrap_or(0)) {
        ..=MAX_SHARD_BYTES => Ok(offset_table(start as u32, ends, &settings_json)),
        bytes => Err(invalid!("{bytes} bytes can't fit a shard of 4 GiB")),
    }
}

fn offset_table(start: u32, ends: &[u32], settings_json: &[u8]) -> Vec<u8> {
    let mut table = Vec::with_capacity(4 * (ends.len() + 2) + settings_json.len());
    table.resize(4 * (ends.len() + 2), 0);
    let words = table.as_chunks_mut().0;
    words[..2].copy_from_slice(&[ends.len() as u32, start].map(u32::to_le_bytes));
    words[2..].iter_mut().zip(ends).for_each(|(word, end)| *word = (start + end).to_le_bytes());
    table.extend_from_slice(settings_json);
    table
}
