//! A job, described in YAML or JSON: for the `mds` command and `StreamingDataset.from_config`.

mod batching;
mod keys;
mod references;
mod section;
#[cfg(test)]
mod tests;
mod transforms;

use std::collections::BTreeMap;
use std::path::Path;

use mds_sources::InputFormat;
use mds_store::Location;
use mds_transform::Pack;
use serde_norway::Value;

use self::references::References;
use self::section::Section;
pub use self::transforms::{ChainEntry, Processing, Tokenizing, TransformEntry, TransformKind};
use crate::error::invalid;
use crate::order::{OrderSettings, Subset, Weight};
use crate::{Bucket, DatasetOptions, OnError, Result};

const MOST_BYTES: u64 = 16 << 20;

/// What a job file says. `docs/job-files.md` lists its keys.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct JobFile {
    /// The streams, in their order.
    pub streams: Vec<StreamEntry>,
    /// The order's settings, but for the batch size: see [`Self::batch_size_on`].
    pub order: OrderSettings,
    /// The epoch's size, the mixture, and what a forecast of the cache needs.
    pub options: DatasetOptions,
    /// Samples in one rank's batch.
    pub batch_size: Option<u64>,
    /// Samples in all ranks' batches together.
    pub global_batch_size: Option<u64>,
    /// Machines.
    pub nodes: Option<u64>,
    /// Ranks on each.
    pub ranks_per_node: Option<u64>,
    /// DataLoader workers of each rank.
    pub workers: Option<u64>,
    /// How the job packs.
    pub pack: Option<Pack>,
    /// The key `tokenize`, which is also among the `transforms`.
    pub tokenize: Option<Tokenizing>,
    /// What runs on the samples of all streams, after each one's own.
    pub transforms: Vec<ChainEntry>,
    /// The key `where`.
    pub filter: Option<String>,
    /// As in [`BatchOptions`](crate::BatchOptions).
    pub bucket: Option<Bucket>,
    /// The keys `pad` and `flat`.
    pub ragged: std::collections::BTreeMap<String, crate::Ragged>,
    /// As in [`BatchOptions`](crate::BatchOptions).
    pub on_error: OnError,
    /// As in [`BatchOptions`](crate::BatchOptions).
    pub count: Option<bool>,
    /// As in [`BatchOptions`](crate::BatchOptions).
    pub steps: Option<u64>,
    arguments: String,
    batch_arguments: serde_json::Map<String, serde_json::Value>,
}

/// One of a job file's streams.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct StreamEntry {
    /// What a mixture calls it.
    pub name: Option<String>,
    /// Where the data is.
    pub remote: Option<String>,
    /// Its cache, or without a `remote` the data.
    pub local: Option<String>,
    /// A subfolder of both.
    pub split: Option<String>,
    /// Its part in each epoch.
    pub weight: Weight,
    /// The samples to read.
    pub subset: Option<Subset>,
    /// Settings for the remote's store.
    pub storage_options: BTreeMap<String, String>,
    /// The format of a corpus that is read in place.
    pub format: Option<InputFormat>,
    /// Its `format_options`, as a JSON object.
    pub format_options: serde_json::Map<String, serde_json::Value>,
    /// Its saved index, unless that is beside it.
    pub index: Option<String>,
    /// The streams whose columns are added to it.
    pub join: Vec<StreamEntry>,
    /// The column that must agree among them.
    pub on: Option<String>,
    /// Its own `where`.
    pub filter: Option<String>,
    /// The ids within it that are left out.
    pub exclude: Option<Vec<u64>>,
    /// Its own transforms.
    pub transforms: Vec<ChainEntry>,
}

impl StreamEntry {
    /// A data set in a folder or at a URL.
    pub fn at(location: impl Into<String>) -> Self {
        Self { remote: Some(location.into()), ..Self::default() }
    }

    /// Where its index is.
    pub fn location(&self) -> Location {
        let root = Location::new(
            self.remote.as_ref().or(self.local.as_ref()).cloned().unwrap_or_default(),
        );
        match self.split.as_deref() {
            // A corpus's split may be in its files' names.
            _ if self.format.is_some() => root,
            None | Some("") => root,
            Some(split) => root.join(split),
        }
    }

