//! The tests of the reader's public face, as one binary: each further one would be linked anew.

mod batches;
mod dataset;
#[cfg(feature = "in-place")]
mod in_place;
mod lanes;
mod order;
