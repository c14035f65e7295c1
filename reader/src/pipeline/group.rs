//! What goes into one batch, before it is collated.

use mds_transform::{PackedRow, Row};

use crate::Result;
use crate::order::Position;
use crate::pipeline::fetch::Seeded;

pub(super) struct Group {
    pub members: Members,
    /// Where reading goes on after it.
    pub position: Position,
}

pub(super) enum Members {
    /// These are still to be transformed.
    Samples(Vec<Seeded>),
    Packed(Vec<PackedRow>),
    Bucketed(Vec<BucketedRow>),
}

/// A transformed sample, out of its bucket.
pub(super) struct BucketedRow {
    pub id: u64,
    pub row: Row<'static>,
    pub length: usize,
    /// The length of the sample that would have had its place, without a bucket.
    pub unbucketed_length: usize,
}

/// A run's groups, in order.
pub(super) struct Groups {
    pub each: Box<dyn Iterator<Item = Result<Group>> + Send>,
    /// How many there are, unless that depends on the samples.
    pub count: Option<u64>,
    /// Before the first.
    pub position: Position,
    /// What a user should be told.
    pub notices: Vec<String>,
}
