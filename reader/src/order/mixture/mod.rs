//! An order in which each stream has a cursor and epochs of its own.
//! `docs/specs/mixture-order.md` specifies it.
//!
//! A position becomes a sample in three stages:
//!
//! 1. The run's [`history`] gives the weights there, and the [`sampler`] picks a stream by them.
//! 2. A [`counter`] of the earlier picks gives a *draw*: a place in the stream's endless sequence.
//! 3. The [`stream`]'s own order turns the draw into a sample, from one canonical node's
//!    [partition](node_partition) of one of the stream's epochs.
//!
//! [`order`] holds the three together, and a reader's [`walk`] goes through them.
//!
//! A history goes by position alone. [`timing`] puts keys in steps or tokens there, by the run's [`clock`].

mod block;
mod changes;
mod clock;
mod counter;
mod forecast;
mod given;
mod history;
mod milestone;
mod node_partition;
mod order;
mod pass;
mod per_stream;
mod permutation;
mod resume;
mod rows;
mod sampler;
mod stream;
#[cfg(test)]
mod tests;
mod timing;
mod updates;
mod walk;

pub(crate) use self::changes::Changes;
pub(crate) use self::clock::Clock;
pub(crate) use self::counter::Exhausted;
pub(crate) use self::forecast::{Expected, ShardForecast};
pub use self::given::{ByStream, Mixture};
pub(crate) use self::given::{Schedule, StreamLabel};
pub(crate) use self::history::MixtureHistory;
pub use self::milestone::Milestone;
pub(crate) use self::order::MixtureOrder;
pub(crate) use self::pass::MixedPass;
pub(crate) use self::rows::RowPicker;
pub(crate) use self::stream::StreamCursor;
pub(crate) use self::updates::{UpdateWatcher, WeightUpdates};
pub(crate) use self::walk::MixtureWalk;
