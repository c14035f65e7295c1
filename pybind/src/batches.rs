//! Batches become dictionaries of arrays and lists.

use std::collections::BTreeMap;

use mds_format::Scalar;
use mds_reader::gpu::DeviceArray;
use mds_reader::{Batch, BatchOptions, HostArray, Padding, Ragged};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::arguments::Arguments;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::job::{Job, Start};
use crate::{arrays, blocking, dlpack};

/// The rest of an epoch. Each item is the number of samples, and their batch.
#[pyclass(module = "mds_streaming._native")]
pub struct Batches {
    dataset: Py<Dataset>,
    placed: Placed,
    /// What the user should be told about this pass.
    #[pyo3(get)]
    notices: Vec<String>,
}

/// Stops the gathering, even while another thread waits for a batch.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Stopper(mds_reader::Stopper);

#[pymethods]
impl Stopper {
    fn stop(&self) {
        self.0.stop();
    }
}

enum Placed {
    Host(mds_reader::Batches),
    Device(mds_reader::Batches<DeviceArray>, dlpack::Gpu, dlpack::Readers),
}

#[pymethods]
impl Batches {
    #[new]
    fn new(
        dataset: Bound<'_, Dataset>,
        job: &Job,
        start: &Start,
        worker: (u64, u64),
        options: &Bound<'_, PyAny>,
    ) -> Result<Self> {
        let samples = crate::samples::begin(&dataset, job, start, worker, 0)?;
        let notices = samples.notices().into();
        let given = Arguments(options);
        let gpu = given.get::<Option<usize>>("gpu")?;
        let wanted = read_options(&given)?;
        let readers = match given.flag("is_copied_at_once")? {
            true => dlpack::Readers::NamedStream,
            false => dlpack::Readers::AnyStream,
        };
        let placed =
            blocking::call(options.py(), || match gpu.map(mds_reader::gpu::open).transpose()? {
                None => samples.batches(&wanted).map(Placed::Host),
                Some(gpu) => samples
                    .device_batches(&wanted, &gpu)
                    .map(|batches| Placed::Device(batches, gpu, readers)),
            })?;
        Ok(Self { dataset: dataset.unbind(), placed, notices })
    }

    fn stopper(&self) -> Stopper {
        Stopper(match &self.placed {
            Placed::Host(batches) => batches.stopper(),
            Placed::Device(batches, ..) => batches.stopper(),
        })
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> Result<Option<(usize, Bound<'py, PyDict>)>> {
        let dataset = self.dataset.get();
        match &mut self.placed {
            Placed::Host(batches) => next(py, dataset, batches, |array| to_numpy(py, array)),
            Placed::Device(batches, gpu, readers) => next(py, dataset, batches, |array| {
                let array = dlpack::DeviceArray::new(array, gpu.clone(), *readers);
                Bound::new(py, array).map(Bound::into_any)
            }),
        }
    }
}

fn next<'py, A: Send>(
    py: Python<'py>,
    dataset: &Dataset,
    batches: &mut mds_reader::Batches<A>,
    to_python: impl Fn(A) -> PyResult<Bound<'py, PyAny>>,
) -> Result<Option<(usize, Bound<'py, PyDict>)>> {
    let batch: Option<Batch<A>> = match batches.is_ready() && !crate::logs::are_waiting() {
        true => batches.next().transpose()?,
        false => blocking::call(py, || batches.next().transpose())?,
    };
    let Some(mut batch) = batch else { return Ok(None) };
    let mut values = Vec::new();
    for (name, array) in batch.take_arrays() {
        values.push((name, to_python(array)?));
    }
    for name in batch.list_names() {
        let list = PyList::empty(py);
        for sample in batch.listed_samples() {
            list.append(dataset.decoder(py, sample)?.decode_column(py, sample, name)?)?;
        }
        values.push((name.clone(), list.into_any()));
    }
    // As the columns are in a sample.
    values.sort_by(|a, b| a.0.cmp(&b.0));
    let dictionary = PyDict::new(py);
    values.into_iter().try_for_each(|(name, value)| dictionary.set_item(name, value))?;
    Ok(Some((batch.ids().len(), dictionary)))
}

/// Keeps an array's memory for as long as numpy uses it.
#[pyclass(frozen, module = "mds_streaming._native")]
struct Memory(#[allow(dead_code)] HostArray);

fn to_numpy(py: Python<'_>, mut array: HostArray) -> PyResult<Bound<'_, PyAny>> {
    let dtype = array.dtype();
    let shape = array.shape().to_vec();
    let data = array.as_bytes_mut().as_mut_ptr();
    // SAFETY: the memory is aligned, as long as the type and shape need, and stays where it is for
    // as long as its owner lives, which never touches it.
    #[allow(unsafe_code)]
    unsafe {
        arrays::over_memory(dtype, &shape, data, Bound::new(py, Memory(array))?.into_any())
    }
}

fn read_options(given: &Arguments<'_, '_>) -> Result<BatchOptions> {
    let mut options = BatchOptions::default();
    options.columns = given.get("columns")?;
    options.listed_encodings = given.get("listed_encodings")?;
    options.drop_last = given.flag("drop_last")?;
    options.prefetch = given.get("prefetch")?;
    options.threads = given.get("threads")?;
    options.pinned_buffers = given.get("pinned_buffers")?;
    for (name, dtype) in given.get::<BTreeMap<String, String>>("dtypes")? {
        options.casts.insert(name, dtype.parse()?);
    }
    for name in given.get::<Vec<String>>("flat")? {
        options.ragged.insert(name.clone(), Ragged::Flat { offsets: format!("{name}_offsets") });
    }
    for (name, fields) in given.get::<BTreeMap<String, Bound<'_, PyAny>>>("pad")? {
        let given = Arguments(&fields);
        let mut padding = Padding::default();
        padding.value =
            given.get("value").map(Scalar::I64).or_else(|_| given.get("value").map(Scalar::F64))?;
        padding.max_length = given.get("max_length")?;
        padding.multiple_of = given.get("multiple_of")?;
        padding.mask = given.get("mask")?;
        options.ragged.insert(name, Ragged::Pad(padding));
    }
    Ok(options)
}
