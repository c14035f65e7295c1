//! The samples of a list, transformed ahead of time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::RecvTimeoutError;
use mds_store::Cancel;

use crate::error::invalid;
use crate::pipeline::fetch::{Fetched, ListSamples, SampleNumber};
use crate::pipeline::pool::{Pending, Pool, Transformed, transform};
use crate::pipeline::source::Source;
use crate::{Error, Result};

pub(crate) struct Feed {
    source: Source,
    samples: ListSamples,
    /// Without it, a sample is transformed when it is taken.
    pool: Option<Arc<Pool>>,
    pending: VecDeque<Pending>,
    ready: std::vec::IntoIter<Result<Transformed>>,
    /// After the list's end, or a failure to fetch.
    has_ended: bool,
}

impl Feed {
    pub fn new(source: &Source, samples: ListSamples, pool: Option<Arc<Pool>>) -> Self {
        let (pending, ready) = Default::default();
        Self { source: source.clone(), samples, pool, pending, ready, has_ended: false }
    }

    fn fetch(&mut self) -> Option<Result<Fetched>> {
        let seeded = if self.has_ended { None } else { self.samples.next().transpose() };
        self.has_ended = !matches!(seeded, Some(Ok(_)));
        Some(seeded?.map(|seeded| Fetched { seeded, next: SampleNumber::default(), reach: 0 }))
    }

    /// `None` at the list's end.
    pub fn next(&mut self) -> Result<Option<Transformed>> {
        let Some(pool) = self.pool.clone() else {
            return self.fetch().map(|own| transform(&self.source.transformer, own?)).transpose();
        };
        if self.ready.len() == 0 {
            while self.pending.len() < 4 * pool.threads && !self.has_ended {
                let job = Vec::from_iter(std::iter::from_fn(|| self.fetch()).take(pool.job_size()));
                self.pending.extend((!job.is_empty()).then(|| pool.submit(job)));
            }
            let Some(pending) = self.pending.pop_front() else { return Ok(None) };
            self.ready = self.wait_for(&pending)?.into_iter();
        }
        self.ready.next().transpose()
    }

    /// A count comes before any batch is waited for, so `timeout` must act here too.
    fn wait_for(&self, pending: &Pending) -> Result<Vec<Result<Transformed>>> {
        let began = Instant::now();
        loop {
            match pending.recv_timeout(Cancel::PATIENCE) {
                Ok(results) => return Ok(results),
                Err(RecvTimeoutError::Timeout) => self.source.cancel.check()?,
                Err(_) => return Err(invalid!("a transforming thread panicked")),
            }
            if let Some(timeout) = self.source.options.timeout.filter(|&it| began.elapsed() >= it) {
                return Err(Error::Timeout(timeout));
            }
        }
    }
}
