//! Streams MDS data sets for training, in the order that MosaicML Streaming gives.
//!
//! Open a [`Dataset`] from one or more [`Stream`]s, and read it by id or through a [`Loader`]:
//!
//! ```
//! use mds_reader::order::{OrderSettings, World};
//! use mds_reader::{Dataset, DatasetOptions, Loader, Stream};
//! # use mds_format::{Schema, Value};
//! # let folder = tempfile::tempdir()?;
//! # let options = mds_writer::WriterOptions::new(folder.path());
//! # let mut writer = mds_writer::Writer::create(Schema::new([("text", "str")])?, options)?;
//! # (0..10).try_for_each(|_| writer.write(&[("text", Value::Str("hello"))]))?;
//! # writer.finish()?;
//!
//! let dataset = Dataset::open(vec![Stream::local(folder.path())], DatasetOptions::default())?;
//! let settings = OrderSettings::default().shuffle(true);
//! let mut loader = Loader::new(dataset, settings, World::detect()?)?;
//!
//! let mut samples = loader.next_epoch()?;
//! for sample in samples.by_ref().take(4) {
//!     assert_eq!(sample?.get("text")?.as_str(), Some("hello"));
//! }
//!
//! // As JSON, this is what Python's `state_dict` gives.
//! let checkpoint = samples.checkpoint();
//! loader.resume(&checkpoint)?;
//! assert_eq!(loader.next_epoch()?.count(), 6);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Samples::batches`] gathers whole batches ahead on other threads, and with the feature `cuda`,
//! `Samples::device_batches` also uploads them. `examples/train.rs` trains a model with them.
//!
//! Every call blocks, and warnings go to the [`log`] crate. The network has threads of its own, so
//! any call is safe inside a tokio application; use `spawn_blocking` to keep its workers free.

mod cache;
mod dataset;
mod error;
#[cfg(feature = "in-place")]
pub mod in_place;
mod key;
mod launcher;
mod loader;
mod node;
mod options;
pub mod order;
mod peer_cache;
mod pipeline;
#[cfg(feature = "cloud")]
mod serving;
mod setters;
mod shard;
mod spot_digest;
mod state;
mod stats;
mod stream_options;
mod tools;

pub use cache::Stream;
pub use dataset::Dataset;
pub use error::{Error, Result};
pub use loader::Loader;
pub use mds_format::{self as format, DType, Scalar, Value};
pub use mds_store::{self as store, Store};
pub use mds_transform as transform;
pub use options::DatasetOptions;
pub use peer_cache::PeerCache;
pub use pipeline::fetch::{Samples, Stopper};
#[cfg(feature = "cuda")]
pub use pipeline::gpu;
pub use pipeline::token_plan::{Losses, Measure, StreamPlan, Stretch, TokenPlan};
pub use pipeline::{
    Batch, BatchOptions, Batches, Bucket, Casts, Constant, HostArray, OnError, Padding, Ragged,
    Replay,
};
pub use shard::Sample;
pub use stats::{Figure, Stats, StreamStats};
pub use tools::job_file::{
    ChainEntry, JobFile, Processing, StreamEntry, Tokenizing, TransformEntry, TransformKind,
};
pub use tools::scan::Scan;
pub use tools::{checkup, forecast, show};

/// What the Python binding and the `mds` command need beyond the above. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::cache::IndexPin;
    pub use crate::launcher::{WorldHint, node_rank, share_of_cores};
    pub use crate::node::record::{PassId, RankRecord};
    pub use crate::node::{make_private, root as node_folder};
    pub use crate::order::internal::*;
    pub use crate::pipeline::{Appearance, Driver, HandedOut, NextPass};
    pub use crate::shard::ShardFile;
    pub use crate::state::{Position, Progress, Start, WorkerState};
    pub use crate::tools::html;
}

#[cfg(all(doctest, feature = "in-place", feature = "tokenize"))]
#[doc = include_str!("../../compat/release-1/examples.md")]
#[doc = include_str!("../../compat/release-2/examples.md")]
struct ReleasedExamples;

#[cfg(all(doctest, feature = "tokenize"))]
#[doc = include_str!("../../docs/rust.md")]
struct RustPage;
