use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mds_format::Schema;
use mds_reader::internal::IndexPin;
use mds_reader::{DatasetOptions, Sample};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::{PyIndexError, PyOverflowError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::arguments::Arguments;
use crate::blocking;
use crate::decode::Decoder;
use crate::error::Result;

/// The engine of `StreamingDataset`.
#[pyclass(frozen, module = "mds_streaming._native")]
pub struct Dataset {
    pub dataset: mds_reader::Dataset,
    /// What it was opened with, for opening it again in another process.
    arguments: (Py<PyList>, Py<PyAny>),
    recent: Mutex<Recent>,
}

#[derive(Default)]
pub struct Recent {
    /// The sample whose id an iterator has just handed to a subclass, which will ask for it next.
    pub offered: Option<Sample>,
    /// The one that was used last comes first.
    decoders: Vec<Arc<Decoder>>,
}

const MAX_DECODERS: usize = 1024;

#[pymethods]
impl Dataset {
    #[new]
    #[pyo3(signature = (streams, options, pins=None))]
    fn new(
        streams: Bound<'_, PyList>,
        options: Bound<'_, PyAny>,
        pins: Option<&str>,
    ) -> Result<Self> {
        let pins: Vec<IndexPin> = pins.map(serde_json::from_str).transpose()?.unwrap_or_default();
        let opened = crate::stream::read_all(&streams, pins)?;
        let given = Arguments(&options);
        let mut wanted = DatasetOptions::default();
        wanted.epoch_size = given.get("epoch_size")?;
        wanted.seed = given.get("shuffle_seed")?;
        wanted.cache_limit = given.get("cache_limit")?;
        wanted.compressed_cache = given.flag("compressed_cache")?;
        wanted.shared_cache = given.get("shared_cache")?;
        wanted.shared_cache_limit = given.get("shared_cache_limit")?;
        let peers: Option<Bound<'_, PyAny>> = given.get("peer_cache")?;
        wanted.peer_cache = peers.as_ref().map(crate::peers::read).transpose()?;
        wanted.parallel_fetches =
            given.get::<Option<_>>("parallel_fetches")?.unwrap_or(wanted.parallel_fetches);
        wanted.columns = given.get("columns")?;
        wanted.subset = crate::subset::read(&given)?;
        let mixture: Option<Bound<'_, PyAny>> = given.get("mixture")?;
        wanted.mixture =
            mixture.map(|fields| crate::mixture::read(&Arguments(&fields))).transpose()?;
        let order: Option<Bound<'_, PyArray1<u64>>> = given.get("order")?;
        wanted.order = order.map(|ids| ids.to_vec()).transpose().map_err(PyErr::from)?;
        wanted.with_ids = given.flag("with_ids")?;
        wanted.predownload = given.get("predownload")?;
        wanted.allow_unsafe_types = given.flag("allow_unsafe_types")?;
        wanted.cancel = blocking::on_signal();
        let dataset = blocking::call(options.py(), || mds_reader::Dataset::open(opened, wanted))?;
        mds_store::keep_freed_memory();
        Ok(Self {
            dataset,
            arguments: (streams.unbind(), options.unbind()),
            recent: Mutex::default(),
        })
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> Result<Bound<'py, PyTuple>> {
        let Self { dataset, arguments: (streams, options), .. } = this.get();
        Ok((this.get_type(), (streams, options, serde_json::to_string(&dataset.pins())?))
            .into_pyobject(this.py())?)
    }

    /// What opens the same shards again, as JSON. `have_moved` tells it of each stream.
    fn pins(&self, have_moved: Vec<bool>) -> Result<String> {
        // Joined streams come last, and stay as they were described.
        let have_moved = have_moved.into_iter().chain(std::iter::repeat(false));
        let pins = self.dataset.pins().into_iter().zip(have_moved);
        let pins = pins.map(|(pin, has_moved)| if has_moved { pin.moved() } else { pin });
        Ok(serde_json::to_string(&Vec::from_iter(pins))?)
    }

    /// Each stream's index, as JSON.
    fn indexes(&self) -> Vec<Vec<u8>> {
        self.dataset.indexes().map(mds_format::Index::to_json).collect()
    }

    /// The folder that has each stream's shards.
    fn folders(&self) -> Vec<&std::ffi::OsStr> {
        self.dataset.folders().map(|folder| folder.as_os_str()).collect()
    }

    fn has_subset(&self) -> bool {
        self.dataset.has_subset()
    }

    fn shard_sizes(&self) -> Vec<u32> {
        self.dataset.stored_shard_sizes().collect()
    }

    /// For a program that may open shards' files itself, beginning with the one that it is at.
    fn read_whole_shards(&self, py: Python<'_>) -> Result<()> {
        self.dataset.read_whole_shards();
        let current =
            self.recent().offered.as_ref().filter(|sample| sample.is_from_range()).map(Sample::id);
        current.map_or(Ok(()), |id| blocking::call(py, || self.dataset.get(id).map(drop)))
    }

    fn original_id(&self, id: u64) -> Result<u64> {
        Ok(self.dataset.original_id(id)?)
    }

    fn id_in_stream(&self, id: u64) -> Result<(usize, u64)> {
        Ok(self.dataset.id_in_stream(id)?)
    }

    fn stream_has_column(&self, stream: usize, name: &str) -> bool {
        self.dataset.stream_has_column(stream, name)
    }

    /// Each stream's shards, samples, samples in an epoch, and proportion.
    fn shares(&self) -> Vec<(usize, u64, u64, f64)> {
        let shares = self.dataset.mix().shares().iter();
        shares
            .map(|share| (share.shards.len(), share.samples, share.choose, share.proportion))
            .collect()
    }

    fn get<'py>(&self, id: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let py = id.py();
        let sample = self.sample(id)?;
        self.with_ids(self.decoder(py, &sample)?.decode(py, &sample)?, &sample)
    }

    /// Whether `stats` counts what this thread reads with `get`.
    #[staticmethod]
    fn count_reads_on_this_thread(is_counted: bool) {
        mds_reader::Dataset::count_reads_on_this_thread(is_counted);
    }

    /// Like `get`, but `read` makes the sample, from a file that is kept from eviction meanwhile.
    fn read_with<'py>(
        &self,
        id: &Bound<'py, PyAny>,
        read: &Bound<'py, PyAny>,
    ) -> Result<Bound<'py, PyAny>> {
        let held = self.sample(id)?;
        self.with_ids(read.call0()?, &held)
    }

    /// The format, and each column's name and encoding, of each kind of shard.
    fn layouts(&self) -> Vec<(&str, Vec<(&str, &str)>)> {
        let columns = |schema| {
            Vec::from_iter(
                Schema::columns(schema)
                    .iter()
                    .map(|column| (column.name(), column.encoding_name())),
            )
        };
        self.dataset
            .shard_settings()
            .map(|settings| (settings.format.name(), columns(&settings.schema)))
            .collect()
    }

    fn prepare_shard(&self, py: Python<'_>, shard: usize, blocking: bool) -> Result<()> {
        blocking::call(py, || {
            if !blocking && self.dataset.is_being_prepared(shard)? {
                Ok(())
            } else {
                self.dataset.prepare_shard(shard)
            }
        })
    }

    fn evict_shard(&self, py: Python<'_>, shard: usize) -> Result<()> {
        blocking::call(py, || self.dataset.evict_shard(shard))
    }

    fn evict_coldest_shard(&self, py: Python<'_>) -> Result<()> {
        blocking::call(py, || self.dataset.evict_coldest_shard())
    }

    fn stats<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        let stats = self.dataset.stats();
        let figures = PyDict::new(py);
        stats.figures().iter().try_for_each(|figure| {
            if figure.is_count {
                figures.set_item(figure.name, figure.value as u64)
            } else {
                figures.set_item(figure.name, figure.value)
            }
        })?;
        for stream in stats.streams() {
            let key = |figure: &str| format!("streams/{}/{figure}", stream.name);
            figures.set_item(key("samples"), stream.samples)?;
            figures.set_item(key("tokens"), stream.tokens)?;
            figures.set_item(key("skipped_samples"), stream.skipped_samples)?;
            figures.set_item(key("dropped_by_where"), stream.dropped_by_where)?;
            figures.set_item(key("dropped_by_transforms"), stream.dropped_by_transforms)?;
            figures.set_item(key("excluded_samples"), stream.excluded_samples)?;
            figures.set_item(key("overlong_samples"), stream.overlong_samples)?;
            figures.set_item(key("epochs"), stream.epochs)?;
        }
        crate::logs::pass_on(py)?;
        Ok(figures)
    }

    fn prometheus(&self, labels: Vec<(String, String)>) -> Result<String> {
        let labels = Vec::from_iter(labels.iter().map(|(name, value)| (&**name, &**value)));
        Ok(self.dataset.stats().to_prometheus(&labels)?)
    }

    fn cache_usage(&self, py: Python<'_>) -> u64 {
        py.detach(|| self.dataset.cache_usage())
    }
}

