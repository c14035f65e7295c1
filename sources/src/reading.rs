//! The input's chunks, in order. Each unit is read by a thread of its own, a few units ahead.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_channel::Receiver;
use serde::{Deserialize, Serialize};

use crate::formats::{Input, Reader, Records, with_nested_keys};
use crate::input::{Unit, Whereabouts};
use crate::load::{in_small_chunks, root_of};
use crate::{Error, Result};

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
    /// What inference looked at. It is kept, since a pipe can't be read twice.
    kept: VecDeque<Chunk>,
    open: VecDeque<(usize, Receiver<Result<Chunk>>)>,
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
        self.kept = taken.into();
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
            let (sender, receiver) = crossbeam_channel::bounded(4);
            let read = move || {
                let bytes_read = Arc::<AtomicU64>::default();
                let mut chunks = 0..;
                let unit = &input.units[number];
                let nested_keys: Arc<[String]> = input.keys.nested().into();
                let mut send = |records| {
                    let position = Position(number, chunks.next().unwrap_or_default());
                    let chunk = Chunk { position, bytes_read: bytes_read.load(Relaxed), records };
                    sender
                        .send(Ok(chunk))
                        .map_err(|_| Error::Closed("the conversion has ended".into()))
                };
                let read = || {
                    let loads = !input.keys.loaded.is_empty();
                    let root = loads.then(|| root_of(unit, input.options.root.as_deref()));
                    let root = root.transpose()?.map(Arc::new);
                    let mut emit = |records| {
                        let records = with_nested_keys(records, &nested_keys);
                        match &root {
                            Some(root) => {
                                in_small_chunks(records, root.clone()).try_for_each(&mut send)
                            }
                            None => send(records),
                        }
                    };
                    Reader::new(&input, &bytes_read, &mut emit).read(unit)
                };
                if let Err(error) = guarded(|| unit.place(), read) {
                    let _ = sender.send(Err(error));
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

    fn next_of_any_part(&mut self) -> Result<Option<Chunk>> {
        if let Some(chunk) = self.kept.pop_front() {
            return Ok(Some(chunk));
        }
        loop {
            self.input.cancel.check()?;
            self.open_more()?;
            let Some((_, chunks)) = self.open.front() else { return Ok(None) };
            match self.input.cancel.receive(chunks)? {
                Some(chunk) => return chunk.map(Some),
                None => drop(self.open.pop_front()),
            }
        }
    }
}

impl Iterator for Reading {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        loop {
            match self.next_of_any_part().transpose()? {
                Ok(chunk) if chunk.position < self.start || !self.share.has(chunk.position) => {}
                Ok(chunk) => return Some(Ok(chunk)),
                Err(error) => {
                    self.open = VecDeque::new();
                    self.next_unit = usize::MAX;
                    return Some(Err(error));
                }
            }
        }
    }
}

/// Libraries may panic on a damaged file, and a thread's death must not pass for the file's end.
pub fn guarded<T>(place: impl FnOnce() -> String, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::Input(format!("{}: its reader failed, so it may be damaged", place())))
    })
}
