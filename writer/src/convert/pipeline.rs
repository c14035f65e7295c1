//! Encoding chunks on all cores, and handing the results on in input order.

use mds_sources::{Chunk, Position, Reading, describe_reject, guarded};
use mds_store::Cancel;
use mds_transform::{OrderedQueue, ordered_map};

use super::encoder::{Encoded, SampleEncoder};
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
    pub encoder: &'a SampleEncoder,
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
        take: impl FnMut(Option<&Done>) -> Result<()>,
    ) -> Result<()> {
        let skips = self.skips_bad_records;
        // A result's buffers are used again, which spares the page faults of fresh ones.
        let (recycle, spares) = crossbeam_channel::bounded(4 * self.threads);
        std::thread::scope(|scope| {
            let (workers, results) = ordered_map(reading, 2 * self.threads);
            for workers in std::iter::repeat_n(workers, self.threads) {
                let mut encoder = self.encoder.clone();
                let spares = &spares;
                let work = move |chunk: Result<Chunk>| {
                    let chunk = chunk?;
                    let spare = spares.try_recv().unwrap_or_default();
                    let place = || chunk.records.place(0).to_string();
                    guarded(place, || encode(&mut encoder, &chunk, skips, spare))
                };
                scope.spawn(|| workers.run(work));
            }
            let taken = take_all(results, take, |done| drop(recycle.try_send(done)));
            (self.stop)();
            taken
        })
    }
}

fn take_all(
    mut results: OrderedQueue<Result<Done>>,
    mut take: impl FnMut(Option<&Done>) -> Result<()>,
    recycle: impl Fn(Done),
) -> Result<()> {
    loop {
        while !results.is_ready_within(Cancel::PATIENCE) {
            take(None)?;
        }
        let next = results.next(&Cancel::never());
        let Some(done) = next.map_err(|panic| Error::Closed(panic.to_string()))?.transpose()?
        else {
            return Ok(());
        };
        take(Some(&done))?;
        recycle(done);
    }
}

fn encode(
    encoder: &mut SampleEncoder,
    chunk: &Chunk,
    skips_bad_records: bool,
    mut done: Done,
) -> Result<Done> {
    done.position = chunk.position;
    done.bytes_read = chunk.bytes_read;
    done.rejected = 0;
    done.encoded.clear();
    done.rejects.clear();
    let records = &*chunk.records;
    for at in 0..records.len() {
        match encoder.encode(records, at, &mut done.encoded) {
            Ok(()) => {}
            Err(bad) if skips_bad_records => {
                describe_reject(records, at, &bad, &mut done.rejects);
                done.rejected += 1;
            }
            Err(bad) => return Err(Error::Input(format!("{}: {bad}", records.place(at)))),
        }
    }
    Ok(done)
}
