//! The read path, from an order to a batch:
//!
//! ```text
//! order -> fetch -> transform -> lane -> collate -> sink
//! ```
//!
//! - [`fetch`] has the one reader, which makes an order's places into samples.
//! - The [`transformer`] makes a sample into any number of rows. A thread takes a [`chunk`] of them at a time.
//! - [`lanes`] pack, bucket or just pass on rows. Plain batches need none: their samples are
//!   transformed by the thread that collates them. Where lengths are [`counted`] first, each epoch's
//!   rows are planned ahead.
//! - [`collate`] plans a batch's arrays, and a [`sink`] gives them memory.
//!
//! [`epochs`] takes each step's members from those, through as many passes as `steps` needs.
//! [`gather`] starts the threads, and [`batches`] is the trainer's end. The [`driver`] decides where a
//! rank's next pass starts, and [`lookup`] runs the same stages to tell what a step held.

mod bad_samples;
mod batch;
mod batches;
mod chunk;
mod collate;
mod condition;
mod counted;
mod driver;
mod epochs;
pub(crate) mod fetch;
mod gather;
mod group;
mod grouping;
mod lanes;
mod lookup;
mod media;
mod options;
mod overlong;
mod pool;
mod progress;
mod recipe;
mod sink;
mod source;
mod threads;
pub(crate) mod token_plan;
mod transformer;

pub use self::batch::{Batch, Constant};
pub use self::batches::{Batches, HandedOut};
pub use self::driver::{Driver, NextPass};
pub(crate) use self::lookup::rows::{MadeRow, RankBatch, SampleTransformer};
pub use self::lookup::{Appearance, GlobalBatch, Replay};
pub use self::options::{BatchOptions, Bucket, Casts, OnError, Padding, Ragged};
#[cfg(feature = "cuda")]
pub use self::sink::gpu;
pub use self::sink::host::HostArray;
