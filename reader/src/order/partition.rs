//! Dealing positions out to ranks, by arithmetic alone.
//!
//! The epoch is cut into one row for each canonical node. Reading the rows column by column gives
//! the *canonical order*, which is the same on any cluster. It is dealt to nodes in turn, and each
//! node's share to its ranks in turn. Rows and shares that come out short repeat a nearby sample.

use std::ops::Range;

use crate::Result;
use crate::error::invalid;

/// Where part `part` of `parts` starts among `samples`.
pub(crate) fn part_start(part: u64, parts: u64, samples: u64) -> u64 {
    (u128::from(part) * u128::from(samples) / u128::from(parts)) as u64
}

/// A position in a sequence, and the row through which it was reached.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spot {
    pub row: usize,
    pub position: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Grid {
    /// Where each row starts, and then the number of samples.
    row_starts: Vec<u64>,
    pub rows: u64,
    pub nodes: u64,
    pub ranks_per_node: u64,
    /// Places in the canonical order that an earlier run consumed.
    pub skipped: u64,
    padding: Padding,
    /// Places that each node gets, before padding for its ranks.
    per_node: u64,
}

#[derive(Debug, Clone)]
enum Padding {
    /// None: the long rows' last samples follow the last full column.
    Exact { long_rows: Vec<usize> },
    /// There are too few samples for rows of their own, so they cycle through rows this long.
    Cycle { columns: u64 },
    /// Short rows repeat their last sample. Past `columns`, rows repeat the columns in `source`,
    /// so that several nodes can share a row evenly.
    Repeat { columns: u64, source: Range<u64> },
}

impl Grid {
    /// Upstream's `orig` partition.
    pub fn padded(
        samples: u64,
        rows: u64,
        nodes: u64,
        ranks_per_node: u64,
        skip: u64,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        if !rows.is_multiple_of(nodes) && !nodes.is_multiple_of(rows) {
            return Err(invalid!(
                "Either canonical or physical nodes must be a multiple of the other, or every node would need every shard: they are {rows} and {nodes}"
            ));
        }
        let skipped = skip - skip % nodes;
        if skipped != skip {
            notices.push(format!("resuming at sample {skipped} rather than {skip}, to give {nodes} nodes equal shares"));
        }
        let columns = samples.div_ceil(rows);
        let sharers = nodes.div_ceil(rows);
        let extra = columns.next_multiple_of(sharers) - columns;
        let padding = if samples < rows || samples == rows && rows < nodes {
            notices.push(format!(
                "Trying to partition {samples} samples over {rows} canonical nodes, so many will be repeated"
            ));
            Padding::Cycle { columns: columns + extra }
        } else {
            let end = (columns + 1).saturating_sub(sharers);
            let source = end.saturating_sub(extra)..end;
            if ![extra, 1].contains(&(source.end - source.start)) {
                return Err(invalid!(
                    "{samples} samples are too few for {nodes} nodes to share {rows} canonical nodes: raise `num_canonical_nodes`"
                ));
            }
            Padding::Repeat { columns, source }
        };
        let per_node = (rows * (columns + extra)).saturating_sub(skipped) / nodes;
        let grid = Self {
            row_starts: row_starts(samples, rows),
            rows,
            nodes,
            ranks_per_node,
            skipped,
            padding,
            per_node,
        };
        if grid.rank_padding_source().is_none() && !per_node.is_multiple_of(ranks_per_node) {
            notices.push(format!(
                "Attempting to partition {per_node} samples per node over {ranks_per_node} ranks, so some will be repeated"
            ));
        }
        Ok(grid)
    }

    /// The same deal without any padding, so that each position comes exactly once.
    pub fn exact(samples: u64, rows: u64, nodes: u64, ranks_per_node: u64, skip: u64) -> Self {
        let row_starts = row_starts(samples, rows);
        let long_rows = (0..rows as usize)
            .filter(|&row| row_starts[row + 1] - row_starts[row] > samples / rows);
        let padding = Padding::Exact { long_rows: long_rows.collect() };
        let per_node = samples.saturating_sub(skip).div_ceil(nodes);
        Self { row_starts, rows, nodes, ranks_per_node, skipped: skip, padding, per_node }
    }

    fn samples(&self) -> u64 {
        self.row_starts[self.rows as usize]
    }

    /// The most places that a rank gets.
    pub fn per_rank(&self) -> u64 {
        self.per_node.div_ceil(self.ranks_per_node)
    }

    /// The place in its node's share from which padding for ranks is taken, if the share is long enough.
    fn rank_padding_source(&self) -> Option<u64> {
        let missing = self.per_rank() * self.ranks_per_node - self.per_node;
        (self.per_node + 1).checked_sub(self.ranks_per_node + missing)
    }

    /// The `turn`th place of a rank, which is numbered over all nodes.
    #[inline]
    pub fn spot(&self, rank: u64, turn: u64) -> Option<Spot> {
        let node = rank / self.ranks_per_node;
        let local_rank = rank % self.ranks_per_node;
        let mut place = turn * self.ranks_per_node + local_rank;
        if place >= self.per_node {
            if turn >= self.per_rank() || matches!(self.padding, Padding::Exact { .. }) {
                return None;
            }
            let past = place - self.per_node;
            place = self.rank_padding_source().map_or(past % self.per_node, |source| source + past);
        }
        let canonical = self.skipped + place * self.nodes + node;
        let column = canonical / self.rows;
        let mut row = (canonical % self.rows) as usize;
        let position = match &self.padding {
            Padding::Cycle { columns } => (row as u64 * columns + column) % self.samples(),
            Padding::Repeat { columns, source } => {
                let column = column
                    .checked_sub(*columns)
                    .map_or(column, |past| (source.start + past).min(source.end - 1));
                (self.row_starts[row] + column).min(self.row_starts[row + 1] - 1)
            }
            Padding::Exact { .. } if canonical >= self.samples() => return None,
            Padding::Exact { long_rows } => {
                if column == self.samples() / self.rows {
                    row = long_rows[row];
                }
                self.row_starts[row] + column
            }
        };
        Some(Spot { row, position })
    }

    /// What a rank pads with: its own last place if it has any, whose shard is at hand.
    pub fn spot_for_padding(&self, rank: u64) -> Spot {
        let mut last_turns = (0..self.per_rank()).rev().take(2);
        last_turns.find_map(|turn| self.spot(rank, turn)).unwrap_or(Spot { row: 0, position: 0 })
    }

    /// For each row that `positions` touch, the places in the canonical order that they span.
    /// Padding is left out.
    pub fn canonical_spans(
        &self,
        positions: Range<u64>,
    ) -> impl Iterator<Item = (u64, Range<u64>)> {
        let row_of = |position| super::intervals::interval_of(&self.row_starts, position);
        (row_of(positions.start)..=row_of(positions.end - 1)).map(move |row| {
            let start = self.row_starts[row];
            let end = self.row_starts[row + 1];
            let place = |position: u64| (position.clamp(start, end) - start) * self.rows;
            (row as u64, place(positions.start)..place(positions.end))
        })
    }
}

fn row_starts(samples: u64, rows: u64) -> Vec<u64> {
    (0..=rows).map(|row| part_start(row, rows, samples)).collect()
}