    /// The corpus, if it is one that is read in place.
    #[cfg(feature = "in-place")]
    pub fn in_place(&self) -> Result<Option<crate::in_place::InPlace>> {
        let Some(format) = self.format else { return Ok(None) };
        let mut source = crate::in_place::InPlace::new(self.location().as_str(), format);
        source.options = serde_json::from_value(self.format_options.clone().into())
            .map_err(|cause| invalid!("`format_options`: {cause}"))?;
        if source.options.input_split.is_empty() {
            source.options.input_split.extend(self.split.clone().filter(|split| !split.is_empty()));
        }
        source.index = self.index.clone().map(Location::new);
        Ok(Some(source))
    }

    fn check(&self) -> Result<()> {
        if self.format.is_none() && (self.index.is_some() || !self.format_options.is_empty()) {
            return Err(invalid!("`index` and `format_options` need a `format`"));
        }
        match (&self.remote, &self.local) {
            (None, None) => Err(invalid!("no `remote` or `local` says where the data is")),
            _ => Ok(()),
        }
    }
}

impl JobFile {
    /// Reads a file of our own keys, or one of llm-foundry's.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_for(path, None)
    }

    /// The same, for `data` in place of the file's own stream. The file needn't name one then.
    pub fn read_for(path: &Path, data: Option<&str>) -> Result<Self> {
        let unreadable = |cause| mds_store::Error::at_path(path, cause);
        let job = match std::fs::metadata(path).map_err(unreadable)?.len() {
            ..=MOST_BYTES => Self::from_bytes(&std::fs::read(path).map_err(unreadable)?, data),
            _ => Err(invalid!("a job file has at most {} MiB", MOST_BYTES >> 20)),
        };
        job.map_err(|cause| invalid!("{}: {cause}", path.display()))
    }

    /// The same, from a file's text.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_bytes(text.as_bytes(), None)
    }

    fn from_bytes(bytes: &[u8], data: Option<&str>) -> Result<Self> {
        let text = str::from_utf8(bytes).map_err(|_| invalid!("it isn't UTF-8 text"))?;
        let mut root: Value = serde_norway::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| invalid!("{cause}"))?;
        root.apply_merge().map_err(|cause| invalid!("{cause}"))?;
        let mut job = Self::default();
        // What MosaicML's platform runs has llm-foundry's keys one level down.
        if let Some(foundry) =
            [&root, &root["parameters"]].into_iter().find(|part| part.get("train_loader").is_some())
        {
            job.take_from_foundry(foundry, data)?;
        } else {
            let mut section = Section::new("", References::within(&root).resolve(&root)?)?;
            section.raw("variables");
            job.take_dataset(&mut section, data)?;
            job.take_usage(&mut section)?;
            section.check_all_taken()?;
        }
        Ok(job)
    }

    /// Its other keys are for the model and the collator, so they are passed over.
    fn take_from_foundry(&mut self, root: &Value, data: Option<&str>) -> Result<()> {
        let mut references = References::within(root);
        let mut loader = Section::new("train_loader", references.resolve(&root["train_loader"])?)?;
        let dataset = loader.section("dataset")?;
        self.take_dataset(
            &mut dataset.ok_or_else(|| loader.blame("dataset", "it is missing"))?,
            data,
        )?;
        self.workers = loader.count("num_workers")?;
        let key = "global_train_batch_size";
        let only_that = [(key.into(), references.resolve(&root[key])?)];
        self.global_batch_size =
            Section::new("", Value::Mapping(only_that.into_iter().collect()))?.count(key)?;
        Ok(())
    }

    /// The arguments of Python's `StreamingDataset`, as a JSON object.
    pub fn arguments(&self) -> &str {
        &self.arguments
    }

    /// Those of its `batches`, likewise.
    pub fn batch_arguments(&self) -> String {
        serde_json::Value::from(self.batch_arguments.clone()).to_string()
    }

    /// One rank's batch on so many ranks, with replicas counted once. `None` if the file doesn't say.
    pub fn batch_size_on(&self, ranks: u64) -> Result<Option<u64>> {
        let Some(global) = self.global_batch_size else { return Ok(self.batch_size) };
        let own = self.batch_size.or(global.checked_div(ranks));
        if own.and_then(|own| own.checked_mul(ranks)) == Some(global) {
            Ok(own)
        } else {
            Err(invalid!(
                "{ranks} ranks with batches of {} don't make the global batch of {global}",
                own.unwrap_or(0)
            ))
        }
    }
}
