//! Encoding chunks on all cores, and handing the results on in input order.

use std::sync::{Mutex, PoisonError};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use mds_store::Cancel;

use super::reading::{Chunk, Position, Reading, guarded};
use super::record::{Encoded, RecordEncoder};
use super::rejects;
use crate::{Error, Result};

/// What has become of one chunk.
#[derive(Default)]
pub struct Done {
    pub position: Position,
    pub bytes_read: u64,
    pub encoded: Encoded,
    pub rejected: u64,
    /// The lines for the file of rejects.
    pub rejects: Vec<u8>,
}

pub struct Pipeline<'a> {
    pub encoder: &'a RecordEncoder,
    pub threads: usize,
    pub skips_bad_records: bool,
    /// Called at the end, and must make `reading` stop.
    pub stop: &'a dyn Fn(),
}

impl Pipeline<'_> {
    /// Calls `take` with each result in turn, and with `None` while it waits for one.
    pub fn run(
        &self,
        reading: Reading,
        mut take: impl FnMut(Option<&Done>) -> Result<()>,
    ) -> Result<()> {
        let (reading, skips) = (Mutex::new(reading), self.skips_bad_records);
        std::thread::scope(|scope| {
            // Each chunk's place in the queue is taken when it is read, and filled when it is encoded.
            let (queue, in_order) = bounded(2 * self.threads);
            let (recycle, spares) = bounded(4 * self.threads);
            for queue in std::iter::repeat_n(queue, self.threads) {
                let (reading, encoder, spares) = (&reading, self.encoder.clone(), spares.clone());
                scope.spawn(move || encode_chunks(reading, encoder, skips, &queue, &spares));
            }
            let mut take_all = move || loop {
                match in_order.recv_timeout(Cancel::PATIENCE) {
                    Ok(place) => {
                        let done = place
                            .recv()
                            .map_err(|_| Error::Closed("a parsing thread panicked".into()))??;
                        take(Some(&done))?;
                        let _ = recycle.try_send(done);
                    }
                    Err(RecvTimeoutError::Timeout) => take(None)?,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            };
            let taken = take_all();
            drop(take_all);
            (self.stop)();
            taken
        })
    }
}

fn encode_chunks(
    reading: &Mutex<Reading>,
    mut encoder: RecordEncoder,
    skips_bad_records: bool,
    queue: &Sender<Receiver<Result<Done>>>,
    spares: &Receiver<Done>,
) {
    loop {
        let (finished, place) = bounded(1);
        let chunk = {
            let mut reading = reading.lock().unwrap_or_else(PoisonError::into_inner);
            match reading.next() {
                Some(chunk) if queue.send(place).is_ok() => chunk,
                _ => return,
            }
        };
        let _ = finished.send(chunk.and_then(|chunk| {
            let spare = spares.try_recv().unwrap_or_default();
            guarded(
                || chunk.records.place(0).to_string(),
                || encode(&mut encoder, &chunk, skips_bad_records, spare),
            )
        }));
    }
}

fn encode(
    encoder: &mut RecordEncoder,
    chunk: &Chunk,
    skips_bad_records: bool,
    mut done: Done,
) -> Result<Done> {
    (done.position, done.bytes_read, done.rejected) = (chunk.position, chunk.bytes_read, 0);
    done.encoded.clear();
    done.rejects.clear();
    let records = &*chunk.records;
    for at in 0..records.len() {
        match encoder.encode(records, at, &mut done.encoded) {
            Ok(()) => {}
            Err(bad) if skips_bad_records => {
                rejects::describe(records, at, &bad, &mut done.rejects);
                done.rejected += 1;
            }
            Err(bad) => return Err(Error::Input(format!("{}: {bad}", records.place(at)))),
        }
    }
    Ok(done)
}
