//! Batches, gathered ahead by threads and handed out in order.
//!
//! A batch's members come from [`epochs`], or packed or bucketed from [`lanes`]. [`gather`] starts
//! the threads that take them in turn. There the [`transformer`] makes rows, and the [`collator`]
//! joins those: [`layout`] plans the arrays, and a [`sink`] gives them memory. [`batches`] is the
//! trainer's end of that.

mod batch;
mod batches;
mod collate;
mod epochs;
pub(crate) mod fetch;
mod gather;
mod group;
mod lanes;
mod options;
mod replay;
mod sink;
mod threads;
mod transformer;

pub use self::batch::Batch;
pub use self::batches::Batches;
pub use self::options::{BatchOptions, Casts, OnError, Padding, Ragged};
pub use self::replay::Replay;
#[cfg(feature = "cuda")]
pub use self::sink::gpu;
pub use self::sink::host::HostArray;
