//! The input's chunks, in order. Each unit is read by a thread of its own, a few units ahead.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender};
use serde::{Deserialize, Serialize};

use crate::formats::{CHUNK_BYTES, Deferred, Input, Reader, Records, with_nested_keys};
use crate::input::{Unit, Whereabouts};
use crate::load::{in_small_chunks, root_of};
use crate::{Error, Result};

/// The chunks that a unit's thread hands over together, since waking it costs more than cutting one.
const BATCH_CHUNKS: usize = 8;

/// A unit's number, and a chunk's within it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(usize, u64);

impl Position {
    pub fn unit(self) -> usize {
        self.0
    }
}

pub struct Chunk {
    pub position: Position,
    /// The unit's stored bytes that had been read by the chunk's end.
    pub bytes_read: u64,
    pub records: Box<dyn Records>,
}

/// A chunk that may still have to be read. Do that at once, since later ones may wait for it.
pub struct Unread {
    position: Position,
    chunk: Deferred,
}

impl Unread {
    pub fn read(self) -> Result<Chunk> {
        let Self { position, chunk: Deferred { bytes_read, read } } = self;
        Ok(Chunk { position, bytes_read, records: read()? })
    }
}

impl From<Chunk> for Unread {
    fn from(Chunk { position, bytes_read, records }: Chunk) -> Self {
        Self { position, chunk: Deferred::of(records, bytes_read) }
    }
}

/// The chunks that one part converts.
#[derive(Clone)]
pub struct Share {
    pub units: Range<usize>,
    /// Parts that share a unit take its chunks in turn.
    turn: u64,
    sharers: u64,
}

impl Share {
    /// The share of part `index` of `count`, among so many units.
    pub fn new(units: usize, index: usize, count: usize) -> Self {
        let first = index * units / count;
        if units >= count || units == 0 {
            return Self { units: first..(index + 1) * units / count, turn: 0, sharers: 1 };
        }
        let [from, to] = [first, first + 1].map(|unit| (unit * count).div_ceil(units));
        Self { units: first..first + 1, turn: (index - from) as u64, sharers: (to - from) as u64 }
    }

    fn has(&self, Position(unit, chunk): Position) -> bool {
        self.units.contains(&unit) && chunk % self.sharers == self.turn
    }
}

/// After an error there are no more.
pub struct Reading {
    input: Arc<Input>,
    share: Share,
    start: Position,
    /// What has arrived, and before that what inference looked at, since a pipe can't be read twice.
    kept: VecDeque<Unread>,
    open: VecDeque<(usize, Receiver<Result<Vec<Unread>>>)>,
    next_unit: usize,
}

impl Reading {
    pub fn new(input: Arc<Input>) -> Self {
        let share = Share::new(input.units.len(), 0, 1);
        let start = Position::default();
        Self { input, share, start, kept: VecDeque::new(), open: VecDeque::new(), next_unit: 0 }
    }

    pub fn input(&self) -> &Input {
        &self.input
    }

    /// Puts back the chunks that were taken, and from now on gives only a share's from `start` on.
    pub fn narrow(&mut self, taken: Vec<Chunk>, share: Share, start: Position) {
        self.start = start.max(Position(share.units.start, 0));
        self.open.retain(|(unit, _)| (self.start.unit()..share.units.end).contains(unit));
        self.kept = taken.into_iter().map(Unread::from).chain(self.kept.drain(..)).collect();
        self.next_unit = self.next_unit.max(self.start.unit());
        self.share = share;
    }

    fn open_more(&mut self) -> Result<()> {
        while let Some(unit) = self.input.units[..self.share.units.end].get(self.next_unit) {
            // Fetching small files is mostly waiting.
            let is_slow = matches!(unit, Unit::Whole(files, ..) if matches!(files[0].whereabouts, Whereabouts::Stored(..)));
            if self.open.len() >= if is_slow { 32 } else { 3 } {
                break;
            }
            let input = self.input.clone();
            let number = self.next_unit;
            // Any other file may stall, and what has come of it must not wait for the rest.
            let is_prompt = matches!(unit, Unit::File(file, _) if file.is_repeatable() && matches!(file.whereabouts, Whereabouts::Local(_)));
            let batch_len = if is_prompt && input.workers.is_some() { BATCH_CHUNKS } else { 1 };
            let (sender, receiver) = crossbeam_channel::bounded(if batch_len > 1 { 1 } else { 4 });
            let read = move || {
                let position = Position(number, 0);
                let outbox =
                    RefCell::new(Outbox { sender, position, batch: Vec::new(), batch_len });
                let unit = &input.units[number];
                let read = guarded(|| unit.place(), || read_unit(&input, unit, &outbox));
                let mut outbox = outbox.into_inner();
                if let Err(error) = outbox.flush().and(read) {
                    let _ = outbox.sender.send(Err(error));
                }
            };
            let thread = std::thread::Builder::new().name("mds-read".into());
            thread
                .spawn(read)
                .map_err(|cause| mds_store::Error::from_io("starting a thread", cause))?;
            self.open.push_back((number, receiver));
            self.next_unit += 1;
        }
        Ok(())
    }

