//! Keeping a cache within its limit.
//!
//! [`budget`] admits each fetch. It sees what is on disk through [`listing`], and who needs what when
//! through [`readers`]. The [`policy`] chooses what goes, and [`removal`] knows what may.

mod budget;
mod disk;
mod limits;
pub(super) mod listing;
pub(crate) mod policy;
mod readers;
mod removal;
mod spare;

pub(super) use self::budget::{Budget, THRASHING};
pub(super) use self::disk::{last_use, note_use};
pub(crate) use self::limits::Totals;
pub(crate) use self::readers::{Presence, Timetable};
