use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::prelude::*;

use crate::blocking;
use crate::dataset::Dataset;
use crate::decode::Decoder;
use crate::error::Result;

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

impl Samples {
    pub fn new(dataset: Py<Dataset>, samples: mds_reader::Samples, ids_only: bool) -> Self {
        let delivered = Count(Arc::new(samples.taken().into()));
        Self { dataset, samples, ids_only, decoder: None, delivered }
    }
}

#[pymethods]
impl Samples {
    fn notices(&self) -> Vec<String> {
        self.samples.notices().into()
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
        let decoded = decoder.decode(py, &sample)?;
        self.delivered.0.store(self.samples.taken(), Relaxed);
        Ok(Some(decoded))
    }
}
