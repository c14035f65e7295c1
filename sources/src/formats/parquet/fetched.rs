//! A Parquet file in a store, of which only some ranges are fetched.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use mds_store::Cancel;
use mds_transform::side_by_side;

use super::file::FileBytes;
use crate::input::{InputFile, unreadable};
use crate::{Error, Result};

const REQUESTS_AT_ONCE: usize = 16;

/// Two ranges are fetched as one if what lies between them adds at most this part to the second.
const WASTE: u64 = 10;

pub struct Fetched {
    file: InputFile,
    cancel: Cancel,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By where they start.
    held: BTreeMap<u64, Bytes>,
    /// Column chunks that are fetched as they are read, each with the bytes to fetch at a time.
    streamed: Vec<(Range<u64>, u64)>,
    /// The pages' headers in those. With them, pages are passed over without a request.
    headers: BTreeMap<u64, Bytes>,
    /// The library rewords errors, and would call an outage damage.
    failure: Option<Error>,
}

pub fn fetch(file: &InputFile, range: Range<u64>, cancel: &Cancel) -> Result<Bytes> {
    let len = range.end.saturating_sub(range.start);
    let mut bytes = mds_store::large_buffer(len);
    let read = file.open_range(range, cancel)?.read_to_end(&mut bytes);
    if read.map_err(|cause| unreadable(&file.place(), cause))? as u64 == len {
        Ok(bytes.into())
    } else {
        Err(Error::Input(format!("{}: the file is cut short", file.place())))
    }
}

impl Fetched {
    /// `tail` is the file's end, from `tail_start` on.
    pub fn new(file: InputFile, tail_start: u64, tail: Bytes, cancel: Cancel) -> Self {
        let state = State { held: [(tail_start, tail)].into(), ..State::default() };
        Self { file, cancel, state: state.into() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fetches ranges side by side.
    pub fn load(&self, mut ranges: Vec<Range<u64>>) -> Result<()> {
        ranges.retain(|range| self.state().find(range).is_none());
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let is_near = next.start.saturating_sub(kept.end) <= (next.end - next.start) / WASTE;
            if is_near {
                kept.end = kept.end.max(next.end);
            }
            is_near
        });
        let fetched = side_by_side(ranges, REQUESTS_AT_ONCE, &self.cancel, |range, cancel| {
            fetch(&self.file, range.clone(), cancel).map(|bytes| (range.start, bytes))
        })?;
        self.state().held.extend(fetched);
        Ok(())
    }

    /// Has some column chunks fetched as they are read. `headers` are from [`Self::headers`].
    pub fn stream(&self, chunks: Vec<(Range<u64>, u64)>, headers: &[u8]) {
        let known: BTreeMap<u64, String> = serde_json::from_slice(headers).unwrap_or_default();
        let decoded =
            |(start, text): (u64, String)| Some((start, BASE64_STANDARD.decode(text).ok()?.into()));
        let mut state = self.state();
        state.streamed = chunks;
        state.headers = known.into_iter().filter_map(decoded).collect();
    }

    /// The pages' headers that are known by now.
    pub fn headers(&self) -> Vec<u8> {
        let state = self.state();
        let encoded =
            state.headers.iter().map(|(start, bytes)| (start, BASE64_STANDARD.encode(bytes)));
        serde_json::to_vec(&BTreeMap::from_iter(encoded)).unwrap_or_default()
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.state().failure.take()
    }

    /// The bytes from the range's start on, and at least the range.
    fn bytes_from(&self, state: &mut State, range: Range<u64>) -> io::Result<Bytes> {
        if let Some(bytes) = state.find(&range) {
            return Ok(bytes);
        }
        let begun = state.find(&(range.start..range.start)).unwrap_or_default();
        let mut end = range.end;
        if let Some((chunk, at_a_time)) = state.streamed_chunk(range.start) {
            end = end.max(chunk.end.min(range.start + at_a_time));
            state.held.retain(|start, bytes| {
                !chunk.contains(start) || start + bytes.len() as u64 > chunk.end
            });
        }
        let rest = fetch(&self.file, range.start + begun.len() as u64..end, &self.cancel).map_err(
            |error| {
                let reworded = io::Error::other(error.to_string());
                state.failure = Some(error);
                reworded
            },
        )?;
        let bytes = if begun.is_empty() { rest } else { [begun, rest].concat().into() };
        state.held.insert(range.start, bytes.clone());
        Ok(bytes)
    }
}

impl State {
    /// What is held from a range's start on, if that has all of it.
    fn find(&self, range: &Range<u64>) -> Option<Bytes> {
        let (start, bytes) = self.held.range(..=range.start).next_back()?;
        (range.end <= start + bytes.len() as u64)
            .then(|| bytes.slice((range.start - start) as usize..))
    }

    fn streamed_chunk(&self, byte: u64) -> Option<(Range<u64>, u64)> {
        self.streamed.iter().find(|(chunk, _)| chunk.contains(&byte)).cloned()
    }
}

impl FileBytes for Fetched {
    fn read_at(&self, buffer: &mut [u8], start: u64) -> io::Result<usize> {
        let mut state = self.state();
        if let Some(header) = state.headers.get(&start) {
            return (&header[..]).read(buffer);
        }
        if Some(start) >= self.file.stat.size {
            return Ok(0);
        }
        let count = (&self.bytes_from(&mut state, start..start + 1)?[..]).read(buffer)?;
        if state.streamed_chunk(start).is_some() {
            state.headers.insert(start, Bytes::copy_from_slice(&buffer[..count]));
        }
        Ok(count)
    }

    fn bytes_at(&self, start: u64, len: usize) -> io::Result<Bytes> {
        self.bytes_from(&mut self.state(), start..start + len as u64)
            .map(|bytes| bytes.slice(..len))
    }
}
