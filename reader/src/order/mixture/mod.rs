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

mod blend;
mod canonical_node;
mod course;
mod given;
mod helm;
mod outlook;
mod part;
mod pass;
mod permutation;
mod resume;
mod stream;
#[cfg(test)]
mod tests;
mod wheel;

pub(crate) use self::blend::{Blend, BlendWalk};
pub(crate) use self::canonical_node::Exhausted;
pub(crate) use self::course::{Change, Course};
pub use self::given::{ByStream, Mixture};
pub(crate) use self::given::{Schedule, StreamLabel};
pub(crate) use self::helm::{Helm, Watch};
pub(crate) use self::outlook::{Expected, Outlook};
pub(crate) use self::pass::MixedPass;
pub(crate) use self::stream::StreamCursor;
pub(crate) use self::wheel::{Sectors, Wheel};
