//! Fetching a file over several connections, and handing it on in order as it arrives.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use crossbeam_channel::{Receiver, Sender};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::failure::{Attempt, Failure};
use super::piece::{Piece, Span};
use super::runtime::{self, Task};
use super::session::Target;
use crate::{Attempts, Cancel, Download, ErrorKind, Extent, Result};

/// The ranges of one file that are under way at once.
const CONNECTIONS: u64 = 4;

/// Below this, a range takes less time than asking for it.
const MIN_RANGE: u64 = 2 << 20;

/// Also the most that a connection runs ahead of the reader.
const MAX_RANGE: u64 = 8 << 20;

/// A connection that broke after this much earns a fresh budget. A trickle earns none.
const PROGRESS: u64 = 1 << 18;

pub fn start(target: Target, extent: Extent, cancel: &Cancel) -> Result<Download> {
    match extent {
        Extent::Whole(size) => start_span(target, Span::WHOLE, size, cancel),
        Extent::Start(bytes) => {
            start_span(target, Span { start: 0, end: Some(bytes.max(1)) }, None, cancel)
        }
    }
}

/// With the `len` that it is expected to have, a large span comes over several connections.
pub fn start_span(
    target: Target,
    wanted: Span,
    len: Option<u64>,
    cancel: &Cancel,
) -> Result<Download> {
    let range = len.map(|len| len.div_ceil(CONNECTIONS).clamp(MIN_RANGE, MAX_RANGE));
    let first_end = range.filter(|&range| Some(range) < len).map(|range| wanted.start + range);
    let asked = Span { end: first_end.or(wanted.end), ..wanted };
    // The first answer tells whether the server has ranges, and which file all others must be of.
    let (target, first, attempts) = runtime::wait(cancel, async move {
        let mut attempts = Attempts::new(target.retries);
        let first = ask(&target, asked, &mut attempts).await?;
        Ok((target, first, attempts))
    })?;
    let total = first.total;
    let earlier = |one: Option<u64>, other: Option<u64>| one.into_iter().chain(other).min();
    let end = earlier(wanted.end, total).map(|end| end.max(wanted.start));
    let span = Span { end: earlier(asked.end.filter(|_| first.is_ranged), end), ..asked };
    let mut revision = first.revision();
    revision.has_ignored_range = wanted != Span::WHOLE && !first.is_ranged;
    let file = Arc::new(RemoteFile { target, total, stamp: first.stamp.clone() });
    let mut body = Body {
        ranges: VecDeque::from([file.fetch(span, Some((first, attempts)))?]),
        file,
        unrequested: span.end.filter(|_| span.end != end),
        end,
        range: range.unwrap_or(MAX_RANGE),
        chunk: Bytes::new(),
        cancel: cancel.clone(),
    };
    body.request_more()?;
    Ok(Download { body: Box::new(body), revision })
}

async fn ask(target: &Target, span: Span, attempts: &mut Attempts) -> Result<Piece> {
    target
        .request_within(attempts, |connection| async move {
            connection.get_again(&target.key, span, &target.redirects).await
        })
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
        let (sender, receiver) = crossbeam_channel::unbounded();
        let file = self.clone();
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
        let target = &self.target;
        let room = Arc::new(Semaphore::new(MAX_RANGE as usize));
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
    if unwanted > 0 || span.end.is_some_and(|end| span.start < end) {
        Err(fail("the body was cut short"))
    } else {
        Ok(())
    }
}

struct Body {
    file: Arc<RemoteFile>,
    ranges: VecDeque<(Receiver<Message>, Task)>,
    /// Where the next range starts, if there is one.
    unrequested: Option<u64>,
    /// Where the last range ends, if that is known.
    end: Option<u64>,
    range: u64,
    chunk: Bytes,
    cancel: Cancel,
}

impl Body {
    fn request_more(&mut self) -> Result<()> {
        while self.ranges.len() < CONNECTIONS as usize
            && let Some(start) = self.unrequested
        {
            let end = self.end.map(|end| end.min(start + self.range));
            self.ranges.push_back(self.file.fetch(Span { start, end }, None)?);
            self.unrequested = end.filter(|_| end != self.end);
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Forwards an answer that has `file[answered]` in chunks of 3, and then ends or breaks.
    fn forward_answer(
        file: &[u8],
        answered: std::ops::Range<usize>,
        breaks: bool,
        span: &mut Span,
    ) -> (Vec<u8>, bool) {
        let chunks = file[answered.clone()].chunks(3).map(|chunk| Ok(Bytes::from(chunk.to_vec())));
        let reset = breaks.then(|| Err(Failure::new(ErrorKind::Other, "reset")));
        let piece = Piece {
            start: answered.start as u64,
            total: Some(file.len() as u64),
            is_ranged: true,
            stamp: None,
            modified: None,
            body: futures_util::stream::iter(Vec::from_iter(chunks.chain(reset))).boxed(),
        };
        let (sender, messages) = crossbeam_channel::unbounded();
        let room = Arc::new(Semaphore::new(MAX_RANGE as usize));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let is_whole = runtime.block_on(forward(piece, span, &room, &sender)).is_ok();
        let chunks = messages.try_iter().map(|message| message.unwrap().unwrap().0);
        (chunks.flatten().collect(), is_whole)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_resumed_download_has_each_byte_once(
            wanted in (0usize..40, 41usize..=60),
            cuts in prop::collection::vec((0usize..60, any::<bool>()), 0..4),
            has_ranges in any::<bool>(),
        ) {
            let file = Vec::from_iter(0..60);
            let (start, end) = wanted;
            let mut span = Span { start: start as u64, end: Some(end as u64) };
            let mut received = Vec::new();
            for (cut, breaks) in cuts.into_iter().chain([(file.len(), false)]) {
                let from = if has_ranges { span.start as usize } else { 0 };
                let (bytes, is_whole) = forward_answer(&file, from..cut.max(from), breaks, &mut span);
                received.extend(bytes);
                prop_assert!(!is_whole || received.len() == end - start);
                if is_whole {
                    break;
                }
            }
            prop_assert_eq!(received, &file[start..end]);
        }
    }

    #[test]
    fn an_answer_that_starts_too_late_gives_nothing() {
        let mut span = Span { start: 2, end: Some(8) };
        assert_eq!(forward_answer(&[0; 10], 3..10, false, &mut span), (Vec::new(), false));
    }
}
