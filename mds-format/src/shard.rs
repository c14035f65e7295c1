//! A shard file: a count, offsets, the settings as JSON, then the samples.

use crate::error::{corrupt, invalid};
use crate::{Result, ShardEntry, ShardSettings};

/// Offsets have 32 bits, so no shard is larger.
pub const MAX_SHARD_BYTES: u64 = u32::MAX as u64;

/// A shard whose offsets have been checked, over any bytes: a vector, a slice or a mapping.
#[derive(Debug)]
pub struct Shard<B> {
    bytes: B,
    samples: usize,
}

impl<B: AsRef<[u8]>> Shard<B> {
    /// Checks that the offsets rise, and that they end where the bytes do.
    pub fn new(bytes: B) -> Result<Self> {
        let data = bytes.as_ref();
        let (words, _) = data.as_chunks();
        let samples = words.first().map_or(0, |&count| u32::from_le_bytes(count) as usize);
        let offsets = words.get(1..samples + 2).ok_or_else(|| {
            corrupt!("its {} bytes can't hold the offsets of {samples} samples", data.len())
        })?;
        let mut previous = 4 * (samples + 2);
        for (sample, &offset) in offsets.iter().enumerate() {
            let offset = u32::from_le_bytes(offset) as usize;
            if offset < previous {
                return Err(corrupt!(
                    "offset {sample} runs backwards, from {previous} to {offset}"
                ));
            }
            previous = offset;
        }
        if previous != data.len() {
            return Err(corrupt!("its samples end at byte {previous}, but it has {}", data.len()));
        }
        Ok(Self { bytes, samples })
    }

    /// Like [`Self::new`], and checks that the shard is the one that the index describes.
    pub fn for_entry(bytes: B, entry: &ShardEntry) -> Result<Self> {
        entry.raw_data.check_len(bytes.as_ref().len() as u64)?;
        let shard = Self::new(bytes)?;
        if shard.samples != entry.samples as usize {
            let (found, listed) = (shard.samples, entry.samples);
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
        let data = self.bytes.as_ref();
        let (words, _) = data.as_chunks();
        let offset = |at: usize| words.get(at).map(|&word| u32::from_le_bytes(word) as usize);
        data.get(offset(index + 1)?..offset(index + 2)?)
    }

    /// The bytes underneath.
    pub fn bytes(&self) -> &B {
        &self.bytes
    }
}

/// Gathers encoded samples into shards.
#[derive(Debug)]
pub struct ShardBuilder {
    settings_json: Vec<u8>,
    size_limit: u64,
    ends: Vec<u32>,
    body: Vec<u8>,
}

/// A finished shard. The file is `header`, then `body`.
#[derive(Debug)]
pub struct BuiltShard {
    /// The number of samples.
    pub samples: u32,
    /// The count, the offsets and the settings.
    pub header: Vec<u8>,
    /// The samples.
    pub body: Vec<u8>,
}

impl ShardBuilder {
    /// An empty shard with these settings.
    pub fn new(settings: &ShardSettings) -> Self {
        Self {
            settings_json: settings.to_json(),
            size_limit: settings.size_limit.unwrap_or(u64::MAX).min(MAX_SHARD_BYTES),
            ends: Vec::new(),
            body: Vec::new(),
        }
    }

    /// Whether no sample has been added since the last [`Self::take`].
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Whether a sample of this many bytes would leave the shard within its size limit.
    #[inline]
    pub fn has_room_for(&self, sample_len: usize) -> bool {
        self.len_with(sample_len) <= self.size_limit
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
    pub fn push(&mut self, sample: &[u8]) -> Result<()> {
        if self.len_with(sample.len()) > MAX_SHARD_BYTES {
            return Err(invalid!("{} more bytes would take the shard past 4 GiB", sample.len()));
        }
        self.body.extend_from_slice(sample);
        self.ends.push(self.body.len() as u32);
        Ok(())
    }

    /// Hands over the shard so far, and starts the next in the memory of `spare`.
    pub fn take(&mut self, mut spare: Vec<u8>) -> BuiltShard {
        let samples = self.ends.len() as u32;
        let start = self.header_len(self.ends.len()) as u32;
        let offsets = self.ends.drain(..).map(|end| start + end);
        let words = [samples, start].into_iter().chain(offsets);
        let mut header: Vec<u8> = words.flat_map(u32::to_le_bytes).collect();
        header.extend_from_slice(&self.settings_json);
        spare.clear();
        BuiltShard { samples, header, body: std::mem::replace(&mut self.body, spare) }
    }

    fn header_len(&self, samples: usize) -> usize {
        4 * (samples + 2) + self.settings_json.len()
    }

    fn len_with(&self, sample_len: usize) -> u64 {
        (self.header_len(self.ends.len() + 1) + self.body.len() + sample_len) as u64
    }
}
