//! Fetching a file over several connections, and handing it on in order as it arrives.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::{Buf, Bytes};
use crossbeam_channel::{Receiver, Sender};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::failure::{Attempt, Failure};
use super::runtime::{self, Task};
use super::session::Target;
use crate::{Attempts, Cancel, Download, ErrorKind, Extent, Result, Revision};

/// The ranges of one file that are under way at once.
const CONNECTIONS: u64 = 4;

/// Below this, a range takes less time than asking for it.
const MIN_RANGE: u64 = 2 << 20;

/// Also the most that a connection runs ahead of the reader.
const MAX_RANGE: u64 = 8 << 20;

/// A connection that broke after this much earns a fresh budget. A trickle earns none.
const PROGRESS: u64 = 1 << 18;

/// Some of a file's bytes. Without an `end`, all from `start` on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span {
    pub start: u64,
    pub end: Option<u64>,
}

impl Span {
    pub const WHOLE: Self = Self { start: 0, end: None };
    pub const FIRST_BYTE: Self = Self { start: 0, end: Some(1) };
}

/// The answer to a request for a [`Span`].
pub struct Piece {
    /// Where the body starts. A server without ranges starts at 0.
    pub start: u64,
    /// The whole file's size.
    pub total: Option<u64>,
    pub is_ranged: bool,
    pub version: Option<String>,
    /// The version, or else some weaker sign of change.
    pub stamp: Option<String>,
    pub modified: Option<SystemTime>,
    pub body: BoxStream<'static, Attempt<Bytes>>,
}

impl Piece {
    pub fn revision(&self) -> Revision {
        Revision::new(self.total, self.stamp.clone(), self.modified)
    }
}

pub fn start(target: Target, extent: Extent, cancel: &Cancel) -> Result<(Download, Revision)> {
    let size = extent.expected_size();
    let range = size.map(|size| size.div_ceil(CONNECTIONS).clamp(MIN_RANGE, MAX_RANGE));
    let first_end = match extent {
        Extent::Whole(_) => range.filter(|&range| Some(range) < size),
        Extent::Start(bytes) => Some(bytes.max(1)),
    };
    let span = Span { start: 0, end: first_end };
    // The first answer tells whether the server has ranges, and which file all others must be of.
    let (target, first, attempts) = runtime::wait(cancel, async move {
        let mut attempts = Attempts::new(target.retries);
        let first = ask(&target, span, &mut attempts).await?;
        Ok((target, first, attempts))
    })?;
    let total = first.total;
    let span = Span { end: span.end.filter(|_| first.is_ranged).or(total), ..span };
    let span = Span { end: span.end.map(|end| end.min(total.unwrap_or(end))), ..span };
    let is_split = first.is_ranged && span.end != total && matches!(extent, Extent::Whole(_));
    let revision = first.revision();
    let version = first.version.clone();
    let file = Arc::new(RemoteFile { target, total, stamp: first.stamp.clone() });
    let mut body = Body {
        ranges: VecDeque::from([file.fetch(span, Some((first, attempts)))?]),
        file,
        unrequested: span.end.filter(|_| is_split),
        range: range.unwrap_or(MAX_RANGE),
        chunk: Bytes::new(),
        cancel: cancel.clone(),
    };
    body.request_more()?;
    Ok((Download { body: Box::new(body), version }, revision))
}

async fn ask(target: &Target, span: Span, attempts: &mut Attempts) -> Result<Piece> {
    target
        .request_within(
            attempts,
            |connection| async move { connection.get(&target.key, span).await },
        )
        .await
}

/// `None` marks a range's end. The permit gives the chunk's room back to its connection.
type Message = Result<Option<(Bytes, OwnedSemaphorePermit)>>;

struct RemoteFile {
    target: Target,
    total: Option<u64>,
    stamp: Option<String>,
}

impl RemoteFile {
    fn fetch(
        self: &Arc<Self>,
        span: Span,
        begun: Option<(Piece, Attempts)>,
    ) -> Result<(Receiver<Message>, Task)> {
        let ((sender, receiver), file) = (crossbeam_channel::unbounded(), self.clone());
        let task = Task::spawn(async move {
            let _ = sender.send(file.pump(span, begun, &sender).await.map(|()| None));
        })?;
        Ok((receiver, task))
    }

