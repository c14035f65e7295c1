//! The lane stage: rows that depend on earlier samples, made alike on any number of ranks.
//!
//! Global row `r` is the next of lane `r % n`, and [`crate::order::LaneShare`] tells which lanes are
//! a rank's. Each lane has a [`stage`] that takes transformed samples from the [`input`]: it passes
//! them on or [packs](packing) them, and a [`bucket`] may sort what comes of that; or it makes whole
//! batches of them, as [`groups`]. [`rows`] runs the lanes in turn, and [`pass`] cuts the rank's batches from their rows.
//!
//! [`setup`] decides how a pass's lanes work, and [`replay`] brings them to where it begins. Where the
//! lengths are [counted](super::counted), the lanes' rows are planned instead.

mod bucket;
mod groups;
mod input;
mod making;
mod packing;
mod pass;
mod replay;
mod row;
mod rows;
mod setup;
mod stage;

pub(super) use self::making::GROUPS;
pub(super) use self::pass::LanePass;
pub(super) use self::row::{Content, LaneRow};
pub(super) use self::setup::{begin, skip};
