//! Timing the remote.

use std::io::BufRead;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mds_format::{FileInfo, ShardEntry};
use mds_store::{Cancel, ErrorKind, Store};
use mds_transform::map_in_order;

use crate::Result;
use crate::shard::forget_pages;

/// A larger shard is only begun.
const MAX_SPECIMEN: u64 = 512 << 20;

/// As much of one stored shard as arrived in time, for the other stages to work on.
pub(super) struct Specimen {
    pub place: String,
    pub bytes: Vec<u8>,
    pub is_whole: bool,
    pub latency: Duration,
    pub rate: f64,
}

pub(super) fn fetch_specimen(
    store: &Store,
    entry: &ShardEntry,
    time: Duration,
) -> Result<Specimen> {
    let file = entry.stored();
    let began = Instant::now();
    let mut bytes = Vec::new();
    let mut latency = None;
    let place = store.location().join(&file.basename).to_string();
    let is_whole = fetch(store, file, began + time, |piece| {
        latency.get_or_insert_with(|| began.elapsed());
        bytes.extend_from_slice(piece);
        bytes.len() as u64 <= file.most_bytes().min(MAX_SPECIMEN)
    })?;
    if is_whole {
        file.check_len(bytes.len() as u64).map_err(|cause| crate::Error::damaged(&place, cause))?;
    }
    let silence = || {
        format!(
            "the remote is the slowest stage: {place} sent nothing in {:.1} s",
            time.as_secs_f64()
        )
    };
    let latency = latency.ok_or_else(|| mds_store::Error::new(ErrorKind::TimedOut, silence()))?;
    let rate = bytes.len() as f64 / began.elapsed().as_secs_f64();
    Ok(Specimen { place, bytes, is_whole, latency, rate })
}

/// The median of the times to a first byte, if any came.
pub(super) fn latency(
    store: &Store,
    shards: &[&ShardEntry],
    time: Duration,
) -> Result<Option<Duration>> {
    let cancel = until(Instant::now() + time);
    let mut times = Vec::new();
    for entry in shards.iter().cycle().take(9) {
        let began = Instant::now();
        match store.version(&entry.stored().basename, &cancel) {
            Ok(Some(_)) if cancel.check().is_ok() => times.push(began.elapsed()),
            Err(error) if error.kind() != ErrorKind::Cancelled => return Err(error.into()),
            // A store without versions answers without asking anyone.
            _ => break,
        }
    }
    times.sort();
    Ok(times.get(times.len() / 2).copied())
}

/// Bytes a second, with this many shards on their way at any time.
pub(super) fn bandwidth(
    store: &Store,
    shards: &[&ShardEntry],
    at_once: usize,
    time: Duration,
) -> Result<f64> {
    let began = Instant::now();
    let next = AtomicUsize::new(0);
    let counts = map_in_order(0..at_once, at_once, |_| -> Result<usize> {
        let mut bytes = 0;
        // Requests cost money, so a fast remote gets only so many.
        for _ in (0..32).take_while(|_| began.elapsed() < time) {
            let file = shards[next.fetch_add(1, Relaxed) % shards.len()].stored();
            fetch(store, file, began + time, |piece| {
                bytes += piece.len();
                true
            })?;
        }
        Ok(bytes)
    });
    Ok(counts.into_iter().sum::<Result<usize>>()? as f64 / began.elapsed().as_secs_f64())
}

fn until(deadline: Instant) -> Cancel {
    Cancel::when(move || Instant::now() > deadline)
}

/// Shows `take` a file's bytes while it wants more, and there is time. Tells whether that was all.
fn fetch(
    store: &Store,
    file: &FileInfo,
    deadline: Instant,
    mut take: impl FnMut(&[u8]) -> bool,
) -> Result<bool> {
    if let Some(folder) = store.location().as_path()
        && let Ok(opened) = std::fs::File::open(folder.join(&*file.basename))
    {
        forget_pages(&opened);
    }
    let cancel = until(deadline);
    let place = store.location().join(&file.basename);
    let mut pour = || {
        let mut body = store.get(&file.basename, Some(file.bytes), &cancel)?.body;
        loop {
            let piece =
                body.fill_buf().map_err(|cause| mds_store::Error::from_io(&place, cause))?;
            let len = piece.len();
            if len == 0 || !take(piece) {
                return Ok::<_, mds_store::Error>(len == 0);
            }
            body.consume(len);
            cancel.check()?;
        }
    };
    match pour() {
        Err(error) if error.kind() == ErrorKind::Cancelled => Ok(false),
        poured => Ok(poured?),
    }
}