    fn next_of_any_part(&mut self) -> Result<Option<Unread>> {
        loop {
            if let Some(chunk) = self.kept.pop_front() {
                return Ok(Some(chunk));
            }
            self.input.cancel.check()?;
            self.open_more()?;
            let Some((_, chunks)) = self.open.front() else { return Ok(None) };
            match self.input.cancel.receive(chunks)? {
                Some(chunks) => self.kept = chunks?.into(),
                None => drop(self.open.pop_front()),
            }
        }
    }

    fn next_of_share(&mut self) -> Result<Option<Unread>> {
        while let Some(chunk) = self.next_of_any_part()? {
            if chunk.position >= self.start && self.share.has(chunk.position) {
                return Ok(Some(chunk));
            }
            chunk.read()?;
        }
        Ok(None)
    }

    fn end(&mut self) {
        self.kept = VecDeque::new();
        self.open = VecDeque::new();
        self.next_unit = usize::MAX;
    }

    /// The same chunks, for several threads to take in turn, and then to read side by side.
    pub fn unread(mut self) -> impl Iterator<Item = Result<Unread>> {
        std::iter::from_fn(move || self.next_of_share().inspect_err(|_| self.end()).transpose())
    }
}

impl Iterator for Reading {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        let next = self.next_of_share().transpose()?;
        Some(next.and_then(Unread::read).inspect_err(|_| self.end()))
    }
}

/// Numbers a unit's chunks, and sends them in batches.
struct Outbox {
    sender: Sender<Result<Vec<Unread>>>,
    /// The next chunk's.
    position: Position,
    batch: Vec<Unread>,
    batch_len: usize,
}

impl Outbox {
    fn add(&mut self, chunk: Deferred, is_large: bool) -> Result<()> {
        self.batch.push(Unread { position: self.position, chunk });
        self.position.1 += 1;
        if is_large || self.batch.len() >= self.batch_len { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let sent = self.sender.send(Ok(std::mem::take(&mut self.batch)));
        sent.map_err(|_| Error::Closed("the conversion has ended".into()))
    }
}

fn read_unit(input: &Input, unit: &Unit, outbox: &RefCell<Outbox>) -> Result<()> {
    let bytes_read = Arc::<AtomicU64>::default();
    let send_one = |records: Box<dyn Records>| {
        let is_large = !records.is_empty() && records.bytes() > 2 * CHUNK_BYTES;
        outbox.borrow_mut().add(Deferred::of(records, bytes_read.load(Relaxed)), is_large)
    };
    let loads = !input.keys.loaded.is_empty();
    let root = loads.then(|| root_of(unit, input.options.root.as_deref()));
    let root = root.transpose()?.map(Arc::new);
    let nested_keys: Arc<[String]> = input.keys.nested().into();
    let mut emit = |records| {
        let records = with_nested_keys(records, &nested_keys);
        match &root {
            Some(root) => in_small_chunks(records, root.clone()).try_for_each(send_one),
            None => send_one(records),
        }
    };
    let mut defer = |chunk| match chunk {
        Some(Deferred { bytes_read, read }) => {
            let keys = nested_keys.clone();
            let read = Box::new(move || Ok(with_nested_keys(read()?, &keys)));
            outbox.borrow_mut().add(Deferred { bytes_read, read }, false)
        }
        None => outbox.borrow_mut().flush(),
    };
    // A manifest's chunks are numbered by their records, so those have to be known.
    let defers = input.workers.is_some() && !loads;
    Reader::new(input, &bytes_read, &mut emit).deferring(defers.then_some(&mut defer)).read(unit)
}

/// Libraries may panic on a damaged file, and a thread's death must not pass for the file's end.
pub fn guarded<T>(place: impl FnOnce() -> String, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::Input(format!("{}: its reader failed, so it may be damaged", place())))
    })
}
