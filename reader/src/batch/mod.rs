//! Batches, gathered ahead by threads and handed out in order.
//!
//! [`gather`] takes a batch's samples and collates them: [`layout`] plans the arrays, and a
//! [`sink`] gives them memory. [`batches`] is the trainer's end of that.

mod array_plan;
mod batches;
mod collated;
mod gather;
#[cfg(feature = "cuda")]
pub mod gpu;
mod host;
mod layout;
mod options;
mod sink;

pub use self::batches::Batches;
pub use self::collated::Batch;
pub use self::host::HostArray;
pub use self::options::{BatchOptions, Padding, Ragged};
