//! Having the workers read a large file of lines, each at its own chunk's offset.
//!
//! Unless a line is longer than a chunk, it can be told ahead which bytes a chunk is cut from. A worker
//! reads and splits those, and only then takes the file's [`Cutter`] from the previous chunk's worker.
//! If it has guessed wrong, it has the cutter read the chunk. Then it passes the cutter on. So the
//! chunks and their line numbers are those that one thread would give, as journals and parts need.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_channel::bounded;

use super::rows::Row;
use super::text::{Buffers, Cutter, Split, Syntax};
use super::{CHUNK_BYTES, Deferred, Reader, Records};
use crate::input::{Body, InputFile};
use crate::{Error, Result};

const CHUNK: u64 = CHUNK_BYTES as u64;

/// Smaller files are read side by side, each by its own thread.
const MIN_FILE_BYTES: u64 = 16 * CHUNK;

/// How much is read first, in search of a line's start.
const PROBE_BYTES: usize = 4096;

pub struct ByOffset {
    file: File,
    place: String,
    size: u64,
    /// How much more than a chunk each the long lines have taken so far.
    shift: AtomicU64,
}

impl ByOffset {
    /// `None` for a file that is better read from start to end, or can only be.
    pub fn open(reader: &Reader<'_>, input: &InputFile, body: &Body<'_>) -> Result<Option<Self>> {
        let size = input.stat.size.unwrap_or(0);
        if reader.defer.is_none() || body.is_decompressed || size < MIN_FILE_BYTES {
            return Ok(None);
        }
        let file = input.open_in_place()?.filter(mds_store::is_on_local_disk);
        Ok(file.map(|file| Self { file, place: input.place(), size, shift: 0.into() }))
    }

    pub fn read_rest<S: Syntax>(self, reader: &mut Reader<'_>, cutter: Cutter<S>) -> Result<()> {
        let this = Arc::new(self);
        let buffers = cutter.buffers();
        let start = cutter.carried().end;
        let (first, mut previous) = bounded(1);
        let _ = first.send(cutter);
        for number in 0..this.size.saturating_sub(start) / CHUNK {
            let planned = start + number * CHUNK;
            let (next, received) = bounded(1);
            let before = std::mem::replace(&mut previous, received);
            let (this, buffers) = (this.clone(), buffers.clone());
            let read = Box::new(move || {
                let guess = this.read_lines(planned + this.shift.load(Relaxed), &buffers);
                let mut cutter = before.recv().map_err(|_| ended())?;
                let chunk = match guess {
                    // Long lines have left fewer chunks than were planned.
                    _ if cutter.has_ended => Box::new(Vec::<Row>::new()),
                    Some((carried, split)) if carried == cutter.carried() => {
                        cutter.take_lines(split)
                    }
                    _ => this.cut(&mut cutter)?,
                };
                this.shift.store(cutter.carried().end.saturating_sub(planned + CHUNK), Relaxed);
                let _ = next.send(cutter);
                Ok(chunk)
            });
            let deferred = Deferred { bytes_read: planned + CHUNK, read };
            reader.defer.as_mut().map_or(Err(ended()), |defer| defer(Some(deferred)))?;
        }
        reader.defer.as_mut().map_or(Err(ended()), |defer| defer(None))?;
        let mut cutter = reader.cancel.receive(&previous)?.ok_or_else(ended)?;
        while !cutter.has_ended {
            let chunk = this.cut(&mut cutter)?;
            reader.bytes_read.store(cutter.carried().end, Relaxed);
            (reader.emit)(chunk)?;
        }
        Ok(())
    }

    fn cut<S: Syntax>(&self, cutter: &mut Cutter<S>) -> Result<Box<dyn Records>> {
        cutter.cut(&mut Rest { of: self, offset: cutter.carried().end })
    }

    /// The lines that end in the chunk at `offset`, and where the first one's part before that is.
    /// Whatever goes wrong here is left for the cutter to find.
    fn read_lines(&self, offset: u64, buffers: &Buffers) -> Option<(Range<u64>, Split)> {
        let start = self.start_of_line(offset)?;
        let mut buffer = buffers.take((offset + CHUNK - start) as usize);
        self.file.read_exact_at(&mut buffer, start).ok()?;
        Some((start..offset, Split::at_newlines(buffer)?))
    }

    fn start_of_line(&self, mut offset: u64) -> Option<u64> {
        let mut probe = vec![0; PROBE_BYTES];
        while probe.len() <= CHUNK_BYTES {
            offset = offset.checked_sub(probe.len() as u64)?;
            self.file.read_exact_at(&mut probe, offset).ok()?;
            if let Some(newline) = memchr::memrchr(b'\n', &probe) {
                return Some(offset + newline as u64 + 1);
            }
            probe.resize(2 * probe.len(), 0);
        }
        None
    }
}

/// The file from an offset on.
struct Rest<'a> {
    of: &'a ByOffset,
    offset: u64,
}

impl Read for Rest<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count =
            self.of.file.read_at(buffer, self.offset).map_err(|cause| match cause.kind() {
                io::ErrorKind::Interrupted => cause,
                _ => mds_store::Error::from_io(&self.of.place, cause).into(),
            })?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// An earlier chunk has failed, and its own error comes first.
fn ended() -> Error {
    Error::Closed("the conversion has ended".into())
}
