//! What a lane makes.

use mds_transform::{PackedRow, Row};

use crate::pipeline::transformer::Item;

/// One row of a batch.
#[derive(Clone)]
pub(crate) struct LaneRow {
    pub content: Content,
    /// What a bucket sorts by: a sample's length, or the cost of attention in a packed row.
    pub size: u64,
    /// The size of the row that would have had its place, without a bucket.
    pub unbucketed_size: u64,
    /// Rows that differ in this can't share a batch. See [`Item::Row`].
    pub shape: u32,
    /// The stream that it is of, where that is known.
    pub stream: usize,
}

#[derive(Clone)]
pub(crate) enum Content {
    Sample {
        id: u64,
        row: Box<Row<'static>>,
        is_padding: bool,
    },
    Packed(PackedRow),
    /// A whole batch's rows. Its pass [takes them out](LaneRow::ungrouped).
    Group(Vec<LaneRow>),
    /// A replay passed over it, since its stream has been dropped, or is counted.
    Dropped,
}

impl LaneRow {
    pub fn new(content: Content, size: u64, stream: usize) -> Self {
        Self { content, size, unbucketed_size: size, shape: 0, stream }
    }

    pub fn of_packed(packed: PackedRow, stream: usize) -> Self {
        let cost = packed.lengths().map(|length| (length as u64).pow(2)).sum();
        Self::new(Content::Packed(packed), cost, stream)
    }

    pub fn of_group(rows: Vec<Self>, stream: usize) -> Self {
        Self::new(Content::Group(rows), 0, stream)
    }

    /// Rows after their numbers, with each group's own in its place.
    pub fn ungrouped(rows: Vec<(u64, Self)>) -> Vec<(u64, Self)> {
        if !rows.iter().any(|(_, row)| matches!(row.content, Content::Group(_))) {
            return rows;
        }
        let mut all = Vec::new();
        for (number, row) in rows {
            match row.content {
                Content::Group(own) => all.extend(own.into_iter().map(|row| (number, row))),
                _ => all.push((number, row)),
            }
        }
        all
    }

    pub fn of_item(item: Item) -> Option<Self> {
        let Item::Row { id, row, length, shape, stream, is_padding } = item else { return None };
        Some(Self { shape, ..Self::new(Content::Sample { id, row, is_padding }, length, stream) })
    }
}
