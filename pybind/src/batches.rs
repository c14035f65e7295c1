//! Batches become dictionaries of arrays and lists.

use mds_reader::gpu::{DeviceArray, Upload};
use mds_reader::transform::ArrayType;
use mds_reader::{Batch, Constant, HostArray};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::arguments::Arguments;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::job::{Job, Start};
use crate::position::{HandedOut, Position};
use crate::record::RankRecord;
use crate::torch_memory::{self, Tensor, TorchAllocator};
use crate::{arrays, batch_options, blocking, cells, dlpack};

/// The rest of an epoch or a run. Each item is the number of samples, their batch, and any position.
#[pyclass(module = "mds_streaming._native")]
pub struct Batches {
    dataset: Py<Dataset>,
    placed: Placed,
    #[pyo3(get)]
    job: Py<Job>,
    #[pyo3(get)]
    start: Py<Start>,
    /// Before the first batch.
    #[pyo3(get)]
    beginning: Py<Position>,
    /// Only where a count of samples doesn't tell the position.
    #[pyo3(get)]
    handed_out: Option<Py<HandedOut>>,
    /// What the user should be told about this pass.
    #[pyo3(get)]
    notices: Vec<String>,
    /// Takes the arrays of ids and marks, and the rows, if a user's function collates.
    collate: Option<Py<PyAny>>,
    /// The workers of the transforms, which end when nothing refers to them.
    _workers: Py<PyAny>,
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
    Device(mds_reader::Batches<DeviceArray>, dlpack::Gpu),
    Torch(mds_reader::Batches<Upload<Tensor>>),
}

#[pymethods]
impl Batches {
    #[new]
    fn new(
        dataset: Bound<'_, Dataset>,
        job: Bound<'_, Job>,
        record: &RankRecord,
        joined: Option<&Start>,
        worker: (u64, u64),
        options: &Bound<'_, PyAny>,
    ) -> Result<Self> {
        let py = options.py();
        let given = Arguments(options);
        let wanted = batch_options::read(&given)?;
        let gpu = given.get::<Option<usize>>("gpu")?;
        let memory = given.get::<Option<Bound<'_, PyAny>>>("gpu_memory")?;
        let torch = memory.zip(gpu).map(|(class, gpu)| TorchAllocator::new(&class, gpu));
        let torch = torch.transpose()?;
        let gpu = blocking::call(py, || gpu.map(mds_reader::gpu::open).transpose())?;
        let joined = joined.map(|start| start.0.clone());
        let of_worker = joined.clone().filter(|_| worker != (0, 1));
        let begin = |start| crate::samples::begin(&dataset, job.get(), &Start(start), worker, 0);
        let of_worker = of_worker.map(begin).transpose()?;
        let (opened, Job(order), driver) = (&dataset.get().dataset, job.get(), &record.0);
        let placed = blocking::call(py, || match (of_worker, torch, gpu) {
            (Some(samples), Some(torch), _) => {
                samples.device_batches_in(&wanted, torch).map(Placed::Torch)
            }
            (Some(samples), None, Some(gpu)) => {
                Ok(Placed::Device(samples.device_batches(&wanted, &gpu)?, gpu))
            }
            (Some(samples), None, None) => samples.batches(&wanted).map(Placed::Host),
            (None, Some(torch), _) => {
                let open = |next: &_| opened.device_batches_in(order, next, &wanted, torch);
                driver.batches(order, &wanted, joined, open).map(Placed::Torch)
            }
            (None, None, Some(gpu)) => {
                let open = |next: &_| opened.device_batches(order, next, &wanted, &gpu);
                Ok(Placed::Device(driver.batches(order, &wanted, joined, open)?, gpu))
            }
            (None, None, None) => {
                let open = |next: &_| opened.batches(order, next, &wanted);
                driver.batches(order, &wanted, joined, open).map(Placed::Host)
            }
        })?;
        let (handed_out, notices, needs_positions) = match &placed {
            Placed::Host(batches) => {
                (batches.handed_out(), batches.notices(), batches.needs_positions())
            }
            Placed::Device(batches, _) => {
                (batches.handed_out(), batches.notices(), batches.needs_positions())
            }
            Placed::Torch(batches) => {
                (batches.handed_out(), batches.notices(), batches.needs_positions())
            }
        };
        let start = Py::new(py, Start(handed_out.position().start().clone()))?;
        let beginning = Py::new(py, Position(handed_out.position()))?;
        let handed_out = needs_positions.then(|| Py::new(py, HandedOut(handed_out)));
        Ok(Self {
            handed_out: handed_out.transpose()?,
            notices: notices.into(),
            collate: given.get("collate_fn")?,
            _workers: given.get("running_workers")?,
            dataset: dataset.unbind(),
            job: job.unbind(),
            start,
            beginning,
            placed,
        })
    }

