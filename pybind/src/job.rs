//! Settings, the rank's place, and what follows from them.

use std::sync::Arc;

use mds_reader::internal::{self, Mix, Worker, WorldHint};
use mds_reader::order::{self, Weight, World};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::de::DeserializeOwned;

use crate::arguments::Arguments;
use crate::blocking;
use crate::dataset::Dataset;
use crate::error::Result;

/// A rank, the number of ranks, and the ranks on each node.
type Place<T> = (T, T, T);

type Ids<'py> = Bound<'py, PyArray1<i64>>;

fn to_ids(py: Python<'_>, ids: Vec<u64>) -> Ids<'_> {
    PyArray1::from_iter(py, ids.into_iter().map(|id| id as i64))
}

/// This process's place, and notices for the user. `group` is a live process group's rank and size,
/// and the number of its nodes if that is known.
#[pyfunction]
pub fn detect_world(
    arguments: &Bound<'_, PyAny>,
    group: Option<(u64, u64, Option<u64>)>,
) -> Result<(Place<u64>, Vec<String>)> {
    let given = Arguments(arguments);
    let arguments = WorldHint {
        rank: given.get("rank")?,
        size: given.get("world_size")?,
        ranks_per_node: given.get("ranks_per_node")?,
        ..WorldHint::default()
    };
    let group = group.map(|(rank, size, nodes)| WorldHint {
        rank: Some(rank),
        size: Some(size),
        nodes,
        ..WorldHint::default()
    });
    let (world, notices) = World::detect_with(arguments, group.unwrap_or_default())?;
    Ok(((world.rank(), world.size(), world.ranks_per_node()), notices))
}

/// Which node this process is on, if its launcher says.
#[pyfunction]
pub fn node_rank() -> Result<Option<u64>> {
    Ok(internal::node_rank()?)
}

/// A place in the world in which each `replication` consecutive ranks count as one.
#[pyfunction]
pub fn replicate_world(world: Place<u64>, replication: i64) -> Result<Place<u64>> {
    let world = World::new(world.0, world.1, world.2)?.replicate(replication.max(0) as u64)?;
    Ok((world.rank(), world.size(), world.ranks_per_node()))
}

#[pyfunction]
pub fn samples_per_shard(
    py: Python<'_>,
    sizes: Vec<u32>,
    choose: u64,
    granularity: u64,
    seed: u128,
) -> Result<Vec<u64>> {
    blocking::call(py, || {
        internal::samples_per_shard(&sizes, choose, granularity, seed, &blocking::on_signal())
    })
}

#[pyclass(frozen, module = "mds_streaming._native")]
pub struct OrderSettings(order::OrderSettings);

#[pymethods]
impl OrderSettings {
    /// Reads and checks the settings among a data set's attributes.
    #[new]
    fn new(attributes: &Bound<'_, PyAny>) -> Result<Self> {
        let given = Arguments(attributes);
        let mut settings = order::OrderSettings::default();
        settings.batch_size = given.get::<Option<_>>("batch_size")?.unwrap_or(1);
        settings.shuffle = given.flag("shuffle")?;
        settings.shuffle_algo = given.choice("shuffle_algo")?;
        settings.shuffle_seed = given.get("shuffle_seed")?;
        settings.shuffle_block_size = given.get("shuffle_block_size")?;
        settings.num_canonical_nodes =
            given.get::<Option<_>>("num_canonical_nodes")?.filter(|&nodes| nodes > 0);
        settings.partition_algo = given.choice("partition_algo")?;
        settings.batching_method = given.choice("batching_method")?;
        settings.sampling_method = given.choice("sampling_method")?;
        settings.sampling_granularity = given.get("sampling_granularity")?;
        settings.replication = given.get::<Option<_>>("replication")?.unwrap_or(1);
        settings.evaluation = given.choice("evaluation")?;
        settings.check()?;
        Ok(Self(settings))
    }
}

/// Where one pass over the data starts.
#[pyclass(frozen, eq, module = "mds_streaming._native")]
#[derive(PartialEq)]
pub struct Start(pub internal::Start);

#[pymethods]
impl Start {
    #[getter]
    fn epoch(&self) -> u64 {
        self.0.epoch()
    }

    #[getter]
    fn leaves_out_shards(&self) -> bool {
        self.0.leaves_out_shards()
    }

    fn drops_samples_of(&self, dataset: &Dataset) -> bool {
        dataset.dataset.drops_samples(&self.0)
    }

    fn groups_samples_of(&self, dataset: &Dataset, options: &Bound<'_, PyAny>) -> Result<bool> {
        let options = crate::batch_options::read(&crate::arguments::Arguments(options))?;
        Ok(dataset.dataset.groups_samples(&self.0, &options))
    }

    fn is_skip_from(&self, other: &Self) -> bool {
        self.0.is_skip_from(&other.0)
    }

    /// Raises if only packed or bucketed batches can go on from it.
    fn check_plain(&self) -> Result<()> {
        Ok(self.0.check_plain()?)
    }

    /// The beginning of an epoch, with no checkpoint before it.
    #[staticmethod]
    fn of_epoch(epoch: u64) -> Self {
        Self(internal::Start::of_epoch(epoch))
    }

    /// What all ranks together had consumed of its epoch.
    #[getter]
    fn sample_in_epoch(&self) -> Option<u64> {
        self.0.sample_in_epoch()
    }

    /// The beginning of another epoch of the same run.
    fn moved_to(&self, epoch: u64) -> Self {
        Self(self.0.moved_to(epoch))
    }

    /// The steps in a whole epoch of a pass that has begun, if they are known.
    fn epoch_steps(&self) -> Option<u64> {
        self.0.epoch_steps()
    }

    /// The beginning of its epoch.
    fn rewound(&self) -> Self {
        Self(self.0.moved_to(self.0.epoch()))
    }
}

/// Through this, a job's mixture follows the weights that are set in a rank's record.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct WeightUpdates(pub Arc<internal::RankRecord>);

#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Job(pub internal::Job);

#[pymethods]
impl Job {
    #[new]
    #[pyo3(signature = (dataset, settings, world, updates=None))]
    fn new(
        dataset: &Dataset,
        settings: &OrderSettings,
        world: Place<u64>,
        updates: Option<&WeightUpdates>,
    ) -> Result<Self> {
        let world = World::new(world.0, world.1, world.2)?;
        let job = internal::Job::new(dataset.dataset.mix().clone(), settings.0.clone(), world)?;
        Ok(Self(match updates {
            Some(WeightUpdates(record)) => job.steered_by(record.clone()),
            None => job,
        }))
    }

    /// A job over one stream that has shards of these sizes, and no files.
    #[staticmethod]
    fn of_shards(sizes: Vec<u32>, settings: &OrderSettings, world: Place<u64>) -> Result<Self> {
        let mix = Mix::new(&[(sizes, Weight::Natural)], None, 0)?;
        let world = World::new(world.0, world.1, world.2)?;
        Ok(Self(internal::Job::new(mix.into(), settings.0.clone(), world)?))
    }

    /// Where a checkpoint, given as JSON, resumes.
    fn resume_point(&self, checkpoint: &str) -> Result<Start> {
        Ok(Start(self.0.resume_point(&parse_state(checkpoint)?)?))
    }

    /// The id in each slot of each of the rank's batches, or -1; and notices for the user.
    fn slots<'py>(
        &self,
        py: Python<'py>,
        start: &Start,
    ) -> Result<(Bound<'py, PyArray1<i64>>, Vec<String>)> {
        let plan = blocking::call(py, || self.0.plan(&start.0))?;
        let slots = blocking::call(py, || plan.slots(&blocking::on_signal()))?;
        Ok((
            PyArray1::from_iter(py, slots.into_iter().map(|id| id.map_or(-1, |id| id as i64))),
            plan.notices().into(),
        ))
    }

    /// The ids of the whole epoch as it is shuffled.
    fn sequence<'py>(&self, py: Python<'py>, start: &Start) -> Result<Bound<'py, PyArray1<i64>>> {
        let ids = blocking::call(py, || self.0.plan(&start.0)?.sequence(&blocking::on_signal()))?;
        Ok(to_ids(py, ids))
    }

    /// The length of each pass over a shard, and the ids of all passes, before any shuffle.
    fn unshuffled<'py>(
        &self,
        py: Python<'py>,
        start: &Start,
        stream: Option<usize>,
    ) -> Result<(Ids<'py>, Ids<'py>)> {
        let (lengths, ids) =
            blocking::call(py, || self.0.unshuffled(&start.0, stream, &blocking::on_signal()))?;
        Ok((PyArray1::from_iter(py, lengths.into_iter().map(i64::from)), to_ids(py, ids)))
    }

    fn over_passes(&self, lengths_by_stream: Vec<Vec<u32>>) -> Result<Self> {
        Ok(Self(self.0.over_passes(lengths_by_stream)?))
    }

    fn of_one_reader(&self, ids: PyReadonlyArray1<'_, u64>, workers: u64) -> Result<Self> {
        let ids = ids.as_slice().map_err(PyErr::from)?;
        Ok(Self(self.0.of_one_reader(ids, workers)?))
    }

    /// With replicas counted once.
    fn rank(&self) -> u64 {
        self.0.world().rank()
    }

    /// With replicas counted once.
    fn ranks(&self) -> u64 {
        self.0.world().size()
    }

    fn has_mixture(&self) -> bool {
        self.0.has_mixture()
    }

    fn as_of(&self, start: &Start) -> Result<Self> {
        Ok(Self(self.0.as_of(&start.0)?))
    }

    /// Raises if nothing may be read from `start`.
    fn check_start(&self, start: &Start) -> Result<()> {
        Ok(self.0.check_start(&start.0).map(drop)?)
    }

    fn samples_per_rank(&self) -> u64 {
        self.0.samples_per_rank()
    }

    fn batches(&self, start: &Start, drop_last: bool) -> Result<u64> {
        Ok(self.0.batches(&start.0, drop_last)?)
    }

    fn samples_left(&self, start: &Start) -> Result<u64> {
        Ok(self.0.samples_left(&start.0)?)
    }

    fn bucketed_batches(&self, start: &Start, drop_last: bool) -> Result<u64> {
        Ok(self.0.bucketed_batches(&start.0, drop_last)?)
    }

    fn is_even(&self, start: &Start, drop_last: bool) -> Result<bool> {
        Ok(self.0.is_even(&start.0, drop_last)?)
    }

    /// The nodes and the ranks on each, with replicas counted once; and the batch size.
    fn shape(&self) -> (u64, u64, u64) {
        (self.0.world().nodes(), self.0.world().ranks_per_node(), self.0.settings().batch_size)
    }

    fn checkpoint(&self, start: &Start, samples: u64) -> Result<String> {
        Ok(serde_json::to_string(&self.0.checkpoint(&start.0, samples))?)
    }

    /// The cursor at the beginning of a worker's pass, as JSON.
    fn cursor(&self, start: &Start, worker: (u64, u64)) -> Result<String> {
        let cursor =
            internal::WorkerState::new(&self.0, &start.0, Worker::new(worker.0, worker.1)?);
        Ok(serde_json::to_string(&cursor)?)
    }

    /// The samples that a worker passes over, in the pass that a loaded cursor has led to.
    fn taken_in(&self, cursor: &str, start: &Start, worker: (u64, u64)) -> Result<u64> {
        let cursor: internal::WorkerState = parse_state(cursor)?;
        Ok(cursor.taken_in(&self.0, &start.0, Worker::new(worker.0, worker.1)?)?)
    }

    fn checkpoint_by_count(&self, start: &Start, counted: u64) -> Result<String> {
        Ok(serde_json::to_string(&self.0.checkpoint_by_count(&start.0, counted))?)
    }

    fn consumed_by_all(&self, start: &Start, own: u64) -> u64 {
        self.0.consumed_by_all(&start.0, own)
    }

    /// The number of canonical nodes and the shuffle block size in effect.
    fn shuffle_shape(&self, start: &Start) -> (u64, u64) {
        self.0.shuffle_shape(&start.0)
    }

    /// The ids that each of the rank's workers reads.
    fn ids(&self, py: Python<'_>, start: &Start, workers: u64) -> Result<Vec<Vec<u64>>> {
        blocking::call(py, || {
            let plan = self.0.plan(&start.0)?;
            (0..workers)
                .map(|worker| plan.ids(Worker::new(worker, workers)?).collect())
                .collect::<mds_reader::Result<_>>()
        })
    }
}

pub fn parse_state<T: DeserializeOwned>(json: &str) -> PyResult<T> {
    let value = serde_json::from_str(json).and_then(serde_json::from_value);
    value.map_err(|cause| {
        PyValueError::new_err(format!("this is not a data set's state: {cause}. It is {json:.300}"))
    })
}
