//! From a stored file to a shard's bytes: checked, hashed and decompressed as it arrives.

use std::io::{self, BufRead, Read, Write};

use mds_format::{Compression, FileInfo, HashAlgorithm, Hasher, Part};
use mds_store::Cancel;

use crate::node::Heartbeat;
use crate::stats::{Counter, Laps, Meter};
use crate::{Error, Result};

/// One shard's stored file, on its way in.
pub(crate) struct Arrival<'a> {
    pub body: Box<dyn BufRead + Send + 'a>,
    /// Where it comes from, for messages.
    pub place: String,
    pub part: Part<'a>,
    pub compression: Option<Compression>,
    pub hash: Option<HashAlgorithm>,
    /// Each gets a copy of the stored bytes, with what its time counts as.
    pub copies: Vec<Duplicate<'a>>,
    /// Where the time is counted, and what waiting for `body` counts as.
    pub timing: Option<(&'a Meter, Counter)>,
    /// Beats as bytes arrive.
    pub heartbeat: Heartbeat,
    pub cancel: &'a Cancel,
}

pub(crate) type Duplicate<'a> = (&'a mut (dyn Write + Send), Counter);

impl Arrival<'_> {
    /// Writes the uncompressed shard to `out`, and never more bytes than the index says.
    pub fn unpack(self, out: &mut dyn Write) -> Result<()> {
        let Self { body, place, part, compression, hash, copies, timing, heartbeat, cancel } = self;
        let laps = &Laps::new(timing.map(|(meter, _)| meter));
        let stored = part.stored();
        let hasher = hash.map(HashAlgorithm::hasher);
        let mut checked = Checked {
            body,
            place: &place,
            stored,
            hasher,
            copies,
            laps,
            source: timing.map_or(Counter::Download, |(_, source)| source),
            heartbeat,
            cancel,
            seen: 0,
            unread: 0,
            failure: None,
        };

        let written = match compression {
            None => pour(&mut checked, out, part.raw.bytes, laps, cancel),
            Some(compression) => {
                compression.codec().decoder(&mut checked, part.raw.bytes).and_then(|decoder| {
                    pour(
                        &mut io::BufReader::with_capacity(1 << 18, decoder),
                        out,
                        part.raw.bytes,
                        laps,
                        cancel,
                    )
                })
            }
        };
        // A decoder may stop short of the file's end, which still has to be counted and hashed.
        let written =
            written.and_then(|written| io::copy(&mut checked, &mut io::sink()).map(|_| written));
        // Decoders reword the errors that pass through them, so the source's own was kept aside.
        if let Some(failure) = checked.failure {
            return Err(failure);
        }
        let damaged = |cause| Error::damaged(&place, cause);
        let written = written.map_err(|cause| match cause.downcast::<mds_store::Error>() {
            Ok(own) => own.into(),
            Err(cause) => {
                damaged(mds_format::Error::Corrupt(format!("it can't be decompressed: {cause}")))
            }
        })?;
        part.raw.check_len(written).map_err(|cause| damaged(cause.at("once decompressed")))?;
        match hash.zip(checked.hasher) {
            Some((hash, hasher)) => stored.check_hash(hash, hasher).map_err(damaged),
            None => Ok(()),
        }
    }
}

/// Copies at most `limit` bytes. Gives the count, or one more than `limit` if the source has more.
fn pour(
    source: &mut impl BufRead,
    out: &mut dyn Write,
    limit: u64,
    laps: &Laps<'_>,
    cancel: &Cancel,
) -> io::Result<u64> {
    let mut written = 0;
    loop {
        cancel.check()?;
        let bytes = source.fill_buf()?;
        let len = bytes.len();
        if len == 0 {
            return Ok(written);
        }
        if written + len as u64 > limit {
            return Ok(limit + 1);
        }
        laps.lap(Counter::Decompress);
        out.write_all(bytes)?;
        laps.lap(Counter::Disk);
        source.consume(len);
        written += len as u64;
    }
}

/// Counts, hashes and copies stored bytes, and fails where there are too few or too many.
struct Checked<'a, 'b> {
    body: Box<dyn BufRead + Send + 'a>,
    place: &'b str,
    stored: &'a FileInfo,
    hasher: Option<Hasher>,
    copies: Vec<Duplicate<'a>>,
    laps: &'b Laps<'a>,
    source: Counter,
    heartbeat: Heartbeat,
    cancel: &'a Cancel,
    seen: u64,
    /// Bytes in the body's buffer that have been seen, but not consumed.
    unread: usize,
    failure: Option<Error>,
}

impl Checked<'_, '_> {
    fn see_more(&mut self) -> Result<()> {
        self.cancel.check()?;
        let at_place = |cause| mds_store::Error::from_io(self.place, cause);
        self.laps.lap(Counter::Decompress);
        let bytes = self.body.fill_buf();
        self.laps.lap(self.source);
        let bytes = bytes.map_err(at_place)?;
        self.heartbeat.beat();
        self.unread = bytes.len();
        self.seen += bytes.len() as u64;
        if bytes.is_empty() || self.seen > self.stored.bytes {
            self.stored.check_len(self.seen).map_err(|cause| Error::damaged(self.place, cause))?;
        }
        self.hasher.iter_mut().for_each(|hasher| hasher.update(bytes));
        for (copy, work) in &mut self.copies {
            self.laps.lap(Counter::Decompress);
            copy.write_all(bytes).map_err(at_place)?;
            self.laps.lap(*work);
        }
        Ok(())
    }
}

impl BufRead for Checked<'_, '_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread == 0 && self.failure.is_none() {
            self.failure = self.see_more().err();
        }
        match (&self.failure, self.unread) {
            (Some(_), _) => Err(io::ErrorKind::Other.into()),
            (None, 0) => Ok(&[]),
            (None, _) => self.body.fill_buf(),
        }
    }

    fn consume(&mut self, count: usize) {
        self.unread -= count;
        self.body.consume(count);
    }
}

impl Read for Checked<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
