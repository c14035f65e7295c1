use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use mds_reader::internal::Worker;
use pyo3::prelude::*;

use crate::blocking;
use crate::dataset::Dataset;
use crate::decode::Decoder;
use crate::error::Result;
use crate::job::{Job, Start};

/// One worker's pass over the data.
#[pyclass(module = "mds_streaming._native")]
pub struct Samples {
    dataset: Py<Dataset>,
    samples: mds_reader::Samples,
    ids_only: bool,
    decoder: Option<Arc<Decoder>>,
    delivered: Count,
}

/// The samples that an iterator has handed out. Unlike that, it can be asked in the middle of a
/// fetch, by another thread or a signal's handler.
#[pyclass(frozen, module = "mds_streaming._native")]
#[derive(Clone)]
pub struct Count(Arc<AtomicU64>);

#[pymethods]
impl Count {
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Begins a worker's pass, after `skipped` of its samples.
pub fn begin(
    dataset: &Bound<'_, Dataset>,
    job: &Job,
    start: &Start,
    (worker, workers): (u64, u64),
    skipped: u64,
) -> Result<mds_reader::Samples> {
    let worker = Worker::new(worker, workers)?;
    let opened = &dataset.get().dataset;
    blocking::call(dataset.py(), || opened.samples_after(&job.0, &start.0, worker, skipped))
}

#[pymethods]
impl Samples {
    /// A worker's samples, or with `ids_only` their ids, each ready for the data set's `get`.
    #[new]
    fn new(
        dataset: Bound<'_, Dataset>,
        job: &Job,
        start: &Start,
        worker: (u64, u64),
        skipped: u64,
        ids_only: bool,
    ) -> Result<Self> {
        let samples = begin(&dataset, job, start, worker, skipped)?;
        let delivered = Count(Arc::new(samples.taken().into()));
        Ok(Self { dataset: dataset.unbind(), samples, ids_only, decoder: None, delivered })
    }

    fn notices(&self) -> Vec<String> {
        self.samples.notices().into()
    }

    fn is_latest_padding(&self) -> bool {
        self.samples.is_latest_padding()
    }

    /// It stands still where only ids are handed out.
    fn delivered(&self) -> Count {
        self.delivered.clone()
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> Result<Option<Bound<'py, PyAny>>> {
        let dataset = self.dataset.get();
        let sample = match self.samples.next_if_ready() {
            Some(sample) => sample,
            None => {
                // A sample that nobody asked for would keep its shard from eviction.
                dataset.recent().offered = None;
                let Some(sample) = blocking::call(py, || self.samples.next().transpose())? else {
                    return Ok(None);
                };
                sample
            }
        };
        if self.ids_only {
            let id = sample.id();
            dataset.recent().offered = Some(sample);
            return Ok(Some(pyo3::types::PyInt::new(py, id).into_any()));
        }
        let decoder = match &self.decoder {
            Some(decoder) if decoder.suits(&sample) => decoder,
            _ => self.decoder.insert(dataset.decoder(py, &sample)?),
        };
        let decoded = dataset.with_ids(decoder.decode(py, &sample)?, &sample)?;
        self.delivered.0.store(self.samples.taken(), Relaxed);
        Ok(Some(decoded))
    }
}
