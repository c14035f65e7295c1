//! Timing this machine.

use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mds_format::ShardEntry;
use mds_store::cores;
use mds_transform::map_in_order;

use super::remote::Specimen;
use crate::options::DEFAULT_FETCHES;
use crate::shard::{OpenShard, forget_pages};
use crate::{Error, Result, Sample};

const PIECE: usize = 1 << 18;

/// The most to write to the disk, or to hold of a raw shard.
const MAX_BYTES: u64 = 512 << 20;

/// The specimen's raw bytes, if they all came in time; and the rate, if it is compressed.
pub(super) fn decompress(
    specimen: &Specimen,
    entry: &ShardEntry,
    time: Duration,
) -> Result<(Option<Vec<u8>>, Option<f64>)> {
    let Some(compression) = entry.settings.compression else {
        return Ok((specimen.is_whole.then(|| specimen.bytes.clone()), None));
    };
    let raw_len = entry.raw_data.bytes;
    // Gives the bytes that came out before the end, or before the time was up.
    let pour = |out: &mut dyn Write, deadline: Instant| -> io::Result<u64> {
        let mut decoder = compression.codec().decoder(&specimen.bytes[..], raw_len)?;
        let mut piece = vec![0; PIECE];
        let mut count = 0;
        while count <= raw_len.min(MAX_BYTES) && (count == 0 || Instant::now() < deadline) {
            match decoder.read(&mut piece) {
                Ok(0) => break,
                Ok(len) => count += out.write_all(&piece[..len]).map(|()| len as u64)?,
                Err(_) if !specimen.is_whole => break,
                Err(cause) => return Err(cause),
            }
        }
        Ok(count)
    };
    let damaged = |cause| {
        let cause = mds_format::Error::Corrupt(format!("it can't be decompressed: {cause}"));
        Error::damaged(&specimen.place, cause)
    };
    let mut raw = Vec::new();
    if pour(&mut raw, Instant::now() + time * 2).map_err(damaged)? == 0 {
        return Ok((None, None));
    }
    let began = Instant::now();
    let threads = cores().min(DEFAULT_FETCHES as usize);
    let counts = map_in_order(0..threads, threads, |_| {
        let rounds = (0..).take_while(|&round| round == 0 || began.elapsed() < time);
        rounds.map(|_| pour(&mut io::sink(), began + time)).sum::<io::Result<u64>>()
    });
    let count: u64 = counts.into_iter().sum::<io::Result<_>>().map_err(damaged)?;
    let rate = count as f64 / began.elapsed().as_secs_f64();
    Ok(((raw.len() as u64 == raw_len).then_some(raw), Some(rate)))
}

/// The rates of writing and of reading a file that has no name.
pub(super) fn disk(cache: &Path, filling: &[u8], time: Duration) -> Result<(f64, f64)> {
    let folder = cache.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    let measure = || {
        let mut piece = Vec::from_iter(filling.iter().copied().cycle().take(32 << 20));
        let mut file = tempfile::tempfile_in(folder)?;
        let began = Instant::now();
        let mut written = 0;
        while written == 0 || written < MAX_BYTES && began.elapsed() < time {
            file.write_all(&piece)?;
            file.sync_data()?;
            written += piece.len() as u64;
        }
        let write_rate = written as f64 / began.elapsed().as_secs_f64();
        forget_pages(&file);
        let began = Instant::now();
        let mut read = 0;
        while read == 0 || read < written && began.elapsed() < time {
            file.read_exact_at(&mut piece[..PIECE], read)?;
            read += PIECE as u64;
        }
        Ok((write_rate, read as f64 / began.elapsed().as_secs_f64()))
    };
    Ok(measure().map_err(|cause| mds_store::Error::at_path(folder, cause))?)
}

/// The rate at which two threads, as `batches` has, decode and copy a shard's samples.
pub(super) fn gather(shard: &Arc<OpenShard>, samples: u32, time: Duration) -> Result<f64> {
    let began = Instant::now();
    let threads = cores().min(2);
    let counts = map_in_order(0..threads, threads, |thread| -> Result<usize> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut at = thread as u64;
        while bytes == 0 || began.elapsed() < time {
            for _ in 0..32 {
                // A large prime makes for jumps all over the shard.
                at = (at + 2_654_435_761) % u64::from(samples);
                let sample = Sample::new(shard.clone(), at as usize, at);
                std::hint::black_box(sample.values()?);
                batch.extend_from_slice(sample.as_bytes()?);
            }
            bytes += batch.len().max(1);
            batch.clear();
        }
        Ok(bytes)
    });
    Ok(counts.into_iter().sum::<Result<usize>>()? as f64 / began.elapsed().as_secs_f64())
}
