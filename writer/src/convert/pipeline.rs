//! Encoding chunks on all cores, and handing the results on in input order.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use mds_format::About;
use mds_sources::{
    BadRecord, Choosing, Chosen, Chunk, Position, Reading, Records, Survey, Unread,
    describe_reject, guarded,
};
use mds_store::Cancel;
use mds_transform::{OrderedQueue, ordered_map};

use super::encoder::{Encoded, SampleEncoder};
use super::options::Dropped;
use crate::slabs::Slabs;
use crate::{Error, Result};

/// What has become of one chunk.
#[derive(Default)]
pub struct Done {
    pub position: Position,
    pub bytes_read: u64,
    pub encoded: Encoded<Bytes>,
    /// One for each sample.
    pub chosen: Vec<Chosen>,
    pub dropped: Dropped,
    pub rejected: u64,
    /// The lines for the file of rejects.
    pub rejects: Vec<u8>,
    /// What its file records, and where that is.
    pub about: Option<(Arc<About>, String)>,
    /// If a record needs wider columns, the first such one's fault, and what all need. The samples
    /// are then of no use.
    pub misfit: Option<(String, Survey)>,
}

/// Each thread has a clone of its own.
#[derive(Clone)]
pub struct Worker {
    pub encoder: SampleEncoder,
    pub choosing: Choosing,
    /// `None` if no column may be widened.
    pub survey: Option<Survey>,
    pub skips_bad_records: bool,
    /// The chunk that is being encoded. This memory stays in the processor's cache.
    pub encoded: Encoded,
    /// Shared by all threads.
    pub slabs: Arc<Mutex<Slabs>>,
}

pub struct Pipeline<'a> {
    pub worker: &'a Worker,
    pub threads: usize,
    /// Called at the end, and must make `reading` stop.
    pub stop: &'a dyn Fn(),
}

impl Pipeline<'_> {
    /// Calls `take` with each result in turn, and with `None` while it waits for one. After a result
    /// with a misfit, records are only surveyed.
    pub fn run(
        &self,
        reading: Reading,
        mut take: impl FnMut(Option<&Done>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let only_surveys = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let (workers, results) = ordered_map(reading.unread(), 2 * self.threads);
            let started = std::iter::repeat_n(workers, self.threads).try_for_each(|workers| {
                let mut worker = self.worker.clone();
                let only_surveys = &only_surveys;
                let work = move |chunk: Result<Unread>| {
                    let chunk = chunk?.read()?;
                    let place = || chunk.records.place(0).to_string();
                    guarded(place, || worker.work_on(&chunk, only_surveys.load(Relaxed)))
                };
                let thread = std::thread::Builder::new().name("mds-encode".into());
                thread.spawn_scoped(scope, || workers.run(work)).map(drop)
            });
            let take = |done: Option<&Done>| {
                only_surveys.fetch_or(done.is_some_and(|done| done.misfit.is_some()), Relaxed);
                take(done)
            };
            let taken = started
                .map_err(|cause| mds_store::Error::from_io("starting a thread", cause).into())
                .and_then(|()| take_all(results, take));
            (self.stop)();
            taken
        })
    }
}

fn take_all(
    mut results: OrderedQueue<Result<Done>>,
    mut take: impl FnMut(Option<&Done>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    loop {
        while !results.is_ready_within(Cancel::PATIENCE) {
            if take(None)?.is_break() {
                return Ok(());
            }
        }
        let next = results.next(&Cancel::never());
        let Some(done) = next.map_err(|panic| Error::Closed(panic.to_string()))?.transpose()?
        else {
            return Ok(());
        };
        if take(Some(&done))?.is_break() {
            return Ok(());
        }
    }
}

impl Worker {
    pub fn work_on(&mut self, chunk: &Chunk, only_surveys: bool) -> Result<Done> {
        self.encoded.clear();
        let records = &*chunk.records;
        let about =
            records.hints().and_then(|hints| hints.about.clone()).filter(|_| !records.is_empty());
        let about = about.map(|about| (about, records.place(0).to_string()));
        let mut done = Done {
            position: chunk.position,
            bytes_read: chunk.bytes_read,
            chosen: Vec::with_capacity(records.len()),
            about,
            ..Done::default()
        };
        for at in 0..records.len() {
            let only_surveys = only_surveys || done.misfit.is_some();
            match self
                .add(records, at, only_surveys, &mut done)
                .map_err(|bad| self.encoder.without_cure_for_documents(bad))
            {
                Ok(()) => {}
                Err(bad) if self.skips_bad_records => {
                    describe_reject(records, at, &bad, &mut done.rejects);
                    done.rejected += 1;
                }
                Err(bad) => return Err(Error::Input(format!("{}: {bad}", records.place(at)))),
            }
        }
        done.encoded = self.encoded.share(&self.slabs);
        Ok(done)
    }

    #[inline]
    fn add(
        &mut self,
        records: &dyn Records,
        at: usize,
        only_surveys: bool,
        done: &mut Done,
    ) -> Result<(), BadRecord> {
        let Some(chosen) = self.choosing.judge(records, at)? else {
            done.dropped.filtered += 1;
            return Ok(());
        };
        let mut fault = None;
        if !only_surveys {
            match self.encoder.encode(records, at, &mut self.encoded) {
                Ok(true) => done.chosen.push(chosen),
                Ok(false) => done.dropped.empty += 1,
                Err(bad) if bad.cure.is_some() && self.survey.is_some() => fault = Some(bad),
                Err(bad) => return Err(bad),
            }
        }
        let Some(survey) = self.survey.as_mut().filter(|_| only_surveys || fault.is_some()) else {
            return Ok(());
        };
        match survey.look_at(records, at) {
            Ok(true) => {
                let (_, found) = done.misfit.get_or_insert_with(|| {
                    let cause = fault.map(|bad| format!(": {bad}")).unwrap_or_default();
                    (format!("{}{cause}", records.place(at)), survey.clone())
                });
                found.take_from(survey);
                Ok(())
            }
            Ok(false) => fault.map_or(Ok(()), Err),
            Err(bad) if self.encoder.lacks_document(&bad) => {
                done.dropped.empty += 1;
                Ok(())
            }
            Err(bad) => Err(bad),
        }
    }
}
