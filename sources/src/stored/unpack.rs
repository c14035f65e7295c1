//! From a stored file to a shard's bytes: checked, hashed and decompressed as it arrives.

use std::io::{self, BufRead, BufReader, Read, Write};

use mds_format::{Compression, FileInfo, HashAlgorithm, Hasher, ShardPart};
use mds_store::Cancel;

use super::{Error, Result};

/// One of a shard's stored files, on its way in.
pub struct Arrival<'a> {
    pub body: Box<dyn BufRead + Send + 'a>,
    /// Where it comes from, for messages.
    pub place: String,
    pub part: ShardPart<'a>,
    pub compression: Option<Compression>,
    /// The index's hashes that the stored bytes must match.
    pub hashes: Vec<HashAlgorithm>,
    /// Each gets a copy of the stored bytes.
    pub copies: Vec<&'a mut (dyn Write + Send)>,
    /// Called whenever a piece of work ends.
    pub after_work: &'a (dyn Fn(Work) + Sync),
    pub cancel: &'a Cancel,
}

/// What unpacking spends its time on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Work {
    Receiving,
    /// Hashing too.
    Decompressing,
    Writing,
    /// Into the copy with this number.
    Copying(usize),
}

impl Arrival<'_> {
    /// Writes the uncompressed shard to `out`, and never more bytes than the index says.
    pub fn unpack(self, out: &mut dyn Write) -> Result<()> {
        let Self { part, compression, after_work, cancel, .. } = self;
        let hashers = self.hashes.iter().map(|hash| hash.hasher()).collect();
        let mut stored = StoredBytes { arrival: self, hashers, seen: 0, unread: 0, failure: None };
        let mut pour = |source: &mut dyn BufRead| pour(source, out, part.raw, after_work, cancel);
        let written = match compression {
            None => pour(&mut stored),
            Some(compression) => {
                let decoder = compression.codec().decoder(&mut stored, part.raw.bytes);
                decoder.and_then(|decoder| pour(&mut BufReader::with_capacity(1 << 18, decoder)))
            }
        };
        // A decoder may stop short of the file's end, which still has to be counted and hashed.
        let written =
            written.and_then(|written| io::copy(&mut stored, &mut io::sink()).map(|_| written));
        // Decoders reword the errors that pass through them, so the source's own was kept aside.
        if let Some(failure) = stored.failure {
            return Err(failure);
        }
        let damaged = |cause| Error::damaged(&stored.arrival.place, cause);
        let written = written.map_err(|cause| match cause.downcast::<mds_store::Error>() {
            Ok(own) => own.into(),
            Err(cause) => {
                damaged(mds_format::Error::Corrupt(format!("it can't be decompressed: {cause}")))
            }
        })?;
        part.raw.check_len(written).map_err(|cause| damaged(cause.at("once decompressed")))?;
        for (&hash, hasher) in stored.arrival.hashes.iter().zip(stored.hashers) {
            part.stored().check_hash(hash, hasher).map_err(damaged)?;
        }
        Ok(())
    }
}

/// Copies at most the raw file's bytes. Gives their count, or one more if the source has more.
fn pour(
    source: &mut dyn BufRead,
    out: &mut dyn Write,
    raw: &FileInfo,
    after_work: &dyn Fn(Work),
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
        if written + len as u64 > raw.most_bytes() {
            return Ok(raw.most_bytes() + 1);
        }
        after_work(Work::Decompressing);
        out.write_all(bytes)?;
        after_work(Work::Writing);
        source.consume(len);
        written += len as u64;
    }
}

/// Counts, hashes and copies stored bytes, and fails where there are too few or too many.
struct StoredBytes<'a> {
    arrival: Arrival<'a>,
    hashers: Vec<Hasher>,
    seen: u64,
    /// Bytes in the body's buffer that have been seen, but not consumed.
    unread: usize,
    failure: Option<Error>,
}

