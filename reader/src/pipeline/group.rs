//! What goes into one batch, before it is collated.

use super::fetch::Seeded;
use super::lanes::LaneRow;
use crate::Result;
use crate::state::Position;

pub(crate) struct Group {
    pub members: Members,
    /// Where reading goes on after it.
    pub position: Position,
}

pub(crate) enum Members {
    /// These are still to be transformed.
    Samples(Vec<Seeded>),
    /// Lanes' rows, each after its number among the global rows.
    Rows(Vec<(u64, LaneRow)>),
}

/// The members of a rank's batches, to the end of an epoch. Lanes that cross epochs have no end.
pub(crate) trait Pass: Send {
    fn next_members(&mut self) -> Result<Option<Members>>;

    /// After the members so far.
    fn position(&self) -> &Position;

    /// What a user should be told about it.
    fn notices(&self) -> &[String];

    /// How many batches are still to come, unless that depends on the samples.
    fn batches_left(&self) -> Option<u64>;
}
