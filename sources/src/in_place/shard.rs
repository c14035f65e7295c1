//! Gathering one piece's records into a shard.

use std::io::{BufRead, BufReader, Cursor, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use mds_format::{HashAlgorithm, ShardSettings, shard_header};
use mds_store::{Cancel, Observer};

use crate::bad_record::BadRecord;
use crate::formats::{Memo, Records};
use crate::{Error, RecordEncoder, Result};

/// What is written to a file, or read from it, at a time.
const BLOCK_BYTES: usize = 1 << 20;

/// What a shard has beyond this waits in a file.
const MOST_BYTES_IN_MEMORY: u64 = 192 << 20;

/// A whole shard.
pub type ShardBytes = Box<dyn BufRead + Send>;

/// The surroundings in which a shard is made.
pub struct Making<'a> {
    pub memo: &'a dyn Memo,
    pub observer: Arc<dyn Observer>,
    /// A folder for what doesn't fit in memory.
    pub scratch: &'a Path,
    pub cancel: &'a Cancel,
}

pub(super) struct ShardSink<'a> {
    settings: &'a ShardSettings,
    encoder: RecordEncoder,
    making: &'a Making<'a>,
    samples: usize,
    to_pass_over: u64,
    /// Whether records after the last sample belong to another piece.
    stops_when_full: bool,
    ends: Vec<u32>,
    /// The samples are in these three, in turn. Until memory is full, they are all in `block`.
    first_block: Vec<u8>,
    spilled: Option<std::fs::File>,
    block: Vec<u8>,
    bytes_before_block: u64,
}

impl<'a> ShardSink<'a> {
    pub fn new(
        settings: &'a ShardSettings,
        encoder: RecordEncoder,
        samples: u32,
        expected_bytes: u64,
        making: &'a Making<'a>,
    ) -> Self {
        // With room to spare, since growing would copy it all.
        let room = (expected_bytes + expected_bytes / 4).min(MOST_BYTES_IN_MEMORY);
        Self {
            settings,
            encoder,
            making,
            samples: samples as usize,
            to_pass_over: 0,
            stops_when_full: false,
            ends: Vec::new(),
            first_block: Vec::new(),
            spilled: None,
            block: mds_store::large_buffer(room),
            bytes_before_block: 0,
        }
    }

    pub fn pass_over(&mut self, records: u64, stops_when_full: bool) {
        self.to_pass_over = records;
        self.stops_when_full = stops_when_full;
    }

    pub fn has_stopped(&self) -> bool {
        self.stops_when_full && self.ends.len() == self.samples
    }

    /// Fails once it [has stopped](Self::has_stopped), which ends the reading.
    pub fn take(&mut self, records: &dyn Records) -> Result<()> {
        self.making.cancel.check()?;
        self.making.observer.progressed();
        let passed_over = self.to_pass_over.min(records.len() as u64);
        self.to_pass_over -= passed_over;
        for at in passed_over as usize..records.len() {
            if self.ends.len() == self.samples {
                return Err(miscounted(&records.place(at).to_string(), "more"));
            }
            let Self { settings, encoder, block, .. } = self;
            let encoded = encoder.read(records, at).and_then(|()| {
                settings.schema.encode_with(block, |column, sample| {
                    sample.extend_from_slice(encoder.value(column));
                    Ok(())
                })
            });
            encoded.map_err(|bad| misfit(records, at, &bad))?;
            let end =
                u32::try_from(self.bytes_before_block + self.block.len() as u64).map_err(|_| {
                    Error::Input(format!(
                        "{}: its piece takes over 4 GiB, the limit of a shard: use `mds convert`",
                        records.place(at)
                    ))
                })?;
            self.ends.push(end);
            if self.is_block_full() {
                self.end_block()?;
            }
        }
        Ok(())
    }

    /// A little early, so that the block seldom has to grow.
    fn is_block_full(&self) -> bool {
        let most =
            if self.first_block.is_empty() { MOST_BYTES_IN_MEMORY as usize } else { BLOCK_BYTES };
        self.block.len() >= most - most / 16
    }

    fn end_block(&mut self) -> Result<()> {
        self.bytes_before_block += self.block.len() as u64;
        if self.first_block.is_empty() {
            self.first_block = std::mem::replace(&mut self.block, Vec::with_capacity(BLOCK_BYTES));
            return Ok(());
        }
        let scratch = self.making.scratch;
        let failed = |cause| mds_store::Error::at_path(scratch, cause);
        let file = self
            .spilled
            .take()
            .map_or_else(|| tempfile::tempfile_in(scratch), Ok)
            .map_err(failed)?;
        self.spilled.insert(file).write_all(&self.block).map_err(failed)?;
        self.block.clear();
        Ok(())
    }

    /// For a shard of no columns, whose records needn't be read.
    pub fn finish_without_values(self) -> Result<ShardBytes> {
        Ok(Box::new(Cursor::new(shard_header(self.settings, &vec![0; self.samples])?)))
    }

    pub fn finish(self, place: &str) -> Result<ShardBytes> {
        if self.ends.len() < self.samples {
            return Err(miscounted(place, "fewer"));
        }
        let header = shard_header(self.settings, &self.ends).map_err(|cause| cause.at(place))?;
        let mut hasher = HashAlgorithm::DEFAULT.hasher();
        hasher.update(&header);
        hasher.update(&self.first_block);
        let mut bytes: ShardBytes =
            Box::new(Cursor::new(header).chain(Cursor::new(self.first_block)));
        if let Some(mut file) = self.spilled {
            let mut hash = || {
                file.rewind()?;
                std::io::copy(&mut BufReader::with_capacity(BLOCK_BYTES, &file), &mut hasher)?;
                file.rewind()
            };
            hash().map_err(|cause| mds_store::Error::at_path(self.making.scratch, cause))?;
            bytes = Box::new(bytes.chain(BufReader::with_capacity(BLOCK_BYTES, file)));
        }
        hasher.update(&self.block);
        Ok(Box::new(bytes.chain(Cursor::new(self.block)).chain(Cursor::new(hasher.finish()))))
    }
}

fn miscounted(place: &str, how_many: &str) -> Error {
    Error::Input(format!(
        "{place}: the file has {how_many} records than its index says: run `mds index` again"
    ))
}

fn misfit(records: &dyn Records, at: usize, bad: &BadRecord) -> Error {
    let in_python = bad.cure.as_ref().map(|(name, encoding)| {
        format!(", or in Python format_options={}", serde_json::json!({"column": {name: encoding}}))
    });
    Error::Input(format!("{}: {bad}{}", records.place(at), in_python.unwrap_or_default()))
}