    /// Sends a span's bytes, and goes on from where a connection broke.
    async fn pump(
        &self,
        mut span: Span,
        begun: Option<(Piece, Attempts)>,
        sender: &Sender<Message>,
    ) -> Result<()> {
        let (target, room) = (&self.target, Arc::new(Semaphore::new(MAX_RANGE as usize)));
        let (mut piece, mut attempts) = match begun {
            Some((piece, attempts)) => (Some(piece), attempts),
            None => (None, Attempts::new(target.retries)),
        };
        loop {
            let piece = match piece.take() {
                Some(piece) => piece,
                None => ask(target, span, &mut attempts).await?,
            };
            if (&piece.stamp, piece.total.or(self.total))
                != (&self.stamp, self.total.or(piece.total))
            {
                return Err(target.error(Failure::new(
                    ErrorKind::Other,
                    "it changed while it was being fetched",
                )));
            }
            let from = span.start;
            let Err(failure) = forward(piece, &mut span, &room, sender).await else {
                return Ok(());
            };
            if span.start - from >= PROGRESS {
                attempts = Attempts::new(target.retries);
            }
            target.pause_after(failure, &mut attempts).await?;
        }
    }
}

/// Sends what a piece has of `span`, whose start moves along.
async fn forward(
    mut piece: Piece,
    span: &mut Span,
    room: &Arc<Semaphore>,
    sender: &Sender<Message>,
) -> Attempt<()> {
    let fail = |message: &str| Failure::new(ErrorKind::Other, message);
    let mut unwanted = span
        .start
        .checked_sub(piece.start)
        .ok_or_else(|| fail("the server sent another range than was asked for"))?;
    while let Some(chunk) = piece.body.next().await {
        let mut chunk = match chunk {
            Err(_) if Some(span.start) == span.end => break,
            chunk => chunk?,
        };
        let skipped = unwanted.min(chunk.len() as u64);
        chunk.advance(skipped as usize);
        unwanted -= skipped;
        let wanted = span.end.map_or(u64::MAX, |end| end - span.start);
        let is_beyond = chunk.len() as u64 > wanted;
        chunk.truncate(wanted.try_into().unwrap_or(usize::MAX));
        span.start += chunk.len() as u64;
        if let Ok(permit) =
            room.clone().acquire_many_owned((chunk.len() as u64).min(MAX_RANGE) as u32).await
        {
            let _ = sender.send(Ok(Some((chunk, permit))));
        }
        // Otherwise the body is read to its end, so that its connection can be used again.
        if is_beyond {
            break;
        }
    }
    match unwanted > 0 || span.end.is_some_and(|end| span.start < end) {
        true => Err(fail("the body was cut short")),
        false => Ok(()),
    }
}

struct Body {
    file: Arc<RemoteFile>,
    ranges: VecDeque<(Receiver<Message>, Task)>,
    /// Where the next range starts, if there is one.
    unrequested: Option<u64>,
    range: u64,
    chunk: Bytes,
    cancel: Cancel,
}

impl Body {
    fn request_more(&mut self) -> Result<()> {
        while self.ranges.len() < CONNECTIONS as usize
            && let Some(start) = self.unrequested
        {
            let end = self.file.total.map(|total| total.min(start + self.range));
            self.ranges.push_back(self.file.fetch(Span { start, end }, None)?);
            self.unrequested = end.filter(|_| end != self.file.total);
        }
        Ok(())
    }
}

impl BufRead for Body {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.chunk.is_empty()
            && let Some((messages, _)) = self.ranges.front()
        {
            // A range that failed stays in front, so reading on fails too, and leaves no gap.
            match runtime::receive(messages, &self.cancel)?? {
                Some((chunk, _room)) => self.chunk = chunk,
                None => {
                    self.ranges.pop_front();
                    self.request_more()?;
                }
            }
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, count: usize) {
        self.chunk.advance(count);
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