impl StoredBytes<'_> {
    fn see_more(&mut self) -> Result<()> {
        let Arrival { body, place, part, copies, after_work, cancel, .. } = &mut self.arrival;
        cancel.check()?;
        let at_place = |cause| mds_store::Error::from_io(&*place, cause);
        after_work(Work::Decompressing);
        let bytes = body.fill_buf();
        after_work(Work::Receiving);
        let bytes = bytes.map_err(at_place)?;
        self.unread = bytes.len();
        self.seen += bytes.len() as u64;
        if bytes.is_empty() || self.seen > part.stored().most_bytes() {
            part.stored().check_len(self.seen).map_err(|cause| Error::damaged(place, cause))?;
        }
        for hasher in &mut self.hashers {
            hasher.update(bytes);
        }
        for (number, copy) in copies.iter_mut().enumerate() {
            after_work(Work::Decompressing);
            copy.write_all(bytes).map_err(at_place)?;
            after_work(Work::Copying(number));
        }
        Ok(())
    }
}

impl BufRead for StoredBytes<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread == 0 && self.failure.is_none() {
            self.failure = self.see_more().err();
        }
        match (&self.failure, self.unread) {
            (Some(_), _) => Err(io::ErrorKind::Other.into()),
            (None, 0) => Ok(&[]),
            (None, _) => self.arrival.body.fill_buf(),
        }
    }

    fn consume(&mut self, count: usize) {
        self.unread -= count;
        self.arrival.body.consume(count);
    }
}

impl Read for StoredBytes<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn described(bytes: &[u8]) -> FileInfo {
        let mut hasher = "xxh64".parse::<HashAlgorithm>().unwrap().hasher();
        hasher.update(bytes);
        let hashes = [("xxh64".into(), hasher.finish().into())].into_iter().collect();
        FileInfo { basename: "shard".into(), bytes: bytes.len() as u64, hashes }
    }

    fn compressed(raw: &[u8], codec: &str) -> Vec<u8> {
        let mut zip = Vec::new();
        codec.parse::<Compression>().unwrap().compress(&[raw], &mut zip).unwrap();
        zip
    }

    /// The raw bytes and a copy of the stored ones, when `sent` arrives in place of `zip`.
    fn unpack(raw: &[u8], codec: &str, sent: impl Fn(Vec<u8>) -> Vec<u8>) -> Result<[Vec<u8>; 2]> {
        let zip = compressed(raw, codec);
        let [mut out, mut copy] = [Vec::new(), Vec::new()];
        let arrival = Arrival {
            // In pieces, as from a network.
            body: Box::new(BufReader::with_capacity(7, io::Cursor::new(sent(zip.clone())))),
            place: "there".into(),
            part: ShardPart { raw: &described(raw), zip: Some(&described(&zip)) },
            compression: codec.parse().ok(),
            hashes: vec!["xxh64".parse().unwrap()],
            copies: vec![&mut copy],
            after_work: &|_| (),
            cancel: &Cancel::never(),
        };
        let unpacked = arrival.unpack(&mut out);
        assert!(out.len() <= raw.len());
        unpacked.map(|()| [out, copy])
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 60,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_whole_file_is_unpacked_and_any_other_is_damaged(
            raw in prop::collection::vec(0u8..4, 1..400),
            codec in prop::sample::select(vec!["zstd", "gz", "bz2", "br:1", "snappy"]),
            spot in any::<prop::sample::Index>(),
        ) {
            let [out, copy] = unpack(&raw, codec, |zip| zip).unwrap();
            prop_assert_eq!(&out, &raw);
            prop_assert_eq!(copy, compressed(&raw, codec));

            let cut = |zip: Vec<u8>| zip[..spot.index(zip.len())].to_vec();
            let longer = |zip: Vec<u8>| [zip, vec![0]].concat();
            let flipped = |mut zip: Vec<u8>| {
                *spot.get_mut(&mut zip) ^= 1;
                zip
            };
            for harm in [&cut as &dyn Fn(_) -> _, &longer, &flipped] {
                let is_damaged = matches!(unpack(&raw, codec, harm), Err(Error::Damaged { .. }));
                prop_assert!(is_damaged);
            }
        }
    }
}
