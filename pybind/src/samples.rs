use std::sync::Arc;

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
}

impl Samples {
    pub fn new(dataset: Py<Dataset>, samples: mds_reader::Samples, ids_only: bool) -> Self {
        Self { dataset, samples, ids_only, decoder: None }
    }
}

#[pymethods]
impl Samples {
    fn notices(&self) -> Vec<String> {
        self.samples.notices().into()
    }

    fn taken(&self) -> u64 {
        self.samples.taken()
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
        Ok(Some(decoder.decode(py, &sample)?))
    }
}