    fn stopper(&self) -> Stopper {
        Stopper(match &self.placed {
            Placed::Host(batches) => batches.stopper(),
            Placed::Device(batches, _) => batches.stopper(),
            Placed::Torch(batches) => batches.stopper(),
        })
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> Result<Option<Item<'py>>> {
        let dataset = self.dataset.get();
        let has_positions = self.handed_out.is_some();
        let collate = self.collate.as_ref();
        match &mut self.placed {
            Placed::Host(batches) => {
                next(py, dataset, batches, has_positions, collate, |array| to_numpy(py, array))
            }
            Placed::Torch(batches) => {
                next(py, dataset, batches, has_positions, collate, |upload| {
                    Ok(torch_memory::receive(py, &upload)?)
                })
            }
            Placed::Device(batches, gpu) => {
                next(py, dataset, batches, has_positions, collate, |array| {
                    let array = dlpack::DeviceArray::new(array, gpu.clone());
                    Bound::new(py, array).map(Bound::into_any)
                })
            }
        }
    }
}

type Item<'py> = (usize, Bound<'py, PyAny>, Option<Position>);

fn next<'py, A: Send>(
    py: Python<'py>,
    dataset: &Dataset,
    batches: &mut mds_reader::Batches<A>,
    has_positions: bool,
    collate: Option<&Py<PyAny>>,
    to_python: impl Fn(A) -> PyResult<Bound<'py, PyAny>>,
) -> Result<Option<Item<'py>>> {
    let batch: Batch<A> = loop {
        let received = if batches.is_ready() && !crate::logs::are_waiting() {
            batches.receive().transpose()?
        } else {
            blocking::call(py, || batches.receive().transpose())?
        };
        match received {
            None => return Ok(None),
            Some(batch) if batch.size() > 0 => break batch,
            Some(_) => {}
        }
    };
    let position = has_positions.then(|| Position(batch.position().clone()));
    Ok(Some((batch.size(), finish(py, dataset, batch, collate, to_python)?, position)))
}

/// One batch of chosen samples, which is no part of a pass.
#[pyfunction]
pub fn batch_of<'py>(
    dataset: &Dataset,
    job: &Job,
    start: &Start,
    ids: Vec<u64>,
    options: &Bound<'py, PyAny>,
) -> Result<Option<Bound<'py, PyAny>>> {
    let py = options.py();
    let wanted = batch_options::read(&Arguments(options))?;
    let batch = blocking::call(py, || dataset.dataset.batch_of(&job.0, &start.0, &ids, &wanted))?;
    let collate: Option<Py<PyAny>> = Arguments(options).get("collate_fn")?;
    batch
        .map(|own| finish(py, dataset, own, collate.as_ref(), |array| to_numpy(py, array)))
        .transpose()
}

/// Those of some ids that the streams' own options keep, and for which any condition holds.
#[pyfunction]
pub fn ids_where(
    py: Python<'_>,
    dataset: &Dataset,
    job: &Job,
    ids: Vec<u64>,
    condition: Option<String>,
) -> Result<Vec<u64>> {
    blocking::call(py, || dataset.dataset.ids_where(&job.0, ids, condition))
}

/// The ids in a global batch, rank after rank. `options` are needed only if transforms have a say.
#[pyfunction]
pub fn ids_of_step(
    py: Python<'_>,
    dataset: &Dataset,
    job: &Job,
    record: &RankRecord,
    at: (u64, u64),
    drop_last: bool,
    options: Option<&Bound<'_, PyAny>>,
) -> Result<Vec<u64>> {
    let wanted = options.map(|options| batch_options::read(&Arguments(options))).transpose()?;
    let wanted = wanted.unwrap_or_default().drop_last(drop_last);
    let batch = blocking::call(py, || {
        dataset
            .dataset
            .look_up(&job.0, &record.0.reached()?, at.0, at.1, &wanted)?
            .next()
            .transpose()
    })?;
    Ok(batch.map(|batch| batch.ids_by_rank.concat()).unwrap_or_default())
}

