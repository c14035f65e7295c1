//! Batches, gathered ahead by threads and handed out in order.
//!
//! A batch's members come from [`epochs`], or packed or bucketed from [`lanes`]. [`gather`] starts
//! the threads that take them in turn. There the [`transformer`] makes rows, and the [`collator`]
//! joins those: [`layout`] plans the arrays, and a [`sink`] gives them memory. [`batches`] is the
//! trainer's end of that.

mod array_plan;
mod batches;
mod collated;
mod collator;
mod epochs;
mod gather;
#[cfg(feature = "cuda")]
pub mod gpu;
mod group;
mod host;
mod lanes;
mod layout;
mod options;
mod replay;
mod sink;
mod threads;
mod transformer;

pub use self::batches::Batches;
pub use self::collated::Batch;
pub use self::host::HostArray;
pub use self::options::{BatchOptions, Casts, OnError, Padding, Ragged};
pub use self::replay::Replay;