impl Dataset {
    #[inline]
    fn sample(&self, id: &Bound<'_, PyAny>) -> Result<Sample> {
        let py = id.py();
        let id: u64 = id.extract().map_err(|raised: PyErr| {
            if raised.is_instance_of::<PyOverflowError>(py) {
                PyIndexError::new_err(format!(
                    "Invalid sample index {id}: there are {} samples",
                    self.dataset.num_samples()
                ))
            } else {
                raised
            }
        })?;
        let offered =
            self.recent().offered.take_if(|sample| sample.id() == id).filter(Sample::is_readable);
        Ok(match offered.or_else(|| self.dataset.get_if_ready(id)) {
            Some(sample) => sample,
            None => blocking::call(py, || self.dataset.get(id))?,
        })
    }

    /// Adds a sample's id and stream to its values, if those were asked for.
    #[inline]
    pub fn with_ids<'py>(
        &self,
        values: Bound<'py, PyAny>,
        sample: &Sample,
    ) -> Result<Bound<'py, PyAny>> {
        if self.dataset.is_with_ids() {
            values.set_item(mds_reader::Dataset::SAMPLE_ID, sample.id())?;
            values.set_item(mds_reader::Dataset::STREAM_ID, self.dataset.stream_of(sample.id()))?;
        }
        Ok(values)
    }

    pub fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn decoder(&self, py: Python<'_>, sample: &Sample) -> Result<Arc<Decoder>> {
        {
            let decoders = &mut self.recent().decoders;
            if let Some(at) = decoders.iter().position(|decoder| decoder.suits(sample)) {
                decoders.swap(0, at);
                return Ok(decoders[0].clone());
            }
        }
        // Making or dropping one can run Python code, so the mutex isn't held meanwhile.
        let decoder =
            Arc::new(Decoder::new(py, sample.settings(), self.dataset.columns(), &|cause| {
                sample.blame(cause)
            })?);
        let mut recent = self.recent();
        recent.decoders.insert(0, decoder.clone());
        let is_full = recent.decoders.len() > MAX_DECODERS;
        let _oldest = recent.decoders.pop_if(|_| is_full);
        drop(recent);
        Ok(decoder)
    }
}
