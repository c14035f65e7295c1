//! Turns raw corpora into data sets, on all cores and in bounded memory.
//!
//! Threads cut the input into chunks of whole records, and workers encode those. The caller's thread
//! deals the results to shards in input order, and other threads store the shards. If a record needs
//! wider columns than the first ones had, the rest is only surveyed, and the run starts over with what
//! all of them need.

mod about;
#[cfg(feature = "arrow")]
mod batch;
mod duplicates;
mod encoder;
mod journal;
mod options;
mod outputs;
mod packing;
mod pipeline;
mod receipts;
mod recipe;
mod rejects;
mod run;
mod seen;
mod setup;
mod shuffle;
mod sink;
mod tokens;

#[cfg(feature = "arrow")]
pub use self::batch::infer_schema;
pub use self::options::{
    Conversations, Conversion, Documents, Dropped, Observer, OutputSplit, Preparing, Progress,
    Report, Tokenizing,
};
