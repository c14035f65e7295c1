//! An order in which each stream has a cursor and epochs of its own. `docs/order.md` specifies it.
//!
//! A position becomes a sample in three steps:
//!
//! 1. The run's [`course`] gives the weights there, and the [`wheel`] picks a stream by them.
//! 2. The position's [`canonical_node`] counts its earlier picks of that stream, which gives a
//!    *draw*: a place in the stream's endless sequence.
//! 3. The [`stream`]'s own order turns the draw into a sample, from that node's [`part`].
//!
//! [`blend`] joins the three.

mod canonical_node;
mod forecast;
mod given;
mod history;
mod order;
mod part;
mod pass;
mod permutation;
mod resume;
mod sampler;
mod stream;
#[cfg(test)]
mod tests;
mod updates;

pub(crate) use self::canonical_node::Exhausted;
pub(crate) use self::forecast::{Expected, ShardForecast};
pub use self::given::{ByStream, Mixture};
pub(crate) use self::given::{Schedule, StreamLabel};
pub(crate) use self::history::{Change, MixtureHistory};
pub(crate) use self::order::{MixtureOrder, MixtureWalk};
pub(crate) use self::pass::MixedPass;
pub(crate) use self::sampler::{Sectors, StreamSampler};
pub(crate) use self::stream::StreamCursor;
pub(crate) use self::updates::{UpdateWatcher, WeightUpdates};