/// The steps in each of some epochs, where that can be known.
#[pyfunction]
pub fn steps_in_epochs(
    dataset: &Dataset,
    job: &Job,
    record: &RankRecord,
    epochs: Vec<u64>,
    options: &Bound<'_, PyAny>,
) -> Result<Vec<Option<u64>>> {
    let wanted = batch_options::read(&Arguments(options))?;
    blocking::call(options.py(), || {
        dataset.dataset.steps_in_epochs(&job.0, &record.0.next_pass()?, &epochs, &wanted)
    })
}

/// A dictionary of the batch's columns, or what a user's function makes of its rows.
fn finish<'py, A>(
    py: Python<'py>,
    dataset: &Dataset,
    mut batch: Batch<A>,
    collate: Option<&Py<PyAny>>,
    to_python: impl Fn(A) -> PyResult<Bound<'py, PyAny>>,
) -> Result<Bound<'py, PyAny>> {
    let rows = batch.take_rows();
    let columns = to_dictionary(py, dataset, batch, to_python)?;
    let Some(collate) = collate else { return Ok(columns.into_any()) };
    let samples = PyList::empty(py);
    for row in rows {
        let sample = PyDict::new(py);
        for (name, cell) in row.iter() {
            sample.set_item(name, cells::to_python(py, cell)?)?;
        }
        samples.append(sample)?;
    }
    Ok(collate.bind(py).call1((columns, samples))?)
}

fn to_dictionary<'py, A>(
    py: Python<'py>,
    dataset: &Dataset,
    mut batch: Batch<A>,
    to_python: impl Fn(A) -> PyResult<Bound<'py, PyAny>>,
) -> Result<Bound<'py, PyDict>> {
    let mut values = Vec::new();
    for (name, array) in batch.take_arrays() {
        values.push((name, to_python(array)?));
    }
    for &(name, constant) in batch.constants() {
        let value = match constant {
            Constant::Int(number) => number.into_bound_py_any(py)?,
            Constant::Bool(flag) => flag.into_bound_py_any(py)?,
        };
        values.push((name.into(), value));
    }
    for name in batch.list_names() {
        let list = PyList::empty(py);
        if let Some(made) = batch.made_list(name) {
            for cell in made {
                list.append(cells::to_python(py, cell)?)?;
            }
        } else {
            for sample in batch.listed_samples() {
                list.append(dataset.decoder(py, sample)?.decode_column(py, sample, name)?)?;
            }
        }
        values.push((name.clone(), list.into_any()));
    }
    // As the columns are in a sample.
    values.sort_by(|left, right| left.0.cmp(&right.0));
    let dictionary = PyDict::new(py);
    values.into_iter().try_for_each(|(name, value)| dictionary.set_item(name, value))?;
    Ok(dictionary)
}

/// Keeps an array's memory for as long as numpy uses it.
#[pyclass(frozen, module = "mds_streaming._native")]
struct Memory(#[allow(dead_code)] HostArray);

fn to_numpy(py: Python<'_>, mut array: HostArray) -> PyResult<Bound<'_, PyAny>> {
    let kind = array.kind();
    let shape = array.shape().to_vec();
    let data = array.as_bytes_mut().as_mut_ptr();
    let owner = Bound::new(py, Memory(array))?.into_any();
    // SAFETY: the memory is aligned, as long as the type and shape need, and stays where it is for
    // as long as its owner lives, which never touches it.
    #[allow(unsafe_code)]
    let array = unsafe { arrays::over_memory(kind.storage(), &shape, data, owner) }?;
    match kind {
        ArrayType::Stored(_) => Ok(array),
        ArrayType::Bool => array.call_method1("view", (kind.name(),)),
        ArrayType::BFloat16 => array.call_method1("view", (vec![arrays::BFLOAT16_FIELD],)),
    }
}
